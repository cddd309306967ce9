"""Our SAM 2.1 tracker beside transformers' video predictor.

python benchmarks/sam2.py speed DAVIS SEQUENCE [--model NAME] [--frames N] [--exact]    times and J&F
python benchmarks/sam2.py memory                peak memory over 3,000 frames, on the tests' small network
"""

import argparse
import resource
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import Sam2VideoModel, Sam2VideoProcessor
from vos_benchmark.evaluator import Evaluator

import reelwright as rw
from reelwright.io.machine import reuse_freed_memory
from reelwright.tasks.segment.models.base import Prompt
from reelwright.tasks.segment.models.sam2 import SAM2_NAMES, Sam2


def theirs(model, processor, frames, masks):
    state = processor.init_video_session(video=frames)
    processor.add_inputs_to_inference_session(state, 0, list(masks), input_masks=list(masks.values()))
    for output in model.propagate_in_video_iterator(state, start_frame_idx=0):
        logits = processor.post_process_masks([output.pred_masks], [frames[0].shape[:2]], binarize=False)[0][:, 0]
        highest, winners = logits.max(0)
        yield np.array(output.object_ids, np.uint8)[winners] * (highest > 0).numpy()


def ours(name, frames, masks):
    """As a user runs it, with the default device and precision."""
    stream = rw.load(name).stream()
    for index, frame in enumerate(frames):
        yield stream.step(frame, None if index else masks)


def with_every_cell(name, frames, masks):
    tracker = Sam2.published(name, exact=True).tracker()
    for index, frame in enumerate(frames):
        yield tracker.step(frame, {} if index else {number: Prompt(mask) for number, mask in masks.items()})


def timed(run):
    """The next frame's ids, and the seconds that they took on the clock and on the cores."""
    clock, cores = time.perf_counter(), time.process_time()
    return next(run), time.perf_counter() - clock, time.process_time() - cores


def scores(found, truth):
    """J and F, without the first and the last frame, as DAVIS has it."""
    evaluator = Evaluator()
    for ids, true_ids in zip(found[1:-1], truth[1:-1], strict=True):
        evaluator.feed_frame(ids, true_ids)
    return [np.mean(list(by_object.values())) / 100 for by_object in evaluator.conclude()]


def speed(options):
    def read(kind):
        return sorted((options.davis / kind / "480p" / options.sequence).iterdir())[: options.frames]

    frames = [np.array(Image.open(path).convert("RGB")) for path in read("JPEGImages")]
    truth = [np.atleast_3d(Image.open(path))[..., 0] for path in read("Annotations")]
    masks = {int(number): truth[0] == number for number in np.unique(truth[0]) if number}
    place = SAM2_NAMES[options.model]
    reference = Sam2VideoModel.from_pretrained(place), Sam2VideoProcessor.from_pretrained(place)
    runs = {"transformers": theirs(*reference, frames, masks), "ours": ours(options.model, frames, masks)}
    if options.exact:
        runs["ours, exact"] = with_every_cell(options.model, frames, masks)
    # They take turns by the frame, so that other work on the machine slows all alike.
    turns = [[timed(run) for run in runs.values()] for _ in frames]
    results = [list(zip(*column, strict=True)) for column in zip(*turns, strict=True)]
    their_ids, their_clock, _ = results[0]
    print(f"{options.model} on {options.sequence}: {len(frames)} frames, {torch.get_num_threads()} threads")
    print(f"{'':14}{'s a frame':>10}{'CPU s':>8}{'speed':>8}{'J':>8}{'F':>8}{'J&F':>8}{'J to theirs':>13}")
    for name, (ids, clock, cores) in zip(runs, results, strict=True):
        j, f = scores(ids, truth)
        print(
            f"{name:14}{np.mean(clock):10.2f}{np.mean(cores):8.2f}{sum(their_clock) / sum(clock):8.2f}"
            f"{j:8.4f}{f:8.4f}{(j + f) / 2:8.4f}{scores(ids, their_ids)[0]:13.4f}"
        )


def memory(_):
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
    from small_sam2 import small_sam2

    tracker, random = small_sam2(side=128).tracker(), np.random.default_rng(0)
    for index in range(3000):
        mask = np.zeros((480, 854), bool)
        mask[100:300, index % 600 : index % 600 + 200] = True
        tracker.step(random.integers(0, 256, (480, 854, 3), np.uint8), {} if index % 20 else {1: Prompt(mask)})
        if index + 1 in (100, 1000, 3000):
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
            print(f"{index + 1:5} frames, a correction every 20: {peak:.1f} MiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    commands.add_parser("memory").set_defaults(run=memory)
    command = commands.add_parser("speed")
    command.set_defaults(run=speed)
    command.add_argument("davis", type=Path)
    command.add_argument("sequence")
    command.add_argument("--model", choices=SAM2_NAMES, default="sam2.1-tiny")
    command.add_argument("--frames", type=int)
    command.add_argument("--exact", action="store_true", help="also our exact mode")
    options = parser.parse_args()
    reuse_freed_memory()
    options.run(options)
