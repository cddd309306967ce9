"""Defines the job that trains a finder of events."""

import functools
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from markupsafe import Markup
from torch import Tensor, nn

from reelwright.data.annotations.recordings import Annotation
from reelwright.data.packs.recordings import FrameRange, Recording
from reelwright.engine import budget
from reelwright.engine.job import Outcome, TrainingInputs, TrainingJob
from reelwright.engine.optimisers import Optimisation
from reelwright.engine.partition import FINAL
from reelwright.engine.train_step import Batches
from reelwright.io import cache_entries
from reelwright.io.errors import UsageError
from reelwright.io.processes import prefetch_map
from reelwright.io.progress import format_list, info
from reelwright.runtime import distributed
from reelwright.runtime.hardware import Hardware
from reelwright.runtime.run_record import Plan
from reelwright.tasks.events import calibration, planning
from reelwright.tasks.events.classes import typical_lengths
from reelwright.tasks.events.config import MODEL, EventsTrainConfig
from reelwright.tasks.events.data import prepare
from reelwright.tasks.events.encoder_choice import set_up_encoders
from reelwright.tasks.events.extractor import StepExtractor
from reelwright.tasks.events.inference import MemberProbabilities, StepDecoder, delay_steps, member_probabilities
from reelwright.tasks.events.loss import EventLoss
from reelwright.tasks.events.network import TEMPORAL, EventNetwork
from reelwright.tasks.events.record import EventsRecord
from reelwright.tasks.events.recording_features import RecordingFeatures
from reelwright.tasks.events.report import report_sections
from reelwright.tasks.events.scorer import EventScorer
from reelwright.tasks.events.store import StepStore
from reelwright.tasks.events.targets import Stretch
from reelwright.tasks.events.tuning import Tuner, rules_from_labels
from reelwright.tasks.events.windows import WINDOW_STEPS, Windows
from reelwright.tasks.timelines.decoder import Decoding
from reelwright.tasks.timelines.events import Event

_RATE = 5e-3
_WEIGHT_DECAY = 1.0
_BATCH_SIZE = 6
_TUNING_BATCH_SIZE = 3
_BRIEF_STEPS = 4
_MONITORED_STEPS = 4096
_MAX_TUNING_STEPS = 150_000


class EventsJob(TrainingJob[EventsTrainConfig, FrameRange, list[Event]]):
    record_type = EventsRecord
    sample_noun = "window"
    name = MODEL
    network: EventNetwork
    scorer: EventScorer

    def __init__(self, inputs: TrainingInputs[EventsTrainConfig]) -> None:
        super().__init__(inputs)
        config = self.config
        if inputs.module is not None or inputs.loss is not None:
            raise UsageError(f"Events are found by {MODEL}, with its own loss. Leave out your module and your loss.")
        self.data = prepare(inputs)
        self.start_clock()
        self.partition = self.data.partition
        self.value_range = self.data.value_range
        self.spec = self.data.spec
        self.classes = self.data.classes
        self.scorer = EventScorer(self.data.annotated, self.classes, config.tolerance)
        self._lookahead, self._lag = planning.split_delay(config, self.spec, bool(self.classes.points))
        self._temporal = TEMPORAL | {"lookahead": self._lookahead}
        torch.manual_seed(config.seed)
        encoders, self.origin = set_up_encoders(inputs, self.data, self.hardware)
        self.network = EventNetwork(encoders, self.spec.width, self.classes, self._temporal).to(self.hardware.device)
        self.freeze_norm = True
        optimisation = Optimisation.of(config, _RATE)
        decays = config.weight_decay is None and optimisation.optimizer == "adamw"
        self.optimisation = replace(optimisation, weight_decay=_WEIGHT_DECAY) if decays else optimisation
        self.batch_size = config.batch_size or (_BATCH_SIZE if config.freeze_backbone else _TUNING_BATCH_SIZE)
        self._features = StepStore()
        self._inputs = self._features if config.freeze_backbone else StepStore()
        self._windows = functools.lru_cache(maxsize=1)(self._make_windows)

    def _events(self, item: FrameRange) -> list[Annotation]:
        start, end = self.scorer.period(item)
        return [
            event for event in self.data.annotated[item.recording].events if start <= event.start and event.end <= end
        ]

    def _brief_classes(self, fit: str) -> set[str]:
        lengths = typical_lengths(event for item in self.partition.fits[fit].train for event in self._events(item))
        return {name for name, length in lengths.items() if length < _BRIEF_STEPS * self.spec.seconds}

    def _label_rules(self, fit: str) -> Decoding:
        events = list(map(self._events, self.partition.fits[fit].train))
        return rules_from_labels(events, self.classes, self.spec.seconds, self._lag)

    def record_fields(self) -> dict[str, Any]:
        encoders = self.network.encoders
        architecture = (encoders.architecture if encoders else {}) | {"temporal": self._temporal}
        return {
            "architecture": architecture,
            "preprocessing": self.spec,
            "classes": self.classes,
            "decoding": self._label_rules(FINAL),
        }

    def identity(self) -> object:
        labels = [(item.recording.digest, item.events, item.unreviewed) for item in self.data.annotated.values()]
        held = [[(item.recording.digest, item.first) for item in fold.val] for fold in self.partition.fits.values()]
        return [labels, held]

    def announce(self) -> None:
        info(f"By the labels, {self.classes}.")
        info(f"A step is {self.spec}." + (f" The encoders are {self._encoder_names}." if self.network.encoders else ""))
        if self._lookahead is not None:
            info(f"The model is causal, with a delay of {self._delay}.")

    @property
    def _encoder_names(self) -> str:
        return format_list(list(self.network.step_encoders)[1:], 20)

    @property
    def _delay(self) -> str:
        seconds = delay_steps(self._lookahead or 0, self._label_rules(FINAL)) * self.spec.seconds
        return f"{seconds:.3g} {'s' if self.spec.timed else 'rows'}"

    @functools.cached_property
    def _rows(self) -> dict[Recording, range]:
        """Compute or fetch every recording's features, and return where they lie in the stores."""
        items = list(self.data.annotated.values())
        source = RecordingFeatures(self.network.encoders, self.spec, self.hardware, self.inputs.data.name)
        if distributed.world_size() > 1:  # each process fills the cache with its share
            with source.progress(own := distributed.shard(items)) as bar:
                deque((piece for item in own for piece in source.features(item, bar)), maxlen=0)
            distributed.all_gather(None)
        with source.progress(items) as bar:
            rows = {item.recording: self._features.append(source.features(item, bar)) for item in items}
        if self._inputs is not self._features:
            with source.progress(items, "Frames") as bar:
                for item in items:
                    self._inputs.append(source.planes(item, bar))
        cache_entries.trim()
        return rows

    def _stretch(self, item: FrameRange) -> Stretch:
        annotated = self.data.annotated[item.recording]
        return Stretch.of(
            annotated, annotated.period(item), self._rows[item.recording], self.spec.seconds, self.classes
        )

    def _make_windows(self, fit: str) -> Windows:
        items = sorted(self.partition.fits[fit].train, key=lambda item: item.recording.group or "")
        stretches = list(map(self._stretch, items))
        warps = not (self._brief_classes(fit) or self.classes.points)
        members = self.network.head.temporal.members
        return Windows(
            self._inputs, stretches, self.spec.seconds, members, self._lookahead or 0, warps, self.config.seed
        )

    def plan(self, measure: Callable[[float], budget.Speed], spent: Callable[[], float]) -> Plan:
        fits = self.partition.fits
        steps = {
            name: sum(self.spec.count(np.ptp(self.scorer.period(item))) for item in fits[name].train) for name in fits
        }
        self.begin_fit(next(iter(fits)))
        return planning.plan(self.config, steps, self.batch_size, measure, spent)

    def speed(self, fit: str, step_seconds: float, steps: int) -> budget.Speed:
        return budget.Speed(step_seconds, 0)

    def begin(self, record: EventsRecord, checkpoints: Path) -> None:
        _ = self._rows  # now, while the encoders have their first weights and all processes take part

    def begin_fit(self, fit: str) -> None:
        calibration.calibrate(self.network, self._features, self._windows(fit).stretches)

    @property
    def module(self) -> nn.Module:
        return self.network.head if self.config.freeze_backbone else self.network

    @property
    def step_hardware(self) -> Hardware:
        """The head alone is too small to gain from half precision."""
        return replace(self.hardware, precision="fp32") if self.config.freeze_backbone else self.hardware

    def batches(self, fit: str, batch_size: int, steps: int, first: int) -> Batches:
        windows = self._windows(fit)
        scenes = calibration.scene_offsets(self._features, windows.stretches)
        load = functools.partial(windows.batch, rows=distributed.local_batch(range(batch_size)), scenes=scenes)
        if self.hardware.device == "cpu":
            yield from map(load, itertools.count(first))
        else:
            with closing(prefetch_map(load, itertools.count(first), threads=3, ahead=4)) as loaded:
                yield from loaded

    def objective(self, fit: str) -> EventLoss:
        return EventLoss(self.network.head, self.classes, self._brief_classes(fit))

    def _pieces(self, rows: range) -> Iterator[Tensor]:
        """Yield the features of these steps, from the encoders as they are now."""
        if self._inputs is self._features or self.network.encoders is None:
            yield from self._features.pieces(rows)
            return
        extractor = StepExtractor(self.network.encoders, self.hardware)
        for planes in self._inputs.pieces(rows):
            yield torch.cat(list(extractor.encode(iter(planes.numpy()), list(extractor.encoders)).values()), 1)

    def _answers(self, rows: range) -> MemberProbabilities:
        return member_probabilities(self.network.head, self.hardware, self._pieces(rows))

    def validate(self, fit: str) -> dict[str, float]:
        items = self.partition.counted(self.partition.fits[fit].val)
        if not self.config.early_stop:
            items = items[:: math.ceil(len(items) * WINDOW_STEPS / _MONITORED_STEPS) or 1]
        length = None if self.config.early_stop else _MONITORED_STEPS // max(1, len(items))
        losses = []
        for stretch in map(self._stretch, items):
            answers = self._answers(stretch.rows[:length]).mean(0).clip(1e-4, 1 - 1e-4)
            truth = stretch.targets[:length]
            entropy = -(truth * np.log(answers) + (1 - truth) * np.log1p(-answers)).sum(1)
            losses += entropy[stretch.known[:length]].tolist()
        return {"val_loss": float(np.mean(losses or [0]))}

    def _learn_decoding(self, fit: str) -> Decoding:
        windows = self._windows(fit)
        pairs = list(zip(windows.stretches, windows.holders, strict=True))
        pairs = pairs[:: math.ceil(sum(len(holders) for _, holders in pairs) / _MAX_TUNING_STEPS)]
        answers = [(one, self._answers(one.rows)[holders, np.arange(len(holders))][None]) for one, holders in pairs]
        return Tuner(answers, self.spec.seconds, self.config.tolerance).tune(self._label_rules(fit))

    def infer(self, fit: str, items: list[FrameRange]) -> list[list[Event]]:
        decoding = self._learn_decoding(fit)
        found = [
            StepDecoder(one.name, decoding, self.spec.seconds, one.first).finish(self._answers(one.rows), one.end)
            for one in map(self._stretch, distributed.shard(items))
        ]
        return distributed.gather_shards(found)

    def conclude(self, record: EventsRecord) -> None:
        record.decoding = self._learn_decoding(FINAL)

    def subject(self, plan: Plan) -> str:
        return MODEL if self.config.freeze_backbone else f"{MODEL} and the encoders' last layers"

    def facts(self, record: EventsRecord) -> dict[str, str]:
        facts = {"Model": MODEL, "Classes": str(self.classes), "A step": str(self.spec)}
        if self.network.encoders:
            how = "frozen" if self.config.freeze_backbone else "tuned"
            facts["Encoders"] = self._encoder_names + (
                f", {how}, from {self.origin}" if self.network.encoders.backbones else ""
            )
        return facts | ({"Delay": self._delay} if self.config.causal else {})

    def report_sections(self, outcome: Outcome[FrameRange, list[Event]]) -> Markup:
        return report_sections(outcome, self.scorer)

    def close(self) -> None:
        self._features.close()
        self._inputs.close()
