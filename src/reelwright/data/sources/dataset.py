"""Examples, and the data set that every source gives."""

import copy
import itertools
import operator
import re
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray

from reelwright.config.settings import DataSettings
from reelwright.data.sources.provenance import Provenance
from reelwright.io.errors import Problem, ReelwrightError, VideoError
from reelwright.io.limits import MAX_READ_BYTES
from reelwright.io.nouns import noun_for
from reelwright.io.progress import bytes_text
from reelwright.io.redaction import may_hold_url, public_names
from reelwright.media.excerpt import framed
from reelwright.media.video import Video
from reelwright.media.video_source import VideoSource

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "trainlist"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval", "evaluation", "vallist"), "val"),
    **dict.fromkeys(("test", "testing", "testlist"), "test"),
}
_VIDEOS_IN_A_NOTEBOOK = 8
_EXAMPLES_FOR_A_NOUN = 100


@dataclass(frozen=True, slots=True)
class Example:
    id: str
    labels: tuple[str, ...]
    group: str | None
    """Examples of one group never lie on both sides of a split."""
    split: str | None
    """`train`, `val` or `test`, where the data says."""
    video_source: VideoSource = field(repr=False)

    @property
    def video(self) -> Video:
        """Opened anew each time, so keep the result."""
        return self.video_source.open()

    @property
    def features(self) -> NDArray[np.float32] | None:
        """(steps, features), where the source has these in place of pictures."""
        return self.video_source.arrays().get("features")

    @property
    def masks(self) -> NDArray[np.uint8] | None:
        """(N, H, W) object ids at the source's size, one for each of `mask_frames`. Void is 255."""
        if (masks := self.video_source.masks()) is None:
            return None
        if (needed := len(masks.frames) * masks.size[0] * masks.size[1]) > MAX_READ_BYTES:
            raise ReelwrightError(
                f"{self.video_source.name}: its masks would take {bytes_text(needed)}, past the limit of "
                f"{bytes_text(MAX_READ_BYTES)} for one read. Read one at a time: example.footage.masks().read(frame)."
            )
        stacked = np.empty((len(masks.frames), *masks.size), np.uint8)
        for place, frame in enumerate(masks.frames):
            stacked[place] = masks.read(frame)
        return stacked

    @property
    def mask_frames(self) -> tuple[int, ...]:
        """The numbers of the annotated frames."""
        masks = self.video_source.masks()
        return () if masks is None else masks.frames


class Dataset(Sequence[Example]):
    name: str
    opened_with = DataSettings()
    value_range: tuple[float, float] | None = None
    """Black and white, where it stores numbers that are not bytes."""
    skipped: tuple[Problem, ...] = ()
    """What could not become an example."""
    warnings: tuple[Problem, ...] = ()
    provenance = Provenance()
    takes: frozenset[str] = frozenset()
    """The settings that its reader has a use for, such as `root`."""
    parts: tuple["Dataset", ...] = ()
    """The data sets that it was joined or sampled from."""

    @abstractmethod
    def has_masks(self) -> bool:
        """Whether any example has. Reads nothing."""

    @abstractmethod
    def _example(self, row: int) -> Example: ...

    @abstractmethod
    def select(self, rows: Sequence[int]) -> Self:
        """These examples, in this order."""

    @abstractmethod
    def column(self, name: str) -> list[Any]:
        """One field of every example."""

    @abstractmethod
    def with_column(self, name: str, values: list[Any]) -> Self:
        """A copy with other `labels` or another `group`, one for each example."""

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Example | Self:
        if isinstance(index, slice):
            return self.select(range(len(self))[index])
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"{self.name}: there is no example {index}; it has {len(self)}.")
        return self._example(operator.index(index) % len(self))

    def __iter__(self) -> Iterator[Example]:
        return map(self._example, range(len(self)))

    def __repr__(self) -> str:
        return f"<Dataset {self.name!r}: {len(self)} {self.noun}s, {len(self.classes)} classes>"

    @property
    def noun(self) -> str:
        """What its examples are called in messages, judged by some that are spread over it."""
        rows = range(0, len(self), max(1, len(self) // _EXAMPLES_FOR_A_NOUN))
        return noun_for(self._example(row).video_source.name for row in rows)

    def filter(self, keep: Callable[[Example], object]) -> Self:
        """The examples for which `keep(example)` is true."""
        return self.select([row for row, example in enumerate(self) if keep(example)])

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(class_counts(self.column("labels")))

    def _repr_html_(self) -> str:
        from reelwright.media.drawing.notebook import dataset_html

        shown = []
        for example in limited(self, _VIDEOS_IN_A_NOTEBOOK):
            caption = ", ".join(example.labels) or example.id
            try:
                with example.video as video:
                    shown.append((caption, video.frames([len(video) // 2])[0]))
            except VideoError as error:
                shown.append((f"{caption}: {error.problem.message}", None))
        return dataset_html(self.name, self.noun, len(self), class_counts(self.column("labels")), shown)


class ExampleTable(Dataset):
    """Held by column, and footage is made when it is asked for, so that a million rows are cheap."""

    def __init__(self, name: str, columns: dict[str, list[Any]], video_source: Callable[[int], VideoSource]) -> None:
        """`columns` are id, labels, group and split."""
        self.name = name
        self._columns = _without_secrets(columns)
        self._footage = video_source
        self._rows: Sequence[int] = range(len(columns["id"]))
        self._annotated: set[int] = set()

    @classmethod
    def of(cls, name: str, examples: Iterable[Example]) -> Self:
        listed = list(examples)
        columns = {field: [getattr(e, field) for e in listed] for field in ("id", "labels", "group", "split")}
        table = cls(name, columns, [example.video_source for example in listed].__getitem__)
        table._annotated = {row for row, example in enumerate(listed) if example.video_source.has_masks}
        return table

    def has_masks(self) -> bool:
        return bool(self._annotated) and not self._annotated.isdisjoint(self._rows)

    def __getstate__(self) -> dict[str, Any]:
        """What makes the footage may be a closure, which cannot reach a spawned worker."""
        return vars(self) | {"_footage": {at: self._footage(at) for at in self._rows}.__getitem__, "parts": ()}

    def __copy__(self) -> Self:
        """Without this, a copy would make all the footage, as pickling does."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def change_ids(self, change: Callable[[str], str]) -> None:
        self._columns = self._columns | {"id": list(map(change, self._columns["id"]))}

    def change_footage(self, change: Callable[[VideoSource], VideoSource]) -> None:
        plain = self._footage
        self._footage = lambda row: change(plain(row))

    def __len__(self) -> int:
        return len(self._rows)

    def _example(self, row: int) -> Example:
        at, columns = self._rows[row], self._columns
        video_source = self._footage(at)
        if self.opened_with.region or self.opened_with.deinterlace is not None:
            video_source = framed(video_source, self.opened_with.box, self.opened_with.deinterlacing)
        return Example(
            columns["id"][at], columns["labels"][at], columns["group"][at], columns["split"][at], video_source
        )

    def column(self, name: str) -> list[Any]:
        return list(map(self._columns[name].__getitem__, self._rows))

    def with_column(self, name: str, values: list[Any]) -> Self:
        column = list(self._columns[name])
        for at, value in zip(self._rows, values, strict=True):
            column[at] = value
        changed = copy.copy(self)
        changed._columns = self._columns | {name: column}
        return changed

    def select(self, rows: Sequence[int]) -> Self:
        part = copy.copy(self)
        part._rows = [self._rows[row] for row in rows]
        return part


def _without_secrets(columns: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Ids, groups and labels are recorded and shown, so a URL among them gets its public name."""
    names = itertools.chain(columns["id"], filter(None, columns["group"]), *dict.fromkeys(columns["labels"]))
    if not (urls := list(filter(may_hold_url, names))):
        return columns
    public = dict(zip(urls, public_names(urls), strict=True))
    changed: dict[str, list[Any]] = {key: [public.get(one, one) for one in columns[key]] for key in ("id", "group")}
    changed["labels"] = [tuple(public.get(label, label) for label in labels) for labels in columns["labels"]]
    return columns | changed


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
    part = data.select(sorted(sorted(range(len(data)), key=turns.__getitem__)[:limit]))
    part.provenance = replace(data.provenance, benchmark=None)  # a sample is not the official split
    part.parts = data.parts or (data,)
    return part


def joined(parts: Sequence[Dataset]) -> Dataset:
    """One after another. They share the first one's region."""
    if len(parts) == 1:
        return parts[0]
    table = ExampleTable.of(" + ".join(part.name for part in parts), itertools.chain(*parts))
    table.opened_with, table.value_range = parts[0].opened_with, parts[0].value_range
    table.skipped = tuple(problem for part in parts for problem in part.skipped)
    table.warnings = tuple(problem for part in parts for problem in part.warnings)
    table.provenance = Provenance.joined([part.provenance for part in parts])
    table.parts = tuple(parts)
    return table
