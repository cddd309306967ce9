"""A real object, cut out by its masks, that leaves another real video on the right and comes back on the left."""

import cv2
import numpy as np
from PIL import Image

_SIDE = 130


def davis_frames(davis, sequence):
    return [np.array(Image.open(path)) for path in sorted((davis / "JPEGImages/480p" / sequence).iterdir())]


def davis_masks(davis, sequence):
    paths = sorted((davis / "Annotations/480p" / sequence).iterdir())
    return [np.array(Image.open(path).convert("L")) > 0 for path in paths]


def leaving_and_returning(davis, subject, scene, away=30, moving=10):
    """Returns frames and masks: `moving` frames on the way out, `away` without the object, and `moving` back in."""
    cutouts = zip(davis_frames(davis, subject), davis_masks(davis, subject), strict=True)
    there = np.linspace(854 - 2.5 * _SIDE, 854 + _SIDE / 3, moving)
    places = [*((x, 340) for x in there), *[(-999, 0)] * away, *((854 - x, 150) for x in there[::-1])]
    frames, masks = [], []
    for place, background, (frame, mask) in zip(places, davis_frames(davis, scene), cutouts, strict=False):
        x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
        scale = _SIDE / max(width, height)
        shift = np.subtract(place, scale * np.array([x + width / 2, y + height / 2]))
        moved, inside = (
            cv2.warpAffine(part, np.c_[scale * np.eye(2), shift], (854, 480)) for part in (frame, mask.view(np.uint8))
        )
        frames.append(np.where(inside[..., None], moved, background))
        masks.append(inside > 0)
    return frames, masks
