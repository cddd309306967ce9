"""Writes the blocks of a vision transformer as a graph whose linear layers multiply integers."""

from typing import cast

from torch import Tensor, nn

from reelwright.encoders.features.networks import TransformerBlock, VisionTransformer
from reelwright.encoders.int8.graph import INPUT, Graph
from reelwright.encoders.int8.running import Int8Form
from reelwright.encoders.int8.weights import array, quantise


class Int8Transformer(Int8Form):
    """Goes from any number of embedded tokens (N, tokens, F) to the last."""

    def __init__(self, network: VisionTransformer) -> None:
        super().__init__(network)
        self._graph = graph = Graph()
        tokens = INPUT
        for block in cast(list[TransformerBlock], network.blocks):
            joined = self._linear(block.attn.qkv, self._norm(block.norm1, tokens))
            parts = graph.add_several("Split", 3, joined, axis=2, num_outputs=3)
            attended = graph.add("com.microsoft.MultiHeadAttention", *parts, num_heads=block.attn.heads)
            tokens = graph.add("Add", tokens, self._linear(block.attn.proj, attended, block.ls1.gamma))
            hidden = graph.add("com.microsoft.FastGelu", self._linear(block.mlp.fc1, self._norm(block.norm2, tokens)))
            tokens = graph.add("Add", tokens, self._linear(block.mlp.fc2, hidden, block.ls2.gamma))
        self._output = self._norm(network.norm, tokens)

    def _norm(self, layer: nn.LayerNorm, tokens: str) -> str:
        return self._graph.add("LayerNormalization", tokens, array(layer.weight), array(layer.bias), epsilon=layer.eps)

    def _linear(self, layer: nn.Linear, tokens: str, factor: Tensor | float = 1) -> str:
        integers, scale = quantise(layer.weight)
        operands = array(integers.T.contiguous()), array(scale * factor), "", array(layer.bias * factor)
        return self._graph.add("com.microsoft.DynamicQuantizeMatMul", tokens, *operands)

    def model(self, size: tuple[int, ...]) -> bytes:
        return self._graph.model([self._output])
