"""MoViNet's layers. They take a batch as a stack of images (B * T, C, H, W), with the `Chunk` that it belongs to."""

import operator
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelwright.encoders.batch_norm import NarrowBatchNorm2d
from reelwright.encoders.depthwise import depthwise_3d
from reelwright.encoders.layers import init_kaiming_normal, same_padding
from reelwright.tasks.classify.models.base import State

GATE_SLOPE = 0.16667  # TensorFlow's hard sigmoid, which is not quite a sixth


@dataclass(frozen=True)
class Chunk:
    """Describes the frames that are passing through, and holds the state that earlier ones left."""

    frames: int
    state: State
    counts: Tensor
    """How many frames each running mean covers, as (B, T)."""

    def unflatten_time(self, images: Tensor) -> Tensor:
        return images.unflatten(0, (-1, self.frames))

    def running_mean(self, name: str, values: Tensor) -> Tensor:
        """Returns the mean of values (B * T, C) up to each frame, and keeps the last in the state as `name`."""
        values = values.float()
        mean = self.state[name] if name in self.state else torch.zeros_like(values[:: self.frames])
        if self.frames == 1:
            self.state[name] = mean + (values - mean) / self.counts
            return self.state[name]
        values = self.unflatten_time(values)
        counts = self.counts[..., None]
        means = (values.cumsum(1) + mean[:, None] * (counts[:, :1] - 1)) / counts
        self.state[name] = means[:, -1]
        return means.flatten(0, 1)


class ConvNormAct(nn.Module):
    def __init__(self, conv: nn.Conv2d | nn.Conv3d, activation: nn.Module | None = None) -> None:
        super().__init__()
        self.conv = conv
        self.norm = NarrowBatchNorm2d(conv.out_channels, eps=1e-3, momentum=0.01)
        self.activation = activation or nn.Identity()

    def forward(self, images: Tensor, *chunk: Chunk) -> Tensor:
        return self.activation(self.norm(self.conv(images, *chunk)))


def _pad_same(images: Tensor, side: int, stride: int) -> tuple[Tensor, tuple[int, int]]:
    """Pads as TensorFlow does if that is uneven. Also returns the padding that is left to the convolution."""
    rows, columns = (same_padding(length, side, stride) for length in images.shape[-2:])
    if rows[0] == rows[1] and columns[0] == columns[1]:
        return images, (rows[0], columns[0])
    return functional.pad(images, (*columns, *rows)), (0, 0)


class SpatialConv(nn.Conv2d):
    def forward(self, input: Tensor, *_: Chunk) -> Tensor:
        images, padding = _pad_same(input, self.kernel_size[0], self.stride[0])
        return functional.conv2d(images, self.weight, None, self.stride, padding, groups=self.groups)


class VolumeConv(nn.Conv3d):
    """Convolves each channel by itself, looking both ways in time."""

    def forward(self, input: Tensor, chunk: Chunk) -> Tensor:  # type: ignore[override]
        images, padding = _pad_same(input, self.kernel_size[1], self.stride[1])
        volumes = chunk.unflatten_time(images).transpose(1, 2)
        volumes = depthwise_3d(volumes, self.weight, self.stride, (self.kernel_size[0] // 2, *padding))
        return volumes.transpose(1, 2).flatten(0, 1)


class CausalConv(nn.Conv3d):
    """Convolves each channel over past frames alone. Its state is the last frames that it was given."""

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
        clips = chunk.unflatten_time(input)
        frames = torch.cat([*(frame.movedim(1, -1)[:, None] for frame in past), clips.movedim(2, -1)], 1)
        chunk.state.update(zip(self._names, frames[:, -len(past) :].movedim(-1, 2).unbind(1), strict=True))
        return depthwise_3d(frames.movedim(-1, 1), self.weight, (1, 1, 1), (0, 0, 0)).transpose(1, 2).flatten(0, 1)


def pointwise_conv(in_chs: int, out_chs: int, activation: nn.Module | None = None) -> ConvNormAct:
    return ConvNormAct(nn.Conv2d(in_chs, out_chs, 1, bias=False), activation)


def create_activation(stream: bool) -> nn.Module:
    return nn.Hardswish() if stream else nn.SiLU()


class SqueezeExcite(nn.Module):
    """Gates channels by the whole clip's mean, or in a stream by the mean so far and by this frame's."""

    def __init__(self, name: str, channels: int, stream: bool, positional: bool) -> None:
        from timm.layers import make_divisible  # late, as the catalogue imports this file, and timm takes seconds

        super().__init__()
        pooled = 2 * channels if stream else channels
        hidden = make_divisible(pooled / 4)
        self._name = name
        self._stream = stream
        self.reduce = nn.Linear(pooled, hidden)
        self.activation = create_activation(stream)
        self.expand = nn.Linear(hidden, channels)
        self.position = nn.Parameter(torch.zeros(())) if positional else None
        init_kaiming_normal(self, nn.Linear)

    def forward(self, images: Tensor, chunk: Chunk) -> Tensor:
        pooled = functional.adaptive_avg_pool2d(images, 1).flatten(1)
        if self._stream:
            pooled = torch.cat([chunk.running_mean(self._name, pooled), pooled], 1)
        else:
            pooled = chunk.unflatten_time(pooled).mean(1)
        if self.position is not None:
            half = pooled.shape[1] // 2
            angles = (chunk.counts.reshape(-1, 1) - 1) / 10000 ** (torch.arange(half, device=pooled.device) / half)
            pooled = pooled + self.position * torch.cat([angles.sin(), angles.cos()], 1)
        gate = self.expand(self.activation(self.reduce(pooled)))
        if self._stream:
            gate = functional.hardsigmoid(gate) * (6 * GATE_SLOPE)
        else:
            gate = gate.sigmoid().repeat_interleave(chunk.frames, 0)
        return images * gate[..., None, None]


class InvertedBottleneck(nn.Module):
    """A residual layer. `spec` has its expanded channels and its kernel, such as `184/533`."""

    def __init__(
        self, name: str, in_chs: int, out_chs: int, spec: str, stride: int, stream: bool, positional: bool
    ) -> None:
        from timm.layers import DropPath

        super().__init__()
        width, _, kernel = spec.partition("/")
        channels = int(width)
        frames, side, _ = map(int, kernel or "333")
        self._stride = stride
        self.expand = pointwise_conv(in_chs, channels, create_activation(stream))
        conv: nn.Conv2d | nn.Conv3d
        if stream:
            conv = SpatialConv(channels, channels, side, stride, groups=channels, bias=False)
        else:
            conv = VolumeConv(
                channels, channels, (frames, side, side), (1, stride, stride), groups=channels, bias=False
            )
        self.depthwise = ConvNormAct(conv, create_activation(stream))
        self.temporal = None
        if stream and frames > 1:
            self.temporal = ConvNormAct(CausalConv(name, channels, frames), create_activation(stream))
        self.gate = SqueezeExcite(f"{name}_mean", channels, stream, positional)
        self.project = pointwise_conv(channels, out_chs)
        # The original starts at 0, which leaves a short run from random weights with hardly any of its branches.
        self.rezero = nn.Parameter(torch.ones(()))
        self.drop_path = DropPath(0.0)
        self.skip = pointwise_conv(in_chs, out_chs) if stride > 1 or in_chs != out_chs else None

    def forward(self, images: Tensor, chunk: Chunk) -> Tensor:
        branch = self.depthwise(self.expand(images), chunk)
        branch = branch if self.temporal is None else self.temporal(branch, chunk)
        branch = self.project(self.gate(branch, chunk)) * self.rezero
        if self.training and self.drop_path.drop_prob:
            branch = self.drop_path(chunk.unflatten_time(branch)).flatten(0, 1)
        if self._stride > 1:
            padding = [length % 2 for length in images.shape[-2:]]
            images = functional.avg_pool2d(images, 3, 2, padding, ceil_mode=True, count_include_pad=False)
        return branch + (images if self.skip is None else self.skip(images))
