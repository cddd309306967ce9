"""The default encoders as they run by default on a CPU, beside the same in eager PyTorch and fp32.

The default gains by its arithmetic, and by showing DINOv2 fewer frames where that scores the same.
"""

import itertools
import time
from functools import partial
from unittest.mock import patch

import av
import cv2
import numpy as np
import torch
from recording import long_recording
from rows import in_turn

from reelwright.encoders.features import appearance, catalogue
from reelwright.encoders.features.extraction import encode_clips
from reelwright.encoders.features.steps import RUN_FRAMES, STEP_FRAMES, Steps
from reelwright.io.machine import reuse_freed_memory
from reelwright.runtime.hardware import Hardware
from reelwright.tasks.classify.models import probe
from reelwright.tasks.events import network
from reelwright.tasks.events.extractor import StepExtractor

STEPS, CLIPS, PICTURES = 128, 6, 24
EAGER = "Eager PyTorch in fp32"


def pretrained(names):
    architecture = catalogue.describe(names)
    encoders = catalogue.EncoderSet(architecture).eval().requires_grad_(False)
    encoders.load_state_dict(catalogue.download(architecture).tensors, strict=False)
    return encoders


def frames_of(path, count, width, height):
    with av.open(path) as container:
        frames = itertools.islice(container.decode(video=0), 0, 2 * count, 2)
        return [frame.reformat(width, height, "rgb24", interpolation="AREA").to_ndarray() for frame in frames]


def seconds(work):
    started = time.perf_counter()
    with torch.no_grad():
        work()
    return time.perf_counter() - started


def compare(work, peer, ours, theirs, rounds):
    timers = partial(seconds, ours), partial(seconds, theirs)
    in_turn(work, peer, *timers, 1)  # the first pass pays for memory and kernels
    return in_turn(work, peer, *timers, rounds)


def for_events(recording, hardware, rounds):
    frames = frames_of(recording, STEP_FRAMES * STEPS + RUN_FRAMES, 256, 192)
    grey = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames]
    ends = range(RUN_FRAMES, RUN_FRAMES + STEP_FRAMES * STEPS, STEP_FRAMES)
    planes = np.stack([[*grey[end - RUN_FRAMES : end], *frames[end - 2].transpose(2, 0, 1)] for end in ends])
    extractor = StepExtractor(pretrained(network.TIERS[-1]), hardware)

    def eager():
        for batch in map(Steps, torch.from_numpy(planes).split(16)):
            for encoder in extractor.encoders.values():
                encoder(batch)

    ours = lambda: extractor.encode(iter(planes), list(extractor.encoders))  # noqa: E731
    return compare(
        f"The encoders of events, on {STEPS} steps", f"{EAGER}, with DINOv2 on every step", ours, eager, rounds
    )


def for_clips(recording, hardware, rounds):
    frames = torch.from_numpy(np.stack(frames_of(recording, 32 * CLIPS, 256, 256)))
    clips = frames.movedim(3, 1).unflatten(0, (CLIPS, 32))
    encoders = pretrained(probe.TIERS[-1])
    jobs = [(clip, list(encoders.encoders)) for clip in clips.split(1)]

    def eager():
        with patch.dict(appearance._FRAMES, scene=6, subject=16):
            for batch in clips.split(2):
                encoders(batch / 255)

    ours = lambda: list(encode_clips(encoders, hardware, jobs))  # noqa: E731
    return compare(f"The classifier's encoders, on {CLIPS} clips", f"{EAGER}, with more frames", ours, eager, rounds)


def networks_alone(recording, hardware, rounds):
    """Both sides get the same pictures, so this is what the arithmetic alone gains."""
    pictures = torch.from_numpy(np.stack(frames_of(recording, PICTURES, 140, 140))).movedim(3, 1)[None] / 255
    backbones = pretrained(["resnet18", "dinov2-small"]).backbones.values()

    def eager():
        for backbone in backbones:
            backbone(backbone.normalise(pictures))

    def ours():
        with hardware.autocast():
            eager()

    return compare(f"ResNet-18 and DINOv2 alone, on {PICTURES} pictures", EAGER, ours, eager, rounds)


def measure(data, scratch, rounds):
    reuse_freed_memory()  # as the command line does, and here for both sides
    return [
        row(long_recording(data, scratch), Hardware.detect("cpu"), rounds)
        for row in (for_events, for_clips, networks_alone)
    ]
