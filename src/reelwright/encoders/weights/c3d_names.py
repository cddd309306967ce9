"""From the names and axes of M-PACT's C3D to those of `models/c3d.py`."""

import re
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from reelwright.encoders.weights.stored import Stored

_KEY = re.compile(r"(?:.*/)?(?P<layer>c[12]|c[345][ab]|d[12]|out)/(?P<leaf>kernel|weights|bias|biases)(?::0)?")
_DENSE = {"d1": "fc6", "d2": "fc7", "out": "head.linear"}
_OPTIMISER_STATE = re.compile(r"Momentum|Adam|beta\d_power|global_step")


def is_c3d(arrays: Mapping[str, NDArray[Any]]) -> bool:
    return any((found := _KEY.fullmatch(key)) and found["layer"] == "c1" for key in arrays)


def from_c3d(source: str, arrays: Mapping[str, NDArray[Any]]) -> Stored:
    renamed = {}
    for key, values in arrays.items():
        if found := _KEY.fullmatch(key):
            layer = _DENSE.get(found["layer"], f"convs.conv{found['layer'][1:]}")
            if values.ndim > 1:
                renamed[f"{layer}.weight"] = values.transpose(-1, -2, *range(values.ndim - 2))
            else:
                renamed[f"{layer}.bias"] = values
        elif not _OPTIMISER_STATE.search(key):
            renamed[key] = values
    return Stored.of_arrays(source, renamed, "c3d")
