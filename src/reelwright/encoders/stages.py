"""Divides a backbone into stages, which are frozen from the input on."""

from collections.abc import Iterable

from torch import nn

Stage = list[nn.Parameter]

BatchNorm = nn.modules.batchnorm._BatchNorm


def eval_frozen_norms(network: nn.Module) -> None:
    """Puts each frozen BatchNorm in eval mode, as it would otherwise go on changing its statistics."""
    for module in network.modules():
        if isinstance(module, BatchNorm) and module.weight is not None and not module.weight.requires_grad:
            module.eval()


def group_stages(*groups: nn.Module | Iterable[nn.Module]) -> list[Stage]:
    """Makes one stage of each module, or of each list of modules."""
    return [list((group if isinstance(group, nn.Module) else nn.ModuleList(group)).parameters()) for group in groups]


def infer_stages(network: nn.Module) -> list[Stage]:
    """Splits another library's network into what precedes its main stack of blocks, each block, and what follows.

    With no such stack, each of its children is a stage.
    """
    stacks = [module for module in network.modules() if isinstance(module, nn.ModuleList | nn.Sequential)]
    stack = max(stacks, key=_count_parameters)
    if _count_parameters(stack) < 0.8 * _count_parameters(network) and len(stack) < 4:
        return [stage for stage in group_stages(*network.children()) if stage]
    blocks = [stage for stage in group_stages(*stack) if stage]
    parameters = list(network.parameters())
    start = next(index for index, parameter in enumerate(parameters) if parameter is blocks[0][0])
    stop = start + sum(map(len, blocks))
    return [stage for stage in (parameters[:start], *blocks, parameters[stop:]) if stage]


def _count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
