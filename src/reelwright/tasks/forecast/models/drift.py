"""The default forecaster. It measures how things have moved, learns where they go next, and carries them there.

A future frame is the sum of three parts: the last frame's foreground, carried cell by cell along predicted paths and
blurred as far as they are uncertain; a mix of the past frames at each cell; and a correction that is drawn freely.
"""

import itertools
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelwright.tasks.forecast.models.base import Forecaster, Shape, zero_init_output
from reelwright.tasks.forecast.models.splatting import patchify, splat, unpatchify, upsample_2x
from reelwright.tasks.forecast.models.tracking import CELL, Tracks, cell_centres, track_cells

_FRAMES_TRACKED = 10
_FRAMES_SEEN = 2
_INITIAL_BLURS = (0.0, -0.7, -1.5)
"""The logits of the shares that are drawn at full, half and quarter resolution."""
_FAR_CELLS = 12
_CONTEXT_WIDTH = 16
_CLIPPED_SHARE = 0.9
_TYPICAL_STDS = 4
_MAX_GROWTH = 2
_MAX_STDS = 12
"""Bounds a normalised map. The blocks are quadratic, so a rare event would otherwise grow without limit."""


def _clamp_outliers(maps: Tensor) -> Tensor:
    return functional.hardtanh(maps, -_MAX_STDS, _MAX_STDS)


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(width)
        self.out = nn.Conv2d(width, width, 1)
        self.gate, self.value = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        nn.init.zeros_(self.out.weight)

    def forward(self, maps: Tensor) -> Tensor:
        normed = _clamp_outliers(self.norm(maps))
        return maps + self.out(functional.silu(self.gate(normed)) * self.value(normed))


class _UNet(nn.Module):
    def __init__(self, in_chs: int, widths: tuple[int, ...], depths: tuple[int, ...]) -> None:
        super().__init__()
        pairs = list(itertools.pairwise(widths))
        self.stem = nn.Sequential(nn.BatchNorm2d(in_chs, eps=1e-3), nn.Conv2d(in_chs, widths[0], 1))
        self.before = nn.ModuleList(
            nn.Sequential(*(_Block(width) for _ in range(depth))) for width, depth in zip(widths, depths, strict=True)
        )
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in pairs)
        self.up = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairs)
        self.after = nn.ModuleList(_Block(fine) for fine, _ in pairs)
        self.norm = nn.BatchNorm2d(widths[0])

    def forward(self, maps: Tensor) -> Tensor:
        levels = [self.before[0](self.stem(maps.contiguous(memory_format=torch.channels_last)))]
        for down, blocks in zip(self.down, self.before[1:], strict=True):
            levels.append(blocks(down(levels[-1])))
        maps = levels.pop()
        for up, block in zip(self.up[::-1], self.after[::-1], strict=True):
            maps = block(levels.pop() + functional.interpolate(up(maps), scale_factor=2.0))
        return _clamp_outliers(self.norm(maps))


class _PathPredictor(nn.Module):
    """Continues a cell's track. Both axes and both directions share the weights, so one sample counts four times."""

    def __init__(self, tracked: int, horizon: int, width: int) -> None:
        super().__init__()
        self.track = nn.Linear(4 * tracked + 5, width)
        self.hints = nn.Linear(_CONTEXT_WIDTH, width, bias=False)
        self.blocks = nn.ModuleList(nn.Linear(width, 2 * width) for _ in range(3))
        self._sizes = [horizon, horizon, 1, horizon * len(_INITIAL_BLURS)]
        self.head = zero_init_output(nn.Linear(width, sum(self._sizes)))
        nn.init.zeros_(self.hints.weight)

    def forward(self, tracks: Tracks, to_edges: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each future step (B, cells, horizon, 2), and a term of its blurs' logits (B, cells, 3 * horizon)."""
        steps = tracks.steps.flatten(3).permute(0, 3, 2, 1).contiguous()
        mismatch = tracks.mismatch.flatten(2).transpose(1, 2)[:, :, None].expand_as(steps)
        to_centre = tracks.to_centre.flatten(2).transpose(1, 2)[..., None]
        forwards = steps[..., :1] >= 0
        sign = forwards * 2.0 - 1
        behind, ahead = to_edges.flatten(2).permute(2, 1, 0).chunk(2, -1)
        behind, ahead = (side.clamp(max=_FAR_CELLS) for side in (behind + to_centre, ahead - to_centre))
        behind, ahead = torch.where(forwards, behind, ahead), torch.where(forwards, ahead, behind)
        speed = _typical_speed(steps.abs(), mismatch)
        steps = steps * sign
        history = [steps / 2, steps.abs() - speed, steps.cumsum(3) / 8, mismatch * 2]
        state = [speed - 2, (ahead - 7) / 2, (behind - 7) / 2, to_centre * sign / 2, ahead / (speed + 1) - 2.5]

        hidden = self.track(torch.cat(history + state, 3)) + self.hints(context)
        for block in self.blocks:
            hidden = hidden + functional.glu(block(hidden))
        share, extra, faster, blurs = self.head(hidden).float().split(self._sizes, 3)
        future_steps = sign * (1.1 * (speed + faster) * (share + 1).tanh() + 0.3 * extra)
        return future_steps.transpose(2, 3), blurs.sum(2)


def _typical_speed(speeds: Tensor, mismatch: Tensor) -> Tensor:
    """Averages speeds over time. Short steps count least, as a step in which something turned round is short."""
    weights = 1 / (mismatch + 0.05).square()
    mean = (speeds * weights).sum(3, keepdim=True) / weights.sum(3, keepdim=True)
    weights = weights / (1 + (speeds - mean).square()) / (1 + (mean - speeds).relu().square())
    return (speeds * weights).sum(3, keepdim=True) / weights.sum(3, keepdim=True)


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
        self.unet = _UNet(in_chs, widths, depths)
        self.hints = nn.Linear(widths[0], 2 * _CONTEXT_WIDTH)
        self.paths = _PathPredictor(tracked, horizon, paths)
        sizes = (2 * horizon, len(_INITIAL_BLURS) * horizon, (frames + 1) * horizon, 4 * shape.channels * horizon, 1)
        self.nudge, self.blur, self.mix, self.draw, self.ground = (
            zero_init_output(nn.Linear(widths[0], n)) for n in sizes
        )

    def forward_frames(self, past: Tensor, *teacher: Tensor | None) -> Tensor:
        if self.shape.pictures:
            frames = self._forecast(past)
            # Where two bright things meet, their sum is more than white. That costs nothing once it is clipped.
            return frames if self.shape.probabilities else torch.lerp(frames, frames.clamp(0, 1), _CLIPPED_SHARE)
        # A field is seen between -1 and 1, however far a storm or a shift takes it from what is usual.
        level = functional.softshrink(past.mean((1, 3, 4), keepdim=True), _TYPICAL_STDS)
        scale = (past - level).abs().amax((1, 3, 4), keepdim=True).clamp(min=_TYPICAL_STDS)
        return self._forecast((past - level) / scale).clamp(-_MAX_GROWTH, _MAX_GROWTH) * scale + level

    def _forecast(self, past: Tensor) -> Tensor:
        past = past.expand(-1, max(2, past.shape[1]), -1, -1, -1).contiguous()
        # An export has neither gradients nor autocast, and is much slower through these contexts.
        exporting = torch.compiler.is_exporting()
        full_precision = nullcontext() if exporting else torch.autocast(past.device.type, enabled=False)
        with nullcontext() if exporting else torch.no_grad(), full_precision:
            background = _median(past[:, -_FRAMES_TRACKED:])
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
                (to_edges.flatten(0, 1).clamp(max=_FAR_CELLS) / 8).expand(past.shape[0], -1, -1, -1),
            ]
        cells = self.unet(torch.cat(maps, 1)).permute(0, 2, 3, 1).flatten(1, 2)
        future_steps, blurs = self.paths(tracks, to_edges, self.hints(cells).unflatten(2, (2, _CONTEXT_WIDTH)))
        heads = (self.nudge, self.blur, self.mix, self.draw)
        nudge, blur, mix, residual = (head(cells).float().unflatten(2, (self.shape.horizon, -1)) for head in heads)
        ground = self.ground(cells).float()
        with full_precision:
            blurs = (2 * blur + 0.6 * blurs.view_as(blur) + blur.new_tensor(_INITIAL_BLURS)).sigmoid()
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
        return torch.full_like(to_edges, 4 * _FAR_CELLS) if self.shape.cropped else to_edges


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


def _median(frames: Tensor) -> Tensor:
    """Takes the median over time. Half a bubble sort is faster than PyTorch's own, and exports."""
    values = list(frames.split(1, 1))
    middle = (len(values) - 1) // 2
    for settled in range(middle + 1):
        for at in range(len(values) - 1, settled, -1):
            values[at - 1], values[at] = values[at - 1].minimum(values[at]), values[at - 1].maximum(values[at])
    return values[middle]
