"""Draws found events under their video: the labels of the moment, and the whole timeline with a playhead."""

import functools
from bisect import bisect_right
from contextlib import ExitStack, closing
from operator import attrgetter

import numpy as np
from av.video.frame import VideoFrame

from reelwright.io.files import WriteTarget
from reelwright.media.conversion import Pixels
from reelwright.media.drawing.sheets import Canvas
from reelwright.media.video_source import VideoSource
from reelwright.media.writing import mp4_writer
from reelwright.tasks.events.classes import EventClasses
from reelwright.tasks.events.layout import class_colours, format_time, lanes, pixel_spans, text_colour
from reelwright.tasks.events.outputs.found import FoundEvents
from reelwright.tasks.events.outputs.frames import passing_frames
from reelwright.tasks.events.outputs.subtitles import POINT_SECONDS

_BACKGROUND = "#1c1917"
_TRACK = "#3a3532"
_MUTED = "#a8a29e"
_GAP = 6


def draw_events(footage: VideoSource, found: FoundEvents, classes: EventClasses, target: WriteTarget) -> None:
    with ExitStack() as files, closing(passing_frames(footage, found.seconds, "Drawing", True)) as frames:
        panel = None
        for frame in frames:
            pixels = frame.convert().to_ndarray()
            if panel is None:
                panel = _Panel(found, classes, pixels.shape[1])
                write = files.enter_context(mp4_writer(target, frame.fps, "veryfast"))
            picture = np.concatenate([pixels, *panel.at(frame.middle)], dtype=np.uint8)
            write(VideoFrame.from_ndarray(picture, "rgb24"), frame.seconds)


class _Panel:
    """Its parts have even heights, so that the encoder need not scale the picture."""

    def __init__(self, found: FoundEvents, classes: EventClasses, width: int) -> None:
        self._found = found
        self._width = width
        self._span = max(4, width - 2 * _GAP)
        self._font_size = max(13, width // 45)
        self._colours = class_colours(classes.names)
        self._labels = [label for label in classes.names if label in found.segments]
        self._strip = self._draw_strip(classes)
        self._header = functools.lru_cache(maxsize=1)(self._draw_header)

    def at(self, seconds: float) -> tuple[Pixels, Pixels]:
        strip = self._strip.copy()
        x = _GAP + round(min(1, seconds / (self._found.seconds or 1)) * self._span)
        strip[:, x - 2 : x + 2] = 0
        strip[:, x - 1 : x + 1] = 255
        return self._header(tuple(label for label in self._labels if self._holds(label, seconds)), int(seconds)), strip

    def _holds(self, label: str, seconds: float) -> bool:
        segments = self._found.segments[label]
        if not (begun := bisect_right(segments, seconds, key=attrgetter("start"))):
            return False
        latest = segments[begun - 1]
        return seconds < latest.start + (latest.length or POINT_SECONDS)

    def _draw_strip(self, classes: EventClasses) -> Pixels:
        rows = lanes(classes, self._labels)
        pitch = 2 * min(self._font_size // 2, max(1, 2 * self._font_size // max(1, len(rows))))
        canvas = Canvas(self._width, len(rows) * pitch + _GAP, background=_BACKGROUND)
        for row, lane in enumerate(rows):
            top = row * pitch
            bottom = top + pitch - 2
            canvas.draw.rectangle((_GAP, top, _GAP + self._span - 1, bottom), _TRACK)
            for label in lane.labels:
                at_least = 3 if label in classes.points else 1
                for first, stop in pixel_spans(
                    self._found.segments[label], (0, self._found.seconds), self._span, at_least
                ):
                    canvas.draw.rectangle((_GAP + first, top, _GAP + stop - 1, bottom), self._colours[label])
        return np.asarray(canvas.image)

    def _draw_header(self, labels: tuple[str, ...], seconds: int) -> Pixels:
        size = self._font_size
        line = size * 8 // 10 * 2
        canvas = Canvas(self._width, line + 2 * _GAP, size, _BACKGROUND)
        measure = Canvas(1, 1, size)
        y = _GAP + (line - size) // 2 - 1
        clock = format_time(seconds)
        right = self._width - _GAP - measure.text(0, 0, clock, self._width)
        canvas.text(right, y, clock, self._width, _MUTED)
        x = _GAP
        for place, label in enumerate(labels):
            room = right - x - 3 * size
            width = measure.text(0, 0, label, self._width if place else room)
            if place and width > room:
                canvas.text(x, y, f"+{len(labels) - place}", self._width, _MUTED)
                break
            colour = self._colours[label]
            canvas.draw.rectangle((x, _GAP, x + width + 2 * _GAP, _GAP + line - 1), colour)
            canvas.text(x + _GAP, y, label, width, text_colour(colour))
            x += width + 3 * _GAP
        return np.asarray(canvas.image)
