"""Runs a classifier on one frame after another."""

from __future__ import annotations

from collections import deque
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from reelwright.config.base import require_valid
from reelwright.config.data import PackSettings
from reelwright.config.types import Fps
from reelwright.data.loader.sampling import Sampling
from reelwright.media.conversion import Converter, Geometry
from reelwright.media.streaming import TimedFrame
from reelwright.tasks.classify.familiarity import recorded_features
from reelwright.tasks.classify.inference import as_float, to_probabilities
from reelwright.tasks.classify.models.base import Classifier, State
from reelwright.tasks.classify.pooling import Probabilities
from reelwright.tasks.classify.predictions import Prediction
from reelwright.tasks.streaming import STREAM_NAME, FramePicker, as_frames

if TYPE_CHECKING:
    from reelwright.tasks.classify.model import ClassifierModel

_FRAMES_PER_CHUNK = 16


class FrameBuffer:
    """Holds what a model needs of the past: a causal one's state, or else the last clip, as features if it can."""

    def __init__(self, model: ClassifierModel, forget: bool) -> None:
        model.require_classes()
        self._model = model
        self._spec = model.clip_spec("a stream")
        self.length = self._spec.sampling.frames
        network = model.module.eval()
        self._stepwise = network if isinstance(network, Classifier) and (network.causal or network.framewise) else None
        self._causal = bool(self._stepwise and self._stepwise.causal)
        self._memory = self.length if forget else None
        self._state: State = {}
        self._waiting: deque[Tensor] = deque(maxlen=None if self._causal else self.length)
        self._window: deque[Tensor] = deque(maxlen=self.length)
        self._converter: tuple[Geometry, Converter] | None = None
        self._logits = torch.empty(0)
        self.features: list[Tensor] = []

    def add(self, timed_frame: TimedFrame, copies: int, name: str, framing: PackSettings) -> None:
        spec = self._spec
        geometry = timed_frame.geometry
        if self._converter is None or self._converter[0] != geometry:
            framing = replace(spec, pack=framing).framing(geometry.within(name, framing.region).upright_size)
            self._converter = geometry, Converter.for_pack(name, geometry, framing)
        picture = spec.picture(self._converter[1](timed_frame.frame))
        # After a long gap, more copies than a clip has would add only work.
        self._waiting.extend([torch.from_numpy(picture)] * min(copies, max(self.length, _FRAMES_PER_CHUNK)))
        if self._causal and len(self._waiting) >= _FRAMES_PER_CHUNK:
            self._consume_waiting()

    def probabilities(self, hop: int = 1) -> Probabilities:
        """Return the answer for the latest clip, or the last answer if fewer than `hop` frames have come since."""
        if len(self._waiting) >= (min(hop, self.length) if len(self._logits) else 1):
            self._consume_waiting()
        return to_probabilities(self._logits[0], self._model.multi_label)

    def _consume_waiting(self) -> None:
        with recorded_features(self._model.module, 1) as self.features:
            self._run_network()

    def _run_network(self) -> None:
        model = self._model
        network = self._stepwise
        frames = list(self._waiting)
        last = self._spec.views.pool == "last"
        self._waiting.clear()
        if network is None:
            self._window.extend(frames)
            self._logits = model.call(model.logits, _as_clip(self._full_window()))
        elif network.causal:
            self._logits = model.call(
                lambda clip: network.advance(as_float(clip), self._state, self._memory, last), _as_clip(frames)
            )
        else:
            self._window.extend(model.call(lambda clip: network.forward_features(as_float(clip)), _as_clip(frames))[0])
            head = network.last_step_logits if last else network.head
            self._logits = model.call(head, torch.stack(self._full_window())[None])

    def _full_window(self) -> list[Tensor]:
        """Return the window. Until there are enough frames the last one repeats, as in a short video."""
        return [*self._window, *[self._window[-1]] * (self.length - len(self._window))]


def _as_clip(frames: list[Tensor]) -> Tensor:
    return torch.stack(frames)[None].permute(0, 1, 4, 2, 3)


class Stream:
    """Classifies one video as its frames arrive. Streams of the same model do not disturb each other.

    Example:
        ```python
        stream = model.stream(fps=30)
        for frame in frames:
            print(stream.step(frame).label)
        ```
    """

    def __init__(self, model: ClassifierModel, fps: float | None, forget: bool) -> None:
        require_valid(Fps, fps=fps)
        self._model = model
        self._fps = fps
        self._forget = forget
        self.reset()

    def reset(self) -> None:
        """Forget all frames, to begin another video."""
        self._buffer = FrameBuffer(self._model, self._forget)
        self._count = 0
        self._picker = FramePicker(self._model.clip_spec("a stream").pace if self._fps else Sampling(1), self._fps)

    def step(self, frame: Any) -> Prediction:
        """Add a frame, and return the prediction for the video so far.

        Args:
            frame: A uint8 RGB frame (H, W, 3) of any size, or several as (T, H, W, 3).
        """
        model = self._model
        for pixels in as_frames(frame, model.record.black_and_white):
            seconds = self._count / (self._fps or 1)
            if copies := self._picker.copies(seconds):
                self._buffer.add(TimedFrame.of(seconds, pixels), copies, STREAM_NAME, model.spec.pack)
            self._count += 1
        hop = model.module.stream_hop if self._fps and isinstance(model.module, Classifier) else 1
        probabilities = self._buffer.probabilities(hop)
        unfamiliar = model.is_unfamiliar(self._buffer.features)
        return Prediction.of(STREAM_NAME, probabilities, model.classes, model.multi_label, unfamiliar)
