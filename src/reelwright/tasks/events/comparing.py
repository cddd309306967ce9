"""Says how finders of events are compared. It imports no torch."""

from collections.abc import Mapping
from typing import Any

from reelwright.runtime.video_scores import HeadlineMetric


def headline_metric(record: Mapping[str, Any]) -> HeadlineMetric:
    classes = record["classes"]
    conditions = {
        "classes": sorted(classes["names"]),
        "classes of points": sorted(classes["points"]),
        "tolerance": record["settings"]["tolerance"] if classes["points"] else None,
    }
    return HeadlineMetric(
        "f1_at_50",
        "baseline.f1_at_50",
        "F1 at 0.50",
        "constant answer",
        is_fraction=True,
        average="ratio",
        conditions=conditions,
    )
