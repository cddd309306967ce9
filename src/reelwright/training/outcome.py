"""What a finished run leaves: its scores, a prediction for each validated video, and the report."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from reelwright.checks.findings import by_kind
from reelwright.core.files import write_json, write_text
from reelwright.core.progress import count_text, duration_text
from reelwright.loading.clips import read_clip
from reelwright.loading.preprocessing import Preprocessing
from reelwright.media.video import Video
from reelwright.media.writing import animated_webp
from reelwright.tasks.classify import Prediction, Probabilities, write_predictions
from reelwright.tasks.scores import classifier_scores, confusion_matrix
from reelwright.training.partition import Partition, flattery
from reelwright.training.run_folder import RunFolder
from reelwright.views.report import Mistake, Report

_MISTAKES_SHOWN = 12
_THUMBNAIL_SIDE, _THUMBNAIL_FPS, _THUMBNAIL_FRAMES = 256, 10, 30


def write_outcome(
    run: RunFolder, record: dict[str, Any], parts: Partition, preprocessing: Preprocessing, probabilities: Probabilities
) -> None:
    """`probabilities` has the validation rows of each fold in turn. The run counts as finished only at the very end."""
    rows = np.concatenate([fold.val for fold in parts.split.folds])
    probabilities, rows = probabilities[np.argsort(rows)], np.sort(rows)
    scored, truth, classes = parts.held.pack.select(rows.tolist()), parts.held.labels[rows], parts.classes
    scores = classifier_scores(probabilities, truth, parts.held.groups[rows], classes)
    cautions = [*flattery(parts.findings), *parts.cautions]
    if record["settings"]["early_stop"]:
        cautions.append("This score was selected: early stopping chose the weights by the same videos, so it flatters.")
    if record["skipped"]:
        cautions.append(f"Left out as missing, unreadable or damaged: {count_text(len(record['skipped']), 'video')}.")
    record = record | {"metrics": scores, "videos": len(rows), "split": parts.split.method, "cautions": cautions}

    found = [Prediction.of(path, p, classes) for path, p in zip(scored.column("source"), probabilities, strict=True)]
    write_predictions(run.predictions, found, [classes[label] for label in truth])
    trained = parts.data.pack.select(parts.fits["final"].train.tolist())
    validated = scored.column("source_digest") if len(parts.split.folds) == 1 else []
    write_json(run.videos, {"train": trained.column("source_digest"), "val": validated})

    guesses, confidence = probabilities.argmax(1), probabilities.max(1)
    worst = sorted(np.flatnonzero(guesses != truth).tolist(), key=lambda at: -confidence[at])[:_MISTAKES_SHOWN]
    mistakes = [
        Mistake(
            scored[at].id,
            classes[truth[at]],
            found[at].label,
            confidence[at],
            _thumbnail(scored.video(at), preprocessing),
        )
        for at in worst
    ]
    folds = len(parts.split.folds)
    report = Report(
        title=run.path.absolute().name,
        classes=classes,
        scores=scores,
        confusion=confusion_matrix(guesses, truth, len(classes)),
        mistakes=mistakes,
        records=run.records(),
        protocol=(
            f"Scored on {count_text(len(rows), 'video')}, each counted once, by the mean over up to "
            f"{preprocessing.clips} fixed clips. "
            + (f"Each was scored by the one of {folds} folds that did not train on it. " if folds > 1 else "")
            + ("" if parts.split.by_order else f"The data was split {parts.split.method}.")
        ),
        cautions=cautions,
        facts=_facts(record, preprocessing, len(trained)),
        skipped=record["skipped"],
        findings=by_kind(parts.findings),
    )
    write_text(run.report, report.html())
    run.write(record | {"finished": True})


def _thumbnail(video: Video, preprocessing: Preprocessing) -> bytes:
    """The whole video: at its own speed if it is short, and otherwise faster."""
    count = int(np.clip(len(video) / video.fps * _THUMBNAIL_FPS, 2, _THUMBNAIL_FRAMES))
    height, width = (max(2, round(side * min(1, _THUMBNAIL_SIDE / max(video.size)) / 2) * 2) for side in video.size)
    indices = np.linspace(0, len(video) - 1, count).round().astype(np.int64)
    frames = read_clip(video, indices, None, (height, width), preprocessing.pack)
    return animated_webp(list(frames.permute(0, 2, 3, 1).numpy()), _THUMBNAIL_FPS)


def _facts(record: Mapping[str, Any], preprocessing: Preprocessing, trained: int) -> dict[str, str]:
    plan, fits, optimisation = record["plan"], record["fits"].values(), record["optimisation"]
    seconds, waiting = (sum(fit[name] for fit in fits) for name in ("seconds", "waiting_seconds"))
    start = "from pretrained weights" if record["settings"]["pretrained"] else "from random weights"
    head_only = ", with only its head trained" if plan["frozen"] else ""
    return {
        "Data": record["data"],
        "Model": f"{record['model']} {start}{head_only}" if record["model"] else "your own module",
        "Clip": str(preprocessing),
        "Training": f"{record['steps']:,} steps of {plan['batch_size']} clips, from {count_text(trained, 'video')}",
        "Optimiser": f"{optimisation['optimizer']} at a peak rate of {optimisation['lr']:g}",
        "Time in steps": f"{duration_text(seconds)}, {waiting / max(seconds, 1e-9):.0%} of it waiting for data",
        "Hardware": record["hardware"],
        "Seed": str(record["settings"]["seed"]),
    }
