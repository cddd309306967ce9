"""Reads a recording once more, in one pass, for the videos that are made of it."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import NamedTuple

from av.video.frame import PictureType, VideoFrame

from reelwright.io.progress import ProgressBar
from reelwright.media.conversion import Converter
from reelwright.media.streaming import stream_source
from reelwright.media.subclip import Subclip
from reelwright.media.video_source import VideoSource

_MAX_PIXELS = 1280 * 720
_MIN_WIDTH = 480


class PassingFrame(NamedTuple):
    seconds: float
    fps: float
    convert: Callable[[], VideoFrame]
    """Returns the upright, uncropped picture. A frame that nobody asks for costs only its decoding."""

    @property
    def middle(self) -> float:
        return self.seconds + 0.5 / self.fps


def passing_frames(
    footage: VideoSource, seconds: float, title: str, for_drawing: bool
) -> Generator[PassingFrame, None, None]:
    """Yield the frames up to this time. For drawing they are RGB, of a size that suits text, and otherwise YUV."""
    deinterlace = footage.deinterlace if isinstance(footage, Subclip) else "auto"
    stream = stream_source(footage, deinterlace)
    converter = None
    shown = 0

    def convert() -> VideoFrame:
        assert converter
        frame = converter(timed.frame)
        frame.pict_type = PictureType.NONE  # or the encoder would copy the source's choice of key frames
        return frame

    with closing(stream.timed_frames()) as frames, ProgressBar(title, round(seconds)) as bar:
        for timed in frames:
            if converter is None:
                height, width = timed.geometry.shown_size
                scale = min(max(1, _MIN_WIDTH / width), (_MAX_PIXELS / height / width) ** 0.5) if for_drawing else 1
                size = max(2, round(height * scale) // 2 * 2), max(2, round(width * scale) // 2 * 2)
                layout = "rgb24" if for_drawing else "yuv420p"
                converter = Converter(timed.geometry, size, layout, "never" if stream.deinterlaced else deinterlace)
            elif timed.seconds >= seconds - 1e-6:
                return
            if timed.seconds >= shown + 1:
                bar.advance(int(timed.seconds) - shown)
                shown = int(timed.seconds)
            yield PassingFrame(timed.seconds, stream.fps, convert)
