"""Defines examples, and the data set that every reader returns."""

import copy
import itertools
import operator
import re
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray

from reelwright.config.data import DataConfig
from reelwright.data.sources.categorical import Categorical, Codes
from reelwright.data.sources.interval_lists import IntervalList, limit_recordings
from reelwright.io.errors import BadVideosError, Problem, ReelwrightError, VideoError
from reelwright.io.limits import MAX_READ_BYTES
from reelwright.io.nouns import example_noun
from reelwright.io.progress import format_bytes
from reelwright.io.redaction import may_hold_url, redact_urls
from reelwright.media.fingerprint import Fingerprint
from reelwright.media.subclip import Subclip, apply_framing
from reelwright.media.video import Video
from reelwright.media.video_source import VideoSource

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "trainlist"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval", "evaluation", "vallist"), "val"),
    **dict.fromkeys(("test", "testing", "testlist"), "test"),
}
_FIELDS = ("id", "labels", "group", "split")
_NOTEBOOK_VIDEOS = 8
_NOUN_SAMPLE_SIZE = 100


@dataclass(frozen=True, slots=True)
class Example:
    """An example is one video or clip of a data set, with its labels. Nothing is decoded until it is asked for.

    Example:
        ```python
        example = rw.open_dataset("videos/")[0]
        with example.video as video:
            print(example.id, example.labels, len(video))
        ```
    """

    id: str
    """This names the example in reports. It is usually the video's path within the data."""
    labels: tuple[str, ...]
    """These are its class names. There are none for unlabelled data, and several for multi-label data."""
    group: str | None
    """Examples of one group never lie on both sides of a split."""
    split: str | None
    """This is `train`, `val` or `test`, or None where the data does not say."""
    footage: VideoSource = field(repr=False)
    """The source of its frames. `footage.masks().read(frame)` reads one mask as int16 (H, W), with void as -1."""

    @property
    def video(self) -> Video:
        """Opens the video anew each time, so keep the result."""
        return self.footage.open()

    @property
    def features(self) -> NDArray[np.float32] | None:
        """Returns float32 (steps, features) where the source has these in place of frames, and otherwise None."""
        return self.footage.arrays().get("features")

    @property
    def masks(self) -> NDArray[np.uint8] | None:
        """Returns uint8 (N, H, W) object ids at the source's size, one mask for each of `mask_frames`, or None.

        The background is 0 and void is 255.
        """
        if (masks := self.footage.masks()) is None:
            return None
        if (needed := len(masks.frames) * masks.size[0] * masks.size[1]) > MAX_READ_BYTES:
            raise ReelwrightError(
                f"{self.footage.name}: its masks would take {format_bytes(needed)}, past the limit of "
                f"{format_bytes(MAX_READ_BYTES)} for one read. Read one at a time: example.footage.masks().read(frame)."
            )
        stacked = np.empty((len(masks.frames), *masks.size), np.uint8)
        for index, frame in enumerate(masks.frames):
            stacked[index] = masks.read(frame)
        return stacked

    @property
    def mask_frames(self) -> tuple[int, ...]:
        """Returns the numbers of the annotated frames, counted from 0."""
        masks = self.footage.masks()
        return () if masks is None else masks.frames


class Dataset(Sequence[Example]):
    """A data set is a sequence of examples. An index gives an `Example`, and a slice gives another data set.

    Example:
        ```python
        data = rw.open_dataset("videos/")
        print(len(data), data.classes, data[0].labels)
        ```
    """

    name: str
    opened_with = DataConfig()
    value_range: tuple[float, float] | None = None
    """These values stand for black and white, where the data stores numbers that are not bytes."""
    skipped: tuple[Problem, ...] = ()
    """The problems of the records or files that were left out."""
    warnings: tuple[Problem, ...] = ()
    benchmark: str | None = None
    """This names the benchmark, such as UCF101, if the examples are those of its official lists."""
    feature_sources: tuple[Callable[[], Mapping[str, Fingerprint]], ...] = ()
    """Each reads the fingerprints of the videos behind one features file, by the name of their features."""
    used_settings: frozenset[str] = frozenset()
    """Its reader has a use for these settings, such as `root`."""
    parts: tuple["Dataset", ...] = ()
    """It was joined or sampled from these data sets."""
    interval_lists: tuple[IntervalList, ...] = ()
    """Its clips were cut by these lists, which also tell what happens between them."""

    @abstractmethod
    def has_masks(self) -> bool:
        """Tells whether any example has masks, without reading a file."""

    @abstractmethod
    def _example(self, row: int) -> Example: ...

    @abstractmethod
    def select(self, rows: Sequence[int] | Codes) -> Self:
        """Returns a data set of these rows, in this order."""

    @abstractmethod
    def column(self, name: str) -> list[Any]:
        """Returns one field of every example."""

    def other_cells(self) -> list[Mapping[str, str]]:
        """Returns each row's cells beside its path, labels and times. Only a list read for `whole_rows` has any."""
        return [{}] * len(self)

    def categorical(self, name: str) -> Categorical:
        """Returns a column of text, or the labels as tuples, in the form for working on very many rows."""
        column = self.column(name)
        return Categorical.of(list(map(tuple, column)) if name == "labels" else column)

    @abstractmethod
    def with_column(self, name: str, values: list[Any]) -> Self:
        """Returns a copy with other values in one column, such as `labels` or `group`, one for each example."""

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

    def __copy__(self) -> Self:
        """Shares what pickling would make anew: a table's video sources, or a pack's mapped index."""
        clone = object.__new__(type(self))
        vars(clone).update(vars(self))
        return clone

    def without_lists(self) -> Self:
        """Returns a copy that knows only its own examples."""
        plain = copy.copy(self)
        plain.interval_lists = ()
        return plain

    def __repr__(self) -> str:
        return f"<Dataset {self.name!r}: {len(self)} {self.noun}s, {len(self.classes)} classes>"

    @property
    def noun(self) -> str:
        """Returns what its examples are called in messages, judged by an even sample of them."""
        rows = range(0, len(self), max(1, len(self) // _NOUN_SAMPLE_SIZE))
        return example_noun(self._example(row).footage.name for row in rows)

    def filter(self, keep: Callable[[Example], object]) -> Self:
        """Selects examples by a condition.

        Args:
            keep: A function that is called once with each `Example`.

        Returns:
            A data set of the examples for which it returned a true value, in their order.

        Example:
            ```python
            long = data.filter(lambda example: len(example.video) > 100)
            ```
        """
        return self.select([row for row, example in enumerate(self) if keep(example)])

    @property
    def classes(self) -> tuple[str, ...]:
        """Returns the distinct labels in natural order, in which 2 comes before 10."""
        return tuple(class_counts(self.categorical("labels")))

    def _repr_html_(self) -> str:
        from reelwright.media.drawing.notebook import dataset_html

        thumbnails = []
        for example in limit_examples(self, _NOTEBOOK_VIDEOS):
            caption = ", ".join(example.labels) or example.id
            try:
                with example.video as video:
                    thumbnails.append((caption, video.frames([len(video) // 2])[0]))
            except VideoError as error:
                thumbnails.append((f"{caption}: {error.problem.message}", None))
        return dataset_html(self.name, self.noun, len(self), class_counts(self.column("labels")), thumbnails)


class ExampleTable(Dataset):
    """Stores examples by column and makes each video source on demand, so that a million rows are cheap."""

    def __init__(self, name: str, columns: dict[str, list[Any]], make_source: Callable[[int], VideoSource]) -> None:
        """Takes the columns id, labels, group and split, and a function that makes the source of a row."""
        self.name = name
        self._columns = _redact_urls(columns)
        self._make_source = make_source
        self._rows: Sequence[int] = range(len(columns["id"]))
        self._annotated: set[int] = set()

    @classmethod
    def of(cls, name: str, examples: Iterable[Example], problems: Sequence[Problem] = ()) -> Self:
        """Takes what a reader found. Raises if the errors among the `problems` have left no example."""
        listed = list(examples)
        columns = {field: [getattr(example, field) for example in listed] for field in _FIELDS}
        table = cls(name, columns, [example.footage for example in listed].__getitem__)
        table.make_sources()
        table.skipped = tuple(problem for problem in problems if problem.severity == "error")
        table.warnings = tuple(problem for problem in problems if problem.severity == "warning")
        if table.skipped and not listed:
            raise BadVideosError.for_all(table.skipped)
        return table

    def has_masks(self) -> bool:
        return bool(self._annotated) and not self._annotated.isdisjoint(self._rows)

    def __getstate__(self) -> dict[str, Any]:
        """Makes every video source now, since the function that makes them may be a closure, which does not pickle."""
        return vars(self) | {
            "_make_source": {index: self._make_source(index) for index in self._rows}.__getitem__,
            "parts": (),
        }

    def map_recordings(self, change: Callable[[Any], Any]) -> None:
        """Changes each video source whenever it is made. A clip stays the same clip of its changed recording."""
        make_source = self._make_source

        def make_changed(row: int) -> VideoSource:
            source = make_source(row)
            return replace(source, original=change(source.original)) if isinstance(source, Subclip) else change(source)

        self._make_source = make_changed
        self.interval_lists = tuple(
            replace(listed, rows=_with_recordings(listed.rows, change)) for listed in self.interval_lists
        )

    def make_sources(self) -> None:
        """Makes and keeps every video source, which tells the rows that have masks."""
        sources = list(map(self._make_source, range(len(self._columns["id"]))))
        self._make_source = sources.__getitem__
        self._annotated = {row for row, source in enumerate(sources) if source.has_masks}

    def using(self, *settings: str) -> Self:
        """Adds to `used_settings`, and returns this data set."""
        self.used_settings |= set(settings)
        return self

    def __len__(self) -> int:
        return len(self._rows)

    def _example(self, row: int) -> Example:
        index = self._rows[row]
        source = self._make_source(index)
        if self.opened_with.region or self.opened_with.deinterlace is not None:
            source = apply_framing(source, self.opened_with.kept_region, self.opened_with.deinterlacing)
        return Example(**{name: self._columns[name][index] for name in _FIELDS}, footage=source)

    def column(self, name: str) -> list[Any]:
        return list(map(self._columns[name].__getitem__, self._rows))

    def other_cells(self) -> list[Mapping[str, str]]:
        return self.column("cells") if "cells" in self._columns else super().other_cells()

    def with_column(self, name: str, values: list[Any]) -> Self:
        column = list(self._columns[name])
        for index, value in zip(self._rows, values, strict=True):
            column[index] = value
        changed = copy.copy(self)
        changed._columns = self._columns | {name: column}
        if self.interval_lists:
            changes = dict(zip(zip(self.column("id"), self.column(name), strict=True), values, strict=True))
            changed.interval_lists = tuple(listed.with_changes(name, changes) for listed in self.interval_lists)
        return changed

    def select(self, rows: Sequence[int] | Codes) -> Self:
        part = copy.copy(self)
        part._rows = [self._rows[row] for row in rows]
        return part


def _with_recordings(data: Dataset, change: Callable[[Any], Any]) -> Dataset:
    changed = copy.copy(data)
    if isinstance(changed, ExampleTable):
        changed.map_recordings(change)
    return changed


def _redact_urls(columns: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Redacts the URLs among ids, groups and labels, since those are recorded and shown."""
    names = itertools.chain(columns["id"], filter(None, columns["group"]), *dict.fromkeys(columns["labels"]))
    if not (urls := list(filter(may_hold_url, names))):
        return columns
    public = dict(zip(urls, redact_urls(urls), strict=True))
    changed: dict[str, list[Any]] = {key: [public.get(name, name) for name in columns[key]] for key in ("id", "group")}
    changed["labels"] = [tuple(public.get(label, label) for label in labels) for labels in columns["labels"]]
    return columns | changed


def natural_sort_key(text: str) -> tuple[list[str | int], str]:
    """Returns a sort key under which clip2 comes before clip10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]{1,18})", text))], text


def class_counts(labels: Sequence[Sequence[str]]) -> dict[str, int]:
    counts = label_counts(labels)
    return {name: counts[name] for name in sorted(counts, key=natural_sort_key)}


def label_counts(labels: Sequence[Sequence[Any]]) -> Counter[Any]:
    """Counts the rows of each label, in the order in which the labels first appear."""
    if not isinstance(labels, Categorical):
        return Counter(itertools.chain.from_iterable(labels))
    counts: Counter[Any] = Counter()
    for names, rows in zip(labels.values, labels.counts.tolist(), strict=True):
        for name in names:
            counts[name] += rows
    return counts


def limit_examples(data: Dataset, limit: int | None) -> Dataset:
    """Takes the first examples of each class and split in turn, as the first of a sorted list would be of one class."""
    if limit is None or limit >= max([len(data), *(len(listed.rows) for listed in data.interval_lists)]):
        return data
    seen: defaultdict[object, Iterator[int]] = defaultdict(itertools.count)
    ranks = [
        next(seen[split, *labels]) for split, labels in zip(data.column("split"), data.column("labels"), strict=True)
    ]
    part = data.select(sorted(sorted(range(len(data)), key=ranks.__getitem__)[:limit]))
    part.benchmark = None  # a sample is not the official split
    part.parts = data.parts or (data,)
    part.interval_lists = limit_recordings(data, part, limit)
    return part


def interval_lists_of(data: Dataset) -> tuple[IntervalList, ...]:
    """Returns the data's lists. Data that has none says no more than its examples do."""
    return data.interval_lists or (IntervalList(data, data),)


def concat_datasets(parts: Sequence[Dataset]) -> Dataset:
    """Concatenates data sets, which then share the first one's region."""
    if len(parts) == 1:
        return parts[0]
    table = ExampleTable.of(" + ".join(part.name for part in parts), itertools.chain(*parts))
    table.opened_with = parts[0].opened_with
    table.value_range = parts[0].value_range
    table.skipped = tuple(problem for part in parts for problem in part.skipped)
    table.warnings = tuple(problem for part in parts for problem in part.warnings)
    table.benchmark = parts[0].benchmark if len({part.benchmark for part in parts}) == 1 else None
    table.feature_sources = tuple(source for part in parts for source in part.feature_sources)
    table.parts = tuple(parts)
    if any(part.interval_lists for part in parts):
        table.interval_lists = tuple(listed for part in parts for listed in interval_lists_of(part))
    return table
