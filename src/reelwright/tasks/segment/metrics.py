"""Computes region similarity J and boundary accuracy F by the rules of DAVIS, beside repeating the first mask."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from reelwright.media.masks import VOID, Ids

Mask = NDArray[np.uint8]
"""(H, W): 1 on the object, and 0 elsewhere."""
METRICS = ("j", "f", "jf", "j_recall", "f_recall", "j_decay", "f_decay")
MODEL, REPEATING, VOID_AS_BACKGROUND = range(3)
PROTOCOL = "on the annotated frames after each object's first and before the video's last, and averaged over objects"

_TOLERANCE = 0.008
"""How far a boundary may stray, as a share of the frame's diagonal."""


def j_and_f(predicted: Mask, truth: Mask) -> tuple[float, float]:
    x, y, width, height = cv2.boundingRect(predicted | truth)
    if not width:
        return 1.0, 1.0
    radius = math.ceil(_TOLERANCE * math.hypot(*truth.shape))
    # Every boundary pixel lies within one pixel of the box, so the rest of the frame changes nothing.
    box = np.s_[max(0, y - 1) : y + height + 1, max(0, x - 1) : x + width + 1]
    predicted, truth = predicted[box], truth[box]
    j = np.count_nonzero(predicted & truth) / np.count_nonzero(predicted | truth)
    predicted_boundary, true_boundary = _boundary(predicted), _boundary(truth)
    if not (predicted_boundary.any() and true_boundary.any()):
        return float(j), float(predicted_boundary.any() == true_boundary.any())
    precision, recall = (
        _share_near(predicted_boundary, true_boundary, radius),
        _share_near(true_boundary, predicted_boundary, radius),
    )
    return float(j), 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def _boundary(mask: Mask) -> Mask:
    """Mark the pixels that differ from their right, lower or lower right neighbour. The edge is no boundary."""
    padded = np.asarray(cv2.copyMakeBorder(mask, 0, 1, 0, 1, cv2.BORDER_REPLICATE), np.uint8)
    return np.asarray((mask ^ padded[:-1, 1:]) | (mask ^ padded[1:, :-1]) | (mask ^ padded[1:, 1:]), np.uint8)


def _share_near(boundary: Mask, other: Mask, radius: int) -> float:
    near = np.asarray(cv2.dilate(other, _disk(radius)), np.uint8)
    return float(np.count_nonzero(boundary & near) / np.count_nonzero(boundary))


@functools.cache
def _disk(radius: int) -> Mask:
    y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    return (x * x + y * y <= radius * radius).astype(np.uint8)


def objects_in(ids: NDArray[Any]) -> list[int]:
    counts = cv2.calcHist([ids.clip(0).astype(np.uint8)], [0], None, [256], [0, 256])
    return [number for number in np.flatnonzero(counts).tolist() if number]


@dataclass(frozen=True)
class VideoScores:
    """Holds a row for each object in each frame where it was scored, by rising frame."""

    name: str
    first_frames: dict[int, int]
    """For each object's id, the frame of its first mask."""
    frames: NDArray[np.int64]
    objects: NDArray[np.int64]
    values: NDArray[np.float64]
    """(rows, 3, 2): J and F of `MODEL`, of `REPEATING`, and of the model with `VOID_AS_BACKGROUND`."""
    has_void: bool = False
    pictures: dict[int, bytes] = field(default_factory=dict, repr=False)
    """A few frames with their masks, as small JPEGs, by frame."""

    @property
    def scored(self) -> list[int]:
        return list(np.unique(self.objects).tolist())

    @property
    def jf(self) -> float:
        """The mean J&F. It is infinite if nothing was scored, so that such a video is never the worst."""
        each = [self.values[self.objects == number, MODEL].mean() for number in self.scored]
        return float(np.mean(each)) if each else math.inf


class MaskMeter:
    """Scores one video's annotated frames in order. Call `score` on all but the last, and `add_objects` after it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._has_void = False
        self._first_frames: dict[int, int] = {}
        self._repeated: Ids | None = None
        self._places: list[tuple[int, int]] = []
        self._values: list[tuple[float, ...]] = []

    def new_objects(self, truth: Ids) -> list[int]:
        """Return the objects whose first mask this is."""
        return [number for number in objects_in(truth) if number not in self._first_frames]

    def add_objects(self, frame: int, truth: Ids, new_objects: Sequence[int]) -> None:
        for number in new_objects:
            if self._repeated is None:
                self._repeated = np.zeros_like(truth)
            self._first_frames[number] = frame
            self._repeated[truth == number] = number

    def score(self, frame: int, predicted: NDArray[Any], truth: Ids) -> float | None:
        """Score a frame, and return its lowest J if it has an object to score."""
        if self._repeated is None:
            return None
        counted = truth != VOID if truth.min() == VOID else None
        self._has_void |= counted is not None
        for number in self._first_frames:
            true, found, repeated = (np.equal(ids, number).view(np.uint8) for ids in (truth, predicted, self._repeated))
            model = with_void = j_and_f(found, true)
            if counted is not None:
                model = j_and_f(found & counted, true)
                repeated = repeated & counted
            self._places.append((frame, number))
            self._values.append((*model, *j_and_f(repeated, true), *with_void))
        return min(row[0] for row in self._values[-len(self._first_frames) :])

    def result(self) -> VideoScores:
        frames, objects = np.array(self._places, np.int64).reshape(-1, 2).T
        values = np.array(self._values, np.float64).reshape(-1, 3, 2)
        return VideoScores(self._name, dict(self._first_frames), frames, objects, values, self._has_void)


def compute_metrics(scores: Sequence[VideoScores]) -> dict[str, Any]:
    """Return the metrics, in which every object counts the same. With nothing to score, each is None."""
    rows: list[dict[str, Any]] = []
    unscored: list[dict[str, Any]] = []
    means = []
    for video in scores:
        if not video.first_frames:
            unscored.append({"video": video.name, "object": None, "reason": "no mask has an object"})
        for number, first in sorted(video.first_frames.items()):
            values = video.values[video.objects == number]
            if not len(values):
                reason = f"no annotated frame lies between its first mask, at frame {first}, and the video's last"
                unscored.append({"video": video.name, "object": number, "reason": reason})
                continue
            means.append(values.mean(0))
            row = {"video": video.name, "object": number, "first_frame": first, "frames": len(values)}
            rows.append(row | _summarise_object(values[:, MODEL]) | {"repeat_first": _j_f_dict(means[-1][REPEATING])})
    metrics: dict[str, Any] = {name: float(np.mean([row[name] for row in rows])) if rows else None for name in METRICS}
    metrics["repeat_first"] = _j_f_dict(np.mean(means, 0)[REPEATING]) if rows else dict.fromkeys(METRICS[:3])
    if any(video.has_void for video in scores):
        metrics["void_as_background"] = _j_f_dict(np.mean(means, 0)[VOID_AS_BACKGROUND])
    return metrics | {"objects": len(rows), "per_object": rows, "unscored": unscored}


def _j_f_dict(pair: NDArray[np.float64]) -> dict[str, float]:
    return {"j": float(pair[0]), "f": float(pair[1]), "jf": float(pair.mean())}


def _summarise_object(values: NDArray[np.float64]) -> dict[str, float]:
    """Summarise one object's (frames, 2). As in DAVIS, each quarter of the frames includes both of its ends."""
    ends = np.floor(np.linspace(0, len(values) - 1, 5) + 0.5).astype(int)
    recall = (values > 0.5).mean(0)
    decay = values[: ends[1] + 1].mean(0) - values[ends[3] :].mean(0)
    return _j_f_dict(values.mean(0)) | dict(zip(METRICS[3:], [*recall.tolist(), *decay.tolist()], strict=True))
