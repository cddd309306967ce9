"""Says how segmenters are compared. It imports no torch."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from reelwright.runtime.video_scores import HeadlineMetric, ScoredVideo, VideoScore


def headline_metric(record: Mapping[str, Any]) -> HeadlineMetric:
    conditions = {"region": record["preprocessing"]["pack"]["region"]}
    return HeadlineMetric("jf", "repeat_first.jf", "J&F", "repeat first", is_fraction=True, conditions=conditions)


def video_score(objects: Sequence[Mapping[str, Any]], mask_digest: str | None = None) -> VideoScore:
    """Return a video's score from the rows of its objects, which all count the same."""
    frames = ";".join(f"{row['object']}:{row['first_frame']}+{row['frames']}" for row in objects)
    truth = {"scored frames": frames} | ({"masks": mask_digest} if mask_digest else {})
    return VideoScore(statistics.fmean(float(row["jf"]) for row in objects), len(objects), truth)


def scores_from_table(rows: Sequence[Mapping[str, str]]) -> list[ScoredVideo]:
    videos: dict[str, list[Mapping[str, str]]] = {}
    for row in rows:
        videos.setdefault(row["path"], []).append(row)
    return [ScoredVideo(name, video_score(objects)) for name, objects in videos.items()]
