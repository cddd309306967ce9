"""A classifier's data: its labels as numbers, and the checks on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reelwright.data.checks.groups import IndexArray, groups_from_columns
from reelwright.data.checks.survey import Survey
from reelwright.data.packs.reader import Pack
from reelwright.data.sources.dataset import Dataset
from reelwright.data.splits.grouping import groups_for_scoring
from reelwright.data.splits.stratified import rarest_labels
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import format_count, info

REVERSED = " (reversed)"


def require_labels(data: Dataset, multi_label: bool) -> None:
    """With `multi_label`, a video may have none."""
    labels = data.column("labels")
    bare = [id_ for id_, own in zip(data.column("id"), labels, strict=True) if not own]
    if bare and (not multi_label or len(bare) == len(data)):
        none = " To learn the next frames from them, give --task forecast."
        none = " If they are of no class, give --multi-label." if len(bare) < len(data) else none
        raise ReelwrightError(
            f"{data.name}: there is no label for {format_count(len(bare), data.noun)}: {', '.join(bare[:5])}"
            f"{' and others' if len(bare) > 5 else ''}. Put each video in a folder named after its class, "
            f"or give the list that labels them. For an array give --labels, and for records --keys label=KEY.{none}"
        )
    if bare:
        info(f"{data.name}: {format_count(len(bare), data.noun)} with no label will count as being of no class.")


def with_several_labels(data: Dataset) -> list[int]:
    return [row for row, labels in enumerate(data.column("labels")) if len(labels) > 1]


def require_single_labels(data: Dataset, why: str) -> None:
    if several := with_several_labels(data):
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
            f"Those are {', '.join(map(repr, classes[:20]))}{' and others' if len(classes) > 20 else ''}. "
            "Correct the labels, or remove those videos."
        )


@dataclass(frozen=True)
class LabelledVideos:
    """A pack with its labels as class numbers, and its groups as numbers too."""

    pack: Pack
    classes: tuple[str, ...]
    labels: IndexArray
    """Of several the rarest, for splitting; and for none, one past the last class."""
    groups: IndexArray
    several: list[list[int]] | None = None
    """Each video's classes, where each class is judged by itself."""
    backwards_from: int | None = None

    @classmethod
    def of(cls, pack: Pack, classes: Sequence[str], multi_label: bool = False) -> Self:
        require_known_classes(pack, classes)
        numbers = {name: number for number, name in enumerate(classes)}
        every = [[numbers[label] for label in labels] for labels in pack.column("labels")]
        labels = rarest_labels(every, len(classes))
        # Copies of one file belong together whatever the list says.
        groups = groups_from_columns(pack.column("group"), pack.column("source_digest"))
        return cls(pack, tuple(classes), labels, groups, every if multi_label else None)

    def with_found_groups(self, survey: Survey | None = None) -> Self:
        """Join the videos that share footage or a scene, which a score's interval must not count as unrelated."""
        return replace(self, groups=groups_for_scoring(survey or Survey(self.pack, quick=True)))

    def with_reversed(self) -> Self:
        """Every video again after the last, played backwards, and of a class of its own."""
        count, shift = len(self.pack), len(self.classes)
        return replace(
            self,
            pack=self.pack.select([*range(count)] * 2),
            classes=(*self.classes, *(name + REVERSED for name in self.classes)),
            labels=np.concatenate([self.labels, self.labels + shift]),
            groups=np.tile(self.groups, 2),
            several=self.several and [*self.several, *([label + shift for label in own] for own in self.several)],
            backwards_from=count,
        )

    def truth(self, rows: IndexArray) -> NDArray[np.bool_]:
        """(videos, classes)."""
        truth = np.zeros((len(rows), len(self.classes)), bool)
        for place, row in enumerate(rows):
            truth[place, self._own(row)] = True
        return truth

    def targets(self, rows: IndexArray) -> Tensor:
        """For the loss: class numbers, or ones and zeros."""
        return (
            torch.from_numpy(self.labels[rows]) if self.several is None else torch.from_numpy(self.truth(rows)).float()
        )

    def _own(self, row: int) -> list[int]:
        return [self.labels[row]] if self.several is None else self.several[row]

    def label_names(self, rows: IndexArray) -> list[tuple[str, ...]]:
        return [tuple(self.classes[label] for label in self._own(row)) for row in rows]

    def names(self, rows: IndexArray) -> list[str]:
        sources = self.pack.column("source")
        return [sources[row] + REVERSED * bool(row >= (self.backwards_from or len(sources))) for row in rows]


def require_two_classes(data: Dataset, multi_label: bool = False) -> None:
    """Where a video may have no label, that counts as a class."""
    if len(data.classes) + (multi_label and not all(data.column("labels"))) < 2:
        has = f"only the class {data.classes[0]!r}" if data.classes else "no videos"
        raise ReelwrightError(
            f"{data.name}: has {has} to train on, and a classifier needs two classes or more. "
            "Give the folder that holds the class folders, or add videos of another class."
        )
