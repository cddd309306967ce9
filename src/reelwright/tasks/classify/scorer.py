"""Gives a classifier's scores in numbers and words, and its results for each video."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from reelwright.data.loader.clips import ClipKey
from reelwright.engine.evaluator import Metrics, Scorer
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import format_count
from reelwright.io.tables import format_score, format_table
from reelwright.runtime.video_scores import VideoScore
from reelwright.tasks.classify.comparing import video_score
from reelwright.tasks.classify.inference import to_probabilities
from reelwright.tasks.classify.labels import LabelledVideos
from reelwright.tasks.classify.metrics import classifier_scores, multi_label_scores, threshold_table
from reelwright.tasks.classify.pooling import Pooling, Probabilities
from reelwright.tasks.classify.predictions import Prediction, prediction_table, require_finite_output

_MAX_CLASSES = 20
_MAX_COLUMNS = 4


class VideoResult(NamedTuple):
    probabilities: Probabilities
    clips: int
    clips_right: int


def pool_logits(
    logits: Tensor, keys: Sequence[ClipKey], data: LabelledVideos, pooling: Pooling
) -> dict[int, VideoResult]:
    """Return each video's result by its row. A video's views follow one another in `keys`."""
    starts = [place for place, key in enumerate(keys) if not key.view]
    videos = np.split(to_probabilities(logits, pooling.multi_label), starts[1:])
    rows = [keys[start].row for start in starts]
    for name, views in zip(data.names(np.array(rows)), videos, strict=True):
        require_finite_output(name, views)
    return {
        row: VideoResult(pooling(views, pooling.spans_in(data.pack, row)), len(views), truth[views.argmax(1)].sum())
        for row, views, truth in zip(rows, videos, data.truth(np.array(rows)), strict=True)
    }


@dataclass
class ClassScorer(Scorer[int, VideoResult]):
    data: LabelledVideos
    method: str
    result_type = VideoResult

    def metrics(self, results: Mapping[int, VideoResult]) -> Metrics:
        data = self.data
        rows = np.array(sorted(results), np.int64)
        truth = data.truth(rows)
        if not truth.any():
            return {}
        probabilities, clips, clips_right = map(np.stack, zip(*map(results.__getitem__, rows), strict=True))
        groups = np.array(self.groups(rows.tolist()))
        if data.label_sets is None:
            scores = classifier_scores(probabilities, data.labels[rows], groups, data.classes)
        else:
            scores = multi_label_scores(probabilities, truth, groups, data.classes)
        if count := int(clips[truth.any(1)].sum()):
            scores |= {"clip_accuracy": int(clips_right.sum()) / count, "clips": count}
        return scores | {"thresholds": threshold_table(probabilities, truth, data.classes)}

    def groups(self, items: Sequence[int]) -> list[int]:
        if np.ptp(self.data.groups) == 0 and not any(self.data.pack.column("group")):
            return list(items)  # All the data shows one scene, and the score is for that scene.
        return list(self.data.groups[list(items)].tolist())

    def video_score(self, item: int, result: VideoResult) -> VideoScore:
        probabilities = dict(zip(self.data.classes, result.probabilities.tolist(), strict=True))
        return video_score(probabilities, self.data.label_names(np.array([item]))[0], self.data.label_sets is not None)

    def headline(self, metrics: Metrics) -> str:
        titles = {"map": "mAP", "accuracy": "accuracy"}
        return ", ".join(f"{title} {metrics[name]:.3f}" for name, title in titles.items() if name in metrics)

    def protocol(self, metrics: Metrics) -> str:
        return f"{self.method}, forwards and backwards" if self.data.backwards_from else self.method

    def predictions(self, results: Mapping[int, VideoResult]) -> list[Prediction]:
        rows = np.array(sorted(results))
        return [
            Prediction.of(name, results[row].probabilities, self.data.classes, self.data.label_sets is not None)
            for row, name in zip(rows, self.data.names(rows), strict=True)
        ]

    def table(self, results: Mapping[int, VideoResult]) -> tuple[list[str], list[list[object]]]:
        truth = self.data.label_names(np.array(sorted(results)))
        return prediction_table(self.predictions(results), self.data.label_sets is not None, truth)

    def require_scores(self, metrics: Metrics) -> None:
        if not metrics:
            raise ReelwrightError(
                f"{self.data.pack.name}: none of the videos that are left to score has a label. "
                "Give labelled videos that the model has not seen."
            )

    def format(self, metrics: Metrics, detailed: bool) -> str:
        if not metrics:
            return ""
        title, per_class = ("AP", "per_class_ap") if "map" in metrics else ("Recall", "per_class_recall")
        each = {name: value for name, value in metrics[per_class].items() if value is not None}
        worst = set(sorted(each, key=each.__getitem__)[:_MAX_CLASSES])
        rows = [[f"{title} of {name}", format_score(value)] for name, value in each.items() if name in worst]
        parts = [format_table(_overall_rows(metrics) + rows)]
        if len(each) > len(worst):
            parts.append(f"These are the {len(worst)} lowest of {len(each)} classes; --json gives all.")
        if detailed:
            parts.append("\nPrecision / recall, if a class is reported wherever it reaches the threshold:")
            parts.append(_format_thresholds(metrics["thresholds"]))
        return "\n".join(parts)


def _overall_rows(metrics: Metrics) -> list[list[str]]:
    interval = "95% interval {:.3f} to {:.3f}".format(*metrics["accuracy_interval"])
    rows = [["Top class is right" if "map" in metrics else "Accuracy", format_score(metrics["accuracy"]), interval]]
    if "map" in metrics:
        rows.insert(0, ["mAP", format_score(metrics["map"]), f"guessing gets {metrics['map_baseline']:.3f}"])
    if "clips" in metrics:
        clips = format_count(metrics["clips"], "clip")
        rows.append(["Clip accuracy", format_score(metrics["clip_accuracy"]), f"of {clips}"])
    ranking = [name for name in metrics if name.startswith("top") or "_at_" in name]
    for name in ("majority_baseline", "balanced_accuracy", *ranking):
        rows.append([name.replace("top", "top-").replace("_", " ").capitalize(), format_score(metrics[name])])
    for name, title in (("auc", "AUC"), ("calibration_error", "Calibration error")):
        if metrics.get(name) is not None:
            rows.append([title, format_score(metrics[name])])
    return rows


def _format_thresholds(table: Sequence[Metrics]) -> str:
    names = list(table[0]["per_class"]) if len(table[0]["per_class"]) <= _MAX_COLUMNS else []
    rows = [["Threshold", "All classes", *names]]
    for row in table:
        parts = [row, *(row["per_class"].get(name, {}) for name in names)]
        cells = [f"{format_score(part.get('precision'))} / {format_score(part.get('recall'))}" for part in parts]
        rows.append([f"{row['threshold']:g}", *cells])
    return format_table(rows)
