"""Exports a forecaster as ONNX, in the data's own units."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from reelwright.config.input_size import require_input_fits
from reelwright.data.packs.recordings import Frames
from reelwright.io.progress import warn
from reelwright.runtime.onnx import CHECKED_BATCHES, OnnxExport
from reelwright.tasks.forecast.inference import without_unseen
from reelwright.tasks.forecast.stream import ForecastStream
from reelwright.tasks.forecast.units import as_type

if TYPE_CHECKING:
    from reelwright.tasks.forecast.model import ForecastModel

_TOLERANCE = 0.002
"""The largest mean difference, as a share of the range. Single pixels may differ more, as rounding can tip a match."""


class WindowGraph(nn.Module):
    """Maps (B, context, H, W, C) to (B, horizon, H, W, C), in uint8 for pictures and otherwise in float32."""

    def __init__(self, model: ForecastModel) -> None:
        super().__init__()
        units = model.spec.units
        self._pictures = model.spec.pictures
        self.rollout = model.rollout
        self.mean = nn.Buffer(torch.tensor(units.mean))
        self.deviation = nn.Buffer(torch.tensor(units.deviation))
        floors = torch.from_numpy(units.floors)
        self.floor = nn.Buffer(floors.nan_to_num(neginf=0))
        self.origin = nn.Buffer(self.mean * floors.isinf())

    def forward(self, frames: Tensor) -> Tensor:
        past = ((frames.float() - self.mean) / self.deviation).permute(0, 1, 4, 2, 3)
        future = self.rollout(past)
        if self._pictures:
            return (future.permute(0, 1, 3, 4, 2) * self.deviation + self.mean).round().to(torch.uint8)
        future = without_unseen(future, past).permute(0, 1, 3, 4, 2)
        # Counted from a floor, so that rounding cannot take a value below 0.
        return (future - self.floor) * self.deviation + self.origin


class StreamGraph(nn.Module):
    """Takes one frame (B, 1, H, W, C) and the state, which starts as zeros and holds a started flag and the past."""

    def __init__(self, window: WindowGraph, context: int) -> None:
        super().__init__()
        self.window = window  # torch.export takes the name `graph` for itself
        self._context = context

    def forward(self, frame: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        latest = frame.float()
        begun = state[:, :1]
        past = state[:, 1:].unflatten(1, (self._context, *frame.shape[2:]))
        past = torch.cat([torch.where(begun[..., None, None, None] > 0, past, latest), latest], 1)[:, 1:]
        return self.window(past), torch.cat([torch.ones_like(begun), past.flatten(1)], 1)


def describe_export(model: ForecastModel, stateful: bool, size: tuple[int, int] | None) -> OnnxExport:
    _warn_of_lost_precision(model)
    trained = model.spec
    size = size or trained.usual_size
    spec = replace(trained, size=size, pack=replace(trained.pack, region=None))
    require_input_fits(spec.steps, size, "--horizon or --size", spec.channels, max(CHECKED_BATCHES))
    model = model.with_preprocessing(spec)
    state_size = 1 + spec.context * math.prod(size) * spec.channels
    inputs = {"frames": torch.from_numpy(_examples(model, 2, 1 if stateful else spec.context))}
    if stateful:
        inputs["state"] = torch.zeros(2, state_size)
    metadata = {name: getattr(spec, name) for name in ("context", "horizon", "size", "channels", "fps", "stride")}
    metadata |= {"task": "forecast", "region": trained.pack.region, "state_size": state_size if stateful else None}

    def compare(expected: Frames, actual: Frames) -> tuple[float, bool]:
        span = np.subtract(spec.units.high, spec.units.low)
        difference = float((np.abs(expected.astype(float) - actual) / span).mean())
        return difference, difference <= _TOLERANCE

    return OnnxExport(
        module=StreamGraph(WindowGraph(model), spec.context) if stateful else WindowGraph(model),
        inputs=inputs,
        outputs=["future", "next_state"] if stateful else ["future"],
        metadata=metadata | {"resize": "stretch" if trained.size else None},
        cases=partial(_stream_cases if stateful else _window_cases, model),
        compare=compare,
        unit="of the range",
        rewrite=False,  # matching patterns among drift's thousands of small operations would take a third of the time
    )


def _window_cases(model: ForecastModel, batch: int) -> Iterator[tuple[dict[str, Frames], Frames]]:
    units = model.spec.units
    frames = _examples(model, batch, model.spec.context)
    future = model.forecast_batch(model.name, units.normalise(frames))
    yield {"frames": frames}, as_type(units.denormalise(future), frames.dtype)


def _stream_cases(model: ForecastModel, batch: int) -> Iterator[tuple[dict[str, Frames], Frames]]:
    streams = [ForecastStream(model, None) for _ in range(batch)]
    for frames in _examples(model, batch, model.spec.context + 1).swapaxes(0, 1):
        futures = [stream.step(frame).frames for stream, frame in zip(streams, frames, strict=True)]
        yield {"frames": frames[:, None]}, np.stack(futures)


def _warn_of_lost_precision(model: ForecastModel) -> None:
    """Warn if float32 rounds the data coarsely. The export's check cannot see this, as both sides get float32."""
    units = model.spec.units
    shares = np.abs(units.mean) * np.finfo(np.float32).eps / units.deviation
    if shares.max() > _TOLERANCE:
        channel = int(shares.argmax())
        warn(
            f"the export takes float32, which rounds channel {channel}, near {units.mean[channel]:.4g}, by up to "
            f"{shares[channel]:.2g} of its deviation. Subtract that offset from the data, and train again."
        )


def _examples(model: ForecastModel, batch: int, steps: int) -> Frames:
    """Return smooth patterns that move, as (batch, steps, H, W, C) in the data's units."""
    spec = model.spec
    height, width = spec.scaled_size(spec.usual_size)
    generator = torch.Generator().manual_seed(batch)
    coarse = torch.rand(batch, spec.channels, 2 + height // 6, 2 + (width + steps) // 6, generator=generator)
    wide = functional.interpolate(coarse, (height, width + steps), mode="bilinear", align_corners=True)
    shares = torch.stack([wide[..., step : step + width] for step in range(steps)], 1).movedim(2, -1).numpy()
    values = np.array(spec.units.low) + shares * np.subtract(spec.units.high, spec.units.low)
    return np.ascontiguousarray(as_type(values, np.dtype(np.uint8 if spec.pictures else np.float32)))
