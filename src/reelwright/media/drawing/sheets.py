"""Draws clips with their captions, as a contact sheet, an animation or a timeline."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from reelwright.media.conversion import Pixels
from reelwright.media.drawing.fonts import font_runs, spell_out_missing

_GAP = 8
_LINE_HEIGHT = 17
_CELL_SIDE = 144
_TIMELINE_SIDE = 96
_FRAMES_PER_CELL = 3
_MAX_TIMELINE_FRAMES = 16
_TEXT_COLOUR = "#1c1917"
_MUTED_COLOUR = "#57534e"
_BAR_COLOUR = "#e7e5e4"
_MARK_COLOUR = "#2563eb"


@dataclass(frozen=True)
class CaptionedClip:
    frames: Pixels
    label: str
    name: str
    places: Sequence[float]
    """Where each frame lies in its video, from 0 to 1."""
    times: Sequence[str]


class Canvas:
    def __init__(self, width: int, height: int, font_size: int = 12, background: str = "white") -> None:
        self.image = Image.new("RGB", (width, height), background)
        self.draw = ImageDraw.Draw(self.image)
        self._size = font_size

    def text(self, x: int, y: int, text: str, max_width: int, colour: str = _TEXT_COLOUR) -> int:
        """Draw text and return its width. What does not fit is cut from the front, as paths differ at their ends."""
        text = spell_out_missing(text[-200:])
        if self._width(text) > max_width and len(text) > 2:
            cut = bisect_left(range(len(text) - 1), True, 2, key=lambda n: self._width("…" + text[n:]) <= max_width)
            text = "…" + text[cut:]
        left = float(x)
        for piece, font in font_runs(text, self._size):
            self.draw.text((left, y + self._size), piece, colour, font, anchor="ls")  # fonts share only a baseline
            left += font.getlength(piece)
        return math.ceil(left - x)

    def _width(self, text: str) -> float:
        return sum(font.getlength(piece) for piece, font in font_runs(text, self._size))

    def caption(self, x: int, y: int, clip: CaptionedClip, max_width: int) -> None:
        used = self.text(x, y, clip.label, max_width) + (_GAP if clip.label else 0)
        if max_width - used > 60:
            self.text(x + used, y, clip.name, max_width - used, _MUTED_COLOUR)

    def picture(self, x: int, y: int, frame: Pixels, size: tuple[int, int]) -> None:
        scaling = Image.Resampling.NEAREST if size[0] > frame.shape[1] else Image.Resampling.LANCZOS
        self.image.paste(Image.fromarray(frame).resize(size, scaling), (x, y))


def side_by_side(*images: Image.Image) -> Image.Image:
    whole = Canvas(sum(image.width for image in images), max(image.height for image in images)).image
    left = 0
    for image in images:
        whole.paste(image, (left, 0))
        left += image.width
    return whole


def fit_size(frames: Pixels, side: int) -> tuple[int, int]:
    height, width = frames.shape[1:3]
    return max(1, round(width * side / max(height, width))), max(1, round(height * side / max(height, width)))


def evenly_spaced(count: int, max_count: int) -> list[int]:
    return list(np.linspace(0, count - 1, min(count, max_count)).round().astype(int))


def _grid(clips: Sequence[CaptionedClip], frames: Sequence[int], columns: int, side: int) -> Image.Image:
    width, height = fit_size(clips[0].frames, side)
    cell_width = len(frames) * (width + 1) + _GAP
    cell_height = height + _LINE_HEIGHT + _GAP
    columns = min(columns, len(clips))
    canvas = Canvas(columns * cell_width + _GAP, math.ceil(len(clips) / columns) * cell_height + _GAP)
    for number, clip in enumerate(clips):
        x, y = _GAP + number % columns * cell_width, _GAP + number // columns * cell_height
        canvas.caption(x, y, clip, cell_width - _GAP)
        for column, frame in enumerate(frames):
            canvas.picture(x + column * (width + 1), y + _LINE_HEIGHT, clip.frames[frame], (width, height))
    return canvas.image


def contact_sheet(clips: Sequence[CaptionedClip]) -> Image.Image:
    """Draw each clip's first, middle and last frame."""
    return _grid(clips, evenly_spaced(len(clips[0].frames), _FRAMES_PER_CELL), 3, _CELL_SIDE)


def animation(clips: Sequence[CaptionedClip]) -> list[Image.Image]:
    columns = math.ceil(math.sqrt(len(clips)))
    return [_grid(clips, [frame], columns, 192) for frame in range(len(clips[0].frames))]


def timeline(clips: Sequence[CaptionedClip]) -> Image.Image:
    """Draw a row for each clip: its frames with their times, over a bar that shows where in the video they lie."""
    frames = evenly_spaced(len(clips[0].frames), _MAX_TIMELINE_FRAMES)
    width, height = fit_size(clips[0].frames, _TIMELINE_SIDE)
    cell_width = max(400, len(frames) * (width + 1))
    cell_height = height + 2 * _LINE_HEIGHT + 3 * _GAP
    canvas = Canvas(cell_width + 2 * _GAP, len(clips) * cell_height + _GAP)
    for number, clip in enumerate(clips):
        top = _GAP + number * cell_height
        canvas.caption(_GAP, top, clip, cell_width)
        for column, frame in enumerate(frames):
            canvas.picture(_GAP + column * (width + 1), top + _LINE_HEIGHT, clip.frames[frame], (width, height))
            canvas.text(
                _GAP + column * (width + 1), top + _LINE_HEIGHT + height + 1, clip.times[frame], width, _MUTED_COLOUR
            )
        bar = top + 2 * _LINE_HEIGHT + height + 1
        canvas.draw.rectangle((_GAP, bar, _GAP + cell_width, bar + _GAP), _BAR_COLOUR)
        for share in clip.places:
            x = _GAP + round(share * (cell_width - 3))
            canvas.draw.rectangle((x, bar, x + 3, bar + _GAP), _MARK_COLOUR)
    return canvas.image
