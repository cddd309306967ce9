"""BatchNorm for few channels and many pixels, whose backward pass PyTorch makes several times too slowly on a CPU."""

import math
from typing import Any

import torch
from torch import Tensor, nn

_PIXELS_A_ROW = 16
_LEAST_PIXELS = 2**14


class NarrowNorm(nn.BatchNorm2d):
    def forward(self, input: Tensor) -> Tensor:
        suits = input.device.type == "cpu" and input.dtype == torch.float32 and self.momentum is not None
        if not (self.training and suits and input.numel() >= _LEAST_PIXELS * self.num_features):
            return super().forward(input)
        self.get_buffer("num_batches_tracked").add_(1)
        return _WideBackward.apply(input.contiguous(memory_format=torch.channels_last), self.weight, self.bias, self)


class _WideBackward(torch.autograd.Function):
    """The same arithmetic, on rows of several pixels in place of one."""

    @staticmethod
    def forward(context: Any, pictures: Tensor, weight: Tensor, bias: Tensor, norm: Any) -> Tensor:
        how = norm.running_mean, norm.running_var, True, norm.momentum, norm.eps
        output, mean, inverse_std = torch.native_batch_norm(pictures, weight, bias, *how)
        context.save_for_backward(pictures, weight, mean, inverse_std)
        return output

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        pictures, weight, mean, inverse_std = context.saved_tensors
        pixels = pictures.numel() // len(weight)
        across = math.gcd(pixels, _PIXELS_A_ROW)
        rows, inputs = (tensor.movedim(1, -1).reshape(pixels // across, -1) for tensor in (gradient, pictures))
        wide_weight, *statistics = (tensor.repeat(across) for tensor in (weight, mean, inverse_std))
        sums = torch.ops.aten.native_batch_norm_backward(
            rows, inputs, wide_weight, None, None, *statistics, True, 0, (False, True, True)
        )
        of_weight, of_bias = (part.view(across, -1).sum(0) for part in sums[1:])
        scale = weight * inverse_std
        slope = -scale * inverse_std * of_weight / pixels
        offset = -scale * of_bias / pixels - slope * mean
        result = torch.addcmul(offset.repeat(across), inputs, slope.repeat(across)).addcmul_(rows, scale.repeat(across))
        return result.view(pictures.movedim(1, -1).shape).movedim(-1, 1), of_weight, of_bias, None
