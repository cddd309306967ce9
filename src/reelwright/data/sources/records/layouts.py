"""Detects from the first record which keys hold the video, the labels and the name."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.config.data import DataConfig
from reelwright.data.sources.aliases import RECORD_ALIASES
from reelwright.data.sources.records.features import Record
from reelwright.data.sources.records.shapes import Shape, likely_shapes, rank_shapes
from reelwright.data.sources.records.video_source import Layout, fits_shape, flat_values, stored_shape
from reelwright.io.errors import ReelwrightError

_AUDIO_KEYS = {"rgb": "audio", "mean_rgb": "mean_audio"}
_IMAGE_MAGICS = (b"\xff\xd8\xff", b"\x89PNG")


class ShapeMismatchError(ReelwrightError):
    """A record does not fit --shape. Either of the two may be at fault."""


def keys_by_role(record: Record, settings: DataConfig) -> dict[str, str]:
    """Returns the key for each role that this record fills, such as video or label."""
    found = {role: record.find_keys(names.split()) for role, names in RECORD_ALIASES.items()}
    return {role: keys[0] for role, keys in found.items() if keys} | settings.keys


def detect_layout(name: str, record: Record, settings: DataConfig) -> Layout:
    roles = keys_by_role(record, settings)
    listing = f"Its keys are {', '.join(record.keys) or 'none'}. Name the right ones: --keys video=KEY,label=KEY."
    if absent := [key for key in roles.values() if key not in record.keys]:
        raise ReelwrightError(f"{name}: has no key {absent[0]!r}. {listing}")
    if "video" not in roles:
        raise ReelwrightError(f"{name}: no key is known to hold a video. {listing}")
    return _layout(name, record, roles, settings)


def _layout(name: str, record: Record, roles: dict[str, str], settings: DataConfig) -> Layout:
    key = roles["video"]
    head = _first_bytes(record, key)
    shape = settings.shape or stored_shape(record, 3)
    if key == "image/encoded" or (head.startswith(_IMAGE_MAGICS) and key != "Data"):
        return Layout("images", (key,), masks=roles.get("masks") if settings.reads_masks else None)
    if head[4:8] == b"ftyp" or head[8:12] == b"AVI " or head.startswith(b"\x1a\x45\xdf\xa3"):
        return Layout("file", (key,))
    if shape is None and (key in (*_AUDIO_KEYS, "features")):
        audio = _AUDIO_KEYS.get(key, "")
        return Layout("features", (key, audio) if audio in record.keys else (key,))
    float_bytes = _are_floats(flat_values(record, key, False), shape)
    values = flat_values(record, key, float_bytes)
    if shape is None or (settings.shape and not fits_shape(len(values), shape)):
        raise _shape_error(name, key, values, settings)
    channels = 3 if settings.shape else _likely_channels(record, values)
    bgr = key == "Data" and "Frames" in record.keys
    return Layout("numbers", (key,), None, bgr, settings.shape, channels, float_bytes)


def _first_bytes(record: Record, key: str) -> bytes:
    steps = record.steps(key)
    blobs = steps[0].blobs() if steps and steps[0].kind == "bytes" else []
    return blobs[0][:12] if blobs else b""


def _likely_channels(record: Record, values: NDArray[Any]) -> int:
    """Chooses between colour and grey, for a record that stores its size without the channels."""
    colour, grey = stored_shape(record, 3), stored_shape(record, 1)
    if colour is None or grey is None or colour == grey:
        return 3
    fitting = [shape for shape in (colour, grey) if fits_shape(len(values), shape)]
    shapes = [(len(values) // math.prod(shape[1:]), *shape[1:]) for shape in fitting]
    return rank_shapes(values, shapes)[0][3] if shapes else 3


def _shape_error(name: str, key: str, values: NDArray[Any], settings: DataConfig) -> ReelwrightError:
    fitting = " or ".join(",".join(map(str, shape)) for shape in likely_shapes(values))
    cause = f"do not fit --shape {settings.to_dict()['shape']}" if settings.shape else "have no stored shape"
    return (ShapeMismatchError if settings.shape else ReelwrightError)(
        f"{name}: the {len(values):,} values of {key!r} {cause}. Give --shape frames,height,width,channels. "
        + (f"These fit, likeliest first: {fitting}." if fitting else "No common shape fits; check --keys.")
    )


def _are_floats(raw: NDArray[Any], shape: Shape | None) -> bool:
    """Tells whether bytes are float32 values: by their number, or else because every fourth is an exponent."""
    if raw.dtype != np.uint8 or len(raw) % 4 or not len(raw):
        return False
    if shape and shape[0] > 0:
        return len(raw) == 4 * math.prod(shape)
    sample = raw.reshape(-1, 4)[:: len(raw) // 40_000 + 1].copy()
    with np.errstate(invalid="ignore"):
        sizes = np.abs(sample.view("<f4"))
        plausible = ((sizes == 0) | ((sizes > 1e-12) & (sizes < 1e5))).all()
    return bool(plausible and np.abs(np.sort(sample[:, 3]).astype(int) - np.sort(sample[:, 2])).mean() > 8)
