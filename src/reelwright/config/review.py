"""Defines the options that `review` takes for every task."""

from typing import Any, ClassVar, Self

from reelwright.config.base import Config, Rule, Rules
from reelwright.config.data import DataConfig, DataNeeds
from reelwright.config.types import Device, Names, Precision

_OF_VIDEOS = ("region", "deinterlace", "source_fps", "value_range", "axes", "mask_255")


class AssistantOptions(Config):
    title = "The model that helps"

    device: Device = "auto"
    """By default CUDA, then MPS, then the CPU."""
    precision: Precision = "auto"
    """By default bf16 if the hardware has it, and int8 for encoders on a CPU."""


class EncoderOptions(Config):
    title = "The model that helps"
    rules: ClassVar[Rules] = (Rule("pretrained", "--encoders names them all", lambda values: values.encoders),)

    encoders: Names | None = None
    """The frozen encoders, as for train. By default those of --model, or those that train would take."""
    pretrained: bool = True
    """With --no-pretrained nothing is downloaded, and the encoders see only optical flow."""


class ReviewConfig(AssistantOptions, DataConfig):
    def for_own_list(self) -> Self:
        """Keep the options that describe the videos, and drop those that describe the list they came in."""
        fields = DataConfig.options()
        defaults = {name: fields[name].get_default() for name in fields if name not in _OF_VIDEOS}
        return self.replace(**defaults, needs=DataNeeds(masks="ignored", events=self.needs.events, whole_rows=True))

    def training_options(self) -> dict[str, Any]:
        """Return the options that `train` needs to read the videos alike, and to run on the same hardware."""
        values = self.to_dict()
        return {name: values[name] for name in (*_OF_VIDEOS, *AssistantOptions.options()) if self.changed(name)}
