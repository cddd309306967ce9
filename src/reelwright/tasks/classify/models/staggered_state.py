"""Lets a causal network follow an endless stream, though it has learnt only from short clips.

Its state must never get much older than those clips. Their frames all lay near the start, where part of the past is
zeros, and a few clip lengths later such a network can be at chance. So two copies of the state take turns to start
anew, and the older one answers.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from reelwright.tasks.classify.models.base import State

_CLOCK = "relay_clock"


def advance_staggered(advance: Callable[[Tensor, State], Tensor], clips: Tensor, state: State, length: int) -> Tensor:
    """What `advance` gives for the last 2/3 to 4/3 of `length` frames. A state of zeros must be a fresh one to it."""
    turn, done = max(1, round(2 * length / 3)), 0
    clock = state.pop(_CLOCK) if _CLOCK in state else clips.new_zeros(clips.shape[0], 1)
    both = {name: tensor.flatten(0, 1) for name, tensor in state.items()}
    while done < clips.shape[1]:
        # A single frame needs no look at the clock's value, which an export could not take.
        piece = clips if clips.shape[1] == 1 else clips[:, done : done + turn - int(clock[0]) % turn]
        anew = torch.cat([clock == 0, clock == turn], 1).flatten()
        both = {name: tensor.masked_fill(anew.view(-1, *[1] * (tensor.ndim - 1)), 0) for name, tensor in both.items()}
        first, second = advance(torch.stack([piece, piece], 1).flatten(0, 1), both).unflatten(0, (-1, 2)).unbind(1)
        answer = torch.where(clock >= turn, first, second)
        clock, done = (clock + piece.shape[1]) % (2 * turn), done + piece.shape[1]
    state.update({name: tensor.unflatten(0, (-1, 2)) for name, tensor in both.items()} | {_CLOCK: clock})
    return answer
