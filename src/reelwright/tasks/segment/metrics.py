"""Region similarity J and boundary accuracy F, by the rules of DAVIS, beside repeating the first mask."""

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
FIGURES = ("j", "f", "jf", "j_recall", "f_recall", "j_decay", "f_decay")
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
    ours, theirs = _boundary(predicted), _boundary(truth)
    if not (ours.any() and theirs.any()):
        return float(j), float(ours.any() == theirs.any())
    precision, recall = _share_near(ours, theirs, radius), _share_near(theirs, ours, radius)
    return float(j), 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def _boundary(mask: Mask) -> Mask:
    """The pixels that differ from their right, lower or lower right neighbour. The frame's edge is no boundary."""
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
    """A row for each object in each frame where it was scored, by rising frame."""

    name: str
    given: dict[int, int]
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
        """Infinite if nothing was scored, so that such a video is never the worst."""
        each = [self.values[self.objects == number, MODEL].mean() for number in self.scored]
        return float(np.mean(each)) if each else math.inf


class MaskMeter:
    """Takes one video's annotated frames in order. For each: `score`, unless it is the last, and then `admit`."""

    def __init__(self, name: str) -> None:
        self._name, self._has_void = name, False
        self._given: dict[int, int] = {}
        self._repeated: Ids | None = None
        self._places: list[tuple[int, int]] = []
        self._values: list[tuple[float, ...]] = []

    def newcomers(self, truth: Ids) -> list[int]:
        """The objects whose first mask this is."""
        return [number for number in objects_in(truth) if number not in self._given]

    def admit(self, frame: int, truth: Ids, newcomers: Sequence[int]) -> None:
        for number in newcomers:
            if self._repeated is None:
                self._repeated = np.zeros_like(truth)
            self._given[number], self._repeated[truth == number] = frame, number

    def score(self, frame: int, predicted: NDArray[Any], truth: Ids) -> float | None:
        """Gives the lowest J of this frame, if it has an object to score."""
        if self._repeated is None:
            return None
        counted = truth != VOID if truth.min() == VOID else None
        self._has_void |= counted is not None
        for number in self._given:
            true, ours, repeated = (np.equal(ids, number).view(np.uint8) for ids in (truth, predicted, self._repeated))
            model = plain = j_and_f(ours, true)
            if counted is not None:
                model, repeated = j_and_f(ours & counted, true), repeated & counted
            self._places.append((frame, number))
            self._values.append((*model, *j_and_f(repeated, true), *plain))
        return min(row[0] for row in self._values[-len(self._given) :])

    def result(self) -> VideoScores:
        frames, objects = np.array(self._places, np.int64).reshape(-1, 2).T
        values = np.array(self._values, np.float64).reshape(-1, 3, 2)
        return VideoScores(self._name, dict(self._given), frames, objects, values, self._has_void)


def metrics_of(scores: Sequence[VideoScores]) -> dict[str, Any]:
    """Every object counts the same. With nothing to score, each figure is None."""
    rows, means, unscored = list[dict[str, Any]](), list[NDArray[np.float64]](), list[dict[str, Any]]()
    for video in scores:
        if not video.given:
            unscored.append({"video": video.name, "object": None, "reason": "no mask has an object"})
        for number, first in sorted(video.given.items()):
            if not len(values := video.values[video.objects == number]):
                reason = f"no annotated frame lies between its first mask, at frame {first}, and the video's last"
                unscored.append({"video": video.name, "object": number, "reason": reason})
                continue
            means.append(mean := values.mean(0))
            row = {"video": video.name, "object": number, "first_frame": first, "frames": len(values)}
            rows.append(row | _figures(values[:, MODEL]) | {"repeat_first": _named(mean[REPEATING])})
    metrics: dict[str, Any] = {name: float(np.mean([row[name] for row in rows])) if rows else None for name in FIGURES}
    metrics["repeat_first"] = _named(np.mean(means, 0)[REPEATING]) if rows else dict.fromkeys(FIGURES[:3])
    if any(video.has_void for video in scores):
        metrics["void_as_background"] = _named(np.mean(means, 0)[VOID_AS_BACKGROUND])
    return metrics | {"objects": len(rows), "per_object": rows, "unscored": unscored}


def _named(pair: NDArray[np.float64]) -> dict[str, float]:
    return {"j": float(pair[0]), "f": float(pair[1]), "jf": float(pair.mean())}


def _figures(values: NDArray[np.float64]) -> dict[str, float]:
    """From one object's (frames, 2). As in DAVIS, each quarter of the frames includes both of its ends."""
    ends = np.floor(np.linspace(0, len(values) - 1, 5) + 0.5).astype(int)
    recall, decay = (values > 0.5).mean(0), values[: ends[1] + 1].mean(0) - values[ends[3] :].mean(0)
    return _named(values.mean(0)) | dict(zip(FIGURES[3:], [*recall.tolist(), *decay.tolist()], strict=True))
