"""Opens the long recording and reads ten scattered frames exactly, beside TorchCodec."""

import os
import random
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
from recording import FPS, SECONDS, long_recording
from rows import Row

import reelwright as rw
from reelwright.io.machine import usable_cores

FRAMES = 10
MIN_ROUNDS = 7
"""Each round takes other frames, and their distance from a keyframe varies much."""


def measure(data: Path, scratch: Path, rounds: int) -> list[Row]:
    from torchcodec.decoders import VideoDecoder

    path = long_recording(data, scratch)
    pictures = {}

    def scattered(seed):
        return random.Random(seed).sample(range(SECONDS * FPS), FRAMES)

    def ours(seed):
        with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, REELWRIGHT_CACHE=cache):
            started = time.perf_counter()
            with rw.open_video(path) as video:
                pictures[seed] = video.frames(scattered(seed))
            return time.perf_counter() - started

    def theirs(seed, threads):
        started = time.perf_counter()
        decoder = VideoDecoder(path, seek_mode="exact", num_ffmpeg_threads=threads, dimension_order="NHWC")
        frames = decoder.get_frames_at(scattered(seed)).data.numpy()
        seconds = time.perf_counter() - started
        if np.abs(frames.astype(np.int16) - pictures[seed]).mean((1, 2, 3)).max() > 1:
            raise SystemExit(f"{path}: TorchCodec gives other frames.")
        return seconds

    ours(0)  # which imports the modules, and brings the file into memory
    our_seconds = []
    their_seconds = {threads: [] for threads in (1, usable_cores(), 0)}  # 0 leaves it to FFmpeg
    for seed in range(max(rounds, MIN_ROUNDS)):
        our_seconds.append(ours(seed))
        for threads, seconds in their_seconds.items():
            seconds.append(theirs(seed, threads))
        pictures.clear()
    best = min(their_seconds.values(), key=statistics.mean)
    return [Row("Open the recording and read ten scattered frames", "TorchCodec, exact", our_seconds, best)]
