"""Finds the likeliest states of hidden Markov chains as their steps arrive (Viterbi, 1967), in bounded memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

States = NDArray[np.intp]


class Viterbi:
    """Decodes several chains side by side. A step is decided from the best path so far, and then forgotten."""

    def __init__(self, costs: NDArray[np.float64]) -> None:
        """`costs` (chains, from, to) are those of changing state, in the unit of the scores."""
        self._costs = costs
        self._chains = np.arange(len(costs))
        self._best: NDArray[np.float64] | None = None
        self._previous: list[States] = []
        """For each undecided step and each of its states, the state before it on the best path there."""
        self._decided: States | None = None

    @property
    def undecided(self) -> int:
        return len(self._previous)

    def add(self, scores: NDArray[Any]) -> None:
        """Take the log-likelihoods (steps, chains, states) of further steps."""
        best = np.zeros(scores.shape[1:]) if self._best is None else self._best
        for step in scores:
            reached = best[:, :, None] - self._costs
            self._previous.append(reached.argmax(1))
            best = reached.max(1) + step
        self._best = best - best.max(1, keepdims=True)

    def decide(self, count: int) -> States:
        """Return the states (count, chains) of the oldest undecided steps."""
        assert self._best is not None
        rows = self._chains[:, None]
        paths = [np.broadcast_to(np.arange(self._best.shape[1]), self._best.shape)]
        for previous in reversed(self._previous):
            paths.append(previous[rows, paths[-1]])
        origins, *steps = reversed(paths)
        scores = self._best
        if self._decided is not None:
            # A path that contradicts what was decided must be clearly better, or a near tie would flicker.
            scores = scores - self._costs[rows, self._decided[:, None], origins] / 2
        states: States = np.stack(steps[:count])[:, self._chains, scores.argmax(1)]
        self._decided = states[-1]
        del self._previous[:count]
        return states
