"""Says how forecasters are compared. It imports no torch."""

from collections.abc import Mapping, Sequence
from typing import Any

from reelwright.runtime.video_scores import HeadlineMetric, ScoredVideo, VideoScore


def headline_metric(record: Mapping[str, Any]) -> HeadlineMetric:
    spec = record["preprocessing"]
    height, width = spec["size"] or spec["usual_size"]
    conditions = {
        "horizon": spec["horizon"],
        "step": f"1/{spec['fps']:.4g} s" if spec["fps"] else f"stride {spec['stride'] or 1}",
        "size": f"{width}x{height}",
        "region": spec["pack"]["region"],
        "channels": len(spec["units"]["mean"]),
        "units": "pictures from 0 to 1" if spec["pictures"] else "the data's own",
        # The errors of measurements are in their own units, whatever range is stated.
        "value range": record["settings"].get("value_range") if spec["pictures"] else None,
    }
    return HeadlineMetric("mse", "repeat_last.mse", "MSE", "repeat last", lower_is_better=True, conditions=conditions)


def scores_from_table(rows: Sequence[Mapping[str, str]]) -> list[ScoredVideo]:
    return [
        ScoredVideo(row["path"], VideoScore(float(row["mse"]), int(row["windows"]), {"times": row["first_frame"]}))
        for row in rows
    ]
