"""A segmenter, as its users hold it."""

import os
from functools import partial
from typing import Any, NoReturn

from reelwright.core.applicable import WRITING, refuse_unused
from reelwright.core.clip_settings import ViewSettings
from reelwright.core.errors import UsageError
from reelwright.core.files import PathLike
from reelwright.core.settings import require_within_bounds
from reelwright.packs.cache import Data
from reelwright.serving.evaluating import Evaluation
from reelwright.serving.examples import open_as_in_training
from reelwright.serving.inputs import files_read
from reelwright.serving.predicting import judge_predictions
from reelwright.serving.segmenting.evaluating import evaluate
from reelwright.serving.segmenting.predicting import Request, Segmentation, segment_all
from reelwright.serving.segmenting.prompts import Prompts
from reelwright.serving.segmenting.stream import SegmentStream
from reelwright.serving.segmenting.trained import TrainedSegmenter
from reelwright.serving.selection import split_name
from reelwright.serving.table import holding, table_file
from reelwright.training.launching import together
from reelwright.views.notebook import report_html


class SegmentModel:
    """`metrics` are from validation, and `module` is the network itself."""

    def __init__(self, trained: TrainedSegmenter) -> None:
        self._trained, self.module = trained, trained.network
        self.run = trained.folder.path if trained.folder else None
        self.metrics = dict(trained.record.get("metrics", {}))

    def __repr__(self) -> str:
        return f"<SegmentModel {self._trained.name!r}>"

    def _repr_html_(self) -> str | None:
        return report_html(self._trained.folder.report) if self._trained.folder else None

    def predict(
        self,
        inputs: Data,
        *,
        mask: Any = None,
        box: Any = None,
        click: Any = None,
        out: PathLike | None = None,
        split: str | None = None,
        finetune_steps: int = 0,
        overlay: bool = True,
        **options: Any,
    ) -> Segmentation | list[Segmentation]:
        """A mask for every frame: one result for one video, and a list for any other data.

        `mask`, `box` and `click` are as on the command line, or as in a stream's `step`, or dicts of either by frame.
        With none of them, each object starts from its first mask in the data. With `out`, the masks go to that folder
        as they come, and are not held. The options are the flags of `reelwright predict`.
        """
        if "timeline" in options:
            self.timeline()
        if not isinstance(options.get("masks"), str | os.PathLike | None):
            raise UsageError("masks= is a folder of true masks. Give the ones to start from as mask=.")
        prompts, settings = Prompts.of(mask, box, click), ViewSettings.of(options)
        request = Request(prompts, settings, out, split_name(split), finetune_steps, overlay)
        result = segment_all(self._trained, inputs, request)
        judge_predictions(len(result.found), result.problems, settings.skip_bad)
        return result.found[0] if result.one_video else result.found

    def evaluate(
        self,
        data: Data,
        *,
        split: str | None = None,
        out: PathLike | None = None,
        finetune_steps: int = 0,
        devices: int | None = None,
        **options: Any,
    ) -> Evaluation:
        """Score annotated videos by J and F, beside repeating the first mask. `out` is a CSV file with a row an object.

        `split` is train, val, test or all. By default it is the data's test split, else its val split, else all of it.
        Footage that the model was trained on is left out, unless `split` is all or train.
        For data that names no splits, train and val are the videos or the times that this run used for each.
        """
        require_within_bounds(finetune_steps=finetune_steps)
        given = ViewSettings.of(options)
        refuse_unused(given, WRITING, out=out)
        model, settings = self._trained.viewed(given)
        split = split_name(split)
        source = open_as_in_training(data, settings, model.record)
        target = table_file(out, files_read(model.folder, data, settings, source), given.overwrite)
        work = partial(evaluate, model, source, split, finetune_steps, settings.skip_bad, target)
        return together(partial(holding, target, work), devices, model.hardware.device)

    def stream(self, fps: float | None = None) -> SegmentStream:
        """For frames that you feed. Every one gets a mask, so `fps` changes nothing."""
        require_within_bounds(fps=fps)
        return SegmentStream(self._trained)

    def timeline(self, *arguments: Any, **options: Any) -> NoReturn:
        raise UsageError(f"{self._trained.name} is a segmenter, and a timeline has labels. Leave out --timeline.")

    def features(self, *arguments: Any, **options: Any) -> NoReturn:
        raise UsageError(
            f"{self._trained.name} is a segmenter, and features come from a classifier. Give one, or a model's name."
        )

    def export(self, *arguments: Any, **options: Any) -> NoReturn:
        raise UsageError(
            f"{self._trained.name} is a segmenter, and only classifiers and forecasters are exported. "
            "From Python, model.stream() takes one frame at a time."
        )
