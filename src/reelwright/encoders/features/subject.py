"""Finds the subject of a clip, with no learnt weights, so that it can be looked at closely.

Clips are grey, (B, T, H, W), from 0 to 1. Positions are y and x from -1 to 1. Every step can be exported to ONNX.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from reelwright.encoders.motion import box_blur, gradients, moments, pixel_centres, resampling, resize

_CAMERA_SIDES = (12, 24, 48, 48)
_MOTION_SIDE = 96
_CODEC_NOISE = 0.015
_SUBJECT_SPREADS = 3.8
_SMALLEST_SUBJECT = 0.1
_SPOT_CELLS = (2, 4)
_SPOT_PIXELS = 40
_SENSOR_NOISE = 0.004


class Track(NamedTuple):
    """A window in each frame, as its `centre` and `half_size`, each (B, T, 2)."""

    centre: Tensor
    half_size: Tensor

    def at(self, frames: list[int]) -> "Track":
        return Track(self.centre[:, frames], self.half_size[:, frames])


def crop(frames: Tensor, track: Track, side: int) -> Tensor:
    """Resamples each frame's window: (B, T, C, H, W) becomes (B, T, C, side, side)."""
    rows, columns = (
        resampling(track.centre[..., axis], track.half_size[..., axis], frames.shape[3 + axis], side)[:, :, None]
        for axis in range(2)
    )
    return rows @ frames @ columns.transpose(-1, -2)


def _warp(planes: Tensor, camera: Tensor) -> Tensor:
    """Shifts and zooms square planes (B, T, S, S) by `camera` (B, T, 3)."""
    window = Track(camera[..., :2], (1 + camera[..., 2:]).expand(-1, -1, 2))
    return crop(planes[:, :, None], window, planes.shape[-1])[:, :, 0]


def _solve(matrix: Tensor, vector: Tensor) -> Tensor:
    """Solves 3 by 3 systems by Cramer's rule, as ONNX has no solver."""
    one, two = [1, 2, 0], [2, 0, 1]
    above, below = matrix[..., one, :], matrix[..., two, :]
    cofactors = above[..., one] * below[..., two] - above[..., two] * below[..., one]
    determinant = (matrix[..., 0, :] * cofactors[..., 0, :]).sum(-1, keepdim=True)
    return (cofactors * vector[..., None]).sum(-2) / determinant


def camera_motion(grey: Tensor) -> Tensor:
    """Returns the background's shift down, shift right and zoom from each frame to the next, as (B, T - 1, 3).

    It is the Lucas-Kanade method from coarse to fine, with little weight on what moves otherwise than the rest.
    """
    camera = grey.new_zeros(grey.shape[0], grey.shape[1] - 1, 3)
    for side in _CAMERA_SIDES:
        small = box_blur(resize(grey, side), 3)
        before = small[:, :-1]
        error = before - _warp(small[:, 1:], camera)
        error = (error - error.mean((2, 3), keepdim=True)).flatten(2)
        dy, dx = (gradient * side / 2 for gradient in gradients(before))
        axis = pixel_centres(side, grey)
        jacobian = torch.stack([dy, dx, dy * axis[:, None] + dx * axis], 2).flatten(3)
        typical = error.abs().mean(2, keepdim=True) + 1e-4
        weighted = jacobian / (1 + (error / typical).square()).square()[:, :, None] / side**2
        # Where there is no texture, the damping assumes no motion.
        matrix = weighted @ jacobian.transpose(2, 3) + 1e-4 * torch.eye(3, device=grey.device)
        step = _solve(matrix, (weighted * error[:, :, None]).sum(3))
        camera = camera + step.clamp(-3 / side, 3 / side)
    return camera


def own_motion(grey: Tensor, camera: Tensor) -> Tensor:
    """Returns how much each place differs from both neighbouring frames, once the camera's motion is undone."""
    small = resize(grey, min(_MOTION_SIDE, max(grey.shape[-2:])))
    onward = (small[:, :-1] - _warp(small[:, 1:], camera)).abs()
    back = (small[:, 1:] - _warp(small[:, :-1], -camera)).abs()
    change = torch.minimum(torch.cat([onward, back[:, -1:]], 1), torch.cat([onward[:, :1], back], 1))
    # A moving camera leaves errors along the edges in the picture, and brings in what is new at its border.
    speed = camera.abs().sum(2)
    speed = torch.cat([speed, speed[:, -1:]], 1)[..., None, None]
    dy, dx = gradients(small)
    edges = box_blur(dy.abs() + dx.abs(), 3) * (0.05 + 20 * speed).clamp(max=0.6)
    axis = pixel_centres(small.shape[-1], grey).abs()
    inside = torch.maximum(axis[:, None], axis) < 1 - speed.clamp(max=0.25)
    return (change - edges - _CODEC_NOISE).clamp(min=0) * inside


def _over_time(values: Tensor, frames: float) -> Tensor:
    """Smooths (B, T, ...) over about this many frames to each side."""
    times = torch.arange(values.shape[1], device=values.device, dtype=values.dtype)
    near = (-0.5 * ((times[:, None] - times) / frames).square()).exp()
    return (near / near.sum(1, keepdim=True) @ values.flatten(2)).view(values.shape)


def _gaussian(centre: Tensor, spread: Tensor | float, like: Tensor) -> Tensor:
    rows, columns = (
        (-0.5 * ((pixel_centres(like.shape[2 + axis], like) - centre[..., axis, None]) / spread).square()).exp()
        for axis in range(2)
    )
    return rows[..., None] * columns[..., None, :]


def track_motion(moving: Tensor) -> Track:
    """Follows what moves most in the maps of `own_motion`, by mean shift. A still clip gets the whole frame."""
    mass = _over_time(moving * moving.sqrt(), 1.0)
    # In a frame in which nothing moves, the subject is where it was last, or will be next.
    mass = mass + 0.1 * _over_time(mass, 5.0) + 0.01 * mass.mean(1, keepdim=True) + 1e-9
    centre, variance = moments(mass)
    for _ in range(4):
        reach = 1.7 * variance.mean(2, keepdim=True).sqrt() + 0.03
        centre, variance = moments(mass * _gaussian(centre, reach, mass) + 1e-12)
    activity = mass.sum((2, 3))[..., None].sqrt()
    spread = (variance.amax(2, keepdim=True).sqrt() * activity).sum(1, keepdim=True) / activity.sum(1, keepdim=True)
    half_size = (_SUBJECT_SPREADS * spread).clamp(_SMALLEST_SUBJECT, 1.0).expand_as(centre)
    # The window may reach over the border a little, so that a subject beside it stays near the middle.
    limit = (1 - half_size) * (1 + half_size / 2)
    return Track(torch.minimum(torch.maximum(_over_time(centre, 1.0), -limit), limit), half_size)


def _spot_contrast(planes: Tensor) -> Tensor:
    """Returns how far each pixel is brighter, or darker, than all of a ring around it, over the clutter nearby.

    An edge or a line has no such contrast. This follows Wei, You and Li's patch-based contrast measure (2016).
    """
    height, width = planes.shape[-2:]
    padded = functional.pad(planes, (3, 3, 3, 3), mode="replicate")
    brightest = darkest = padded[..., :height, 3 : 3 + width]
    for y, x in ((6, 3), (3, 0), (3, 6), (1, 1), (1, 5), (5, 1), (5, 5)):
        ring = padded[..., y : y + height, x : x + width]
        brightest = torch.maximum(brightest, ring)
        darkest = torch.minimum(darkest, ring)
    contrast = torch.maximum(planes - brightest, darkest - planes).sub(_SENSOR_NOISE).clamp(min=0)
    return contrast / (box_blur((brightest - darkest).clamp(max=0.1), 21) + 0.02)


def track_spot(grey: Tensor, moving: Tensor) -> Track:
    """Finds the most isolated small spot in each frame, such as a bird in the sky, whether or not it moves."""
    height, width = grey.shape[-2:]
    score = functional.max_pool2d(_spot_contrast(grey), 2, ceil_mode=True)
    size = score.shape[-2:]
    for cell in _SPOT_CELLS:
        contrast = _spot_contrast(functional.avg_pool2d(grey, cell, ceil_mode=True))
        score = score + functional.interpolate(contrast, size, mode="bilinear")
    stirring = functional.interpolate(box_blur(moving, 3), size, mode="bilinear")
    score = score * (1 + (100 * stirring).clamp(max=2))
    # A spot that the neighbouring frames have nearby beats a flash of noise.
    peak = score.amax((2, 3), keepdim=True)
    support = _over_time(box_blur((score / (peak + 1e-6)).square().square(), 21), 2.0)
    score = score * (0.3 + support / (support.amax((2, 3), keepdim=True) + 1e-9))
    # A frame with no spot gets a place beside the middle, which no rounding can move.
    score = score + 1e-5 * _gaussian(torch.full_like(peak[..., 0], 0.003).expand(-1, -1, 2), 0.2, score)
    best = score.flatten(2).argmax(2)
    ys, xs = (pixel_centres(length, grey) for length in size)
    place = torch.stack([ys[best // size[1]], xs[best % size[1]]], 2)
    half_size = grey.new_tensor([min(1, _SPOT_PIXELS / height), min(1, _SPOT_PIXELS / width)])
    nearby = score * _gaussian(place, half_size.mean() / 3, score)
    return Track(moments(nearby)[0], half_size.expand_as(place))
