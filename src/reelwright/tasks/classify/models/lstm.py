"""An image network and an LSTM (Donahue et al., 2015). A clip's logits are the mean of its frames' logits."""

import torch
from torch import Tensor, nn

from reelwright.encoders.layers import Standardise, output_layer
from reelwright.tasks.classify.models.base import State, split_into_chunks
from reelwright.tasks.classify.models.framewise import FramewiseClassifier


class LstmHead(nn.Module):
    """Maps features (B, T, F) to logits (B, classes)."""

    def __init__(self, width: int, classes: int, hidden: int) -> None:
        super().__init__()
        self.standardise = Standardise(width)
        self.lstm = nn.LSTM(width, hidden, batch_first=True)
        self.dropout = nn.Dropout(0.5)
        self.linear = output_layer(hidden, classes)

    def calibrate(self, features: Tensor) -> None:
        self.standardise.calibrate(features)

    def forward_steps(
        self, features: Tensor, lstm_state: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Returns each frame's logits (B, T, classes), and the LSTM's state after the last."""
        with torch.autocast(features.device.type, enabled=False):  # its rounding would add up along a stream
            outputs, state = self.lstm(self.standardise(features), lstm_state)
            return self.linear(self.dropout(outputs)), state

    def forward(self, features: Tensor) -> Tensor:
        return self.forward_steps(features)[0].mean(1)


class ImageLstm(FramewiseClassifier):
    causal = True

    def __init__(self, backbone: str, classes: int) -> None:
        super().__init__(backbone)
        self.head = LstmHead(self.width, classes, 512)

    def forward_features(self, clips: Tensor) -> Tensor:
        return torch.cat(list(map(super().forward_features, split_into_chunks(clips))), 1)

    def last_step_logits(self, features: Tensor) -> Tensor:
        return self.head.forward_steps(features)[0][:, -1]

    def advance(self, clips: Tensor, state: State, memory: int | None = None, last: bool = False) -> Tensor:
        features = self.forward_features(clips).float()
        past_frames = state.get("frames", features.new_zeros(features.shape[0], 1))
        state["frames"] = past_frames + features.shape[1]
        if memory is not None:
            return self._advance_window(features, state, memory, last)
        lstm_state = (_with_layer_axis(state["hidden"]), _with_layer_axis(state["cell"])) if "hidden" in state else None
        logits, (hidden, cell) = self.head.forward_steps(features, lstm_state)
        mean = state.get("mean", torch.zeros_like(logits[:, 0]))
        state.update(hidden=hidden[0], cell=cell[0], mean=mean + (logits - mean[:, None]).sum(1) / state["frames"])
        return logits[:, -1] if last else state["mean"]

    def _advance_window(self, features: Tensor, state: State, memory: int, last: bool) -> Tensor:
        """Runs afresh over the last `memory` frames, as an LSTM trained on short clips can stick at an old answer."""
        window = state.get("features", features.new_zeros(features.shape[0], memory, self.width))
        state["features"] = window = torch.cat([window, features], 1)[:, -memory:]
        state["frames"] = count = state["frames"].clamp(max=memory)
        steps = torch.arange(memory, device=window.device)
        oldest_first = ((steps - count.long()) % memory)[..., None].expand_as(window)
        logits = self.head.forward_steps(window.gather(1, oldest_first))[0]
        return (logits * (steps == count - 1 if last else (steps < count) / count)[..., None]).sum(1)


def _with_layer_axis(part: Tensor) -> Tensor:
    """Turns (B, H) into a copy (1, B, H), as the exporter cannot trace an LSTM whose state is a view."""
    return part[None].clone(memory_format=torch.contiguous_format)
