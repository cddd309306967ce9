"""How a run's data was described. A model of any task reads new data in the same way, unless it is told otherwise."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from reelwright.config.settings import DataSettings, flag
from reelwright.io.progress import say
from reelwright.media.pictures import as_rgb
from reelwright.media.value_range import ValueRange

Described = TypeVar("Described", bound=DataSettings)

KEPT_FROM_TRAINING = ("shape", "axes", "source_fps")


def as_in_training(settings: Described, record: Mapping[str, Any]) -> Described:
    """Fills in what the settings leave open from the run's record, and says so."""
    trained_with = record.get("settings", {})
    usual = {name: trained_with.get(name) for name in KEPT_FROM_TRAINING}
    usual["value_range"] = ",".join(map(str, value_range_of(record) or ()))
    kept = {name: value for name, value in usual.items() if value and getattr(settings, name) is None}
    if kept:
        say(f"As in training: {' '.join(f'{flag(name)} {value}' for name, value in kept.items())}.")
    return replace(settings, **kept)


def value_range_of(record: Mapping[str, Any]) -> ValueRange | None:
    """Gives the numbers that stood for black and white in training, whether they were detected or given."""
    if not record.get("preprocessing", {}).get("pictures", True):  # measurements keep their own units
        return None
    if used := record.get("value_range"):
        return used[0], used[1]
    if record.get("task") == "classify":  # its record has the range whenever that was used
        return None
    return DataSettings(value_range=record.get("settings", {}).get("value_range")).black_and_white


def as_bytes(frames: NDArray[Any], record: Mapping[str, Any]) -> NDArray[Any]:
    """Scales a stream's frames by the run's range of values. Without one they stay as they are."""
    value_range = value_range_of(record)
    are_pictures = frames.dtype.kind in "uif" and frames.ndim == 4 and frames.shape[3] in (1, 3) and frames.size
    if value_range is None or not are_pictures:
        return frames
    low, high = value_range
    if frames.dtype == np.uint8 and not 0 <= low <= frames.max() <= high <= 255:  # as for an array that is predicted
        return frames
    return np.stack([as_rgb(frame, value_range, "<stream>") for frame in frames])
