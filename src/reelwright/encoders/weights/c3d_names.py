"""Converts the names and axes of M-PACT's C3D to ours."""

import re
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from reelwright.encoders.weights.stored import StoredWeights

_KEY = re.compile(r"(?:.*/)?(?P<layer>c[12]|c[345][ab]|d[12]|out)/(?P<leaf>kernel|weights|bias|biases)(?::0)?")
_DENSE = {"d1": "fc6", "d2": "fc7", "out": "head.linear"}
_OPTIMISER_STATE = re.compile(r"Momentum|Adam|beta\d_power|global_step")


def is_c3d(arrays: Mapping[str, NDArray[Any]]) -> bool:
    return any((match := _KEY.fullmatch(key)) and match["layer"] == "c1" for key in arrays)


def from_c3d(source: str, arrays: Mapping[str, NDArray[Any]]) -> StoredWeights:
    tensors = {}
    for key, values in arrays.items():
        if match := _KEY.fullmatch(key):
            layer = _DENSE.get(match["layer"], f"convs.conv{match['layer'][1:]}")
            if values.ndim > 1:
                tensors[f"{layer}.weight"] = values.transpose(-1, -2, *range(values.ndim - 2))
            else:
                tensors[f"{layer}.bias"] = values
        elif not _OPTIMISER_STATE.search(key):
            tensors[key] = values
    return StoredWeights.from_arrays(source, tensors, "c3d")
