"""A trained segmenter's speed and memory.

python benchmarks/segmenter.py speed RUN DAVIS    its time a frame on the val list, beside a pass of DINOv2-S
python benchmarks/segmenter.py memory RUN         the peak of `predict` on 100 and on 3,000 frames of 854x480
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from transformers import Dinov2Model

import reelwright as rw
from reelwright.media.mask_files import write_mask
from reelwright.media.writing import write_mp4

PEER_EVERY = 10


def speed(options):
    model, peer = rw.load(options.run), Dinov2Model.from_pretrained("facebook/dinov2-small").eval()
    ours, theirs = [], []
    for example in rw.open_dataset(options.davis).filter(lambda example: example.split == "val"):
        stream, first, own = model.stream(), example.masks[0], []
        for number, frame in enumerate(example.video):
            before = time.perf_counter()
            stream.step(frame, None if number else first)
            own.append(time.perf_counter() - before)
            if number % PEER_EVERY == 1:
                pixels = torch.from_numpy(cv2.resize(frame, (756, 420))).movedim(2, 0)[None] / 255
                before = time.perf_counter()
                with torch.inference_mode():
                    peer(pixels)
                theirs.append(time.perf_counter() - before)
        print(f"{example.id:20}{np.mean(own):.3f} s a frame")
        ours += own
    ratio = np.mean(ours) / np.median(theirs)
    print(f"Mean {np.mean(ours):.3f} s; DINOv2-S at 420x756, median {np.median(theirs):.3f} s; ratio {ratio:.2f}")


def drawn(count):
    """A disk that circles over a still background, and its mask."""
    scene = cv2.resize(np.random.default_rng(0).integers(60, 200, (12, 20, 3), np.uint8), (854, 480))
    for number in range(count):
        centre = round(427 + 300 * np.cos(number / 50)), round(240 + 150 * np.sin(number / 50))
        mask = cv2.circle(np.zeros((480, 854), np.uint8), centre, 24, 1, -1)
        yield cv2.circle(scene.copy(), centre, 24, (250, 30, 30), -1), mask


def memory(options):
    peaks = []
    for count in (100, 3000):
        with tempfile.TemporaryDirectory() as name:
            video, mask = Path(name, "video.mp4"), Path(name, "first.png")
            write_mp4(video, (frame for frame, _ in drawn(count)), 25)
            write_mask(mask, next(drawn(1))[1], None)
            command = ["predict", options.run, video, "--mask", mask, "--out", Path(name, "masks")]
            _, status, usage = os.wait4(subprocess.Popen([sys.executable, "-m", "reelwright", *command]).pid, 0)
            assert status == 0
            peaks.append(usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
    print(f"Peak: {peaks[0]:.0f} MiB on 100 frames, {peaks[1]:.0f} MiB on 3,000; ratio {peaks[1] / peaks[0]:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["speed", "memory"])
    parser.add_argument("run")
    parser.add_argument("davis", nargs="?")
    options = parser.parse_args()
    {"speed": speed, "memory": memory}[options.what](options)
