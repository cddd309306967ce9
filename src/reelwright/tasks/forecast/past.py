"""Opens what `predict` is given, and reads the last frames of it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.config.data import PackSettings
from reelwright.data.checks.findings import print_findings
from reelwright.data.packs.recordings import (
    ArrayRecording,
    Frames,
    Indices,
    Recording,
    array_recording,
    fill_findings,
    read_in_place,
    refuse_infinity,
)
from reelwright.data.sources.arrays.axes import infer_axes
from reelwright.data.sources.arrays.fill_values import Tally
from reelwright.data.sources.arrays.objects import as_array, is_numeric_array
from reelwright.data.sources.arrays.stores import InMemory, open_stores
from reelwright.data.sources.arrays.video_source import ArraySource
from reelwright.data.sources.dataset import Example
from reelwright.io.errors import VideoError, video_error
from reelwright.io.progress import format_count
from reelwright.media.video import Video
from reelwright.tasks.forecast.config import ForecastPredictConfig
from reelwright.tasks.forecast.input_spec import WindowSpec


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


def _array_recordings(name: str, source: Any, config: ForecastPredictConfig, spec: WindowSpec) -> list[Recording]:
    """Return a recording for each video of an array, or of a .npy file."""
    in_memory = is_numeric_array(source)
    store = InMemory(as_array(source, gaps=True)) if in_memory else next(iter(open_stores(Path(name)).values()))
    is_series = spec.usual_size == (1, 1) and len(store.shape) == 3 and not config.axes
    axes = "NTF" if is_series else infer_axes(name, store, config, None)
    rows = range(store.shape[axes.index("N")] if "N" in axes else 1)[: config.limit]
    if not rows:
        raise video_error(name, "unreadable", f"is empty, with the shape {store.shape}")
    videos = (
        ArraySource(f"{name}#{row}" if "N" in axes else name, store, axes, row, config.source_fps) for row in rows
    )
    return [array_recording(video, None, spec.pack.region, config.missing) for video in videos]


def open_input(name: str, source: Any, config: ForecastPredictConfig, spec: WindowSpec) -> list[Recording]:
    """Return the recordings of one input, which are several for a batch or an ensemble."""
    if isinstance(source, list):
        return [item for example in source for item in open_input(name, example, config, spec)]
    if not isinstance(source, Example):
        return _array_recordings(name, source, config, spec)
    pack = spec.pack
    if item := read_in_place(source, pack.region, config.missing):
        return [item]
    video = source.video
    print_findings(video.warnings)
    size = pack.region[:1:-1] if pack.region else video.shown_size
    fps = video.fps if video.timed else None
    return [_DecodedRecording(name=name, length=len(video), size=size, channels=3, fps=fps, video=video, pack=pack)]


def read_past(item: Recording, spec: WindowSpec) -> Frames:
    spec.require_compatible(item)
    needed = spec.frames_for(item, spec.context)
    if item.length < needed:
        cause = f"has {format_count(item.length, 'frame')}, and the model takes the last {needed:,}"
        raise video_error(item.name, "too-short", cause, "Give a longer one. For an array, check --axes.")
    indices = spec.indices(item, item.length - 1, range(1 - spec.context, 1)).clip(0)
    if item.holes and item.holes[-1] > indices[0]:
        cause = (
            f"has only {format_count(item.length - item.holes[-1], 'step')} after the last hole in its times, and the "
            f"model takes the last {needed:,}"
        )
        raise video_error(item.name, "time-hole", cause, "Add the steps that are absent, or end it before the hole.")
    frames = item.read(indices)
    refuse_infinity(item.name, frames, int(indices[0]))
    if frames.dtype.kind == "f" and np.isnan(frames).all():
        cause = f"has no value in its last {format_count(needed, 'step')}"
        raise video_error(item.name, "all-missing", cause, "End it earlier, or check --missing.")
    return frames


def check_input(item: Recording, pasts: Iterable[Frames]) -> None:
    """Refuse an unmistakable fill value that nothing declares, and warn of whatever else is doubtful."""
    tally = Tally()
    for past in pasts:
        tally.add(past)
    findings = list(fill_findings([replace(item, tally=tally)]))
    if findings and findings[0].severity == "error":
        raise VideoError(findings[0])
    print_findings([*findings, *(item.grid.warnings if isinstance(item, ArrayRecording) and item.grid else ())])
