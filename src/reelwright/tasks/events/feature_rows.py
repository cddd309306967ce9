"""Turns a recording that is an array of features into steps."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from reelwright.data.packs.recordings import ArrayRecording, Recording, array_recording, read_in_place, require_finite
from reelwright.data.sources.dataset import Example
from reelwright.media.container import unreadable
from reelwright.media.video_source import VideoSource
from reelwright.tasks.events.input_spec import StepSpec

_STEPS_PER_READ = 256
_SWAP = str.maketrans("TF", "FT")


def feature_recording(footage: VideoSource, spec: StepSpec, duration: float | None) -> Recording:
    """Open features for a model. Where only the first axis has its width, time is the second."""
    recording = read_in_place(Example(footage.name, (), None, None, footage), None)
    if not isinstance(recording, ArrayRecording) or recording.size != (1, 1):
        raise unreadable(footage.name, "holds no features, which this model takes", "Give an array of features.")
    if recording.length == spec.width != recording.channels:
        recording = array_recording(
            replace(recording.footage, axes=recording.footage.axes.translate(_SWAP)), None, None
        )
    spec.require_fit(recording)
    return replace(recording, length=min(recording.length, math.ceil(duration * spec.fps))) if duration else recording


def averaged_rows(recording: Recording, spec: StepSpec) -> Iterator[Tensor]:
    """Yield the steps (steps, F) of a recording of features, each the mean of its rows."""
    count = _STEPS_PER_READ * spec.frames
    for first in range(0, recording.length, count):
        rows = recording.read(np.arange(first, min(first + count, recording.length)))
        require_finite(recording.name, rows, first)
        yield torch.stack([step.mean(0) for step in torch.tensor(rows[:, 0, 0].astype(np.float32)).split(spec.frames)])
