"""Opens the long recording and reads ten scattered frames exactly, beside TorchCodec."""

import os
import random
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
from recording import FPS, SECONDS, long_recording
from rows import Row, in_turn

import reelwright as rw
from reelwright.io.machine import usable_cores

FRAMES = 10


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
        if np.abs(frames.astype(np.int16) - pictures.pop(seed, frames)).mean((1, 2, 3)).max() > 1:
            raise SystemExit(f"{path}: TorchCodec gives other frames.")
        return seconds

    ours(0)  # which imports the modules, and brings the file into memory
    settings = (1, usable_cores(), 0)  # 0 leaves it to FFmpeg
    our_seeds, their_seeds = iter(range(rounds)), iter(range(rounds))

    def their_best():
        seed = next(their_seeds)
        return min(theirs(seed, threads) for threads in settings)

    work = "Open the recording and read ten scattered frames"
    return [in_turn(work, "TorchCodec, exact", lambda: ours(next(our_seeds)), their_best, rounds)]
