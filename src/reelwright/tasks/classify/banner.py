"""The strip of labels under a video."""

from collections.abc import Sequence

import numpy as np

from reelwright.media.conversion import Pixels
from reelwright.media.drawing.sheets import Canvas

_PAPER, _TRACK, _ON, _OFF, _INK = "#1c1917", "#292524", "#2563eb", "#57534e", "#fafaf9"


def banner(lines: Sequence[tuple[str, float]], threshold: float, width: int) -> Pixels:
    """A bar for each class and its probability. Those that reach the threshold are in colour."""
    size = max(11, width // 45)
    line, gap = size * 8 // 10 * 2, 4
    canvas = Canvas(width, len(lines) * (line + gap) + gap, size, _PAPER)
    for place, (label, probability) in enumerate(lines):
        top, room = gap + place * (line + gap), width - 2 * gap
        for share, colour in ((1, _TRACK), (probability, _ON if probability >= threshold else _OFF)):
            canvas.draw.rectangle((gap, top, gap + round(share * (room - 1)), top + line - 1), colour)
        middle = top + (line - size) // 2 - 1
        canvas.text(2 * gap, middle, label, room - 4 * size, _INK)
        canvas.text(width - 3 * size - gap, middle, f"{probability:.2f}", 3 * size, _INK)
    return np.asarray(canvas.image)
