"""What a forecaster's run leaves: its scores, a row for each validated video, and the report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from reelwright.data.checks.findings import by_kind
from reelwright.data.packs.recordings import FrameRange
from reelwright.engine.leaks import LeakFilter, Metrics, Scores
from reelwright.io.files import Target, write_csv, write_text
from reelwright.io.progress import count_text
from reelwright.runtime.hardware import Hardware
from reelwright.runtime.run_folder import RunFolder
from reelwright.tasks.classify.data import leakage_warnings
from reelwright.tasks.classify.report import SELECTED_SCORE, facts_of_fits
from reelwright.tasks.forecast.data import ForecastData
from reelwright.tasks.forecast.feed import forecasts
from reelwright.tasks.forecast.input_spec import WindowSpec
from reelwright.tasks.forecast.metrics import METRICS, Errors
from reelwright.tasks.forecast.pictures import Example
from reelwright.tasks.forecast.report import ForecastReport
from reelwright.tasks.forecast.windows import Window, Windows

_EXAMPLES = 4


def examples_of(
    network: nn.Module, windows: Windows, scored: Sequence[Window], errors: Errors, hardware: Hardware
) -> dict[str, Tensor]:
    """Windows from the best video to the worst, so that the pictures do not flatter."""
    mse = errors.by_video()[:, 0, METRICS.index("mse")]
    ranked = sorted(scored, key=lambda window: mse[window.stretch])
    chosen = [ranked[at] for at in np.unique(((np.arange(_EXAMPLES) + 0.5) * len(ranked) / _EXAMPLES).astype(int))]
    units, examples = windows.reading.units, {"places": torch.tensor([window[:2] for window in chosen])}
    for number, window in enumerate(chosen):
        ((_, frames, predicted),) = forecasts(network, windows, [window], hardware)
        examples[f"example {number}"] = units.in_range(torch.cat([frames[0], predicted[0]])).movedim(1, -1).cpu()
    return examples | {"range": torch.tensor([units.low, units.high], dtype=torch.float64)}


def write_errors(target: Target, stretches: Sequence[FrameRange], errors: Errors) -> None:
    header = ["path", "first_frame", "windows", *METRICS, *(f"repeat_last_{name}" for name in METRICS)]
    rows = [
        [
            stretch.recording.name,
            stretch.first,
            int(count),
            *(f"{v:.6g}" if np.isfinite(v) else "" for v in scores.flat),
        ]
        for stretch, count, scores in zip(stretches, errors.windows, errors.by_video(), strict=True)
        if count
    ]
    write_csv(target, header, rows)


def screened_scores(errors: Errors, reading: WindowSpec, screening: LeakFilter[FrameRange]) -> tuple[Errors, Scores]:
    """`errors` are of the videos that the model was run on. Gives those of the ones that count, with the scores."""
    places = {stretch: place for place, stretch in enumerate(filter(screening.is_run, screening.items))}

    def part(stretches: Sequence[FrameRange]) -> Errors:
        return errors.select([places[stretch] for stretch in stretches])

    def metrics_of(stretches: list[FrameRange]) -> Metrics:
        return own.metrics(reading) if (own := part(stretches)).windows.any() else {}

    return part(screening.counted), screening.scores(metrics_of)


def write_outcome(
    run: RunFolder,
    record: dict[str, Any],
    data: ForecastData,
    reading: WindowSpec,
    each_fold: Sequence[Mapping[str, Tensor]],
) -> None:
    """The run counts as finished only at the very end."""
    folds = [sides for sides in data.fits.values() if sides.val]
    errors = Errors.joined(
        [Errors(*(fold[name].numpy() for name in Errors.__dataclass_fields__)) for fold in each_fold]
    )
    errors, result = screened_scores(errors, reading, data.screening)
    metrics = result.metrics
    videos = int(np.count_nonzero(errors.windows))
    cautions = [*result.notes, *leakage_warnings(data.findings), *filter(None, [data.division.caution])]
    if record["settings"]["early_stop"]:
        cautions.append(SELECTED_SCORE)
    if left_out := len(record["skipped"]) + sum(problem.code == "too-short" for problem in data.findings):
        count = count_text(left_out, data.screening.noun)
        cautions.append(f"Left out as too short, missing, unreadable or damaged: {count}.")
    record = record | result.to_record() | {"videos": videos, "split": data.division.method, "cautions": cautions}

    write_errors(run.predictions, data.screening.counted, errors)

    examples = [
        Example(
            f"{Path(folds[0].val[at].recording.name).name}, from frame {start:,}",
            *np.split(each_fold[0][f"example {number}"].numpy(), [reading.context, reading.steps]),
        )
        for number, (at, start) in enumerate(each_fold[0]["places"].tolist())
    ]
    report = ForecastReport(
        title=run.path.absolute().name,
        scores=metrics,
        examples=examples,
        pictures=reading.pictures,
        ranges=each_fold[0]["range"].numpy(),
        records=run.records(),
        protocol=(
            f"Scored on {count_text(metrics['windows'], 'window')} of {count_text(videos, data.screening.noun)}, "
            "on whole frames and with only the model's own output fed back. "
            + (f"Each was scored by the one of {len(folds)} folds that did not train on it. " if len(folds) > 1 else "")
            + f"The data was split {data.division.method}."
        ),
        cautions=cautions,
        facts=_facts(record, data, reading),
        skipped=record["skipped"],
        findings=by_kind(problem for problem in data.findings if problem.severity == "warning"),
    )
    write_text(run.report, report.html())
    run.write(record | {"finished": True})


def _facts(record: Mapping[str, Any], data: ForecastData, reading: WindowSpec) -> dict[str, str]:
    windows, crop = record["plan"]["batch_size"] * record["optimisation"]["accumulate"], data.variation.crop
    start = record["settings"]["weights"] or "random weights"
    return {
        "Data": record["data"],
        "Model": f"{record['model']} from {start}" if record["model"] else "your own module",
        "Input": str(reading),
        "Training": f"{record['steps']:,} steps of {windows} windows"
        + (f", cropped to {crop[1]}x{crop[0]}" if crop else ""),
        "Loss": " + ".join(f"{weight:g} {name}".removeprefix("1 ") for name, weight in (record["loss"] or {}).items())
        or "your own",
    } | facts_of_fits(record)
