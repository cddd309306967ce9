"""Scores a classifier on labelled data."""

from contextlib import closing

import torch
from torch import Tensor

from reelwright.data.checks.overlap import pack_fingerprints
from reelwright.data.loader.clips import ClipKey
from reelwright.data.loader.preprocessing import Preprocessing
from reelwright.data.packs.reader import Pack
from reelwright.data.sources.dataset import Dataset
from reelwright.data.sources.spelling import match_spelling, unify_label_spellings
from reelwright.engine.evaluator import Evaluation, Evaluator
from reelwright.io.errors import UsageError
from reelwright.io.files import WriteTarget
from reelwright.io.progress import format_list, info
from reelwright.runtime import distributed
from reelwright.runtime.inference import run_inference
from reelwright.runtime.selection import Selection
from reelwright.tasks.classify.config import ClassifyEvalConfig
from reelwright.tasks.classify.labels import (
    LabelledVideos,
    require_known_classes,
    require_labels,
    require_single_labels,
)
from reelwright.tasks.classify.merged_classes import MergedClasses
from reelwright.tasks.classify.model import ClassifierModel
from reelwright.tasks.classify.models.base import ZeroShotClassifier
from reelwright.tasks.classify.phrases import phrases_of_labels
from reelwright.tasks.classify.pooling import Pooling
from reelwright.tasks.classify.predicting import view_logits
from reelwright.tasks.classify.scorer import ClassScorer, VideoResult, pool_logits
from reelwright.tasks.classify.svm import evaluate_by_svm
from reelwright.tasks.classify.video_views import jobs_for_rows

_CLASSES_NAMED = 10


def evaluate(
    model: ClassifierModel, selection: Selection, config: ClassifyEvalConfig, target: WriteTarget | None
) -> Evaluation:
    if config.method == "svm":
        return distributed.run_on_rank0(lambda: evaluate_by_svm(model, selection, config, target))
    if isinstance(model.module, ZeroShotClassifier):
        model = _with_phrases(model, selection.source)
    model.require_classes()
    settings = model.record.settings
    reversible = settings.get("reverse") == "classes"
    merged = MergedClasses(model.name, model.classes[: len(model.classes) // 2] if reversible else model.classes)
    selection = Selection(unify_label_spellings(selection.source, merged.names), selection.split, selection.history)
    require_labels(selection.data, model.multi_label)
    require_known_classes(selection.data, merged.names)
    if not model.multi_label:
        require_single_labels(selection.data, "this model gives one a video")
    spec = model.spec
    from_originals = isinstance(spec, Preprocessing) and bool(spec.resample)
    pack = distributed.run_rank0_first(lambda: model.pack(selection, config.skip_bad, pictures=not from_originals))
    data = LabelledVideos.of(pack, merged.names, model.multi_label).with_detected_groups()
    data = data.with_reversed() if reversible else data
    pooling = Pooling.of(spec, data.classes, model.multi_label, settings.get("background"), settings.get("pool"))

    def infer(rows: list[int]) -> list[VideoResult]:
        if from_originals:
            logits, keys = _infer_from_originals(model, selection.data, data.pack, rows)
            return list(pool_logits(merged.logits(logits, model.multi_label), keys, data, pooling).values())
        keys = spec.view_keys(data.pack, rows)
        loader = spec.loader(data.pack, spec.batch_size, model.hardware.workers, backwards_from=data.backwards_from)
        with closing(loader), model.explaining_failures():
            logits = run_inference(model.logits, loader, keys, model.hardware, "Scoring")
        return list(pool_logits(merged.logits(logits, model.multi_label), keys, data, pooling).values())

    leaks = selection.screen(dict(enumerate(pack_fingerprints(data.pack))))
    return Evaluator("classify", ClassScorer(data, spec.protocol), leaks, pack.skipped).run(infer, target)


def _with_phrases(model: ClassifierModel, data: Dataset) -> ClassifierModel:
    """Return a zero-shot model with a phrase for each label. Unless it has classes, the labels are the phrases."""
    if model.classes:
        if unknown := [repr(name) for name in data.classes if match_spelling(name, model.classes) not in model.classes]:
            raise UsageError(
                f"{data.name}: has labels that --classes lacks: {format_list(unknown, _CLASSES_NAMED)}. "
                "Give each as LABEL=PHRASE, or leave out --classes to take the labels for the phrases."
            )
        return model
    if not data.classes:
        require_labels(data, multi_label=False)
    phrases = phrases_of_labels(data.name, data.classes)
    shown = format_list(list(map(repr, phrases.values())), _CLASSES_NAMED)
    info(f"The labels give the phrases {shown}. --classes LABEL=PHRASE,... gives others.")
    return model.with_classes(phrases)


def _infer_from_originals(
    model: ClassifierModel, data: Dataset, pack: Pack, rows: list[int]
) -> tuple[Tensor, list[ClipKey]]:
    """Score these rows of the data's pack as `predict` would, since published weights notice a pack's scaling."""
    videos = distributed.gather_shards(view_logits(model, jobs_for_rows(model, data, pack, distributed.shard(rows))))
    keys = [ClipKey(row, None, view) for row, views in zip(rows, videos, strict=True) for view in range(len(views))]
    return torch.cat(videos), keys
