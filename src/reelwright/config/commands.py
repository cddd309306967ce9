"""Defines the options that `show`, `predict`, `eval` and `export` take for every task. Each task extends them."""

from typing import ClassVar

from reelwright.config.base import Config, Rule, Rules
from reelwright.config.data import DataConfig
from reelwright.config.types import Processes, Seed


class OutputConfig(Config):
    rules: ClassVar[Rules] = (Rule("overwrite", "Without --out nothing is written", lambda values: not values.out),)

    overwrite: bool = False
    """Replace a file that reelwright did not write, or that was changed since. Never an input."""


class PreviewConfig(OutputConfig, DataConfig):
    rules: ClassVar[Rules] = (
        Rule(
            "flip jitter speed reverse min_crop",
            "With --no-augment nothing is varied",
            lambda values: not values.augment,
        ),
    )

    seed: Seed = 0
    """Decides which videos are drawn, and their augmentation."""


class ParallelConfig(Config):
    title = "Many videos"
    rules: ClassVar[Rules] = (Rule("devices", "With --ray the cluster does the work", lambda values: values.ray),)

    devices: Processes | None = None
    """Processes on this machine, each with a GPU or a share of the cores. By default all cores or GPUs are used."""
    ray: str | None = None
    """Share the videos among the nodes of the Ray cluster at this address: HOST:PORT, or auto."""


class PredictConfig(ParallelConfig, OutputConfig, DataConfig):
    @property
    def other_outputs(self) -> bool:
        """Whether an option names a file to write, beside --out."""
        return False


class EvalConfig(OutputConfig, DataConfig):
    common = "split"

    split: str | None = None
    """train, val, test or all. By default the data's test split, else its val split, else all of it."""
    devices: Processes | None = None
    """Processes on this machine, each with a GPU or a share of the cores."""


class ExportConfig(OutputConfig):
    common = "stateful"

    stateful: bool = False
    """Write the one-frame step, which takes and gives its state."""
