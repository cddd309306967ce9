"""Keeps the convolutions that oneDNN gets wrong out of bfloat16 on a CPU.

Where an input is shorter than the kernel along any axis, as two frames are in a 3D network's last stage, oneDNN's
kernel gradients are wrong, and it can corrupt the heap. With one output column, its forward pass can be wrong too
(pytorch/pytorch#169688). Such inputs are small, so float32 costs little. A dilated convolution's kernel gradients
can be NaN at any size, as with 24 channels that lie last in memory.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_CONVOLUTIONS = frozenset((torch.conv1d, torch.conv2d, torch.conv3d))
_ARGUMENTS = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")


class Float32ConvolutionFallback(TorchFunctionMode):
    """Runs those convolutions in float32. Unlike hooks on our layers, it sees functional calls and users' modules."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _CONVOLUTIONS and torch.is_autocast_enabled("cpu"):
            given = dict(zip(_ARGUMENTS, args, strict=False)) | kwargs
            stride, dilation = (_largest(given.get(name, 1)) for name in ("stride", "dilation"))
            learning = given["weight"].requires_grad and torch.is_grad_enabled()
            if (dilation > 1 and learning) or _is_narrow(given["input"], given["weight"], stride, dilation):
                given |= {name: value.float() for name, value in given.items() if isinstance(value, Tensor)}
                with torch.autocast("cpu", enabled=False):
                    return func(**given).bfloat16()
        return func(*args, **kwargs)


def _largest(value: int | Sequence[int]) -> int:
    return value if isinstance(value, int) else max(value)


def _is_narrow(input: Tensor, weight: Tensor, stride: int, dilation: int) -> bool:
    reach = [dilation * (side - 1) + 1 for side in weight.shape[2:]]
    reach[-1] += stride
    return any(size < least for size, least in zip(input.shape[-len(reach) :], reach, strict=False))
