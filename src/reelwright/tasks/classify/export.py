"""Exports a classifier as ONNX, with its preprocessing inside."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from reelwright.config.clips import Pool
from reelwright.config.data import PackSettings
from reelwright.data.loader.preprocessing import Sequences
from reelwright.data.loader.views import Views
from reelwright.runtime.onnx import Array, OnnxExport
from reelwright.tasks.classify.inference import to_probabilities
from reelwright.tasks.classify.models.base import Classifier, State
from reelwright.tasks.classify.models.movinet import MoViNet
from reelwright.tasks.classify.models.movinet_graph import StepGraph
from reelwright.tasks.classify.stream import Stream

if TYPE_CHECKING:
    from reelwright.tasks.classify.model import ClassifierModel

_TOLERANCE = 1e-3
_LOG_TOLERANCE = 0.05


class ClipModule(nn.Module):
    """Classifies a whole clip: frames (B, T, H, W, 3), or features and their lengths."""

    def __init__(self, network: nn.Module, multi_label: bool, pool: Pool) -> None:
        super().__init__()
        self.network = network
        self.use_last_step = pool == "last"
        self._multi_label = multi_label

    def forward(self, first: Tensor, lengths: Tensor | None = None) -> Tensor:
        return self.probabilities(self.logits(_as_clips(first)) if lengths is None else self.logits(first, lengths))

    def logits(self, *inputs: Tensor) -> Tensor:
        if self.use_last_step and isinstance(self.network, Classifier):
            return self.network.forward_last_step(*inputs)
        return self.network(*inputs)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self._multi_label else logits.softmax(1)


class StreamModule(nn.Module):
    """Classifies a stream. It takes one frame (B, 1, H, W, 3) and the state, a flat tensor that starts as zeros."""

    def __init__(self, clip_module: ClipModule, frame: Tensor, length: int, forget: bool) -> None:
        super().__init__()
        self.clip_module = clip_module
        self._length = length
        self._memory = length if forget else None
        state: State = {}
        with torch.no_grad():
            self._advance(_as_clips(frame), state)
        self._shapes = {name: tuple(tensor.shape[1:]) for name, tensor in state.items()}
        self._sizes = [math.prod(shape) for shape in self._shapes.values()]
        self.state_size = sum(self._sizes)

    def forward(self, frame: Tensor, flat: Tensor) -> tuple[Tensor, Tensor]:
        parts = zip(self._shapes.items(), flat.split(self._sizes, 1), strict=True)
        state = {name: part.reshape(-1, *shape) for (name, shape), part in parts}
        logits = self._advance(_as_clips(frame), state)
        return self.clip_module.probabilities(logits), torch.cat([state[name].flatten(1) for name in self._shapes], 1)

    def _advance(self, clip: Tensor, state: State) -> Tensor:
        network = self.clip_module.network
        if isinstance(network, Classifier) and network.causal:
            return network.advance(clip, state, self._memory, self.clip_module.use_last_step)
        if isinstance(network, Classifier) and network.framewise:
            window = self._slide(network.forward_features(clip), state)
            return network.last_step_logits(window) if self.clip_module.use_last_step else network.head(window)
        return self.clip_module.logits(self._slide(clip, state))

    def _slide(self, latest: Tensor, state: State) -> Tensor:
        """Add a frame to the window, and return it. Until there are enough frames, the latest fills the rest."""
        filled = latest.expand(-1, self._length, *latest.shape[2:])
        seen = state["frames"] if "frames" in state else latest.new_zeros(latest.shape[0], 1)
        earlier = state.get("window", filled)
        shape = (-1, self._length, *[1] * (latest.ndim - 2))
        places = torch.arange(self._length)
        filling = torch.where((places < seen).view(shape), earlier, filled)
        full = (seen >= self._length).expand(-1, self._length).reshape(shape)
        state["window"] = torch.where(full, torch.cat([earlier[:, 1:], latest], 1), filling)
        state["frames"] = (seen + 1).clamp(max=self._length)
        return state["window"]


def _as_clips(frames: Tensor) -> Tensor:
    return frames.permute(0, 1, 4, 2, 3).contiguous().float() / 255


def describe_export(model: ClassifierModel, stateful: bool, forget: bool) -> OnnxExport:
    clip_module = ClipModule(model.module, model.multi_label, model.spec.views.pool)
    module: nn.Module = clip_module
    inputs = _name_inputs(_examples(model, 2))
    built = None
    state_size = None
    if stateful:
        spec = model.clip_spec("--stateful")
        length = spec.sampling.frames
        # A module of the user's may have begun as a MoViNet and been changed since.
        if model.record.model and isinstance(model.module, MoViNet) and model.module.causal:
            graph = StepGraph(model.module, spec.size, length if forget else None, model.multi_label)
            built = graph.model
            state_size = graph.state_size
        else:
            module = step = StreamModule(clip_module, _examples(model, 1, 1)[0], length, forget)
            state_size = step.state_size
        inputs = {"frames": _examples(model, 2, 1)[0], "state": torch.zeros(2, state_size)}
    return OnnxExport(
        module=module,
        inputs=inputs,
        outputs=["probabilities", "next_state"] if stateful else ["probabilities"],
        metadata=_metadata(model, state_size),
        cases=partial(_stream_cases, model, forget) if stateful else partial(_clip_cases, model),
        compare=_compare,
        unit="in a probability",
        free_lengths=["features"],
        built=built,
    )


def _name_inputs(inputs: tuple[Tensor, ...]) -> dict[str, Tensor]:
    return dict(zip(("features", "lengths") if inputs[1:] else ("frames",), inputs, strict=True))


def _compare(expected: Array, actual: Array) -> tuple[float, bool]:
    difference = float(np.abs(expected - actual).max())
    # Probabilities near 0 and 1 would agree however wrong the logits were.
    log_ratio = np.abs(np.log((expected + 1e-6) / (actual + 1e-6))).max()
    return difference, bool(difference <= _TOLERANCE and log_ratio <= _LOG_TOLERANCE)


def _clip_cases(model: ClassifierModel, batch: int) -> Iterator[tuple[dict[str, Array], Array]]:
    first, *lengths = inputs = _examples(model, batch)
    logits = model.call(model.logits, first if lengths else first.permute(0, 1, 4, 2, 3), *lengths)
    yield (
        {name: tensor.numpy() for name, tensor in _name_inputs(inputs).items()},
        to_probabilities(logits, model.multi_label),
    )


def _stream_cases(model: ClassifierModel, forget: bool, batch: int) -> Iterator[tuple[dict[str, Array], Array]]:
    spec = model.clip_spec("--stateful")
    uncropped = replace(spec, views=Views(pool=spec.views.pool), pack=PackSettings.for_size(spec.size))
    streams = [Stream(model.with_preprocessing(uncropped), None, forget) for _ in range(batch)]
    for frames in _examples(model, batch, spec.sampling.frames + 2)[0].numpy().swapaxes(0, 1):
        answers = [stream.step(frame).probabilities for stream, frame in zip(streams, frames, strict=True)]
        yield {"frames": frames[:, None]}, np.array([list(answer.values()) for answer in answers])


def _examples(model: ClassifierModel, batch: int, frames: int | None = None) -> tuple[Tensor, ...]:
    """Make smooth patterns that drift, as noise would look alike to a network. A third clip stands still."""
    generator = torch.Generator().manual_seed(batch)
    spec = model.spec
    if isinstance(spec, Sequences):
        return torch.randn(batch, 4 + 2 * batch, spec.width, generator=generator), 5 + torch.arange(batch)
    frames = frames or spec.sampling.frames
    coarse = torch.rand(batch, 3, 1 + frames // 4, 7, 7, generator=generator)
    smooth = functional.interpolate(coarse, (frames, *spec.size), mode="trilinear", align_corners=True)
    smooth[2:] = smooth[2:, :, :1].clone()
    return ((smooth * 255).to(torch.uint8).permute(0, 2, 3, 4, 1).contiguous(),)


def _metadata(model: ClassifierModel, state_size: int | None) -> dict[str, Any]:
    spec = model.spec
    described = {"classes": model.classes, "multi_label": model.multi_label}
    if isinstance(spec, Sequences):
        return described | {"features": spec.width}
    sampling = spec.pace if state_size else spec.sampling
    views = spec.views
    return described | {
        "frames": 1 if state_size else sampling.frames,
        "size": spec.size,
        "fps": sampling.fps,
        "stride": sampling.stride,
        "segments": sampling.segments,
        "loop": sampling.loop,
        "crops": views.crops,
        "resize": "centre-crop" if views.crops else "stretch",
        "crop_share": views.share if views.crops else None,
        "region": spec.pack.region,
        "state_size": state_size,
    }
