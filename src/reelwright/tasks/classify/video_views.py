"""Reads the fixed views of a video from its original, a batch at a time."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from reelwright.data.loader.preprocessing import Sequences
from reelwright.data.loader.sequences import SequenceBatch, require_width
from reelwright.data.packs.layout import to_valid_utf8
from reelwright.data.packs.reader import Pack
from reelwright.data.sources.dataset import Dataset
from reelwright.io.errors import Problem
from reelwright.media.container import unreadable
from reelwright.media.subclip import apply_framing
from reelwright.media.video_source import VideoSource
from reelwright.tasks.parallel.jobs import VideoJob

if TYPE_CHECKING:
    from reelwright.tasks.classify.model import ClassifierModel


def view_job(model: ClassifierModel, data: Dataset, footage: VideoSource) -> VideoJob:
    return VideoJob(footage.name, footage, model.spec.pack.framed_as(data.opened_with))


def jobs_for_rows(model: ClassifierModel, data: Dataset, pack: Pack, rows: Iterable[int]) -> list[VideoJob]:
    """Return the jobs that read these rows of the data's pack or survey from the data itself."""
    # A pack has one row for each name and labels.
    originals = {tuple(map(to_valid_utf8, (one.footage.name, *one.labels))): one.footage for one in data}
    examples = (pack[row] for row in rows)
    return [view_job(model, data, originals[one.footage.name, *one.labels]) for one in examples]


class VideoViews:
    """Iterates over the network's inputs, until `stop` is set. The attributes hold from the first batch on."""

    def __init__(self, model: ClassifierModel, job: VideoJob, stop: threading.Event) -> None:
        self.spec = replace(model.spec, pack=job.framing)
        self._footage: VideoSource = job.source
        self._stop = stop
        self.times = np.empty(0)
        self.timed = True
        self.warnings: Iterable[Problem] = ()

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        spec = self.spec
        footage = self._footage
        if isinstance(spec, Sequences):
            if (features := footage.arrays().get("features")) is None:
                raise unreadable(
                    footage.name, "holds no features, which this model takes", "`reelwright features` makes them."
                )
            require_width(footage.name, features.shape[1], spec.width)
            yield SequenceBatch.of([torch.tensor(features, dtype=torch.float32)]).inputs
            return
        try:
            with apply_framing(footage, spec.pack.region, spec.pack.deinterlace).open() as video:
                self.times = video.timestamps
                self.timed = video.timed
                self.warnings = video.warnings
                yield from zip(itertools.takewhile(lambda _: not self._stop.is_set(), spec.read(video)))
        except OSError as error:
            raise unreadable(footage.name, f"cannot be read ({error.strerror})") from error
