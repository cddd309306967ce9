"""Converts the keys and axes of TensorFlow's MoViNet to ours."""

import re
from typing import Any

from numpy.typing import NDArray

from reelwright.encoders.weights.stored import StoredWeights, weights_error
from reelwright.encoders.weights.tensorflow import Arrays

_UNITS = {
    "_stem": "stem",
    "_expansion": "layers.{}.expand",
    "_feature": "layers.{}.depthwise",
    "_attention/_se_reduce": "layers.{}.gate.reduce",
    "_attention/_se_expand": "layers.{}.gate.expand",
    "_projection": "layers.{}.project",
    "_skip/_projection": "layers.{}.skip",
    "_project": "top",
    "_head": "head.hidden",
    "_classifier": "head.linear",
}
_SCALARS = {
    "_mobile_bottleneck/_rezero/scale": "layers.{}.rezero",
    "_pos_encoding/_rezero/scale": "layers.{}.gate.position",
}
_LEAVES = {"gamma": "weight", "beta": "bias", "moving_mean": "running_mean", "moving_variance": "running_var"}
# What stands before the unit depends on how the model was saved. The last number is the layer's.
_KEY = re.compile(r"(?:.*-(?P<layer>\d+)/)?(?P<rest>.*)")
_PART = re.compile(r"(?P<unit>.*?)/_(?P<kind>conv|batch_norm)(?P<temporal>_temporal)?/(?:_conv/)?(?P<leaf>\w+)")


def from_movinet(source: str, arrays: Arrays) -> StoredWeights:
    if not any("_stem/" in key for key in arrays):
        raise weights_error(
            source, "is a TensorFlow checkpoint, and not of a MoViNet", "Give one of the Model Garden's."
        )
    return StoredWeights.from_arrays(source, dict(_convert(key, values) for key, values in arrays.items()), "movinet")


def _convert(key: str, values: NDArray[Any]) -> tuple[str, NDArray[Any]]:
    if not (match := _KEY.fullmatch(key)):
        return key, values
    layer = int(match["layer"] or 0) - 1
    for ending, name in _SCALARS.items():
        if match["rest"].endswith(ending):
            return name.format(layer), values
    if not (part := _PART.fullmatch(match["rest"])) or part["unit"] not in _UNITS:
        return key, values
    unit = f"layers.{layer}.temporal" if part["temporal"] else _UNITS[part["unit"]].format(layer)
    if part["kind"] == "batch_norm":
        return f"{unit}.norm.{_LEAVES.get(part['leaf'])}", values
    if "gate" not in unit and "head" not in unit:
        unit += ".conv"
    if part["leaf"] == "bias":
        return f"{unit}.bias", values
    # Axes of length 1 are matched on loading, so 2D and 3D kernels need no telling apart.
    return f"{unit}.weight", values.transpose(-1, -2, *range(values.ndim - 2))
