"""Infers which axis of an array is which."""

from reelwright.config.data import DataConfig
from reelwright.data.sources.arrays.raw_axes import infer_raw_axes
from reelwright.data.sources.arrays.stores import Store
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.media.container import unreadable

_ORDERS = {
    2: ("TF", "NF"),
    3: ("THW", "NTF"),
    4: ("THWC", "TCHW", "CTHW", "NTHW", "NHWC", "NCHW", "TNHW"),
    5: ("NTHWC", "NTCHW", "NCTHW", "TNHWC", "TNCHW"),
}
_AXIS_SETS = {"".join(sorted(n + rest)) for n in ("N", "") for rest in ("THWC", "THW", "HWC", "HW", "TF", "F")}
_SMALLEST_SIDE = 5
_STEPS_THAT_COULD_BE_VIDEOS = 1000


def infer_axes(name: str, store: Store, settings: DataConfig, videos: int | None, single: bool = False) -> str:
    """Returns a letter for each axis, such as NTHWC.

    `videos` is the number of labels, if there are any. A `single` video has no N, and an error about it can be skipped.
    """
    shape = store.shape
    raw = settings.needs.raw_arrays
    if store.dtype.kind not in "buif":
        store.read((slice(0, 0),) * len(shape))  # raises a clearer error for a file of Python objects
        cause = f"holds {store.dtype}, and a video needs real numbers"
        raise _axes_error(name, single, cause, "Save it as uint8 or float.")
    if settings.axes is not None:
        return _parse_axes(name, settings.axes, shape, raw, single)
    if raw and (found := infer_raw_axes(name, store, videos, single)):
        return found
    likely = [axes for axes in _ORDERS.get(len(shape), ()) if _is_likely(axes, store, videos, single)]
    if videos is not None and shape[:1] == (videos,):
        likely = [axes for axes in likely if not axes.startswith("TN")]
    if len(likely) == 1:
        return likely[0]
    if videos is not None and videos not in shape:
        raise _axes_error(name, single, f"an array of shape {shape} has {videos:,} labels", "Give one for each video.")
    cause = f"may be {' or '.join(likely)}" if likely else "fits no common order of axes"
    remedy = "Give --axes, with N for videos, T time, H height, W width, C channels and F features."
    raise _axes_error(name, single, f"an array of shape {shape} {cause}", remedy)


def _axes_error(name: str, single: bool, cause: str, remedy: str) -> ReelwrightError:
    return unreadable(name, cause, remedy) if single else ReelwrightError(f"{name}: {cause}. {remedy}")


def _parse_axes(name: str, given: str, shape: tuple[int, ...], raw: bool, single: bool) -> str:
    """Checks --axes against the shape, and adds or drops the N to fit."""
    axes = given.upper().replace(",", "").replace("B", "N")
    if "".join(sorted(axes)) not in _AXIS_SETS | ({"T", "NT"} if raw else set()):
        raise UsageError(f"--axes is {given!r}. Give letters such as NTHWC, NTCHW, TNHW or NTF.")
    axes = axes.replace("N", "") if single or len(axes) == len(shape) + 1 else axes
    if raw and not single and "N" not in axes and len(axes) == len(shape) - 1:
        axes = "N" + axes  # a batch for a model that learnt from one recording
    if len(axes) != len(shape) or ("C" in axes and not raw and shape[axes.index("C")] not in (1, 3, 4)):
        remedy = f"Give a letter for each axis{'' if raw else ', with C for one of 1, 3 or 4 channels'}."
        raise _axes_error(name, single, f"its shape {shape} does not fit --axes {given}", remedy)
    return axes


def _is_likely(axes: str, store: Store, videos: int | None, single: bool) -> bool:
    size = dict(zip(axes, store.shape, strict=True))
    if size.get("C", 3) not in ((1, 3, 4) if axes.endswith("C") else (1, 3)) or (single and "N" in size):
        return False
    if min(size.get("H", _SMALLEST_SIDE), size.get("W", _SMALLEST_SIDE)) < _SMALLEST_SIDE:
        return False
    if videos is not None:
        return size.get("N", 1) == videos
    if axes.startswith("TN"):  # as Moving MNIST is stored
        return size["N"] >= _STEPS_THAT_COULD_BE_VIDEOS > size["T"]
    return "T" in size and not (axes == "NTF" and store.dtype.kind in "bu")
