"""Encodes a classifier's labels as numbers, and checks them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reelwright.data.checks.groups import IndexArray, groups_from_columns
from reelwright.data.checks.survey import Survey
from reelwright.data.loader.clips import ClipKey
from reelwright.data.packs.reader import Pack
from reelwright.data.sources.dataset import Dataset
from reelwright.data.splits.grouping import groups_for_scoring
from reelwright.data.splits.stratified import rarest_labels
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import format_count, format_list, info

REVERSED = " (reversed)"


def require_labels(data: Dataset, multi_label: bool) -> None:
    """Raise if a video has no label. With `multi_label`, raise only if none has one."""
    unlabelled = data.select(np.flatnonzero(~data.categorical("labels").where(len))).column("id")
    if unlabelled and (not multi_label or len(unlabelled) == len(data)):
        hint = " To learn the next frames from them, give --task forecast."
        hint = " If they are of no class, give --multi-label." if len(unlabelled) < len(data) else hint
        raise ReelwrightError(
            f"{data.name}: there is no label for {format_count(len(unlabelled), data.noun)}: "
            f"{format_list(unlabelled, 5)}. Put each video in a folder named after its class, "
            f"or give the list that labels them. For an array give --labels, and for records --keys label=KEY.{hint}"
        )
    if unlabelled:
        info(f"{data.name}: {format_count(len(unlabelled), data.noun)} with no label will count as being of no class.")


def multi_label_rows(data: Dataset) -> list[int]:
    return list(np.flatnonzero(data.categorical("labels").where(lambda labels: len(labels) > 1)).tolist())


def require_single_labels(data: Dataset, why: str) -> None:
    if several := multi_label_rows(data):
        first = data[several[0]]
        raise ReelwrightError(
            f"{data.name}: has {format_count(len(several), data.noun)} with several labels, such as {first.id} "
            f"({', '.join(first.labels)}), and {why}. Keep one label for each, "
            "or give --label-separator none if that is one name."
        )


def require_known_classes(data: Dataset, classes: Sequence[str]) -> None:
    if unknown := sorted(set(data.classes) - set(classes)):
        raise ReelwrightError(
            f"{data.name}: has labels that are not among the training classes: {', '.join(map(repr, unknown[:10]))}. "
            f"Those are {format_list(list(map(repr, classes)), 20)}. Correct the labels, or remove those videos."
        )


@dataclass(frozen=True)
class LabelledVideos:
    """A pack with its labels as class numbers, and its groups as numbers too."""

    pack: Pack
    classes: tuple[str, ...]
    labels: IndexArray
    """Each video's class. For splitting, several labels give the rarest, and none gives one past the last class."""
    groups: IndexArray
    label_sets: list[list[int]] | None = None
    """Each video's classes, for multi-label data only."""
    backwards_from: int | None = None
    """The first row that is played backwards."""

    @classmethod
    def of(cls, pack: Pack, classes: Sequence[str], multi_label: bool = False) -> Self:
        require_known_classes(pack, classes)
        numbers = {name: number for number, name in enumerate(classes)}
        names = pack.categorical("labels")
        sets = [[numbers[name] for name in labels] for labels in names] if multi_label else None
        # Copies of one file belong together whatever the list says.
        groups = groups_from_columns(pack.categorical("group"), pack.categorical("source_digest"))
        return cls(pack, tuple(classes), rarest_labels(names, classes), groups, sets)

    def with_detected_groups(self, survey: Survey | None = None) -> Self:
        """Join the videos that share footage or a scene, which a score's interval must not count as unrelated."""
        return replace(self, groups=groups_for_scoring(survey or Survey(self.pack, quick=True)))

    def with_reversed(self) -> Self:
        """Append every video again, played backwards and with a class of its own."""
        count = len(self.pack)
        shift = len(self.classes)
        return replace(
            self,
            pack=self.pack.select([*range(count)] * 2),
            classes=(*self.classes, *(name + REVERSED for name in self.classes)),
            labels=np.concatenate([self.labels, self.labels + shift]),
            groups=np.tile(self.groups, 2),
            label_sets=self.label_sets and self.label_sets + [[k + shift for k in ks] for ks in self.label_sets],
            backwards_from=count,
        )

    def truth(self, rows: IndexArray) -> NDArray[np.bool_]:
        """Return the labels of these rows as a boolean matrix (videos, classes)."""
        truth = np.zeros((len(rows), len(self.classes)), bool)
        for place, row in enumerate(rows):
            truth[place, self._classes_of(row)] = True
        return truth

    def targets(self, keys: Sequence[ClipKey]) -> Tensor:
        """Return the loss's targets for these clips: class numbers, or for multi-label data ones and zeros."""
        rows = np.array([key.row for key in keys])
        if self.label_sets is None:
            return torch.from_numpy(self.labels[rows])
        return torch.from_numpy(self.truth(rows)).float()

    def _classes_of(self, row: int) -> list[int]:
        return [self.labels[row]] if self.label_sets is None else self.label_sets[row]

    def label_names(self, rows: IndexArray) -> list[tuple[str, ...]]:
        return [tuple(self.classes[label] for label in self._classes_of(row)) for row in rows]

    def names(self, rows: IndexArray) -> list[str]:
        sources = self.pack.column("source")
        first_reversed = self.backwards_from or len(sources)
        return [sources[row] + (REVERSED if row >= first_reversed else "") for row in rows]


def require_two_classes(data: Dataset, multi_label: bool = False) -> None:
    """Raise unless there are two classes. In multi-label data, having no label counts as a class."""
    if len(data.classes) + (multi_label and not all(data.categorical("labels").values)) < 2:
        has = f"only the class {data.classes[0]!r}" if data.classes else "no videos"
        raise ReelwrightError(
            f"{data.name}: has {has} to train on, and a classifier needs two classes or more. "
            "Give the folder that holds the class folders, or add videos of another class."
        )
