"""Examples, and the data set that every source gives."""

import hashlib
import itertools
import operator
import re
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, overload

from reelwright.media.footage import Footage
from reelwright.media.video import Video

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True, slots=True)
class Example:
    id: str
    labels: tuple[str, ...]
    group: str | None
    """Examples of one group never lie on both sides of a split."""
    split: str | None
    """`train`, `val` or `test`, where the data says."""
    footage: Footage = field(repr=False)

    @property
    def video(self) -> Video:
        """Opened anew each time, so keep the result."""
        return self.footage.open()


class Dataset(Sequence[Example]):
    name: str
    selection: str = ""
    """Tells a part of a source from the whole, so that each has its own place in the cache."""

    @abstractmethod
    def _example(self, row: int) -> Example: ...

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> "Dataset": ...
    def __getitem__(self, index: int | slice) -> "Example | Dataset":
        if isinstance(index, slice):
            return self.select(range(len(self))[index])
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"{self.name}: there is no example {index}; it has {len(self)}.")
        return self._example(operator.index(index) % len(self))

    def __iter__(self) -> Iterator[Example]:
        return map(self._example, range(len(self)))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}: {len(self)} videos, {len(self.classes)} classes>"

    @abstractmethod
    def select(self, rows: Sequence[int]) -> "Dataset":
        """These examples, in this order."""

    def column(self, name: str) -> list[Any]:
        """One field of every example."""
        return [getattr(example, name) for example in self]

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(class_counts(self.column("labels")))


class ExampleList(Dataset):
    def __init__(self, name: str, examples: list[Example]) -> None:
        self.name, self._examples = name, examples

    def __len__(self) -> int:
        return len(self._examples)

    def _example(self, row: int) -> Example:
        return self._examples[row]

    def select(self, rows: Sequence[int]) -> "ExampleList":
        part = ExampleList(self.name, [self._examples[row] for row in rows])
        part.selection = hashlib.sha256(ascii(part.column("id")).encode()).hexdigest()
        return part


def natural_order(text: str) -> tuple[list[str | int], str]:
    """A sort key under which clip2 comes before clip10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]{1,18})", text))], text


def class_counts(labels: Sequence[Sequence[str]]) -> dict[str, int]:
    counts = Counter(itertools.chain.from_iterable(labels))
    return {name: counts[name] for name in sorted(counts, key=natural_order)}


def limited(data: Dataset, limit: int | None) -> Dataset:
    """The first examples of each class and split in turn: the first of a sorted list would all be of one class."""
    if limit is None or limit >= len(data):
        return data
    seen: defaultdict[object, Iterator[int]] = defaultdict(itertools.count)
    turns = [
        next(seen[split, *labels]) for split, labels in zip(data.column("split"), data.column("labels"), strict=True)
    ]
    return data.select(sorted(sorted(range(len(data)), key=turns.__getitem__)[:limit]))
