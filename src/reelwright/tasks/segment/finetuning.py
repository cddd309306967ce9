"""Adapts a segmenter to one annotated frame."""

import copy
import math
from contextlib import closing
from dataclasses import replace
from itertools import repeat

import torch

from reelwright.data.loader.batches import endless_batches
from reelwright.engine.optimisers import Optimisation
from reelwright.engine.train_step import TrainStep
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.progress import ProgressBar
from reelwright.media.conversion import Pixels
from reelwright.media.masks import Ids
from reelwright.runtime import distributed
from reelwright.runtime.hardware import Hardware, kept_random_state
from reelwright.tasks.segment.feed import training_batches
from reelwright.tasks.segment.loss import SegmentationLoss, pass_losses
from reelwright.tasks.segment.models.base import Segmenter
from reelwright.tasks.segment.models.catalogue import entry_for
from reelwright.tasks.segment.models.feelvos import Feelvos
from reelwright.tasks.segment.samples.annotated import AnnotatedFrame, StillFrame
from reelwright.tasks.segment.samples.sampler import SampleGenerator

_HARD_SHARE = 0.25


def finetune(network: Segmenter, frame: Pixels, ids: Ids, steps: int, hardware: Hardware) -> Segmenter:
    """Return a copy that is fine-tuned on videos made of this frame. The backbone stays as it is."""
    entry = entry_for(network)
    network = copy.deepcopy(network)
    sampling = replace(entry.sampling, paste=entry.sampling.paste / 2)
    weights = entry.loss
    if isinstance(network, Feelvos):
        if network.design.classes:
            raise UsageError("With --loss classes a model does not learn from a mask. Leave out --finetune-steps.")
        network.requires_grad_(False)
        for part in network.adaptable_modules():
            part.requires_grad_(True)
        sampling = replace(sampling, short_side=network.design.short_side)
        weights = {"triplet": 1.0} if network.design.embedding_only else weights
    still = StillFrame("The first frame", AnnotatedFrame(frame, ids))
    samples = SampleGenerator([still], sampling.fitted_to(ids.shape))
    optimisation = Optimisation("adamw", entry.finetune_lr, weight_decay=0, warmup=0.2, clip_grad=1)
    jobs = endless_batches([0], 1, 0, 0)
    hardware = replace(hardware, workers=0)
    with_loss = SegmentationLoss(network, weights, True, None)
    with (
        kept_random_state(hardware.device),
        torch.enable_grad(),
        distributed.single_process(),
        closing(training_batches(samples, jobs, network.takes_flow, hardware, repeat(_HARD_SHARE))) as batches,
        ProgressBar("Adapting", steps) as bar,
    ):
        torch.manual_seed(0)
        train_step = TrainStep(with_loss, pass_losses, optimisation, hardware, freeze_norm=True)
        for step in range(steps):
            loss = train_step.step([next(batches)], optimisation.rate(step, steps), step)["loss"]
            if not math.isfinite(loss):
                raise ReelwrightError(
                    "Adapting gave a loss that is not finite. Give --precision fp32, or no --finetune-steps."
                )
            bar.advance()
    return network.eval()
