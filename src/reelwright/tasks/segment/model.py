"""A segmenter, as its users hold it."""

import os
from functools import partial
from typing import Any, NoReturn

from reelwright.config.applicable import WRITING, refuse_unused
from reelwright.config.clip_settings import ViewSettings
from reelwright.config.settings import require_within_bounds
from reelwright.data.packs.cache import Data
from reelwright.engine.selection import split_name
from reelwright.io.errors import UsageError
from reelwright.io.files import PathLike
from reelwright.media.drawing.notebook import report_html
from reelwright.runtime.launch import launch
from reelwright.tasks.classify.evaluating import Evaluation
from reelwright.tasks.classify.predicting import judge_predictions
from reelwright.tasks.examples import open_as_in_training
from reelwright.tasks.inputs import files_read
from reelwright.tasks.segment.evaluating import evaluate
from reelwright.tasks.segment.predicting import Request, Segmentation, segment_all
from reelwright.tasks.segment.prompts import UserPrompts
from reelwright.tasks.segment.stream import SegmentStream
from reelwright.tasks.segment.trained import TrainedSegmenter
from reelwright.tasks.table import holding, table_file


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
        prompts, settings = UserPrompts.of(mask, box, click), ViewSettings.of(options)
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
        return launch(partial(holding, target, work), devices, model.hardware.device)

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
