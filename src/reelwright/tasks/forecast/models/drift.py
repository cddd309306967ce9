"""A forecaster that tracks each cell of the frame, learns where it goes next, and carries it there.

A future frame is the sum of three parts: the last frame's foreground, carried cell by cell along predicted paths and
blurred as far as they are uncertain; a mix of the past frames at each cell; and a correction that is drawn freely.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelwright.tasks.forecast.models.base import Forecaster, Shape, full_precision, unlearnt, zero_init_output
from reelwright.tasks.forecast.models.paths import FAR_CELLS, HINT_WIDTH, PathPredictor
from reelwright.tasks.forecast.models.ranges import forecast_in_range
from reelwright.tasks.forecast.models.splatting import patchify, splat, unpatchify, upsample_2x
from reelwright.tasks.forecast.models.tracking import CELL, cell_centres, median, track_cells
from reelwright.tasks.forecast.models.unet import UNet

_FRAMES_TRACKED = 10
_FRAMES_SEEN = 2
_INITIAL_BLURS = (0.0, -0.7, -1.5)
"""The logits of the shares that are drawn at full, half and quarter resolution."""


class Drift(Forecaster):
    stride = 4 * CELL
    min_width = 8 * CELL  # BatchNorm needs two values, also in a batch of one

    def __init__(
        self, shape: Shape, widths: tuple[int, ...] = (48, 64, 96), depths: tuple[int, ...] = (0, 1, 1), paths: int = 96
    ) -> None:
        super().__init__(shape)
        frames = max(2, shape.context)
        horizon = shape.horizon
        tracked = min(frames, _FRAMES_TRACKED) - 1
        in_chs = CELL**2 * shape.channels * (_FRAMES_SEEN + 1) + 3 * tracked + 6 + frames
        self.unet = UNet(in_chs, widths, depths)
        self.hints = nn.Linear(widths[0], 2 * HINT_WIDTH)
        self.paths = PathPredictor(tracked, horizon, paths, len(_INITIAL_BLURS))
        sizes = (2 * horizon, len(_INITIAL_BLURS) * horizon, (frames + 1) * horizon, 4 * shape.channels * horizon, 1)
        self.nudge, self.blur, self.mix, self.draw, self.ground = (
            zero_init_output(nn.Linear(widths[0], n)) for n in sizes
        )

    def forward_frames(self, past: Tensor, *teacher: Tensor | None) -> Tensor:
        return forecast_in_range(self._forecast, past, self.shape)

    def _forecast(self, past: Tensor) -> Tensor:
        past = past.expand(-1, max(2, past.shape[1]), -1, -1, -1).contiguous()
        with unlearnt(past):
            background = median(past[:, -_FRAMES_TRACKED:])
            layers = torch.cat([past - background, background], 1)
            moving = layers[:, -2].abs().mean(1, keepdim=True)
            tracks = track_cells(past[:, -_FRAMES_TRACKED:].mean(2), moving)
            to_edges = self._distance_to_edges(tracks.to_centre)
            changes = torch.cat([(past[:, :-1] - past[:, -1:]).abs().mean(2), moving], 1)
            maps = [
                functional.pixel_unshuffle(layers[:, -_FRAMES_SEEN - 1 :].flatten(1, 2), CELL),
                functional.avg_pool2d(changes, CELL),
                tracks.steps.flatten(1, 2) / 4,
                tracks.mismatch,
                tracks.to_centre,
                (to_edges.flatten(0, 1).clamp(max=FAR_CELLS) / 8).expand(past.shape[0], -1, -1, -1),
            ]
        cells = self.unet(torch.cat(maps, 1)).permute(0, 2, 3, 1).flatten(1, 2)
        future_steps, blurs = self.paths(tracks, to_edges, self.hints(cells).unflatten(2, (2, HINT_WIDTH)))
        heads = (self.nudge, self.blur, self.mix, self.draw)
        nudge, blur, mix, residual = (head(cells).float().unflatten(2, (self.shape.horizon, -1)) for head in heads)
        ground = self.ground(cells).float()
        with full_precision(past):
            blurs = (2 * blur + 0.6 * blurs.sum(2).view_as(blur) + blur.new_tensor(_INITIAL_BLURS)).sigmoid()
            patches = patchify(layers, CELL)
            # With `ground` at -1 the background travels too, as it must under a moving camera.
            carried = patches[:, :, -2] - ground[..., None, None] * patches[:, :, -1]
            mix = 0.3 * mix + functional.pad(1 + ground, (mix.shape[3] - 1, 0))[:, :, None]
            staying = unpatchify((mix @ patches.flatten(3)).unflatten(3, patches.shape[3:]), past.shape[3])
            residual = unpatchify(0.1 * residual.unflatten(3, (-1, 2, 2)), past.shape[3] // 2)
            return _splat_pyramid(carried, (future_steps + 0.1 * nudge).cumsum(2), blurs, residual) + staying

    def _distance_to_edges(self, like: Tensor) -> Tensor:
        """Returns (2, 2, h, w): how many cells lie before and after each one, along x and y."""
        height, width = like.shape[2:]
        centres = cell_centres(height, width, like)
        to_edges = torch.stack([centres, like.new_tensor([width, height])[:, None, None] - centres])
        return torch.full_like(to_edges, 4 * FAR_CELLS) if self.shape.cropped else to_edges


def _splat_pyramid(patches: Tensor, paths: Tensor, blurs: Tensor, residual: Tensor) -> Tensor:
    """Draws the patches along their paths at three resolutions, and adds `residual` at half resolution."""
    height, width = residual.shape[-2] * 2, residual.shape[-1] * 2
    corners = paths + (CELL * (cell_centres(height // CELL, width // CELL, paths) - 0.5)).flatten(1).T[:, None]
    halves = patches[..., 0::2, :] + patches[..., 1::2, :]
    halves = (halves[..., 0::2] + halves[..., 1::2]) / 4
    full, half, quarter = (
        splat(pieces, corners / 2**level, blurs[..., level], (height >> level, width >> level))
        for level, pieces in enumerate((patches, halves, halves.mean((3, 4), keepdim=True)))
    )
    return full + upsample_2x(half + residual + upsample_2x(quarter))
