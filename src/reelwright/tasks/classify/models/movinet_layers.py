"""MoViNet's layers. They take a batch as a stack of pictures (B * T, C, H, W), with the `Chunk` that it belongs to."""

import operator
from dataclasses import dataclass
from functools import reduce

import torch
from timm.layers import DropPath
from torch import Tensor, nn
from torch.nn import functional

from reelwright.encoders.depthwise import depthwise_3d
from reelwright.encoders.layers import same_padding
from reelwright.encoders.narrow_norm import NarrowNorm
from reelwright.tasks.classify.models.base import State

_GATE_SLOPE = 0.16667  # TensorFlow's hard sigmoid, which is not quite a sixth


@dataclass(frozen=True)
class Chunk:
    """The frames that are passing through, and what came before them."""

    frames: int
    state: State
    counts: Tensor
    """(B, T): how many frames each running mean covers."""

    def by_clip(self, pictures: Tensor) -> Tensor:
        return pictures.unflatten(0, (-1, self.frames))

    def running_mean(self, name: str, values: Tensor) -> Tensor:
        """Of (B * T, C), at each frame."""
        values = values.float()
        mean = self.state[name] if name in self.state else torch.zeros_like(values[:: self.frames])
        if self.frames == 1:
            self.state[name] = mean + (values - mean) / self.counts
            return self.state[name]
        values, counts = self.by_clip(values), self.counts[..., None]
        means = (values.cumsum(1) + mean[:, None] * (counts[:, :1] - 1)) / counts
        self.state[name] = means[:, -1]
        return means.flatten(0, 1)


class Unit(nn.Module):
    def __init__(self, conv: nn.Conv2d | nn.Conv3d, activation: nn.Module | None = None) -> None:
        super().__init__()
        self.conv, self.norm = conv, NarrowNorm(conv.out_channels, eps=1e-3, momentum=0.01)
        self.activation = activation or nn.Identity()

    def forward(self, pictures: Tensor, *chunk: Chunk) -> Tensor:
        return self.activation(self.norm(self.conv(pictures, *chunk)))


def _padded(pictures: Tensor, side: int, stride: int) -> tuple[Tensor, tuple[int, int]]:
    """The pictures, and the padding that is left to the convolution."""
    rows, columns = (same_padding(length, side, stride) for length in pictures.shape[-2:])
    if rows[0] == rows[1] and columns[0] == columns[1]:
        return pictures, (rows[0], columns[0])
    return functional.pad(pictures, (*columns, *rows)), (0, 0)


class SpatialConv(nn.Conv2d):
    def forward(self, input: Tensor, *_: Chunk) -> Tensor:
        pictures, padding = _padded(input, self.kernel_size[0], self.stride[0])
        return functional.conv2d(pictures, self.weight, None, self.stride, padding, groups=self.groups)


class VolumeConv(nn.Conv3d):
    """Depthwise, and it looks both ways in time."""

    def forward(self, input: Tensor, chunk: Chunk) -> Tensor:  # type: ignore[override]
        pictures, padding = _padded(input, self.kernel_size[1], self.stride[1])
        volumes = chunk.by_clip(pictures).transpose(1, 2)
        return (
            depthwise_3d(volumes, self.weight, self.stride, (self.kernel_size[0] // 2, *padding))
            .transpose(1, 2)
            .flatten(0, 1)
        )


class CausalConv(nn.Conv3d):
    """Depthwise and in time alone. Its state is the last frames that it was given."""

    def __init__(self, name: str, channels: int, frames: int) -> None:
        super().__init__(channels, channels, (frames, 1, 1), groups=channels, bias=False)
        self._names = [f"{name}_lag{lag}" for lag in range(frames - 1, 0, -1)]

    def forward(self, input: Tensor, chunk: Chunk) -> Tensor:  # type: ignore[override]
        past = [
            chunk.state[name] if name in chunk.state else torch.zeros_like(input[:: chunk.frames])
            for name in self._names
        ]
        if chunk.frames == 1:
            chunk.state.update(zip(self._names, [*past[1:], input], strict=True))
            # As convolutions, which a runtime fuses with the sums and keeps in its own layout.
            taps = zip([*past, input], self.weight.unbind(2), strict=True)
            return reduce(operator.add, (functional.conv2d(frame, tap, groups=len(tap)) for frame, tap in taps))
        clips = chunk.by_clip(input)
        frames = torch.cat([*(frame.movedim(1, -1)[:, None] for frame in past), clips.movedim(2, -1)], 1)
        chunk.state.update(zip(self._names, frames[:, -len(past) :].movedim(-1, 2).unbind(1), strict=True))
        return depthwise_3d(frames.movedim(-1, 1), self.weight, (1, 1, 1), (0, 0, 0)).transpose(1, 2).flatten(0, 1)


def pointwise(inputs: int, outputs: int, activation: nn.Module | None = None) -> Unit:
    return Unit(nn.Conv2d(inputs, outputs, 1, bias=False), activation)


def activation_for(stream: bool) -> nn.Module:
    return nn.Hardswish() if stream else nn.SiLU()


class Gate(nn.Module):
    """Squeeze and excitation: by the whole clip, or in a stream by the frames so far and by this one."""

    def __init__(self, name: str, channels: int, stream: bool, positional: bool) -> None:
        super().__init__()
        pooled = channels * (1 + stream)
        hidden = max(8, int(pooled / 4 + 4) // 8 * 8)
        hidden += 8 * (hidden < 0.9 * pooled / 4)
        self._name, self._stream = name, stream
        self.reduce, self.activation, self.expand = (
            nn.Linear(pooled, hidden),
            activation_for(stream),
            nn.Linear(hidden, channels),
        )
        self.position = nn.Parameter(torch.zeros(())) if positional else None
        for layer in (self.reduce, self.expand):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(layer.bias)

    def forward(self, pictures: Tensor, chunk: Chunk) -> Tensor:
        pooled = functional.adaptive_avg_pool2d(pictures, 1).flatten(1)
        if self._stream:
            pooled = torch.cat([chunk.running_mean(self._name, pooled), pooled], 1)
        else:
            pooled = chunk.by_clip(pooled).mean(1)
        if self.position is not None:
            half = pooled.shape[1] // 2
            angles = (chunk.counts.reshape(-1, 1) - 1) / 10000 ** (torch.arange(half, device=pooled.device) / half)
            pooled = pooled + self.position * torch.cat([angles.sin(), angles.cos()], 1)
        gate = self.expand(self.activation(self.reduce(pooled)))
        if self._stream:
            gate = functional.hardsigmoid(gate) * (6 * _GATE_SLOPE)
        else:
            gate = gate.sigmoid().repeat_interleave(chunk.frames, 0)
        return pictures * gate[..., None, None]


class Layer(nn.Module):
    def __init__(
        self, name: str, inputs: int, outputs: int, form: str, stride: int, stream: bool, positional: bool
    ) -> None:
        super().__init__()
        width, _, kernel = form.partition("/")
        channels, frames, side = int(width), int((kernel or "333")[0]), int((kernel or "333")[1])
        self._stride = stride
        self.expand = pointwise(inputs, channels, activation_for(stream))
        conv: nn.Conv2d | nn.Conv3d
        if stream:
            conv = SpatialConv(channels, channels, side, stride, groups=channels, bias=False)
        else:
            conv = VolumeConv(
                channels, channels, (frames, side, side), (1, stride, stride), groups=channels, bias=False
            )
        self.depthwise = Unit(conv, activation_for(stream))
        self.temporal = (
            Unit(CausalConv(name, channels, frames), activation_for(stream)) if stream and frames > 1 else None
        )
        self.gate = Gate(f"{name}_mean", channels, stream, positional)
        self.project = pointwise(channels, outputs)
        # The original starts at 0, which leaves a short run from random weights with hardly any of its branches.
        self.rezero, self.drop_path = nn.Parameter(torch.ones(())), DropPath(0.0)
        self.skip = pointwise(inputs, outputs) if stride > 1 or inputs != outputs else None

    def forward(self, pictures: Tensor, chunk: Chunk) -> Tensor:
        branch = self.depthwise(self.expand(pictures), chunk)
        branch = branch if self.temporal is None else self.temporal(branch, chunk)
        branch = self.project(self.gate(branch, chunk)) * self.rezero
        if self.training and self.drop_path.drop_prob:
            branch = self.drop_path(chunk.by_clip(branch)).flatten(0, 1)
        if self._stride > 1:
            padding = [length % 2 for length in pictures.shape[-2:]]
            pictures = functional.avg_pool2d(pictures, 3, 2, padding, ceil_mode=True, count_include_pad=False)
        return branch + (pictures if self.skip is None else self.skip(pictures))
