"""Defines a classifier's training job."""

import hashlib
import json
import math
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from markupsafe import Markup
from torch import Tensor, nn

from reelwright.config.data import PackSettings
from reelwright.config.input_size import require_input_fits
from reelwright.data.checks.groups import IndexArray
from reelwright.data.loader.clips import ClipKey
from reelwright.data.loader.preprocessing import InputSpec, Preprocessing, Sequences, untimed_note
from reelwright.engine import budget
from reelwright.engine.job import Outcome, TrainingInputs, TrainingJob
from reelwright.engine.partition import FINAL
from reelwright.engine.train_step import Batches
from reelwright.io.errors import UsageError
from reelwright.io.progress import format_count, info, warn
from reelwright.runtime import distributed
from reelwright.runtime.hardware import Hardware
from reelwright.runtime.inference import run_inference
from reelwright.runtime.run_folder import RunFolder
from reelwright.runtime.run_record import Plan
from reelwright.tasks.classify.config import ClassifyTrainConfig
from reelwright.tasks.classify.data import prepare
from reelwright.tasks.classify.familiarity import Familiarity
from reelwright.tasks.classify.feeds import CALIBRATION_CLIPS, FrozenFeed, InputFeed, few_view_keys
from reelwright.tasks.classify.inference import Uint8Input
from reelwright.tasks.classify.loss import ClassificationLoss
from reelwright.tasks.classify.models.base import Classifier
from reelwright.tasks.classify.models.stored import explain_shape_errors
from reelwright.tasks.classify.network import ModelChoice, NetworkSetup
from reelwright.tasks.classify.pooling import Pooling
from reelwright.tasks.classify.record import ClassifierRecord
from reelwright.tasks.classify.scorer import ClassScorer, VideoResult, pool_logits

if TYPE_CHECKING:
    from reelwright.tasks.classify.report import Advice

_SEQUENCE_STEPS = 500
_SEQUENCE_EPOCHS = 30
_FAMILIAR_CLIPS = (12, 500)
"""The fewest and the most training clips that a tuned network is run on, to know what is familiar."""


class ClassifierJob(TrainingJob[ClassifyTrainConfig, int, VideoResult]):
    record_type = ClassifierRecord
    sample_noun = "clip"
    scorer: ClassScorer
    familiarity: Familiarity | None = None
    advice: "Advice | None" = None

    def __init__(self, inputs: TrainingInputs[ClassifyTrainConfig], choice: ModelChoice, multi_label: bool) -> None:
        super().__init__(inputs)
        config = self.config
        self.multi_label = multi_label
        self.choice = choice
        self.dataset = prepare(*self.pack(PackSettings.for_size(choice.size)), config, self.multi_label, inputs.mix)
        self.partition = self.dataset.partition
        self.data = self.dataset.data
        # Cached features must outlast a change of the split, and no label decides a clip's shape.
        shaping = self.data.pack if choice.solved else self.data.pack.select(self._final_rows)
        self.spec: InputSpec = inputs.input_spec or choice.input_spec(shaping)
        if isinstance(self.spec, Preprocessing) and config.batch_size:
            frames = min(self.spec.sampling.frames, config.unroll or self.spec.sampling.frames)
            share = math.ceil(config.batch_size / distributed.world_size())
            require_input_fits(frames, self.spec.size, "--batch-size, --frames or --size", batch_size=share)
        torch.manual_seed(config.seed)
        self.setup = NetworkSetup(choice, self.data.classes, self.spec)
        self.network = self.setup.network
        self.name = self.setup.name
        self.optimisation = self.setup.optimisation
        self.scorer = ClassScorer(self.dataset.held, self.spec.protocol)
        self.batch_size = self._choose_batch_size()
        self.clips = InputFeed(self.setup, self.dataset, self.spec, config, self.hardware, self.batch_size)
        self.feed: InputFeed | FrozenFeed = self.clips

    @property
    def _final_rows(self) -> list[int]:
        return self.partition.fits[FINAL].train

    def _choose_batch_size(self) -> int:
        clip_bytes = self._try_network()
        fewest = min(len(fold.train) for fold in self.partition.fits.values())
        default = budget.default_batch_size(fewest, self.hardware.device, clip_bytes)
        if isinstance(self.spec, Sequences):
            default = max(default, min(fewest // 4, self.spec.batch_size))
        return self.config.batch_size or default

    def _try_network(self) -> int:
        """Check the output's shape, and return the bytes that a clip leaves for the backward pass, or 0 if unknown."""
        count = 1 if self.name else 2
        saved: dict[int, Tensor] = {}
        with closing(self.spec.loader(self.data.pack, count)) as loader:
            (batch,) = loader.load([[ClipKey(0)] * count])

        def record_activation(tensor: Tensor) -> None:
            if not tensor.is_leaf:
                saved[tensor.untyped_storage().data_ptr()] = tensor.detach()

        network = Uint8Input(self.network).to(self.hardware.device).eval()
        with (
            torch.autograd.graph.saved_tensors_hooks(record_activation, lambda _: torch.empty(0))
            if self.name
            else torch.no_grad(),
            self.hardware.autocast(),
            explain_shape_errors(self.name or "", self.setup.defaults.clip, self.spec),
        ):
            first, *more = (tensor.to(self.hardware.device) for tensor in batch.inputs)
            output = network(first[:, : self.config.unroll], *more)
        if not isinstance(output, Tensor) or output.shape != (count, len(self.data.classes)):
            gave = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
            axes = "steps, features), and their lengths" if more else "frames, channels, height, width)"
            raise UsageError(
                f"For float clips of shape {tuple(first.shape)}, which is (batch, {axes}, the model gave {gave}. "
                f"It must give logits of shape ({count}, {len(self.data.classes)})."
            )
        return sum(tensor.untyped_storage().nbytes() for tensor in saved.values())

    def digest(self) -> str:
        """Hash what `identity` holds as arrays, which for a million videos takes a tenth of the time of its JSON."""
        digest = hashlib.sha256(json.dumps(self.data.classes).encode())
        for side in (self.data,) if self.dataset.held is self.data else (self.data, self.dataset.held):
            digest.update(side.pack.column_digest("source_digest"))
            digest.update(json.dumps(side.label_sets).encode() + side.labels.astype("<i8").tobytes())
        for fold in list(self.partition.fits.values())[: len(self.partition.split.folds)]:
            for rows in fold:
                digest.update(np.array([len(rows), *rows], "<i8").tobytes())
        return digest.hexdigest()

    def identity(self) -> object:
        sides = [
            (side.pack.column("source_digest"), side.label_sets or side.labels.tolist())
            for side in (self.data, self.dataset.held)
        ]
        return [self.data.classes, sides, list(self.partition.fits.values())[: len(self.partition.split.folds)]]

    def record_fields(self) -> dict[str, Any]:
        return {
            "architecture": self.setup.architecture,
            "preprocessing": self.spec,
            "classes": self.data.classes,
            "multi_label": self.multi_label,
            "weights": self.setup.transfer and self.setup.transfer.to_dict(),
            "head_lr": self.setup.head_rate,
            "frozen_stages": self.setup.frozen_stages,
            "sampled_by_frame_number": int(np.count_nonzero(~self.data.pack.array("timed"))),
        }

    @property
    def _freeze(self) -> bool | None:
        given = self.config.freeze_backbone
        return given if given is not None or self.setup.may_freeze else False

    def workload(self) -> budget.Workload:
        held = self.dataset.held
        sampled = 1 if self.config.steps or self.config.epochs else 1000  # only a budget in minutes depends on them
        sample = range(0, len(held.pack), max(1, len(held.pack) // sampled))
        max_steps = max(_SEQUENCE_STEPS, _SEQUENCE_EPOCHS * len(self.data.pack) // self.batch_size)
        return replace(
            super().workload(),
            # Only a few clips of a long video count here, or scoring would eat the steps.
            clips_per_video=len(few_view_keys(self.spec, held.pack, sample)) / len(sample),
            distinct_videos=self.dataset.video_count,
            freeze=self._freeze,
            min_steps=self.setup.defaults.min_steps,
            max_steps=max_steps if isinstance(self.spec, Sequences) else math.inf,
            calibration_clips=CALIBRATION_CLIPS,
        )

    def speed(self, fit: str, step_seconds: float, steps: int) -> budget.Speed:
        clips = self.clips
        count = self.batch_size * distributed.world_size() * max(1, steps // 3)
        keys = [ClipKey(int(row)) for row in np.resize(self.partition.fits[FINAL].train, count)]
        before = time.monotonic()
        run_inference(clips.uint8_network.eval(), clips.loader, keys, self.hardware)
        clip_seconds = (time.monotonic() - before) / len(keys)
        if not isinstance(self.network, Classifier) or self._freeze is False:
            return budget.Speed(step_seconds, clip_seconds)
        features = clips.apply(self.network.forward_features, clips.loader, keys[:1]).to(self.hardware.device)
        head_seconds = _time_head(self.network, features.repeat_interleave(budget.HEAD_BATCH, 0)) / budget.HEAD_BATCH
        return budget.Speed(step_seconds, clip_seconds, head_seconds, features.nbytes)

    def begin(self, record: ClassifierRecord, checkpoints: Path) -> None:
        if record.plan.frozen:
            self.feed = FrozenFeed(self.clips, record.plan.views, checkpoints)
        else:
            self.clips.follow(record.plan)

    @property
    def module(self) -> nn.Module:
        return self.feed.module

    @property
    def step_hardware(self) -> Hardware:
        return self.feed.hardware

    def begin_fit(self, fit: str) -> None:
        self.feed.calibrate(self.partition.fits[fit].train)

    def batches(self, fit: str, batch_size: int, steps: int, first: int) -> Batches:
        return self.feed.batches(self.partition.fits[fit].train, batch_size, first)

    def objective(self, fit: str) -> ClassificationLoss:
        rows = np.array(self.partition.fits[fit].train)
        return ClassificationLoss(self.data, rows, self.config.balance, self.config.label_smoothing, self.inputs.loss)

    def validate(self, fit: str) -> dict[str, float]:
        rows = self.partition.counted(self.partition.fits[fit].val)
        if not self.config.early_stop:
            rows = rows[:: math.ceil(len(rows) / budget.MONITORED_VIDEOS) or 1]
        logits, keys = self.feed.logits(rows, quick=True)
        targets = self.dataset.held.targets(keys)
        with torch.no_grad():
            figures = self.objective(fit)(logits.to(self.hardware.device), targets.to(self.hardware.device))
        return {f"val_{name}": float(value) for name, value in figures.items()}

    def infer(self, fit: str, items: list[int]) -> list[VideoResult]:
        pooling = Pooling.of(self.spec, self.data.classes, self.multi_label, self.config.background, self.config.pool)
        results = pool_logits(*self._logits(items), self.dataset.held, pooling)
        return [results[row] for row in items]

    def _logits(self, rows: list[int]) -> tuple[Tensor, list[ClipKey]]:
        return self.feed.logits(rows, quick=False)

    def conclude(self, record: ClassifierRecord) -> None:
        rows = self._final_rows
        # This costs about a tenth of the fit.
        affordable = record.steps * record.plan.batch_size // 4
        count = len(rows) if record.plan.frozen else int(np.clip(affordable, *_FAMILIAR_CLIPS))
        rows = rows[:: math.ceil(len(rows) / count)]
        features = self.feed.familiar_features(rows)
        if features.shape[1]:
            self.familiarity = Familiarity.of(features, self._scene_groups(np.array(rows)))

    def _scene_groups(self, rows: IndexArray) -> IndexArray:
        """Return the groups of these training rows. Where there is only one, each video is a group."""
        groups = self.data.groups[rows]
        return groups if np.ptp(groups) else rows % (self.data.backwards_from or len(self.data.pack))

    def write_files(self, folder: RunFolder) -> None:
        if self.familiarity:
            self.familiarity.write(folder.familiar)

    def announce(self) -> None:
        for caution in self.cautions():
            warn(caution)
        classes = f"{len(self.data.classes):,} classes" + (", each scored by itself." if self.multi_label else ".")
        if not isinstance(self.spec, Preprocessing):
            return info(classes)
        pack = self.data.pack
        sampling = self.spec.sampling
        timed = pack.array("timed")
        if not timed.all():
            info(untimed_note(int(np.count_nonzero(~timed))))
        rates = np.where(timed, pack.array("fps"), sampling.fps or 1)
        short = int(np.count_nonzero(sampling.pads(pack.array("frames"), rates)))
        filling = "the video plays again" if sampling.loop else "the last frame repeats"
        filling = "some frames repeat" if sampling.segments else filling
        padding = f" In {format_count(short, pack.noun)} too short for that, {filling}." if short else ""
        return info(f"{classes} A clip is {self.spec}.{padding}")

    def subject(self, plan: Plan) -> str:
        name = super().subject(plan)
        if plan.frozen:
            return f"the head of {name}, on features that are computed once,"
        stages = self.setup.frozen_stages
        return f"{name}, with its first {format_count(stages, 'stage')} frozen," if stages else name

    def cautions(self) -> list[str]:
        return self.dataset.cautions()

    def facts(self, record: ClassifierRecord) -> dict[str, str]:
        facts = {"Input": str(self.spec)}
        if record.model:
            facts["Model"] = f"{record.model} from {record.weights['source'] if record.weights else self.origin}"
            if record.plan.frozen:
                facts["Model"] += ", with only its head trained"
            elif record.frozen_stages:
                facts["Model"] += f", with {format_count(record.frozen_stages, 'stage')} frozen"
        return facts

    def report_sections(self, outcome: Outcome[int, VideoResult]) -> Markup:
        from reelwright.tasks.classify.report import report_sections  # late, as its libraries are slow to load

        return report_sections(outcome, self.scorer, self.spec, self.dataset.video_count, self.advice)

    def close(self) -> None:
        self.clips.close()


def _time_head(network: Classifier, features: Tensor) -> float:
    times = []
    for _ in range(3):
        before = time.monotonic()
        network.head.train()(features).sum().backward()
        times.append(time.monotonic() - before)
    network.zero_grad()
    return 1.5 * min(times)  # with the optimiser's part
