"""Measures the optical flow of square grey clips, and describes its rhythm and its direction."""

from collections.abc import Callable
from functools import cached_property

from torch import Tensor

from reelwright.encoders.motion import box_blur, lucas_kanade, pixel_centres

SIDES = (16, 32, 64)
"""The flow is measured at each of these sizes, since each suits other speeds."""
_LAGS = (1, 3)
RHYTHM_WIDTH = (6 + 3 * len(_LAGS)) * len(SIDES)
DIRECTION_WIDTH = 11 * len(SIDES)

Pool = Callable[[Tensor], Tensor]
"""Averages maps (B, steps, H, W), over each whole map or over cells."""


def whole_maps(maps: Tensor) -> Tensor:
    return maps.mean((2, 3))


class Flow:
    """The flow of clips (B, T, S, S). Its measures are taken where the picture changes."""

    def __init__(self, grey: Tensor) -> None:
        self._grey = box_blur(grey, 3)
        self._down, self._right = lucas_kanade(self._grey)
        self._speed = (self._down.square() + self._right.square()).sqrt()
        self._change = self._grey[:, 1:] - self._grey[:, :-1]
        self._steps = self._change.shape[1] - max(_LAGS)
        self.activity = box_blur((self._change[:, : self._steps].abs() - 0.01).clamp(min=0) + 1e-6, 3).square()

    def _weighted(self, maps: Tensor) -> Tensor:
        return maps[:, : self._steps] * self.activity

    @cached_property
    def _rhythm_maps(self) -> list[Tensor]:
        """The maps whose means make the rhythm, weighted by the activity. Several encoders pool them."""

        def later(maps: Tensor, lag: int = 0) -> Tensor:
            return maps[:, lag : lag + self._steps]

        down, right, speed, change = map(later, (self._down, self._right, self._speed, self._change))
        maps = [speed, change.abs(), (later(self._grey, 3) - later(self._grey)).abs(), down.abs(), down, right]
        maps.append(change.square())
        for lag in _LAGS:
            next_down, next_right, next_change = (later(one, lag) for one in (self._down, self._right, self._change))
            maps += [
                next_down * down + next_right * right,
                later(self._speed, lag) * speed,
                ((next_down - down).square() + (next_right - right).square()).sqrt(),
                next_change * change,
                next_change.square(),
            ]
        return list(map(self._weighted, maps))

    def rhythm(self, pool: Pool = whole_maps) -> list[Tensor]:
        """Returns how fast, how much, how uniformly and how steadily things move, whichever way that is."""
        total = pool(self.activity)
        speed, amount, lasting, vertical, down, right, energy, *lagged = (
            pool(maps) / total for maps in self._rhythm_maps
        )
        speed = speed + 0.02
        area = pool((50 * self._change[:, : self._steps].abs() - 0.5).clamp(0.0, 1.0))
        series = [
            speed.log(),
            (amount + 0.002).log(),
            (area + 0.002).log(),
            vertical / speed,
            (down.square() + right.square()).sqrt() / speed,
            ((lasting + 0.003) / (amount + 0.003)).log(),
        ]
        for start in range(0, len(lagged), 5):
            agreement, speeds, acceleration, likeness, later_energy = lagged[start : start + 5]
            series += [
                agreement / (speeds + 0.01),
                (acceleration + 0.02).log(),
                likeness / (later_energy + energy + 1e-5),
            ]
        return series

    def direction(self) -> list[Tensor]:
        """Returns the velocity, the place and extent of the motion, its growth and shear, and how it turns."""
        total = whole_maps(self.activity)

        def mean(maps: Tensor) -> Tensor:
            return whole_maps(self._weighted(maps)) / total

        down, right = self._down[:, : self._steps], self._right[:, : self._steps]
        axis = pixel_centres(down.shape[-1], down)[None, None, None]
        y, x = mean(axis.mT), mean(axis)
        dy, dx = axis.mT - y[..., None, None], axis - x[..., None, None]
        height, width = ((mean(offset.square()) + 0.002).sqrt() for offset in (dy, dx))
        slopes = [
            mean(flow * offset) / extent for flow in (down, right) for offset, extent in ((dy, height), (dx, width))
        ]
        vy, vx = mean(down), mean(right)
        turning = vx * mean(self._down[:, 1:]) - vy * mean(self._right[:, 1:])
        return [vy, vx, y, x, height.log(), width.log(), *slopes, turning]
