"""Reads long videos and live sources from start to end."""

import math
import os
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np

from reelwright.config.data import PackSettings
from reelwright.data.loader.sampling import Sampling
from reelwright.data.packs.reader import PackedSource
from reelwright.io.errors import video_error
from reelwright.io.progress import ProgressBar, info
from reelwright.media.streaming import FrameStream, TimedFrames, is_live, stream_source
from reelwright.media.video_source import VideoSource
from reelwright.tasks.streaming import FramePicker

_MIN_INDEXED_SECONDS = 60


def is_stream(source: object) -> bool:
    return isinstance(source, str) and is_live(source) and not os.path.isfile(source)


def stream_framed(footage: VideoSource, framing: PackSettings) -> tuple[FrameStream, PackSettings]:
    """Return a video's stream, and the part of the framing that its frames have not had."""
    stream = stream_source(footage, framing.deinterlace)
    if isinstance(footage, PackedSource):
        framing = replace(framing, region=None)
    return stream, replace(framing, deinterlace="never") if stream.deinterlaced else framing


def is_worth_indexing(duration: float | None) -> bool:
    """Tell whether enough of a file is wanted to pay for reading all its packets first."""
    return not duration or duration >= _MIN_INDEXED_SECONDS


def frames_with_progress(
    stream: FrameStream, duration: float | None, title: str | None = "Timeline", sampling: Sampling | None = None
) -> TimedFrames:
    """Yield the stream's frames up to the duration, and show the progress if there is a title.

    With a `sampling`, only the frames that `FramePicker` takes are sure to have their own pictures.
    """
    if sampling and is_worth_indexing(duration):
        stream.pick = lambda times: np.diff(FramePicker(sampling, stream.fps).totals(times), prepend=0) > 0
    with closing(stream.timed_frames()) as timed_frames, ExitStack() as showing:
        bar = None
        done = 0
        for number, timed_frame in enumerate(timed_frames):
            if not stream.timed:
                cause = "has no frame rate, so its events would have no times"
                raise video_error(stream.name, "bad-times", cause, "Give --source-fps.")
            if duration and timed_frame.seconds >= duration - 1e-6:
                return
            if number == 0 and stream.live:
                info(f"Reading {stream.name}. Ctrl-C ends it.")
            elif number == 0 and title and stream.length_seconds:
                seconds = round(min(stream.length_seconds, duration or math.inf))
                bar = showing.enter_context(ProgressBar(title, seconds))
            if bar and timed_frame.seconds >= done + 1:
                bar.advance(int(timed_frame.seconds) - done)
                done = int(timed_frame.seconds)
            yield timed_frame
