"""What a finished run leaves: its scores, a prediction for each validated video, and the report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from reelwright.data.checks.findings import by_kind
from reelwright.data.checks.groups import Rows
from reelwright.data.loader.cropping import planes_of, render
from reelwright.data.loader.preprocessing import InputSpec, Preprocessing
from reelwright.engine.leaks import LeakFilter, Metrics, Scores
from reelwright.io.files import write_text
from reelwright.io.progress import count_text, duration_text
from reelwright.media.video import Video
from reelwright.media.writing import animated_webp
from reelwright.runtime.report import Mistake, Report
from reelwright.runtime.run_folder import RunFolder
from reelwright.tasks.classify.data import Partition, leakage_warnings, split_cautions
from reelwright.tasks.classify.labels import LabelledVideos
from reelwright.tasks.classify.loss import Judged
from reelwright.tasks.classify.metrics import confusion_matrix, scores_of
from reelwright.tasks.classify.predictions import Prediction, write_predictions

SELECTED_SCORE = "This score was selected: early stopping chose the weights by the same videos, so it flatters."

_MISTAKES_SHOWN = 12
_THUMBNAIL_SIDE, _THUMBNAIL_FPS, _THUMBNAIL_FRAMES = 256, 10, 30


def screened_scores(judged: Judged, data: LabelledVideos, screening: LeakFilter[int]) -> tuple[Judged, Rows, Scores]:
    """`judged` has the rows that the model was run on, in rising order. Gives those that count, with the scores."""
    run_on = np.sort(list(filter(screening.is_run, screening.items)))

    def part(rows: Rows) -> Judged:
        return Judged.joined([judged], np.searchsorted(run_on, rows))

    def metrics_of(some: list[int]) -> Metrics:
        rows = np.sort(some)
        return scores_of(part(rows), data, rows) if data.truth(rows).any() else {}

    counted = np.sort(screening.counted)
    return part(counted), counted, screening.scores(metrics_of)


def write_outcome(
    run: RunFolder, record: dict[str, Any], parts: Partition, reading: InputSpec, each_fold: Sequence[Judged]
) -> None:
    """The run counts as finished only at the very end."""
    run_on = np.concatenate([fold.val for fold in parts.split.folds])
    held = parts.held
    judged, rows, result = screened_scores(Judged.joined(each_fold, np.argsort(run_on)), held, parts.screening)
    scored, truth, classes = held.pack.select(rows.tolist()), held.label_names(rows), parts.classes
    probabilities = judged.probabilities
    cautions = [*result.notes, *leakage_warnings(parts.findings), *split_cautions(parts)]
    if record["settings"]["early_stop"]:
        cautions.append(SELECTED_SCORE)
    if record["skipped"]:
        count = count_text(len(record["skipped"]), parts.screening.noun)
        cautions.append(f"Left out as missing, unreadable or damaged: {count}.")
    record = record | result.to_record() | {"videos": len(rows), "split": parts.split.method, "cautions": cautions}

    found = [
        Prediction.of(name, p, classes, parts.multi_label)
        for name, p in zip(held.names(rows), probabilities, strict=True)
    ]
    write_predictions(run.predictions, found, parts.multi_label, truth)
    trained = parts.data.pack.select(parts.fits["final"].train.tolist())

    guesses, confidence = probabilities.argmax(1), probabilities.max(1)
    wrong = [at for at, one in enumerate(found) if set(one.labels) != set(truth[at])]
    error = np.abs(probabilities - held.truth(rows)).max(1) if parts.multi_label else confidence
    mistakes = [
        Mistake(
            scored[at].id,
            ", ".join(truth[at]) or "no class",
            ", ".join(found[at].labels) or "no class",
            error[at],
            _thumbnail(scored.video(at), reading, rows[at] >= (held.backwards_from or len(held.pack)))
            if isinstance(reading, Preprocessing)
            else None,
        )
        for at in sorted(wrong, key=lambda at: -error[at])[:_MISTAKES_SHOWN]
    ]
    folds = len(parts.split.folds)
    report = Report(
        title=run.path.absolute().name,
        classes=classes,
        scores=result.metrics,
        confusion=None if parts.multi_label else confusion_matrix(guesses, held.labels[rows], len(classes)),
        totals=held.truth(rows).sum(0).tolist(),
        examined=len(rows),
        videos=len(parts.data.pack) + (0 if held is parts.data else len(held.pack)),
        wrong=len(wrong),
        mistakes=mistakes,
        records=run.records(),
        protocol=(
            f"Scored on {count_text(len(rows), record['noun'])}, each counted once, {reading.protocol}. "
            + ("Half of them are the others played backwards. " if held.backwards_from else "")
            + (f"Each was scored by the one of {folds} folds that did not train on it. " if folds > 1 else "")
            + ("" if parts.split.by_order else f"The data was split {parts.split.method}.")
        ),
        cautions=cautions,
        facts=_facts(record, reading, len(trained)),
        skipped=record["skipped"],
        findings=by_kind(parts.findings),
    )
    write_text(run.report, report.html())
    run.write(record | {"finished": True})


def _thumbnail(video: Video, preprocessing: Preprocessing, backwards: bool) -> bytes:
    """The whole video: at its own speed if it is short, and otherwise faster."""
    count = int(np.clip(len(video) / video.fps * _THUMBNAIL_FPS, 2, _THUMBNAIL_FRAMES))
    height, width = (max(2, round(side * min(1, _THUMBNAIL_SIDE / max(video.size)) / 2) * 2) for side in video.size)
    indices = np.linspace(0, len(video) - 1, count).round().astype(np.int64)[:: -1 if backwards else 1]
    rising, places = (part.tolist() for part in np.unique(indices, return_inverse=True))
    frames = render(map(planes_of, video.planar(rising, preprocessing.pack)), places, None, (height, width))
    return animated_webp(list(frames), _THUMBNAIL_FPS)


def _facts(record: Mapping[str, Any], reading: InputSpec, trained: int) -> dict[str, str]:
    plan, optimisation = record["plan"], record["optimisation"]
    start = f"from {record['weights']['source']}" if record["weights"] else "from random weights"
    frozen = ", with only its head trained" if plan["frozen"] else ""
    if record["frozen_stages"] and not frozen:
        frozen = f", with {count_text(record['frozen_stages'], 'stage')} frozen"
    clips = plan["batch_size"] * optimisation["accumulate"]
    return {
        "Data": record["data"],
        "Model": f"{record['model']} {start}{frozen}" if record["model"] else "your own module",
        "Input": str(reading),
        "Training": f"{record['steps']:,} steps of {clips} clips, from {count_text(trained, record['noun'])}",
    } | facts_of_fits(record)


def facts_of_fits(record: Mapping[str, Any]) -> dict[str, str]:
    seconds, waiting = (sum(fit[name] for fit in record["fits"].values()) for name in ("seconds", "waiting_seconds"))
    optimisation = record["optimisation"]
    head = record.get("head_lr", optimisation["lr"])
    rate = f"{head if record['plan']['frozen'] else optimisation['lr']:g}"
    if rate != f"{head:g}":
        rate += f" ({head:g} for the head)"
    return {
        "Optimiser": f"{optimisation['optimizer']} at a peak rate of {rate}, on a {optimisation['schedule']} schedule",
        "Time in steps": f"{duration_text(seconds)}, {waiting / max(seconds, 1e-9):.0%} of it waiting for data",
        "Hardware": record["hardware"],
        "Seed": str(record["settings"]["seed"]),
    }
