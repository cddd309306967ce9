"""From the names of VMZ's Caffe2 blobs to those of `models/resnet3d.py`."""

import re
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from reelwright.encoders.weights.stored import Stored

_LEAVES = {"w": "weight", "s": "weight", "b": "bias", "rm": "running_mean", "riv": "running_var"}
_STEM = {
    "conv1_middle": "conv1.middle",
    "conv1_middle_spatbn_relu": "conv1.middle_bn",
    "conv1_spatbn_relu": "bn1",
}
_BLOCK = re.compile(r"comp_(\d+)_(conv|spatbn)_(\d)(_middle)?")
_SHORTCUT = re.compile(r"shortcut_projection_(\d+)(_spatbn)?")


def is_vmz(arrays: Mapping[str, NDArray[Any]]) -> bool:
    return any(_blob(key) == "comp_0_conv_1_w" for key in arrays)


def _blob(key: str) -> str:
    return key.rpartition("/")[2]


def from_vmz(source: str, arrays: Mapping[str, NDArray[Any]]) -> Stored:
    blobs = {_blob(key): values for key, values in arrays.items() if not key.endswith("_momentum")}
    # Blocks are counted across the stages, and each stage but the first begins with a projection.
    starts = sorted({0, *(int(found[1]) for name in blobs if (found := _SHORTCUT.match(name)))})
    convs = sorted({found[3] for name in blobs if (found := _BLOCK.match(name)) and found[1] == "0"})

    def block(number: str) -> str:
        stage = sum(start <= int(number) for start in starts)
        return f"layer{stage}.{int(number) - starts[stage - 1]}"

    def conv(name: str, blob: str) -> str:
        return f"{name}.last" if f"{blob}_middle_w" in blobs else name

    def renamed(name: str) -> str:
        unit, _, leaf = name.rpartition("_")
        if (found := _BLOCK.fullmatch(unit)) and found[3] in convs:
            owner, place = block(found[1]), convs.index(found[3]) + 1
            if found[4]:
                ours = f"{owner}.conv{place}.{'middle' if found[2] == 'conv' else 'middle_bn'}"
            else:
                ours = conv(f"{owner}.conv{place}", unit) if found[2] == "conv" else f"{owner}.bn{place}"
        elif found := _SHORTCUT.fullmatch(unit):
            ours = f"{block(found[1])}.downsample.{int(bool(found[2]))}"
        elif unit.startswith("last_out_L"):
            ours = "head.linear"
        else:
            ours = conv(unit, unit) if unit == "conv1" else _STEM.get(unit, "")
        return f"{ours}.{_LEAVES[leaf]}" if ours and leaf in _LEAVES else name

    return Stored.of_arrays(source, {renamed(name): values for name, values in blobs.items()}, "resnet3d")
