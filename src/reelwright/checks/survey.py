"""The videos that are checked together: the data, and a validation set if one was given."""

import functools
import itertools
from typing import Any

from reelwright.checks.similar import Similarity, find_similar
from reelwright.packs.reader import Pack


class Survey:
    def __init__(self, pack: Pack, val: Pack | None = None) -> None:
        self.name, self.packs = pack.name, [pack] if val is None else [pack, val]
        self.names: list[str] = self.column("source")
        self.labels: list[tuple[str, ...]] = list(map(tuple, self.column("labels")))
        self.splits: list[str] = [split or "train" for split in pack.column("split")] + ["val"] * len(val or ())

    def __len__(self) -> int:
        return len(self.names)

    def column(self, name: str) -> list[Any]:
        return list(itertools.chain.from_iterable(pack.column(name) for pack in self.packs))

    @functools.cached_property
    def similar(self) -> Similarity:
        signatures = [pack.signature(row) for pack in self.packs for row in range(len(pack))]
        return find_similar(signatures, self.column("fps"), self.column("source_digest"), self.splits)
