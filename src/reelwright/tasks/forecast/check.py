"""Checks a forecaster's data."""

from collections import Counter
from typing import Any

import numpy as np

from reelwright.data.checks.findings import CheckReport
from reelwright.data.checks.recordings import rate_findings, recording_findings, survey_recordings
from reelwright.data.packs.recordings import Recording, fill_findings, open_recordings
from reelwright.data.sources.dataset import Dataset
from reelwright.io.errors import BadVideosError, Problem
from reelwright.tasks.checking import count_splits
from reelwright.tasks.forecast.config import ForecastCheckConfig
from reelwright.tasks.forecast.input_spec import WindowSpec, filter_usable, pack_settings


def check(source: Dataset, val_source: Dataset | None, config: ForecastCheckConfig, ray: str | None) -> CheckReport:
    videos = len(source) + len(val_source or ())
    pack = pack_settings(None)
    splits = count_splits(source, val_source)
    try:
        data = open_recordings(source, pack, True, ray, refuse_fills=False)
        val = None if val_source is None else open_recordings(val_source, pack, True, ray, refuse_fills=False)
    except BadVideosError as error:
        return CheckReport(source.name, "forecast", videos, {}, splits, {}, error.problems)
    items = [*data.items, *(val.items if val else ())]
    problems: list[Problem] = [*recording_findings(data, val, survey_recordings(data, val)), *rate_findings(items)]
    problems += fill_findings(items)
    kept, unusable = filter_usable(items, WindowSpec.choose(config, items, pack))
    problems += unusable
    if not kept:
        problems.append(Problem(source.name, "too-short", "has no video that holds a window", unusable[0].remedy))
    lengths = [item.length for item in items]
    summary = {
        "frames": {"min": min(lengths), "median": float(np.median(lengths)), "max": max(lengths)},
        "sizes": dict(Counter(f"{item.size[1]}x{item.size[0]}" for item in items).most_common()),
        "rates": dict(Counter(f"{item.fps:.4g}" if item.fps else "none" for item in items).most_common()),
    }
    return CheckReport(source.name, "forecast", videos, {}, splits, summary | _field_summary(items), problems)


def _field_summary(items: list[Recording]) -> dict[str, Any]:
    summary: dict[str, Any] = {}
    if missing := sum(item.tally.missing for item in items):
        worst = max(items, key=lambda item: item.tally.missing / max(1, item.tally.values))
        summary["missing"] = {
            "share": missing / sum(item.tally.values for item in items),
            "largest_share": worst.tally.missing / worst.tally.values,
            "largest_in": worst.name,
        }
    channels = (pair for item in items for pair in zip(item.channel_names, item.unit_names, strict=True))
    if fields := [f"{name} ({unit})" if unit else name for name, unit in dict.fromkeys(channels)]:
        summary["fields"] = fields
    if steps := Counter(f"{item.step_seconds:,.10g} s" for item in items if item.step_seconds):
        summary |= {"steps": dict(steps.most_common()), "rates": {}}
    return summary
