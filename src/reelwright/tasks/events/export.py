"""Exports a finder of events as ONNX, from frames or features to each step's probabilities."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from reelwright.config.data import PackSettings
from reelwright.encoders.features.steps import RUN_FRAMES
from reelwright.encoders.motion import to_grey
from reelwright.media.streaming import TimedFrame
from reelwright.runtime.onnx import Array, OnnxExport
from reelwright.tasks.events.inference import member_probabilities
from reelwright.tasks.events.input_spec import StepSpec
from reelwright.tasks.events.network import EventNetwork, encode_steps
from reelwright.tasks.events.steps import StepMaker
from reelwright.tasks.streaming import STREAM_NAME

if TYPE_CHECKING:
    from reelwright.tasks.events.model import EventsModel

_TOLERANCE = 0.01
_CHECKED_STEPS = 5


class RecordingModule(nn.Module):
    """Maps uint8 frames (B, steps, frames, H, W, 3), or features (B, steps, rows, F), to (B, steps, classes)."""

    def __init__(self, network: EventNetwork, spec: StepSpec) -> None:
        super().__init__()
        self.network = network
        self.spec = spec

    def forward(self, steps: Tensor) -> Tensor:
        past, future = self.network.head.temporal.context
        if self.spec.size:
            grey = _grey(steps.flatten(1, 2))
            earlier = grey[:, :1].expand(-1, RUN_FRAMES, -1, -1)
            ends = (torch.arange(steps.shape[1]) + 1) * self.spec.frames
            runs = torch.cat([earlier, grey], 1)[:, ends[:, None] + torch.arange(RUN_FRAMES)]
            projected = self.project(self.network.encode(_planes(steps, runs)))
        else:
            projected = self.project(steps.mean(2))
        padded = torch.cat(
            [projected[:, :1].expand(-1, past, -1), projected, projected[:, -1:].expand(-1, future, -1)], 1
        )
        return self.probabilities(padded)[:, past:-future]

    def project(self, features: Tensor) -> Tensor:
        return self.network.head.temporal.projection(self.network.head.standardise(features))

    def probabilities(self, projected: Tensor) -> Tensor:
        head = self.network.head
        return head.probabilities(head.temporal.from_projection(projected, head.probabilities)[-1]).mean(0)


class StepModule(nn.Module):
    """Takes one step and a flat state that starts as zeros, and answers for the step that the network lags behind."""

    def __init__(self, whole: RecordingModule) -> None:
        super().__init__()
        self.whole = whole
        temporal = whole.network.head.temporal
        self._sizes = [1, sum(temporal.context) * temporal.projection.out_features]
        if size := whole.spec.size:
            self._sizes += [RUN_FRAMES * size[0] * size[1], 1, temporal.projection.in_features]
        self.state_size = sum(self._sizes)

    def forward(self, step: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        begun, remembered, *of_pictures = state.split(self._sizes, 1)
        if size := self.whole.spec.size:
            frames, odd, features = of_pictures
            grey = _grey(step[:, 0])
            earlier = torch.where(begun[:, :, None, None] > 0, frames.unflatten(1, (RUN_FRAMES, *size)), grey[:, :1])
            run = torch.cat([earlier, grey], 1)[:, None, -RUN_FRAMES:]
            features = self.whole.network.encode(_planes(step, run), features[:, None], odd[:, None] > 0)
            of_pictures = [run, 1 - odd, features]
        else:
            features = step.mean(2)
        latest = self.whole.project(features)
        past, future = self.whole.network.head.temporal.context
        window = torch.cat(
            [torch.where(begun[:, :, None] > 0, remembered.unflatten(1, (past + future, -1)), latest), latest], 1
        )
        kept = [torch.ones_like(begun), window[:, 1:], *of_pictures]
        return self.whole.probabilities(window)[:, past], torch.cat([part.flatten(1) for part in kept], 1)


def _planes(steps: Tensor, runs: Tensor) -> Tensor:
    """`runs` (B, steps, RUN_FRAMES, H, W) are the grey frames up to each step's end."""
    return torch.cat([runs, steps[:, :, -2].movedim(4, 2).float()], 2)


def _grey(frames: Tensor) -> Tensor:
    return to_grey(frames.float().movedim(4, 2)).round()


def describe_export(model: EventsModel, stateful: bool) -> OnnxExport:
    spec = model.spec
    whole = RecordingModule(model.module, spec)
    step = StepModule(whole) if stateful else None
    name = "frames" if spec.size else "features"
    examples = _examples(model, 2)
    past, future = model.module.head.temporal.context
    return OnnxExport(
        module=step or whole,
        inputs={name: examples[:, :1].clone(), "state": torch.zeros(2, step.state_size)} if step else {name: examples},
        outputs=["probabilities", "next_state"] if step else ["probabilities"],
        metadata={
            "classes": model.classes,
            "fps": spec.fps,
            "frames": spec.frames,
            "step_seconds": spec.seconds,
            "size": spec.size,
            "features": spec.width,
            "region": spec.pack.region,
            "past_steps": past,
            "future_steps": future,
            "decoding": [asdict(rule) for rule in model.record.decoding.rules],
            "state_size": step and step.state_size,
        },
        cases=partial(_cases, model, name, stateful),
        compare=lambda ours, theirs: (float(np.abs(ours - theirs).max()), np.allclose(ours, theirs, atol=_TOLERANCE)),
        unit="in a probability",
        free_lengths=[] if step else [name],
    )


def _cases(model: EventsModel, name: str, stateful: bool, batch: int) -> Iterator[tuple[dict[str, Array], Array]]:
    examples = _examples(model, batch, _CHECKED_STEPS + batch)
    # A stream's first answers are for steps before its start, in which the first step repeats.
    before = model.module.head.temporal.context[1] if stateful else 0
    answers = []
    for steps in examples:
        features = _features(model, steps)
        features = torch.cat([features[:1].expand(before, -1), features])
        answers.append(member_probabilities(model.module.head, model.hardware, [features]).mean(0))
    expected = np.stack(answers)
    if not stateful:
        yield {name: examples.numpy()}, expected
        return
    for number in range(examples.shape[1]):
        yield {name: examples[:, number, None].numpy()}, expected[:, number]


def _features(model: EventsModel, steps: Tensor) -> Tensor:
    """Return the features of one example by the code that `predict` uses."""
    spec = model.spec
    if not spec.size:
        return steps.mean(1)
    maker = StepMaker(STREAM_NAME, spec, PackSettings(), spec.fps)
    frames = (TimedFrame.of(number / spec.fps, frame) for number, frame in enumerate(steps.flatten(0, 1).numpy()))
    planes = torch.from_numpy(np.stack([one for frame in frames for one in maker.add(frame)]))
    encoders = model.module.step_encoders
    with model.inference():
        return torch.cat(list(encode_steps(encoders, planes, encoders).values()), 1)


def _examples(model: EventsModel, batch: int, steps: int = 4) -> Tensor:
    """Make smooth patterns that change, or features that are spread as those of training were."""
    generator = torch.Generator().manual_seed(batch)
    spec = model.spec
    if not spec.size:
        standardise = model.module.head.standardise
        noise = torch.randn(batch, steps, spec.frames, len(standardise.mean), generator=generator)
        return standardise.mean + torch.where(standardise.scale > 0, noise / standardise.scale, 0)
    coarse = torch.rand(batch, 3, steps, 7, 7, generator=generator)
    seen = min(spec.frames, RUN_FRAMES)
    smooth = functional.interpolate(coarse, (steps * seen, *spec.size), mode="trilinear", align_corners=True)
    frames = (smooth * 255).to(torch.uint8).permute(0, 2, 3, 4, 1).unflatten(1, (steps, seen))
    return frames[:, :, (torch.arange(spec.frames) - spec.frames + seen).clamp(min=0)].contiguous()
