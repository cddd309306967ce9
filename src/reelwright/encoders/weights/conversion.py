"""Converts the names and axes of TensorFlow's MoViNet, M-PACT's C3D and VMZ's Caffe2 ResNets to ours."""

import re
from typing import Any

from numpy.typing import NDArray

from reelwright.encoders.weights.stored import StoredWeights, weights_error
from reelwright.encoders.weights.tensorflow import Arrays

_MOVINET_UNITS = {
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
_MOVINET_SCALARS = {
    "_mobile_bottleneck/_rezero/scale": "layers.{}.rezero",
    "_pos_encoding/_rezero/scale": "layers.{}.gate.position",
}
_MOVINET_LEAVES = {"gamma": "weight", "beta": "bias", "moving_mean": "running_mean", "moving_variance": "running_var"}
# What stands before the unit depends on how the model was saved. The last number is the layer's.
_MOVINET_KEY = re.compile(r"(?:.*-(?P<layer>\d+)/)?(?P<rest>.*)")
_MOVINET_PART = re.compile(r"(?P<unit>.*?)/_(?P<kind>conv|batch_norm)(?P<temporal>_temporal)?/(?:_conv/)?(?P<leaf>\w+)")
_C3D_KEY = re.compile(r"(?:.*/)?(?P<layer>c[12]|c[345][ab]|d[12]|out)/(?P<leaf>kernel|weights|bias|biases)(?::0)?")
_C3D_DENSE = {"d1": "fc6", "d2": "fc7", "out": "head.linear"}
_OPTIMISER_STATE = re.compile(r"Momentum|Adam|beta\d_power|global_step")
_VMZ_LEAVES = {"w": "weight", "s": "weight", "b": "bias", "rm": "running_mean", "riv": "running_var"}
_VMZ_STEM = {
    "conv1_middle": "conv1.middle",
    "conv1_middle_spatbn_relu": "conv1.middle_bn",
    "conv1_spatbn_relu": "bn1",
}
_VMZ_BLOCK = re.compile(r"comp_(\d+)_(conv|spatbn)_(\d)(_middle)?")
_VMZ_SHORTCUT = re.compile(r"shortcut_projection_(\d+)(_spatbn)?")


def from_movinet(source: str, arrays: Arrays) -> StoredWeights:
    if not any("_stem/" in key for key in arrays):
        raise weights_error(
            source, "is a TensorFlow checkpoint, and not of a MoViNet", "Give one of the Model Garden's."
        )
    return StoredWeights.from_arrays(source, dict(map(_convert_movinet, arrays, arrays.values())), "movinet")


def _convert_movinet(key: str, values: NDArray[Any]) -> tuple[str, NDArray[Any]]:
    if not (match := _MOVINET_KEY.fullmatch(key)):
        return key, values
    layer = int(match["layer"] or 0) - 1
    for ending, name in _MOVINET_SCALARS.items():
        if match["rest"].endswith(ending):
            return name.format(layer), values
    if not (part := _MOVINET_PART.fullmatch(match["rest"])) or part["unit"] not in _MOVINET_UNITS:
        return key, values
    unit = f"layers.{layer}.temporal" if part["temporal"] else _MOVINET_UNITS[part["unit"]].format(layer)
    if part["kind"] == "batch_norm":
        return f"{unit}.norm.{_MOVINET_LEAVES.get(part['leaf'])}", values
    if "gate" not in unit and "head" not in unit:
        unit += ".conv"
    if part["leaf"] == "bias":
        return f"{unit}.bias", values
    # Axes of length 1 are matched on loading, so 2D and 3D kernels need no telling apart.
    return f"{unit}.weight", values.transpose(-1, -2, *range(values.ndim - 2))


def is_c3d(arrays: Arrays) -> bool:
    return any((match := _C3D_KEY.fullmatch(key)) and match["layer"] == "c1" for key in arrays)


def from_c3d(source: str, arrays: Arrays) -> StoredWeights:
    tensors = {}
    for key, values in arrays.items():
        if match := _C3D_KEY.fullmatch(key):
            layer = _C3D_DENSE.get(match["layer"], f"convs.conv{match['layer'][1:]}")
            if values.ndim > 1:
                tensors[f"{layer}.weight"] = values.transpose(-1, -2, *range(values.ndim - 2))
            else:
                tensors[f"{layer}.bias"] = values
        elif not _OPTIMISER_STATE.search(key):
            tensors[key] = values
    return StoredWeights.from_arrays(source, tensors, "c3d")


def is_vmz(arrays: Arrays) -> bool:
    return any(_blob_name(key) == "comp_0_conv_1_w" for key in arrays)


def _blob_name(key: str) -> str:
    return key.rpartition("/")[2]


def from_vmz(source: str, arrays: Arrays) -> StoredWeights:
    blobs = {_blob_name(key): values for key, values in arrays.items() if not key.endswith("_momentum")}
    # Blocks are counted across the stages, and each stage but the first begins with a projection.
    starts = sorted({0, *(int(match[1]) for name in blobs if (match := _VMZ_SHORTCUT.match(name)))})
    convs = sorted({match[3] for name in blobs if (match := _VMZ_BLOCK.match(name)) and match[1] == "0"})

    def block_name(number: str) -> str:
        stage = sum(start <= int(number) for start in starts)
        return f"layer{stage}.{int(number) - starts[stage - 1]}"

    def conv_name(name: str, blob: str) -> str:
        return f"{name}.last" if f"{blob}_middle_w" in blobs else name

    def convert(name: str) -> str:
        unit, _, leaf = name.rpartition("_")
        if (match := _VMZ_BLOCK.fullmatch(unit)) and match[3] in convs:
            owner = block_name(match[1])
            index = convs.index(match[3]) + 1
            if match[4]:
                layer = f"{owner}.conv{index}.{'middle' if match[2] == 'conv' else 'middle_bn'}"
            else:
                layer = conv_name(f"{owner}.conv{index}", unit) if match[2] == "conv" else f"{owner}.bn{index}"
        elif match := _VMZ_SHORTCUT.fullmatch(unit):
            layer = f"{block_name(match[1])}.downsample.{int(bool(match[2]))}"
        elif unit.startswith("last_out_L"):
            layer = "head.linear"
        else:
            layer = conv_name(unit, unit) if unit == "conv1" else _VMZ_STEM.get(unit, "")
        return f"{layer}.{_VMZ_LEAVES[leaf]}" if layer and leaf in _VMZ_LEAVES else name

    return StoredWeights.from_arrays(source, {convert(name): values for name, values in blobs.items()}, "resnet3d")
