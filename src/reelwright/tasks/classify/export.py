"""A classifier as ONNX, with its preprocessing inside."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from reelwright.config.data import PackSettings
from reelwright.data.loader.preprocessing import Sequences
from reelwright.data.loader.views import Views
from reelwright.runtime.onnx import Array, OnnxExport
from reelwright.tasks.classify.export_modules import ClipModule, StreamModule
from reelwright.tasks.classify.inference import to_probabilities
from reelwright.tasks.classify.stream import Stream

if TYPE_CHECKING:
    from reelwright.tasks.classify.model import ClassifierModel

_TOLERANCE = 1e-3
_LOG_TOLERANCE = 0.05


def describe_export(model: ClassifierModel, stateful: bool, forget: bool) -> OnnxExport:
    clip_module = ClipModule(model.module, model.multi_label, model.spec.views.pool)
    module: nn.Module = clip_module
    inputs = _name_inputs(_examples(model, 2))
    if stateful:
        length = model.clip_spec("--stateful").sampling.frames
        module = step = StreamModule(clip_module, _examples(model, 1, 1)[0], length, forget)
        inputs = {"frames": _examples(model, 2, 1)[0], "state": torch.zeros(2, step.state_size)}
    return OnnxExport(
        module=module,
        inputs=inputs,
        outputs=["probabilities", "next_state"] if stateful else ["probabilities"],
        metadata=_metadata(model, module),
        cases=partial(_stream_cases, model, forget) if stateful else partial(_clip_cases, model),
        compare=_compare,
        unit="in a probability",
        free_lengths=["features"],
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


def _metadata(model: ClassifierModel, module: nn.Module) -> dict[str, Any]:
    spec = model.spec
    described = {"classes": model.classes, "multi_label": model.multi_label}
    if isinstance(spec, Sequences):
        return described | {"features": spec.width}
    sampling = spec.pace if isinstance(module, StreamModule) else spec.sampling
    views = spec.views
    return described | {
        "frames": 1 if isinstance(module, StreamModule) else sampling.frames,
        "size": spec.size,
        "fps": sampling.fps,
        "stride": sampling.stride,
        "segments": sampling.segments,
        "resize": "centre-crop" if views.crops else "stretch",
        "crop_share": views.share if views.crops else None,
        "region": spec.pack.region,
        "state_size": module.state_size if isinstance(module, StreamModule) else None,
    }
