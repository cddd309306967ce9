"""Forecasts the frames that follow the end of each input."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from reelwright.config.data import PackSettings
from reelwright.config.input_size import require_frames_fit
from reelwright.data.checks.findings import print_findings
from reelwright.data.loader.batches import batched
from reelwright.data.opening import Data, each_source
from reelwright.data.packs.recordings import (
    ArrayRecording,
    Frames,
    Indices,
    Recording,
    array_recording,
    read_in_place,
    report_axes,
    require_finite,
)
from reelwright.data.sources.arrays.axes import infer_axes
from reelwright.data.sources.arrays.objects import as_array, is_numeric_array
from reelwright.data.sources.arrays.stores import InMemory, open_stores
from reelwright.data.sources.arrays.video_source import ArraySource
from reelwright.data.sources.dataset import Dataset, Example
from reelwright.io.errors import video_error
from reelwright.io.files import PathLike
from reelwright.io.outputs import Outputs
from reelwright.io.progress import format_count
from reelwright.io.urls import as_path
from reelwright.media.video import Video
from reelwright.media.video_source import VideoFile
from reelwright.tasks.forecast.config import ForecastPredictConfig
from reelwright.tasks.forecast.files import Destination, ForecastFrames
from reelwright.tasks.forecast.inference import restore_frames, scoring_batch_size
from reelwright.tasks.forecast.input_spec import WindowSpec
from reelwright.tasks.inputs import Inputs, distinct_videos, is_the_video
from reelwright.tasks.parallel.jobs import VideoJob, WrittenFiles, gather_results
from reelwright.tasks.parallel.video_map import Command, VideoMap
from reelwright.tasks.predictions import Predictions

if TYPE_CHECKING:
    from reelwright.tasks.forecast.model import ForecastModel

_VIDEOS_SAMPLED = 64


@dataclass(frozen=True)
class Forecast:
    """The frames that follow one input. A forecaster's `predict` returns it.

    Attributes:
        path: The input's name.
        frames: For a video, uint8 RGB (horizon, H, W, 3). For an array, values of its dtype, axes and units.
        files: The files and folders that were written to `out`.

    Example:
        ```python
        rw.load("runs/radar").predict("today.mp4", horizon=6).frames.shape  # (6, H, W, 3)
        ```
    """

    path: str
    frames: NDArray[Any] = field(repr=False)
    files: tuple[Path, ...] = ()

    @property
    def output(self) -> Path | None:
        """The first of the files that were written."""
        return self.files[0] if self.files else None

    def to_dict(self) -> dict[str, Any]:
        return {"path": self.path, "output": self.output and str(self.output), "files": list(map(str, self.files))}

    def cells(self) -> list[str]:
        return [self.path, *map(str, self.files)]


@dataclass(frozen=True, kw_only=True, eq=False)
class _DecodedRecording(Recording):
    """Decodes a video's frames as a pack would hold them. Its `size` is the video's own."""

    video: Video
    pack: PackSettings

    def times(self) -> NDArray[np.float64]:
        return self.video.timestamps

    def read(self, indices: Indices) -> Frames:
        rising, places = np.unique(indices, return_inverse=True)
        with self.video as video:
            frames = [frame.to_ndarray(format="rgb24") for frame in video.planar(rising.tolist(), self.pack)]
        return np.stack(frames)[places]


def is_array_input(source: Any) -> bool:
    is_file = isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".npy")
    return (is_file and not as_path(source).is_dir()) or is_numeric_array(source)


def forecast_all(
    model: ForecastModel, inputs: Data, out: PathLike | None, config: ForecastPredictConfig, keep: bool
) -> Predictions:
    """Forecast each input. Unless `keep`, the frames are only written. One bad input does not cost the others."""
    array_flags = ("axes", "source_fps", "value_range") if any(map(is_array_input, each_source(inputs))) else ()
    opened = Inputs(model, inputs, config, is_raw=is_array_input, also_used=array_flags)
    named = [pair for source in opened.sources for pair in _named_inputs(source)][: config.limit]
    outputs = Outputs("forecast", opened.files.resolve(), config.overwrite)
    destination = Destination.of(out, config.format, [name for name, _ in named], outputs)
    stems = destination.stems if destination and not keep else {}
    jobs = [
        _ForecastJob(name, source, model.spec.pack, stems.get(name), is_first=not place)
        for place, (name, source) in enumerate(named)
    ]
    shares_files = destination and len(destination.stems) < len(jobs)
    work = VideoMap(
        model,
        partial(_Forecaster, config, destination, keep),
        jobs,
        "Forecasting",
        Command(inputs, out, config, [Forecast]),
        in_turn="Two inputs have one name, and so one file" if shares_files else None,
    )
    with work.running() as videos:
        results = gather_results(videos, opened.problems)
    single = is_array_input(inputs) or is_the_video(inputs, [result.path for result in results])
    return Predictions(results, opened.problems, single)


@dataclass(frozen=True)
class _ForecastJob(VideoJob):
    """Its source is an example, an array or the name of a .npy file."""

    stem: Path | None
    """Where its files go, if they are all that is kept of its frames."""
    is_first: bool

    def version(self) -> str | None:
        if not self.stem or is_numeric_array(self.source):
            return None
        source = self.source.footage if isinstance(self.source, Example) else VideoFile(self.name)
        return (version := VideoJob(self.name, source, self.framing).version()) and f"{version} {self.stem}"


@dataclass(frozen=True)
class _Forecaster:
    config: ForecastPredictConfig
    destination: Destination | None
    keep: bool
    model: ForecastModel

    def __call__(self, job: _ForecastJob, stop: threading.Event) -> Iterator[Forecast | WrittenFiles]:
        items = _recordings(job.name, job.source, self.config, self.model.spec)
        report_axes(job.name, items if job.is_first else [], self.config.axes)
        future = _future(self.model, job.name, items, self.config)
        files = self.destination.write(job.name, future) if self.destination else ()
        yield Forecast(job.name, future.in_input_axes() if self.keep else np.empty(0), files)
        yield WrittenFiles.of(file for path in files for file in (path.rglob("*.png") if path.is_dir() else [path]))


def _named_inputs(source: Any) -> Iterable[tuple[str, Any]]:
    """Return a name and a source for each result: a whole array, or an example of any other data."""
    if isinstance(source, Dataset):
        return distinct_videos(source).items()
    return [("<array>" if is_numeric_array(source) else os.path.expanduser(source), source)]


def _array_recordings(name: str, source: Any, config: ForecastPredictConfig, spec: WindowSpec) -> list[Recording]:
    """Return a recording for each video of an array, or of a .npy file."""
    store = InMemory(as_array(source)) if is_numeric_array(source) else next(iter(open_stores(Path(name)).values()))
    is_series = spec.usual_size == (1, 1) and len(store.shape) == 3 and not config.axes
    axes = "NTF" if is_series else infer_axes(name, store, config, None)
    rows = range(store.shape[axes.index("N")] if "N" in axes else 1)[: config.limit]
    if not rows:
        raise video_error(name, "unreadable", f"is empty, with the shape {store.shape}")
    videos = (
        ArraySource(f"{name}#{row}" if "N" in axes else name, store, axes, row, config.source_fps) for row in rows
    )
    return [array_recording(video, None, spec.pack.region) for video in videos]


def _recordings(name: str, source: Any, config: ForecastPredictConfig, spec: WindowSpec) -> list[Recording]:
    if not isinstance(source, Example):
        return _array_recordings(name, source, config, spec)
    pack = spec.pack
    if item := read_in_place(source, pack.region):
        if isinstance(item, ArrayRecording) and "N" in item.footage.axes:  # it is one video of many
            axes = "THWC" if item.footage.has_pictures else "TF"
            item = replace(item, footage=ArraySource(name, InMemory(item.footage.steps()), axes, 0, item.footage.fps))
        return [item]
    video = source.video
    print_findings(video.warnings)
    size = pack.region[:1:-1] if pack.region else video.shown_size
    fps = video.fps if video.timed else None
    return [_DecodedRecording(name=name, length=len(video), size=size, channels=3, fps=fps, video=video, pack=pack)]


def _past(item: Recording, spec: WindowSpec) -> Frames:
    spec.require_compatible(item)
    needed = spec.frames_for(item, spec.context)
    if item.length < needed:
        cause = f"has {format_count(item.length, 'frame')}, and the model takes the last {needed:,}"
        raise video_error(item.name, "too-short", cause, "Give a longer one. For an array, check --axes.")
    indices = spec.indices(item, item.length - 1, range(1 - spec.context, 1)).clip(0)
    frames = item.read(indices)
    require_finite(item.name, frames, int(indices[0]))
    return frames


def _future(model: ForecastModel, name: str, items: list[Recording], config: ForecastPredictConfig) -> ForecastFrames:
    """Forecast the recordings of one input, which are alike in all but their values."""
    spec = model.spec
    first = items[0]
    spec.require_input_size(spec.scaled_size(first.size))
    pixel_bytes = first.channels * first.dtype.itemsize
    require_frames_fit(len(items) * spec.horizon, first.size, "--horizon or --limit", pixel_bytes)
    samples = (_past(item, spec) for item in items[:_VIDEOS_SAMPLED] if item.dtype != np.uint8)
    units = model.infer_units(name, samples, config.value_range)
    results = []
    for batch in batched(items, scoring_batch_size(spec.steps, spec.channels, spec.scaled_size(first.size))):
        past = torch.stack([units.normalise(spec.conform(_past(item, spec))) for item in batch])
        futures = model.forecast_batch(name, past)
        results += [restore_frames(future, units, first.size, first.channels, first.dtype) for future in futures]
    return ForecastFrames(
        frames=np.stack(results),
        axes=first.footage.axes if isinstance(first, ArrayRecording) else None,
        fps=first.fps / spec.step(first) if first.fps else spec.fps,
        pictures=spec.pictures,
        low=units.low,
        high=units.high,
    )
