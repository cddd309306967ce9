"""Gives BatchNorm a faster backward pass on a CPU, where PyTorch's is slow for few channels and many pixels."""

import math
from typing import Any

import torch
from torch import Tensor, nn

_PIXELS_PER_ROW = 16
_MIN_PIXELS = 2**14


class NarrowBatchNorm2d(nn.BatchNorm2d):
    def forward(self, input: Tensor) -> Tensor:
        supported = input.device.type == "cpu" and input.dtype == torch.float32 and self.momentum is not None
        if not (self.training and supported and input.numel() >= _MIN_PIXELS * self.num_features):
            return super().forward(input)
        self.get_buffer("num_batches_tracked").add_(1)
        return _WideBackward.apply(input.contiguous(memory_format=torch.channels_last), self.weight, self.bias, self)


class _WideBackward(torch.autograd.Function):
    """Computes BatchNorm's gradient on rows of several pixels in place of one, with the same arithmetic."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor, norm: Any) -> Tensor:
        options = norm.running_mean, norm.running_var, True, norm.momentum, norm.eps
        output, mean, inverse_std = torch.native_batch_norm(images, weight, bias, *options)
        ctx.save_for_backward(images, weight, mean, inverse_std)
        return output

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        images, weight, mean, inverse_std = ctx.saved_tensors
        pixels = images.numel() // len(weight)
        per_row = math.gcd(pixels, _PIXELS_PER_ROW)
        rows, inputs = (tensor.movedim(1, -1).reshape(pixels // per_row, -1) for tensor in (grad_output, images))
        wide_weight, *statistics = (tensor.repeat(per_row) for tensor in (weight, mean, inverse_std))
        sums = torch.ops.aten.native_batch_norm_backward(
            rows, inputs, wide_weight, None, None, *statistics, True, 0, (False, True, True)
        )
        grad_weight, grad_bias = (part.view(per_row, -1).sum(0) for part in sums[1:])
        scale = weight * inverse_std
        slope = -scale * inverse_std * grad_weight / pixels
        offset = -scale * grad_bias / pixels - slope * mean
        grad = torch.addcmul(offset.repeat(per_row), inputs, slope.repeat(per_row))
        grad.addcmul_(rows, scale.repeat(per_row))
        return grad.view(images.movedim(1, -1).shape).movedim(-1, 1), grad_weight, grad_bias, None
