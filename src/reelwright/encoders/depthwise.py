"""Gives depthwise 3D convolution a faster backward pass on a CPU.

PyTorch's forward pass is fast there, and its backward pass is 10 to 70 times slower. So the input's gradient is made by
another forward pass, and the kernel's by a 2D backward pass for each of its slices in time.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Triple = Sequence[int]


def depthwise_3d(volumes: Tensor, kernel: Tensor, stride: Triple, padding: Triple) -> Tensor:
    """Convolves volumes (B, C, T, H, W) with a kernel (C, 1, T, H, W)."""
    if volumes.device.type != "cpu" or not torch.is_grad_enabled() or torch.compiler.is_exporting():
        return functional.conv3d(volumes, kernel, None, tuple(stride), tuple(padding), groups=len(kernel))
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else volumes.dtype
    volumes = volumes.to(dtype).contiguous(memory_format=torch.channels_last_3d)
    return _Depthwise.apply(volumes, kernel.to(dtype), tuple(stride), tuple(padding))


class DepthwiseConv3d(nn.Conv3d):
    def __init__(self, channels: int, kernel: tuple[int, int, int], stride: int = 1) -> None:
        padding: Any = tuple(side // 2 for side in kernel)
        super().__init__(channels, channels, kernel, stride, padding, groups=channels, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        return depthwise_3d(input, self.weight, self.stride, self.padding)  # type: ignore[arg-type]


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, volumes: Tensor, kernel: Tensor, stride: Triple, padding: Triple) -> Tensor:
        ctx.save_for_backward(volumes, kernel)
        ctx.geometry = stride, padding
        return functional.conv3d(volumes, kernel, None, tuple(stride), tuple(padding), groups=len(kernel))

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        grad_output = grad_output.contiguous(memory_format=torch.channels_last_3d)
        arguments: Any = grad_output, *ctx.saved_tensors, *ctx.geometry
        grad_input = _input_gradient(*arguments) if ctx.needs_input_grad[0] else None
        grad_kernel = _kernel_gradient(*arguments) if ctx.needs_input_grad[1] else None
        return grad_input, grad_kernel, None, None


def _input_gradient(grad_output: Tensor, volumes: Tensor, kernel: Tensor, stride: Triple, padding: Triple) -> Tensor:
    def convolve_transposed(taps: Tensor, pad_by: Triple) -> Tensor:
        return functional.conv3d(grad_output, taps.flip(2, 3, 4), None, 1, tuple(pad_by), groups=len(kernel))

    if max(stride) == 1:
        return convolve_transposed(
            kernel, [side - 1 - pad for side, pad in zip(kernel.shape[2:], padding, strict=True)]
        )
    # With a stride, each phase of the input meets only its own taps of the kernel.
    result = torch.zeros_like(volumes)
    leading = (slice(None),) * 2
    for phases in itertools.product(*map(range, stride)):
        axes = list(zip(phases, stride, padding, strict=True))
        taps = kernel[*leading, *(slice((phase + pad) % step, None, step) for phase, step, pad in axes)]
        target = result[*leading, *(slice(phase, None, step) for phase, step, _ in axes)]
        if taps.numel():
            grad = convolve_transposed(taps, [side - 1 for side in taps.shape[2:]])
            grad = grad[*leading, *(slice((phase + pad) // step, None) for phase, step, pad in axes)]
            overlap = tuple(map(slice, map(min, target.shape, grad.shape)))
            target[overlap] = grad[overlap]
    return result


def _kernel_gradient(grad_output: Tensor, volumes: Tensor, kernel: Tensor, stride: Triple, padding: Triple) -> Tensor:
    # With time first, the frames that each slice of the kernel meets lie together.
    outputs, inputs = (tensor.permute(2, 0, 3, 4, 1) for tensor in (grad_output, volumes))
    if kernel.shape[2] == stride[0] == 1:
        outputs, inputs = (tensor.movedim(1, -1).flatten(0, 1)[None] for tensor in (grad_output, volumes))
    outputs, inputs = outputs.contiguous(), inputs.contiguous()
    geometry = stride[1:], padding[1:], (1, 1), False, (0, 0), len(kernel)
    kernel_only = False, True, False
    result = torch.zeros_like(kernel)
    for lag in range(kernel.shape[2]):
        first = max(0, -((lag - padding[0]) // stride[0]))
        covered = inputs[first * stride[0] + lag - padding[0] :: stride[0]][: max(0, len(outputs) - first)]
        if len(covered):
            pair = (frames.flatten(0, 1).movedim(-1, 1) for frames in (outputs[first : first + len(covered)], covered))
            grads = torch.ops.aten.convolution_backward(*pair, kernel[:, :, lag], None, *geometry, kernel_only)
            result[:, :, lag] = grads[1]
    return result
