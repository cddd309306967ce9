"""Batches feature sequences of similar length, and pads them. None is cut or left out."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from reelwright.data.loader.batches import batched, endless_batches
from reelwright.data.loader.clips import ClipKey
from reelwright.data.packs.reader import Pack
from reelwright.io.errors import ReelwrightError
from reelwright.io.limits import FRAME_CACHE_BYTES
from reelwright.io.processes import prefetch_map

_BATCHES_SORTED_TOGETHER = 16


@dataclass(frozen=True)
class SequenceBatch:
    features: Tensor
    """The shape is (B, T, F), with zeros after each sequence's end."""
    lengths: Tensor

    @classmethod
    def of(cls, sequences: Sequence[Tensor]) -> Self:
        return cls(pad_sequence(list(sequences), batch_first=True), torch.tensor(list(map(len, sequences))))

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self.features, self.lengths


def require_width(name: str, found: int, width: int) -> None:
    if found != width:
        raise ReelwrightError(
            f"{name}: has {found:,} features a step, and the model takes {width:,}. Make them with one model and layer."
        )


class SequenceLoader:
    def __init__(self, pack: Pack, batch_size: int) -> None:
        self._pack = pack
        self.batch_size = batch_size
        self._lengths = pack.column("frames")
        self._cache: dict[int, Tensor] = {}
        self._cached_bytes = 0

    def close(self) -> None:
        self._cache.clear()

    def training_jobs(self, rows: Sequence[int], seed: int, first: int) -> Iterator[Sequence[ClipKey]]:
        """Yield endless shuffled batches, bucketed by length within blocks that are no longer than an epoch."""
        batches = max(1, min(_BATCHES_SORTED_TOGETHER, len(rows) // self.batch_size))
        first_block, skipped = divmod(first, batches)
        for number, keys in enumerate(endless_batches(rows, batches * self.batch_size, seed, first_block), first_block):
            buckets = batched([keys[index] for index in self.batching_order(keys)], self.batch_size)
            yield from (
                buckets[index] for index in np.random.default_rng([seed, number, 1]).permutation(batches)[skipped:]
            )
            skipped = 0

    def batching_order(self, keys: Sequence[ClipKey]) -> list[int]:
        return sorted(range(len(keys)), key=lambda index: self._lengths[keys[index].row])

    def load(self, jobs: Iterable[Sequence[ClipKey]]) -> Generator[Any, None, None]:
        return prefetch_map(lambda keys: SequenceBatch.of([self._sequence(key.row) for key in keys]), jobs, 1)

    def _sequence(self, row: int) -> Tensor:
        if (features := self._cache.get(row)) is None:
            features = torch.from_numpy(self._pack.arrays(row)["features"]).float()
            if self._cached_bytes + features.nbytes <= FRAME_CACHE_BYTES:
                self._cache[row] = features
                self._cached_bytes += features.nbytes
        return features
