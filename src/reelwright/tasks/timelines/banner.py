"""Draws the strip of labels under a video."""

from collections.abc import Sequence

import numpy as np

from reelwright.media.conversion import Pixels
from reelwright.media.drawing.sheets import Canvas

_BACKGROUND = "#1c1917"
_TRACK = "#292524"
_ON = "#2563eb"
_OFF = "#57534e"
_TEXT = "#fafaf9"


def banner(lines: Sequence[tuple[str, float]], threshold: float, width: int) -> Pixels:
    """Draw a bar for each class and its probability. Those that reach the threshold are in colour."""
    size = max(11, width // 45)
    line = size * 8 // 10 * 2
    gap = 4
    bar_width = width - 2 * gap
    canvas = Canvas(width, len(lines) * (line + gap) + gap, size, _BACKGROUND)
    for place, (label, probability) in enumerate(lines):
        top = gap + place * (line + gap)
        for share, colour in ((1, _TRACK), (probability, _ON if probability >= threshold else _OFF)):
            canvas.draw.rectangle((gap, top, gap + round(share * (bar_width - 1)), top + line - 1), colour)
        middle = top + (line - size) // 2 - 1
        canvas.text(2 * gap, middle, label, bar_width - 4 * size, _TEXT)
        canvas.text(width - 3 * size - gap, middle, f"{probability:.2f}", 3 * size, _TEXT)
    return np.asarray(canvas.image)
