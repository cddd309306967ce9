"""Says how classifiers are compared. It imports no torch."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from reelwright.io.files import escape_formula
from reelwright.runtime.video_scores import HeadlineMetric, ScoredVideo, VideoScore


def headline_metric(record: Mapping[str, Any]) -> HeadlineMetric:
    conditions = {"classes": sorted(record["classes"]), "multi-label": record["multi_label"]}
    if record["multi_label"]:
        return HeadlineMetric(
            "map", "map_baseline", "mAP", "guessing", is_fraction=True, average="map", conditions=conditions
        )
    return HeadlineMetric(
        "accuracy", "majority_baseline", "Accuracy", "majority baseline", is_fraction=True, conditions=conditions
    )


def video_score(probabilities: Mapping[str, float], labels: Collection[str], multi_label: bool) -> VideoScore:
    truth = {"labels": ";".join(sorted(labels))}
    if not multi_label:
        return VideoScore(float(max(probabilities, key=probabilities.__getitem__) in labels), truth=truth)
    classes = sorted(probabilities)
    rows = [[probabilities[name] for name in classes], [name in labels for name in classes]]
    return VideoScore(np.array(rows), truth=truth)


def scores_from_table(
    record: Mapping[str, Any], rows: Sequence[Mapping[str, str]], held: Sequence[str]
) -> list[ScoredVideo]:
    # Format 1 lists the held-out digests in the order of the rows, unless the run had folds.
    in_order = record["format_version"] == 1 and len(held) == len(rows)
    classes = record["classes"]
    unescaped = {escape_formula(name): name for name in classes}
    videos = []
    for place, row in enumerate(rows):
        if record["multi_label"]:
            labels = [unescaped.get(name, name) for name in row["true_label"].split(";") if name]
            score = video_score({name: float(row[f"p({name})"]) for name in classes}, labels, multi_label=True)
        else:  # the probabilities are rounded, and so may tie
            score = VideoScore(float(row["correct"]), truth={"labels": unescaped[row["true_label"]]})
        videos.append(ScoredVideo(row["path"], score, digest=held[place] if in_order else None))
    return videos
