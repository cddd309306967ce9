"""Writes the blocks of Hiera, SAM 2's image encoder, as a graph whose linear layers multiply integers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from reelwright.encoders.int8.graph import INPUT, Graph
from reelwright.encoders.int8.running import Int8Form, runs_in_int8
from reelwright.encoders.int8.weights import array, quantise
from reelwright.tasks.segment.models.sam2_encoder import ImageEncoder
from reelwright.tasks.segment.models.sam2_steps import Sam2Steps


def _windows(side: int, window: int) -> NDArray[np.int64]:
    """Returns the numbers (windows, tokens) of a square's cells. The padding has the number after the last."""
    numbers = np.pad(np.arange(side * side).reshape(side, side), (0, -side % window), constant_values=side * side)
    count = len(numbers) // window
    return numbers.reshape(count, window, count, window).swapaxes(1, 2).reshape(count * count, -1)


def _linear(graph: Graph, layer: Any, tokens: str, outputs: slice = slice(None)) -> str:
    integers, scale = quantise(layer.weight[outputs])
    operands = array(integers.T.contiguous()), array(scale), "", array(layer.bias[outputs])
    return graph.add("com.microsoft.DynamicQuantizeMatMul", tokens, *operands)


def _norm(graph: Graph, layer: Any, tokens: str) -> str:
    return graph.add("LayerNormalization", tokens, array(layer.weight), array(layer.bias), epsilon=layer.eps)


def _max_pool(graph: Graph, tokens: str, side: int) -> str:
    return graph.add("Max", *(graph.add("Gather", tokens, corner) for corner in _windows(side, 2).T))


def _attention(graph: Graph, block: Any, normed: str, side: int) -> str:
    """Attends within windows, on tokens (side * side, C). A block with a query stride halves the side."""
    qkv = block.attn.qkv
    width = qkv.out_features // 3
    window = min(block.window_size or side, side)
    parts = []
    for start in (2 * width, width, 0):  # the queries come last, as they may change the side
        tokens = _linear(graph, qkv, normed, slice(start, start + width))
        if block.query_stride and not start:
            tokens = _max_pool(graph, tokens, side)
            side //= 2
            window //= 2
        if side % window:  # the windows are padded with zeros, whose projection is the bias
            tokens = graph.add("Concat", tokens, array(qkv.bias[None, start : start + width]), axis=0)
        parts.insert(0, graph.add("Gather", tokens, _windows(side, window)))
    mixed = graph.add("com.microsoft.MultiHeadAttention", *parts, num_heads=block.attn.num_attention_heads)
    in_rows = _windows(side, window).argsort(None)[: side * side]
    return _linear(graph, block.attn.proj, graph.add("Gather", graph.add("Flatten", mixed, axis=2), in_rows))


class Int8Hiera(Int8Form):
    """Goes from one frame's embedded patches (1, h, h, C) to the tokens at the end of each stage."""

    takes_batches = False

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        self._blocks = network.blocks
        self._stage_ends = network.stage_ends

    def model(self, size: tuple[int, ...]) -> bytes:
        side = size[0]
        graph = Graph()
        tokens = graph.add("Flatten", INPUT, axis=3)
        ends = []
        for index, block in enumerate(self._blocks):
            normed = _norm(graph, block.layer_norm1, tokens)
            attended = _attention(graph, block, normed, side)
            if block.query_stride:
                tokens = _max_pool(graph, _linear(graph, block.proj, normed), side)
                side //= 2
            tokens = graph.add("Add", tokens, attended)
            hidden = _linear(graph, block.mlp.proj_in, _norm(graph, block.layer_norm2, tokens))
            hidden = graph.add("com.microsoft.FastGelu", hidden)
            tokens = graph.add("Add", tokens, _linear(graph, block.mlp.proj_out, hidden))
            if index in self._stage_ends:
                ends.append(graph.add("Reshape", tokens, np.array([1, side, side, -1])))
        return graph.model(ends)


class Int8ImageEncoder(ImageEncoder):
    """Encodes in integers where the hardware asks for them."""

    def _stages(self, grid: Tensor) -> list[Tensor]:
        if not runs_in_int8(self._trunk, grid):
            return super()._stages(grid)
        return Int8Hiera.of(self._trunk).run(grid.float(), grid.shape[1:3])


def fast_steps(network: Any, side: int) -> Sam2Steps:
    """Returns steps for pictures of this side, or of the network's own if that is smaller."""
    return Sam2Steps(network, True, min(side, network.config.image_size), Int8ImageEncoder)
