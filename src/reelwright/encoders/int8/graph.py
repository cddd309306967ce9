"""Writes small ONNX graphs. Importing the `onnx` library, or tracing a module, would take longer than a prediction."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Operand = str | NDArray[Any] | np.generic
"""The name of a value in the graph, or a constant."""

INPUT = "input"
_IR_VERSION = 9
_OPSETS = {"": 20, "com.microsoft": 1}
_ELEMENT_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6, "int64": 7}
_FLOAT, _INT, _INTS = 1, 2, 7


class Graph:
    """Collects nodes that go from float tensors, by default `INPUT`, to others. Field numbers are onnx.proto's."""

    def __init__(self) -> None:
        self._fields: list[bytes] = []

    def add(self, operator: str, *operands: Operand, **attributes: float | Sequence[int]) -> str:
        """Add a node and return its output. ONNX Runtime's own operators are named as in com.microsoft.Gelu."""
        return self.add_several(operator, 1, *operands, **attributes)[0]

    def add_several(
        self, operator: str, count: int, *operands: Operand, **attributes: float | Sequence[int]
    ) -> list[str]:
        inputs = [one if isinstance(one, str) else self._constant(np.asarray(one)) for one in operands]
        outputs = [f"{len(self._fields)}.{number}" for number in range(count)]
        domain, _, name = operator.rpartition(".")
        node = [*(_field(1, one) for one in inputs), *(_field(2, one) for one in outputs), _field(4, name)]
        node += [*(_field(5, _attribute(*pair)) for pair in attributes.items()), _field(7, domain)]
        self._fields.append(_field(1, b"".join(node)))
        return outputs

    def _constant(self, values: NDArray[Any]) -> str:
        name = str(len(self._fields))
        head = b"".join(_field(1, length) for length in values.shape)
        head += _field(2, _ELEMENT_TYPES[values.dtype.name]) + _field(8, name)
        self._fields.append(_field(5, head + _field(9, values.tobytes())))
        return name

    def model(self, outputs: Sequence[str], inputs: Sequence[str] = (INPUT,)) -> bytes:
        floats = _field(2, _field(1, _field(1, _ELEMENT_TYPES["float32"])))
        ends = [_field(11, _field(1, name) + floats) for name in inputs]
        ends += [_field(12, _field(1, name) + floats) for name in outputs]
        opsets = [_field(8, _field(1, domain) + _field(2, version)) for domain, version in _OPSETS.items()]
        graph = b"".join([*self._fields, _field(2, "backbone"), *ends])
        return b"".join([_field(1, _IR_VERSION), *opsets, _field(7, graph)])


def _attribute(name: str, value: float | Sequence[int]) -> bytes:
    if isinstance(value, float):
        return _field(1, name) + _field(2, value) + _field(20, _FLOAT)
    if isinstance(value, int):
        return _field(1, name) + _field(3, value) + _field(20, _INT)
    return _field(1, name) + b"".join(_field(8, one) for one in value) + _field(20, _INTS)


def _field(number: int, value: float | str | bytes) -> bytes:
    """Encode one field of a protobuf message."""
    if isinstance(value, float):
        return _varint(number << 3 | 5) + struct.pack("<f", value)
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value % 2**64)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
