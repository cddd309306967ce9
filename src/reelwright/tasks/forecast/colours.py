"""Colours frames: pictures as they are, and fields by a scale with a colour bar, with their gaps in grey."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reelwright.media.conversion import Pixels
from reelwright.media.drawing.sheets import Canvas
from reelwright.tasks.forecast.input_spec import WindowSpec
from reelwright.tasks.forecast.pixels import MAX_CHANNELS, Values, tile_clips
from reelwright.tasks.forecast.units import KNEE, Units

BAR_WIDTH = 84
GAP_COLOUR = (170, 170, 170)

_LINE = 16
_STRIP = 14
_MIN_BAR_HEIGHT = 96


@dataclass(frozen=True)
class _Scale:
    """Maps a channel's values to 0 to 1: linearly, or logarithmically beyond a `knee` around the `centre`."""

    low: float
    high: float
    centre: float
    knee: float | None
    title: str

    def shares(self, values: NDArray[Any]) -> NDArray[Any]:
        def position(value: Any) -> Any:
            return np.arcsinh((value - self.centre) / self.knee) if self.knee else value

        return (position(values) - position(self.low)) / (position(self.high) - position(self.low))

    def ticks(self, height: int) -> dict[int, str]:
        """Return round values as text, by their row in a bar of this height. None is too near another."""
        from matplotlib.ticker import MaxNLocator  # late, as only measurements and errors need it

        values = list(MaxNLocator(max(2, height // (2 * _LINE))).tick_values(self.low, self.high))
        if self.knee:
            powers = np.arange(np.floor(np.log10(self.knee)), np.log10(self.high - self.low) + 1)
            values = [0.0, *(digit * 10**power for digit in (1, -1, 3, -3) for power in powers), *values]
        digits = 3 + int(np.log10(max(1, abs(self.low) / (self.high - self.low))))
        rows: dict[int, str] = {}
        for value in (value for value in values if self.low <= value <= self.high):
            row = round((height - 1) * (1 - float(self.shares(np.array(value)))))
            if all(abs(row - other) >= _LINE for other in rows):
                rows[row] = f"{value + 0.0:.{digits + 2}g}"
        return rows


@dataclass(frozen=True)
class Colouring:
    scales: tuple[_Scale, ...]
    """One for each channel that is drawn."""
    colormap: str | None
    """None for pictures."""

    @classmethod
    def of(cls, spec: WindowSpec, units: Units | None = None) -> Self:
        units = units or spec.units
        scales = []
        for channel in range(min(spec.channels, MAX_CHANNELS)):
            names, unit_names = (words[channel : channel + 1] for words in (spec.channel_names, spec.unit_names))
            title = " ".join([*(names or [f"channel {channel}"] if spec.channels > 1 else ()), *unit_names]).strip()
            knee = KNEE * units.deviation[channel] if any(units.heavy_tails[channel : channel + 1]) else None
            scales.append(_Scale(units.low[channel], units.high[channel], units.mean[channel], knee, title))
        return cls(tuple(scales), None if spec.pictures else "viridis")

    def of_errors(self) -> Self:
        """Return the colouring of absolute errors, which ends at half of the range."""
        scales = [replace(scale, low=0, high=(scale.high - scale.low) / 2, centre=0) for scale in self.scales]
        return type(self)(tuple(scales) if self.colormap else (replace(scales[0], title=""),), "inferno")

    def pixels(self, values: Values) -> Pixels:
        """Return the frames as RGB. The first channels of measurements are tiled in rows of two."""
        if self.colormap is None:
            shades = (self.scales[0].shares(values).clip(0, 1) * 255).round().astype(np.uint8)
            return np.broadcast_to(shades, (*values.shape[:3], 3)).copy()
        tiles = [self._coloured(scale.shares(values[..., n].astype(float))) for n, scale in enumerate(self.scales)]
        if len(tiles) == 1:
            return tiles[0]
        return tile_clips(
            [np.pad(tile, ((0, 0), (0, 1), (0, 1), (0, 0)), constant_values=255) for tile in tiles], 2, 255
        )

    def _coloured(self, shares: NDArray[Any]) -> Pixels:
        import matplotlib

        pixels = matplotlib.colormaps[str(self.colormap)](shares.clip(0, 1), bytes=True)[..., :3].copy()
        pixels[np.isnan(shares)] = GAP_COLOUR
        return pixels

    def bars(self, height: int, heading: str = "") -> Image.Image:
        """Draw a colour bar for each channel, side by side. Pictures have none."""
        height = max(height, _MIN_BAR_HEIGHT)
        scales = self.scales if self.colormap else ()
        canvas = Canvas(BAR_WIDTH * len(scales), height, font_size=11)
        top = _LINE + _LINE // 2
        length = height - top - _LINE // 2
        for number, scale in enumerate(scales):
            left = number * BAR_WIDTH + 6
            canvas.text(left, 1, f"{heading} {scale.title}".strip(), BAR_WIDTH - 6)
            canvas.picture(left, top, self._coloured(np.linspace(1, 0, length)[:, None]), (_STRIP, length))
            for row, text in scale.ticks(length).items():
                canvas.draw.line((left + _STRIP, top + row, left + _STRIP + 3, top + row), "black")
                canvas.text(left + _STRIP + 5, top + row - 7, text, BAR_WIDTH - _STRIP - 11)
        return canvas.image

    def with_bars(self, pixels: Pixels) -> Pixels:
        """Put the colour bars beside a field's frames."""
        if self.colormap is None:
            return pixels
        bars = np.asarray(self.bars(pixels.shape[1]))
        pixels = np.pad(pixels, ((0, 0), (0, len(bars) - pixels.shape[1]), (0, 0), (0, 0)), constant_values=255)
        return np.concatenate([pixels, np.broadcast_to(bars, (len(pixels), *bars.shape))], 2)
