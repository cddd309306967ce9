"""ONNX with the preprocessing inside. Nothing is written that does not agree with the original in ONNX Runtime."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from reelwright.config.settings import PackSettings
from reelwright.data.loader.preprocessing import Preprocessing, Sequences
from reelwright.data.loader.views import Views
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.outputs import OutputFile
from reelwright.io.progress import say
from reelwright.runtime.hardware import Hardware
from reelwright.runtime.onnx import CHECKED_BATCHES, running, traced
from reelwright.tasks.classify.export_forms import Step, Whole
from reelwright.tasks.classify.loss import Probabilities, probabilities_of
from reelwright.tasks.classify.stream import Stream
from reelwright.tasks.classify.trained import Trained

_TOLERANCE, _LOG_TOLERANCE = 1e-3, 0.05


def export(model: Trained, target: OutputFile, stateful: bool, forget: bool | None) -> float:
    """Gives the largest difference in a probability that the check found."""
    if forget and not stateful:
        raise UsageError("--forget is for the one-frame step. Give --stateful as well.")
    forget = forget is not False
    model.require_classes()
    if stateful:
        model.preprocessing("--stateful")
    say(f"Exporting {model.name}, which can take a minute.")
    try:
        on_cpu = replace(model, network=model.network.cpu().eval(), hardware=Hardware("cpu", "fp32", 0))
        form: nn.Module = Whole(model.network.network, model.multi_label, model.reading.views.pool)
        if isinstance(form, Whole) and stateful:
            form = Step(form, _examples(model, 1, 1)[0], model.preprocessing("--stateful").sampling.frames, forget)
        content = _traced(model, form.eval())
        with running(model.name, content) as session:
            pairs = [pair for batch in CHECKED_BATCHES for pair in _both_answers(on_cpu, form, session, batch, forget)]
    finally:
        model.network.to(model.hardware.device)
    ours, theirs = (np.concatenate(side) for side in zip(*pairs, strict=True))
    difference = float(np.abs(ours - theirs).max())
    # Probabilities near 0 and 1 would agree however wrong the logits were.
    if not (difference <= _TOLERANCE and np.abs(np.log((ours + 1e-6) / (theirs + 1e-6))).max() <= _LOG_TOLERANCE):
        raise ReelwrightError(
            f"{model.name}: its export disagrees with it in ONNX Runtime, by up to {difference:.2g} in a probability, "
            "so nothing was written. A module must not be random in eval mode, or branch on its input."
        )
    with target.writing() as partial:
        partial.write_bytes(content)
    return difference


def _examples(model: Trained, batch: int, frames: int | None = None) -> tuple[Tensor, ...]:
    """Smooth patterns that drift. Noise would look the same to a network in every clip. A third clip stands still."""
    generator, reading = torch.Generator().manual_seed(batch), model.reading
    if isinstance(reading, Sequences):
        return torch.randn(batch, 4 + 2 * batch, reading.width, generator=generator), 5 + torch.arange(batch)
    frames = frames or reading.sampling.frames
    coarse = torch.rand(batch, 3, 1 + frames // 4, 7, 7, generator=generator)
    smooth = functional.interpolate(coarse, (frames, *reading.size), mode="trilinear", align_corners=True)
    smooth[2:] = smooth[2:, :, :1].clone()
    return ((smooth * 255).to(torch.uint8).permute(0, 2, 3, 4, 1).contiguous(),)


def _traced(model: Trained, form: nn.Module) -> bytes:
    batch, outputs = torch.export.Dim("batch"), ["probabilities"]
    if isinstance(form, Step):
        inputs = {"frames": _examples(model, 2, 1)[0], "state": torch.zeros(2, form.state_size)}
        outputs.append("next_state")
    else:
        inputs = dict(
            zip(
                ("features", "lengths") if isinstance(model.reading, Sequences) else ("frames",),
                _examples(model, 2),
                strict=True,
            )
        )
    axes = [{0: batch} | ({1: torch.export.Dim("steps")} if name == "features" else {}) for name in inputs]
    return traced(model.name, form, inputs, outputs, axes, _metadata(model, form))


def _metadata(model: Trained, form: nn.Module) -> dict[str, Any]:
    reading, described = model.reading, {"classes": model.classes, "multi_label": model.multi_label}
    if isinstance(reading, Sequences):
        return described | {"features": reading.width}
    sampling, views = reading.pace if isinstance(form, Step) else reading.sampling, reading.views
    return described | {
        "frames": 1 if isinstance(form, Step) else sampling.frames,
        "size": reading.size,
        "fps": sampling.fps,
        "stride": sampling.stride,
        "segments": sampling.segments,
        "resize": "centre-crop" if views.crops else "stretch",
        "crop_share": views.share if views.crops else None,
        "region": reading.pack.region,
        "state_size": form.state_size if isinstance(form, Step) else None,
    }


def _both_answers(
    model: Trained, form: nn.Module, session: Any, batch: int, forget: bool
) -> Iterator[tuple[Probabilities, Any]]:
    """The original's, by the code that predicts and streams, and the export's."""
    reading = model.reading
    if not isinstance(form, Step):
        first, *more = _examples(model, batch)
        logits = model.run(
            model.network.for_pool(reading.views.pool), first if more else first.permute(0, 1, 4, 2, 3), *more
        )
        feed = {given.name: tensor.numpy() for given, tensor in zip(session.get_inputs(), (first, *more), strict=True)}
        yield probabilities_of(logits, model.multi_label), session.run(None, feed)[0]
        return
    assert isinstance(reading, Preprocessing)
    uncropped = replace(reading, views=Views(pool=reading.views.pool), pack=PackSettings.for_size(reading.size))
    streams = [Stream(replace(model, reading=uncropped), None, forget) for _ in range(batch)]
    state = np.zeros((batch, form.state_size), np.float32)
    for frames in _examples(model, batch, reading.sampling.frames + 2)[0].numpy().swapaxes(0, 1):
        theirs, state = session.run(None, {"frames": frames[:, None], "state": state})
        yield (
            np.array(
                [list(stream.step(frame).probabilities.values()) for stream, frame in zip(streams, frames, strict=True)]
            ),
            theirs,
        )
