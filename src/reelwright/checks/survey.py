"""The videos that are checked together: the data, and a validation set if one was given."""

import functools
import itertools
from typing import Any

from reelwright.checks.similar import Similarity, find_similar
from reelwright.core.progress import warn
from reelwright.media.signature import Signature
from reelwright.packs.reader import Pack

MOST_COMPARED_QUICKLY = 100_000
"""These take half a minute, and every process of a run would spend that at every start."""


class Survey:
    def __init__(self, pack: Pack, val: Pack | None = None, quick: bool = False) -> None:
        """If `quick`, very many videos are compared only as files."""
        self._quick = quick
        self.name, self.packs = pack.name, [pack] if val is None else [pack, val]
        self.names: list[str] = self.column("source")
        self.labels: list[tuple[str, ...]] = list(map(tuple, self.column("labels")))
        self.splits: list[str] = [split or "train" for split in pack.column("split")] + ["val"] * len(val or ())

    def __len__(self) -> int:
        return len(self.names)

    def column(self, name: str) -> list[Any]:
        return list(itertools.chain.from_iterable(pack.column(name) for pack in self.packs))

    @property
    def has_masks(self) -> bool:
        return any(pack.has_masks() for pack in self.packs)

    @functools.cached_property
    def similar(self) -> Similarity:
        signatures: list[Signature | None] = [None] * len(self)
        if self._quick and len(self) > MOST_COMPARED_QUICKLY:
            warn(
                f"{self.name}: has over {MOST_COMPARED_QUICKLY:,} videos, so their pictures are not compared before "
                "training, and only identical files and named groups are known to belong together. "
                "`reelwright check` compares them all."
            )
        else:
            signatures = [signature for pack in self.packs for signature in pack.signatures()]
        return find_similar(signatures, self.column("fps"), self.column("source_digest"), self.splits)
