"""Defines video object segmentation as a task."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reelwright.config.data import DataNeeds, PackSettings
from reelwright.config.review import ReviewConfig
from reelwright.config.types import SizeLike
from reelwright.io.errors import ReelwrightError
from reelwright.tasks.base import SHARED_CONFIGS, Demo, Preview, Task
from reelwright.tasks.segment import config as configs

if TYPE_CHECKING:
    from reelwright.data.sources.dataset import Dataset
    from reelwright.engine.evaluator import Evaluation
    from reelwright.engine.job import TrainingInputs
    from reelwright.io.files import WriteTarget
    from reelwright.runtime.hardware import Hardware
    from reelwright.runtime.selection import Selection
    from reelwright.runtime.video_scores import HeadlineMetric, ScoredVideo
    from reelwright.tasks.assistant import Assistant
    from reelwright.tasks.segment.model import SegmentModel
    from reelwright.tasks.segment.training import SegmentJob
    from reelwright.tasks.trained_model import TrainedModel


class SegmentTask(Task):
    name = "segment"
    configs = SHARED_CONFIGS | {
        "train": configs.SegmentTrainConfig,
        "show": configs.SegmentPreviewConfig,
        "predict": configs.SegmentPredictConfig,
        "eval": configs.SegmentEvalConfig,
        "review": ReviewConfig,
    }
    needs = DataNeeds(masks="required")
    demo = Demo("shapes-with-masks", "with their masks")

    def training(self, inputs: TrainingInputs[Any]) -> SegmentJob:
        from reelwright.tasks.segment.training import SegmentJob

        return SegmentJob(inputs)

    def evaluate(self, model: Any, selection: Selection, config: Any, target: WriteTarget | None) -> Evaluation:
        from reelwright.runtime.distributed import run_on_rank0
        from reelwright.tasks.segment.evaluating import evaluate
        from reelwright.tasks.segment.mask_folder import evaluate_masks

        if isinstance(model, self.model_class()):
            return evaluate(model, selection, config, target)
        return run_on_rank0(lambda: evaluate_masks(Path(model.name), selection, config, target))

    def model_class(self) -> type[SegmentModel]:
        from reelwright.tasks.segment.model import SegmentModel

        return SegmentModel

    def headline_metric(self, record: Mapping[str, Any]) -> HeadlineMetric:
        from reelwright.tasks.segment.comparing import headline_metric

        return headline_metric(record)

    def scores_from_table(
        self, record: Mapping[str, Any], rows: Sequence[Mapping[str, str]], held: Sequence[str]
    ) -> list[ScoredVideo]:
        from reelwright.tasks.segment.comparing import scores_from_table

        return scores_from_table(rows)

    def load_published(self, name: str, hardware: Hardware) -> TrainedModel[Any] | None:
        from reelwright.tasks.segment.model import load_published

        return load_published(self, name, hardware)

    def suits(self, data: Dataset, options: Mapping[str, Any]) -> bool:
        return data.has_masks()

    def require_data(self, data: Dataset) -> None:
        from reelwright.data.sources.annotated.layouts import MASK_LAYOUTS_HELP

        if not data.has_masks():
            raise ReelwrightError(f"{data.name}: has no masks, which the task segment needs. {MASK_LAYOUTS_HELP}")

    def pack_settings(self, data: Dataset, size: SizeLike | None, lossless: bool) -> PackSettings:
        return replace(PackSettings.for_masks(size), lossless=lossless)

    def preview(self, data: Dataset, config: Any, augment: bool) -> Preview:
        from reelwright.tasks.segment.preview import preview

        return preview(data, config, augment)

    def draw_demo(self, data: Path, unseen: Path) -> list[str | Path]:
        from reelwright.data.sources.moving_shapes import draw_annotated_shapes

        draw_annotated_shapes(data)
        draw_annotated_shapes(unseen, videos=1, seed=1)
        video = min(unseen.glob("*.mp4"))
        return [video, "--mask", video.with_suffix("") / "00000.png", "--out", "masks"]

    def assistant_class(self) -> type[Assistant]:
        from reelwright.tasks.segment.assistant import ObjectAssistant

        return ObjectAssistant

    def require_model(self, name: str) -> None:
        from reelwright.tasks.segment.models.catalogue import find_segmenter

        find_segmenter(name)

    def count_models(self) -> list[dict[str, Any]]:
        import torch

        from reelwright.tasks.segment.models.catalogue import SEGMENTER_NAMES, rebuilt_segmenter

        with torch.device("meta"):
            return [{"name": name, "network": rebuilt_segmenter(name), "pretrained": True} for name in SEGMENTER_NAMES]


TASK = SegmentTask()
