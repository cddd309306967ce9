"""Draws the windows of steps that the network trains on, and says which member may learn from which steps."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reelwright.tasks.events.store import StepStore
from reelwright.tasks.events.targets import Stretch

WINDOW_STEPS = 128
_RARE_SHARE = 0.3
"""The classes share this part of the windows evenly. One that would be in fewer by chance is sought out."""
_LOG_STRETCH = 0.3
_MAX_OFFSET = 2.5


def held_out_by(stretches: Sequence[Stretch], members: int, step: float) -> list[NDArray[np.int8]]:
    """Return for each step the one member that never learns from it, and so can tune the decoder there.

    Each of these first `members` has one unbroken part of the footage, with a like share of time and events.
    """
    known = max(1, sum(int(stretch.known.sum()) for stretch in stretches))
    masses = [stretch.known / known for stretch in stretches]
    events = sum(len(stretch.events) for stretch in stretches)
    for mass, stretch in zip(masses, stretches, strict=True):
        ends = np.array([event.end / step - stretch.first + 1 for event in stretch.events])
        np.add.at(mass, ends.astype(int).clip(0, len(mass) - 1), 1 / max(1, events))
    everything = np.concatenate(masses)
    before = (everything.cumsum() - everything) / max(everything.sum(), 1e-9)
    holders = np.minimum(before * members, members - 1).astype(np.int8)
    return np.split(holders, np.cumsum([len(mass) for mass in masses])[:-1])


class Windows:
    """A window follows from the seed, the number of its batch and its row there."""

    def __init__(
        self,
        store: StepStore,
        stretches: Sequence[Stretch],
        step: float,
        members: int,
        lookahead: int,
        warps: bool,
        seed: int,
    ) -> None:
        """`warps` tells whether time may be stretched, which would skip or double a brief event."""
        self._store = store
        self.stretches = stretches
        self.holders = held_out_by(stretches, max(2, members - 2), step)  # the others learn from everything
        self._members = members
        self._lookahead = lookahead
        self._warp = _LOG_STRETCH if warps else 0
        self._seed = seed
        periods = [(place, *period) for place, one in enumerate(stretches) for period in one.reviewed]
        self._periods = np.array(periods) / (1, step, step)
        self._reviewed_until = np.cumsum(self._periods[:, 2] - self._periods[:, 1])
        events = defaultdict(list)
        for place, stretch in enumerate(stretches):
            for label, start, end in stretch.events:
                events[label].append((place, start / step, end / step))
        self._events = list(events.values())
        by_chance = np.array([sum(end - start + WINDOW_STEPS for _, start, end in own) for own in self._events])
        self._sought_until = (_RARE_SHARE / max(1, len(events)) - by_chance / self._reviewed_until[-1]).clip(0).cumsum()

    def batch(self, number: int, rows: Sequence[int], scenes: Tensor) -> tuple[tuple[Tensor, Tensor], Tensor]:
        """Return the steps and an offset for their features, and each step's targets with its weight for each member.

        An offset is the difference between two `scenes`, so that what tells scenes apart comes to mean nothing.
        """
        windows = [self._window(np.random.default_rng([self._seed, number, row]), scenes) for row in rows]
        steps, offsets, targets = map(torch.stack, zip(*windows, strict=True))
        return (steps, offsets), targets

    def _window(self, rng: np.random.Generator, scenes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if (sought := self._sought_until.searchsorted(rng.random(), "right")) < len(self._events):
            of_class = self._events[sought]
            place, start, end = of_class[rng.integers(len(of_class))]
            margin = WINDOW_STEPS / 4
        else:
            place, start, end = self._periods[
                self._reviewed_until.searchsorted(rng.uniform(0, self._reviewed_until[-1]))
            ]
            margin = 0
        stretch = self.stretches[int(place)]
        centre = np.clip(rng.uniform(start - margin, end + margin) - stretch.first, 0, len(stretch.rows))
        pace = np.exp(rng.uniform(-self._warp, self._warp))
        wanted = np.floor(centre + (np.arange(WINDOW_STEPS) - WINDOW_STEPS // 2) * pace).astype(int)
        steps = wanted.clip(0, len(stretch.rows) - 1)
        counts = (steps == wanted) & stretch.known[steps] & (np.arange(WINDOW_STEPS) < WINDOW_STEPS - self._lookahead)
        weights = counts[:, None] & (self.holders[int(place)][steps, None] != np.arange(self._members))
        values = self._store.read(stretch.rows[steps[0] : steps[-1] + 1])[steps - steps[0]]
        one, other = rng.integers(len(scenes), size=2).tolist()
        offset = rng.uniform(0, _MAX_OFFSET) * (scenes[one] - scenes[other])
        return (
            values,
            offset[None],
            torch.from_numpy(np.concatenate([stretch.targets[steps], weights], 1, dtype=np.float32)),
        )
