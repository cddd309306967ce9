"""Writes SAM 2's image encoder, Hiera, and its memory attention as graphs whose linear layers multiply integers."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reelwright.encoders.int8.graph import INPUT, Graph
from reelwright.encoders.int8.running import Int8Form, runs_in_int8
from reelwright.encoders.int8.weights import array, quantise
from reelwright.runtime.hardware import torch_threads
from reelwright.tasks.segment.models.sam2_attention import MemoryAttention
from reelwright.tasks.segment.models.sam2_encoder import ImageEncoder
from reelwright.tasks.segment.models.sam2_memory import CellSample, Memory
from reelwright.tasks.segment.models.sam2_steps import Sam2Steps

_QUERIES_AT_ONCE = 512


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


def _mix(graph: Graph, queries: str, keys: str, values: str, width: int) -> str:
    """Attends. ONNX Runtime's own operator for this takes more than twice as long as these three."""
    scores = graph.add("com.microsoft.FusedMatMul", queries, keys, transB=1, alpha=width**-0.5)
    return graph.add("MatMul", graph.add("Softmax", scores), values)


def _attention(graph: Graph, block: Any, normed: str, side: int) -> str:
    """Attends within windows, on tokens (side * side, C). A block with a query stride halves the side."""
    qkv = block.attn.qkv
    width = qkv.out_features // 3
    heads = block.attn.num_attention_heads
    window = block.window_size or side
    parts = list[str]()
    for start in (2 * width, width, 0):  # the queries come last, as they may change the side
        tokens = _linear(graph, qkv, normed, slice(start, start + width))
        if block.query_stride and not start:
            tokens = _max_pool(graph, tokens, side)
            side //= 2
            window //= 2
        if side % window:  # the windows are padded with zeros, whose projection is the bias
            tokens = graph.add("Concat", tokens, array(qkv.bias[None, start : start + width]), axis=0)
        rows = _windows(side, window)[:, None] * heads + np.arange(heads)[:, None]  # by window, head and token
        parts.insert(0, graph.add("Gather", graph.add("Reshape", tokens, np.array([-1, width // heads])), rows))
    queries, keys, values = parts
    bands = -(-window * window // _QUERIES_AT_ONCE)
    parts = graph.add_several("Split", bands, queries, axis=2, num_outputs=bands)
    results = [_mix(graph, band, keys, values, width // heads) for band in parts]
    mixed = graph.add("Flatten", graph.add("Concat", *results, axis=2), axis=3)
    in_order = rows.argsort(None)[: side * side * heads].reshape(-1, heads)
    return _linear(graph, block.attn.proj, graph.add("Flatten", graph.add("Gather", mixed, in_order)))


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


def _rotated(graph: Graph, layer: Any, tokens: str, rotations: str) -> str:
    """Projects tokens, in floats, and applies the rotary encoding. The real parts come first, and then the others."""
    order = np.arange(layer.out_features).reshape(-1, 2).T.ravel()
    projected = graph.add("Gemm", tokens, array(layer.weight[order].T.contiguous()), array(layer.bias[order]))
    real, imaginary = graph.add_several("Split", 2, projected, axis=1, num_outputs=2)
    cos, sin = graph.add_several("Split", 2, rotations, axis=1, num_outputs=2)
    new_real = graph.add("Sub", graph.add("Mul", real, cos), graph.add("Mul", imaginary, sin))
    new_imaginary = graph.add("Add", graph.add("Mul", real, sin), graph.add("Mul", imaginary, cos))
    return graph.add("Concat", new_real, new_imaginary, axis=1)


class Int8MemoryLayers(Int8Form):
    """Goes from a frame's tokens and the remembered ones, each with their rotations, to the conditioned tokens."""

    takes_batches = False
    inputs = ("tokens", "rotations", "values", "keys", "key_rotations")

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        self._layers = network.layers
        self._last_norm = network.layer_norm

    def model(self, size: tuple[int, ...]) -> bytes:
        graph = Graph()
        tokens, rotations, values, memory_keys, key_rotations = self.inputs
        for layer in self._layers:
            own, cross = layer.self_attn, layer.cross_attn_image
            normed = _norm(graph, layer.layer_norm1, tokens)
            queries, keys = (_rotated(graph, part, normed, rotations) for part in (own.q_proj, own.k_proj))
            mixed = _mix(graph, queries, keys, _linear(graph, own.v_proj, normed), own.q_proj.out_features)
            tokens = graph.add("Add", tokens, _linear(graph, own.o_proj, mixed))

            queries = _rotated(graph, cross.q_proj, _norm(graph, layer.layer_norm2, tokens), rotations)
            keys = _rotated(graph, cross.k_proj, memory_keys, key_rotations)
            mixed = _mix(graph, queries, keys, values, cross.q_proj.out_features)
            weight = array((cross.o_proj.weight @ cross.v_proj.weight).T.contiguous())
            tokens = graph.add("Add", tokens, graph.add("Gemm", mixed, weight, array(cross.o_proj(cross.v_proj.bias))))

            hidden = graph.add("Relu", _linear(graph, layer.linear1, _norm(graph, layer.layer_norm3, tokens)))
            tokens = graph.add("Add", tokens, _linear(graph, layer.linear2, hidden))
        return graph.model([_norm(graph, self._last_norm, tokens)], self.inputs)


class Int8MemoryAttention(MemoryAttention):
    """Attends to every cell, with its widest layers in integers where the hardware asks for them."""

    def __call__(
        self,
        coarse: Tensor,
        memories: list[tuple[int, Memory]],
        pointers: list[tuple[int, Tensor]],
        frame_sample: CellSample | None = None,
    ) -> Tensor:
        if not runs_in_int8(self._network.memory_attention, coarse):
            return super().__call__(coarse, memories, pointers, frame_sample)
        values, keys, key_rotations, _ = self._gather_memory(memories, pointers)
        grid = coarse.permute(0, 2, 3, 1)
        own, others = (torch.cat([turns.real, turns.imag], 1) for turns in (self._rotations, key_rotations))
        inputs = grid.flatten(0, 2) + self._frame_positions, own, values, keys, others
        session = Int8MemoryLayers.of(self._network.memory_attention).session()
        (tokens,) = session.run(None, dict(zip(Int8MemoryLayers.inputs, map(array, inputs), strict=True)))
        return torch.from_numpy(tokens).view(grid.shape).permute(0, 3, 1, 2)


class FastSteps(Sam2Steps):
    """Takes pictures of this side, or of the network's own if that is smaller."""

    encoder_type = Int8ImageEncoder
    attention_type = Int8MemoryAttention

    def __init__(self, network: Any, side: int) -> None:
        super().__init__(network, True, min(side, network.config.image_size))
        self._in_int8 = runs_in_int8(network, self._image_positions)
        if self._in_int8:  # a session takes the threads that PyTorch has when it opens
            Int8Hiera.of(network.vision_encoder.backbone).session((self.side // 4,) * 2)
            with torch.autocast("cpu", enabled=False):
                Int8MemoryLayers.of(network.memory_attention).session()

    def small_operations(self) -> AbstractContextManager[None]:
        """Returns a context in which PyTorch has one thread, if ONNX Runtime does the heavy work.

        More gain nothing on what is left, and their waiting for each other is ruinous beside another busy program.
        """
        return torch_threads(1) if self._in_int8 else nullcontext()
