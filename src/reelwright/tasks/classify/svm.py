"""Scores a model's features by a linear SVM, as M-PACT does. The data's classes need not be the model's."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from reelwright.data.checks.findings import print_findings, video_findings
from reelwright.data.checks.groups import IndexArray
from reelwright.data.checks.overlap import find_overlaps, pack_fingerprints
from reelwright.data.checks.survey import Survey
from reelwright.data.packs.reader import Pack
from reelwright.data.packs.surveys import cached_survey
from reelwright.data.splits.grouping import groups_for_split
from reelwright.data.splits.split import Fold, distinct_rows, named_split, rows_of
from reelwright.data.splits.stratified import cross_validation
from reelwright.engine.evaluator import Evaluation, Evaluator
from reelwright.io.errors import UsageError
from reelwright.io.files import WriteTarget
from reelwright.io.progress import format_count, warn
from reelwright.media.fingerprint import Fingerprint
from reelwright.runtime.leaks import LeakFilter, official_benchmark
from reelwright.runtime.seen_footage import SeenFootage
from reelwright.runtime.selection import Selection, require_unseen
from reelwright.tasks.classify.config import ClassifyEvalConfig
from reelwright.tasks.classify.features import collect_features, feature_map
from reelwright.tasks.classify.labels import LabelledVideos, require_labels, require_single_labels, require_two_classes
from reelwright.tasks.classify.model import ClassifierModel
from reelwright.tasks.classify.pooling import Probabilities
from reelwright.tasks.classify.scorer import ClassScorer, VideoResult

_FOLDS = 5


def evaluate_by_svm(
    model: ClassifierModel, selection: Selection, config: ClassifyEvalConfig, target: WriteTarget | None
) -> Evaluation:
    model.clip_spec("the SVM")
    source = selection.source
    split = selection.split
    if split == "train":
        raise UsageError(
            "The SVM is fitted on the train split, so that cannot be scored. Give --split val, test or all."
        )
    if split != "all" and rows_of(source, "val", "test") and rows_of(source, "train", None):
        named, run_split = named_split(source, split)
        split = run_split or named[0].split
        source = source.select(rows_of(source, "train", None, split))
    require_labels(source, multi_label=False)
    require_single_labels(source, "the SVM gives one a video")
    require_two_classes(source)
    pack = cached_survey(source, model.spec.pack, config.skip_bad)
    pack = pack.select(distinct_rows(pack, range(len(pack))))
    survey = Survey(pack)
    print_findings(video_findings(survey))
    data = LabelledVideos.of(pack, pack.classes).with_detected_groups(survey)
    seen_footage = selection.history
    fingerprints = pack_fingerprints(pack)
    folds, method = _folds(data, survey, fingerprints, seen_footage, split)
    leaks_by_fold = [
        LeakFilter.of(
            {row: fingerprints[row] for row in fold.val.tolist()},
            [*seen_footage.trained, *(fingerprints[row] for row in fold.train)],  # the SVM trains on the latter
        )
        for fold in folds
    ]
    leaks = replace(LeakFilter.joined(leaks_by_fold), keeps_seen=split == "all")
    if len(folds) == 1:
        leaks = replace(leaks, benchmark=official_benchmark(pack.select(leaks.items)))
    require_unseen(pack.name, leaks)

    def infer(rows: list[int]) -> list[VideoResult]:
        with feature_map(model, source, pack, config.layer, "video").running() as videos:
            vectors = normalize(collect_features(videos, pack, skip_bad=False)[0].features)
        found: dict[int, Probabilities] = {}
        for fold in folds:
            found |= dict(zip(fold.val.tolist(), _fit_and_predict(vectors, data, fold), strict=True))
        return [VideoResult(found[row], 0, 0) for row in rows]

    scorer = ClassScorer(data, f"by a linear SVM {method}")
    return Evaluator("classify", scorer, leaks, pack.skipped).run(infer, target)


def _folds(
    data: LabelledVideos, survey: Survey, fingerprints: list[Fingerprint], seen_footage: SeenFootage, split: str | None
) -> tuple[list[Fold[IndexArray]], str]:
    """Return the data's own splits, or else the run's, or else cross-validation by group, with words that say so."""
    pack = data.pack
    seen = find_overlaps(fingerprints, seen_footage.trained)
    unseen = [
        row
        for row, fingerprint in enumerate(fingerprints)
        if row not in seen and (split is None or seen_footage.used_as(split, fingerprint))
    ]
    for train, val in (
        (rows_of(pack, "train", None), rows_of(pack, "val", "test")),
        (list(seen), unseen),
    ):
        if train and val and split != "all":
            require_two_classes(pack.select(train))
            return [Fold(np.array(train), np.array(val))], f"fitted on {format_count(len(train), 'training video')}"
    if split not in (None, "all"):
        raise UsageError(f"{pack.name}: does not have both a train and a {split} split. Leave --split out.")
    return _cross_validation(pack, survey, data.labels)


def _cross_validation(pack: Pack, survey: Survey, labels: IndexArray) -> tuple[list[Fold[IndexArray]], str]:
    found = groups_for_split(survey, range(len(pack)), labels, None)
    groups = len(np.unique(found.groups))
    count = min(_FOLDS, groups if groups > 1 else int(np.bincount(labels).max()))
    split = cross_validation(labels, found.groups, max(2, count), 0, found.copies)
    if split.by_order:
        warn(str(split.warning(pack.noun)))
    return split.folds, f"over {len(split.folds)} folds" + ("" if split.by_order else f", {split.method}")


def _fit_and_predict(vectors: NDArray[np.float32], data: LabelledVideos, fold: Fold[IndexArray]) -> Probabilities:
    """Fit the SVM, and return a softmax of its validation margins. That ranks the classes, and is not calibrated."""
    margins = np.full((len(fold.val), len(data.classes)), -np.inf)
    known = np.unique(data.labels[fold.train])
    if len(known) == 1:
        margins[:, known] = 0
    else:
        svm = LinearSVC(random_state=0).fit(vectors[fold.train], data.labels[fold.train])
        found = svm.decision_function(vectors[fold.val])
        margins[:, known] = np.stack([-found, found], 1) if found.ndim == 1 else found
    return np.asarray(softmax(margins, axis=1))
