"""The modules that are exported: uint8 frames in and probabilities out, for a whole clip or for one frame."""

import math

import torch
from torch import Tensor, nn

from reelwright.config.clips import Pool
from reelwright.tasks.classify.models.base import Classifier, State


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
