"""Segmenters from a box, with their default device and precision.

python benchmarks/track.py speed DAVIS      J&F of `track` on the val list, and its speed beside sam2.1-tiny's
python benchmarks/track.py returns DAVIS    an object that leaves the picture for 30 frames and comes back elsewhere
"""

import argparse
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from sam2 import scores

import reelwright as rw
from reelwright.io.machine import reuse_freed_memory

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from returning import davis_frames, davis_masks, leaving_and_returning

SAM_MEMORY_FULL = 7
"""SAM's frames get slower until it has this many to remember."""
PAIRS = [("car-roundabout", "paragliding-launch"), ("drift-chicane", "car-roundabout"), ("blackswan", "drift-chicane")]


def tracked(model, frames, first_mask):
    """The masks from the first one's box, and the seconds that each took, with all that a new stream sets up."""
    stream, box = model.stream(), cv2.boundingRect(first_mask.view(np.uint8))
    masks, seconds = [], []
    for number, frame in enumerate(frames):
        before = time.perf_counter()
        masks.append(stream.step(frame, box=None if number else box))
        seconds.append(time.perf_counter() - before)
    return masks, np.array(seconds)


def speed(options):
    model = rw.load(options.model)
    sam = options.sam_frames and rw.load("sam2.1-tiny")
    print(f"{torch.get_num_threads()} threads\n{'':20}{'frames':>7}{'J':>7}{'F':>7}{'J&F':>7}{'s':>8}{'SAM, s':>8}")
    rows = []
    for name in (options.davis / "ImageSets/2016" / f"{options.split}.txt").read_text().split():
        frames, truth = davis_frames(options.davis, name), davis_masks(options.davis, name)
        masks, seconds = tracked(model, frames, truth[0])
        j, f = scores(masks, [mask.view(np.uint8) for mask in truth])
        theirs = np.nan
        if sam:  # its remaining frames are taken to cost what the timed ones with a full memory did
            timed = tracked(sam, frames[: options.sam_frames], truth[0])[1]
            theirs = timed.sum() + (len(frames) - len(timed)) * timed[SAM_MEMORY_FULL:].mean()
        rows.append((len(frames), j, f, seconds.sum(), theirs))
        print(
            f"{name:20}{len(frames):7}{j:7.3f}{f:7.3f}{(j + f) / 2:7.3f}{seconds.sum():8.1f}{theirs:8.1f}", flush=True
        )
    count, j, f, ours, theirs = np.sum(rows, 0)
    print(f"J&F {(j + f) / 2 / len(rows):.3f}; {ours / count:.3f} s a frame, and SAM {theirs / count:.2f} s")
    if sam:
        print(f"{theirs / ours:.1f} times as fast. SAM was timed on up to {options.sam_frames} frames of each video.")


def returns(options):
    model = rw.load(options.model)
    for subject, scene in PAIRS[: options.pairs]:
        frames, truth = leaving_and_returning(options.davis, subject, scene)
        masks, seconds = tracked(model, frames, truth[0])
        away = np.array([not mask.any() for mask in truth])
        shown = sum(mask.any() for mask, gone in zip(masks, away, strict=True) if gone)
        j = [(mask & true).sum() / max(1, (mask | true).sum()) for mask, true in zip(masks, truth, strict=True)]
        print(f"{subject} over {scene}: a mask in {shown} of {away.sum()} frames away, at {seconds[away].mean():.2f} s")
        print(f"  J on the way out {np.round(j[:10], 2)}\n  J on the way in  {np.round(j[-10:], 2)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["speed", "returns"])
    parser.add_argument("davis", type=Path)
    parser.add_argument("--model", default="track", help="a name or a run folder")
    parser.add_argument("--split", default="val")
    parser.add_argument("--sam-frames", type=int, default=9, help="of each video: 0 for none, or at least 8")
    parser.add_argument("--pairs", type=int, help="how many of the objects that return")
    options = parser.parse_args()
    reuse_freed_memory()
    {"speed": speed, "returns": returns}[options.what](options)
