"""Helps to label recordings: it computes their features, proposes events, and learns."""

import math
import random
import shutil
import time
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from typing import Any

import numpy as np

from reelwright.config.data import PackSettings
from reelwright.data.annotations.opening import open_annotated
from reelwright.data.labelling.rows import Rows
from reelwright.data.loader.mixing import Mix
from reelwright.data.opening import open_data
from reelwright.data.sources.annotated.video_source import base_source
from reelwright.data.sources.dataset import Dataset
from reelwright.encoders.features import catalogue
from reelwright.encoders.features.catalogue import EncoderSet
from reelwright.engine.job import TrainingInputs, TrainingJob
from reelwright.io import cache_entries
from reelwright.io.errors import ReelwrightError, VideoError
from reelwright.io.progress import format_count, format_duration
from reelwright.runtime.hardware import Hardware
from reelwright.runtime.run_folder import RunFolder
from reelwright.runtime.run_record import RunRecord
from reelwright.tasks import get_task
from reelwright.tasks.assistant import Assistant, Json
from reelwright.tasks.events import proposals, wording
from reelwright.tasks.events.extractor import StepExtractor
from reelwright.tasks.events.features import CachedExtractor, VideoFeatures
from reelwright.tasks.events.inference import StepDecoder, StepScorer
from reelwright.tasks.events.input_spec import StepSpec
from reelwright.tasks.events.network import TIERS
from reelwright.tasks.events.proposals import Answers

_FIRST_STEPS = 60
_SAMPLED_RECORDINGS = 15
_SUGGESTED = 50


class EventAssistant(Assistant):
    _model: Any = None
    _checked = False

    def prepare(self) -> None:
        assignment = self.assignment
        self._rows = assignment.rows
        self._answers: dict[int, Answers] = {}
        self._shares: dict[int, float] = {}
        self._faults: dict[int, str] = {}
        self._disputes: list[Json] = []
        self._keys: dict[tuple[int, StepSpec], str] = {}
        self._hardware = Hardware.detect(self.config.device, self.config.precision)
        model: Any = self.load(assignment.model) if assignment.model else None
        if model and not model.module.encoders:
            raise ReelwrightError(f"{assignment.model}: takes features, and not videos. Give another --model.")
        names = self.config.encoders or (None if self.config.pretrained else TIERS[0])
        self._encoders = tuple(names or (model.module.encoders.encoders if model else TIERS[-1]))
        follows = model and not self.config.step and model.framing.framed_as(self.config) == model.framing
        self._spec = model.spec if follows else self._choose_spec()
        if model:
            self._adopt(model)
        else:
            architecture = catalogue.describe(self._encoders)
            encoders = EncoderSet(architecture).eval()
            encoders.load_state_dict(catalogue.download(architecture).tensors, strict=False)
            self._use(encoders, self._spec)

    def _choose_spec(self) -> StepSpec:
        """Decide from the videos alone, so that no label ever makes the features useless."""
        items = self.assignment.items
        sizes = []
        rates = []
        for item in items[:: math.ceil(len(items) / _SAMPLED_RECORDINGS)]:
            with suppress(VideoError), item.footage.open() as video:  # its features name the fault
                sizes.append(video.shown_size)
                rates.append(video.fps)
        if not sizes:
            raise ReelwrightError(f"{self.assignment.name}: its videos cannot be read. Run `reelwright check` on it.")
        return StepSpec.for_videos(sizes, rates, PackSettings().framed_as(self.config), self.config.step)

    def _use(self, encoders: EncoderSet, spec: StepSpec) -> None:
        extractor = StepExtractor(encoders.requires_grad_(False), self._hardware)
        self._cached = CachedExtractor(extractor, spec, self.assignment.name)

    def _adopt(self, model: Any) -> None:
        self._use(model.module.encoders, model.spec)
        self._model = model
        self._answers = {}
        self.classes = model.classes
        self.version += 1

    def _order(self) -> list[int]:
        shown = range(self.assignment.shown)
        return list(dict.fromkeys([self.focused, *filter(self._has_labels, shown), *shown]))

    def _has_labels(self, item: int) -> bool:
        return any(row.is_reviewed for row in self._rows[item])

    def background(self) -> Generator[None, None, None]:
        for item in self._order():
            yield from self._attempt(item)
        cache_entries.trim()
        if not self._checked:  # or the first Learn would wait for it
            self._checked = True
            with suppress(ReelwrightError):  # Learn names it
                open_annotated(self._labelled(), True, explain=False)

    def _attempt(self, item: int) -> Generator[None, None, None]:
        if item in self._faults or (item in self._answers and self._answers[item].finished):
            return
        try:
            yield from self._work_on(item)
        except VideoError as error:
            self._faults[item] = f"{error.problem.message}. {error.problem.remedy}"
            self._advance(item, 1)
        self.version += 1

    def _work_on(self, item: int) -> Generator[None, None, None]:
        footage = self.assignment.items[item].footage
        cached = self._cached
        spec = cached.spec
        self._advance(item, 0)
        with footage.open() as video:
            seconds = video.end_seconds
        framing = spec.pack.framed_as(self.config)
        if (item, spec) not in self._keys:
            self._keys[item, spec] = cached.video_key(footage, framing)
        features = VideoFeatures(cached, footage, framing, self._keys[item, spec])
        answers = Answers(spec.seconds)
        model = self._model
        scorer = model and StepScorer(model.module.head, model.hardware)
        decoder = model and StepDecoder("", model.record.decoding, spec.seconds)
        with closing(features.pieces()) as pieces:
            for piece in pieces:
                if model:
                    found = scorer.add(piece)
                    self._extend(item, answers, found, decoder.add(found))
                self._advance(item, features.seconds / seconds)
                yield
        if model:
            found = scorer.finish()
            self._extend(item, answers, found, decoder.finish(found, seconds))
        answers.finished = True
        self._answers[item] = answers
        self._advance(item, 1)
        features.raise_fault()

    def _extend(self, item: int, answers: Answers, members: Any, events: Sequence[Any]) -> None:
        mean = members.mean(0)
        answers.probabilities = np.concatenate([answers.probabilities.reshape(-1, mean.shape[1]), mean])
        answers.events = [*answers.events, *events]
        if len(answers.probabilities) >= len(self._answers.get(item, Answers(0)).probabilities):
            self._answers[item] = answers
            self.version += 1

    def _advance(self, item: int, share: float) -> None:
        self._shares[item] = max(self._shares.get(item, 0), min(1, share))
        doing = "Finding events in" if self._model else "Computing the features of"
        shown = self.assignment.shown
        done = f" ({sum(share == 1 for share in self._shares.values()):,} of {shown:,} done)" if shown > 1 else ""
        self.announce(f"{doing} {self.assignment.items[item].name}{done}", self._shares[item])

    def learn(self, rows: Sequence[Rows]) -> None:
        """Propose events from a brief fit first, since the run with its folds takes minutes."""
        self._rows = rows
        self.announce("Reading the labels")
        data = self._labelled()
        if (self.config.steps or math.inf) > _FIRST_STEPS:
            self.stage = "A first fit"
            self.fit_briefly(data, rows)
        self.stage = "The run and its score"
        record = self.train(self._job(data, self.config.steps), self.assignment.run)
        self.score = _score(record)
        folder = self.assignment.out.parent
        items = self.assignment.items[: self.assignment.shown]
        named = {str(folder / item.path): (place, rows[place]) for place, item in enumerate(items)}
        named |= {base_source(item.footage).name: (place, rows[place]) for place, item in enumerate(items)}
        self._disputes = proposals.disputes(RunFolder(self.assignment.run).predictions, named)
        self._adopt(self.load(self.assignment.run))

    def fit_briefly(self, data: Dataset, rows: Sequence[Rows]) -> Any:
        """Go on with a model from a few steps on all the data, and return it. It has no score, and is not kept."""
        self._rows = rows
        job = self._job(data, _FIRST_STEPS)
        job.partition = job.partition.without_folds()
        run = self.assignment.run.with_name("first-fit")
        try:
            self.train(job, run)
            self._adopt(self.load(run))
        finally:
            shutil.rmtree(run, ignore_errors=True)
        for item in self._order():  # the run waits only for features that the user waits for too
            if item == self.focused or self._shares.get(item) == 1 or self._has_labels(item):
                deque(self._attempt(item), maxlen=0)
        return self._model

    def _labelled(self) -> Dataset:
        return open_data(self.assignment.out, self._training_config(None))

    def _training_config(self, steps: int | None) -> Any:
        options = {"encoders": self._encoders, "steps": steps, "skip_bad": True}
        return get_task("events").config("train", self.config.training_options() | options)

    def _job(self, data: Dataset, steps: int | None) -> TrainingJob[Any, Any, Any]:
        inputs = TrainingInputs(self._training_config(steps), data, None, None, None, Mix(), input_spec=self._spec)
        return get_task("events").training(inputs)

    def advice(self, item: int | None) -> Json:
        if not self.version:
            return {}
        answers = dict(self._answers) if self._model else {}
        if item is not None:
            return answers[item].to_dict(self._model.classes) if item in answers else {}
        stretches = [
            (one.doubt, {"item": place, "start": one.start, "end": one.end})
            for place, found in answers.items()
            for one in proposals.unreviewed_stretches(found, self._rows[place])
        ]
        unsure = [stretch for _, stretch in sorted(stretches, key=lambda pair: -pair[0])]
        return {
            "unsure": unsure[:_SUGGESTED],
            "random": random.sample(unsure, min(len(unsure), _SUGGESTED)),
            "disputes": self._disputes,
            "findings": [{"item": place, "code": "unreadable", "text": text} for place, text in self._faults.items()],
        }


def _score(record: RunRecord) -> Json:
    metrics = record.metrics
    if not metrics:
        raise ReelwrightError("No held-out time could be scored. Review more time, and learn again.")
    name = "f1_at_50" if wording.has_intervals(metrics) else "spotting_f1"
    row = wording.score_rows(metrics, detailed=False)[name]
    events = format_count(metrics["true_events"], "event")
    basis = (
        f"It rests on {events} in {format_duration(metrics['seconds'])} of reviewed time, each scored by a fit that "
        f"did not learn it. They were split {record.split}."
    )
    return {
        "title": row.title,
        "value": metrics[name],
        "baseline": metrics["baseline"].get(name),
        "baseline_title": row.answer,
        "interval": None,
        "basis": [f"{basis} {wording.counts_text(metrics)}", *record.cautions],
        "time": time.time(),
    }
