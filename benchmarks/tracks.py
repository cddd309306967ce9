"""Times what a segmenter's `predict` does around the model: taking a part of a long video, and writing the outputs.

    python benchmarks/tracks.py CLIP

CLIP is an MP4 or MOV of at least two seconds, which FFmpeg repeats for an hour. A tracker that only repeats its prompt
stands in for the model.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, cast
from unittest import mock

import numpy as np
from numpy.typing import NDArray
from torch import nn

import reelwright as rw
from reelwright.media.conversion import Pixels
from reelwright.tasks.segment.models.base import Prompts


class Repeater(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.ids: NDArray[np.uint8] = np.zeros((1, 1), np.uint8)

    def tracker(self) -> "Repeater":
        return self

    def step(self, frame: Pixels, prompts: Prompts) -> NDArray[np.uint8]:
        if prompts:
            self.ids = np.zeros(frame.shape[:2], np.uint8)
            for number, prompt in prompts.items():
                self.ids[prompt.mask] = number
        return self.ids


def discs(size: tuple[int, int], count: int) -> NDArray[np.uint8]:
    """Return a mask with a disc in each of the first cells of a grid of 16 by 16."""
    (row, y), (column, x) = (np.divmod(np.arange(side) * 16 / side, 1) for side in size)
    ids = row[:, None] * 16 + column + 1
    return cast(NDArray[np.uint8], (ids * (ids <= count) * (np.hypot(y[:, None] - 0.5, x - 0.5) < 0.4)).astype("u1"))


def main(clip: str, folder: Path) -> None:
    os.environ["REELWRIGHT_CACHE"] = str(folder / "cache")
    long = folder / "long.mp4"
    short = folder / "short.mp4"
    for target, seconds in (long, "3600"), (short, "2"):
        repeat = ["-stream_loop", "-1", "-i", clip, "-t", seconds, "-c", "copy"]
        subprocess.run(["ffmpeg", "-v", "error", *repeat, target], check=True)
    with mock.patch("reelwright.tasks.segment.model.published_segmenter", return_value=Repeater()):
        model = rw.load("sam2.1-tiny")
    size = rw.open_video(short).size
    print(f"{size[1]}x{size[0]}; the hour has {long.stat().st_size / 1e9:.1f} GB")

    def report(title: str, video: Path, objects: int = 1, **options: Any) -> None:
        options = {"mask": discs(size, objects), "out": tempfile.mkdtemp(dir=folder), **options}
        started = time.process_time()
        frames = model.predict(video, **options).frames
        seconds = time.process_time() - started
        print(f"{title}: {seconds:.2f} s of CPU for {frames} frames, {1000 * seconds / frames:.0f} ms a frame")

    report("Warming up", short)
    report("2 s as a file", short)
    report("2 s of the hour, first use", long, start=3000, end=3002)
    report("2 s of the hour, again", long, start=3000, end=3002)
    report("2 s as a file, prompted at its end", short, mask={len(rw.open_video(short)) - 1: discs(size, 1)})
    report("With --cutout", short, cutout=True)
    for objects in (1, 254):
        report(f"{objects} objects, --no-overlay", short, objects, overlay=False)
        report(f"{objects} objects, --no-overlay --coco", short, objects, overlay=False, coco=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
