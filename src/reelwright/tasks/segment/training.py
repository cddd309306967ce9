"""Defines a segmenter's training job."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from markupsafe import Markup
from torch import nn

from reelwright.config.data import PackSettings
from reelwright.config.input_size import require_input_fits
from reelwright.data.loader.batches import endless_batches
from reelwright.data.packs.recordings import FrameRange, remote_pieces
from reelwright.engine.budget import Speed, Workload
from reelwright.engine.job import Outcome, TrainingInputs, TrainingJob, loss_text
from reelwright.engine.optimisers import Optimisation
from reelwright.engine.partition import FINAL
from reelwright.engine.train_step import Batches, Objective
from reelwright.io.errors import UsageError
from reelwright.io.progress import ProgressBar
from reelwright.runtime import distributed
from reelwright.runtime.run_record import Plan
from reelwright.tasks.segment.config import SegmentTrainConfig
from reelwright.tasks.segment.data import annotated, prepare
from reelwright.tasks.segment.feed import training_batches
from reelwright.tasks.segment.loss import SegmentationLoss, hard_pixel_share, pass_losses
from reelwright.tasks.segment.metrics import VideoScores, compute_metrics
from reelwright.tasks.segment.models.base import Segmenter
from reelwright.tasks.segment.models.feelvos import Feelvos
from reelwright.tasks.segment.models.feelvos_light import LightFeelvos
from reelwright.tasks.segment.network import InitialNetwork
from reelwright.tasks.segment.record import Framing, SegmentRecord
from reelwright.tasks.segment.samples.sampler import SampleGenerator, Sampling
from reelwright.tasks.segment.scorer import MaskScorer
from reelwright.tasks.segment.scoring import drop_extra_pictures, score_video

_DEFAULT_MINUTES = 10
_MIN_STEPS = 300
_STEPS_PER_FRAME = 5
_SCORING_SHARE = 0.3
"""Scoring takes at most this share of a budget in minutes."""
_MONITORED_VIDEOS = 4
_MONITORED_FRAMES = 10
_MONITORED_SHARE = 1 / 6
_TIMED_FRAMES = 5
_CALIBRATION_SAMPLES = 16


class SegmentJob(TrainingJob[SegmentTrainConfig, FrameRange, VideoScores]):
    record_type = SegmentRecord
    network: Segmenter

    def __init__(self, inputs: TrainingInputs[SegmentTrainConfig]) -> None:
        super().__init__(inputs)
        config = self.config
        if inputs.module is not None:
            raise UsageError("A module of your own can classify or forecast. To segment, give a model's name.")
        pack, val = self.pack(PackSettings.for_masks(config.size))
        self.framing = Framing(pack.settings)
        self.partition, ids = prepare(pack, val, config)
        self.initial = InitialNetwork.of(config, ids)
        entry = self.initial.entry
        self.name = self.initial.name
        self.origin = self.initial.origin
        self.network = self.initial.network.to(self.hardware.device)
        self.loss_weights = config.loss or dict(entry.loss)
        self.with_loss = SegmentationLoss(self.network, self.loss_weights, config.upsample_logits, inputs.loss)
        self.optimisation = Optimisation.of(config, entry.lr, entry.optimizer)
        self.initial.set_lr_scales(config, self.optimisation.lr)
        self.freeze_norm = config.freeze_norm is not False
        self.batch_size = config.batch_size or entry.batch_size
        self.sampling = self._choose_sampling(entry.sampling)
        self.scorer = MaskScorer(pack.name)
        self.most_scored_frames: int | None = None

    def _choose_sampling(self, sampling: Sampling) -> Sampling:
        if isinstance(self.network, Feelvos):
            design = self.network.design
            sampling = replace(sampling, short_side=design.short_side, classes=tuple(design.classes))
        if "ordered" in self.config.references:
            sampling = replace(sampling, frames=3)
        sizes = sorted((video.recording.size for video in self.partition.fits[FINAL].train), key=min)
        median_size = sizes[len(sizes) // 2]
        sampling = sampling.changed_by(self.config, self.config.seed, median_size)
        share = math.ceil(self.batch_size / distributed.world_size())
        flags = "--batch-size, --frames or --crop"
        require_input_fits(sampling.frames, sampling.crop or median_size, flags, batch_size=share)
        return sampling

    @property
    def module(self) -> nn.Module:
        return self.with_loss

    def identity(self) -> object:
        def identify(video: FrameRange) -> tuple[object, ...]:
            packed = annotated(video)
            return video.recording.digest, packed.pack.mask_digest(packed.row), packed.first, packed.stop

        return [list(map(identify, side)) for fit in self.partition.fits.values() for side in fit]

    def record_fields(self) -> dict[str, Any]:
        return {
            "architecture": self.network.architecture(),
            "preprocessing": self.framing,
            "sampling": asdict(self.sampling),
            "loss": None if self.inputs.loss else self.loss_weights,
            "most_scored_frames": self.most_scored_frames,
        }

    def plan(self, measure: Callable[[float], Speed], spent: Callable[[], float]) -> Plan:
        """Limit the validation frames first, as tracking all of them could take the whole budget."""
        if self.config.steps or self.config.epochs:
            return super().plan(measure, spent)
        seconds = 60 * (self.config.minutes or _DEFAULT_MINUTES)
        speed = measure(min(30, 0.025 * seconds))
        frames = _SCORING_SHARE * seconds / len(self.partition.fits) / max(speed.clip_seconds, 1e-6)
        self.most_scored_frames = max(_TIMED_FRAMES, int(frames))
        return super().plan(lambda _: speed, spent)

    def workload(self) -> Workload:
        fits = self.partition.fits
        scored = {fit: list(self._scored(fit).values()) for fit in fits}
        return Workload(
            train_videos={fit: len(fold.train) for fit, fold in fits.items()},
            val_videos={fit: _count_frames(videos) for fit, videos in scored.items()},
            max_steps=max(_MIN_STEPS, _STEPS_PER_FRAME * _count_frames(fits[FINAL].train)),
            default_minutes=_DEFAULT_MINUTES,
            monitored_videos=max(_count_frames(_monitored(videos)) for videos in scored.values()),
        )

    def speed(self, fit: str, step_seconds: float, steps: int) -> Speed:
        held = self.partition.fits[fit].val
        timed = [_first_frames(video, _TIMED_FRAMES) for video in held[:1]]
        before = time.monotonic()
        list(self._track(timed))
        processes = max(1, min(distributed.world_size(), len(held)))
        return Speed(step_seconds, (time.monotonic() - before) / max(1, _count_frames(timed)) / processes)

    def begin(self, record: SegmentRecord, checkpoints: Path) -> None:
        self.most_scored_frames = record.most_scored_frames

    def begin_fit(self, fit: str) -> None:
        if isinstance(self.network, LightFeelvos) and self.initial.new_head:
            samples = self._samples(fit)
            keys = next(endless_batches(range(len(samples.videos)), _CALIBRATION_SAMPLES, self.config.seed, 0))
            pairs = [torch.from_numpy(samples.make(key.row, key.epoch or 0).frames[:2]) for key in keys]
            self.network.eval().calibrate(pair.to(self.hardware.device).movedim(3, 1) for pair in pairs)

    def _samples(self, fit: str) -> SampleGenerator:
        train = self.partition.fits[fit].train
        given = self.config.references
        references = [given[self.inputs.mix.part_of(video.recording.name) if given[1:] else 0] for video in train]
        return SampleGenerator(list(map(annotated, train)), self.sampling, references)

    def batches(self, fit: str, batch_size: int, steps: int, first: int) -> Batches:
        config = self.config
        train = self.partition.fits[fit].train
        pieces = remote_pieces([video.recording for video in train])
        jobs = self.inputs.mix.jobs(
            range(len(train)),
            lambda row: train[row].recording.name,
            lambda rows, start: endless_batches(rows, batch_size, config.seed, start, pieces),
            config.seed,
            first,
        )
        shares = (
            hard_pixel_share(step, steps, config.hard_pixels, config.hard_pixels_after)
            for step in self.steps_from(first)
        )
        return training_batches(self._samples(fit), jobs, self.network.takes_flow, self.hardware, shares)

    def objective(self, fit: str) -> Objective:
        return pass_losses

    def _scored(self, fit: str) -> dict[FrameRange, FrameRange]:
        """Return the validation videos that there is time for, each with the frames of it that are tracked.

        Whole videos are drawn at random, as the start of a video is easier than its end.
        """
        held = self.partition.fits[fit].val
        most = self.most_scored_frames
        if most is None or _count_frames(held) <= most:
            return {video: video for video in held}
        held = self.partition.counted(held)  # there is no time for an official score
        order = np.random.default_rng(self.config.seed).permutation(len(held))
        in_time = np.cumsum([_count_frames([held[place]]) for place in order]) <= most
        whole = {held[place]: held[place] for place in np.sort(order[in_time])}
        return whole or {held[order[0]]: _first_frames(held[order[0]], most)}

    def scored_items(self, fit: str) -> list[FrameRange]:
        return list(self._scored(fit))

    def _counted(self, fit: str) -> list[FrameRange]:
        return [frames for video, frames in self._scored(fit).items() if self.partition.leaks.counts(video)]

    def _track(self, videos: Iterable[FrameRange], bar: ProgressBar | None = None) -> Iterator[VideoScores]:
        for video in videos:
            packed = annotated(video)
            yield score_video(
                self.network.eval(), packed.pack[packed.row], self.hardware.autocast, packed.first, packed.stop
            )
            if bar:
                bar.advance(_count_frames([video]))

    def _track_distributed(self, videos: Sequence[FrameRange], bar: ProgressBar | None = None) -> list[VideoScores]:
        return distributed.gather_shards(drop_extra_pictures(self._track(distributed.shard(videos), bar)))

    def validate(self, fit: str) -> dict[str, float]:
        videos = self._counted(fit) if self.config.early_stop else _monitored(self._counted(fit))
        return {"val_loss": 1 - (compute_metrics(self._track_distributed(videos))["jf"] or 0)}

    def infer(self, fit: str, items: list[FrameRange]) -> list[VideoScores]:
        videos = list(self._scored(fit).values())
        with ProgressBar("Scoring", _count_frames(distributed.shard(videos))) as bar:
            return self._track_distributed(videos, bar)

    def cautions(self) -> list[str]:
        scored = sum(_count_frames(self._counted(fit)) for fit in self.partition.fits)
        held = _count_frames(self.partition.leaks.counted)
        if scored >= held:
            return []
        return [
            f"To keep to the budget, {scored:,} of the {held:,} validation frames were scored. "
            "`reelwright eval --split val` scores all."
        ]

    def facts(self, record: SegmentRecord) -> dict[str, str]:
        crop = self.sampling.crop
        sample = f"{self.sampling.frames} frames" + (f" cropped to {crop[1]}x{crop[0]}" if crop else "")
        return {"Sample": sample, "Loss": loss_text(record.loss)}

    def report_sections(self, outcome: Outcome[FrameRange, VideoScores]) -> Markup:
        from reelwright.tasks.segment.report import report_sections  # late, as matplotlib is slow to load

        return report_sections(outcome)


def _count_frames(videos: Iterable[FrameRange]) -> int:
    return sum(video.stop - video.first for video in videos)


def _first_frames(video: FrameRange, frames: int) -> FrameRange:
    """Return so many first frames, or more if it takes more to have an annotated frame to score."""
    numbers = annotated(video).numbers()
    return FrameRange(video.recording, numbers[0], min(video.stop, max(numbers[0] + frames, numbers[:3][-1] + 1)))


def _monitored(videos: Sequence[FrameRange]) -> list[FrameRange]:
    """Return the few frames that are tracked for validation during training."""
    some = videos[:: max(1, math.ceil(len(videos) / _MONITORED_VIDEOS))]
    return [
        _first_frames(video, min(_MONITORED_FRAMES, int(_MONITORED_SHARE * _count_frames([video])))) for video in some
    ]
