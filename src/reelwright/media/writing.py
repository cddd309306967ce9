"""Writes RGB frames as a video or an animation."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction

import av
from av.video.frame import VideoFrame
from PIL import Image

from reelwright.io.files import WriteTarget, atomic_path
from reelwright.media.conversion import BT601, LIMITED_RANGE, Pixels

_MIN_FPS = 0.01
"""Slower footage, such as hourly radar, is played at this rate."""


def write_mp4(target: WriteTarget, frames: Iterable[Pixels], fps: float) -> None:
    with mp4_writer(target, fps) as write:
        for pixels in frames:
            write(VideoFrame.from_ndarray(pixels, "rgb24"), None)


@contextmanager
def mp4_writer(
    target: WriteTarget, fps: float, preset: str = "medium"
) -> Iterator[Callable[[VideoFrame, float | None], None]]:
    """Write H.264 that every player opens. An odd side is scaled down by one pixel, as 4:2:0 demands.

    This yields a function that takes a frame and its time in seconds, or None for the next at this rate.
    """
    rate = Fraction(max(fps, _MIN_FPS)).limit_denominator(1001)
    last_pts = -1
    with atomic_path(target) as partial, partial.open("wb") as file, av.open(file, "w", format="mp4") as container:
        # With this and one thread, the same pictures give the same bytes in every run, also with AVX-512.
        options = {"crf": "18", "preset": preset, "x264-params": "cpu-independent=1"}
        stream = container.add_stream("libx264", rate, options)
        stream.pix_fmt = "yuv420p"
        stream.colorspace = BT601
        stream.color_range = LIMITED_RANGE
        stream.thread_count = 1

        def write(frame: VideoFrame, seconds: float | None) -> None:
            nonlocal last_pts
            if last_pts < 0:
                stream.height, stream.width = (max(2, side // 2 * 2) for side in (frame.height, frame.width))
            pts = last_pts + 1 if seconds is None else round(seconds * rate)
            if pts > last_pts:
                frame.pts = last_pts = pts
                frame.time_base = 1 / rate
                container.mux(stream.encode(frame))

        yield write
        container.mux(stream.encode(None))


def gif_frame_milliseconds(fps: float) -> int:
    """Return the milliseconds between frames, within what a GIF can hold and a browser plays."""
    return max(20, round(1000 / max(fps, _MIN_FPS)))


def animated_webp(frames: Sequence[Pixels], fps: float) -> bytes:
    first, *rest = (Image.fromarray(frame) for frame in frames)
    buffer = io.BytesIO()
    first.save(buffer, "WEBP", save_all=True, append_images=rest, duration=round(1000 / fps), loop=0, quality=70)
    return buffer.getvalue()
