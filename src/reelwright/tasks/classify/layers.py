"""Extracts one vector for each clip from any layer of a network."""

import difflib
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from reelwright.io.errors import UsageError
from reelwright.tasks.classify.inference import Uint8Input
from reelwright.tasks.classify.models.base import Classifier

_NAMES_SHOWN = 40


def vectors_from(uint8_network: Uint8Input, layer: str | None) -> Callable[..., Tensor]:
    """Return a function that gives a layer's output, averaged over time and space. The default is the head's input."""
    network = uint8_network.eval().network
    if layer is None and isinstance(network, Classifier):
        return lambda *inputs: _averaged(network.forward_features(*uint8_network.floats(*inputs)), len(inputs[0]), True)
    module = _last_linear(network) if layer is None else _find_layer(network, layer)

    def vectors(*inputs: Tensor) -> Tensor:
        seen: list[Tensor] = []
        thread = threading.get_ident()

        def hook(_: nn.Module, given: tuple[Any, ...], output: Any) -> None:
            if threading.get_ident() != thread:  # that pass is another video's
                return
            value = given if layer is None else output
            while isinstance(value, tuple | list | dict):
                value = next(iter(value.values() if isinstance(value, dict) else value))
            seen.append(_averaged(value, len(inputs[0]), _ends_with_channels(module, value)))

        with module.register_forward_hook(hook):
            uint8_network(*inputs)
        if not seen:
            raise UsageError(
                f"--layer {layer} only holds other layers, or is never run. {_choices(module, f'{layer}.')}"
            )
        return torch.cat(seen, 1)

    return vectors


def _averaged(values: Tensor, clips: int, channels_last: bool) -> Tensor:
    values = values if channels_last else values.movedim(1, -1)
    return values.reshape(clips, -1, values.shape[-1]).float().mean(1)


def _ends_with_channels(module: nn.Module, output: Tensor) -> bool:
    """Tell whether the output's channels come last, as in a transformer, and not second, as in a convolution."""
    last = [module, *(part for part in module.modules() if isinstance(getattr(part, "weight", None), Tensor))][-1]
    dense = isinstance(last, nn.Linear | nn.LayerNorm) and last.weight is not None
    return output.ndim < 4 or (dense and len(last.get_parameter("weight")) == output.shape[-1] != output.shape[1])


def _last_linear(network: nn.Module) -> nn.Module:
    if not (linear := [module for module in network.modules() if isinstance(module, nn.Linear)]):
        raise UsageError(f"Your module has no linear layer whose input could be taken. {_choices(network)}")
    return linear[-1]


def _find_layer(network: nn.Module, layer: str) -> nn.Module:
    modules = dict(network.named_modules())
    if layer not in modules:
        close = [name for name in modules if name.endswith(f".{layer}")][:3]
        close = close or difflib.get_close_matches(layer, modules)
        advice = f"Did you mean {' or '.join(close)}? " if close else ""
        raise UsageError(f"The model has no layer {layer!r}. {advice}{_choices(network)}")
    return modules[layer]


def _choices(module: nn.Module, prefix: str = "") -> str:
    names = [name for name, part in module.named_modules() if name and name.count(".") < 2 and [*part.parameters()]]
    return f"Give --layer one such as {', '.join(prefix + name for name in names[:_NAMES_SHOWN])}."
