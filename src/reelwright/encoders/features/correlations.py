"""Measures which qualities of motion occur together in a clip, as Guo, Ishwar and Konrad's descriptor (2010) does."""

import torch
from torch import Tensor
from torch.nn import functional

from reelwright.encoders.features.base import Block, Encoder, Series, in_float32
from reelwright.encoders.features.clip import ClipAnalysis
from reelwright.encoders.features.flow import RHYTHM_WIDTH

_GRID = 8
_CELL_STEPS = 4
_VARIANCE_FLOOR = 0.005
"""A measure that hardly varies, as in a still clip, correlates with nothing."""
PAIRS = [row * RHYTHM_WIDTH + column for row in range(RHYTHM_WIDTH) for column in range(row, RHYTHM_WIDTH)]


class Correlations(Encoder):
    """Takes the flow's rhythm in small cells of space and time, and correlates each pair of its measures over them.

    A mean cannot tell fast, jerky limbs on a slow body from all of it at a middling pace. The clip is one step.
    """

    # The networks' blocks are many and err alike, and would otherwise outvote this one.
    blocks = (Block("pairs", len(PAIRS), ("mean",), measured=True, prior=3.0),)

    def __call__(self, clip: ClipAnalysis) -> Series:
        with in_float32(clip.frames):
            cells = torch.stack([measure for flow in clip.flows for measure in flow.rhythm(_cells)], 1)
            # The fourth root lets faint motion count beside the strongest.
            weights = _cells(clip.flows[-1].activity).sqrt().sqrt()[:, None]
            return {"pairs": weighted_correlations(cells, weights).flatten(1)[:, None, PAIRS]}


def _cells(maps: Tensor) -> Tensor:
    """Averages maps (B, steps, S, S) over cells, which overlap by half in time. Returns (B, cells)."""
    coarse = functional.avg_pool2d(maps, maps.shape[-1] // _GRID).flatten(2)[:, None]
    return functional.avg_pool2d(coarse, (min(_CELL_STEPS, maps.shape[1]), 1), (_CELL_STEPS // 2, 1)).flatten(1)


def weighted_correlations(values: Tensor, weights: Tensor) -> Tensor:
    """Returns (B, F, F) for values (B, F, N), whose N observations have the weights (B, 1, N)."""
    weights = weights / weights.sum(2, keepdim=True)
    centred = values - (values * weights).sum(2, keepdim=True)
    standard = centred / ((centred.square() * weights).sum(2, keepdim=True) + _VARIANCE_FLOOR).sqrt()
    return (standard * weights) @ standard.transpose(1, 2)
