"""Computes structural similarity (Wang et al., 2003 and 2004) of frames (..., C, H, W) whose range is 0 to 1."""

import torch
from torch import Tensor
from torch.nn import functional

MIN_SIDE = 3

_WINDOW = 11
_SIGMA = 1.5
_UNIFORM_WINDOW = 7
_LUMINANCE_FLOOR = 0.01**2
_CONTRAST_FLOOR = 0.03**2
_NEGLIGIBLE = 1e-12
_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)


def ssim(first: Tensor, second: Tensor, uniform: bool = False, known: Tensor | None = None) -> Tensor:
    """Return each frame's SSIM. `uniform` is scikit-image's default window, which published forecasting tables use.

    Where `known` is 0 both frames must be 0 too. A window is judged by its other values, and counts by their share.
    """
    if known is None:
        return torch.mul(*_maps(first, second, uniform)).mean((-3, -2, -1))
    shares = _local_means([known], uniform)[0] + _NEGLIGIBLE
    return (torch.mul(*_maps(first, second, uniform, shares)) * shares).sum((-3, -2, -1)) / shares.sum((-3, -2, -1))


def ms_ssim(first: Tensor, second: Tensor) -> Tensor:
    """Return MS-SSIM over as many of the five scales as the window fits into, with their weights rescaled."""
    scales = max(1, min(len(_SCALE_WEIGHTS), (min(first.shape[-2:]) // _WINDOW).bit_length()))
    weights = _SCALE_WEIGHTS[:scales]
    product = first.new_ones(())
    for scale, weight in enumerate(weights):
        luminance, structure = _maps(first, second, False)
        term = (luminance * structure if scale == scales - 1 else structure).mean((-2, -1))
        # A fractional power has no gradient at 0 and no value below it. The gradient of the term itself gets through.
        term = term + (term.clamp(min=1e-2) - term).detach()
        product = product * term ** (weight * sum(_SCALE_WEIGHTS) / sum(weights))
        first, second = (functional.avg_pool2d(x.flatten(0, -4), 2).unflatten(0, x.shape[:-3]) for x in (first, second))
    return product.mean(-1)


def _window_side(frames: Tensor, uniform: bool) -> int:
    """In a small frame the window is the largest odd size that fits."""
    return min(_UNIFORM_WINDOW if uniform else _WINDOW, (min(frames.shape[-2:]) - 1) // 2 * 2 + 1)


def _local_means(maps: list[Tensor], uniform: bool) -> list[Tensor]:
    first = maps[0]
    side = _window_side(first, uniform)

    def band(length: int) -> Tensor:
        places = torch.arange(length, device=first.device, dtype=first.dtype)
        offsets = places[:, None] - places[: length - side + 1] - side // 2
        kernel = torch.ones_like(offsets) if uniform else (-(offsets**2) / (2 * _SIGMA**2)).exp()
        weights = kernel.where(offsets.abs() <= side // 2, 0)
        return weights / weights.sum(0)

    rows, columns = band(first.shape[-2]).T.contiguous(), band(first.shape[-1])
    with torch.autocast(first.device.type, enabled=False):
        return [rows @ (one @ columns) for one in maps]


def _maps(first: Tensor, second: Tensor, uniform: bool, shares: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return the luminance and structure maps. `shares` says how much of each window is known."""
    means = _local_means([first, second, first * first + second * second, first * second], uniform)
    a, b, squares, products = means if shares is None else (mean / shares for mean in means)
    side = _window_side(first, uniform)
    correction = side**2 / (side**2 - 1) if uniform else 1
    cross = a * b
    mean_squares = a * a + b * b
    return (
        (2 * cross + _LUMINANCE_FLOOR) / (mean_squares + _LUMINANCE_FLOOR),
        (2 * correction * (products - cross) + _CONTRAST_FLOOR)
        / (correction * (squares - mean_squares) + _CONTRAST_FLOOR),
    )


def gradients(frames: Tensor) -> tuple[Tensor, Tensor]:
    """Return the absolute differences along x and y, with zeros beyond the edges (Mathieu et al., 2016)."""
    padded = functional.pad(frames, (0, 1, 0, 1))
    return (padded[..., :-1, 1:] - frames).abs(), (padded[..., 1:, :-1] - frames).abs()
