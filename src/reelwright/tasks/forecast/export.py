"""A forecaster as ONNX, in the data's own units. Nothing is written that disagrees with the original."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from reelwright.config.input_size import require_input_fits
from reelwright.data.packs.recordings import Frames
from reelwright.io.errors import ReelwrightError
from reelwright.io.outputs import OutputFile
from reelwright.io.progress import say, warn
from reelwright.runtime.hardware import Hardware
from reelwright.runtime.onnx import CHECKED_BATCHES, running, traced
from reelwright.tasks.forecast.stream import ForecastStream
from reelwright.tasks.forecast.trained import TrainedForecaster
from reelwright.tasks.forecast.units import as_type

_TOLERANCE = 0.002
"""Of the mean difference, as a share of the range. Single pixels may differ more, as rounding can tip a match."""


class Whole(nn.Module):
    """From (B, context, H, W, C) to (B, horizon, H, W, C): uint8 for pictures, and otherwise float32."""

    def __init__(self, model: TrainedForecaster) -> None:
        super().__init__()
        units, self._pictures = model.reading.units, model.reading.pictures
        self.rollout, self.mean, self.deviation = (
            model.rollout,
            nn.Buffer(torch.tensor(units.mean)),
            nn.Buffer(torch.tensor(units.deviation)),
        )

    def forward(self, frames: Tensor) -> Tensor:
        past = ((frames.float() - self.mean) / self.deviation).permute(0, 1, 4, 2, 3)
        future = self.rollout(past).permute(0, 1, 3, 4, 2) * self.deviation + self.mean
        return future.round().to(torch.uint8) if self._pictures else future


class Step(nn.Module):
    """Takes one frame (B, 1, H, W, C) and the state, which starts as zeros: a mark that it has begun, and the past."""

    def __init__(self, whole: Whole, context: int) -> None:
        super().__init__()
        self.whole, self._context = whole, context

    def forward(self, frame: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        latest, begun = frame.float(), state[:, :1]
        past = state[:, 1:].unflatten(1, (self._context, *frame.shape[2:]))
        past = torch.cat([torch.where(begun[..., None, None, None] > 0, past, latest), latest], 1)[:, 1:]
        return self.whole(past), torch.cat([torch.ones_like(begun), past.flatten(1)], 1)


def export(model: TrainedForecaster, target: OutputFile, stateful: bool, size: tuple[int, int] | None) -> float:
    """Gives the mean difference that the check found, as a share of the range."""
    say(f"Exporting {model.name}, which can take a minute.")
    _tell_lost_precision(model)
    size = size or model.reading.usual_size
    reading = replace(model.reading, size=size, pack=replace(model.reading.pack, region=None))
    require_input_fits(reading.steps, size, "--horizon or --size", reading.channels, max(CHECKED_BATCHES))
    state_size = 1 + reading.context * math.prod(size) * reading.channels
    metadata = {name: getattr(reading, name) for name in ("context", "horizon", "size", "channels", "fps", "stride")}
    metadata |= {
        "task": "forecast",
        "region": model.reading.pack.region,
        "state_size": state_size if stateful else None,
    }
    metadata["resize"] = "stretch" if model.reading.size else None
    try:
        on_cpu = replace(model, network=model.network.cpu(), reading=reading, hardware=Hardware("cpu", "fp32", 0))
        inputs = {"frames": torch.from_numpy(_examples(on_cpu, 2, 1 if stateful else reading.context))}
        inputs |= {"state": torch.zeros(2, state_size)} if stateful else {}
        form = Step(Whole(on_cpu), reading.context) if stateful else Whole(on_cpu)
        axes: list[dict[int, Any]] = [{0: torch.export.Dim("batch")}] * len(inputs)
        outputs = ["future", "next_state"][: len(inputs)]
        # Matching patterns among drift's thousands of small operations would take a third of the time.
        content = traced(model.name, form.eval(), inputs, outputs, axes, metadata, rewrite=False)
        with running(model.name, content) as session:
            span = np.subtract(reading.units.high, reading.units.low)
            pairs = (pair for batch in CHECKED_BATCHES for pair in _both_answers(on_cpu, session, batch, stateful))
            difference = float(np.max([(np.abs(ours.astype(float) - theirs) / span).mean() for ours, theirs in pairs]))
    finally:
        model.network.to(model.hardware.device)
    if not difference <= _TOLERANCE:
        raise ReelwrightError(
            f"{model.name}: its export disagrees with it in ONNX Runtime, by {difference:.2g} of the range, so nothing "
            "was written. A module must not be random in eval mode, or branch on its input."
        )
    with target.writing() as partial:
        partial.write_bytes(content)
    return difference


def _tell_lost_precision(model: TrainedForecaster) -> None:
    """The check cannot see this, as it gives both sides float32."""
    units = model.reading.units
    shares = np.abs(units.mean) * np.finfo(np.float32).eps / units.deviation
    if shares.max() > _TOLERANCE:
        channel = int(shares.argmax())
        warn(
            f"the export takes float32, which rounds channel {channel}, near {units.mean[channel]:.4g}, by up to "
            f"{shares[channel]:.2g} of its deviation. Subtract that offset from the data, and train again."
        )


def _examples(model: TrainedForecaster, batch: int, steps: int) -> Frames:
    """Smooth patterns that travel."""
    reading, (height, width) = model.reading, model.reading.scaled_size(model.reading.usual_size)
    coarse = torch.rand(
        batch,
        reading.channels,
        2 + height // 6,
        2 + (width + steps) // 6,
        generator=torch.Generator().manual_seed(batch),
    )
    wide = functional.interpolate(coarse, (height, width + steps), mode="bilinear", align_corners=True)
    shares = torch.stack([wide[..., step : step + width] for step in range(steps)], 1).movedim(2, -1).numpy()
    values = np.array(reading.units.low) + shares * np.subtract(reading.units.high, reading.units.low)
    return np.ascontiguousarray(as_type(values, np.dtype(np.uint8 if reading.pictures else np.float32)))


def _both_answers(
    model: TrainedForecaster, session: Any, batch: int, stateful: bool
) -> Iterator[tuple[Frames, Frames]]:
    """The original's, by the code that predicts and streams, and the export's."""
    reading = model.reading
    if not stateful:
        frames = _examples(model, batch, reading.context)
        future = reading.units.restored(model.future_of(model.name, reading.units.normalised(frames)))
        yield as_type(future, frames.dtype), session.run(None, {"frames": frames})[0]
        return
    streams = [ForecastStream(model, None) for _ in range(batch)]
    state = np.zeros((batch, session.get_inputs()[1].shape[1]), np.float32)
    for frames in _examples(model, batch, reading.context + 1).swapaxes(0, 1):
        theirs, state = session.run(None, {"frames": frames[:, None], "state": state})
        yield np.stack([stream.step(frame).frames for stream, frame in zip(streams, frames, strict=True)]), theirs
