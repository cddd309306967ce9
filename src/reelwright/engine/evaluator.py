"""Scores any task on the videos that were not trained on, at the end of a run and in `eval`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from reelwright.io.errors import Problem
from reelwright.io.files import WriteTarget, write_csv
from reelwright.io.progress import format_count, info
from reelwright.io.tables import format_table
from reelwright.media.drawing.notebook import table_html
from reelwright.runtime import distributed
from reelwright.runtime.leaks import Item, LeakFilter
from reelwright.runtime.video_scores import VideoScore

Result = TypeVar("Result")
"""What a task keeps of one video to score it, such as its probabilities."""
Metrics = dict[str, Any]


class Scorer(ABC, Generic[Item, Result]):
    """Computes a task's metrics, and puts them into words and tables."""

    result_type: Any
    """A named tuple of arrays. A task whose results are something else overrides the two methods that store them."""

    @abstractmethod
    def metrics(self, results: Mapping[Item, Result]) -> Metrics:
        """Return the scores of these videos beside a trivial baseline's, as JSON can hold them."""

    @abstractmethod
    def headline(self, metrics: Metrics) -> str:
        """Return the main score in a few words, such as "accuracy 0.912", or nothing if there is none."""

    @abstractmethod
    def protocol(self, metrics: Metrics) -> str:
        """Say how the videos were scored, in words that follow "Scored on 8 videos,"."""

    @abstractmethod
    def table(self, results: Mapping[Item, Result]) -> tuple[Sequence[str], Sequence[Sequence[object]]]:
        """Return the header and the rows of predictions.csv."""

    @abstractmethod
    def video_score(self, item: Item, result: Result) -> VideoScore:
        """Return a scored video's part in the task's `headline_metric`, which the run stores for `compare`."""

    def groups(self, items: Sequence[Item]) -> Sequence[int] | None:
        """Return a group's number for each of these videos, if the task has groups that the partition lacks."""
        return None

    def format(self, metrics: Metrics, detailed: bool) -> str:
        """Return the metrics as text for a terminal. `eval` asks for more detail than `train` does."""
        return format_table([[name, f"{value:.4g}"] for name, value in metrics.items() if isinstance(value, float)])

    def is_scored(self, result: Result) -> bool:
        """Tell whether a video had anything to score."""
        return True

    def require_scores(self, metrics: Metrics) -> None:
        """Raise if `eval` found nothing to score."""
        return

    def predictions(self, results: Mapping[Item, Result]) -> list[Any]:
        """Return what `Evaluation.predictions` holds."""
        return []

    def to_tensors(self, results: Sequence[Result]) -> dict[str, Tensor]:
        """Return a fit's results as a checkpoint holds them."""
        columns: Iterable[Any] = zip(*results, strict=True)  # type: ignore[call-overload]
        return {
            name: torch.from_numpy(np.stack(column))
            for name, column in zip(self.result_type._fields, columns, strict=True)
        }

    def from_tensors(self, tensors: Mapping[str, Tensor]) -> list[Result]:
        return list(map(self.result_type, *(tensors[name].numpy() for name in self.result_type._fields)))


@dataclass(frozen=True)
class Evaluation:
    """The scores of a model on some data.

    Attributes:
        task: The model's task.
        videos: How many videos were scored.
        metrics: The task's scores, beside those of a trivial baseline.
        protocol: How each video was scored.
        trained_on: How many of the scored videos the model was trained on. It is 0 unless the split is all or train.
        left_out: How many videos were not scored, as they show footage that the model was trained on.
        left_out_videos: Those videos, each with the training video that it repeats.
        skipped: The videos that could not be read.
        official: For a benchmark's own split: its `benchmark`, and the `metrics` of all its `videos`.
        cautions: Sentences that must stand beside the score.
        predictions: A classifier's prediction for each scored video.
    """

    task: str
    videos: int
    metrics: Metrics
    protocol: str
    trained_on: int
    left_out: int
    left_out_videos: tuple[Problem, ...] = field(repr=False)
    skipped: tuple[Problem, ...]
    official: dict[str, Any] | None
    cautions: tuple[str, ...]
    predictions: list[Any] = field(repr=False)
    noun: str = field(repr=False)
    scores_text: str = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return what `reelwright eval --json` prints."""
        names = ("task", "videos", "metrics", "trained_on", "left_out", "official", "cautions", "protocol")
        lists = {name: list(map(asdict, getattr(self, name))) for name in ("left_out_videos", "skipped")}
        return {name: getattr(self, name) for name in names} | lists

    def text(self) -> str:
        """Return what `reelwright eval` prints."""
        videos = format_count(self.videos, self.noun)
        if self.trained_on:
            videos += f" ({self.trained_on:,} trained on)"
        return "\n".join([f"Scores on {videos}, {self.protocol}:", self.scores_text, *self.cautions])

    def _repr_html_(self) -> str:
        counts = {f"{self.noun}s": self.videos, "of them trained on": self.trained_on, "left out": self.left_out}
        figures = {name.replace("_", " "): f"{v:.3f}" for name, v in self.metrics.items() if isinstance(v, float)}
        return table_html({name: f"{count:,}" for name, count in counts.items()} | figures)


@dataclass(frozen=True)
class Evaluator(Generic[Item, Result]):
    task: str
    scorer: Scorer[Item, Result]
    leaks: LeakFilter[Item]
    skipped: Sequence[Problem] = ()

    def run(self, infer: Callable[[list[Item]], Sequence[Result]], target: WriteTarget | None) -> Evaluation:
        """Score the videos that count, and write a row for each to `target`. `infer` runs the model on some."""
        items = list(filter(self.leaks.needs_inference, self.leaks.items))
        results = dict(zip(items, infer(items), strict=True))
        evaluation = self.summarise(results, detailed=True)
        self.scorer.require_scores(evaluation.metrics)
        if target and not distributed.rank():
            info(f"Wrote {format_count(self.write_table(results, target), 'row')} to {target}.")
        return evaluation

    def counted(self, results: Mapping[Item, Result]) -> dict[Item, Result]:
        return {item: result for item, result in results.items() if self.leaks.counts(item)}

    def write_table(self, results: Mapping[Item, Result], target: WriteTarget) -> int:
        """Write predictions.csv, and return the number of its rows."""
        header, rows = self.scorer.table(self.counted(results))
        write_csv(target, header, rows)
        return len(rows)

    def summarise(self, results: Mapping[Item, Result], detailed: bool = False) -> Evaluation:
        """Return the scores of these results. A budget may have allowed only a part of the videos."""
        leaks = self.leaks
        scorer = self.scorer
        counted = self.counted(results)
        metrics = scorer.metrics(counted)
        notes = [*filter(None, [leaks.leak_note()]), *leaks.notes]
        official = None
        if leaks.benchmark and len(results) == len(leaks.items):
            published = scorer.metrics(results) if leaks.left_out else metrics
            official = {"benchmark": leaks.benchmark, "videos": len(results), "metrics": published}
            if leaks.left_out:
                notes.append(
                    f"The official {leaks.benchmark} score, as it is published, counts all "
                    f"{format_count(len(results), leaks.noun)}: {scorer.headline(published)}."
                )
        return Evaluation(
            task=self.task,
            videos=sum(map(scorer.is_scored, counted.values())),
            metrics=metrics,
            protocol=scorer.protocol(metrics),
            trained_on=leaks.trained_on,
            left_out=len(leaks.left_out),
            left_out_videos=leaks.left_out,
            skipped=tuple(dict.fromkeys(self.skipped)),
            official=official,
            cautions=(*notes, *self._known_groups_note(counted)),
            predictions=scorer.predictions(counted),
            noun=leaks.noun,
            scores_text=scorer.format(metrics, detailed),
        )

    def _known_groups_note(self, counted: Mapping[Item, Result]) -> list[str]:
        groups = self.leaks.known_groups
        familiar = [item for item in counted if item in groups]
        if self.leaks.trained_on or not familiar:
            return []
        others = {item: result for item, result in counted.items() if item not in groups}
        figures = self.scorer.headline(self.scorer.metrics(others)) if others else ""
        return [
            f"Groups that have training videos too, such as {groups[familiar[0]]!r}, give "
            f"{len(familiar):,} of the {len(counted):,} scored. "
            + (f"The other {len(others):,} alone get {figures}." if figures else "So new groups are not scored.")
        ]
