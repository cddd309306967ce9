"""Infers the axes of an array of raw values. It may have any number of channels, so the commonest order wins."""

import numpy as np

from reelwright.data.sources.arrays.stores import Store
from reelwright.io.errors import ReelwrightError

_ORDERS = {
    1: ("T",),
    2: ("TF",),
    3: ("THW", "NTF"),
    4: ("THWC", "TCHW", "NTHW"),
    5: ("NTHWC", "NTCHW"),
}
_FALLBACKS = {3: "NTF", 4: "THWC", 5: "NTHWC"}
_SMALLEST_SIDE = 8
_SIDE_UNLIKE_FEATURES = 16
_FEW_CHANNELS = 4
_SAMPLED_PER_AXIS = 12
_CLEARLY_LESS = 0.9
_FEWEST_STEPS = 4
_MANY_STEPS = 64


def infer_raw_axes(name: str, store: Store, videos: int | None, single: bool) -> str | None:
    """Returns the first order that fits, or None. `videos` and `single` are as in `infer_axes`."""
    orders = [
        axes
        for axes in _ORDERS.get(len(store.shape), ())
        if not (single and "N" in axes) and videos in (None, store.shape[0] if "N" in axes else 1)
    ]
    fallback = _FALLBACKS.get(len(store.shape))
    found = next((axes for axes in orders if _fits(axes, store, orders)), fallback if fallback in orders else None)
    if found and found.startswith("NTH") and videos is None and _time_comes_first(store):
        if store.dtype == np.uint8:
            return "TN" + found[2:]
        raise ReelwrightError(
            f"{name}: changes least along its first axis, which may be time or the members of an ensemble. Give "
            f"--axes TN{found[2:]} if it is time, and otherwise --axes {found}."
        )
    return found


def _fits(axes: str, store: Store, candidates: list[str]) -> bool:
    size = dict(zip(axes, store.shape, strict=True))
    if "H" not in size:
        return True
    side = min(size["H"], size["W"])
    if axes == "THW" and "NTF" in candidates:
        looks_like_frames = store.dtype == np.uint8 or size["H"] == size["W"]
        return side >= (_SMALLEST_SIDE if looks_like_frames else _SIDE_UNLIKE_FEATURES)
    if axes == "THWC" and store.dtype != np.uint8 and size["C"] < side:
        return side >= _SMALLEST_SIDE
    most_channels = _FEW_CHANNELS if axes == "TCHW" and "NTHW" in candidates else max(_FEW_CHANNELS, side // 2)
    return (side >= _SMALLEST_SIDE or axes == "THW") and size.get("C", 1) <= most_channels


def _time_comes_first(store: Store) -> bool:
    """Detects the order of Moving MNIST's test file, since neighbouring frames are more alike than two videos are."""
    if not (
        _FEWEST_STEPS <= store.shape[0] <= max(_MANY_STEPS, store.shape[1]) and store.shape[1] > 1 and min(store.shape)
    ):
        return False
    strides = (slice(None, None, -(-side // 64)) for side in store.shape[2:])
    corner = store.read((slice(_SAMPLED_PER_AXIS), slice(_SAMPLED_PER_AXIS), *strides)).astype(np.float64)
    with np.errstate(all="ignore"):
        changes = (np.abs(np.diff(corner, axis=axis)) for axis in (0, 1))
        along_first, along_second = (np.nansum(change) / np.isfinite(change).sum() for change in changes)
    return bool(along_first < _CLEARLY_LESS * along_second)
