"""The modules that are exported: uint8 frames in and probabilities out, for a whole clip or for one frame."""

import math

import torch
from torch import Tensor, nn

from reelwright.config.clips import Pool
from reelwright.tasks.classify.models.base import Classifier, State


class Whole(nn.Module):
    """Takes frames (B, T, H, W, 3), or features and their lengths."""

    def __init__(self, network: nn.Module, multi_label: bool, pool: Pool) -> None:
        super().__init__()
        self.network, self._multi_label, self.last = network, multi_label, pool == "last"

    def forward(self, first: Tensor, lengths: Tensor | None = None) -> Tensor:
        return self.probabilities(self.logits(_as_clips(first)) if lengths is None else self.logits(first, lengths))

    def logits(self, *inputs: Tensor) -> Tensor:
        network = self.network
        return network.last_step(*inputs) if self.last and isinstance(network, Classifier) else network(*inputs)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self._multi_label else logits.softmax(1)


class Step(nn.Module):
    """Takes one frame (B, 1, H, W, 3) and the state, which is one flat tensor that starts as zeros."""

    def __init__(self, whole: Whole, frame: Tensor, length: int, forget: bool) -> None:
        super().__init__()
        self.whole, self._length, self._memory = whole, length, length if forget else None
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
        return self.whole.probabilities(logits), torch.cat([state[name].flatten(1) for name in self._shapes], 1)

    def _advance(self, clip: Tensor, state: State) -> Tensor:
        network = self.whole.network
        if isinstance(network, Classifier) and network.causal:
            return network.advance(clip, state, self._memory, self.whole.last)
        if isinstance(network, Classifier) and network.framewise:
            window = self._slide(network.forward_features(clip), state)
            return network.last_step_logits(window) if self.whole.last else network.head(window)
        return self.whole.logits(self._slide(clip, state))

    def _slide(self, latest: Tensor, state: State) -> Tensor:
        """The last clip. Until there are frames enough, the latest fills it."""
        filled = latest.expand(-1, self._length, *latest.shape[2:])
        seen = state["frames"] if "frames" in state else latest.new_zeros(latest.shape[0], 1)
        earlier, shape = state.get("window", filled), (-1, self._length, *[1] * (latest.ndim - 2))
        places = torch.arange(self._length)
        filling = torch.where((places < seen).view(shape), earlier, filled)
        full = (seen >= self._length).expand(-1, self._length).reshape(shape)
        state["window"] = torch.where(full, torch.cat([earlier[:, 1:], latest], 1), filling)
        state["frames"] = (seen + 1).clamp(max=self._length)
        return state["window"]


def _as_clips(frames: Tensor) -> Tensor:
    return frames.permute(0, 1, 4, 2, 3).contiguous().float() / 255
