"""Which videos a run trains on, and which it is scored on."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from reelwright.config.train_settings import TrainSettings
from reelwright.data.checks.findings import by_kind, tell, video_findings
from reelwright.data.checks.groups import Rows
from reelwright.data.checks.labels import label_findings
from reelwright.data.checks.overlap import pack_fingerprints
from reelwright.data.checks.survey import Survey
from reelwright.data.loader.mixing import Job, JobsOf, Mix
from reelwright.data.packs.reader import Pack
from reelwright.data.sources.dataset import Dataset
from reelwright.data.splits.grouping import grouping
from reelwright.data.splits.stratified import Fold, Split, cross_validation, hold_out
from reelwright.engine.init_weights import inherited_footage
from reelwright.engine.leaks import LeakFilter, screen_validation
from reelwright.engine.unseen import unseen_split
from reelwright.io.errors import Problem, ReelwrightError
from reelwright.io.progress import count_text, say
from reelwright.media.fingerprint import Fingerprint
from reelwright.runtime.seen_footage import SeenFootage
from reelwright.tasks.classify.labels import LabelledVideos, distinct_rows

_CLASSES_NAMED = 20


@dataclass(frozen=True)
class Partition:
    data: LabelledVideos
    held: LabelledVideos
    """Where the validation rows lie: `data` itself, unless a validation set was given."""
    split: Split
    """Its validation rows are those that the model is run on. `screening` tells which of them count."""
    findings: list[Problem]
    """The warnings of the check."""
    screening: LeakFilter[int] = field(default_factory=lambda: LeakFilter([]))
    history: SeenFootage = field(default_factory=SeenFootage)
    mix: Mix = field(default_factory=Mix)

    def jobs(self, rows: Rows, jobs_of: JobsOf[Job], seed: int, first: int) -> Iterator[Job]:
        """Training batches of these rows."""
        return self.mix.jobs(rows.tolist(), lambda row: self.data.pack[row].video_source.name, jobs_of, seed, first)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.data.classes

    @property
    def multi_label(self) -> bool:
        return self.data.several is not None

    def screened(self, inherited: Sequence[Fingerprint]) -> "Partition":
        """Without the validation videos that are copies of training videos, or of what the first weights saw."""
        learnt = pack_fingerprints(self.data.pack)
        held = learnt if self.held is self.data else pack_fingerprints(self.held.pack)
        forwards = self.data.backwards_from or len(learnt)

        def trained_in(fold: Fold) -> list[Fingerprint]:
            return [learnt[row] for row in fold.train.tolist() if row < forwards]

        sides = [(trained_in(fold), {row: held[row] for row in fold.val.tolist()}) for fold in self.split.folds]
        given = None if self.held is self.data else self.held.pack
        screening = screen_validation(self.held.pack.name, sides, inherited, given)
        folds = [Fold(fold.train, _among(fold.val, screening.is_run)) for fold in self.split.folds]
        final = self.fits["final"]
        history = SeenFootage.of(trained_in(final), [held[row] for row in final.val.tolist()], inherited)
        return replace(self, split=replace(self.split, folds=folds), screening=screening, history=history)

    def counted(self, rows: Rows) -> Rows:
        return _among(rows, self.screening.counts)

    def with_reversed(self) -> "Partition":
        """A video played backwards lies where it does."""
        trained, held = len(self.data.pack), len(self.held.pack)
        folds = [
            Fold(np.r_[fold.train, fold.train + trained], np.r_[fold.val, fold.val + held]) for fold in self.split.folds
        ]
        data = self.data.with_reversed()
        held_data = data if self.held is self.data else self.held.with_reversed()
        return replace(self, data=data, held=held_data, split=replace(self.split, folds=folds))

    @property
    def fits(self) -> dict[str, Fold]:
        """By name. The last one gives the model that is kept."""
        if len(self.split.folds) == 1:
            return {"final": self.split.folds[0]}
        everything = Fold(np.arange(len(self.data.labels)), np.empty(0, np.int64))
        return {f"fold {n}": fold for n, fold in enumerate(self.split.folds, 1)} | {"final": everything}

    def digest(self) -> str:
        """Of the videos' contents, their labels and their places in the split."""
        parts = [
            (part.pack.column("source_digest"), part.several or part.labels.tolist()) for part in (self.data, self.held)
        ]
        folds = [(fold.train.tolist(), fold.val.tolist()) for fold in self.split.folds]
        return hashlib.sha256(json.dumps([self.classes, parts, folds]).encode()).hexdigest()


def _among(rows: Rows, keep: Callable[[int], bool]) -> Rows:
    return np.array(list(filter(keep, rows.tolist())), np.int64)


def rows_of(data: Dataset, *splits: str | None) -> list[int]:
    return [row for row, split in enumerate(data.column("split")) if split in splits]


def require_two_classes(data: Dataset, multi_label: bool = False) -> None:
    """Where a video may have no label, that counts as a class."""
    if len(data.classes) + (multi_label and not all(data.column("labels"))) < 2:
        has = f"only the class {data.classes[0]!r}" if data.classes else "no videos"
        raise ReelwrightError(
            f"{data.name}: has {has} to train on, and a classifier needs two classes or more. "
            "Give the folder that holds the class folders, or add videos of another class."
        )


def partition(pack: Pack, val: Pack | None, settings: TrainSettings, multi_label: bool) -> Partition:
    if tests := rows_of(pack, "test"):
        say(f"The test split, {count_text(len(tests), pack.noun)}, is left for `reelwright eval`.")
    if (unplaced := rows_of(pack, None)) and len(unplaced) < len(pack):
        say(f"{count_text(len(unplaced), pack.noun)} with no split will count as training data.")
    if val is not None and rows_of(pack, "val"):
        say("--val is used in place of the data's own val split.")
        pack = pack.select(rows_of(pack, None, "train", "test"))
    survey = Survey(pack, val, quick=True)
    if settings.folds and rows_of(pack, "val"):
        say("The folds are made from the train and val splits together.")
        survey.splits = ["train" if split == "val" else split for split in survey.splits]
    findings = [*video_findings(survey), *label_findings(pack, val)]
    tell(findings)
    if val is None and not settings.folds and (own_val := rows_of(pack, "val")):
        val = pack.select(own_val)
    rows = distinct_rows(pack, rows_of(pack, None, "train", *(["val"] if settings.folds else [])))
    pool = pack.select(rows)
    require_two_classes(pool, multi_label)
    classes = pool.classes
    inherited = inherited_footage(settings.weights)
    data = held = LabelledVideos.of(pool, classes, multi_label)
    if val is not None:
        held = LabelledVideos.of(
            val.select(distinct_rows(val, range(len(val)))), classes, multi_label
        ).with_found_groups()
        split = Split([Fold(np.arange(len(pool)), np.arange(len(held.labels)))], "as it was given")
    else:
        found = grouping(survey, rows, data.labels, settings.folds)
        if found.note:
            say(found.note)
        data = held = replace(data, groups=found.groups)
        if settings.folds:
            split = cross_validation(data.labels, found.groups, settings.folds, settings.seed, found.copies)
        else:
            draw = partial(hold_out, data.labels, found.groups, copies=found.copies)
            split = unseen_split(pool, draw, settings.seed, inherited)
    warnings = [problem for problem in findings if problem.severity == "warning"]
    parts = Partition(data, held, split, warnings)
    parts = parts.with_reversed() if settings.reverse == "classes" else parts
    parts = parts.screened(inherited)
    if not any(any(parts.held.label_names(parts.counted(fold.val))) for fold in parts.split.folds):
        raise ReelwrightError(f"{held.pack.name}: no validation video has a label. Add videos, or give --val DATA.")
    return parts


def leakage_warnings(findings: list[Problem]) -> list[str]:
    """The findings that must stand beside a score, as leaving videos out cannot mend them."""
    titles = {"shared-scene": "Shared scene", "shortcut": "Shortcut"}
    cautions = []
    for first, *others in by_kind(problem for problem in findings if problem.code in titles):
        more = f", and {len(others):,} more like it" if others else ""
        cautions.append(f"{titles[first.code]}: {first.message}{more}. So the score may flatter.")
    return cautions


def split_cautions(parts: Partition) -> list[str]:
    data = parts.data
    split = parts.split

    def classes_in(part: LabelledVideos, rows: Rows) -> set[str]:
        return {name for names in part.label_names(rows) for name in names}

    def listed(names: set[str]) -> str:
        ordered = [name for name in data.classes if name in names]
        return ", ".join(ordered[:_CLASSES_NAMED]) + (
            f" and {more:,} more" if (more := len(ordered[_CLASSES_NAMED:])) else ""
        )

    remedy = " --val DATA makes the split yours." if split.left_out else ""
    cautions = [f"The data was split {split.method}.{split.cost(data.pack.noun)}{remedy}"] if split.by_order else []
    scored = [classes_in(parts.held, parts.counted(fold.val)) for fold in split.folds]
    if unscored := set(data.classes).difference(*scored):
        cautions.append(f"No validation video is of these classes, so they are not scored: {listed(unscored)}.")
    if unseen := {n for own, fold in zip(scored, split.folds, strict=True) for n in own - classes_in(data, fold.train)}:
        cautions.append(
            f"These classes lie in a single fold, which cannot learn them and so gets them wrong: {listed(unseen)}."
        )
    return cautions
