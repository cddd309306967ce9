"""Puts a forecaster's scores into rows, tables and sentences."""

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

from reelwright.io.progress import format_list
from reelwright.io.tables import format_table
from reelwright.tasks.forecast.baselines import BASELINES

_TITLES = {
    "mse": "MSE, per pixel",
    "frame_sse": "frame_sse, summed over a frame",
    "mae": "MAE, per pixel",
    "frame_sae": "frame_sae, summed over a frame",
    "psnr": "PSNR, dB",
    "ssim": "SSIM",
    "ssim_uniform": "SSIM, uniform 7x7 window",
    "sharpness": "Sharpness difference, dB",
    "crps": "CRPS",
    "coverage": "Truth inside the range",
    "coverage_above_zero": "The same, where the range is above 0",
}
_MAX_RANGES = 4
_MAX_STEPS = 20
_MAX_COLUMNS = 3

Scores = Mapping[str, Any]


class Row(NamedTuple):
    """One metric, for the model and then for each baseline that has it."""

    name: str
    title: str
    is_main: bool
    overall: list[float | None]
    per_step: list[list[float | None]]


def side_titles(scores: Scores) -> list[str]:
    return ["Model", *(title for name, title in BASELINES.items() if scores[name])]


def score_rows(scores: Scores) -> list[Row]:
    sides = [scores, *filter(None, (scores[name] for name in BASELINES))]

    def row(title: str, is_main: bool, *keys: str) -> Row:
        having = [side for side in sides if keys[0] in side]
        overall: list[Any] = [functools.reduce(operator.getitem, keys, side) for side in having]
        per_step = [functools.reduce(operator.getitem, keys, side["per_step"]) for side in having]
        return Row(keys[0], title, is_main, overall, per_step)

    main = ["mse", "crps", "coverage"] if "csi" in scores or "crps" in scores else ["frame_sse", "psnr"]
    main.append("mae" if scores["ssim"] is None or "csi" in scores else "ssim")
    rows = [row(title, name in main, name) for name, title in _TITLES.items() if scores.get(name) is not None]
    if scores.get("coverage") == scores.get("coverage_above_zero"):
        rows = [one for one in rows if one.name != "coverage_above_zero"]
    for threshold, scales in scores.get("fss", {}).items():
        rows.append(row(f"CSI at {threshold}", True, "csi", threshold))
        middle = list(scales)[len(scales) // 2]
        rows += [row(f"FSS at {threshold}, {side}x{side}", side == middle, "fss", threshold, side) for side in scales]
    return rows


def format_scores(scores: Scores) -> str:
    rows = score_rows(scores)
    sides = side_titles(scores)
    overall = [["", *sides], *([row.title, *map(cell, (*row.overall, None, None)[: len(sides)])] for row in rows)]
    horizon = len(scores["per_step"]["mse"])
    steps = sorted({*range(0, horizon, math.ceil(horizon / _MAX_STEPS)), horizon - 1})
    main = [row for row in rows if row.is_main]
    tables = []
    for first in range(0, len(main), _MAX_COLUMNS):
        shown = main[first : first + _MAX_COLUMNS]
        header = ["Step", *(row.title if row.name in ("csi", "fss") else row.name for row in shown)]
        tables += [
            format_table([header, *([str(step + 1), *(_step_cell(row, step) for row in shown)] for step in steps)]),
            "",
        ]
    heading = f"By step, with {' and '.join(sides[1:]).lower()} in brackets; --json gives every metric:"
    return "\n".join([format_table(overall), "", heading, *tables, f"{verdict(scores)} {conventions(scores)}"])


def _step_cell(row: Row, step: int) -> str:
    model, *baselines = (cell(values[step]) for values in row.per_step)
    return f"{model} ({', '.join(baselines)})" if baselines else model


def cell(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


def verdict(scores: Scores) -> str:
    if (skill := scores["skill"]) is None:
        return "Nothing changes in these windows, so repeating the last frame is exact."
    if skill <= 0:
        sentences = [f"The model does not beat repeating the last frame: its MSE is {-skill:.1%} higher."]
    else:
        sentences = [f"The model's MSE is {skill:.1%} lower than that of repeating the last frame."]
    if (skill := scores["skill_over_flow"]) is not None:
        relation = "lower" if skill > 0 else "higher"
        sentences.append(
            f"It is {abs(skill):.1%} {relation} than that of moving the last frame along its optical flow."
        )
    if scores.get("coverage") is not None:
        found = f"The truth lies inside the range {scores['coverage']:.0%} of the time"
        if scores["coverage_above_zero"] not in (None, scores["coverage"]):
            found += f", and {scores['coverage_above_zero']:.0%} where the range is above 0"
        sentences.append(f"{found}; {scores['expected_coverage']:.0%} would be right.")
    return " ".join(sentences)


def _range_text(low: float, high: float) -> str:
    digits = 4 + math.floor(math.log10(max(1, abs(low) / (high - low))))
    return f"{low:.{digits}g} to {high:.{digits}g}"


def conventions(scores: Scores) -> str:
    ranges = list(dict.fromkeys(_range_text(low, high) for low, high in scores["range"]))
    if ranges == ["0 to 1"]:
        return "Values run from 0 to 1, which is also the range of PSNR and SSIM."
    listed = format_list(ranges, _MAX_RANGES)
    return f"Errors are in the data's own units. PSNR and SSIM take each channel's range as {listed}."
