"""Defines a trained segmenter, and a folder of masks that can be scored like one."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self

import torch
from torch import nn

from reelwright.config.base import require_valid
from reelwright.config.data import DataConfig, PackSettings
from reelwright.config.types import Fps
from reelwright.data.opening import Data
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.extras import import_extra
from reelwright.io.files import PathLike
from reelwright.media.conversion import Pixels
from reelwright.media.masks import Ids
from reelwright.runtime.hardware import Hardware
from reelwright.runtime.out_of_memory import guard_inference_memory
from reelwright.tasks.predictions import Echo, Predictions
from reelwright.tasks.segment.config import SegmentEvalConfig, SegmentPredictConfig
from reelwright.tasks.segment.models.base import Segmenter
from reelwright.tasks.segment.models.catalogue import SEGMENTER_NAMES, published_segmenter, rebuilt_segmenter
from reelwright.tasks.segment.predicting import segment_all
from reelwright.tasks.segment.prompts import UserPrompts
from reelwright.tasks.segment.record import Framing, SegmentRecord
from reelwright.tasks.segment.stream import SegmentStream
from reelwright.tasks.trained_model import TrainedModel

if TYPE_CHECKING:
    from reelwright.tasks.base import Task


class SegmentModel(TrainedModel[SegmentRecord]):
    """A segmenter, which tracks objects from a first mask, a box or a click.

    In `predict`, `mask`, `box` and `click` are as on the command line, or as in a stream's `step`, or dicts of either
    by frame. With none of them, each object starts from its first mask in the data.

    Example:
        ```python
        model.predict("video.mp4", mask="first.png").masks  # uint8 object ids (T, H, W)
        ```
    """

    record_type = SegmentRecord
    noun = "segmenter"
    memory_advice = "track fewer objects at once"
    module: Segmenter

    @classmethod
    def build(cls, record: SegmentRecord) -> nn.Module:
        return rebuilt_segmenter(str(record.model), record.architecture)

    def predict_all(self, inputs: Data, **options: Any) -> Predictions:
        if not isinstance(options.get("masks"), str | os.PathLike | None):
            raise UsageError("masks= is a folder of true masks. Give the ones to start from as mask=.")
        return super().predict_all(inputs, **options)

    def stream(self, fps: float | None = None) -> SegmentStream:
        """Return a stream, whose `step` takes a uint8 frame (H, W, 3) and gives its object ids (H, W).

        Args:
            fps: It is ignored, as every frame gets a mask.

        Example:
            ```python
            stream = model.stream()
            stream.step(frames[0], first_mask)
            ids = [stream.step(frame) for frame in frames[1:]]
            ```
        """
        require_valid(Fps, fps=fps)
        return SegmentStream(self)

    def configured(self, config: DataConfig) -> Self:
        return self.with_preprocessing(Framing(self.framing.framed_as(config)))

    def _predict(
        self, inputs: Data, out: PathLike | None, config: SegmentPredictConfig, keep: bool, echo: Echo | None
    ) -> Predictions:
        return segment_all(self, inputs, out, config)

    def require_supported(self, prompts: UserPrompts) -> None:
        if prompts.points and not self.module.takes_points:
            purpose = f"{self.name} starts from a mask. Making one from a {prompts.points[0].kind} with SAM 2.1"
            import_extra("transformers", "transformers", purpose)

    def finetuned_on(self, frame: Pixels, ids: Ids, steps: int) -> Self:
        """Return a copy that is fine-tuned on this one mask."""
        from reelwright.tasks.segment.finetuning import finetune  # late, as this alone trains

        with guard_inference_memory(self.name, self.hardware.device, "leave out --finetune-steps"):
            return replace(self, module=finetune(self.module, frame, ids, steps, self.hardware).eval())


class MaskFolder(TrainedModel[SegmentRecord]):
    """Holds any tool's masks for `evaluate`. The folder has NAME/*.png for each video, or one video's PNGs."""

    def configured(self, config: SegmentEvalConfig) -> Self:
        if config.finetune_steps:
            raise UsageError(f"{self.name}: is a folder of masks, which cannot learn. Leave out --finetune-steps.")
        if config.devices not in (None, 1):
            raise UsageError(f"{self.name}: is a folder of masks, which one process scores. Leave out --devices.")
        return self

    def _refuse(self, reason: str) -> NoReturn:
        raise ReelwrightError(
            f"{self.name}: is not a run folder. It holds pictures, which `eval` can score as masks. "
            "Give the folder that train's --out named, or a pretrained model's name."
        )

    def predict_all(self, inputs: Data, **options: Any) -> NoReturn:
        self._refuse("")


def load_published(task: Task, name: str, hardware: Hardware) -> TrainedModel[SegmentRecord] | None:
    framing = Framing(PackSettings.for_masks())
    record = SegmentRecord(finished=True, task=task.name, model=name, architecture={}, preprocessing=framing)
    if name in SEGMENTER_NAMES:
        with torch.random.fork_rng(devices=[]):
            return SegmentModel(task, name, published_segmenter(name).to(hardware.device).eval(), record, hardware)
    folder = Path(name).expanduser()
    if any(any(folder.glob(pattern)) for pattern in ("[!.]*.[pP][nN][gG]", "*/[!.]*.[pP][nN][gG]")):
        return MaskFolder(task, str(folder), nn.Identity(), record, Hardware("cpu", "fp32", 0))
    return None
