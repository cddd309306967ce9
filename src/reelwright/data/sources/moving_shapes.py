"""Draws small folders of videos: with classes that differ only in motion, or with masks."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from reelwright.media.conversion import Pixels
from reelwright.media.mask_files import write_mask
from reelwright.media.writing import write_mp4

DIRECTIONS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
FPS = 15
SUBPIXEL_BITS = 3


def draw_moving_shapes(folder: Path, videos_a_class: int = 30, size: int = 96, frames: int = 20, seed: int = 0) -> None:
    """Draws a folder of videos for each direction. Existing videos are kept, and so is their pack."""
    for number, (name, direction) in enumerate(DIRECTIONS.items()):
        for index in range(videos_a_class):
            if not (path := folder / name / f"{name}{index:03d}.mp4").exists():
                write_mp4(
                    path, _moving_frames(np.random.default_rng([seed, number, index]), direction, size, frames), FPS
                )


def _moving_frames(rng: np.random.Generator, direction: tuple[int, int], size: int, frames: int) -> Iterator[Pixels]:
    background = random_background(rng, size)
    colour, outline = random_shape(rng, size)
    start = rng.uniform(0, size, 2)
    step = np.array(direction) * rng.uniform(0.015, 0.03) * size
    for time in range(frames):
        frame = background.copy()
        centre = (start + step * time) % size
        # The shape wraps round the edges, so that where it is says nothing of where it goes.
        for shift in np.ndindex(3, 3):
            corners = (outline + centre + (np.array(shift) - 1) * size) * 2**SUBPIXEL_BITS
            cv2.fillConvexPoly(frame, corners.astype(np.int32), colour, cv2.LINE_AA, SUBPIXEL_BITS)
        yield frame


def draw_annotated_shapes(folder: Path, videos: int = 20, size: int = 96, frames: int = 16, seed: int = 0) -> None:
    """Draws videos of shapes that cross each other, each beside a folder of masks. Existing videos are kept."""
    for index in range(videos):
        if not (path := folder / f"shapes{index:03d}.mp4").exists():
            pictures = []
            for number, (frame, ids) in enumerate(_crossing_frames(np.random.default_rng([seed, index]), size, frames)):
                write_mask(path.with_suffix("") / f"{number:05d}.png", ids, None)
                pictures.append(frame)
            write_mp4(path, pictures, FPS)


def _crossing_frames(rng: np.random.Generator, size: int, frames: int) -> Iterator[tuple[Pixels, Pixels]]:
    background = random_background(rng, size)
    shapes = [random_shape(rng, size) for _ in range(rng.integers(1, 4))]
    ends = rng.uniform(0.15, 0.85, (len(shapes), 2, 2)) * size
    for time in np.linspace(0, 1, frames):
        frame = background.copy()
        ids = np.zeros((size, size), np.uint8)
        for id_, ((colour, outline), (start, end)) in enumerate(zip(shapes, ends, strict=True), 1):
            corners = ((outline + start + time * (end - start)) * 2**SUBPIXEL_BITS).astype(np.int32)
            cv2.fillConvexPoly(frame, corners, colour, cv2.LINE_8, SUBPIXEL_BITS)
            cv2.fillConvexPoly(ids, corners, (id_,), cv2.LINE_8, SUBPIXEL_BITS)
        yield frame, ids


def random_background(rng: np.random.Generator, size: int) -> Pixels:
    patches = rng.integers(70, 186, (5, 5, 3), dtype=np.uint8)
    return np.asarray(cv2.resize(patches, (size, size), interpolation=cv2.INTER_CUBIC), np.uint8)


def random_shape(rng: np.random.Generator, size: int) -> tuple[list[int], NDArray[np.float64]]:
    """Returns a random shape's colour and corners."""
    colour = (rng.integers(0, 50, 3) + rng.choice([0, 205])).tolist()
    angles = rng.uniform(0, 2 * np.pi) + np.linspace(0, 2 * np.pi, rng.choice([3, 4, 5, 24]), endpoint=False)
    return colour, rng.uniform(0.1, 0.16) * size * np.stack([np.cos(angles), np.sin(angles)], axis=1)
