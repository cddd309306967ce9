"""What run.json must hold, so that a damaged or edited one is refused with the key that is wrong."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reelwright.config.bounds import BOUNDS, SIDE, Bounds
from reelwright.config.settings import DEINTERLACE_FLAGS
from reelwright.io.errors import ReelwrightError

_REMEDY = "Restore the file from a copy, or train again with --overwrite."


@dataclass(frozen=True)
class _OrNull:
    kind: Any


@dataclass(frozen=True)
class _IfPresent:
    kind: Any


@dataclass(frozen=True)
class _ListOf:
    kind: Any
    length: int | None = None
    """Without it, any length but 0."""


# A kind is a type, Bounds, a tuple of the allowed words, a dict of an object's keys, or one of the classes above.
_NUMBER = Bounds(-math.inf, math.inf)
_POSITIVE = Bounds(0, math.inf, least_excluded=True)
_PIXELS = Bounds(1, 2**31, whole=True)
_SAMPLING = {
    "frames": Bounds(1, 2**31, whole=True),
    "stride": _OrNull(BOUNDS["stride"]),
    "fps": _OrNull(_POSITIVE),
    "segments": _OrNull(bool),
    "loop": _OrNull(bool),
    "window": _IfPresent(_OrNull(_POSITIVE)),
    "source_fps": _IfPresent(_OrNull(_POSITIVE)),
}
_VIEWS = {
    "clips": _OrNull(BOUNDS["clips"]),
    "overlap": _OrNull(BOUNDS["overlap"]),
    "offset": _OrNull(("video", "clip")),
    "crops": BOUNDS["crops"],
    "crop_share": BOUNDS["crop_share"],
    "pool": str,
}
_PACK = {
    "short_side": _PIXELS,
    "lossless": bool,
    "deinterlace": (*DEINTERLACE_FLAGS, False, True),
    "region": _OrNull(_ListOf(Bounds(0, 2**31, whole=True), 4)),
}
_OF_FEATURES = {"width": _PIXELS, "views": _VIEWS}
_OF_CLIPS = {"sampling": _SAMPLING, "pace": _SAMPLING, "size": _ListOf(SIDE, 2), "views": _VIEWS, "pack": _PACK}
_OF_WINDOWS = {
    "context": BOUNDS["context"],
    "horizon": BOUNDS["horizon"],
    "stride": _SAMPLING["stride"],
    "fps": _SAMPLING["fps"],
    "size": _OrNull(_ListOf(SIDE, 2)),
    "usual_size": _ListOf(_PIXELS, 2),
    "pictures": bool,
    "units": dict.fromkeys(("mean", "deviation", "low", "high"), _ListOf(_NUMBER)),
    "pack": _PACK,
}
_SETTINGS = {
    **dict.fromkeys(("shape", "axes", "value_range", "background", "reverse"), _IfPresent(_OrNull(str))),
    "source_fps": _IfPresent(_OrNull(BOUNDS["source_fps"])),
}
_OF_ANY_RUN = {
    "finished": bool,
    "task": ("classify", "forecast", "segment"),
    "model": _OrNull(str),
    "architecture": _OrNull(dict),
    "preprocessing": dict,
    "settings": _SETTINGS,
    "findings": _IfPresent(list),
    "value_range": _IfPresent(_OrNull(_ListOf(_NUMBER, 2))),
}
_OF_A_FINDING = dict.fromkeys(("path", "code", "message", "remedy"), str)
_TO_RESUME = {"inputs": dict, "plan": {"steps": dict, "validate_every": dict, "batch_size": BOUNDS["batch_size"]}}
_TYPE_WORDS = {bool: "true or false", str: "text", dict: "an object", list: "a list"}


def require_sound_record(path: Path, record: Mapping[str, Any]) -> None:
    """Checks the keys that using or resuming the run needs. Other keys may hold anything."""
    cause = next(_faults(record, _OF_ANY_RUN, ""), None) or next(_faults(record, _kinds_for(record), ""), None)
    if cause:
        raise ReelwrightError(f"{path}: is damaged, as {cause}. {_REMEDY}")


@contextmanager
def building_from(path: Path) -> Iterator[None]:
    """Each family checks its own architecture only by being built, so a failure to build is blamed on the record."""
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ReelwrightError(f"{path}: does not describe a model that can be built ({cause}). {_REMEDY}") from error


def _kinds_for(record: Mapping[str, Any]) -> dict[str, Any]:
    kinds: dict[str, Any] = {"metrics": dict} if record["finished"] else dict(_TO_RESUME)
    if record.get("findings"):
        kinds["findings"] = _ListOf(_OF_A_FINDING)
    if record["task"] == "forecast":
        return kinds | {"architecture": dict, "preprocessing": _OF_WINDOWS}
    if record["task"] == "segment":
        return kinds | {"architecture": dict, "preprocessing": {"pack": _PACK}}
    reading = _OF_FEATURES if "width" in record["preprocessing"] else _OF_CLIPS
    return kinds | {"classes": _ListOf(str), "multi_label": bool, "preprocessing": reading}


def _faults(value: Any, kind: Any, place: str) -> Iterator[str]:
    if isinstance(kind, _OrNull):
        if value is not None:
            yield from _faults(value, kind.kind, place)
    elif not _is_of(value, kind):
        yield f'"{place}" is {json.dumps(value, ensure_ascii=False)[:60]} and must be {_described(kind)}'
    elif isinstance(kind, _ListOf):
        for index, item in enumerate(value):
            yield from _faults(item, kind.kind, f"{place}[{index}]")
    elif isinstance(kind, dict):
        for key, inner in kind.items():
            below = f"{place}.{key}" if place else key
            if key in value:
                yield from _faults(value[key], inner.kind if isinstance(inner, _IfPresent) else inner, below)
            elif not isinstance(inner, _IfPresent):
                yield f'it lacks "{below}"'


def _is_of(value: Any, kind: Any) -> bool:
    if isinstance(kind, _ListOf):
        return isinstance(value, list) and bool(value) and kind.length in (None, len(value))
    if isinstance(kind, Bounds | tuple):
        return value in kind
    return isinstance(value, dict if isinstance(kind, dict) else kind)


def _described(kind: Any) -> str:
    if isinstance(kind, _ListOf):
        return f"a list of {kind.length or 'one or more'} values"
    if isinstance(kind, Bounds):
        return f"{kind.noun} ({kind})"
    if isinstance(kind, tuple):
        return f"one of {', '.join(word for word in kind if isinstance(word, str))}"
    return _TYPE_WORDS[dict if isinstance(kind, dict) else kind]
