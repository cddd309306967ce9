"""Holds the videos that are checked together: the data, and a validation set if one was given."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.data.checks.duplicates import Match
from reelwright.data.checks.groups import BoolArray, IndexArray
from reelwright.data.checks.shared_steps import (
    Keys,
    feature_keys,
    has_feature_keys,
    is_too_large_to_scan,
    shares_held_steps,
    step_links,
)
from reelwright.data.checks.similarity import Similarity, find_pauses, find_similar
from reelwright.data.packs.reader import Pack
from reelwright.data.sources.categorical import Categorical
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
        self.ranks = np.full(sum(map(len, self.packs)), SPLIT_RANKS["val"])
        """Each video's split, as its number in `SPLIT_RANKS`."""
        splits = pack.categorical("split")
        self.ranks[: len(pack)] = np.array([SPLIT_RANKS[name or "train"] for name in [*splits.values, None]])[
            splits.codes
        ]
        self._categoricals: dict[str, Categorical] = {}

    def __len__(self) -> int:
        return len(self.ranks)

    @functools.cached_property
    def names(self) -> list[str]:
        return self.column("source")

    @property
    def labels(self) -> Categorical:
        return self.categorical("labels")

    def split(self, row: int) -> str:
        return list(SPLIT_RANKS)[int(self.ranks[row])]

    def categorical(self, name: str) -> Categorical:
        if name not in self._categoricals:
            self._categoricals[name] = Categorical.joined([pack.categorical(name) for pack in self.packs])
        return self._categoricals[name]

    def array(self, name: str) -> NDArray[Any]:
        return np.concatenate([pack.array(name) for pack in self.packs])

    def column(self, name: str) -> list[Any]:
        return list(itertools.chain.from_iterable(pack.column(name) for pack in self.packs))

    @property
    def has_masks(self) -> bool:
        return any(pack.has_masks() for pack in self.packs)

    @functools.cached_property
    def similar(self) -> Similarity:
        found = self._compare(np.arange(len(self)), np.array(list(SPLIT_RANKS))[self.ranks])
        if not self._step_keys:
            return found
        digests = self.categorical("source_digest").codes
        pairs = step_links(self._step_keys, self.ranks).tolist()
        overlaps = [Match(a, b, whole=False) for a, b in pairs if digests[a] != digests[b]]
        return replace(found, duplicates=found.duplicates + overlaps)

    def _compare(self, rows: IndexArray, sides: NDArray[Any]) -> Similarity:
        """Compare these rows. The result names each by its place among them."""
        digests = self.categorical("source_digest")
        # With no pictures to compare, only a file that is listed twice can match.
        places = np.arange(len(rows)) if self._signatures else np.flatnonzero(digests.repeated()[rows])
        rows = rows[places]
        signatures = [self._signatures[row] if self._signatures else None for row in rows.tolist()]
        rates = self.array("fps")[rows]
        found = find_similar(signatures, rates.tolist(), digests.codes[rows].tolist(), sides[places].tolist())
        place = places.tolist()
        matches = [match._replace(first=place[match.first], second=place[match.second]) for match in found.duplicates]
        return replace(found, duplicates=matches)

    def overlapping_held(self, rows: IndexArray | Sequence[int], held: BoolArray) -> BoolArray:
        """Return which of these rows themselves share footage with a `held` one, and not only by way of others."""
        keys = self._step_keys
        found = shares_held_steps([keys[row] for row in rows], held) if keys else np.zeros(len(rows), bool)
        for match in self._compare(np.asarray(rows, np.int64), held).duplicates:
            if held[match.first] != held[match.second]:
                found[[match.first, match.second]] = True
        return found & ~held

    @functools.cached_property
    def _step_keys(self) -> list[Keys]:
        """Return the keys of the sequences of features, or no list of them if there are only pictures."""
        if self._quick and any(map(is_too_large_to_scan, self.packs)):
            warn(
                f"{self.name}: is too large to be searched for sequences that share steps here, so only "
                "identical ones and named groups are known to belong together. `reelwright check` compares them all."
            )
        if not any(has_feature_keys(pack, self._quick) for pack in self.packs):
            return []
        return [keys for pack in self.packs for keys in feature_keys(pack, self._quick)]

    @functools.cached_property
    def _signatures(self) -> list[Signature | None]:
        """Return each video's signature, or no list of them if pictures are not compared."""
        if self._quick and len(self) > MAX_QUICK_VIDEOS:
            warn(
                f"{self.name}: has over {MAX_QUICK_VIDEOS:,} videos, so their pictures are not compared here, "
                "and only identical files and named groups are known to belong together. "
                "`reelwright check` compares them all."
            )
            return []
        signatures = [signature for pack in self.packs for signature in pack.signatures()]
        for row in find_pauses(signatures, list(map(recording_digest, self.column("source_digest")))):
            signatures[row] = None
        return signatures
