"""Reassigns a mask's stray fragments to the object that they touch, so that look-alikes keep their ids."""

import cv2
import numpy as np
from numpy.typing import NDArray

_TOUCHING = np.ones((3, 3), np.uint8)


def reassign_fragments(probabilities: NDArray[np.float32]) -> NDArray[np.float32]:
    """Corrects probabilities (objects, h, w), which have the background first.

    A piece that lies far from the bulk of its object, and touches a larger piece of another, goes to that one.
    """
    labels = probabilities.argmax(0)
    result = probabilities.copy()
    pieces = np.zeros(labels.shape, np.int32)
    owners = [0]
    for number in range(1, len(probabilities)):
        count, components = cv2.connectedComponents((labels == number).view(np.uint8))
        pieces[components > 0] = components[components > 0] + len(owners) - 1
        owners += [number] * (count - 1)
    areas = np.bincount(pieces.ravel())
    areas[0] = 0
    for number in set(owners[1:]):
        bulk, *others = sorted(np.flatnonzero(np.equal(owners, number)), key=lambda piece: -areas[piece])
        if not others:
            continue
        distances = cv2.distanceTransform((pieces != bulk).view(np.uint8), cv2.DIST_L2, 3)
        for piece in others:
            around = cv2.dilate((pieces == piece).view(np.uint8), _TOUCHING) > 0
            largest = max(np.unique(pieces[around]), key=areas.__getitem__)
            if owners[largest] not in (0, number) and distances[around].min() > areas[bulk] ** 0.5 / 2:
                result[owners[largest], around] += result[number, around]
                result[number, around] = 0
    return result
