"""Builds a network without drawing the random weights that stored ones will replace."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_RANDOM_FILLS = (Tensor.normal_, Tensor.uniform_, nn.init.normal_, nn.init.uniform_, nn.init.kaiming_uniform_)


class UnfilledParameters(TorchFunctionMode):
    """Leaves parameters as they were allocated. Unlike the meta device, it computes buffers that no file holds."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _RANDOM_FILLS and isinstance(target := args[0] if args else kwargs["tensor"], nn.Parameter):
            return target
        return func(*args, **kwargs)
