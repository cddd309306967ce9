"""Mixes several data sets in one run. Each batch comes from one of them, drawn with its odds."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np

from reelwright.data.sources.dataset import Dataset
from reelwright.io.errors import ReelwrightError

Job = TypeVar("Job")
BatchSampler = Callable[[list[int], int], Iterator[Job]]
"""Takes some rows and the number of the first batch, and gives endless batches of those rows."""

_CHOICES_PER_BLOCK = 4096


@dataclass(frozen=True)
class Mix:
    """The data sets of a run and their sampling odds. With no odds they are simply concatenated."""

    names: Sequence[str] = ()
    videos: Sequence[frozenset[str]] = ()
    """These are the names of each data set's videos."""
    odds: Sequence[float] | None = None

    @classmethod
    def of(cls, parts: Sequence[Dataset], odds: Sequence[float] | None) -> Self:
        return cls([part.name for part in parts], [frozenset(e.footage.name for e in part) for part in parts], odds)

    def part_of(self, video: str) -> int:
        return next(number for number, names in enumerate(self.videos) if video in names)

    def jobs(
        self, rows: Sequence[int], name_of: Callable[[int], str], jobs_of: BatchSampler[Job], seed: int, first: int
    ) -> Iterator[Job]:
        """Return endless batches, from the batch `first` on. Each data set goes through its own epochs."""
        if (odds := self.odds) is None:
            return jobs_of(list(rows), first)
        choices = itertools.chain.from_iterable(
            np.random.default_rng([seed, block, 2]).choice(len(odds), _CHOICES_PER_BLOCK, p=odds).tolist()
            for block in itertools.count()
        )
        batches_done = Counter(itertools.islice(choices, first))
        names = list(map(name_of, rows))
        streams = {}
        for part in np.flatnonzero(odds).tolist():
            if not (part_rows := [row for row, name in zip(rows, names, strict=True) if name in self.videos[part]]):
                raise ReelwrightError(
                    f"{self.names[part]}: none of its videos is left to train on, and --mix draws from it. Add "
                    "videos, give --val DATA so that none is held out, or give it odds of 0."
                )
            streams[part] = jobs_of(part_rows, batches_done[part])
        return (next(streams[part]) for part in choices)
