"""Makes the forecasts that need no training, which every score stands beside."""

import torch
from torch import Tensor

from reelwright.tasks.forecast.input_spec import MIN_SIDE_WITH_MOTION, WindowSpec
from reelwright.tasks.forecast.models.advection import FLOW_FRAMES, bridge_outages, departures, estimate_flow, warp
from reelwright.tasks.forecast.models.pyramids import fill_gaps
from reelwright.tasks.forecast.models.ranges import compress, heavy_channels

BASELINES = {"repeat_last": "Repeat last", "optical_flow": "Optical flow"}


def baseline_forecasts(past: Tensor, spec: WindowSpec) -> tuple[Tensor, Tensor]:
    """Return the last frame as it is, and moved along its optical flow. Its gaps are interpolated."""
    filled = fill_gaps(past)
    last = filled[:, -1:]
    if min(past.shape[3:]) < MIN_SIDE_WITH_MOTION or past.shape[1] < 2:
        return last, last
    seen = filled[:, -FLOW_FRAMES:]
    if any(heavy := spec.units.heavy_tails):
        seen = torch.where(heavy_channels(heavy, seen), compress(seen), seen)
    known = (~past.isnan()).float()
    offsets = departures(estimate_flow(seen.mean(2), known.amax(2)), max(spec.horizon, FLOW_FRAMES - 1))
    start = last[:, 0] if known.all() else bridge_outages(filled, known, offsets)
    return last, torch.stack([warp(start, offsets[:, step]) for step in range(spec.horizon)], 1)
