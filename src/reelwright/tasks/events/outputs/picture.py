"""Draws a recording's found events as a picture with a row for each class."""

from PIL import Image

from reelwright.io.progress import format_count, format_duration
from reelwright.media.drawing.sheets import Canvas
from reelwright.tasks.events.classes import EventClasses
from reelwright.tasks.events.layout import class_colours, pixel_spans, time_ticks
from reelwright.tasks.events.outputs.found import FoundEvents

_MARGIN = 16
_NAME_WIDTH = 220
_PLOT_WIDTH = 1100
_TOTAL_WIDTH = 210
_TOP = 44
_ROW = 26
_BAR = 20
_POINT_WIDTH = 3
_FONT_SIZE = 13
_MUTED = "#57534e"


def timeline_picture(found: FoundEvents, classes: EventClasses) -> Image.Image:
    measure = Canvas(1, 1, _FONT_SIZE)
    names_width = max(measure.text(0, 0, label, _NAME_WIDTH) for label in classes.names)
    left = names_width + 2 * _MARGIN
    bottom = _TOP + len(classes.names) * _ROW
    canvas = Canvas(left + _PLOT_WIDTH + _TOTAL_WIDTH, bottom + _ROW + _MARGIN // 2, _FONT_SIZE)
    canvas.text(_MARGIN, _MARGIN - 4, found.name, canvas.image.width - 2 * _MARGIN)
    period = 0.0, found.seconds
    for place, text in time_ticks(period, 12):
        x = left + round(place * (_PLOT_WIDTH - 1))
        canvas.draw.line((x, _TOP, x, bottom), "#d6d3d1")
        canvas.text(x - measure.text(0, 0, text, _NAME_WIDTH) // 2, bottom + 2, text, _NAME_WIDTH, _MUTED)
    for row, (label, colour) in enumerate(class_colours(classes.names).items()):
        top = _TOP + row * _ROW
        segments = found.segments.get(label, [])
        is_point = label in classes.points
        canvas.text(_MARGIN, top + 1, label, _NAME_WIDTH)
        canvas.draw.rectangle((left, top, left + _PLOT_WIDTH - 1, top + _BAR), "#f5f5f4")
        for first, stop in pixel_spans(segments, period, _PLOT_WIDTH, _POINT_WIDTH if is_point else 1):
            canvas.draw.rectangle((left + first, top, left + stop - 1, top + _BAR), colour)
        total = format_count(len(segments), "event")
        if segments and not is_point:
            seconds = sum(segment.length for segment in segments)
            total += ", " + (f"{seconds:.1f} s" if seconds < 60 else format_duration(seconds))
        canvas.text(left + _PLOT_WIDTH + _MARGIN, top + 1, total, _TOTAL_WIDTH - _MARGIN, _MUTED)
    return canvas.image
