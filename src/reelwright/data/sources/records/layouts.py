"""Tells from a first record which keys hold the video, the labels and the name."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.config.settings import DataSettings
from reelwright.data.sources.records.features import BYTES, Record
from reelwright.data.sources.records.shapes import Shape, likely_shapes, ranked
from reelwright.data.sources.records.video_source import Layout, fits, flat_values, stored_shape
from reelwright.data.sources.usual_names import IN_RECORDS
from reelwright.io.errors import ReelwrightError

_FEATURES_WITH_SOUND = {"rgb": "audio", "mean_rgb": "mean_audio"}
_IMAGE_STARTS = (b"\xff\xd8\xff", b"\x89PNG")


class Misfit(ReelwrightError):
    """A record that does not fit --shape: either of the two may be at fault."""


def roles_in(record: Record, settings: DataSettings) -> dict[str, str]:
    """The key for each role that this record fills."""
    present = record.keys()
    usual = {role: _first_present(names.split(), present) for role, names in IN_RECORDS.items()}
    return {role: key for role, key in usual.items() if key} | settings.key_names


def recognise(name: str, record: Record, settings: DataSettings) -> Layout:
    roles = roles_in(record, settings)
    listing = f"Its keys are {', '.join(record.keys()) or 'none'}. Name the right ones: --keys video=KEY,label=KEY."
    if absent := [key for key in roles.values() if key not in record]:
        raise ReelwrightError(f"{name}: has no key {absent[0]!r}. {listing}")
    if "video" not in roles:
        raise ReelwrightError(f"{name}: no key is known to hold a video. {listing}")
    return _layout(name, record, roles, settings)


def _first_present(wanted: Sequence[str], present: Sequence[str]) -> str | None:
    spellings = {key.lower(): key for key in present}
    return next((spellings[key] for key in wanted if key in spellings), None)


def _layout(name: str, record: Record, roles: dict[str, str], settings: DataSettings) -> Layout:
    key, steps = roles["video"], record.steps(roles["video"])
    start = bytes(steps[0].blobs()[0][:12]) if steps and steps[0].kind == BYTES and steps[0].parts else b""
    shape = settings.record_shape or stored_shape(record, 3)
    if key == "image/encoded" or (start.startswith(_IMAGE_STARTS) and key != "Data"):
        return Layout("images", (key,), masks=roles.get("masks") if settings.reads_masks else None)
    if start[4:8] == b"ftyp" or start[8:12] == b"AVI " or start.startswith(b"\x1a\x45\xdf\xa3"):
        return Layout("file", (key,))
    if shape is None and (key in (*_FEATURES_WITH_SOUND, "features")):
        sound = _FEATURES_WITH_SOUND.get(key, "")
        return Layout("features", (key, sound) if sound in record else (key,))
    float_bytes = _are_floats(flat_values(record, key, False), shape)
    values, channels = flat_values(record, key, float_bytes), 3
    if shape and not settings.record_shape and shape != (grey := stored_shape(record, 1)) and grey:
        fitting_shapes = [one for one in (shape, grey) if fits(len(values), one)]
        sized = [(len(values) // math.prod(one[1:]), *one[1:]) for one in fitting_shapes]
        channels = ranked(values, sized)[0][3] if sized else 3
    if shape is None or (settings.record_shape and not fits(len(values), shape)):
        fitting = " or ".join(",".join(map(str, found)) for found in likely_shapes(values))
        cause = f"do not fit --shape {settings.shape}" if shape else "have no stored shape"
        raise (Misfit if shape else ReelwrightError)(
            f"{name}: the {len(values):,} values of {key!r} {cause}. Give --shape frames,height,width,channels. "
            + (f"These fit, likeliest first: {fitting}." if fitting else "No usual shape fits; check --keys.")
        )
    bgr = key == "Data" and "Frames" in record
    return Layout("numbers", (key,), None, bgr, settings.record_shape, channels, float_bytes)


def _are_floats(raw: NDArray[Any], shape: Shape | None) -> bool:
    """Whether bytes are those of float32 values: by their number, or else because every fourth is an exponent."""
    if raw.dtype != np.uint8 or len(raw) % 4 or not len(raw):
        return False
    if shape and shape[0] > 0:
        return len(raw) == 4 * math.prod(shape)
    sample = raw.reshape(-1, 4)[:: len(raw) // 40_000 + 1].copy()
    with np.errstate(invalid="ignore"):
        sizes = np.abs(sample.view("<f4"))
        plausible = ((sizes == 0) | ((sizes > 1e-12) & (sizes < 1e5))).all()
    return bool(plausible and np.abs(np.sort(sample[:, 3]).astype(int) - np.sort(sample[:, 2])).mean() > 8)
