"""Writes RGB frames as a video or an animation."""

import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from fractions import Fraction
from typing import Literal

import av
import numpy as np
from av.audio.frame import AudioFrame
from av.container import OutputContainer
from av.video.frame import VideoFrame
from av.video.reformatter import Colorspace, VideoReformatter
from av.video.stream import VideoStream
from numpy.typing import NDArray
from PIL import Image

from reelwright.io.files import WriteTarget, atomic_path
from reelwright.media.conversion import BT601, LIMITED_RANGE, Pixels
from reelwright.media.sound import Sound

_MIN_FPS = 0.01
"""Slower footage, such as hourly radar, is played at this rate."""
_MAX_GAP_SECONDS = 6 * 3600
"""A file cannot hold a frame for much longer, so footage with such a gap is played at its mean rate."""
_STEADY_SECONDS = 0.0015
"""Containers that count milliseconds move the frames of a steady video by less than this."""
_FINE_TICK = Fraction(1, 90_000)
_BITS_A_CHANNEL = 96_000
_BT709 = 1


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
    rate = _rate(fps)
    last_pts = -1
    with _output(target, "mp4") as container:
        stream = _add_h264(container, rate, preset)

        def write(frame: VideoFrame, seconds: float | None) -> None:
            nonlocal last_pts
            if last_pts < 0:
                stream.height, stream.width = _even(frame.height, frame.width)
            pts = last_pts + 1 if seconds is None else round(seconds * rate)
            if pts > last_pts:
                frame.pts = last_pts = pts
                frame.time_base = 1 / rate
                container.mux(stream.encode(frame))

        yield write
        container.mux(stream.encode(None))


@contextmanager
def edited_video_writer(
    target: WriteTarget,
    size: tuple[int, int],
    shown_size: tuple[int, int],
    timestamps: NDArray[np.float64],
    fps: float,
    sound: Sound | None,
    alpha: bool = False,
) -> Iterator[Callable[[Pixels], None]]:
    """Write new pictures for a video's frames, at their own times and with its sound.

    `timestamps` has the start of each frame and the end of the last. This yields a function that takes each picture in
    turn. RGB becomes H.264 in MP4. With `alpha`, RGBA becomes ProRes 4444 in QuickTime, which is the form of
    transparency that video editors share. Where pixels are not square, H.264 is scaled from `size` to `shown_size`.
    ProRes only states their shape, so that its alpha stays exact.
    """
    rate = _rate(fps)
    tick, times = _frame_times(timestamps - timestamps[0], fps)
    spans = itertools.pairwise(times)
    durations: dict[int | None, int] = {}
    with _output(target, "mov" if alpha else "mp4") as container, ExitStack() as stack:
        stream = _add_prores(container, rate, size) if alpha else _add_h264(container, rate, "veryfast")
        stream.height, stream.width = size if alpha else _even(*shown_size)
        if tick == _FINE_TICK:  # reordered frames of uneven lengths would make the file state too short a duration
            stream.codec_context.max_b_frames = 0
        if alpha:
            stream.codec_context.sample_aspect_ratio = Fraction(shown_size[1] * size[0], shown_size[0] * size[1])
        stream.time_base = stream.codec_context.time_base = tick
        add_sound = sound and stack.enter_context(_sound_track(container, sound, "pcm_s16le" if alpha else "aac"))
        reformatter = VideoReformatter()

        def encode(frame: VideoFrame | None) -> None:
            for packet in stream.encode(frame):
                packet.duration = durations.pop(packet.pts)
                container.mux(packet)

        def write(pixels: Pixels) -> None:
            start, end = map(int, next(spans))
            frame = reformatter.reformat(
                VideoFrame.from_ndarray(pixels, "rgba" if alpha else "rgb24"),
                stream.width,
                stream.height,
                stream.pix_fmt,
                dst_colorspace=Colorspace.ITU709 if alpha else Colorspace.ITU601,
                dst_color_range=LIMITED_RANGE,
            )
            frame.pts = start
            frame.time_base = tick
            if alpha:  # ProRes takes its tags from each frame
                frame.color_primaries = frame.color_trc = _BT709
            durations[start] = end - start
            encode(frame)
            if add_sound:
                add_sound(float(end * tick))

        yield write
        encode(None)


def _rate(fps: float) -> Fraction:
    return Fraction(max(fps, _MIN_FPS)).limit_denominator(1001)


def _frame_times(seconds: NDArray[np.float64], fps: float) -> tuple[Fraction, NDArray[np.int64]]:
    """Return a tick in seconds, and these times in ticks. A steady video stays exactly steady."""
    rate = _rate(fps)
    steady = np.arange(len(seconds))
    is_too_slow = fps < _MIN_FPS or np.diff(seconds).max() > _MAX_GAP_SECONDS
    if is_too_slow or np.abs(seconds - steady / float(rate)).max() < _STEADY_SECONDS:
        return 1 / rate, steady
    ticks = np.round(seconds / float(_FINE_TICK)).astype(np.int64)
    return _FINE_TICK, np.maximum.accumulate(ticks - steady) + steady  # no two frames may share a tick


@contextmanager
def _output(target: WriteTarget, format_name: str) -> Iterator[OutputContainer]:
    with atomic_path(target) as partial, partial.open("wb") as file, av.open(file, "w", format_name) as container:
        yield container


def _even(height: int, width: int) -> tuple[int, int]:
    return max(2, height // 2 * 2), max(2, width // 2 * 2)


def _add_h264(container: OutputContainer, rate: Fraction, preset: str) -> VideoStream:
    # With this and one thread, the same pictures give the same bytes in every run, also with AVX-512.
    options = {"crf": "18", "preset": preset, "x264-params": "cpu-independent=1"}
    stream = container.add_stream("libx264", rate, options)
    stream.pix_fmt = "yuv420p"
    stream.colorspace = BT601
    stream.color_range = LIMITED_RANGE
    stream.thread_count = 1
    return stream


def _add_prores(container: OutputContainer, rate: Fraction, size: tuple[int, int]) -> VideoStream:
    # The first encoder is several times as fast, and takes no odd sizes.
    stream = container.add_stream("prores_aw" if size == _even(*size) else "prores_ks", rate)
    assert isinstance(stream, VideoStream)
    stream.pix_fmt = "yuva444p10le"
    stream.colorspace = stream.color_primaries = stream.color_trc = _BT709
    stream.color_range = LIMITED_RANGE
    stream.thread_count = 1
    return stream


@contextmanager
def _sound_track(
    container: OutputContainer, sound: Sound, codec: Literal["aac", "pcm_s16le"]
) -> Iterator[Callable[[float], None]]:
    """Yield a function that adds the sound up to a time in seconds."""
    stream = container.add_stream(codec, sound.rate, layout=sound.layout)
    stream.bit_rate = _BITS_A_CHANNEL * stream.layout.nb_channels
    written = 0
    with closing(sound.samples()) as pieces:
        waiting = np.empty((0, 0), np.float32)

        def add_until(seconds: float) -> None:
            nonlocal written, waiting
            while (missing := round(seconds * sound.rate) - written) > 0:
                due, waiting = np.hsplit(waiting if waiting.size else next(pieces), [missing])
                frame = AudioFrame.from_ndarray(np.ascontiguousarray(due), "fltp", sound.layout)
                frame.sample_rate = sound.rate
                frame.time_base = Fraction(1, sound.rate)
                frame.pts = written
                written += frame.samples
                container.mux(stream.encode(frame))

        yield add_until
    container.mux(stream.encode(None))


def gif_frame_milliseconds(fps: float) -> int:
    """Return the milliseconds between frames, within what a GIF can hold and a browser plays."""
    return max(20, round(1000 / max(fps, _MIN_FPS)))


def animated_webp(frames: Sequence[Pixels], fps: float) -> bytes:
    first, *rest = (Image.fromarray(frame) for frame in frames)
    buffer = io.BytesIO()
    first.save(buffer, "WEBP", save_all=True, append_images=rest, duration=round(1000 / fps), loop=0, quality=70)
    return buffer.getvalue()
