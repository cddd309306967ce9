"""Clips with their captions, as a contact sheet, an animation or a timeline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from reelwright.media.drawing.fonts import legible, runs
from reelwright.media.picture import Pixels

_GAP, _LINE = 8, 17
_CELL_SIDE, _TIMELINE_SIDE, _FRAMES_A_CELL, _MOST_TIMELINE_FRAMES = 144, 96, 3, 16
_INK, _QUIET, _TRACK, _MARK = "#1c1917", "#57534e", "#e7e5e4", "#2563eb"


@dataclass(frozen=True)
class Shown:
    frames: Pixels
    label: str
    name: str
    places: Sequence[float]
    """Where each frame lies in its video, from 0 to 1."""
    times: Sequence[str]


class Canvas:
    def __init__(self, width: int, height: int, font_size: int = 12, paper: str = "white") -> None:
        self.image = Image.new("RGB", (width, height), paper)
        self.draw = ImageDraw.Draw(self.image)
        self._size = font_size

    def text(self, x: int, y: int, text: str, room: int, colour: str = _INK) -> int:
        """What does not fit is cut from the front, as paths differ at their ends. Returns the width."""
        text = legible(text[-200:])
        while self._width(text) > room and len(text) > 2:
            text = "…" + text[2:]
        left = float(x)
        for piece, font in runs(text, self._size):
            self.draw.text((left, y + self._size), piece, colour, font, anchor="ls")  # fonts share only a baseline
            left += font.getlength(piece)
        return math.ceil(left - x)

    def _width(self, text: str) -> float:
        return sum(font.getlength(piece) for piece, font in runs(text, self._size))

    def caption(self, x: int, y: int, clip: Shown, room: int) -> None:
        used = self.text(x, y, clip.label, room) + _GAP * bool(clip.label)
        if room - used > 60:
            self.text(x + used, y, clip.name, room - used, _QUIET)

    def picture(self, x: int, y: int, frame: Pixels, size: tuple[int, int]) -> None:
        scaling = Image.Resampling.NEAREST if size[0] > frame.shape[1] else Image.Resampling.LANCZOS
        self.image.paste(Image.fromarray(frame).resize(size, scaling), (x, y))


def fitted(frames: Pixels, side: int) -> tuple[int, int]:
    height, width = frames.shape[1:3]
    return max(1, round(width * side / max(height, width))), max(1, round(height * side / max(height, width)))


def spread(count: int, most: int) -> list[int]:
    return list(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def _grid(clips: Sequence[Shown], frames: Sequence[int], columns: int, side: int) -> Image.Image:
    width, height = fitted(clips[0].frames, side)
    across, down, columns = len(frames) * (width + 1) + _GAP, height + _LINE + _GAP, min(columns, len(clips))
    canvas = Canvas(columns * across + _GAP, math.ceil(len(clips) / columns) * down + _GAP)
    for number, clip in enumerate(clips):
        x, y = _GAP + number % columns * across, _GAP + number // columns * down
        canvas.caption(x, y, clip, across - _GAP)
        for place, frame in enumerate(frames):
            canvas.picture(x + place * (width + 1), y + _LINE, clip.frames[frame], (width, height))
    return canvas.image


def contact_sheet(clips: Sequence[Shown]) -> Image.Image:
    """Each clip's first, middle and last frame."""
    return _grid(clips, spread(len(clips[0].frames), _FRAMES_A_CELL), 3, _CELL_SIDE)


def animation(clips: Sequence[Shown]) -> list[Image.Image]:
    columns = math.ceil(math.sqrt(len(clips)))
    return [_grid(clips, [frame], columns, 192) for frame in range(len(clips[0].frames))]


def timeline(clips: Sequence[Shown]) -> Image.Image:
    """A row for each clip: its frames with their times, over a bar that shows where in the video they lie."""
    frames, (width, height) = (
        spread(len(clips[0].frames), _MOST_TIMELINE_FRAMES),
        fitted(clips[0].frames, _TIMELINE_SIDE),
    )
    across, down = max(400, len(frames) * (width + 1)), height + 2 * _LINE + 3 * _GAP
    canvas = Canvas(across + 2 * _GAP, len(clips) * down + _GAP)
    for number, clip in enumerate(clips):
        top = _GAP + number * down
        canvas.caption(_GAP, top, clip, across)
        for place, frame in enumerate(frames):
            canvas.picture(_GAP + place * (width + 1), top + _LINE, clip.frames[frame], (width, height))
            canvas.text(_GAP + place * (width + 1), top + _LINE + height + 1, clip.times[frame], width, _QUIET)
        bar = top + 2 * _LINE + height + 1
        canvas.draw.rectangle((_GAP, bar, _GAP + across, bar + _GAP), _TRACK)
        for share in clip.places:
            canvas.draw.rectangle((x := _GAP + round(share * (across - 3)), bar, x + 3, bar + _GAP), _MARK)
    return canvas.image
