"""Tells from a first record which keys hold the video, the labels and the name."""

from collections.abc import Sequence
from dataclasses import dataclass

from reelwright.core.errors import ReelwrightError
from reelwright.core.settings import DataSettings
from reelwright.sources.records.features import BYTES, Record
from reelwright.sources.records.footage import Layout, fits, flat_values, stored_shape
from reelwright.sources.records.shapes import likely_shapes

_USUAL_KEYS = {
    "video": "image/encoded video data frames video/encoded video_raw clip images image rgb mean_rgb features",
    # DMVR numbers its classes anew for each file that it writes, so only the text can be trusted.
    "label": "clip/label/text clip/label/string clip/label/index label labels class_name class category target",
    "id": "video/filename name video_id id filename path example/id",
    "group": "group",
    "split": "split",
    "masks": "segmentation/object/encoded segmentation/class/encoded",
    "fps": "image/frame_rate fps frame_rate",
}
_FEATURES_WITH_SOUND = {"rgb": "audio", "mean_rgb": "mean_audio"}
_IMAGE_STARTS = (b"\xff\xd8\xff", b"\x89PNG")


@dataclass(frozen=True)
class Keys:
    layout: Layout
    roles: dict[str, str]


def recognise(name: str, record: Record, settings: DataSettings) -> Keys:
    present, roles = record.keys(), settings.key_names
    listing = f"Its keys are {', '.join(present) or 'none'}. Name the right ones, as in --keys video=KEY,label=KEY."
    if absent := [key for key in roles.values() if key not in record]:
        raise ReelwrightError(f"{name}: has no key {absent[0]!r}. {listing}")
    for role, usual in _USUAL_KEYS.items():
        if role not in roles and (key := _first_present(usual.split(), present)):
            roles[role] = key
    if "video" not in roles:
        raise ReelwrightError(f"{name}: no key is known to hold a video. {listing}")
    return Keys(_layout(name, record, roles, settings), roles)


def _first_present(wanted: Sequence[str], present: Sequence[str]) -> str | None:
    spellings = {key.lower(): key for key in present}
    return next((spellings[key] for key in wanted if key in spellings), None)


def _layout(name: str, record: Record, roles: dict[str, str], settings: DataSettings) -> Layout:
    key, steps = roles["video"], record.steps(roles["video"])
    start = bytes(steps[0].blobs()[0][:12]) if steps and steps[0].kind == BYTES and steps[0].parts else b""
    shape = settings.record_shape or stored_shape(record)
    if key == "image/encoded" or (start.startswith(_IMAGE_STARTS) and key != "Data"):
        return Layout("images", (key,), masks=roles.get("masks"))
    if start[4:8] == b"ftyp" or start[8:12] == b"AVI " or start.startswith(b"\x1a\x45\xdf\xa3"):
        return Layout("file", (key,))
    if shape is None and (key in (*_FEATURES_WITH_SOUND, "features")):
        sound = _FEATURES_WITH_SOUND.get(key, "")
        return Layout("features", (key, sound) if sound in record else (key,))
    values = flat_values(record, key, shape)
    if shape is None or (settings.record_shape and not fits(len(values), shape)):
        fitting = " or ".join(",".join(map(str, found)) for found in likely_shapes(values))
        cause = f"do not fit --shape {settings.shape}" if shape else "have no stored shape"
        raise ReelwrightError(
            f"{name}: the {len(values):,} values of {key!r} {cause}. Give --shape frames,height,width,channels. "
            + (f"These fit, likeliest first: {fitting}." if fitting else "No usual shape fits; check --keys.")
        )
    return Layout("numbers", (key,), bgr=key == "Data" and "Frames" in record, shape=settings.record_shape)
