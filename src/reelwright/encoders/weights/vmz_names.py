"""Converts the names of VMZ's Caffe2 blobs to those of our 3D ResNets."""

import re
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from reelwright.encoders.weights.stored import StoredWeights

_LEAVES = {"w": "weight", "s": "weight", "b": "bias", "rm": "running_mean", "riv": "running_var"}
_STEM = {
    "conv1_middle": "conv1.middle",
    "conv1_middle_spatbn_relu": "conv1.middle_bn",
    "conv1_spatbn_relu": "bn1",
}
_BLOCK = re.compile(r"comp_(\d+)_(conv|spatbn)_(\d)(_middle)?")
_SHORTCUT = re.compile(r"shortcut_projection_(\d+)(_spatbn)?")


def is_vmz(arrays: Mapping[str, NDArray[Any]]) -> bool:
    return any(_blob_name(key) == "comp_0_conv_1_w" for key in arrays)


def _blob_name(key: str) -> str:
    return key.rpartition("/")[2]


def from_vmz(source: str, arrays: Mapping[str, NDArray[Any]]) -> StoredWeights:
    blobs = {_blob_name(key): values for key, values in arrays.items() if not key.endswith("_momentum")}
    # Blocks are counted across the stages, and each stage but the first begins with a projection.
    starts = sorted({0, *(int(match[1]) for name in blobs if (match := _SHORTCUT.match(name)))})
    convs = sorted({match[3] for name in blobs if (match := _BLOCK.match(name)) and match[1] == "0"})

    def block_name(number: str) -> str:
        stage = sum(start <= int(number) for start in starts)
        return f"layer{stage}.{int(number) - starts[stage - 1]}"

    def conv_name(name: str, blob: str) -> str:
        return f"{name}.last" if f"{blob}_middle_w" in blobs else name

    def convert(name: str) -> str:
        unit, _, leaf = name.rpartition("_")
        if (match := _BLOCK.fullmatch(unit)) and match[3] in convs:
            owner = block_name(match[1])
            index = convs.index(match[3]) + 1
            if match[4]:
                layer = f"{owner}.conv{index}.{'middle' if match[2] == 'conv' else 'middle_bn'}"
            else:
                layer = conv_name(f"{owner}.conv{index}", unit) if match[2] == "conv" else f"{owner}.bn{index}"
        elif match := _SHORTCUT.fullmatch(unit):
            layer = f"{block_name(match[1])}.downsample.{int(bool(match[2]))}"
        elif unit.startswith("last_out_L"):
            layer = "head.linear"
        else:
            layer = conv_name(unit, unit) if unit == "conv1" else _STEM.get(unit, "")
        return f"{layer}.{_LEAVES[leaf]}" if layer and leaf in _LEAVES else name

    return StoredWeights.from_arrays(source, {convert(name): values for name, values in blobs.items()}, "resnet3d")
