"""Refuses a --stride or --fps that is within its bounds, but absurd for the videos at hand."""

from typing import NoReturn

from reelwright.data.loader.sampling import Sampling
from reelwright.data.packs.reader import Pack
from reelwright.io.errors import video_error


def shows_one_frame(sampling: Sampling, frames: int, fps: float | None) -> bool:
    """Tell whether a step is over twice the video, or the whole clip is shorter than a frame. A still is exempt."""
    if sampling.segments or min(sampling.frames, frames) < 2:
        return False
    step = (fps / sampling.fps if fps else 1) if sampling.fps else sampling.stride or 1
    return step > 2 * frames or step * (sampling.frames - 1) < 0.5


def refuse_sampling_rate(name: str, sampling: Sampling) -> NoReturn:
    remedy = "Give an --fps nearer to its own rate." if sampling.fps else "Lower --stride."
    raise video_error(name, "too-short", f"a clip of {sampling} would span only one frame of video", remedy)


def require_motion(pack: Pack, sampling: Sampling) -> None:
    """Refuse a stride or a rate that suits none of the videos."""
    videos = zip(pack.column("frames"), pack.column("fps"), pack.column("timed"), strict=True)
    if len(pack) and all(shows_one_frame(sampling, frames, fps if timed else None) for frames, fps, timed in videos):
        refuse_sampling_rate(pack.name, sampling)
