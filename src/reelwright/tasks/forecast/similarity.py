"""Structural similarity (Wang et al., 2003 and 2004), of frames (..., C, H, W) whose range is 0 to 1."""

import torch
from torch import Tensor
from torch.nn import functional

LEAST_SIDE = 3

_WINDOW, _SIGMA, _UNIFORM_WINDOW = 11, 1.5, 7
_LUMINANCE_FLOOR, _CONTRAST_FLOOR = 0.01**2, 0.03**2
_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)


def ssim(one: Tensor, other: Tensor, uniform: bool = False) -> Tensor:
    """For each frame. `uniform` is scikit-image's default window, which published forecasting tables use."""
    luminance, structure = _maps(one, other, uniform)
    return (luminance * structure).mean((-3, -2, -1))


def ms_ssim(one: Tensor, other: Tensor) -> Tensor:
    """Over as many of the five scales as the window fits into, with their weights brought to the same sum."""
    scales = max(1, min(len(_SCALE_WEIGHTS), (min(one.shape[-2:]) // _WINDOW).bit_length()))
    weights, product = _SCALE_WEIGHTS[:scales], one.new_ones(())
    for scale, weight in enumerate(weights):
        luminance, structure = _maps(one, other, False)
        term = (luminance * structure if scale == scales - 1 else structure).mean((-2, -1))
        # A fractional power has no gradient at 0 and no value below it. The gradient of the term itself gets through.
        term = term + (term.clamp(min=1e-2) - term).detach()
        product = product * term ** (weight * sum(_SCALE_WEIGHTS) / sum(weights))
        one, other = (functional.avg_pool2d(x.flatten(0, -4), 2).unflatten(0, x.shape[:-3]) for x in (one, other))
    return product.mean(-1)


def _maps(one: Tensor, other: Tensor, uniform: bool) -> tuple[Tensor, Tensor]:
    """Where the window fits. In a small frame it shrinks to the largest odd size that does."""
    side = min(_UNIFORM_WINDOW if uniform else _WINDOW, (min(one.shape[-2:]) - 1) // 2 * 2 + 1)

    def band(length: int) -> Tensor:
        places = torch.arange(length, device=one.device, dtype=one.dtype)
        offsets = places[:, None] - places[: length - side + 1] - side // 2
        weights = (offsets.abs() <= side // 2) * (
            torch.ones_like(offsets) if uniform else (-(offsets**2) / (2 * _SIGMA**2)).exp()
        )
        return weights / weights.sum(0)

    rows, columns = band(one.shape[-2]).T.contiguous(), band(one.shape[-1])
    with torch.autocast(one.device.type, enabled=False):
        a, b, squares, products = (rows @ (x @ columns) for x in (one, other, one * one + other * other, one * other))
    correction = side**2 / (side**2 - 1) if uniform else 1
    cross, own = a * b, a * a + b * b
    return (
        (2 * cross + _LUMINANCE_FLOOR) / (own + _LUMINANCE_FLOOR),
        (2 * correction * (products - cross) + _CONTRAST_FLOOR) / (correction * (squares - own) + _CONTRAST_FLOOR),
    )


def gradients(frames: Tensor) -> tuple[Tensor, Tensor]:
    """The absolute differences to the next pixel along x and y, with zeros beyond the edges (Mathieu et al., 2016)."""
    padded = functional.pad(frames, (0, 1, 0, 1))
    return (padded[..., :-1, 1:] - frames).abs(), (padded[..., 1:, :-1] - frames).abs()
