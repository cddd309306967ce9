"""Each task's default model on a GPU, beside the same machine's CPU.

python benchmarks/cuda.py SCRATCH [MINUTES] [TASK...]

It trains from random weights on drawn videos, for MINUTES on each device. The rate and the waiting share are those of
the run's own record, so they include starting the workers and validating along the way. The weights that the GPU
trained then answer for unseen videos on both devices.
"""

import json
import os
import sys
import time
from pathlib import Path

import av
import cv2
import numpy as np
import torch
from PIL import Image

import reelwright as rw

DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
# The videos of each direction, their frames, and their height and width.
DATA = {"classify": (10, 32, (240, 320)), "forecast": (15, 24, (64, 64)), "segment": (2, 10, (240, 320))}


def draw_video(rng, direction, length, size):
    """Returns the frames and masks of a disc that moves over a smooth texture."""
    height, width = size
    ground = cv2.resize(rng.integers(40, 200, (12, 16, 3), np.uint8), (width, height), interpolation=cv2.INTER_CUBIC)
    middle = rng.uniform(0.4, 0.6, 2) * (width, height)
    step = np.array(direction) * rng.uniform(0.01, 0.02) * height
    masks = np.zeros((length, height, width), np.uint8)
    for number, mask in enumerate(masks):
        cv2.circle(mask, (middle + step * (number - length / 2)).astype(int).tolist(), height // 8, 1, -1)
    return np.where(masks[..., None] > 0, rng.choice([10, 245], 3).astype(np.uint8), ground), masks


def write_video(path, frames):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 15, height=frames.shape[1], width=frames.shape[2])
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


def draw_data(task, folder, videos, seed):
    """Returns each video's path and first mask."""
    rng, drawn = np.random.default_rng(seed), []
    for label, direction in DIRECTIONS.items():
        for index in range(videos):
            frames, masks = draw_video(rng, direction, *DATA[task][1:])
            path = (folder / label if task == "classify" else folder) / f"{label}{index}.mp4"
            write_video(path, frames)
            drawn.append((path, masks[0]))
            if task == "segment":
                path.with_suffix("").mkdir(exist_ok=True)
                for number, mask in enumerate(masks):
                    Image.fromarray(mask).save(path.with_suffix("") / f"{number:05d}.png")
    return drawn


def describe_training(run):
    record = json.loads((run / "run.json").read_text())
    fit, batch_size = record["fits"]["final"], record["plan"]["batch_size"]
    return (
        f"{record['model']} on {record['hardware']}: {fit['step'] * batch_size / fit['seconds']:.1f} samples a second, "
        f"{fit['waiting_seconds'] / fit['seconds']:.0%} waiting for data "
        f"({fit['step']} steps of {batch_size} in {fit['seconds']:.1f} s)"
    )


def answers(task, model, videos):
    if task == "classify":
        return np.array([list(model.predict(path).probabilities.values()) for path, _ in videos])
    if task == "forecast":
        return np.array([model.predict(path).frames for path, _ in videos], int)
    return np.array([model.predict(path, mask=mask).masks for path, mask in videos], int)


def describe_difference(task, found, expected):
    if task == "segment":
        return f"{(found != expected).mean((2, 3)).max():.3%} of a frame's pixels"
    return f"{np.abs(found - expected).max():.2g} " + ("in a probability" if task == "classify" else "of 255 levels")


def measure(task, folder, minutes):
    draw_data(task, folder / "data", DATA[task][0], seed=0)
    unseen = draw_data(task, folder / "unseen", 1, seed=1)
    for device in ("cuda", "cpu"):
        options = {"task": task, "minutes": minutes, "device": device, "pretrained": False, "overwrite": True}
        started = time.monotonic()
        run = rw.train(folder / "data", folder / device, **options).run
        print(f"{task}: {describe_training(run)}; the call took {time.monotonic() - started:.0f} s", flush=True)
    expected = answers(task, rw.load(folder / "cuda", device="cpu", precision="fp32"), unseen)
    for precision in ("fp32", "bf16", "fp16"):
        found = answers(task, rw.load(folder / "cuda", device="cuda", precision=precision), unseen)
        difference = describe_difference(task, found, expected)
        print(f"{task}: CUDA in {precision} differs from the CPU in fp32 by at most {difference}", flush=True)


def main(scratch, minutes=0.5, *tasks):
    print(f"{torch.cuda.get_device_name()}, {os.cpu_count()} cores, PyTorch {torch.__version__}", flush=True)
    for task in tasks or DATA:
        measure(task, Path(scratch, task), float(minutes))


if __name__ == "__main__":
    main(*sys.argv[1:])
