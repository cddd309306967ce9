"""Builds a run's encoders: those that were named, or the richest set that its budget allows."""

import itertools
import math
import shutil
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from reelwright.encoders.features import catalogue
from reelwright.encoders.features.catalogue import EncoderSet
from reelwright.encoders.features.steps import PLANES
from reelwright.encoders.weights.stored import StoredWeights
from reelwright.encoders.weights.tensor_files import read_tensors
from reelwright.engine.init_weights import InitialWeights
from reelwright.engine.job import TrainingInputs
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.files import make_folder
from reelwright.io.machine import cache_folder
from reelwright.io.progress import format_bytes, info, warn
from reelwright.io.ranks import local_world_size, rank_info
from reelwright.runtime.hardware import Hardware
from reelwright.tasks.events.config import EventsTrainConfig
from reelwright.tasks.events.data import EventData
from reelwright.tasks.events.extractor import BATCH_STEPS, StepExtractor
from reelwright.tasks.events.network import TIERS
from reelwright.tasks.events.recording_features import RecordingFeatures

_FEATURES_SHARE = 0.75
"""Features may take this much of a budget."""
_TUNED_RATE_SHARE = 0.005


def set_up_encoders(
    inputs: TrainingInputs[EventsTrainConfig], data: EventData, hardware: Hardware
) -> tuple[EncoderSet | None, str]:
    """Return the run's encoders, which a run on features lacks, and where their weights are from."""
    config = inputs.config
    if data.spec.size is None:
        if given := config.changed("encoders", "freeze_backbone", "weights"):
            raise UsageError(f"{inputs.data.name}: holds features, which need no encoder. Leave out {given[0]}.")
        return None, "random weights"
    encoders, origin = _build_encoders(inputs)
    encoders.requires_grad_(False).to(hardware.device)
    if _may_choose(inputs):
        source = RecordingFeatures(encoders, data.spec, hardware, inputs.data.name)
        missing = partial(source.missing_steps, list(data.annotated.values()))
        seconds = _FEATURES_SHARE * 60 * (config.minutes or 0)
        encoders.keep(_affordable(StepExtractor(encoders, hardware), hardware, data.spec.size, missing, seconds))
    if not encoders.backbones and (given := config.changed("freeze_backbone", "weights")):
        raise UsageError(f"These encoders have no weights, so leave out {given[0]}.")
    if not config.freeze_backbone:
        _prepare_tuning(encoders, data, hardware)
    return encoders, origin


def _prepare_tuning(encoders: EncoderSet, data: EventData, hardware: Hardware) -> None:
    """Let the last third of each backbone learn. Its input is kept on disk, which must have room."""
    steps = sum(data.spec.count(item.seconds) for item in data.annotated.values())
    needed = steps * PLANES * math.prod(data.spec.size or ()) * local_world_size()
    make_folder(folder := cache_folder())
    if needed > (free := shutil.disk_usage(folder).free):
        raise ReelwrightError(
            f"{folder}: has {format_bytes(free)} free, and tuning the encoders keeps {format_bytes(needed)} of frames "
            "there. Set REELWRIGHT_CACHE to a larger disk, give a longer --step, or leave out --no-freeze-backbone."
        )
    if hardware.device == "cpu":
        warn("on a CPU, a step that tunes the encoders takes hundreds of times as long as one that does not.")
    encoders.lr_scale = _TUNED_RATE_SHARE  # type: ignore[assignment]
    for stages in encoders.backbone_stages():
        for parameter in itertools.chain(*stages[-math.ceil(len(stages) / 3) :]):
            parameter.requires_grad_()


def _build_encoders(inputs: TrainingInputs[EventsTrainConfig]) -> tuple[EncoderSet, str]:
    """Return the richest encoders that may be used, and where their weights are from."""
    config = inputs.config
    initial = InitialWeights.at(config.weights)
    earlier = inputs.unfinished or (initial.record if initial and not config.encoders else None)
    architecture: catalogue.Architecture
    if earlier and "encoders" in (earlier.architecture or {}):
        architecture = earlier.architecture or {}
    else:
        architecture = catalogue.describe(config.encoders or TIERS[-1 if config.pretrained or initial else 0])
    encoders = EncoderSet(architecture).eval()
    encoders.for_steps()  # which refuses some, before anything is downloaded
    if not encoders.backbones or not (initial or config.pretrained):
        return encoders, "random weights"
    if initial:
        info(f"Only the encoders are taken from {config.weights}. The temporal network starts anew.")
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


def _may_choose(inputs: TrainingInputs[EventsTrainConfig]) -> bool:
    """Tell whether the budget decides. Several processes would not all measure the same."""
    config = inputs.config
    is_open = (
        config.pretrained and config.freeze_backbone and not (config.encoders or config.weights or inputs.unfinished)
    )
    return bool(config.minutes and is_open and rank_info().size == 1)


def _affordable(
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
