"""Builds a run's encoders: those that were named, or the richest set that its budget allows."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import torch

from reelwright.encoders.features import catalogue
from reelwright.encoders.features.catalogue import EncoderSet
from reelwright.encoders.features.steps import PLANES
from reelwright.encoders.weights.stored import StoredWeights
from reelwright.encoders.weights.tensor_files import read_tensors
from reelwright.engine.init_weights import InitialWeights
from reelwright.engine.job import TrainingInputs
from reelwright.io.errors import ReelwrightError
from reelwright.io.ranks import rank_info
from reelwright.runtime.hardware import Hardware
from reelwright.tasks.events.config import EventsTrainConfig
from reelwright.tasks.events.features import BATCH_STEPS, StepExtractor
from reelwright.tasks.events.network import TIERS

FEATURES_SHARE = 0.75
"""Features may take this much of a budget."""


def build_encoders(inputs: TrainingInputs[EventsTrainConfig]) -> tuple[EncoderSet, str]:
    """Return the richest encoders that may be used, and where their weights are from."""
    config = inputs.config
    initial = InitialWeights.at(config.weights)
    earlier = inputs.unfinished or (initial.record if initial and not config.encoders else None)
    if earlier and "encoders" in (earlier.architecture or {}):
        architecture = earlier.architecture or {}
    else:
        architecture = catalogue.describe(config.encoders or TIERS[-1 if config.pretrained or initial else 0])
    encoders = EncoderSet(architecture).eval()
    encoders.for_steps()  # which refuses some, before anything is downloaded
    if not encoders.backbones or not (initial or config.pretrained):
        return encoders, "random weights"
    if initial:
        tensors = read_tensors(initial.own_file())[0]
        stored = StoredWeights(
            str(config.to_dict()["weights"]), {k.removeprefix("encoders."): v for k, v in tensors.items()}
        )
    else:
        stored = catalogue.download(architecture)
    if lacking := [name for name, _ in encoders.named_parameters() if name not in stored.tensors]:
        raise ReelwrightError(
            f"{stored.source}: has no weights for {lacking[0].split('.')[1]}. "
            "Give a run that finds events, or a probe's run, with these --encoders."
        )
    encoders.load_state_dict(stored.tensors, strict=False)
    return encoders, stored.source


def may_choose(inputs: TrainingInputs[EventsTrainConfig]) -> bool:
    """Tell whether the budget decides. Several processes would not all measure the same."""
    config = inputs.config
    is_open = config.pretrained and not (config.encoders or config.weights or inputs.unfinished)
    return bool(config.minutes and is_open and rank_info().size == 1)


def affordable(
    extractor: StepExtractor,
    hardware: Hardware,
    size: Sequence[int],
    missing_steps: Callable[[str], int],
    seconds: float,
) -> Sequence[str]:
    """Return the richest tier whose features fit in these seconds or are all cached, or else the cheapest."""
    missing = {name: missing_steps(name) for name in TIERS[-1]}
    count = BATCH_STEPS[hardware.device] * (torch.get_num_threads() if hardware.device == "cpu" else 1)
    noise = np.random.default_rng(0).integers(0, 256, (count, PLANES, *size), np.uint8)

    def step_seconds(names: Sequence[str]) -> float:
        before = time.monotonic()
        extractor.encode(iter(noise), names)
        return (time.monotonic() - before) / count

    for tier in reversed(TIERS[1:]):
        names = [name for name in tier if missing[name]]
        # The first pass pays for memory and kernels.
        if not names or max(map(missing.__getitem__, names)) * min(step_seconds(names) for _ in range(3)) <= seconds:
            return tier
    return TIERS[0]
