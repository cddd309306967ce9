"""A trained segmenter's speed and memory.

python benchmarks/segmenter.py speed RUN DAVIS    its time a frame on the val list, beside a pass of DINOv2-S
python benchmarks/segmenter.py memory RUN         the peak of `predict` on 100 and on 3,000 frames of 854x480
python benchmarks/segmenter.py objects RUN        the same on 3 frames, with 1 and with 254 objects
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


def peak_of_predict(run, frames, first_mask):
    """In MiB."""
    with tempfile.TemporaryDirectory() as name:
        video, mask = Path(name, "video.mp4"), Path(name, "first.png")
        write_mp4(video, frames, 25)
        write_mask(mask, first_mask, None)
        command = ["predict", run, video, "--mask", mask, "--out", Path(name, "masks")]
        _, status, usage = os.wait4(subprocess.Popen([sys.executable, "-m", "reelwright", *command]).pid, 0)
    assert status == 0
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def objects(options):
    colours = np.random.default_rng(0).integers(0, 256, (255, 3), np.uint8)
    for count in (1, 254):
        ids = np.zeros((480, 854), np.uint8)
        for number in range(count):
            cv2.circle(ids, (26 + 38 * (number % 22), 26 + 38 * (number // 22)), 14, number + 1, -1)
        frames = [np.roll(colours[ids], shift, axis=1) for shift in range(3)]
        print(f"Peak with {count} objects: {peak_of_predict(options.run, frames, ids):.0f} MiB")


def memory(options):
    first_mask = next(drawn(1))[1]
    peaks = [peak_of_predict(options.run, (frame for frame, _ in drawn(count)), first_mask) for count in (100, 3000)]
    print(f"Peak: {peaks[0]:.0f} MiB on 100 frames, {peaks[1]:.0f} MiB on 3,000; ratio {peaks[1] / peaks[0]:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["speed", "memory", "objects"])
    parser.add_argument("run")
    parser.add_argument("davis", nargs="?")
    options = parser.parse_args()
    {"speed": speed, "memory": memory, "objects": objects}[options.what](options)
