"""A segmenting network with all that is needed to use it: from a run folder, or from published weights."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import nn

from reelwright.config.applicable import MASKS, refuse_unused
from reelwright.config.clip_settings import ViewSettings
from reelwright.config.settings import DataSettings, Device, PackSettings, Precision
from reelwright.io.errors import UsageError
from reelwright.media.masks import Ids
from reelwright.media.picture import Pixels
from reelwright.runtime.hardware import Hardware
from reelwright.runtime.out_of_memory import use_within_memory
from reelwright.runtime.run_folder import RunFolder
from reelwright.runtime.run_record import building_from
from reelwright.tasks.as_trained import as_in_training
from reelwright.tasks.classify.trained import with_weights
from reelwright.tasks.segment.adapting import adapted
from reelwright.tasks.segment.models.base import Segmenter
from reelwright.tasks.segment.models.catalogue import published_segmenter, rebuilt_segmenter


def for_segmenting(settings: ViewSettings) -> DataSettings:
    settings.require_task("segment")
    refuse_unused(settings, MASKS)
    return settings.for_data()


@dataclass(frozen=True)
class TrainedSegmenter:
    name: str
    network: Segmenter
    hardware: Hardware
    framing: PackSettings = field(default_factory=PackSettings.for_masks)
    """Its region and deinterlacing are those of training."""
    folder: RunFolder | None = None
    record: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_run(
        cls,
        run: RunFolder,
        module: nn.Module | None,
        device: Device,
        precision: Precision,
        checkpoint: int | None = None,
    ) -> Self:
        record, hardware = run.finished(), Hardware.detect(device, precision)
        if module is None and record["model"] is not None:
            with torch.random.fork_rng(devices=[]), building_from(run.description):
                module = rebuilt_segmenter(record["model"], record["architecture"])
        if not isinstance(network := with_weights(run, module, checkpoint), Segmenter):
            raise UsageError(f"{run.path}: is a segmenter, and the module that was given is none. Leave out module=.")
        with building_from(run.description):
            framing = PackSettings(**record["preprocessing"]["pack"])
        return cls(str(run.path), network.to(hardware.device).eval(), hardware, framing, run, record)

    @classmethod
    def published(cls, name: str, hardware: Hardware) -> Self:
        with torch.random.fork_rng(devices=[]):
            return cls(name, published_segmenter(name).to(hardware.device).eval(), hardware)

    def viewed(self, settings: ViewSettings) -> tuple[Self, DataSettings]:
        """The model as these settings frame it, and the settings with what training knew of such data."""
        data = as_in_training(for_segmenting(settings), self.record)
        return replace(self, framing=self.framing.framed_as(data)), data

    def explaining_failures(self) -> AbstractContextManager[None]:
        return use_within_memory(self.name, self.hardware.device, "follow fewer objects at once")

    def adapted_to(self, frame: Pixels, ids: Ids, steps: int) -> Self:
        """A copy, which has learnt from this one mask."""
        with use_within_memory(self.name, self.hardware.device, "leave out --finetune-steps"):
            return replace(self, network=adapted(self.network, frame, ids, steps, self.hardware).eval())
