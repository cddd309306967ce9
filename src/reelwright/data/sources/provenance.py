"""Records where a data set comes from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from reelwright.media.fingerprint import Fingerprint


@dataclass(frozen=True)
class Provenance:
    benchmark: str | None = None
    """This names the benchmark, such as UCF101, if the examples are those of its official lists."""
    feature_sources: tuple[Callable[[], Mapping[str, Fingerprint]], ...] = ()
    """Each reads the fingerprints of the videos behind one features file, by the name of their features."""

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        benchmarks = {part.benchmark for part in parts}
        sources = tuple(source for part in parts for source in part.feature_sources)
        return cls(benchmarks.pop() if len(benchmarks) == 1 else None, sources)
