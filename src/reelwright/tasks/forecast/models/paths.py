"""Predicts where a track leads, from its past steps and its distance to the frame's edges."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelwright.tasks.forecast.models.base import zero_init_output
from reelwright.tasks.forecast.models.tracking import Tracks

FAR_CELLS = 12
HINT_WIDTH = 16


class PathPredictor(nn.Module):
    """Continues a track. Both axes and both directions share the weights, so one sample counts four times."""

    def __init__(self, tracked: int, horizon: int, width: int, blurs: int) -> None:
        super().__init__()
        self.track = nn.Linear(4 * tracked + 5, width)
        self.hints = nn.Linear(HINT_WIDTH, width, bias=False)
        self.blocks = nn.ModuleList(nn.Linear(width, 2 * width) for _ in range(3))
        self._sizes = [horizon, horizon, 1, horizon * blurs]
        self.head = zero_init_output(nn.Linear(width, sum(self._sizes)))
        nn.init.zeros_(self.hints.weight)

    def forward(self, tracks: Tracks, to_edges: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each future step (B, tracks, horizon, 2), and each axis's blurs (B, tracks, 2, horizon * blurs)."""
        steps = tracks.steps.flatten(3).permute(0, 3, 2, 1).contiguous()
        mismatch = tracks.mismatch.flatten(2).transpose(1, 2)[:, :, None].expand_as(steps)
        to_centre = tracks.to_centre.flatten(2).transpose(1, 2)[..., None]
        forwards = steps[..., :1] >= 0
        sign = forwards * 2.0 - 1
        behind, ahead = to_edges.flatten(2).permute(2, 1, 0).chunk(2, -1)
        behind, ahead = (side.clamp(max=FAR_CELLS) for side in (behind + to_centre, ahead - to_centre))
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
        return future_steps.transpose(2, 3), blurs


def _typical_speed(speeds: Tensor, mismatch: Tensor) -> Tensor:
    """Averages speeds over time. Short steps count least, as a step in which something turned round is short."""
    weights = 1 / (mismatch + 0.05).square()
    mean = (speeds * weights).sum(3, keepdim=True) / weights.sum(3, keepdim=True)
    weights = weights / (1 + (speeds - mean).square()) / (1 + (mean - speeds).relu().square())
    return (speeds * weights).sum(3, keepdim=True) / weights.sum(3, keepdim=True)
