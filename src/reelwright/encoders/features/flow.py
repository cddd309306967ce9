"""Measures the optical flow of square grey clips, and describes its rhythm and its direction."""

from collections.abc import Callable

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

    def _where_active(self, pool: Pool) -> Pool:
        total = pool(self.activity)
        return lambda maps: pool(maps[:, : self._steps] * self.activity) / total

    def rhythm(self, pool: Pool = whole_maps) -> list[Tensor]:
        """Returns how fast, how much, how uniformly and how steadily things move, whichever way that is."""
        mean = self._where_active(pool)
        down, right, change = self._down, self._right, self._change
        speed = mean(self._speed) + 0.02
        amount = mean(change.abs())
        area = pool((50 * change[:, : self._steps].abs() - 0.5).clamp(0.0, 1.0))
        lasting = mean((self._grey[:, 3:] - self._grey[:, :-3]).abs()) + 0.003
        series = [
            speed.log(),
            (amount + 0.002).log(),
            (area + 0.002).log(),
            mean(down.abs()) / speed,
            (mean(down).square() + mean(right).square()).sqrt() / speed,
            (lasting / (amount + 0.003)).log(),
        ]
        for lag in _LAGS:
            agreement = down[:, lag:] * down[:, :-lag] + right[:, lag:] * right[:, :-lag]
            acceleration = (down[:, lag:] - down[:, :-lag]).square() + (right[:, lag:] - right[:, :-lag]).square()
            energy = mean(change[:, lag:].square()) + mean(change.square()) + 1e-5
            series += [
                mean(agreement) / (mean(self._speed[:, lag:] * self._speed[:, :-lag]) + 0.01),
                (mean(acceleration.sqrt()) + 0.02).log(),
                mean(change[:, lag:] * change[:, :-lag]) / energy,
            ]
        return series

    def direction(self) -> list[Tensor]:
        """Returns the velocity, the place and extent of the motion, its growth and shear, and how it turns."""
        mean = self._where_active(whole_maps)
        down, right = self._down[:, : self._steps], self._right[:, : self._steps]
        axis = pixel_centres(down.shape[-1], down)[None, None, None]
        y, x = mean(axis.mT), mean(axis)
        dy, dx = axis.mT - y[..., None, None], axis - x[..., None, None]
        height, width = ((mean(offset.square()) + 0.002).sqrt() for offset in (dy, dx))
        slopes = [
            mean(flow * offset) / extent for flow in (down, right) for offset, extent in ((dy, height), (dx, width))
        ]
        turning = mean(right) * mean(self._down[:, 1:]) - mean(down) * mean(self._right[:, 1:])
        return [mean(down), mean(right), y, x, height.log(), width.log(), *slopes, turning]
