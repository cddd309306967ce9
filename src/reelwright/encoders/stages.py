"""The stages of a backbone, which are frozen from the input on."""

from collections.abc import Iterable

from torch import nn

Stage = list[nn.Parameter]


Norm = nn.modules.batchnorm._BatchNorm


def hold_frozen_norms(network: nn.Module) -> None:
    """A frozen BatchNorm would otherwise go on changing its statistics."""
    for module in network.modules():
        if isinstance(module, Norm) and module.weight is not None and not module.weight.requires_grad:
            module.eval()


def stages_of(*groups: nn.Module | Iterable[nn.Module]) -> list[Stage]:
    return [
        [
            parameter
            for module in ([group] if isinstance(group, nn.Module) else group)
            for parameter in module.parameters()
        ]
        for group in groups
    ]
