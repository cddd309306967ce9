"""Makes the long recording that the benchmarks read."""

import subprocess
from fractions import Fraction
from pathlib import Path

import av

import reelwright as rw
from reelwright.io.files import atomic_path

SECONDS = 300
FPS = 30


def hd_clips(data):
    """Return the first 50 videos of 720p or more."""
    paths = [example.footage.name for example in rw.open_dataset(data)]
    found = [path for path in paths if _short_side(path) >= 720][:50]
    if len(found) < 5:
        raise SystemExit(f"{data}: has {len(found)} videos of 720p or more. Give data with 5 or more.")
    return found


def _short_side(path):
    with av.open(path) as container:
        return min(container.streams.video[0].height, container.streams.video[0].width)


def join(clips, target):
    """Write the clips one after another at 720p, with x264's defaults, unless that was done before."""
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(target) as partial, av.open(partial, "w", "mp4") as container:
            # PyAV would otherwise cut each frame into slices, which x264 itself does not.
            stream = container.add_stream("libx264", FPS, width=1280, height=720, thread_type="FRAME")
            for number, frame in enumerate(frame for path in clips for frame in _frames(path)):
                frame.pts = number
                frame.time_base = Fraction(1, FPS)
                frame.pict_type = 0
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
    return target


def _frames(path):
    with av.open(path) as container:
        yield from (frame.reformat(1280, 720, "yuv420p") for frame in container.decode(video=0))


def repeat(video, seconds, target):
    """Loop a video for this long without encoding it again, unless that was done before."""
    if not target.exists():
        with atomic_path(target) as partial:
            looped = ["-stream_loop", "-1", "-i", f"file:{video}", "-t", str(seconds), "-c", "copy", "-f", "mp4"]
            subprocess.run(["ffmpeg", "-v", "error", "-y", *looped, f"file:{partial}"], check=True)
    return target


def long_recording(data, folder: Path):
    return repeat(join(hd_clips(data), folder / "joined.mp4"), SECONDS, folder / "recording.mp4")
