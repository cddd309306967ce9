"""Several data sets in one run. Each batch comes from one of them, drawn with its odds."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np

from reelwright.data.sources.dataset import Dataset
from reelwright.io.errors import ReelwrightError

Job = TypeVar("Job")
JobsOf = Callable[[list[int], int], Iterator[Job]]
"""From some rows, and the number of the first batch to give, to batches of those rows without end."""

_DRAWN_TOGETHER = 4096


@dataclass(frozen=True)
class Mix:
    """With no odds, the data sets are simply joined."""

    names: Sequence[str] = ()
    videos: Sequence[frozenset[str]] = ()
    """The names of each data set's videos."""
    odds: Sequence[float] | None = None

    @classmethod
    def of(cls, parts: Sequence[Dataset], odds: Sequence[float] | None) -> Self:
        return cls(
            [part.name for part in parts], [frozenset(e.video_source.name for e in part) for part in parts], odds
        )

    def part_of(self, video: str) -> int:
        return next(number for number, own in enumerate(self.videos) if video in own)

    def jobs(
        self, rows: Sequence[int], name_of: Callable[[int], str], jobs_of: JobsOf[Job], seed: int, first: int
    ) -> Iterator[Job]:
        """From the batch `first` on. Each data set goes through its own epochs."""
        if (odds := self.odds) is None:
            return jobs_of(list(rows), first)
        turns = itertools.chain.from_iterable(
            np.random.default_rng([seed, block, 2]).choice(len(odds), _DRAWN_TOGETHER, p=odds).tolist()
            for block in itertools.count()
        )
        made = np.bincount(np.fromiter(itertools.islice(turns, first), np.int64), minlength=len(odds)).tolist()
        names, streams = list(map(name_of, rows)), {}
        for part in np.flatnonzero(odds).tolist():
            if not (own := [row for row, name in zip(rows, names, strict=True) if name in self.videos[part]]):
                raise ReelwrightError(
                    f"{self.names[part]}: none of its videos is left to train on, and --mix draws from it. Add "
                    "videos, give --val DATA so that none is held out, or give it odds of 0."
                )
            streams[part] = jobs_of(own, made[part])
        return (next(streams[part]) for part in turns)
