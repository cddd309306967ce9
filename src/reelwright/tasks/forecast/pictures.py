"""Draws forecasts beside the truth: as an animation, as a timeline, or for a series as lines."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from reelwright.io.progress import escape_control_characters
from reelwright.media.conversion import Pixels
from reelwright.media.drawing.sheets import Canvas, evenly_spaced, fit_size, side_by_side
from reelwright.runtime.plots import as_svg, style_axes
from reelwright.tasks.forecast.colours import Colouring
from reelwright.tasks.forecast.pixels import MAX_CHANNELS, Values, encode_gif

MODEL_COLOUR = "#2563eb"
BASELINE_COLOUR = "#78716c"
FLOW_COLOUR = "#d97706"

_GAP = 8
_BAR_HEIGHT = 210
_LINE = 17
_BORDER = 2
_LABELS = 72
_ANIMATION_SIDE = 192
_TIMELINE_SIDE = 96
_FRAME_MILLISECONDS = 200
_MAX_PAST = 3
_MAX_FUTURE = 10
_MAX_ANIMATED = 30
_CAPTION_COLOUR = "#57534e"


@dataclass(frozen=True)
class Example:
    name: str
    past: Values
    truth: Values
    predicted: Values

    def rows(self, colouring: Colouring) -> tuple[Pixels, Pixels, Pixels, Pixels]:
        """Return the past, truth, prediction and error."""
        error = np.abs(self.predicted - self.truth)
        past, truth, predicted = map(colouring.pixels, (self.past, self.truth, self.predicted))
        heatmap = colouring.of_errors().pixels(error if colouring.colormap else error.mean(-1, keepdims=True))
        return past, truth, predicted, heatmap


def _with_bars(image: Image.Image, colouring: Colouring) -> Image.Image:
    height = min(image.height, _BAR_HEIGHT)
    return side_by_side(image, colouring.bars(height), colouring.of_errors().bars(height, "Error"))


def animation(examples: Sequence[Example], colouring: Colouring) -> bytes:
    """Return a GIF with a row for each example. The other columns are dimmed until the input has played."""
    rows = [example.rows(colouring) for example in examples]
    context, horizon = len(rows[0][0]), len(rows[0][1])
    sizes = [fit_size(row[0], _ANIMATION_SIDE) for row in rows]
    across = _ANIMATION_SIDE + _GAP
    frames = []
    for step in [*range(-min(context, _MAX_ANIMATED), 0), *evenly_spaced(horizon, _MAX_ANIMATED)]:
        canvas = Canvas(4 * across, _LINE + sum(height + _LINE + _GAP for _, height in sizes))
        top = _LINE
        titles = [f"Input {context + min(step, -1) + 1} of {context}", "Truth", "Prediction", "Error"]
        for column, title in enumerate(titles):
            canvas.text(column * across, 0, title + (f" +{step + 1}" if column and step >= 0 else ""), across)
        for example, (past, *futures), size in zip(examples, rows, sizes, strict=True):
            if step < 0:
                shown = [past[step], past[step] // 3, past[step] // 3, np.zeros_like(past[0])]
            else:
                shown = [past[-1], *(future[step] for future in futures)]
            for column, frame in enumerate(shown):
                canvas.picture(column * across, top, frame, size)
            canvas.text(0, top + size[1] + 1, example.name, 4 * across, _CAPTION_COLOUR)
            top += size[1] + _LINE + _GAP
        frames.append(_with_bars(canvas.image, colouring))
    pauses = [_FRAME_MILLISECONDS] * (len(frames) - 1) + [5 * _FRAME_MILLISECONDS]
    return encode_gif(frames, pauses, bool(colouring.colormap))


def timeline(examples: Sequence[Example], colouring: Colouring) -> bytes:
    """Return a PNG in which time runs from left to right."""
    rows = [example.rows(colouring) for example in examples]
    past = range(-min(len(rows[0][0]), _MAX_PAST), 0)
    future = evenly_spaced(len(rows[0][1]), _MAX_FUTURE)
    sizes = [fit_size(row[0], _TIMELINE_SIDE) for row in rows]
    across = max(40, *(width + _BORDER for width, _ in sizes))
    downs = [3 * (h + _BORDER) + _LINE + _GAP for _, h in sizes]
    canvas = Canvas(_LABELS + (len(past) + len(future)) * across + _GAP, _LINE + sum(downs))
    top = _LINE
    places = [_LABELS + column * across + _GAP * (column >= len(past)) for column in range(len(past) + len(future))]
    for left, step in zip(places, [*past, *future], strict=True):
        title = f"{step + 1:+}" if step >= 0 else f"input {step + 1}" if step < -1 else "last input"
        canvas.text(left, 0, title, across)
    for example, row, size, down in zip(examples, rows, sizes, downs, strict=True):
        for left, step in zip(places, past, strict=False):
            canvas.picture(left, top, row[0][step], size)
        for line, title in enumerate(("Truth", "Prediction", "Error")):
            y = top + line * (size[1] + _BORDER)
            canvas.text(places[len(past)] - _LABELS if line else 0, y + size[1] // 2 - _LINE // 2, title, _LABELS)
            for left, step in zip(places[len(past) :], future, strict=True):
                canvas.picture(left, y, row[1 + line][step], size)
        canvas.text(_LABELS, top + down - _LINE - _GAP, example.name, canvas.image.width - _LABELS, _CAPTION_COLOUR)
        top += down
    buffer = io.BytesIO()
    _with_bars(canvas.image, colouring).save(buffer, "PNG")
    return buffer.getvalue()


def lines(examples: Sequence[Example]) -> bytes:
    """Return an SVG of series in their own units, with a column for each example and a row for each feature."""
    count = min(MAX_CHANNELS, examples[0].past.shape[-1])
    figure = Figure(figsize=(11, 0.6 + 1.8 * count), layout="constrained")
    for (feature, column), axes in np.ndenumerate(figure.subplots(count, len(examples), squeeze=False, sharex=True)):
        example = examples[column]
        past, truth, predicted = (one[:, 0, 0, feature] for one in (example.past, example.truth, example.predicted))
        ahead = np.arange(len(truth) + 1)
        axes.plot(np.arange(1 - len(past), 1), past, color=BASELINE_COLOUR, label="input")
        axes.plot(ahead, [past[-1], *truth], color="#1c1917", label="truth")
        axes.plot(ahead, [past[-1], *predicted], color=MODEL_COLOUR, label="prediction")
        axes.set(ylabel="" if column else f"feature {feature}", xlabel="step" if feature == count - 1 else "")
        axes.set_title("" if feature else escape_control_characters(example.name[-36:]), fontsize=9, parse_math=False)
        style_axes(axes)
    figure.axes[0].legend(frameon=False)
    # The titles stay text, which the browser draws in any script, whatever Matplotlib's own font lacks.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        return as_svg(figure)
