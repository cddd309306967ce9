"""The default forecaster. It measures how things have moved, and adds up layers that each carry on one kind of motion.

One layer follows a smooth optical flow, as weather and a moving camera do. One carries sprites, which may cross. One
stays where it is, as a mix of the past frames and a correction that is drawn freely. A U-Net weighs them in each cell.
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelwright.tasks.forecast.models.base import Forecaster, Shape, full_precision, unlearnt, zero_init_output
from reelwright.tasks.forecast.models.flow_layer import Cascade, LocalChange, carry, count_parts, decompose
from reelwright.tasks.forecast.models.pyramids import enlarge, fill_gaps, smooth
from reelwright.tasks.forecast.models.ranges import forecast_in_range
from reelwright.tasks.forecast.models.splatting import patchify, unpatchify, upsample_2x
from reelwright.tasks.forecast.models.sprite_layer import SpriteLayer
from reelwright.tasks.forecast.models.tracking import CELL, median
from reelwright.tasks.forecast.models.unet import UNet

_FRAMES_TRACKED = 10
_FRAMES_SEEN = 2


class Layered(Forecaster):
    stride = 4 * CELL
    min_width = 8 * CELL  # BatchNorm needs two values, also in a batch of one
    takes_gaps = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.local = None if shape.pictures else LocalChange(shape)
        self.mixer = None if shape.scarce else _Mixer(shape)

    def forward_frames(self, past: Tensor, *teacher: Tensor | None) -> Tensor:
        past = past.expand(-1, max(2, past.shape[1]), -1, -1, -1).contiguous()
        if self.shape.pictures:
            return forecast_in_range(partial(self._forecast, torch.ones_like(past)), past, self.shape)
        return forecast_in_range(partial(self._forecast, (~past.isnan()).float()), fill_gaps(past), self.shape)

    def _forecast(self, known: Tensor, past: Tensor) -> Tensor:
        with unlearnt(past):
            cascade = decompose(past, known, self.shape)
        flowing, offsets, rest = self.mixer(past, cascade) if self.mixer else (cascade.parts[:, :1], cascade.offsets, 0)
        if self.local:
            flowing = flowing + self.local(cascade.parts)
        with full_precision(past):
            return carry(flowing, offsets) + rest


class _Mixer(nn.Module):
    def __init__(
        self, shape: Shape, widths: tuple[int, ...] = (48, 64, 96), depths: tuple[int, ...] = (0, 1, 1)
    ) -> None:
        super().__init__()
        frames = max(2, shape.context)
        parts = count_parts(shape)
        self._horizon = shape.horizon
        # A picture starts as its background and a field as all flowing, which is nearer to what each does.
        self._stays = float(shape.pictures)
        self.sprites = SpriteLayer(min(frames, _FRAMES_TRACKED), shape.horizon) if shape.small_frames else None
        in_chs = CELL**2 * shape.channels * (_FRAMES_SEEN + 1) + frames + 2 * parts + 6 + int(shape.small_frames)
        self.unet = UNet(in_chs, widths, depths)
        self.staying = zero_init_output(nn.Linear(widths[0], 1))
        self.weights, self.nudge, self.mix, self.draw = (
            zero_init_output(nn.Linear(widths[0], count * shape.horizon))
            for count in (parts, 2, frames + 1, 4 * shape.channels)
        )

    def forward(self, past: Tensor, cascade: Cascade) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the frames that are to flow, their offsets, and the sum of the other layers."""
        height = past.shape[3]
        with unlearnt(past):
            background = _background(past[:, -_FRAMES_TRACKED:])
            layers = torch.cat([past - background, background], 1)
            moving = layers[:, -2].abs().mean(1, keepdim=True)
            changes = [(past[:, :-1] - past[:, -1:]).abs().mean(2), moving]
        sprites: Tensor | int = 0
        if self.sprites:
            sprites, explained = self.sprites(layers[:, :-1][:, -_FRAMES_TRACKED:])
            changes.append((moving - explained).relu())
        seen = functional.pixel_unshuffle(layers[:, -_FRAMES_SEEN - 1 :].flatten(1, 2), CELL)
        maps = torch.cat([seen, functional.avg_pool2d(torch.cat(changes, 1), CELL), cascade.maps], 1)
        cells = self.unet(maps).permute(0, 2, 3, 1).flatten(1, 2)
        heads = (self.weights, self.nudge, self.mix, self.draw)
        weights, nudge, mix, drawn = (head(cells).float().unflatten(2, (self._horizon, -1)) for head in heads)
        staying = (0.3 * self.staying(cells).float() + self._stays)[..., None]
        with full_precision(past):
            weights = torch.cat([0.1 * weights[..., :1] + 1 - staying, 0.3 * weights[..., 1:]], 3)
            mix = 0.3 * mix + functional.pad(staying, (mix.shape[3] - 1, 0))
            drawn = upsample_2x(unpatchify(0.1 * drawn.unflatten(3, (-1, 2, 2)), height // 2))
            nudge = 0.5 * nudge.cumsum(2).permute(0, 2, 3, 1).unflatten(3, (height // CELL, -1))
            return _weigh(weights, cascade.parts), cascade.offsets + nudge, _weigh(mix, layers) + drawn + sprites


def _weigh(weights: Tensor, frames: Tensor) -> Tensor:
    """Mixes frames (B, N, C, H, W) by each cell's weights (B, cells, horizon, N)."""
    patches = patchify(frames, CELL)
    return unpatchify((weights @ patches.flatten(3)).unflatten(3, patches.shape[3:]), frames.shape[3])


def _background(past: Tensor) -> Tensor:
    """Takes the median over time. Where something has lingered, it takes the extreme that is like its surroundings."""
    background = median(past)
    surroundings = enlarge(smooth(functional.avg_pool2d(background[:, 0], 8)), 8, past)[:, None]
    for extreme in (past.amin(1, keepdim=True), past.amax(1, keepdim=True)):
        before, after = ((one - surroundings).abs().sum(2, keepdim=True) for one in (background, extreme))
        background = torch.where(2 * after < before, extreme, background)
    return background
