"""Splits labelled videos into those that a classifier trains on and those that it is scored on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from reelwright.data.checks.findings import print_findings, video_findings
from reelwright.data.checks.groups import IndexArray
from reelwright.data.checks.labels import label_findings
from reelwright.data.checks.overlap import PackFingerprints
from reelwright.data.checks.survey import SPLIT_RANKS, Survey
from reelwright.data.loader.clips import ClipKey
from reelwright.data.loader.mixing import BatchSampler, Mix
from reelwright.data.packs.reader import Pack
from reelwright.data.sources.dataset import Dataset
from reelwright.data.splits.grouping import groups_for_split
from reelwright.data.splits.split import AS_GIVEN, Fold, Split, assign_rows, distinct_rows, rows_of, select_splits
from reelwright.data.splits.stratified import cross_validation, hold_out
from reelwright.engine.init_weights import inherited_footage
from reelwright.engine.partition import Partition, split_with_unseen
from reelwright.io.errors import Problem, ReelwrightError
from reelwright.io.nouns import example_noun
from reelwright.io.progress import format_count, format_list, info
from reelwright.media.fingerprint import Fingerprint
from reelwright.runtime import distributed
from reelwright.tasks.classify.config import ClassifyTrainConfig
from reelwright.tasks.classify.labels import (
    LabelledVideos,
    multi_label_rows,
    require_known_classes,
    require_labels,
    require_two_classes,
)

_CLASSES_NAMED = 20


@dataclass(frozen=True)
class ClassifierData:
    data: LabelledVideos
    held: LabelledVideos
    """The videos that the validation rows refer to. This is `data` itself, unless validation data was given."""
    partition: Partition[int]
    mix: Mix

    def batch_keys(
        self, rows: list[int], sampler: BatchSampler[Sequence[ClipKey]], seed: int, first: int
    ) -> Iterator[Sequence[ClipKey]]:
        """Yield the keys of this process's part of each training batch of these rows."""
        batches = self.mix.jobs(rows, lambda row: self.data.pack[row].footage.name, sampler, seed, first)
        return map(distributed.local_batch, batches)

    @property
    def video_count(self) -> int:
        """The number of training and validation videos together."""
        return len(self.data.pack) + (0 if self.held is self.data else len(self.held.pack))

    def cautions(self) -> list[str]:
        """Name the classes that the split leaves unscored or unlearnt."""
        folds = self.partition.split.folds
        scored = [_classes_in(self.held, self.partition.counted(fold.val)) for fold in folds]
        unlearnt = set[str]().union(
            *(names - _classes_in(self.data, fold.train) for names, fold in zip(scored, folds, strict=True))
        )
        unscored = set(self.data.classes).difference(*scored)
        sentences = {
            "No validation video is of these classes, so they are not scored": unscored,
            "These classes lie in a single fold, which cannot learn them and so gets them wrong": unlearnt,
        }
        return [f"{sentence}: {self._list(names)}." for sentence, names in sentences.items() if names]

    def _list(self, names: set[str]) -> str:
        return format_list([name for name in self.data.classes if name in names], _CLASSES_NAMED)


def _classes_in(data: LabelledVideos, rows: list[int]) -> set[str]:
    if data.label_sets is None:
        return {data.classes[label] for label in np.flatnonzero(np.bincount(data.labels[rows]))}
    return {data.classes[label] for row in rows for label in data.label_sets[row]}


def check_labels(data: Dataset, val: Dataset | None, multi_label: bool) -> bool:
    """Check the labels before packing, which can take hours. Return whether each class is scored by itself."""
    used = select_splits(data, None, "train", "val")
    parts = [used] if val is None else [used, val]
    for part in parts:
        require_labels(part, multi_label)
        require_known_classes(part, used.classes)
    require_two_classes(used, multi_label)
    for part in parts:
        if several := multi_label_rows(part):
            first = part[several[0]]
            info(
                f"{format_count(len(several), part.noun)} with several labels, such as {first.id} "
                f"({', '.join(first.labels)}), will make this multi-label."
            )
            return True
    return multi_label


def prepare(pack: Pack, val: Pack | None, config: ClassifyTrainConfig, multi_label: bool, mix: Mix) -> ClassifierData:
    """Check the packed videos, and split them unless validation data is given."""
    listed, val_rows = assign_rows(pack.categorical("split"), pack.noun, val is not None, config.folds)
    if val is not None:
        pack = select_splits(pack, None, "train", "test")
        listed = rows_of(pack, None, "train")
    survey = Survey(pack, val, quick=True)
    if config.folds:
        survey.ranks[survey.ranks == SPLIT_RANKS["val"]] = SPLIT_RANKS["train"]
    findings = _check(pack, val, survey)
    val = pack.select(val_rows) if val_rows else val
    rows = distinct_rows(pack, np.sort(listed))
    pool = pack.select(rows)
    require_two_classes(pool, multi_label)
    inherited = inherited_footage(config.weights)
    trained = PackFingerprints(pool)

    data = held = LabelledVideos.of(pool, pool.classes, multi_label)
    if val is not None:
        val = val.select(distinct_rows(val, range(len(val))))
        held = LabelledVideos.of(val, pool.classes, multi_label).with_detected_groups()
        data = data.with_detected_groups()  # for calibration, and for what counts as unfamiliar
        split: Split[IndexArray] = Split([Fold(np.arange(len(pool)), np.arange(len(val)))], AS_GIVEN)
    else:
        found = groups_for_split(survey, rows, data.labels, config.folds)
        if found.note:
            info(found.note)
        data = held = replace(data, groups=found.groups)

        def make_split(seed: int) -> Split[IndexArray]:
            if config.folds:
                return cross_validation(data.labels, found.groups, config.folds, seed, found.copies)
            return hold_out(data.labels, found.groups, seed, found.copies)

        split = split_with_unseen(make_split, config.seed, trained, inherited)
    if config.reverse == "classes":
        data, held, split = _add_reversed(data, held, split)

    validated = trained if held.pack is pool else PackFingerprints(held.pack)

    def suspects(fold: Fold[list[int]]) -> Fold[list[int]]:
        forwards = fold.train if data.backwards_from is None else [row for row in fold.train if row in trained]
        return Fold(*trained.suspects(forwards, validated, fold.val))

    scored = held.pack.select(np.concatenate([fold.val for fold in split.folds]))
    partition = Partition.of(
        held.pack.name,
        split.map(np.ndarray.tolist),
        list(range(len(data.pack))) if len(split.folds) > 1 else [],
        Fold[Mapping[int, Fingerprint]](trained, validated),
        inherited,
        val,
        findings,
        suspects,
        example_noun(scored.select(scored.rows_containing("source", "#")).column("source")),
    )
    if not _classes_in(held, partition.leaks.counted):
        raise ReelwrightError(f"{held.pack.name}: no validation video has a label. Add videos, or give --val DATA.")
    return ClassifierData(data, held, partition, mix)


def _check(pack: Pack, val: Pack | None, survey: Survey) -> list[Problem]:
    findings = [*video_findings(survey), *label_findings(pack, val)]
    print_findings(findings)
    skipped = dict.fromkeys([*pack.skipped, *(val.skipped if val else ())])
    return [*skipped, *(problem for problem in findings if problem.severity == "warning")]


def _add_reversed(
    data: LabelledVideos, held: LabelledVideos, split: Split[IndexArray]
) -> tuple[LabelledVideos, LabelledVideos, Split[IndexArray]]:
    """Add every video backwards, on the side on which it lies."""
    folds = [Fold(np.r_[train, train + len(data.pack)], np.r_[val, val + len(held.pack)]) for train, val in split.folds]
    doubled = data.with_reversed()
    return doubled, doubled if held is data else held.with_reversed(), replace(split, folds=folds)
