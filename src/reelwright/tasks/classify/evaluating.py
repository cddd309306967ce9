"""Scores a classifier on labelled data."""

from contextlib import closing

from reelwright.data.checks.overlap import pack_fingerprints
from reelwright.data.sources.spelling import unify_label_spellings
from reelwright.engine.evaluator import Evaluation, Evaluator
from reelwright.io.files import WriteTarget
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
from reelwright.tasks.classify.pooling import Pooling
from reelwright.tasks.classify.scorer import ClassScorer, VideoResult, pool_logits
from reelwright.tasks.classify.svm import evaluate_by_svm


def evaluate(
    model: ClassifierModel, selection: Selection, config: ClassifyEvalConfig, target: WriteTarget | None
) -> Evaluation:
    if config.method == "svm":
        return distributed.run_on_rank0(lambda: evaluate_by_svm(model, selection, config, target))
    model.require_classes()
    settings = model.record.settings
    reversible = settings.get("reverse") == "classes"
    merged = MergedClasses(model.name, model.classes[: len(model.classes) // 2] if reversible else model.classes)
    selection = Selection(unify_label_spellings(selection.source, merged.names), selection.split, selection.history)
    require_labels(selection.data, model.multi_label)
    require_known_classes(selection.data, merged.names)
    if not model.multi_label:
        require_single_labels(selection.data, "this model gives one a video")
    pack = distributed.run_rank0_first(lambda: model.pack(selection, config.skip_bad))
    data = LabelledVideos.of(pack, merged.names, model.multi_label).with_detected_groups()
    data = data.with_reversed() if reversible else data
    spec = model.spec
    pooling = Pooling.of(spec, data.classes, model.multi_label, settings.get("background"), settings.get("pool"))

    def infer(rows: list[int]) -> list[VideoResult]:
        keys = spec.view_keys(data.pack, rows)
        loader = spec.loader(data.pack, spec.batch_size, model.hardware.workers, backwards_from=data.backwards_from)
        with closing(loader), model.explaining_failures():
            logits = run_inference(model.logits, loader, keys, model.hardware, "Scoring")
        return list(pool_logits(merged.logits(logits, model.multi_label), keys, data, pooling).values())

    leaks = selection.screen(dict(enumerate(pack_fingerprints(data.pack))))
    return Evaluator("classify", ClassScorer(data, spec.protocol), leaks, pack.skipped).run(infer, target)
