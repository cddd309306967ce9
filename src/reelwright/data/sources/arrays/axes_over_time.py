"""The axes of an array that is to be forecast. It may have any number of channels, so the usual order wins."""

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
_SMALLEST_SIDE, _SIDE_UNLIKE_FEATURES, _FEW_CHANNELS = 8, 16, 4
_SAMPLED, _CLEARLY_LESS = 12, 0.9
_FEWEST_STEPS, _MANY_STEPS = 4, 64


def axes_over_time(name: str, store: Store, videos: int | None, single: bool) -> str | None:
    """`videos` is the number of labels, if there are any. A `single` video has no N."""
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


def _fits(axes: str, store: Store, rivals: list[str]) -> bool:
    size = dict(zip(axes, store.shape, strict=True))
    if "H" not in size:
        return True
    side = min(size["H"], size["W"])
    if axes == "THW" and "NTF" in rivals:
        looks_like_frames = store.dtype == np.uint8 or size["H"] == size["W"]
        return side >= (_SMALLEST_SIDE if looks_like_frames else _SIDE_UNLIKE_FEATURES)
    if axes == "THWC" and store.dtype != np.uint8 and size["C"] < side:
        return side >= _SMALLEST_SIDE
    most_channels = _FEW_CHANNELS if axes == "TCHW" and "NTHW" in rivals else max(_FEW_CHANNELS, side // 2)
    return (side >= _SMALLEST_SIDE or axes == "THW") and size.get("C", 1) <= most_channels


def _time_comes_first(store: Store) -> bool:
    """As Moving MNIST's test file has it. Neighbours in time are more alike than two videos are."""
    if not (
        _FEWEST_STEPS <= store.shape[0] <= max(_MANY_STEPS, store.shape[1]) and store.shape[1] > 1 and min(store.shape)
    ):
        return False
    every_few = (slice(None, None, -(-side // 64)) for side in store.shape[2:])
    corner = store.read((slice(_SAMPLED), slice(_SAMPLED), *every_few)).astype(np.float64)
    with np.errstate(all="ignore"):  # values that are not finite are named later
        along_first, along_second = (np.abs(np.diff(corner, axis=axis)).mean() for axis in (0, 1))
    return bool(along_first < _CLEARLY_LESS * along_second)
