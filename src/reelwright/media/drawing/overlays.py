"""Draws masks over their frames."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from reelwright.media.conversion import Pixels

_HUES = ("ef4444", "22c55e", "eab308", "3b82f6", "d946ef", "06b6d4", "f97316", "8b5cf6", "84cc16", "ec4899")
OBJECT_COLOURS = np.array([list(bytes.fromhex(_HUES[(number - 1) % len(_HUES)])) for number in range(256)], np.uint8)
"""Each id has a colour that shows on footage and on a white page."""
_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


def overlay(frame: Pixels, ids: NDArray[np.uint8], colours: NDArray[np.uint8] = OBJECT_COLOURS) -> Pixels:
    """Tint each object and outline it in its colour. `colours` has the shape (256, 3)."""
    drawn = frame.copy()
    x, y, width, height = cv2.boundingRect(ids)
    if width:
        box = np.s_[max(0, y - 1) : y + height + 1, max(0, x - 1) : x + width + 1]
        box_ids = np.ascontiguousarray(ids[box])
        box_pixels = drawn[box]
        paint = cv2.LUT(cv2.merge([box_ids] * 3), colours.reshape(256, 1, 3))
        tinted = cv2.copyTo(paint, _edges(box_ids), cv2.addWeighted(box_pixels, 0.5, paint, 0.5, 0))
        drawn[box] = cv2.copyTo(np.asarray(tinted), box_ids, box_pixels.copy())
    return drawn


def comparison_overlay(frame: Pixels, predicted: NDArray[np.uint8], truth: NDArray[Any], side: int) -> Pixels:
    """Draw the prediction as a tint and the truth as outlines, in a picture whose longer side is `side`.

    Each outline has its object's colour, or two objects that have changed places would look right.
    """
    height, width = (max(1, round(length * side / max(truth.shape))) for length in truth.shape)
    small = np.asarray(cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA), np.uint8)
    predicted, truth = (
        np.asarray(cv2.resize(ids, (width, height), interpolation=cv2.INTER_NEAREST_EXACT), np.uint8)
        for ids in (predicted, truth.clip(0).astype(np.uint8))
    )
    drawn = np.where(predicted[..., None] > 0, small // 2 + OBJECT_COLOURS[predicted] // 2, small).astype(np.uint8)
    edges = _edges(truth) > 0
    drawn[edges] = OBJECT_COLOURS[np.where(truth > 0, truth, np.asarray(cv2.dilate(truth, _CROSS), np.uint8))[edges]]
    return drawn


def _edges(ids: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return an image that is above 0 on both sides of each border."""
    return np.asarray(cv2.morphologyEx(ids, cv2.MORPH_GRADIENT, _CROSS), np.uint8)
