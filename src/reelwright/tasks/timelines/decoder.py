"""Turns probabilities over time into events, as they arrive. It serves event models and classifiers alike."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeFloat, NonNegativeInt

from reelwright.config.types import Share
from reelwright.tasks.timelines.events import Event, Probabilities
from reelwright.tasks.timelines.viterbi import Viterbi

Kind = Literal["exclusive", "overlapping", "point"]
Times = NDArray[np.float64]

PEAK_RADIUS = 2
"""A point event is more probable than this many steps on either side."""
_TINY = 1e-6
_BLOCK = 1024
_MAX_EDGE_SHIFT = 0.45


@dataclass(frozen=True)
class ClassRule:
    label: str
    kind: Kind
    threshold: Share = 0.5
    """A step speaks for the class if its probability, against that of no event, is above this."""
    switch_cost: NonNegativeFloat = 0
    """The evidence, in summed log odds, that it takes to begin an event and again to end it."""
    min_seconds: NonNegativeFloat = 0
    """Shorter events are dropped. So is a point that follows another this soon."""


@dataclass(frozen=True)
class Decoding:
    rules: tuple[ClassRule, ...]
    """There is one for each column of the probabilities."""
    lag: NonNegativeInt | None = None
    """A step is decided once this many more have come. With None, far more are awaited than could change it."""
    soft_edges: bool = False
    """Whether a probability tells how much of its step an event takes, so that an edge may lie within a step."""


class EventDecoder:
    """Decodes one video. Each event is returned as soon as it is known to be over."""

    def __init__(self, path: str, decoding: Decoding, start: float = 0) -> None:
        rules = decoding.rules
        exclusive, overlapping, points = (
            [column for column, rule in enumerate(rules) if rule.kind == kind]
            for kind in ("exclusive", "overlapping", "point")
        )
        groups = [np.array([exclusive], np.intp), np.array(overlapping, np.intp)[:, None]]
        self._parts: list[_Spans | _Peaks] = [_Spans(path, decoding, columns) for columns in groups if columns.size]
        self._parts += [_Peaks(path, rules[column], column) for column in points]
        self._now = start

    def add(self, ends: Times, probabilities: Probabilities) -> list[Event]:
        """Take further steps by their end times and their probabilities (steps, classes)."""
        if not len(ends):
            return []
        times = np.stack([np.concatenate([[self._now], ends[:-1]]), ends], 1)
        self._now = float(ends[-1])
        return _in_order([event for part in self._parts for event in part.add(times, probabilities)])

    def finish(self) -> list[Event]:
        return _in_order([event for part in self._parts for event in part.finish()])

    @property
    def running(self) -> dict[str, float]:
        """The start of each event that was going on at the last decided step, by its label."""
        return {label: start for part in self._parts if isinstance(part, _Spans) for label, start in part.running}


def _in_order(events: list[Event]) -> list[Event]:
    return sorted(events, key=lambda event: event.end)


def _log(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.log(values.clip(_TINY))


@dataclass
class _Run:
    """One chain's present state. State 0 is that of no event."""

    state: int
    start: float
    is_cut: bool = False
    """Whether the video begins or ends within it, so that its length is unknown."""
    seconds: float = 0
    area: float = 0
    peak: float = 0


class _Spans:
    """Finds events that have a length. Each chain has some classes, of which at most one holds."""

    def __init__(self, path: str, decoding: Decoding, columns: NDArray[np.intp]) -> None:
        self._path = path
        self._decoding = decoding
        self._columns = columns
        self._rules: Sequence[Sequence[ClassRule]] = [[decoding.rules[column] for column in row] for row in columns]
        thresholds = np.array([[0.5, *(rule.threshold for rule in row)] for row in self._rules])
        self._bias = _log(1 - thresholds) - _log(thresholds)
        own = np.array([[np.inf, *(rule.switch_cost for rule in row)] for row in self._rules])
        # A brief event may interrupt a long one, so the cheaper of two classes sets the cost between them.
        self._viterbi = Viterbi(np.where(np.eye(own.shape[1]), 0, np.minimum(own[:, :, None], own[:, None])))
        self._times = np.empty((0, 2))
        self._shares = np.empty((0, *own.shape))
        self._runs: list[_Run] = []
        self._last: tuple[Times, Probabilities] | None = None

    @property
    def running(self) -> list[tuple[str, float]]:
        return [
            (self._rules[chain][run.state - 1].label, run.start) for chain, run in enumerate(self._runs) if run.state
        ]

    def add(self, times: Times, probabilities: Probabilities) -> list[Event]:
        lag = self._decoding.lag
        lag, block = (_BLOCK, _BLOCK) if lag is None else (lag, 1)
        own = probabilities[:, self._columns]
        shares = np.concatenate([(1 - own.sum(2, keepdims=True)).clip(0), own], 2)
        self._times = np.concatenate([self._times, times])
        self._shares = np.concatenate([self._shares, shares])
        scores = _log(shares) + self._bias
        events = []
        while len(
            scores
        ):  # in pieces that end where a decision is due, so that the result is the same however it is fed
            room = lag + block - self._viterbi.undecided
            self._viterbi.add(scores[:room])
            scores = scores[room:]
            if self._viterbi.undecided == lag + block:
                events += self._decide(block)
        return events

    def finish(self) -> list[Event]:
        events = self._decide(self._viterbi.undecided) if self._viterbi.undecided else []
        for chain in range(len(self._runs)):
            assert self._last is not None
            self._runs[chain].is_cut = True
            events += self._switch(chain, 0, float(self._last[0][1]))
        return events

    def _decide(self, count: int) -> list[Event]:
        states = self._viterbi.decide(count)
        times, self._times = np.split(self._times, [count])
        shares, self._shares = np.split(self._shares, [count])
        self._runs = self._runs or [_Run(state, float(times[0, 0]), is_cut=True) for state in states[0].tolist()]
        before = np.array([run.state for run in self._runs])
        events = []
        for chain in np.flatnonzero(states.any(0) | (before > 0)).tolist():
            cuts = [0, *(np.flatnonzero(np.diff(states[:, chain])) + 1).tolist(), count]
            for first, stop in itertools.pairwise(cuts):
                state = int(states[first, chain])
                if state != self._runs[chain].state:
                    earlier = (times[first - 1], shares[first - 1]) if first else self._last
                    assert earlier is not None
                    edge = self._edge(chain, state, earlier, (times[first], shares[first]))
                    events += self._switch(chain, state, edge)
                run = self._runs[chain]
                seconds = times[first:stop, 1] - times[first:stop, 0]
                run.seconds += float(seconds.sum())
                run.area += float(seconds @ shares[first:stop, chain, state])
                run.peak = max(run.peak, float(shares[first:stop, chain, state].max()))
        self._last = times[-1], shares[-1]
        return events

    def _edge(self, chain: int, state: int, *steps: tuple[Times, Probabilities]) -> float:
        """Return when a chain changes to this state, from the step before the change and the step after it."""
        boundary = float(steps[1][0][0])
        if not self._decoding.soft_edges:
            return boundary
        old = self._runs[chain].state
        kept = sum(share[chain, old] / (share[chain, old] + share[chain, state] + _TINY) for _, share in steps)
        shift = float(np.clip(kept - 1, -_MAX_EDGE_SHIFT, _MAX_EDGE_SHIFT))
        start, end = steps[shift > 0][0]
        return boundary + shift * float(end - start)

    def _switch(self, chain: int, state: int, when: float) -> list[Event]:
        run = self._runs[chain]
        self._runs[chain] = _Run(state, when)
        if not run.state:
            return []
        rule = self._rules[chain][run.state - 1]
        if when - run.start < max(0 if run.is_cut else rule.min_seconds, 0.001):
            return []
        # The cheapest way between two long states may lead through a brief class that nothing speaks for.
        if run.peak < rule.threshold / 2:
            return []
        figures = round(run.start, 3), round(when, 3), round(run.area / run.seconds, 4), round(run.peak, 4)
        return [Event(self._path, rule.label, *figures)]


class _Peaks:
    """Finds one class's point events, at the peaks of its probability."""

    def __init__(self, path: str, rule: ClassRule, column: int) -> None:
        self._path = path
        self._rule = rule
        self._column = column
        self._steps = np.zeros((PEAK_RADIUS, 2))
        """The middle and the probability of the latest steps."""
        self._latest = -np.inf

    def add(self, times: Times, probabilities: Probabilities) -> list[Event]:
        return self._search(np.stack([times.mean(1), probabilities[:, self._column]], 1))

    def finish(self) -> list[Event]:
        return self._search(np.zeros((PEAK_RADIUS, 2)))

    def _search(self, more: NDArray[np.float64]) -> list[Event]:
        steps = np.concatenate([self._steps, more])
        self._steps = steps[-2 * PEAK_RADIUS :]
        middles, values = steps.T
        events = []
        for place in np.flatnonzero(values[PEAK_RADIUS:-PEAK_RADIUS] >= max(self._rule.threshold, _TINY)) + PEAK_RADIUS:
            if values[place - PEAK_RADIUS : place + PEAK_RADIUS + 1].argmax() == PEAK_RADIUS:
                near = slice(place - 1, place + 2)
                when = round(float(np.average(middles[near], weights=values[near])), 3)
                if when - self._latest >= self._rule.min_seconds:
                    self._latest = when
                    peak = round(float(values[place]), 4)
                    events.append(Event(self._path, self._rule.label, when, when, peak, peak))
        return events
