"""The stages of another library's network."""

from torch import nn

from reelwright.encoders.stages import Stage, stages_of


def stages_by_stack(network: nn.Module) -> list[Stage]:
    """What comes before its main stack of blocks, each block, and what comes after. With no such stack, its parts."""

    def size(module: nn.Module) -> int:
        return sum(parameter.numel() for parameter in module.parameters())

    stacks = [module for module in network.modules() if isinstance(module, nn.ModuleList | nn.Sequential)]
    stack = max(stacks, key=size)
    if size(stack) < 0.8 * size(network) and len(stack) < 4:
        return [stage for stage in stages_of(*network.children()) if stage]
    blocks = [stage for stage in stages_of(*stack) if stage]
    everything = list(network.parameters())
    first = next(place for place, parameter in enumerate(everything) if parameter is blocks[0][0])
    return [stage for stage in (everything[:first], *blocks, everything[first + sum(map(len, blocks)) :]) if stage]
