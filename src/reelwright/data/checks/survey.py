"""Holds the videos that are checked together: the data, and a validation set if one was given."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from reelwright.data.checks.duplicates import Match
from reelwright.data.checks.groups import BoolArray
from reelwright.data.checks.shared_steps import Keys, feature_keys, is_too_large_to_scan, shares_held_steps, step_links
from reelwright.data.checks.similarity import Similarity, find_pauses, find_similar
from reelwright.data.packs.reader import Pack
from reelwright.io.progress import warn
from reelwright.media.fingerprint import recording_digest
from reelwright.media.signature import Signature

MAX_QUICK_VIDEOS = 100_000
"""This many videos take half a minute, and every process of a run would spend that at every start."""
SPLIT_RANKS = {"train": 0, "val": 1, "test": 2}


class Survey:
    """Joins the columns of the data and of a validation set, and compares their videos when first asked."""

    def __init__(self, pack: Pack, val: Pack | None = None, quick: bool = False) -> None:
        """Join the packs. With `quick`, a very large data set's videos are compared only as files."""
        self._quick = quick
        self.name = pack.name
        self.packs = [pack] if val is None else [pack, val]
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
        digests = self.column("source_digest")
        found = find_similar(self._signatures, self.column("fps"), digests, self.splits)
        if not any(map(len, self._step_keys)):
            return found
        ranks = np.array([SPLIT_RANKS[split] for split in self.splits])
        pairs = step_links(self._step_keys, ranks).tolist()
        overlaps = [Match(a, b, whole=False) for a, b in pairs if digests[a] != digests[b]]
        return replace(found, duplicates=found.duplicates + overlaps)

    def overlapping_held(self, rows: Sequence[int], held: BoolArray) -> BoolArray:
        """Return which of these rows themselves share footage with a `held` one, and not only by way of others."""
        columns: list[Sequence[Any]] = [
            self._signatures,
            self.column("fps"),
            self.column("source_digest"),
            self._step_keys,
        ]
        signatures, rates, digests, keys = ([column[row] for row in rows] for column in columns)
        found = shares_held_steps(keys, held)
        for match in find_similar(signatures, rates, digests, held.tolist()).duplicates:
            if held[match.first] != held[match.second]:
                found[[match.first, match.second]] = True
        return found & ~held

    @functools.cached_property
    def _step_keys(self) -> list[Keys]:
        """Return the keys of the sequences of features. Pictures are compared by their signatures."""
        if self._quick and any(map(is_too_large_to_scan, self.packs)):
            warn(
                f"{self.name}: is too large to be searched for sequences that share steps here, so only "
                "identical ones and named groups are known to belong together. `reelwright check` compares them all."
            )
        return [keys for pack in self.packs for keys in feature_keys(pack, self._quick)]

    @functools.cached_property
    def _signatures(self) -> list[Signature | None]:
        signatures: list[Signature | None] = [None] * len(self)
        if self._quick and len(self) > MAX_QUICK_VIDEOS:
            warn(
                f"{self.name}: has over {MAX_QUICK_VIDEOS:,} videos, so their pictures are not compared here, "
                "and only identical files and named groups are known to belong together. "
                "`reelwright check` compares them all."
            )
        else:
            signatures = [signature for pack in self.packs for signature in pack.signatures()]
            for row in find_pauses(signatures, list(map(recording_digest, self.column("source_digest")))):
                signatures[row] = None
        return signatures
