"""Defines finding events as a task."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reelwright.config.data import DataNeeds, PackSettings
from reelwright.config.types import SizeLike
from reelwright.io.errors import UsageError
from reelwright.io.progress import info
from reelwright.tasks.base import SHARED_CONFIGS, Demo, Preview, Task
from reelwright.tasks.events import config as configs

if TYPE_CHECKING:
    from torch import nn

    from reelwright.data.checks.findings import CheckReport
    from reelwright.data.sources.dataset import Dataset
    from reelwright.engine.evaluator import Evaluation
    from reelwright.engine.job import TrainingInputs
    from reelwright.io.files import WriteTarget
    from reelwright.runtime.selection import Selection
    from reelwright.runtime.video_scores import HeadlineMetric
    from reelwright.tasks.assistant import Assistant
    from reelwright.tasks.events.model import EventsModel
    from reelwright.tasks.events.training import EventsJob


class EventsTask(Task):
    name = "events"
    configs = SHARED_CONFIGS | {
        "train": configs.EventsTrainConfig,
        "predict": configs.EventsPredictConfig,
        "eval": configs.EventsEvalConfig,
        "review": configs.EventsReviewConfig,
    }
    needs = DataNeeds(masks="ignored", events=True)
    demo = Demo("recordings-of-shapes", "that walk, spin and shake, in rain and lightning,", "events.csv", minutes=2)

    def training(self, inputs: TrainingInputs[Any]) -> EventsJob:
        from reelwright.tasks.events.training import EventsJob

        return EventsJob(inputs)

    def evaluate(self, model: Any, selection: Selection, config: Any, target: WriteTarget | None) -> Evaluation:
        from reelwright.tasks.events.evaluating import evaluate

        return evaluate(model, selection, config, target)

    def model_class(self) -> type[EventsModel]:
        from reelwright.tasks.events.model import EventsModel

        return EventsModel

    def headline_metric(self, record: Mapping[str, Any]) -> HeadlineMetric:
        from reelwright.tasks.events.comparing import headline_metric

        return headline_metric(record)

    def is_implied(self, options: Mapping[str, Any], data: object) -> bool:
        return bool(options.get("causal") or options.get("step"))

    def suits(self, data: Dataset, options: Mapping[str, Any]) -> bool:
        """An annotation tool's export does, unless an option is given that only its clips could be meant for."""
        from reelwright.data.annotations.opening import is_annotation_export

        own = {name for config in self.configs.values() for name in config.options()}
        given = {name for name, value in options.items() if value is not None}
        return given <= own and options.get("model") in (None, configs.MODEL) and is_annotation_export(data)

    def pack_settings(self, data: Dataset, size: SizeLike | None, lossless: bool) -> PackSettings:
        info(f"{data.name}: its pack holds the intervals as clips, to classify. To find events, train on the list.")
        return super().pack_settings(data, size, lossless)

    def check(self, data: Dataset, val: Dataset | None, config: Any, ray: str | None) -> CheckReport:
        from reelwright.tasks.events.check import check

        return check(data, val, config, ray)

    def preview(self, data: Dataset, config: Any, augment: bool) -> Preview:
        from reelwright.tasks.events.preview import preview

        return preview(data)

    def draw_demo(self, data: Path, unseen: Path) -> list[str | Path]:
        from reelwright.data.sources.drawn_events import draw_event_recordings

        draw_event_recordings(data, recordings=6, seconds=24)
        draw_event_recordings(unseen, recordings=1, seconds=30, seed=1)
        return [unseen / "recording1.mp4", "--out", "found"]

    def assistant_class(self) -> type[Assistant]:
        from reelwright.tasks.events.assistant import EventAssistant

        return EventAssistant

    def require_model(self, name: str) -> None:
        if name != configs.MODEL:
            raise UsageError(f"--model is {name!r}, and events are found by {configs.MODEL}. Leave out --model.")

    def count_models(self) -> list[dict[str, Any]]:
        from reelwright.encoders.features.catalogue import EncoderSet, describe
        from reelwright.tasks.events.classes import EventClasses
        from reelwright.tasks.events.network import TEMPORAL, TIERS, EventNetwork

        classes = EventClasses(("a", "b"), ("a", "b"))
        network = EventNetwork(EncoderSet(describe(TIERS[-1])), None, classes, TEMPORAL | {"lookahead": None})
        return [{"name": configs.MODEL, "network": network, "pretrained": True, "classes": 2}]

    def create_model(self, name: str | None, options: Mapping[str, Any]) -> nn.Module:
        raise UsageError(f"{name} finds events, and its shape follows from the labels. Take it from `train` or `load`.")


TASK = EventsTask()
