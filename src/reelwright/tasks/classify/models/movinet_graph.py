"""Writes one step of a MoViNet's stream as an ONNX graph, in the form that ONNX Runtime is quickest at on a CPU.

It gives what `MoViNet.advance` does. Every layer is a 2D convolution, the linear ones too, since the runtime keeps
those in a blocked layout of its own and fuses each with the sum and the activation that follow it.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.backends.cpu import get_cpu_capability

from reelwright.encoders.layers import same_padding
from reelwright.runtime.onnx_builder import OnnxBuilder, Shape
from reelwright.tasks.classify.models.movinet_layers import GATE_SLOPE
from reelwright.tasks.classify.models.staggered_state import reset_period

Floats = NDArray[np.float32]
Size = tuple[int, int]

_FLOAT = 1
"""ONNX's number for the type."""
_POINT = (1, 1)


class _Images(NamedTuple):
    """A value of the graph, with the shape (N, channels, *size)."""

    name: str
    channels: int
    size: Size


class StepGraph:
    """Goes from `frames` (B, 1, H, W, 3) and `state` (B, state_size) to `probabilities` and `next_state`.

    With `memory`, each stream has the two copies of `advance_staggered`, and N is 2 B from the first gate on. A copy
    starts anew by its count of frames alone: whatever it holds from before gets a weight of 0.
    """

    def __init__(self, network: Any, size: Size, memory: int | None, multi_label: bool) -> None:
        self._builder = OnnxBuilder()
        self._add = self._builder.add
        self._period = memory and reset_period(memory)
        self._copies = 2 if memory else 1
        self._rows = "copies" if memory else "batch"
        self._kept: list[str] = []
        self._block_channels = 16 if get_cpu_capability() == "AVX512" else 8
        self.state_size = 0
        self._advance_clock()

        images = self._stem(self._builder.input("frames", np.uint8, ["batch", 1, *size, 3]), size, network.stem)
        for number, layer in enumerate(network.layers):
            images = self._layer(images, layer, shared=not number)
        features = self._answering(self._running_mean(self._pooled(self._block(images, network.top))))
        hidden = self._linear(features, network.head.hidden)
        hidden = self._add("Mul", hidden, self._add("Sigmoid", hidden))
        logits = self._add("Flatten", self._linear(hidden, network.head.linear))
        probabilities = self._add("Sigmoid" if multi_label else "Softmax", logits)

        # The runtime would turn slices that cover the whole state into one Split, which copies it all out of the
        # processor's cache before any is needed. So the state ends with a part that is never read.
        self._kept.append(self._counts)
        self.state_size += self._copies
        state_shape: Shape = ["batch", self.state_size]
        self._builder.input("state", np.float32, state_shape)
        self.model = self._builder.model(
            {
                "probabilities": (probabilities, ["batch", network.head.linear.out_features]),
                "next_state": (self._add("Concat", *self._kept, axis=1), state_shape),
            }
        )

    def _stored(self, width: int) -> str:
        """Return the next part of the state. What takes its place in the next state must be added to `_kept`."""
        self.state_size += width
        return self._columns("state", self.state_size - width, self.state_size)

    def _advance_clock(self) -> None:
        add = self._add
        if self._period:
            clock = self._stored(1)
            self._kept.append(add("Mod", add("Add", clock, np.float32(1)), np.float32(2 * self._period), fmod=1))
            self._first_answers = add("GreaterOrEqual", clock, np.float32(self._period))
            resets = add("Equal", clock, np.array([0, self._period], np.float32))
            earlier = add("Where", resets, np.float32(0), self._stored(2))
        else:
            earlier = self._stored(1)
        self._counts = add("Add", earlier, np.float32(1))
        self._kept.append(self._counts)
        self._earlier = self._unflattened(earlier, 1, _POINT)
        self._new_share = add("Reciprocal", self._unflattened(self._counts, 1, _POINT))
        self._old_share = add("Sub", np.float32(1), self._new_share)

    def _stem(self, frames: str, size: Size, block: Any) -> _Images:
        """Take each row of pixels as one channel that is three times as wide, which saves transposing the frame."""
        weight, bias = self._widened(*_folded(block))
        side, stride = block.conv.kernel_size[0], block.conv.stride[0]
        weight = weight.transpose(0, 2, 3, 1).reshape(-1, 1, side, 3 * side) / np.float32(255)
        rows = self._add("Cast", self._add("Reshape", frames, np.array([0, 0, 0, -1])), to=_FLOAT)
        top, left, bottom, right = _pads(size, side, stride)
        pads = [top, 3 * left, bottom, 3 * right]
        maps = self._add("Conv", rows, weight, bias, strides=[stride, 3 * stride], pads=pads)
        return _Images(self._add("HardSwish", maps), len(weight), _strided(size, stride))

    def _widened(self, weight: Floats, bias: Floats, inputs: int = 0) -> tuple[Floats, Floats]:
        """Add channels of zeros up to one block, since narrower images leave the runtime's layout at every layer."""
        more = max(0, self._block_channels - len(weight))
        more_inputs = max(0, inputs - weight.shape[1])
        return np.pad(weight, [(0, more), (0, more_inputs), (0, 0), (0, 0)]), np.pad(bias, (0, more))

    def _running_mean(self, values: _Images) -> _Images:
        old = self._unflattened(self._stored(self._copies * values.channels), values.channels, _POINT)
        terms = self._add("Mul", old, self._old_share), self._add("Mul", values.name, self._new_share)
        mean = values._replace(name=self._add("Add", *terms))
        self._kept.append(self._flattened(mean))
        return mean

    def _layer(self, images: _Images, layer: Any, shared: bool) -> _Images:
        """Add a layer. Where the copies of a stream have `shared` everything so far, they part here."""
        add = self._add
        branch = self._block(self._block(images, layer.expand), layer.depthwise)
        if layer.depthwise.conv.stride[0] > 1:
            pooled = add("AveragePool", images.name, kernel_shape=[3, 3], strides=[2, 2], pads=_pads(images.size, 3, 2))
            images = images._replace(name=pooled, size=branch.size)
        skip = images if layer.skip is None else self._block(images, layer.skip)
        if shared:
            branch, skip = self._copied(branch), self._copied(skip)
        if layer.temporal is not None:
            branch = self._temporal(branch, layer.temporal)
        gate = self._gate(self._pooled(branch), layer.gate)
        weight, bias = self._widened(*_folded(layer.project))
        scale = layer.rezero.item()
        projected = add("Conv", add("Mul", branch.name, gate), weight * (scale * 6 * GATE_SLOPE), bias * scale)
        return skip._replace(name=add("Add", projected, skip.name))

    def _temporal(self, frame: _Images, block: Any) -> _Images:
        add = self._add
        weight, bias = _folded(block)
        lags = range(weight.shape[2] - 1, 0, -1)
        past = [self._stored(self._copies * frame.channels * math.prod(frame.size)) for _ in lags]
        self._kept += [*past[1:], self._flattened(frame)]
        total = add("Conv", frame.name, weight[:, :, -1], bias, group=frame.channels)
        for lag, stored in zip(lags, past, strict=True):
            earlier = self._unflattened(stored, frame.channels, frame.size)
            if self._period:
                seen = add("Cast", add("GreaterOrEqual", self._earlier, np.float32(lag)), to=_FLOAT)
                earlier = add("Mul", earlier, seen)
            tap = add("Conv", earlier, weight[:, :, -1 - lag], group=frame.channels)
            total = add("Add", total, tap)
        return frame._replace(name=add("HardSwish", total))

    def _gate(self, pooled: _Images, gate: Any) -> str:
        add = self._add
        both = add("Concat", self._running_mean(pooled).name, pooled.name, axis=1)
        if gate.position is not None:
            lengths = 10000 ** (np.arange(pooled.channels, dtype=np.float32) / pooled.channels)
            angles = add("Div", self._earlier, lengths[:, None, None])
            waves = add("Concat", add("Sin", angles), add("Cos", angles), axis=1)
            both = add("Add", both, add("Mul", waves, _array(gate.position)))
        hidden = add("HardSwish", self._linear(both, gate.reduce))
        return add("HardSigmoid", self._linear(hidden, gate.expand), alpha=1 / 6, beta=0.5)

    def _block(self, images: _Images, block: Any) -> _Images:
        conv = block.conv
        weight, bias = self._widened(*_folded(block), images.channels // conv.groups)
        stride = conv.stride[0]
        pads = _pads(images.size, conv.kernel_size[0], stride)
        name = self._add("Conv", images.name, weight, bias, group=conv.groups, strides=conv.stride, pads=pads)
        name = name if isinstance(block.activation, nn.Identity) else self._add("HardSwish", name)
        return _Images(name, len(weight), _strided(images.size, stride))

    def _pooled(self, images: _Images) -> _Images:
        return _Images(self._add("GlobalAveragePool", images.name), images.channels, _POINT)

    def _linear(self, values: str, layer: Any) -> str:
        return self._add("Conv", values, _array(layer.weight)[:, :, None, None], _array(layer.bias))

    def _copied(self, images: _Images) -> _Images:
        if not self._period:
            return images
        twice = self._add("Concat", images.name, images.name, axis=1)
        return images._replace(name=self._unflattened(twice, images.channels, images.size))

    def _answering(self, features: _Images) -> str:
        """Return the features (B, F, 1, 1) of each stream's older copy."""
        if not self._period:
            return features.name
        both = self._flattened(features)
        first, second = (self._columns(both, start, start + features.channels) for start in (0, features.channels))
        return self._add("Unsqueeze", self._add("Where", self._first_answers, first, second), np.array([2, 3]))

    def _columns(self, values: str, start: int, stop: int) -> str:
        return self._add("Slice", values, np.array([start]), np.array([stop]), np.array([1]))

    def _flattened(self, images: _Images) -> str:
        """Return one row for each stream, which holds all its copies."""
        width = self._copies * images.channels * math.prod(images.size)
        return self._builder.shaped(self._add("Reshape", images.name, np.array([-1, width])), ["batch", width])

    def _unflattened(self, values: str, channels: int, size: Size) -> str:
        images = self._add("Reshape", values, np.array([-1, channels, *size]))
        return self._builder.shaped(images, [self._rows, channels, *size])


def _array(tensor: Tensor) -> Floats:
    return tensor.detach().numpy()


def _folded(block: Any) -> tuple[Floats, Floats]:
    """Return the weights and the bias of the convolution that does the BatchNorm's work too."""
    norm = block.norm
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    weight = block.conv.weight * scale.view(-1, *[1] * (block.conv.weight.ndim - 1))
    return _array(weight), _array(norm.bias - norm.running_mean * scale)


def _strided(size: Size, stride: int) -> Size:
    return math.ceil(size[0] / stride), math.ceil(size[1] / stride)


def _pads(size: Size, kernel: int, stride: int) -> list[int]:
    (top, bottom), (left, right) = (same_padding(length, kernel, stride) for length in size)
    return [top, left, bottom, right]
