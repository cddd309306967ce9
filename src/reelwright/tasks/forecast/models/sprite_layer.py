"""Carries sprites along predicted paths, blurred along each axis as far as the path is uncertain."""

import torch
from torch import Tensor, nn

from reelwright.tasks.forecast.models.base import full_precision, unlearnt, zero_init_output
from reelwright.tasks.forecast.models.paths import HINT_WIDTH, PathPredictor
from reelwright.tasks.forecast.models.sprites import MAX_STEP, find_sprites
from reelwright.tasks.forecast.models.tracking import CELL, Tracks, median

_EVIDENCE = 5
_MAX_MISMATCH = 2
_LOG_SIGMAS = (-1.6, 2.5)
_EPSILON = 1e-3


class SpriteLayer(nn.Module):
    def __init__(self, frames: int, horizon: int, width: int = 96) -> None:
        super().__init__()
        self.paths = PathPredictor(frames - 1, horizon, width, 1)
        self.trust = zero_init_output(nn.Linear(_EVIDENCE, 1 + HINT_WIDTH))
        self.cover = nn.Parameter(torch.zeros(()))

    def forward(self, foreground: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the sprites' future (B, horizon, C, H, W), and what they explain of the last frame (B, 1, H, W)."""
        height, width = foreground.shape[3:]
        with unlearnt(foreground):
            looks, tracks, evidence = _describe(foreground)
            to_edges = (foreground.new_tensor([width, height]) / (2 * CELL)).view(1, 2, 1, 1).expand(2, 2, 2, 1)
        with full_precision(foreground):
            logit, hints = self.trust(evidence).split([1, HINT_WIDTH], 2)
            # It starts by trusting a sprite that fits every frame and never jumps.
            trust = (4 * logit + 4 - 12 * evidence[..., :1] - 8 * evidence[..., 1:2]).sigmoid()
            steps, blurs = self.paths(tracks, to_edges, hints[:, :, None])
            places = steps.cumsum(2)
            sigmas = (0.3 * (blurs.transpose(2, 3) + 1)).clamp(*_LOG_SIGMAS).exp()
            across, down = (_shift(places[..., axis], sigmas[..., axis], n) for axis, n in enumerate((width, height)))
            trusted = looks * trust[..., None, None]
            one, other = (down @ (trusted[:, :, None] @ across.mT)).unbind(1)
            # Where they meet, one hides the other.
            cover = (1 + self.cover) / (2 * (looks.abs().amax((1, 2, 3, 4), keepdim=True) + _EPSILON))
            future = one + other - cover * (one * other.abs() + one.abs() * other)
        return future, trusted.detach().abs().mean(2).sum(1, keepdim=True)


def _describe(foreground: Tensor) -> tuple[Tensor, Tracks, Tensor]:
    """Returns each sprite's look (B, 2, C, H, W), its track, and the evidence that it is one (B, 2, 5)."""
    steps, aligned = find_sprites(foreground)
    looks = median(aligned.flatten(0, 1)).unflatten(0, (-1, 2))
    mass = looks.abs().mean(3)
    total, energy = (part.sum((3, 4)) + _EPSILON for part in (mass, mass.square()))
    mismatch = (((aligned - looks).abs().mean(3) * mass).sum((3, 4)) / energy).clamp(max=_MAX_MISMATCH)
    jumps = (steps.abs().amax(3) > MAX_STEP).float().mean(2, keepdim=True)
    share = total / (foreground.abs().mean((1, 2)).sum((1, 2))[:, None, None] + _EPSILON)
    evidence = [mismatch.mean(2, keepdim=True), jumps, mismatch[..., -1:], energy / total, share]
    y, x = (torch.arange(side, device=mass.device) + (1 - side) / 2 for side in mass.shape[3:])
    centres = torch.stack([(mass.sum(3) * x).sum(3), (mass.sum(4) * y).sum(3)], 1) / (CELL * total[:, None])
    tracks = Tracks(
        steps.clamp(-2 * CELL, 2 * CELL).permute(0, 2, 3, 1)[..., None],
        mismatch[..., :-1].flip(2).transpose(1, 2)[..., None],
        centres,
    )
    return looks[:, :, 0], tracks, torch.cat(evidence, 2)


def _shift(places: Tensor, sigmas: Tensor, side: int) -> Tensor:
    """Returns the matrices (..., 1, side, side) that shift a line by `places`, with a Gaussian blur."""
    offsets = torch.arange(1 - side, side, device=places.device)
    taps = (-((offsets - places[..., None]) / sigmas[..., None]).square() / 2).clamp(min=-30).softmax(-1)
    return taps.unfold(-1, side, 1).flip(-1).unsqueeze(-3)
