"""Draws uncut recordings of a shape that does things, with a list of when it did them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from reelwright.data.sources.moving_shapes import FPS, SUBPIXEL_BITS, random_background, random_shape
from reelwright.io.files import write_csv
from reelwright.media.conversion import Pixels
from reelwright.media.writing import write_mp4

LIST_NAME = "events.csv"
_MOVES = ("walk", "spin", "shake")
_FLASH_FRAMES = 2

_Event = tuple[str, int, int]
"""A label, the first frame, and the frame after the last."""


def draw_event_recordings(folder: Path, recordings: int, seconds: int, size: int = 96, seed: int = 0) -> Path:
    """Draws recordings and returns their list. Existing videos are kept.

    The shape may `walk`, `spin` or `shake`, one at a time. Meanwhile it may `rain`, and a `flash` is a point event.
    """
    rows = []
    for index in range(recordings):
        rng = np.random.default_rng([seed, index])
        name = f"recording{index + 1}.mp4"
        events = _schedule(rng, seconds * FPS)
        if not (folder / name).exists():
            write_mp4(folder / name, _frames(rng, events, seconds * FPS, size), FPS)
        rows += [(name, label, round(first / FPS, 3), round(stop / FPS, 3)) for label, first, stop in events]
    write_csv(folder / LIST_NAME, ["path", "label", "start", "end"], rows)
    return folder / LIST_NAME


def _schedule(rng: np.random.Generator, frames: int) -> list[_Event]:
    def in_turn(labels: Sequence[str], lengths: tuple[float, float], pauses: tuple[float, float]) -> Iterator[_Event]:
        stop = 0
        while True:
            for label in rng.permutation(labels).tolist():
                first = stop + round(rng.uniform(*pauses) * FPS)
                stop = first + round(rng.uniform(*lengths) * FPS)
                if stop > frames - FPS // 2:
                    return
                yield label, first, stop

    events = [*in_turn(_MOVES, (0.5, 4), (0.7, 2)), *in_turn(["rain"], (3, 7), (2, 8))]
    return sorted([*events, *in_turn(["flash"], (0, 0), (3, 9))], key=lambda event: event[1])


def _frames(rng: np.random.Generator, events: Sequence[_Event], frames: int, size: int) -> Iterator[Pixels]:
    background = random_background(rng, size)
    colour, _ = random_shape(rng, size)
    outline = np.array([(1.4, 0), (-1, 0.7), (-1, -0.7)]) * rng.uniform(0.1, 0.14) * size
    drops = rng.uniform(0, size, (8, 2))
    lap, angle = rng.uniform(0, 2 * np.pi, 2)
    for number in range(frames):
        doing = {label for label, first, stop in events if first <= number < max(stop, first + _FLASH_FRAMES)}
        lap += 0.1 if "walk" in doing else 0
        angle += 0.4 if "spin" in doing else 0
        centre = size * (0.5 + 0.27 * np.array([np.cos(lap), np.sin(lap)]))
        centre[0] += 0.04 * size * np.sin(1.6 * number) if "shake" in doing else 0
        turn = np.array([(np.cos(angle), np.sin(angle)), (-np.sin(angle), np.cos(angle))])
        frame = background.copy()
        corners = (outline @ turn + centre) * 2**SUBPIXEL_BITS
        cv2.fillConvexPoly(frame, corners.astype(np.int32), colour, cv2.LINE_AA, SUBPIXEL_BITS)
        drops[:, 1] = (drops[:, 1] + 0.03 * size) % size
        for x, y in drops.astype(int).tolist() if "rain" in doing else ():
            cv2.line(frame, (x, y), (x, y + size // 24), (215, 225, 255))
        yield frame // 2 + 127 if "flash" in doing else frame
