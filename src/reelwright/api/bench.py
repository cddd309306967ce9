"""Times the loader beside other readers: on the same clips, in one run, by one core's CPU time."""

import math
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import cv2
import numpy as np
import torch
from annotated_types import Interval

from reelwright.api.peers import PeerReader, installed_peers, write_plain_copy
from reelwright.api.resolving import configure
from reelwright.config.base import height_and_width, require_valid
from reelwright.config.data import PackSettings
from reelwright.config.input_size import require_frames_fit
from reelwright.config.types import Frames, SizeLike, Stride
from reelwright.data.checks.findings import print_findings
from reelwright.data.loader.clips import ClipDataset, ClipKey
from reelwright.data.loader.cropping import Crop
from reelwright.data.opening import Data, open_data
from reelwright.data.packs.cache import cached_pack
from reelwright.data.packs.reader import Pack
from reelwright.data.sources.unused_settings import refuse_unused_settings
from reelwright.io.errors import ReelwrightError
from reelwright.io.machine import usable_cores
from reelwright.io.processes import prefetch_map
from reelwright.io.progress import ProgressBar, info
from reelwright.media.conversion import Pixels
from reelwright.media.video_source import VideoFile

_MOST_VIDEOS = 50
_OURS = "reelwright", "pack"
_OURS_SAMPLED = "reelwright", "sampled pack"


@dataclass(frozen=True)
class _Copy:
    path: Path
    pack_error: float
    """The pack's mean squared error in luma, against the original scaled by area."""


def bench(
    data: Data, options: Mapping[str, Any], *, frames: int, stride: int, size: SizeLike, rounds: int, min_side: int = 0
) -> dict[str, Any]:
    require_valid(Frames, frames=frames)
    require_valid(Stride, stride=stride)
    require_valid(Annotated[int, Interval(ge=1, le=1000)], rounds=rounds)
    require_valid(Annotated[int, Interval(ge=0, le=100_000)], min_side=min_side)
    _, settings = configure("pack", options, data)
    require_frames_fit(frames, height_and_width(size), "--frames or --size")
    source = open_data(data, settings)
    refuse_unused_settings(settings, [source])
    pack = cached_pack(source, PackSettings.for_size(size), settings.skip_bad)
    print_findings(pack.skipped)
    rows = np.flatnonzero(np.minimum(pack.column("source_height"), pack.column("source_width")) >= min_side)
    if not len(rows):
        raise ReelwrightError(f"{source.name}: no video has a short side of {min_side} or more. Lower --min-side.")
    if settings.limit is None and len(rows) > _MOST_VIDEOS:
        info(f"Timing {_MOST_VIDEOS} of the {len(rows):,} videos, evenly spread. --limit sets another number.")
        rows = rows[np.linspace(0, len(rows) - 1, _MOST_VIDEOS).astype(int)]
    pack = pack.select(rows.tolist())
    training_clips = partial(ClipDataset, pack, frames, stride=stride, size=size, train=True, flip=True)
    clips = training_clips(sampled_pack=False)
    readers: dict[tuple[str, str], Callable[[ClipKey], object]] = {_OURS: clips.load}
    result: dict[str, Any] = {"bytes": {"pack": sum(pack.column("length"))}, "luma_psnr": None}
    result["sampled_pack_pays_after_epochs"] = None
    if estimate := training_clips().sampled:
        sampled = training_clips(sampled_pack=True)
        for row in range(len(pack)):  # this makes the copies
            sampled[row]
        readers[_OURS_SAMPLED] = sampled.load
        result["sampled_pack_pays_after_epochs"] = math.ceil(estimate.break_even)
    with tempfile.TemporaryDirectory() as scratch:
        if all(isinstance(example.footage, VideoFile) and not example.footage.inside for example in source):
            peers, absent = installed_peers()
            copies = _plain_copies(pack, Path(scratch))
            files = {"plain copies": [str(copy.path) for copy in copies], "originals": pack.column("source")}
            for kind, paths in files.items():
                readers |= {(name, kind): partial(_peer_clip, read, paths, clips) for name, read in peers.items()}
            decibels = 10 * np.log10(255**2 / np.maximum([copy.pack_error for copy in copies], 1e-4))
            result["luma_psnr"] = {"mean": float(decibels.mean()), "lowest": float(decibels.min())}
            result["bytes"]["plain copies"] = sum(copy.path.stat().st_size for copy in copies)
        else:
            files = {}
            absent = {"Other readers": "they read only whole video files"}
        milliseconds, failures = _time(readers, len(pack), rounds)
    medians = {key: statistics.median(values) for key, values in milliseconds.items()}
    return result | {
        "videos": len(pack),
        "clip": f"{clips.sampling}, random crop to {clips.size[1]}x{clips.size[0]}",
        "readers": [
            {"reader": name, "files": kind, "ms_per_clip": medians[name, kind], "ms_range": [min(values), max(values)]}
            for (name, kind), values in milliseconds.items()
        ],
        "speedup": {
            kind: min(times) / medians[_OURS]
            for kind in files
            if (times := [value for key, value in medians.items() if key[1] == kind])
        },
        "not_timed": absent | failures,
    }


def _plain_copies(pack: Pack, folder: Path) -> list[_Copy]:
    def copy(row: int) -> _Copy:
        path = folder / f"{row}.mp4"
        return _Copy(path, write_plain_copy(pack.video(row), pack.settings, path))

    copies = []
    with ProgressBar("Making plain copies", len(pack)) as bar:
        for made in prefetch_map(copy, range(len(pack)), usable_cores(), 2 * usable_cores()):
            copies.append(made)
            bar.advance()
    return copies


def _peer_clip(read: PeerReader, paths: list[str], clips: ClipDataset, draw: ClipKey) -> Pixels:
    """Read the same frames and crop with another reader, and scale them by OpenCV as ours are."""
    video = clips.pack.video(draw.row)
    indices, crop = clips.choose(draw, video)
    rising, places = np.unique(indices, return_inverse=True)
    pictures = read(paths[draw.row], rising.tolist())
    crop = crop or Crop(0, 0, *video.size)
    down, across = pictures.shape[1] / video.size[0], pictures.shape[2] / video.size[1]
    rows = slice(round(crop.top * down), round((crop.top + crop.height) * down))
    columns = slice(round(crop.left * across), round((crop.left + crop.width) * across))
    clip = np.empty((len(indices), *clips.size, 3), np.uint8)
    for target, place in zip(clip, places, strict=True):
        cv2.resize(pictures[place, rows, columns], clips.size[::-1], dst=target)
        if crop.flipped:
            cv2.flip(target, 1, dst=target)
    return clip


def _time(
    readers: dict[tuple[str, str], Callable[[ClipKey], object]], videos: int, rounds: int
) -> tuple[dict[tuple[str, str], list[float]], dict[str, str]]:
    """Time each reader. They take turns, so that a change in the machine's speed falls on all of them."""
    milliseconds: dict[tuple[str, str], list[float]] = {key: [] for key in readers}
    failures = {}
    with one_thread(), ProgressBar("Timing", rounds * len(readers)) as bar:
        for epoch in range(rounds):
            for key in list(milliseconds):
                try:
                    readers[key](ClipKey(0, epoch))
                    started = time.process_time()
                    for row in range(videos):
                        readers[key](ClipKey(row, epoch))
                    milliseconds[key].append(max(time.process_time() - started, 1e-6) * 1000 / videos)
                except Exception as error:  # a peer may raise anything
                    if key in (_OURS, _OURS_SAMPLED):
                        raise
                    del milliseconds[key]
                    failures[" on ".join(key)] = f"failed: {error}".splitlines()[0]
                bar.advance()
    return milliseconds, failures


@contextmanager
def one_thread() -> Iterator[None]:
    earlier = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        torch.set_num_threads(earlier[0])
        cv2.setNumThreads(earlier[1])
