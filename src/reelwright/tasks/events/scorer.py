"""Gives the scores of found events in numbers and words, and the verdict on each event."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass

import numpy as np
import torch
from torch import Tensor

from reelwright.data.annotations.recordings import AnnotatedRecording, Period
from reelwright.data.packs.recordings import FrameRange, Recording
from reelwright.engine.evaluator import Metrics, Scorer
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import format_count, format_duration
from reelwright.io.tables import format_score, format_table
from reelwright.runtime.video_scores import VideoScore
from reelwright.tasks.events import wording
from reelwright.tasks.events.classes import EventClasses
from reelwright.tasks.events.measures import HEADLINE_OVERLAP, share
from reelwright.tasks.events.metrics import Timeline, event_metrics
from reelwright.tasks.events.verdicts import judge
from reelwright.tasks.timelines.events import Event

_COLUMNS = ("path", "label", "start", "end", "confidence", "matched", "false_alarm", "true_start", "true_end")
_MAX_CLASSES = 20


@dataclass
class EventScorer(Scorer[FrameRange, list[Event]]):
    """Scores whole recordings or blocks of them. Found events are in seconds of the whole recording."""

    annotated: Mapping[Recording, AnnotatedRecording]
    classes: EventClasses
    tolerance: float

    def period(self, item: FrameRange) -> Period:
        return self.annotated[item.recording].period(item)

    def timeline(self, item: FrameRange, found: Sequence[Event]) -> Timeline:
        annotated = self.annotated[item.recording]
        return Timeline(annotated.events, found, annotated.reviewed(self.period(item)))

    def metrics(self, results: Mapping[FrameRange, list[Event]]) -> Metrics:
        timelines = {item: self.timeline(item, found) for item, found in results.items()}
        recordings = {item.recording for item, timeline in timelines.items() if timeline.reviewed}
        if not recordings:
            return {}
        counts = {"recordings": len(recordings), "without_rate": sum(one.fps is None for one in recordings)}
        return event_metrics(timelines.values(), self.classes, self.tolerance) | counts

    def headline(self, metrics: Metrics) -> str:
        if not metrics:
            return ""
        if not wording.has_intervals(metrics):
            return f"F1 {metrics['spotting_f1']:.3f} within {wording.tolerance_text(metrics)}"
        return f"F1 {metrics['f1_at_25']:.3f} at 0.25 and {metrics['f1_at_50']:.3f} at 0.50"

    def protocol(self, metrics: Metrics) -> str:
        if not metrics:
            return "with no reviewed time"
        if wording.counts_rows(metrics):
            return f"over {format_count(round(metrics['seconds']), 'reviewed row')}"
        return f"over {format_duration(metrics['seconds'])} of reviewed time"

    def format(self, metrics: Metrics, detailed: bool) -> str:
        if not metrics:
            return ""
        scores = format_table([("", "Model", "Baseline"), *wording.score_rows(metrics, detailed).values()])
        return "\n".join([scores, "", *_class_lines(metrics), wording.counts_text(metrics), *wording.cautions(metrics)])

    def require_scores(self, metrics: Metrics) -> None:
        if not metrics:
            raise ReelwrightError(
                "None of the time that is left to score was reviewed. "
                "Give annotated recordings that the model has not seen."
            )

    def table(self, results: Mapping[FrameRange, list[Event]]) -> tuple[Sequence[str], list[list[object]]]:
        rows: list[list[object]] = []
        for item in sorted(results, key=lambda item: (item.recording.name, item.first)):
            for label, found, true, matched in judge(self.timeline(item, results[item]), self.tolerance).found:
                figures = round(found.start, 3), round(found.end, 3), round(found.confidence, 4)
                true_times = (round(true.start, 3), round(true.end, 3)) if true else ("", "")
                rows.append([item.recording.name, label, *figures, int(matched), int(true is None), *true_times])
        return _COLUMNS, rows

    def video_score(self, item: FrameRange, result: list[Event]) -> VideoScore:
        """Weigh a recording's F1 by its denominator, so that the weighted mean is the pooled F1."""
        timeline = self.timeline(item, result)
        right, extra, missed = timeline.counts(HEADLINE_OVERLAP, self.tolerance)
        events = 2 * right + extra + missed
        truth = {
            "labels": _digest({label: [one[:2] for one in row] for label, row in timeline.true_segments.items()}),
            "reviewed times": _digest({"": timeline.reviewed}),
        }
        return VideoScore(share(2 * right, events), events, truth)

    def to_tensors(self, results: Sequence[list[Event]]) -> dict[str, Tensor]:
        """Hold the events as JSON, since they are ragged and have text."""
        text = json.dumps([list(map(astuple, found)) for found in results], default=float)
        return {"events": torch.from_numpy(np.frombuffer(text.encode(), np.uint8).copy())}

    def from_tensors(self, tensors: Mapping[str, Tensor]) -> list[list[Event]]:
        return [[Event(*cells) for cells in found] for found in json.loads(tensors["events"].numpy().tobytes())]


def _digest(periods: Mapping[str, Sequence[Period]]) -> str:
    lines = [f"{label!a} {start:.3f} {end:.3f}" for label in sorted(periods) for start, end in periods[label]]
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]


def _class_lines(metrics: Metrics) -> list[str]:
    each = {name: scores for name, scores in metrics["per_class"].items() if scores["count"] or scores["found"]}
    worst = set(sorted(each, key=lambda name: each[name]["f1_at_50"])[:_MAX_CLASSES])
    columns = {"f1_at_50": "F1", "precision": "Precision", "recall": "Recall"}
    if wording.has_intervals(metrics):
        columns |= {"f1_at_50": "F1 at 0.50", "frame_f1": "F1 by frame"}
    rows = [["Class", "True", "Found", *columns.values()]]
    for name in filter(worst.__contains__, each):
        scores = each[name]
        title = f"{name} (points)" if scores["point"] else name
        counts = f"{scores['count']:,}", f"{scores['found']:,}"
        rows.append([title, *counts, *(format_score(scores[key]) for key in columns)])
    lines = [format_table(rows)] if each else []
    if len(each) > len(worst):
        lines.append(f"These are the {len(worst)} lowest of {len(each)} classes; --json gives all.")
    return lines
