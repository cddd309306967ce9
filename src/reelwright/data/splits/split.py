"""Defines a split into training and validation sets, and chooses which of a data set's own splits a run uses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from reelwright.data.checks.groups import IndexArray
from reelwright.data.packs.reader import Pack
from reelwright.data.packs.recordings import drop_repeated_rows
from reelwright.data.sources.categorical import Categorical
from reelwright.data.sources.dataset import SPLIT_NAMES, Dataset
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.progress import format_count, info

Side = TypeVar("Side")
Other = TypeVar("Other")
Data = TypeVar("Data", bound=Dataset)

AS_GIVEN = "as it was given"


class Fold(NamedTuple, Generic[Side]):
    train: Side
    val: Side


@dataclass(frozen=True)
class Split(Generic[Side]):
    folds: list[Fold[Side]]
    method: str
    """How it was made, in words that follow "The data was split"."""
    caution: str | None = None
    by_order: bool = False
    """Whether groups had to be split by order, which `method` explains."""
    left_out: int = 0
    """The most rows that a fold has on neither side."""
    one_recording: bool = False
    """Whether both sides are times of the same recording."""

    def map(self, convert: Callable[[Side], Other]) -> "Split[Other]":
        folds = [Fold(convert(train), convert(val)) for train, val in self.folds]
        return Split(folds, self.method, self.caution, self.by_order, self.left_out, self.one_recording)

    def warning(self, noun: str) -> str | None:
        """Return what must stand beside a score from this split."""
        if not self.by_order:
            return self.caution
        text = f"The data was split {self.method}."
        if self.left_out:
            count = ("up to " if len(self.folds) > 1 else "") + format_count(self.left_out, noun)
            text += f" The gap and the copies of validation {noun}s keep {count} out of training."
        return text


def rows_of(data: Dataset, *splits: str | None) -> list[int]:
    """Return the rows that the data itself puts in one of these splits."""
    return list(_rows_in(data.categorical("split"), *splits).tolist())


def select_splits(data: Data, *splits: str | None) -> Data:
    return data.select(_rows_in(data.categorical("split"), *splits))


def _rows_in(column: Categorical, *splits: str | None) -> IndexArray:
    return np.flatnonzero(column.where(splits.__contains__) | (column.missing & (None in splits)))


def assign_rows(splits: Sequence[str | None], noun: str, has_val: bool, folds: int | None) -> Fold[list[int]]:
    """Return the rows to train on or to split further, and those that the data itself holds out. Say what is unused.

    `has_val` tells whether other validation data was given.
    """
    column = Categorical.of(splits)
    train: list[int] = _rows_in(column, None, "train").tolist()
    val: list[int] = _rows_in(column, "val").tolist()
    if tests := len(_rows_in(column, "test")):
        info(f"The test split, {format_count(tests, noun)}, is left for `reelwright eval`.")
    if 0 < (unnamed := int(column.missing.sum())) < len(splits):
        info(f"{format_count(unnamed, noun)} with no split will count as training data.")
    if val and has_val:
        info("--val is used in place of the data's own val split.")
        return Fold(train, [])
    if val and folds:
        info("The folds are made from the train and val splits together.")
        return Fold(train + val, [])
    return Fold(train, val)


def split_name(split: str | None) -> str | None:
    if split not in (None, "all", *SPLIT_NAMES):
        raise UsageError(f"--split is {split!r}. Give train, val, test or all.")
    return SPLIT_NAMES.get(split or "", split)


def named_split(source: Dataset, split: str | None) -> tuple[Dataset, str | None]:
    """Select a split that the data names. Other data comes back whole, with the split that is yet to be selected."""
    if not (named := set(source.categorical("split").values)):
        return source, None if split == "all" else split
    if split == "val" and "val" not in named and "train" in named:  # the run held some of these out
        return select_splits(source, None, "train"), split
    if split is None:
        split = next((name for name in ("test", "val") if name in named), "all")
        if split != "all":
            info(f"Scoring the {split} split. --split chooses another.")
    if split == "all":
        return source, None
    if not (rows := rows_of(source, split)):
        raise ReelwrightError(f"{source.name}: has no videos in the {split} split. Give another --split, or all.")
    return source.select(rows), None


def distinct_rows(pack: Pack, rows: Sequence[int] | IndexArray) -> IndexArray:
    """Return these rows without those that are listed again, which would count twice in a score."""
    rows = np.asarray(rows, np.int64)
    sources = pack.categorical("source")
    labels = pack.categorical("labels")
    suspects = np.flatnonzero(sources.repeated()[rows])
    identities = sources.codes[rows] * len(pack) + labels.codes[rows]
    distinct = np.ones(len(rows), bool)
    distinct[suspects] = False
    distinct[drop_repeated_rows(pack.name, suspects.tolist(), identities.__getitem__)] = True
    return rows[distinct]
