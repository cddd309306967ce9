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
from torch import Tensor

from reelwright.config.input_size import require_frames_fit
from reelwright.data.checks.findings import print_findings
from reelwright.data.input_files import given_paths
from reelwright.data.loader.batches import batched
from reelwright.data.opening import Data, are_gridded_paths, each_source, open_data
from reelwright.data.packs.recordings import (
    ArrayRecording,
    Frames,
    Recording,
    report_axes,
)
from reelwright.data.sources.arrays.gaps import fill_values, with_gaps
from reelwright.data.sources.arrays.gridded.examples import grid_of, is_gridded_object
from reelwright.data.sources.arrays.objects import is_numeric_array
from reelwright.data.sources.arrays.stores import InHdf5
from reelwright.data.sources.dataset import Dataset, Example
from reelwright.io.files import PathLike
from reelwright.io.outputs import Outputs
from reelwright.io.urls import as_path
from reelwright.media.video_source import VideoFile
from reelwright.tasks.forecast.colours import Colouring
from reelwright.tasks.forecast.config import ForecastPredictConfig
from reelwright.tasks.forecast.distribution import Distribution
from reelwright.tasks.forecast.files import Destination, ForecastFrames, StoredAs
from reelwright.tasks.forecast.gridded import forecast_dataset, join_members, native_format
from reelwright.tasks.forecast.inference import restore_frames, scoring_batch_size
from reelwright.tasks.forecast.input_spec import WindowSpec
from reelwright.tasks.forecast.past import check_input, open_input, read_past
from reelwright.tasks.inputs import Inputs, distinct_videos, is_the_video
from reelwright.tasks.parallel.jobs import VideoJob, WrittenFiles, gather_results
from reelwright.tasks.parallel.video_map import Command, VideoMap
from reelwright.tasks.predictions import Predictions

if TYPE_CHECKING:
    import xarray

    from reelwright.tasks.forecast.model import ForecastModel

_VIDEOS_SAMPLED = 64


@dataclass(frozen=True)
class Forecast:
    """The frames that follow one input. A forecaster's `predict` returns it.

    Attributes:
        path: The input's name.
        frames: For a video, uint8 RGB (horizon, H, W, 3). For an array, values of its dtype, axes and units.
            For NetCDF, Zarr or xarray's objects, the variable's values in the order of its dimensions, and for several
            variables (horizon, H, W, C).
        files: The files and folders that were written to `out`.
        dataset: For NetCDF, Zarr or xarray's objects, an `xarray.Dataset` with the coordinates, times and units.
        members: With `members=N`, the ensemble: N arrays like `frames`, along a first axis.
        quantiles: With `quantiles=`, an array like `frames` for each, in rising order along a first axis.

    Example:
        ```python
        rw.load("runs/radar").predict("today.mp4", horizon=6).frames.shape  # (6, H, W, 3)
        ```
    """

    path: str
    frames: NDArray[Any] = field(repr=False)
    files: tuple[Path, ...] = ()
    dataset: xarray.Dataset | None = field(default=None, repr=False)
    members: NDArray[Any] | None = field(default=None, repr=False)
    quantiles: NDArray[Any] | None = field(default=None, repr=False)

    @property
    def output(self) -> Path | None:
        """The first of the files that were written."""
        return self.files[0] if self.files else None

    def to_dict(self) -> dict[str, Any]:
        return {"path": self.path, "output": self.output and str(self.output), "files": list(map(str, self.files))}

    def cells(self) -> list[str]:
        return [self.path, *map(str, self.files)]


def is_array_input(source: Any, axes: str | None) -> bool:
    if is_gridded_object(source, axes):
        return False
    is_file = isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".npy")
    return (is_file and not as_path(source).is_dir()) or is_numeric_array(source)


def forecast_all(
    model: ForecastModel, inputs: Data, out: PathLike | None, config: ForecastPredictConfig, keep: bool
) -> Predictions:
    """Forecast each input. Unless `keep`, the frames are only written. One bad input does not cost the others."""
    is_array = partial(is_array_input, axes=config.axes)
    array_flags = ("axes", "source_fps", "value_range", "missing") if any(map(is_array, each_source(inputs))) else ()
    # Files that are named one by one may be the steps of one recording.
    together = open_data(inputs, config, labelled=False) if are_gridded_paths(inputs) else inputs
    opened = Inputs(model, together, config, is_raw=is_array, also_used=array_flags)
    opened.files.add(given_paths(inputs))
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
    single = is_array(inputs) or is_the_video(inputs, [result.path for result in results])
    return Predictions(results, opened.problems, single)


@dataclass(frozen=True)
class _ForecastJob(VideoJob):
    """Its source is an example, an array, the name of a .npy file, or the examples that came through xarray as one."""

    stem: Path | None
    """Where its files go, if they are all that is kept of its frames."""
    is_first: bool

    def version(self) -> str | None:
        if not self.stem or is_numeric_array(self.source) or isinstance(self.source, list):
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
        items = open_input(job.name, job.source, self.config, self.model.spec)
        report_axes(job.name, items if job.is_first else [], self.config.axes)
        future = _future(self.model, job.name, items, self.config)
        future = _shaped_as_input(future, items, job.source, self.model.spec)
        files = self.destination.write(job.name, future) if self.destination else ()
        if self.keep:
            yield Forecast(job.name, files=files, dataset=future.dataset, **_returned_arrays(future, items[0]))
        else:
            yield Forecast(job.name, np.empty(0), files)
        yield WrittenFiles.of(file for path in files for file in (path.rglob("*.png") if path.is_dir() else [path]))


def _named_inputs(source: Any) -> Iterable[tuple[str, Any]]:
    """Return a name and a source for each result: a whole array, or an example of any other data."""
    if not isinstance(source, Dataset):
        return [("<array>" if is_numeric_array(source) else os.path.expanduser(source), source)]
    named: dict[str, Any] = {}
    for name, example in distinct_videos(source).items():
        if grid := grid_of(example.footage):  # the members of an ensemble go to one file
            named.setdefault(name.rpartition("#")[0] if grid.fields[0].member else name, []).append(example)
        else:
            named[name] = example
    return named.items()


def _future(model: ForecastModel, name: str, items: list[Recording], config: ForecastPredictConfig) -> ForecastFrames:
    """Forecast the recordings of one input, which are alike in all but their values."""
    spec = model.spec
    first = items[0]
    spec.require_input_size(spec.scaled_size(first.size))
    pixel_bytes = first.channels * first.dtype.itemsize
    layers = 1 + (config.members or 0) + len(config.quantiles or ())
    flags = "--members, --horizon or --limit" if config.members else "--horizon or --limit"
    require_frames_fit(layers * len(items) * spec.horizon, first.size, flags, pixel_bytes)
    print_findings(list(spec.mismatches(first)))
    if isinstance(first, ArrayRecording) and not first.is_picture:
        check_input(first, (read_past(item, spec) for item in items[:_VIDEOS_SAMPLED]))
    samples = (read_past(item, spec) for item in items[:_VIDEOS_SAMPLED] if item.dtype != np.uint8)
    units = model.infer_units(name, samples, config.value_range)
    results = []
    for batch in batched(items, scoring_batch_size(spec.steps, spec.channels, spec.scaled_size(first.size))):
        givens = []
        pasts = []
        for item in batch:
            frames = read_past(item, spec)
            givens.append(frames if frames.dtype.kind == "f" else frames[-1:].copy())  # only floats have gaps
            pasts.append(units.normalise(spec.conform(frames)))
        for given, futures in zip(givens, _forecast_layers(model, name, torch.stack(pasts), config), strict=True):
            results.append([restore_frames(future, units, given, first.size) for future in futures])
    stacked: Frames = np.array(results).swapaxes(0, 1)
    ensemble_end = 1 + (config.members or 0)
    return ForecastFrames(
        frames=stacked[0],
        axes=first.footage.axes if isinstance(first, ArrayRecording) else None,
        fps=first.fps / spec.step(first) if first.fps else spec.fps,
        colouring=Colouring.of(spec, units),
        members=stacked[1:ensemble_end] if config.members else None,
        quantiles=stacked[ensemble_end:] if config.quantiles else None,
        shares=config.quantiles or (),
    )


def _forecast_layers(model: ForecastModel, name: str, past: Tensor, config: ForecastPredictConfig) -> Tensor:
    """Return (B, layers, horizon, C, H, W): the forecast, then any members, then any quantiles."""
    future = model.forecast_batch(name, past)
    layers = [future[:, None]]
    if model.record.spread and (config.members or config.quantiles):
        distribution = Distribution(model.record.spread, model.rollout, past, future, model.spec)
        if config.members:
            layers.append(torch.stack(list(distribution.members(config.members)), 2))
        if config.quantiles:
            layers.append(torch.stack(list(distribution.quantiles(config.quantiles)), 2))
    return torch.cat(layers, 1)


def _shaped_as_input(future: ForecastFrames, items: list[Recording], source: Any, spec: WindowSpec) -> ForecastFrames:
    """Add what the input has beside its values: coordinates, or a dtype and a mark for gaps."""
    first = items[0]
    if not isinstance(first, ArrayRecording):
        return future
    if first.grid:
        step = round(spec.step(first))
        datasets = []
        for row, item in enumerate(items):
            stacks = {name: stack[:, row] for name, stack in future.stacks().items()}
            quantiles = dict(zip(future.shares, stacks.get("quantiles", ()), strict=True))
            datasets.append(forecast_dataset(item, future.frames[row], step, stacks.get("members"), quantiles))
        dataset = join_members(items, [one for one in datasets if one is not None])
        return replace(
            future, axes="NTHWC" if items[1:] else "THWC", dataset=dataset, dataset_format=native_format(first)
        )
    if isinstance(source, Example) and "N" in first.footage.axes:  # it is one video of many
        future = replace(future, axes="THWC" if first.footage.has_pictures else "TF")
    store = first.footage.store
    masked = np.ma.isMaskedArray(source)
    if (isinstance(store, InHdf5) and store.packing) or not (masked or fill_values(first.missing)):
        return future
    # A run may know several fill values, and this input may mark its gaps with any one of them, or with NaN.
    last = first.footage.steps(slice(-1, None))
    unknown = np.isnan(last).sum()
    used = [fill for fill in fill_values(first.missing) if np.isnan(with_gaps(last, [fill])).sum() > unknown]
    missing = used if used or unknown else first.missing
    return replace(future, stored_as=StoredAs(source.dtype if masked else store.dtype, missing, masked))


def _returned_arrays(future: ForecastFrames, item: Recording) -> dict[str, Any]:
    if isinstance(item, ArrayRecording) and item.grid and len(item.grid.fields) == 1:
        variable = item.grid.fields[0].name
        stacks = {name: future.dataset[f"{variable}_{name}"].values for name in future.stacks()}
        return {"frames": future.dataset[variable].values} | stacks
    return {"frames": future.as_input()} | {name: future.stack_as_input(one) for name, one in future.stacks().items()}
