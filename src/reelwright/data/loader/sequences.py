"""Batches of feature sequences. Those of about one length go together, and are padded; none is cut or left out."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from reelwright.data.loader.batches import endless_batches, in_batches
from reelwright.data.loader.clips import ClipKey
from reelwright.data.packs.reader import Pack
from reelwright.io.errors import ReelwrightError
from reelwright.io.limits import FRAME_CACHE_BYTES
from reelwright.io.processes import map_ahead

_BATCHES_SORTED_TOGETHER = 16


@dataclass(frozen=True)
class SequenceBatch:
    features: Tensor
    """(B, T, F), with zeros after each sequence's end."""
    lengths: Tensor

    @classmethod
    def of(cls, sequences: Sequence[Tensor]) -> Self:
        return cls(pad_sequence(list(sequences), batch_first=True), torch.tensor([len(one) for one in sequences]))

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
        self._pack, self.batch_size, self._lengths = pack, batch_size, pack.column("frames")
        self._held: dict[int, Tensor] = {}
        self._held_bytes = 0

    def close(self) -> None:
        self._held.clear()

    def training_jobs(self, rows: Sequence[int], seed: int, first: int) -> Iterator[Sequence[ClipKey]]:
        """The usual endless order, sorted by length within stretches that are no longer than an epoch."""
        batches = max(1, min(_BATCHES_SORTED_TOGETHER, len(rows) // self.batch_size))
        stretch, skipped = divmod(first, batches)
        for number, draws in enumerate(endless_batches(rows, batches * self.batch_size, seed, stretch), stretch):
            buckets = in_batches([draws[place] for place in self.best_order(draws)], self.batch_size)
            yield from (
                buckets[place] for place in np.random.default_rng([seed, number, 1]).permutation(batches)[skipped:]
            )
            skipped = 0

    def best_order(self, draws: Sequence[ClipKey]) -> list[int]:
        return sorted(range(len(draws)), key=lambda place: self._lengths[draws[place].row])

    def load(self, jobs: Iterable[Sequence[ClipKey]]) -> Generator[SequenceBatch, None, None]:
        return map_ahead(lambda draws: SequenceBatch.of([self._sequence(draw.row) for draw in draws]), jobs, 1)

    def _sequence(self, row: int) -> Tensor:
        if (features := self._held.get(row)) is None:
            features = torch.from_numpy(self._pack.arrays(row)["features"]).float()
            if self._held_bytes + features.nbytes <= FRAME_CACHE_BYTES:
                self._held[row], self._held_bytes = features, self._held_bytes + features.nbytes
        return features
