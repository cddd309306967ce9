"""Defines the protocol of a task: all that differs between classifying, finding events, forecasting and segmenting.

Nothing heavy is imported here or in a task's `task.py`, so that --help and `check` need no torch.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from reelwright.config.base import Config, flag, is_given
from reelwright.config.commands import EvalConfig, ExportConfig, PredictConfig, PreviewConfig
from reelwright.config.data import DataConfig, DataNeeds, PackSettings
from reelwright.config.training import TrainConfig
from reelwright.config.types import SizeLike
from reelwright.io.errors import UsageError
from reelwright.tasks import all_tasks

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import nn

    from reelwright.data.checks.findings import CheckReport
    from reelwright.data.sources.dataset import Dataset
    from reelwright.engine.evaluator import Evaluation
    from reelwright.engine.job import TrainingInputs, TrainingJob
    from reelwright.io.files import WriteTarget
    from reelwright.media.drawing.sheets import CaptionedClip
    from reelwright.runtime.hardware import Hardware
    from reelwright.runtime.selection import Selection
    from reelwright.runtime.video_scores import HeadlineMetric, ScoredVideo
    from reelwright.tasks.assistant import Assistant
    from reelwright.tasks.trained_model import TrainedModel

SHARED_CONFIGS: dict[str, type[Config]] = {
    "train": TrainConfig,
    "check": DataConfig,
    "pack": DataConfig,
    "show": PreviewConfig,
    "predict": PredictConfig,
    "eval": EvalConfig,
    "export": ExportConfig,
}


LESS_TO_DRAW = "--count, the number of frames or --size"
"""The flags that make a preview smaller."""


class Preview(NamedTuple):
    clips: list[CaptionedClip]
    fps: float | None
    description: str
    legend: Image | None = None
    """It is drawn beside the clips."""


class Demo(NamedTuple):
    folder: str
    """The name of the drawn videos' folder in the cache."""
    description: str
    labels: str = ""
    """The list within that folder, if the folder itself is not the data."""
    minutes: float = 1


class Task(Protocol):
    """Defines a task. It must give the first four methods. The other defaults suit plain clips."""

    name: str
    configs: Mapping[str, type[Config]] = SHARED_CONFIGS
    """The options of each command. They give its flags, help, keywords, settings keys and reference."""
    needs: DataNeeds = DataNeeds(masks="ignored")
    demo: Demo | None = None

    def training(self, inputs: TrainingInputs[Any]) -> TrainingJob[Any, Any, Any]:
        """Read and split the data, and build the network."""

    def evaluate(self, model: Any, selection: Selection, config: Any, target: WriteTarget | None) -> Evaluation:
        """Score a model on the selected data, by giving an `Evaluator` the task's scorer and its results."""

    def model_class(self) -> type[TrainedModel[Any]]:
        """Return the class that loads and uses the task's runs."""

    def headline_metric(self, record: Mapping[str, Any]) -> HeadlineMetric:
        """Return the score that `compare` compares, given a run's run.json. This must import no torch."""

    def scores_from_table(
        self, record: Mapping[str, Any], rows: Sequence[Mapping[str, str]], held: Sequence[str]
    ) -> list[ScoredVideo]:
        """Read the rows of predictions.csv, for a run with no scores.npz. `held` is `val` of its videos.json."""
        return []

    def is_implied(self, options: Mapping[str, Any], data: object) -> bool:
        """Tell whether these options, or the name of the data, ask for this task."""
        return False

    def suits(self, data: Dataset, options: Mapping[str, Any]) -> bool:
        """Tell whether this data is meant for this task, when nothing names one."""
        return False

    def require_data(self, data: Dataset) -> None:
        """Raise if the task cannot use data of this kind."""
        return

    def pack_settings(self, data: Dataset, size: SizeLike | None, lossless: bool) -> PackSettings:
        return PackSettings.for_size(size, lossless=lossless)

    def check(self, data: Dataset, val: Dataset | None, config: Any, ray: str | None) -> CheckReport:
        from reelwright.tasks.checking import check_packed

        return check_packed(self.name, data, val, self.pack_settings(data, None, False), ray)

    def preview(self, data: Dataset, config: Any, augment: bool) -> Preview:
        """Return what the network would be given of each video, for `show`."""
        raise UsageError(f"The task {self.name} has no preview. Leave out --task to see the clips.")

    def draw_demo(self, data: Path, unseen: Path) -> list[str | Path]:
        """Draw the demo's videos and a few others, and return the arguments that make `predict` take the others."""
        return [unseen]

    def assistant_class(self) -> type[Assistant]:
        """Return the model's part in `review`. Only a task that has a config for that command is asked."""
        raise UsageError(f"The task {self.name} has no labels to review.")

    def require_model(self, name: str) -> None:
        """Raise, with no download, if the task has no model of this name."""
        return

    def count_models(self) -> list[dict[str, Any]]:
        """Build the task's models, and return the `name`, `network`, `pretrained` and perhaps `classes` of each."""
        return []

    def create_model(self, name: str | None, options: Mapping[str, Any]) -> nn.Module:
        raise UsageError(f"{name} is a model to {self.name}. Take it from `train` or `load`, and its stream().")

    def load_published(self, name: str, hardware: Hardware) -> TrainedModel[Any] | None:
        """Return the model that a name or a folder stands for without a run, if it is one of this task's."""
        return None

    def config(self, command: str, options: Mapping[str, Any]) -> Any:
        """Validate a command's options. Those of other tasks are refused, unless they ask for nothing."""
        if options.get("task") not in (None, self.name):
            raise UsageError(f"--task is {options['task']}, and this model's task is {self.name}. Leave out --task.")
        config_type = self.configs[command]
        values = {name: value for name, value in options.items() if name != "task"}
        refused: defaultdict[str, list[str]] = defaultdict(list)
        for name in [name for name in values if name not in config_type.options()]:
            if owners := _tasks_with_option(command, name):
                value = values.pop(name)
                if is_given(value, owners[0].configs[command].options()[name]):
                    refused[" or ".join(task.name for task in owners)].append(flag(name, value))
        for others, flags in refused.items():
            raise UsageError(f"The task is {self.name}, so leave out what is for --task {others}: {', '.join(flags)}.")
        config = config_type.of(values)
        return config.replace(needs=self.needs) if isinstance(config, DataConfig) else config


def _tasks_with_option(command: str, name: str) -> list[Task]:
    return [task for task in all_tasks() if command in task.configs and name in task.configs[command].options()]
