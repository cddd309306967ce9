"""Tells from the labels which classes exclude each other, which overlap, and which are points."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from reelwright.data.annotations.recordings import Annotation
from reelwright.data.sources.dataset import natural_sort_key
from reelwright.io.progress import format_list
from reelwright.tasks.timelines.decoder import Kind

_SLIP_SHARE = 0.05
"""Two classes that share less of the rarer one's time are taken to exclude each other, with imprecise edges."""
_NAMED = 12


@dataclass(frozen=True)
class EventClasses:
    names: tuple[str, ...]
    exclusive: tuple[str, ...]
    """At most one of these holds at a time. Each of the others is found by itself."""
    points: tuple[str, ...] = ()
    """These happen at an instant, and have no length."""

    @property
    def overlapping(self) -> tuple[str, ...]:
        return tuple(name for name in self.names if name not in (*self.exclusive, *self.points))

    @classmethod
    def of(cls, recordings: Sequence[Sequence[Annotation]]) -> Self:
        """Read the kinds from each recording's events, which are sorted by start."""
        events = list(itertools.chain(*recordings))
        counts = Counter(event.label for event in events)
        instants = Counter(event.label for event in events if event.start == event.end)
        names = tuple(sorted(counts, key=natural_sort_key))
        points = tuple(name for name in names if 2 * instants[name] > counts[name])
        seconds: defaultdict[str, float] = defaultdict(float)
        for event in events:
            seconds[event.label] += event.end - event.start
        clashes = [
            pair
            for pair, shared in _shared_seconds(recordings).items()
            if shared > _SLIP_SHARE * min(map(seconds.__getitem__, pair)) and not set(pair) & set(points)
        ]
        exclusive = [name for name in names if name not in points]
        while clashes:
            worst = Counter(itertools.chain(*clashes)).most_common(1)[0][0]
            exclusive.remove(worst)
            clashes = [pair for pair in clashes if worst not in pair]
        return cls(names, tuple(exclusive) if exclusive[1:] else (), points)

    def kind(self, name: str) -> Kind:
        return "exclusive" if name in self.exclusive else "point" if name in self.points else "overlapping"

    def __str__(self) -> str:
        alone = "is found by itself" if len(self.overlapping) == 1 else "are each found by themselves"
        instants = "is a point event" if len(self.points) == 1 else "are point events"
        kinds = [(self.exclusive, "exclude each other"), (self.overlapping, alone), (self.points, instants)]
        return "; ".join(f"{format_list(names, _NAMED)} {words}" for names, words in kinds if names)


def _shared_seconds(recordings: Sequence[Sequence[Annotation]]) -> dict[tuple[str, ...], float]:
    """Return for each pair of labels the time in which both hold."""
    shared: defaultdict[tuple[str, ...], float] = defaultdict(float)
    for events in recordings:
        running: list[Annotation] = []
        for event in events:
            running = [other for other in running if other.end > event.start]
            for other in running:
                shared[tuple(sorted((other.label, event.label)))] += min(other.end, event.end) - event.start
            running.append(event)
    return shared


def typical_lengths(events: Iterable[Annotation]) -> dict[str, float]:
    """Return for each label the length that three quarters of its intervals reach."""
    lengths = defaultdict(list)
    for label, start, end in events:
        if end > start:
            lengths[label].append(end - start)
    return {label: sorted(found)[len(found) // 4] for label, found in lengths.items()}
