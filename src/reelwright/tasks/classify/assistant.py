"""Helps to label clips: it predicts, ranks what to label next, doubts labels, and learns."""

import csv
import time
from collections.abc import Generator, Iterable, Sequence
from typing import Any

import numpy as np

from reelwright.data.labelling.rows import Row, Rows, reviewed_labels
from reelwright.data.loader.mixing import Mix
from reelwright.data.sources.dataset import Example, ExampleTable
from reelwright.data.sources.lists.reviewed import ACCEPTED, BY_MODEL, assistance_warnings
from reelwright.engine.job import TrainingInputs
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import format_count, muted, redirect_progress
from reelwright.runtime.run_folder import RunFolder
from reelwright.runtime.run_record import RunRecord
from reelwright.tasks import get_task
from reelwright.tasks.assistant import Assistant, Json
from reelwright.tasks.classify.comparing import headline_metric
from reelwright.tasks.classify.intake import ClipFindings, Intake
from reelwright.tasks.classify.models.probe import FLOW
from reelwright.tasks.classify.pooling import Probabilities
from reelwright.tasks.classify.predictions import Prediction
from reelwright.tasks.classify.probing.next_labels import doubts, rank_next
from reelwright.tasks.classify.probing.pool import ClipPool, Fit
from reelwright.tasks.classify.probing.pool_setup import can_follow

_FOLDS = (5, 4, 3, 2)
_SUGGESTED = 100
_STEP_SECONDS = 2.0
_MAX_STEP_CLIPS = 512
_SECONDS_BETWEEN_ADVICE = 10.0
_FEWEST_FAIR = 10
_MOST_WANTED = 10


class ClipAssistant(Assistant):
    """The pool has no row for a clip that cannot be read. Everything here is by the pool's rows, but for the advice."""

    _pool: ClipPool

    def prepare(self) -> None:
        assignment = self.assignment
        self._advice: Json = {}
        self._fit: Fit | None = None
        self._predictions: dict[int, Prediction] = {}
        self._other_model: Any = self.load(assignment.model) if assignment.model else None
        encoders = self.config.encoders or (None if self.config.pretrained else FLOW)
        like = self._other_model if self._other_model and can_follow(self._other_model, encoders, self.config) else None
        self._rows = assignment.rows
        # The last run has learnt these very labels, so only a new fit that leaves each out can doubt them.
        self._resumes = assignment.model == str(assignment.run)
        self._wanted: Sequence[int] = ()
        self._findings = ClipFindings()
        self.announce("Checking the videos")
        self._intake = Intake(assignment, self._training_config(encoders=encoders), like)
        self._pool = self._intake.pool
        if self._other_model and self._other_model.run:
            self.classes = self._other_model.classes
        if like:
            self._fit = Fit(like.module.head.cpu(), like.classes, like.multi_label)
            self._other_model = None
        self._publish()

    def _training_config(self, **options: Any) -> Any:
        return get_task("classify").config("train", self.config.training_options() | options)

    @property
    def _items(self) -> list[int]:
        return self._intake.items

    @property
    def _labels(self) -> dict[int, tuple[str, ...]]:
        """The labels as they were at the start, or at the last Learn."""
        reviewed = (reviewed_labels(self._rows[item]) for item in self._items)
        return {row: labels for row, labels in enumerate(reviewed) if labels is not None}

    def _learnt_labels(self) -> dict[int, tuple[str, ...]]:
        splits = self._pool.pack.column("split")
        return {row: names for row, names in self._labels.items() if splits[row] not in ("val", "test")}

    def background(self) -> Generator[None, None, None]:
        """Compute the features: of the clips that are asked for, then of labelled ones, then of any at random."""
        self._intake.add(self._wanted)
        yield from self._compute([row for row, item in enumerate(self._items) if item in self._wanted])
        while True:
            yield from self._compute(list(dict.fromkeys([*self._labels, *range(len(self._items))])))
            if self._resumes and not self._intake.awaits_labelled() and self._can_fit():
                self._refit()
            if self._findings.check_videos(self._pool.pack, is_whole=not self._intake.waiting):
                self._findings.check_labels(self._pool, self._labels)
                self._publish()
            if not self._intake.waiting:
                return
            with redirect_progress(lambda _: None), muted():
                self._intake.add_more()

    def _compute(self, rows: Sequence[int]) -> Generator[None, None, None]:
        rows = [row for row in rows if not self._is_done(row)]
        count = 2
        while rows:
            self.announce("Computing features", self._intake.ready_share)
            before = time.monotonic()
            with redirect_progress(lambda _: None):
                self._work_on(rows[:count])
            rows = rows[count:]
            count = min(2 * count, _MAX_STEP_CLIPS) if time.monotonic() - before < _STEP_SECONDS else max(2, count // 2)
            if time.monotonic() > self._published + _SECONDS_BETWEEN_ADVICE or not (rows or self._intake.waiting):
                self._publish()
            yield

    def _is_done(self, row: int) -> bool:
        return row in self._pool.features and (row in self._predictions or not (self._fit or self._other_model))

    def _work_on(self, rows: list[int]) -> None:
        self._pool.extract(rows)
        if self._fit:
            self._keep(rows, self._pool.probabilities(self._fit, rows))
        elif self._other_model:
            items = [self.assignment.items[self._items[row]] for row in rows]
            data = ExampleTable.of(self.assignment.name, (Example(i.name, (), None, None, i.footage) for i in items))
            found = {one.path: one for one in self._other_model.predict_all(data).results}
            pairs = zip(rows, items, strict=True)
            self._predictions |= {row: found[item.footage.name] for row, item in pairs if item.footage.name in found}

    def _keep(self, rows: Iterable[int], probabilities: Probabilities) -> None:
        assert self._fit
        _, classes, multi_label = self._fit
        pairs = zip(rows, probabilities, strict=True)
        self._predictions |= {row: Prediction.of("", found, classes, multi_label) for row, found in pairs}

    def learn(self, rows: Sequence[Rows]) -> None:
        """Predict at once from a fit in memory, and then write the run, which gives the score."""
        pool = self._pool
        self._rows = rows
        self._intake.add([item for item, own in enumerate(rows) if reviewed_labels(own) is not None])
        self._intake.regroup(rows)
        if not self._can_fit():
            raise ReelwrightError("A classifier needs two classes. Label a clip of another class, and learn again.")
        self.announce("Computing the features of labelled clips")
        pool.extract(list(self._labels))
        self.announce("Learning")
        self._refit()
        self.announce("Scoring, and writing the run")
        self._findings.check_labels(pool, self._labels)
        self._publish()
        self.score = self._score(self._write_run(rows), rows)

    def _can_fit(self) -> bool:
        return len(set(self._learnt_labels().values())) > 1

    def _refit(self) -> None:
        pool = self._pool
        learnt = self._learnt_labels()
        self._fit = pool.fit(learnt)
        self._other_model = None
        self._resumes = False
        self._predictions = {}
        others = [row for row in pool.features if row not in learnt]
        self._keep(others, pool.probabilities(self._fit, others))
        self._keep(learnt, pool.left_out_probabilities(self._fit, learnt))
        self._publish()

    def _write_run(self, rows: Sequence[Rows]) -> RunRecord:
        pack = self._pool.labelled(self._labels)
        pack.name = str(self.assignment.out)
        firsts = [rows[self._items[row]][0] for row in self._labels]
        pack.warnings = assistance_warnings(pack.name, [r.origin for r in firsts], [r.picked_by for r in firsts])
        encoders = tuple(self._pool.network.encoders.encoders)
        for folds in (None,) if "val" in pack.column("split") else _FOLDS:
            config = self._training_config(encoders=encoders, folds=folds)
            try:
                job = get_task("classify").training(
                    TrainingInputs(config, pack, None, None, None, Mix(), input_spec=self._pool.spec)
                )
            except ReelwrightError:
                if folds is None:
                    raise
            else:
                return self.train(job, self.assignment.run)
        raise ReelwrightError(
            "The predictions are new, but the labelled clips are too few to hold any out, so the score and the run "
            "are not. Label more clips of each class."
        )

    def _score(self, record: RunRecord, rows: Sequence[Rows]) -> Json:
        metrics = record.metrics
        headline = headline_metric(record.model_dump())
        scored = format_count(record.videos, "labelled clip")
        basis = [f"It rests on {scored}, each scored by a fit that did not learn it. They were split {record.split}."]
        with RunFolder(self.assignment.run).predictions.open(encoding="utf-8", newline="") as file:
            places = ((self._intake.places.get(one["path"].removeprefix("'")), one) for one in csv.DictReader(file))
            fair = [one["correct"] == "1" for at, one in places if at is not None and _is_unaided(rows[at][0])]
        if _FEWEST_FAIR <= len(fair) < record.videos:
            basis.append(f"On the {len(fair):,} that a model neither picked nor labelled, it is {np.mean(fair):.2f}.")
        return {
            "title": headline.title,
            "value": metrics.get(headline.key),
            "baseline": metrics.get(headline.baseline),
            "baseline_title": "guessing" if headline.key == "map" else "always the commonest class",
            "interval": None if headline.key == "map" else metrics.get("accuracy_interval"),
            "basis": [*basis, *record.cautions],
            "time": time.time(),
        }

    def _publish(self) -> None:
        shown = self.assignment.shown
        predictions: list[Any] = [None] * len(self.assignment.items)
        for row, found in self._predictions.items():
            predictions[self._items[row]] = [found.labels, round(found.probabilities[found.label], 3)]
        doubted = [row for row, names in self._labels.items() if self._disputes(row, names)]
        doubted.sort(key=lambda row: -max(self._predictions[row].probabilities.values()))
        self._advice = {
            "predictions": predictions[:shown],
            "next": self._shown(self._next()),
            "doubted": self._shown(doubted),
            "findings": self._findings.of_items(self._intake.places, shown),
        }
        self._published = time.monotonic()
        self.version += 1

    def _disputes(self, row: int, names: tuple[str, ...]) -> bool:
        """A model says nothing against a class that it does not know."""
        found = self._predictions.get(row)
        return found is not None and set(found.labels) != set(names) and set(names) <= found.probabilities.keys()

    def _next(self) -> list[int]:
        pool = self._pool
        splits = pool.pack.column("split")
        known = [row for row in self._learnt_labels() if row in pool.features]
        # A model must not pick what it will be scored on.
        labels = self._labels
        free = [row for row in pool.features if row not in labels and splits[row] not in ("val", "test")]
        if not free:
            return []
        doubt = None
        if self._predictions.keys() >= set(free):
            probabilities = np.array([list(self._predictions[row].probabilities.values()) for row in free])
            doubt = doubts(probabilities, (self._fit or self._other_model).multi_label)
        return rank_next(pool, known, free, doubt, _SUGGESTED)

    def _shown(self, rows: Iterable[int]) -> list[int]:
        return [item for item in map(self._items.__getitem__, rows) if item < self.assignment.shown]

    def advice(self, item: int | None) -> Json:
        return self._advice if self.version else {}

    def similar(self, items: Sequence[int]) -> list[int] | None:
        if not self.version:
            if self._error:
                raise ReelwrightError(self._error)
            return None
        rows = list(self._pool.features)
        examples = [place for place, row in enumerate(rows) if self._items[row] in items]
        if not examples:
            if self._intake.has_failed(items):
                raise ReelwrightError("This clip cannot be read, so nothing is known to be like it.")
            if self._wanted != items[:_MOST_WANTED]:
                self._wanted = items[:_MOST_WANTED]
                self.focus(items[0])
            return None
        vectors = self._pool.embeddings(rows)
        likeness = vectors @ vectors[examples].mean(0)
        likeness[examples] = np.inf
        return self._shown(rows[place] for place in likeness.argsort(descending=True).tolist())


def _is_unaided(row: Row) -> bool:
    return row.picked_by != BY_MODEL and row.origin != ACCEPTED
