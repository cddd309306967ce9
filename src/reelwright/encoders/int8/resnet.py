"""Writes the blocks of ResNet-18 as a graph whose convolutions multiply integers.

Each convolution scales its input by the image at hand. Fixed scales would lose the faint differences of a quiet scene,
and clip those of a busy one. ONNX Runtime has no fast operator for that, so a convolution is a gather and a product.
"""

from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from reelwright.encoders.features.networks import BasicBlock, ResNet
from reelwright.encoders.int8.graph import INPUT, Graph
from reelwright.encoders.int8.running import Int8Form
from reelwright.encoders.int8.weights import array, quantise

_FAINT = 0.15


class _Convolution(NamedTuple):
    """A convolution with its batch norm."""

    layer: Any
    integers: NDArray[np.int8]
    scale: NDArray[np.float32]
    bias: NDArray[np.float32]

    @classmethod
    def of(cls, layer: Any, norm: Any, usual: Tensor) -> "_Convolution":
        """The bias makes up for what rounding the weights does to a `usual` input."""
        weights = layer.weight.permute(0, 2, 3, 1).flatten(1)
        integers, scale = quantise(weights)
        mean = usual.mean((0, 2, 3)).repeat(weights.shape[1] // usual.shape[1])
        lost = weights @ mean - integers.float() @ mean * scale
        factor = norm.weight / (norm.running_var + norm.eps).sqrt()
        bias = norm.bias + (lost - norm.running_mean) * factor
        return cls(layer, array(integers.T.contiguous()), array(scale * factor), array(bias))

    def add_to(self, graph: Graph, maps: str, size: tuple[int, ...]) -> tuple[str, tuple[int, ...]]:
        """Take maps (pixels, C) of this size, none below 0, and return the result and its size."""
        layer = self.layer
        pixels = size[0] * size[1]
        numbers = np.pad(np.arange(pixels).reshape(size), layer.padding[0], constant_values=pixels)
        windows = sliding_window_view(numbers, layer.kernel_size)[:: layer.stride[0], :: layer.stride[1]]
        levels, scale, _ = graph.add_several("DynamicQuantizeLinear", 3, maps)
        padded = graph.add("Concat", levels, np.zeros((1, layer.in_channels), np.uint8), axis=0)
        rows = graph.add("Flatten", graph.add("Gather", padded, windows.reshape(-1, windows[0, 0].size)))
        operands = rows, self.integers, scale, self.scale, "", "", self.bias
        return graph.add("com.microsoft.MatMulIntegerToFloat", *operands), windows.shape[:2]


class Int8ResNet(Int8Form):
    """Goes from images to the maps of the last two stages (N, h, w, F)."""

    def __init__(self, network: ResNet) -> None:
        super().__init__(network)
        self._stem = fuse_conv_bn_eval(network.conv1, network.bn1)
        noise = torch.from_numpy(np.random.default_rng(0).normal(0, _FAINT, (1, 3, 16, 16))).float()
        maps = network.stem(functional.interpolate(noise, 64, mode="bilinear"))
        self._blocks = []
        for block in cast(list[BasicBlock], [block for layer in network.layers for block in layer]):
            first = _Convolution.of(block.conv1, block.bn1, maps)
            second = _Convolution.of(block.conv2, block.bn2, block.bn1(block.conv1(maps)).relu())
            shortcut = _Convolution.of(block.downsample[0], block.downsample[1], maps) if block.downsample else None
            self._blocks.append((first, second, shortcut))
            maps = block(maps)

    def __call__(self, images: Tensor) -> list[Tensor]:
        maps = functional.max_pool2d(self._stem(images), 3, 2, 1).relu_().permute(0, 2, 3, 1)
        return self.run(maps.detach(), maps.shape[1:3])

    def model(self, size: tuple[int, ...]) -> bytes:
        graph = Graph()
        maps = graph.add("Flatten", INPUT, axis=3)
        ends = []
        for first, second, shortcut in self._blocks:
            inner, smaller = first.add_to(graph, maps, size)
            branch, _ = second.add_to(graph, graph.add("Relu", inner), smaller)
            maps = shortcut.add_to(graph, maps, size)[0] if shortcut else maps
            maps = graph.add("Relu", graph.add("Add", branch, maps))
            size = smaller
            ends.append((maps, np.array([1, *size, -1])))
        return graph.model([graph.add("Reshape", *ends[block]) for block in (-3, -1)])
