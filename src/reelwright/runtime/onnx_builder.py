"""Builds an export node by node, for a network whose traced graph would be slower."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.io.extras import import_extra

OPSET = 18
_IR_VERSION = 8

Shape = Sequence[int | str]
"""A name stands for a free length."""


class OnnxBuilder:
    """Collects nodes of ONNX's standard operators. A value is known by its name."""

    def __init__(self) -> None:
        self._onnx = import_extra("onnx", "onnx", "Export")
        self._graph = self._onnx.GraphProto(name="main_graph")

    def input(self, name: str, dtype: type[np.generic], shape: Shape) -> str:
        self._graph.input.append(self._described(name, shape, dtype))
        return name

    def add(self, operator: str, *operands: str | NDArray[Any] | np.generic, **attributes: Any) -> str:
        """Add a node and return its output. An operand that is no name is a constant."""
        inputs = [one if isinstance(one, str) else self._constant(np.asarray(one)) for one in operands]
        name = f"{operator}_{len(self._graph.node)}"
        self._graph.node.append(self._onnx.helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def shaped(self, name: str, shape: Shape) -> str:
        """State a value's shape, where inference would lose track of which free lengths are equal."""
        self._graph.value_info.append(self._described(name, shape))
        return name

    def model(self, outputs: Mapping[str, tuple[str, Shape]]) -> Any:
        """Return the ModelProto. `outputs` has each one's value, which no node may read, and its shape."""
        for name, (value, shape) in outputs.items():
            next(node for node in self._graph.node if node.name == value).output[0] = name
            self._graph.output.append(self._described(name, shape))
        helper = self._onnx.helper
        return helper.make_model(self._graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=_IR_VERSION)

    def _constant(self, values: NDArray[Any]) -> str:
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(self._onnx.numpy_helper.from_array(values, name))
        return name

    def _described(self, name: str, shape: Shape, dtype: type[np.generic] = np.float32) -> Any:
        helper = self._onnx.helper
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
