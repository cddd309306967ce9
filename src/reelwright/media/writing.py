"""Writes RGB frames as a video or an animation."""

import io
from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path

import av
from av.video.frame import VideoFrame
from PIL import Image

from reelwright.core.files import atomic_path
from reelwright.media.picture import BT601, LIMITED_RANGE, Pixels


def write_mp4(target: Path, frames: Iterable[Pixels], fps: float) -> None:
    """H.264 that every player opens. An odd side is scaled down by one pixel, as 4:2:0 demands."""
    with atomic_path(target) as partial, partial.open("wb") as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1001), {"crf": "18"})
        stream.pix_fmt, stream.colorspace, stream.color_range = "yuv420p", BT601, LIMITED_RANGE
        stream.thread_count = 1  # the same bytes on every machine
        for number, pixels in enumerate(frames):
            if number == 0:
                stream.height, stream.width = (max(2, side // 2 * 2) for side in pixels.shape[:2])
            container.mux(stream.encode(VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode(None))


def animated_webp(frames: Sequence[Pixels], fps: float) -> bytes:
    first, *rest = (Image.fromarray(frame) for frame in frames)
    buffer = io.BytesIO()
    first.save(buffer, "WEBP", save_all=True, append_images=rest, duration=round(1000 / fps), loop=0, quality=70)
    return buffer.getvalue()
