"""Scores a model's features by a linear SVM, as M-PACT does. The data's classes need not be the model's."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from reelwright.data.checks.findings import tell, video_findings
from reelwright.data.checks.groups import Rows
from reelwright.data.checks.overlap import find_overlaps, pack_fingerprints
from reelwright.data.checks.survey import Survey
from reelwright.data.packs.cache import cached_pack
from reelwright.data.packs.reader import Pack
from reelwright.data.sources.dataset import Dataset
from reelwright.data.splits.grouping import grouping
from reelwright.data.splits.stratified import Fold, cross_validation
from reelwright.engine.leaks import LeakFilter, official_benchmark
from reelwright.engine.selection import history_for_scoring, named_split, require_unseen
from reelwright.io.errors import UsageError
from reelwright.io.outputs import OutputFile
from reelwright.io.progress import count_text, warn
from reelwright.media.fingerprint import Fingerprint
from reelwright.runtime.seen_footage import SeenFootage
from reelwright.tasks.classify.data import require_two_classes, rows_of
from reelwright.tasks.classify.evaluating import Evaluation, concluded
from reelwright.tasks.classify.features import features_of
from reelwright.tasks.classify.labels import LabelledVideos, distinct_rows, require_labels, require_single_labels
from reelwright.tasks.classify.loss import Judged, Probabilities
from reelwright.tasks.classify.trained import Trained

_FOLDS = 5


def evaluate_by_svm(
    model: Trained, source: Dataset, split: str | None, layer: str | None, skip_bad: bool, target: OutputFile | None
) -> Evaluation:
    if split == "train":
        raise UsageError(
            "The SVM is fitted on the train split, so that cannot be scored. Give --split val, test or all."
        )
    if split != "all" and rows_of(source, "val", "test") and rows_of(source, "train", None):
        named, of_the_run = named_split(source, split)
        split = of_the_run or named[0].split
        source = source.select(rows_of(source, "train", None, split))
    require_labels(source, multi_label=False)
    require_single_labels(source, "the SVM gives one a video")
    require_two_classes(source)
    pack = cached_pack(source, model.reading.pack, skip_bad)
    pack = pack.select(distinct_rows(pack, range(len(pack))))
    survey = Survey(pack)
    tell(video_findings(survey))
    data = LabelledVideos.of(pack, pack.classes).with_found_groups(survey)
    history = history_for_scoring(model.folder, split)
    fingerprints = pack_fingerprints(pack)
    folds, how = _folds(data, survey, fingerprints, history, split)
    screening = _screened(folds, fingerprints, history)
    screening = replace(screening, keeps_seen=split == "all")
    if len(folds) == 1:
        screening = replace(screening, benchmark=official_benchmark(pack.select(screening.items)))
    require_unseen(pack.name, screening)
    folds = [Fold(fold.train, np.array(val)) for fold in folds if (val := list(filter(screening.is_run, fold.val)))]
    rows = np.concatenate([fold.val for fold in folds])
    vectors = features_of(model, pack, layer, "video").features
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
    probabilities = np.concatenate([_fitted_and_applied(vectors, data, fold) for fold in folds])[np.argsort(rows)]
    no_clips = np.zeros(len(rows), np.int64)
    return concluded(Judged(probabilities, no_clips, no_clips), data, screening, f"by a linear SVM {how}", target)


def _screened(folds: list[Fold], fingerprints: list[Fingerprint], history: SeenFootage) -> LeakFilter[int]:
    """What the SVM is fitted on has been trained on too."""
    each = [
        LeakFilter.of(
            {row: fingerprints[row] for row in fold.val.tolist()},
            [*history.trained, *(fingerprints[row] for row in fold.train)],
        )
        for fold in folds
    ]
    return LeakFilter.joined(each)


def _folds(
    data: LabelledVideos, survey: Survey, fingerprints: list[Fingerprint], history: SeenFootage, split: str | None
) -> tuple[list[Fold], str]:
    """The data's own splits, or else the run's, or else cross-validation by group."""
    pack = data.pack
    seen = find_overlaps(fingerprints, history.trained)
    unseen = [
        row
        for row, one in enumerate(fingerprints)
        if row not in seen and (split is None or history.used_as(split, one))
    ]
    for train, val in (
        (rows_of(pack, "train", None), rows_of(pack, "val", "test")),
        (list(seen), unseen),
    ):
        if train and val and split != "all":
            require_two_classes(pack.select(train))
            return [Fold(np.array(train), np.array(val))], f"fitted on {count_text(len(train), 'training video')}"
    if split not in (None, "all"):
        raise UsageError(f"{pack.name}: does not have both a train and a {split} split. Leave --split out.")
    return _cross_validation(pack, survey, data.labels)


def _cross_validation(pack: Pack, survey: Survey, labels: Rows) -> tuple[list[Fold], str]:
    found = grouping(survey, range(len(pack)), labels, None)
    count = min(_FOLDS, groups if (groups := len(np.unique(found.groups))) > 1 else int(np.bincount(labels).max()))
    split = cross_validation(labels, found.groups, max(2, count), 0, found.copies)
    if split.by_order:
        warn(f"the data was split {split.method}.{split.cost(pack.noun)}")
    return split.folds, f"over {len(split.folds)} folds" + ("" if split.by_order else f", {split.method}")


def _fitted_and_applied(vectors: NDArray[np.float32], data: LabelledVideos, fold: Fold) -> Probabilities:
    """A softmax of its margins ranks the classes as it does, and is not calibrated."""
    from sklearn.svm import LinearSVC  # slow to import, and wanted only here

    margins, known = np.full((len(fold.val), len(data.classes)), -np.inf), np.unique(data.labels[fold.train])
    if len(known) == 1:
        margins[:, known] = 0
    else:
        found = (
            LinearSVC(random_state=0)
            .fit(vectors[fold.train], data.labels[fold.train])
            .decision_function(vectors[fold.val])
        )
        margins[:, known] = np.stack([-found, found], 1) if found.ndim == 1 else found
    return np.asarray(softmax(margins, axis=1))
