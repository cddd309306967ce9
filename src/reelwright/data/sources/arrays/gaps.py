"""Turns missing values into NaN: masked ones, and those that hold a fill value."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Missing = Sequence[float | str] | None
"""The value of --missing: numbers, and the word none."""


def fill_values(missing: Missing) -> list[float]:
    return [value for value in missing or () if not isinstance(value, str)]


def float_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Returns the narrowest type that holds NaN, and these values exactly."""
    return dtype.newbyteorder("=") if dtype.kind == "f" else np.promote_types(dtype, np.float32)


def with_gaps(frames: Any, missing: Missing = None) -> NDArray[Any]:
    """Returns floats with NaN for what is masked or `missing`. A plain array with no fill value stays as it is."""
    fills = fill_values(missing)
    values = np.asarray(frames)
    if values.dtype.kind not in "buif" or not (fills or np.ma.isMaskedArray(frames)):
        return values
    values = values.astype(float_type(values.dtype))
    gaps = np.ma.getmaskarray(frames).copy() if np.ma.isMaskedArray(frames) else np.zeros(values.shape, bool)
    with np.errstate(over="ignore"):
        # A fill value was rounded to the array's type, and may have been float32 on the way.
        stored = {values.dtype.type(kind(fill)) for fill in fills for kind in (float, np.float32)}
    for fill in filter(np.isfinite, stored):
        gaps |= values == fill
    values[gaps] = np.nan
    return values


def with_fill(frames: NDArray[Any], dtype: np.dtype[Any], missing: Missing, masked: bool = False) -> NDArray[Any]:
    """Undoes `with_gaps`. The result stays as floats if `dtype` can hold neither NaN nor any of the fill values."""
    gaps = np.isnan(frames)
    fills = fill_values(missing)
    if dtype.kind == "f":
        fills = [fill for fill in fills if abs(fill) <= float(np.finfo(dtype).max)]
        values = frames.astype(dtype)
    else:
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        fills = [fill for fill in fills if low <= fill <= high and fill == int(fill)]
        if gaps.any() and not (fills or masked):
            return frames
        while low in fills:  # a forecast that overshoots must not pass for a gap
            low += 1
        while high in fills:
            high -= 1
        values = np.nan_to_num(frames).astype(np.float64).round().clip(low, high).astype(dtype)
    if fills:
        values[gaps] = fills[0]
    return np.ma.masked_array(values, gaps) if masked else values
