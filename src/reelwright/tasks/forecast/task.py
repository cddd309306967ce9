"""Defines forecasting as a task."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reelwright.config.data import DataNeeds, PackSettings
from reelwright.config.types import SizeLike
from reelwright.io.errors import UsageError
from reelwright.tasks.base import SHARED_CONFIGS, Demo, Preview, Task
from reelwright.tasks.forecast import config as configs

if TYPE_CHECKING:
    from torch import nn

    from reelwright.data.checks.findings import CheckReport
    from reelwright.data.sources.dataset import Dataset
    from reelwright.engine.evaluator import Evaluation
    from reelwright.engine.job import TrainingInputs
    from reelwright.io.files import WriteTarget
    from reelwright.runtime.selection import Selection
    from reelwright.runtime.video_scores import HeadlineMetric, ScoredVideo
    from reelwright.tasks.forecast.model import ForecastModel
    from reelwright.tasks.forecast.training import ForecastJob


class ForecastTask(Task):
    name = "forecast"
    configs = SHARED_CONFIGS | {
        "train": configs.ForecastTrainConfig,
        "check": configs.ForecastCheckConfig,
        "show": configs.ForecastPreviewConfig,
        "predict": configs.ForecastPredictConfig,
        "eval": configs.ForecastEvalConfig,
        "export": configs.ForecastExportConfig,
    }
    needs = DataNeeds(masks="ignored", raw_arrays=True)
    demo = Demo("moving-shapes-to-forecast", "that move steadily")

    def training(self, inputs: TrainingInputs[Any]) -> ForecastJob:
        from reelwright.tasks.forecast.training import ForecastJob

        return ForecastJob(inputs)

    def evaluate(self, model: Any, selection: Selection, config: Any, target: WriteTarget | None) -> Evaluation:
        from reelwright.tasks.forecast.evaluating import evaluate

        return evaluate(model, selection, config, target)

    def model_class(self) -> type[ForecastModel]:
        from reelwright.tasks.forecast.model import ForecastModel

        return ForecastModel

    def headline_metric(self, record: Mapping[str, Any]) -> HeadlineMetric:
        from reelwright.tasks.forecast.comparing import headline_metric

        return headline_metric(record)

    def scores_from_table(
        self, record: Mapping[str, Any], rows: Sequence[Mapping[str, str]], held: Sequence[str]
    ) -> list[ScoredVideo]:
        from reelwright.tasks.forecast.comparing import scores_from_table

        return scores_from_table(rows)

    def is_implied(self, options: Mapping[str, Any], data: object) -> bool:
        from reelwright.data.sources.arrays.gridded.examples import is_gridded
        from reelwright.data.sources.mnist import MOVING, built_in_name

        if any(options.get(name) is not None for name in ("context", "horizon", "missing", "variable")):
            return True
        return built_in_name(data) == MOVING or (options.get("labels") is None and is_gridded(data))

    def suits(self, data: Dataset, options: Mapping[str, Any]) -> bool:
        from reelwright.data.sources.arrays.gridded.examples import is_gridded

        return is_gridded(data)

    def pack_settings(self, data: Dataset, size: SizeLike | None, lossless: bool) -> PackSettings:
        from reelwright.data.packs.reader import Pack
        from reelwright.data.packs.recordings import ArrayRecording, read_in_place

        if not isinstance(data, Pack) and isinstance(read_in_place(data[0], None), ArrayRecording):
            raise UsageError(
                f"{data.name}: a forecaster reads arrays where they lie, and exactly. Train on it as it is."
            )
        return PackSettings.for_size(size, lossless=True)

    def check(self, data: Dataset, val: Dataset | None, config: Any, ray: str | None) -> CheckReport:
        from reelwright.tasks.forecast.check import check

        return check(data, val, config, ray)

    def preview(self, data: Dataset, config: Any, augment: bool) -> Preview:
        from reelwright.tasks.forecast.preview import preview

        return preview(data, config, augment)

    def draw_demo(self, data: Path, unseen: Path) -> list[str | Path]:
        from reelwright.data.sources.moving_shapes import draw_moving_shapes

        draw_moving_shapes(data, videos_a_class=60, size=64)
        draw_moving_shapes(unseen, videos_a_class=1, size=64, seed=1)
        return [unseen, "--out", "futures"]

    def require_model(self, name: str) -> None:
        from reelwright.tasks.forecast.models.catalogue import find_forecaster

        find_forecaster(name)

    def count_models(self) -> list[dict[str, Any]]:
        from reelwright.tasks.forecast.models.catalogue import FORECASTERS

        return [{"name": name, "network": self.create_model(name, {}), "pretrained": False} for name in FORECASTERS]

    def create_model(self, name: str | None, options: Mapping[str, Any]) -> nn.Module:
        from reelwright.tasks.forecast.models.base import Shape
        from reelwright.tasks.forecast.models.catalogue import find_forecaster

        if options.keys() & {"num_classes", "weights"}:
            raise UsageError(f"{name} is a forecaster. Give only context, horizon and channels.")
        shape = Shape(**{key: value for key, value in options.items() if key != "pretrained"})
        return find_forecaster(str(name)).build(shape)


TASK = ForecastTask()
