"""Renders a classifier's sections of the report: its scores, the confusion matrix, and its most confident mistakes."""

from typing import NamedTuple

import numpy as np
from markupsafe import Markup
from sklearn.metrics import confusion_matrix

from reelwright.data.loader.cropping import frame_planes, render
from reelwright.data.loader.preprocessing import InputSpec, Preprocessing
from reelwright.engine.job import Outcome
from reelwright.media.writing import animated_webp
from reelwright.tasks.classify.labels import LabelledVideos
from reelwright.tasks.classify.scorer import ClassScorer, VideoResult

_MISTAKES_SHOWN = 12
_MAX_CLASSES_IN_MATRIX = 20
_THUMBNAIL_SIDE = 256
_THUMBNAIL_FPS = 10
_THUMBNAIL_FRAMES = 30


class Mistake(NamedTuple):
    id: str
    truth: str
    guess: str
    confidence: float
    webp: bytes | None


def report_sections(outcome: Outcome[int, VideoResult], scorer: ClassScorer, spec: InputSpec, videos: int) -> Markup:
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
        confusion = confusion_matrix(data.labels[rows], probabilities.argmax(1), labels=range(len(data.classes)))
        errors = confusion.sum(0) + confusion.sum(1) - 2 * confusion.diagonal()
        shown = sorted(np.argsort(-errors, kind="stable")[:_MAX_CLASSES_IN_MATRIX].tolist())
    else:
        confidence = np.abs(probabilities - data.truth(rows)).max(1)
    mistakes = [
        Mistake(
            data.pack[int(rows[place])].id,
            ", ".join(truth[place]) or "no class",
            ", ".join(predictions[place].labels) or "no class",
            confidence[place],
            _thumbnail(data, int(rows[place]), spec) if isinstance(spec, Preprocessing) else None,
        )
        for place in sorted(wrong, key=lambda place: -confidence[place])[:_MISTAKES_SHOWN]
    ]
    return outcome.render(
        __file__,
        classes=data.classes,
        confusion=confusion,
        shown=shown,
        totals=data.truth(rows).sum(0).tolist(),
        examined=len(rows),
        videos=videos,
        wrong=len(wrong),
        mistakes=mistakes,
    )


def _thumbnail(data: LabelledVideos, row: int, spec: Preprocessing) -> bytes:
    """Return the whole video as an animation: at its own speed if it is short, and otherwise faster."""
    video = data.pack.video(row)
    count = int(np.clip(len(video) / video.fps * _THUMBNAIL_FPS, 2, _THUMBNAIL_FRAMES))
    height, width = (max(2, round(side * min(1, _THUMBNAIL_SIDE / max(video.size)) / 2) * 2) for side in video.size)
    indices = np.linspace(0, len(video) - 1, count).round().astype(np.int64)
    if row >= (data.backwards_from or len(data.pack)):
        indices = indices[::-1]
    distinct, places = (part.tolist() for part in np.unique(indices, return_inverse=True))
    frames = render(map(frame_planes, video.planar(distinct, spec.pack)), places, None, (height, width))
    return animated_webp(list(frames), _THUMBNAIL_FPS)
