"""Which videos a run trains on, and which it is scored on."""

import hashlib
import json
from dataclasses import dataclass

import numpy as np

from reelwright.checks.splits import Fold, Split, cross_validation, hold_out
from reelwright.core.errors import ReelwrightError
from reelwright.core.progress import count_text, say
from reelwright.core.settings import TrainSettings
from reelwright.packs.reader import Pack
from reelwright.sources.dataset import Dataset
from reelwright.tasks.classify import Labelled


@dataclass(frozen=True)
class Partition:
    classes: tuple[str, ...]
    data: Labelled
    held: Labelled
    """Where the validation rows lie: `data` itself, unless a validation set was given."""
    split: Split
    cautions: list[str]

    @property
    def fits(self) -> dict[str, Fold]:
        """By name. The last one gives the model that is kept."""
        if len(self.split.folds) == 1:
            return {"final": self.split.folds[0]}
        everything = Fold(np.arange(len(self.data.labels)), np.empty(0, np.int64))
        return {f"fold {n}": fold for n, fold in enumerate(self.split.folds, 1)} | {"final": everything}

    def digest(self) -> str:
        """Of the videos' contents, their labels and their places in the split."""
        parts = [(part.pack.column("source_digest"), part.labels.tolist()) for part in (self.data, self.held)]
        folds = [(fold.train.tolist(), fold.val.tolist()) for fold in self.split.folds]
        return hashlib.sha256(json.dumps([self.classes, parts, folds]).encode()).hexdigest()


def rows_of(data: Dataset, *splits: str | None) -> list[int]:
    return [row for row, split in enumerate(data.column("split")) if split in splits]


def require_two_classes(data: Dataset) -> None:
    if len(data.classes) < 2:
        has = f"only the class {data.classes[0]!r}" if data.classes else "no videos"
        raise ReelwrightError(
            f"{data.name}: has {has} to train on, and a classifier needs two classes or more. "
            "Give the folder that holds the class folders, or add videos of another class."
        )


def partition(pack: Pack, val: Pack | None, settings: TrainSettings) -> Partition:
    if tests := rows_of(pack, "test"):
        say(f"The test split, {count_text(len(tests), 'video')}, is left for `reelwright eval`.")
    if (unplaced := rows_of(pack, None)) and len(unplaced) < len(pack):
        say(f"{count_text(len(unplaced), 'video')} with no split will count as training data.")
    if val is not None and (val_rows := rows_of(val, "val")):
        val = val.select(val_rows)
    if own_val := rows_of(pack, "val"):
        if settings.folds:
            say("The folds are made from the train and val splits together.")
        elif val is not None:
            say("--val is used in place of the data's own val split.")
        else:
            val = pack.select(own_val)
    pool = pack.select(rows_of(pack, None, "train", *(["val"] if settings.folds else [])))
    require_two_classes(pool)
    classes = pool.classes
    data = held = Labelled.of(pool, classes)
    if val is not None:
        held = Labelled.of(val, classes)
        split = Split([Fold(np.arange(len(pool)), np.arange(len(val)))], "as it was given")
    elif settings.folds:
        split = cross_validation(data.labels, data.groups, settings.folds, settings.seed)
    else:
        split = hold_out(data.labels, data.groups, settings.seed)
    return Partition(classes, data, held, split, _cautions(classes, data, held, split))


def _cautions(classes: tuple[str, ...], data: Labelled, held: Labelled, split: Split) -> list[str]:
    cautions = [f"The data was split {split.method}."] if split.by_order else []
    scored = np.concatenate([held.labels[fold.val] for fold in split.folds])
    if unscored := [classes[k] for k in np.setdiff1d(np.arange(len(classes)), scored)]:
        cautions.append(f"No validation video is of these classes, so they are not scored: {', '.join(unscored)}.")
    unseen = {k for fold in split.folds for k in np.setdiff1d(held.labels[fold.val], data.labels[fold.train])}
    if unseen:
        names = ", ".join(classes[k] for k in sorted(unseen))
        cautions.append(f"These classes lie in a single fold, which cannot learn them and so gets them wrong: {names}.")
    if held is not data:
        for column, what in (("source_digest", "are also training videos"), ("group", "share a group with training")):
            trained = set(data.pack.column(column)) - {None}
            pairs = zip(held.pack.column("id"), held.pack.column(column), strict=True)
            if shared := [id_ for id_, value in pairs if value in trained]:
                cautions.append(
                    f"{len(shared):,} of the validation videos {what}, such as {shared[0]}, so the score flatters."
                )
    return cautions
