"""Renders a classifier's sections of the report: its scores, its mistakes, and what would improve it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from reelwright.data.loader.cropping import frame_planes, render
from reelwright.data.loader.preprocessing import InputSpec, Preprocessing
from reelwright.engine.job import Outcome
from reelwright.media.writing import animated_webp
from reelwright.tasks.classify.labels import LabelledVideos
from reelwright.tasks.classify.metrics import reliability
from reelwright.tasks.classify.probing.advice import CurvePoint, LabelIssue
from reelwright.tasks.classify.scorer import ClassScorer, VideoResult

EVIDENCE = "evidence of "
"""Among a fit's examples, this and a video's row name the picture of where the model looked."""
_MISTAKES_SHOWN = 12
_MAX_CLASSES_IN_MATRIX = 20
_THUMBNAIL_SIDE = 256
_THUMBNAIL_FPS = 10
_THUMBNAIL_FRAMES = 30


class Example(NamedTuple):
    id: str
    truth: tuple[str, ...]
    guess: tuple[str, ...]
    confidence: float
    webp: bytes | None


class Advice(NamedTuple):
    issues: Sequence[LabelIssue]
    """Every video, from the least probable label on."""
    curve: Sequence[CurvePoint]
    curve_folds: int


def report_sections(
    outcome: Outcome[int, VideoResult], scorer: ClassScorer, spec: InputSpec, videos: int, advice: Advice | None
) -> Markup:
    """Render the sections. `videos` counts those of training and validation together."""
    data = scorer.data
    rows = np.array(sorted(outcome.results))
    probabilities = np.stack([outcome.results[row].probabilities for row in rows])
    predictions = scorer.predictions(outcome.results)
    truth = data.label_names(rows)
    wrong = [place for place, found in enumerate(predictions) if set(found.labels) != set(truth[place])]
    confusion = None
    shown = []
    if data.label_sets is None:
        confidence = probabilities.max(1)
        confusion = np.zeros((len(data.classes),) * 2, np.int64)
        np.add.at(confusion, (data.labels[rows], probabilities.argmax(1)), 1)
        errors = confusion.sum(0) + confusion.sum(1) - 2 * confusion.diagonal()
        shown = sorted(np.argsort(-errors, kind="stable")[:_MAX_CLASSES_IN_MATRIX].tolist())
    else:
        confidence = np.abs(probabilities - data.truth(rows)).max(1)
    if advice:  # its ranking of all labels takes the place of the validation videos' mistakes
        disputed = [issue for issue in advice.issues if issue.disputed]
        cases = [(one.data, one.row, one.given, one.predicted.labels, one.support) for one in disputed]
    else:
        wrong.sort(key=lambda place: -confidence[place])
        cases = [(data, int(rows[at]), truth[at], predictions[at].labels, confidence[at]) for at in wrong]
    mistakes = [
        Example(source.pack[row].id, given, guess, share, _thumbnail(source, row, spec))
        for source, row, given, guess, share in cases[:_MISTAKES_SHOWN]
    ]
    evidence = [
        Example(
            data.pack[row].id,
            given,
            (found.label,),
            found.probabilities[found.label],
            animated_webp([picture.numpy()], 1),
        )
        for row, given, found in zip(rows.tolist(), truth, predictions, strict=True)
        if (picture := outcome.examples.get(f"{EVIDENCE}{row}")) is not None
    ]
    right = data.truth(rows)[np.arange(len(rows)), probabilities.argmax(1)]
    return outcome.render(
        __file__,
        classes=data.classes,
        confusion=confusion,
        shown=shown,
        totals=data.truth(rows).sum(0).tolist(),
        examined=len(rows),
        videos=videos,
        wrong=len(cases),
        advice=advice,
        reliability=reliability(probabilities.max(1), right),
        evidence=sorted(evidence, key=lambda example: example.guess[0] not in example.truth),
        mistakes=mistakes,
    )


def _thumbnail(data: LabelledVideos, row: int, spec: InputSpec) -> bytes | None:
    """Return the whole video as an animation: at its own speed if it is short, and otherwise faster."""
    if not isinstance(spec, Preprocessing):
        return None
    video = data.pack.video(row)
    count = int(np.clip(len(video) / video.fps * _THUMBNAIL_FPS, 2, _THUMBNAIL_FRAMES))
    height, width = (max(2, round(side * min(1, _THUMBNAIL_SIDE / max(video.size)) / 2) * 2) for side in video.size)
    indices = np.linspace(0, len(video) - 1, count).round().astype(np.int64)
    if row >= (data.backwards_from or len(data.pack)):
        indices = indices[::-1]
    distinct, places = (part.tolist() for part in np.unique(indices, return_inverse=True))
    frames = render(map(frame_planes, video.planar(distinct, spec.pack)), places, None, (height, width))
    return animated_webp(list(frames), _THUMBNAIL_FPS)
