"""Lets a causal network follow an endless stream, though it has learnt only from short clips.

Its state must never get much older than those clips. Their frames all lay near the start, where part of the past is
zeros, and a few clip lengths later such a network can be at chance. So two copies of the state take turns to start
anew, and the older one answers.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from reelwright.tasks.classify.models.base import State

_CLOCK = "staggered_clock"


def reset_period(length: int) -> int:
    """Returns the frames from one copy's fresh start to the other's."""
    return max(1, round(2 * length / 3))


def advance_staggered(advance: Callable[[Tensor, State], Tensor], clips: Tensor, state: State, length: int) -> Tensor:
    """Returns what `advance` gives for the last 2/3 to 4/3 of `length` frames. Zeros must be a fresh state to it."""
    period = reset_period(length)
    clock = state.pop(_CLOCK) if _CLOCK in state else clips.new_zeros(clips.shape[0], 1)
    copies = {name: tensor.flatten(0, 1) for name, tensor in state.items()}
    done = 0
    while done < clips.shape[1]:
        # A single frame needs no look at the clock's value, which an export could not take.
        chunk = clips if clips.shape[1] == 1 else clips[:, done : done + period - int(clock[0]) % period]
        reset = torch.cat([clock == 0, clock == period], 1).flatten()
        copies = {name: part.masked_fill(reset.view(-1, *[1] * (part.ndim - 1)), 0) for name, part in copies.items()}
        first, second = advance(torch.stack([chunk, chunk], 1).flatten(0, 1), copies).unflatten(0, (-1, 2)).unbind(1)
        output = torch.where(clock >= period, first, second)
        clock = (clock + chunk.shape[1]) % (2 * period)
        done += chunk.shape[1]
    state.update({name: tensor.unflatten(0, (-1, 2)) for name, tensor in copies.items()} | {_CLOCK: clock})
    return output
