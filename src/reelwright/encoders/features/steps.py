"""Encodes the steps of a long recording. A step is three frames, which are seen with the four before them.

No pair of steps depends on anything earlier, so a recording may be encoded in pieces of any even length, or live.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from reelwright.encoders import motion
from reelwright.encoders.features.backbones import Dinov2, ResNet18
from reelwright.encoders.features.base import Backbone, in_float32, weighted_mean
from reelwright.encoders.features.correlations import PAIRS, weighted_correlations
from reelwright.encoders.features.flow import DIRECTION_WIDTH, RHYTHM_WIDTH, SIDES, Flow

STEP_FRAMES = 3
RUN_FRAMES = 7
PLANES = RUN_FRAMES + 3
"""A step is held as the grey of its run of frames, and then the red, green and blue of the last but one."""

_CONTRAST = 0.2
_NOISE_FLOOR = 0.02
_GRID = 8
_COLOUR_GRID = 4
_SPOT_GRID = 24
_DIFFERENCE_PIXELS = 72 * 96
_WINDOW_SIDE = 80
_SCENE_PIXELS = 84 * 112


class Steps:
    """Holds what several encoders need of the same steps. Use it with autocast off."""

    def __init__(self, planes: Tensor) -> None:
        """Take uint8 planes (steps, PLANES, H, W)."""
        grey = planes[:, :RUN_FRAMES].to(torch.float32, copy=True)
        self.colours = planes[:, RUN_FRAMES:]
        self.brightness = grey.mean((2, 3)) / 255
        self._level = self.brightness.mean(1)[:, None, None, None]
        contrast = (grey[:, -2:-1, ::4, ::4] / 255 - self._level).square().mean((2, 3), keepdim=True).sqrt()
        # Every step gets the same contrast, so that the same motion looks alike by day and by night.
        self.gain = _CONTRAST / (contrast + _NOISE_FLOOR)
        self.grey = grey.mul_(self.gain / 255)

    @cached_property
    def picture(self) -> Tensor:
        return torch.addcmul(0.45 - self._level * self.gain, self.colours.float(), self.gain / 255).clamp_(0, 1)

    @cached_property
    def differences(self) -> Tensor:
        return self.grey[:, -STEP_FRAMES:] - self.grey[:, -STEP_FRAMES - 1 : -1]

    @cached_property
    def window(self) -> tuple[Tensor, Tensor]:
        """The centre and half-size of the window that holds the motion."""
        return motion.motion_window(self.grey)

    @cached_property
    def flows(self) -> list[Flow]:
        return _flows(motion.resize(self.grey, max(SIDES)))

    @cached_property
    def window_flows(self) -> list[Flow]:
        return _flows(motion.crop_window(self.grey, *self.window, max(SIDES)))


def _flows(grey: Tensor) -> list[Flow]:
    return [Flow(motion.resize(grey, side)) for side in SIDES]


def _size_of(like: Tensor, pixels: int, multiple: int) -> list[int]:
    """Return the size with about this many pixels and the same shape. It is no larger than the frames need."""
    height, width = map(int, like.shape[-2:])
    scale = min(1.0, (pixels / height / width) ** 0.5)
    return [max(2, round(side * scale / multiple)) * multiple for side in (height, width)]


class StepEncoder(ABC):
    width: int
    weight = 1.0
    """The scale of its standardised features. A few measurements count for more, and what shows the scene for less."""
    skips_odd_steps = False
    """Whether its features of the steps 0, 2, 4 and so on also stand for the step after each."""

    @abstractmethod
    def __call__(self, steps: Steps) -> Tensor:
        """Return (steps, width)."""


class StepColours(StepEncoder):
    """Gives the colours of a coarse grid, and the extremes of a fine one, which show a lamp wherever it is."""

    width = 3 * _COLOUR_GRID**2 + 12
    weight = 0.25

    def __call__(self, steps: Steps) -> Tensor:
        with in_float32(steps.grey):
            fine = motion.resize(steps.colours.float(), _SPOT_GRID) / 255
            cells = torch.cat([fine, fine - fine.mean(1, keepdim=True)], 1).flatten(2)
            return torch.cat([motion.resize(fine, _COLOUR_GRID).flatten(1), cells.amax(2), cells.amin(2)], 1)


class StepKinematics(StepEncoder):
    """Measures the flow in the whole frame and in the window of motion, that window, and the light."""

    width = 2 * (RHYTHM_WIDTH + DIRECTION_WIDTH) + 6 + STEP_FRAMES
    weight = 3.0

    def __call__(self, steps: Steps) -> Tensor:
        with in_float32(steps.grey):
            flows = [*steps.flows, *steps.window_flows]
            series = [one for flow in flows for one in (*flow.rhythm(), *flow.direction())]
            light = (steps.brightness + _NOISE_FLOOR).log()
            change = (50 * (light[:, -STEP_FRAMES:] - light[:, -STEP_FRAMES - 1 : -1])).asinh()
            return torch.cat(
                [torch.stack(series, 2).mean(1), *steps.window, light[:, -1:], steps.gain[:, 0, 0].log(), change], 1
            )


class StepCorrelations(StepEncoder):
    """Correlates each pair of the flow's measures over small cells of the frame."""

    width = len(PAIRS)
    weight = 0.7

    def __call__(self, steps: Steps) -> Tensor:
        def cells(maps: Tensor) -> Tensor:
            return functional.avg_pool2d(maps.mean(1, keepdim=True), maps.shape[-1] // _GRID).flatten(1)

        with in_float32(steps.grey):
            measures = torch.stack([measure for flow in steps.flows for measure in flow.rhythm(cells)], 1)
            weights = cells(steps.flows[-1].activity).sqrt().sqrt()[:, None]
            return weighted_correlations(measures, weights).flatten(1)[:, PAIRS]


class StepDifferences(StepEncoder):
    """Shows an image network the step's three differences, in the whole frame or in the window of motion."""

    def __init__(self, backbone: ResNet18, in_window: bool) -> None:
        self._backbone = backbone
        self._in_window = in_window
        self.width = backbone.late_widths[0] + sum(backbone.late_widths)

    def __call__(self, steps: Steps) -> Tensor:
        with in_float32(steps.grey):
            if self._in_window:
                images = motion.crop_window(steps.differences, *steps.window, _WINDOW_SIDE)
            else:
                images = motion.resize_to(steps.differences, *_size_of(steps.grey, _DIFFERENCE_PIXELS, 8))
        maps = [one.float() for one in self._backbone.late_maps(2.5 * (8 * images[:, None]).tanh())]
        with in_float32(images):
            change = images.abs().mean(1, keepdim=True)
            pooled = [weighted_mean(one, motion.resize_to(change, *one.shape[2:4]).square() + 1e-7) for one in maps]
            return torch.cat([maps[0].mean((2, 3)), *pooled], 2)[:, 0]


class StepAppearance(StepEncoder):
    """Gives an image network's summary of the step's middle frame, and the maximum over its patches."""

    weight = 0.5
    skips_odd_steps = True  # it costs the most, and what it sees changes the slowest

    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone
        self.width = backbone.summary_width + backbone.patch_width

    def __call__(self, steps: Steps) -> Tensor:
        backbone = self._backbone
        side = backbone.fixed_side
        with in_float32(steps.grey):
            size = _size_of(steps.grey, _SCENE_PIXELS, backbone.side_multiple)
            # Other libraries' tokens do not say which shape of grid they form.
            size = size if isinstance(backbone, Dinov2 | ResNet18) else [side or max(size)] * 2
            pictures = backbone.normalise(motion.resize_to(steps.picture, *size)[:, None])
        summary, patches = backbone(pictures)
        return torch.cat([summary, patches.amax((2, 3))], 2)[:, 0].float()
