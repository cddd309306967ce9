"""A trained forecaster, as its users hold it."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from reelwright.config.applicable import WRITING, refuse_unused
from reelwright.config.clip_settings import ViewSettings
from reelwright.config.settings import Size, height_and_width
from reelwright.data.packs.cache import Data
from reelwright.engine.selection import split_name
from reelwright.io.files import PathLike
from reelwright.io.progress import bytes_text, say
from reelwright.media.drawing.notebook import report_html
from reelwright.runtime.launch import launch
from reelwright.runtime.onnx import onnx_file
from reelwright.tasks.classify.evaluating import Evaluation
from reelwright.tasks.classify.predicting import judge_predictions
from reelwright.tasks.examples import open_as_in_training
from reelwright.tasks.forecast.evaluating import evaluate
from reelwright.tasks.forecast.export import export
from reelwright.tasks.forecast.predicting import Forecast, forecast_all, is_array_input
from reelwright.tasks.forecast.stream import ForecastStream
from reelwright.tasks.forecast.trained import TrainedForecaster
from reelwright.tasks.inputs import files_read
from reelwright.tasks.table import holding, table_file


class ForecastModel:
    """It goes from `context` frames to `horizon`. `metrics` are from validation, and `module` is the network itself."""

    def __init__(self, trained: TrainedForecaster) -> None:
        self._trained, self.run, self.module = trained, trained.folder.path, trained.network
        self.context, self.horizon = trained.reading.context, trained.reading.horizon
        self.metrics = dict(trained.record["metrics"])

    def __repr__(self) -> str:
        return f"<ForecastModel {self._trained.name!r}: {self._trained.reading}>"

    def _repr_html_(self) -> str | None:
        return report_html(self._trained.folder.report)

    def predict(
        self, inputs: Data, *, out: PathLike | None = None, format: str | None = None, **options: Any
    ) -> Forecast | list[Forecast]:
        """What follows the end: one forecast for one video or one array, also a batch; a list for any other data.

        The options are the flags of `reelwright predict`, such as `horizon`. Without `skip_bad`, bad videos raise an
        error at the end, after the others were written to `out`.
        """
        settings = ViewSettings.of(options)
        found, problems = forecast_all(self._trained, inputs, out, format, settings, keep=True)
        judge_predictions(len(found), problems, settings.skip_bad)
        itself = isinstance(inputs, str | os.PathLike) and [Path(one.path) for one in found] == [
            Path(inputs).expanduser()
        ]
        return found[0] if itself or is_array_input(inputs) else found

    def evaluate(
        self,
        data: Data,
        *,
        split: str | None = None,
        out: PathLike | None = None,
        devices: int | None = None,
        **options: Any,
    ) -> Evaluation:
        """Score any data, beside repeating the last frame. `out` is a CSV file with a row for each video.

        `split` is train, val, test or all. By default it is the data's test split, else its val split, else all of it.
        Footage that the model was trained on is left out, unless `split` is all or train.
        For data that names no splits, train and val are the videos or the times that this run used for each; val is
        also so for data that names only train and test.
        """
        model, settings = self._trained.viewed(ViewSettings.of(options))
        refuse_unused(settings, WRITING, out=out)
        split = split_name(split)
        source = open_as_in_training(data, settings, model.record)
        target = table_file(out, files_read(model.folder, data, settings, source), settings.overwrite)
        work = partial(evaluate, model, source, split, settings, target)
        return launch(partial(holding, target, work), devices, model.hardware.device)

    def stream(self, fps: float | None = None, *, horizon: int | None = None) -> ForecastStream:
        """For frames that you feed at `fps`. With None, every one is used as it comes."""
        return ForecastStream(self._looking(horizon), fps)

    def export(
        self,
        out: PathLike,
        *,
        stateful: bool = False,
        size: Size | None = None,
        horizon: int | None = None,
        overwrite: bool = False,
    ) -> Path:
        """Write ONNX from past frames of one `size` to future ones. `stateful` is one step of `stream`."""
        model, sides = self._looking(horizon), None if size is None else height_and_width(size)
        with onnx_file(out, model.folder, overwrite).locked() as target:
            difference = export(model, target, stateful, sides)
        say(
            f"In ONNX Runtime its {bytes_text(target.path.stat().st_size)} give the same frames, "
            f"to {difference:.1g} of the range."
        )
        return target.path

    def _looking(self, horizon: int | None) -> TrainedForecaster:
        return replace(self._trained, reading=self._trained.reading.changed_by(ViewSettings(horizon=horizon)))
