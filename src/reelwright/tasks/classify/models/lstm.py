"""An image network and an LSTM (Donahue et al., 2015). A clip's logits are the mean of its frames' logits."""

import torch
from torch import Tensor, nn

from reelwright.encoders.layers import Standardise, output_layer
from reelwright.tasks.classify.models.base import Entry, State, in_stretches
from reelwright.tasks.classify.models.framewise import OnFrames, timm_entry


class LstmHead(nn.Module):
    """On features (B, T, F)."""

    def __init__(self, width: int, classes: int, hidden: int) -> None:
        super().__init__()
        self.standardise, self.lstm = Standardise(width), nn.LSTM(width, hidden, batch_first=True)
        self.dropout, self.linear = nn.Dropout(0.5), output_layer(hidden, classes)

    def calibrate(self, features: Tensor) -> None:
        self.standardise.calibrate(features)

    def steps(
        self, features: Tensor, earlier: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Each frame's logits, and the LSTM's state after the last."""
        with torch.autocast(features.device.type, enabled=False):  # its rounding would add up along a stream
            outputs, state = self.lstm(self.standardise(features), earlier)
            return self.linear(self.dropout(outputs)), state

    def forward(self, features: Tensor) -> Tensor:
        return self.steps(features)[0].mean(1)


class ImageLstm(OnFrames):
    causal = True

    def __init__(self, backbone: str, classes: int) -> None:
        super().__init__(backbone)
        self.head = LstmHead(self.width, classes, 512)

    def features(self, clips: Tensor) -> Tensor:
        return torch.cat(list(map(super().features, in_stretches(clips))), 1)

    def last_of(self, features: Tensor) -> Tensor:
        return self.head.steps(features)[0][:, -1]

    def advance(self, clips: Tensor, state: State, memory: int | None = None, last: bool = False) -> Tensor:
        features = self.features(clips).float()
        seen = state["frames"] if "frames" in state else features.new_zeros(features.shape[0], 1)
        state["frames"] = seen + features.shape[1]
        if memory is not None:
            return self._recent(features, state, memory, last)
        earlier = (_fresh(state["hidden"]), _fresh(state["cell"])) if "hidden" in state else None
        logits, (hidden, cell) = self.head.steps(features, earlier)
        mean = state["mean"] if "mean" in state else torch.zeros_like(logits[:, 0])
        state.update(hidden=hidden[0], cell=cell[0], mean=mean + (logits - mean[:, None]).sum(1) / state["frames"])
        return logits[:, -1] if last else state["mean"]

    def _recent(self, features: Tensor, state: State, memory: int, last: bool) -> Tensor:
        """An LSTM that learnt on short clips can stick at an old answer, so it starts anew on the kept features."""
        kept = state["features"] if "features" in state else features.new_zeros(features.shape[0], memory, self.width)
        state["features"] = kept = torch.cat([kept, features], 1)[:, -memory:]
        state["frames"] = count = state["frames"].clamp(max=memory)
        places = torch.arange(memory, device=kept.device)
        oldest_first = ((places - count.long()) % memory)[..., None].expand_as(kept)
        logits = self.head.steps(kept.gather(1, oldest_first))[0]
        return (logits * (places == count - 1 if last else (places < count) / count)[..., None]).sum(1)


def _fresh(part: Tensor) -> Tensor:
    """The exporter cannot trace an LSTM whose state is a view."""
    return part[None].clone(memory_format=torch.contiguous_format)


def entry(backbone: str) -> Entry:
    return timm_entry("lstm", ImageLstm, backbone, frames=16, segments=False)
