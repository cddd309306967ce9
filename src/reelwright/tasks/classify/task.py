"""Defines classification as a task."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reelwright.config.data import PackSettings
from reelwright.io.errors import UsageError
from reelwright.tasks.base import SHARED_CONFIGS, Demo, Preview, Task
from reelwright.tasks.classify import config as configs

if TYPE_CHECKING:
    from torch import nn

    from reelwright.data.checks.findings import CheckReport
    from reelwright.data.sources.dataset import Dataset
    from reelwright.engine.evaluator import Evaluation
    from reelwright.engine.job import TrainingInputs
    from reelwright.io.files import WriteTarget
    from reelwright.runtime.hardware import Hardware
    from reelwright.runtime.selection import Selection
    from reelwright.runtime.video_scores import HeadlineMetric, ScoredVideo
    from reelwright.tasks.assistant import Assistant
    from reelwright.tasks.classify.model import ClassifierModel
    from reelwright.tasks.classify.training import ClassifierJob


class ClassifyTask(Task):
    name = "classify"
    configs = SHARED_CONFIGS | {
        "train": configs.ClassifyTrainConfig,
        "show": configs.ClassifyPreviewConfig,
        "predict": configs.ClassifyPredictConfig,
        "eval": configs.ClassifyEvalConfig,
        "features": configs.FeaturesConfig,
        "export": configs.ClassifyExportConfig,
        "review": configs.ClassifyReviewConfig,
    }
    demo = Demo("moving-shapes", "that move down, left, right or up")

    def training(self, inputs: TrainingInputs[Any]) -> ClassifierJob:
        from reelwright.tasks.classify.data import check_labels
        from reelwright.tasks.classify.network import ModelChoice
        from reelwright.tasks.classify.training import ClassifierJob

        multi_label = check_labels(inputs.data, inputs.val, inputs.config.multi_label)
        choice = ModelChoice.resolve(inputs)
        if not choice.solved:
            return ClassifierJob(inputs, choice, multi_label)
        from reelwright.tasks.classify.probing.job import ProbeJob

        return ProbeJob(inputs, choice, multi_label)

    def evaluate(self, model: Any, selection: Selection, config: Any, target: WriteTarget | None) -> Evaluation:
        from reelwright.tasks.classify.evaluating import evaluate

        return evaluate(model, selection, config, target)

    def model_class(self) -> type[ClassifierModel]:
        from reelwright.tasks.classify.model import ClassifierModel

        return ClassifierModel

    def headline_metric(self, record: Mapping[str, Any]) -> HeadlineMetric:
        from reelwright.tasks.classify.comparing import headline_metric

        return headline_metric(record)

    def scores_from_table(
        self, record: Mapping[str, Any], rows: Sequence[Mapping[str, str]], held: Sequence[str]
    ) -> list[ScoredVideo]:
        from reelwright.tasks.classify.comparing import scores_from_table

        return scores_from_table(record, rows, held)

    def load_published(self, name: str, hardware: Hardware) -> ClassifierModel:
        return self.model_class().published(self, name, hardware)

    def check(self, data: Dataset, val: Dataset | None, config: Any, ray: str | None) -> CheckReport:
        from reelwright.data.checks.labels import label_findings
        from reelwright.tasks.checking import check_packed

        report = check_packed(self.name, data, val, PackSettings(), ray, label_findings(data, val))
        return report if report.classes else replace(report, task=None)

    def preview(self, data: Dataset, config: Any, augment: bool) -> Preview:
        from reelwright.tasks.classify.preview import preview

        return preview(data, config, augment)

    def draw_demo(self, data: Path, unseen: Path) -> list[str | Path]:
        from reelwright.data.sources.moving_shapes import draw_moving_shapes

        draw_moving_shapes(data, videos_a_class=30, size=96)
        draw_moving_shapes(unseen, videos_a_class=1, size=96, seed=1)
        return [unseen]

    def assistant_class(self) -> type[Assistant]:
        from reelwright.tasks.classify.assistant import ClipAssistant

        return ClipAssistant

    def require_model(self, name: str) -> None:
        from reelwright.tasks.classify.models.catalogue import check_model_name

        check_model_name(name)

    def count_models(self) -> list[dict[str, Any]]:
        from reelwright.tasks.classify.models.catalogue import count_models

        return count_models()

    def create_model(self, name: str | None, options: Mapping[str, Any]) -> nn.Module:
        from reelwright.tasks.classify.models.catalogue import DEFAULT_FOR_STEPS, create_model

        name = name or DEFAULT_FOR_STEPS
        if "num_classes" not in options or options.keys() - {"num_classes", "pretrained", "weights"}:
            raise UsageError(f"{name} is a classifier. Give num_classes, and no context, horizon or channels.")
        return create_model(name, **options)


TASK = ClassifyTask()
