"""Classification: its loss, and a video's probabilities from its clips."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from reelwright.config.clip_settings import Pool
from reelwright.data.checks.groups import Rows
from reelwright.data.loader.clips import ClipKey
from reelwright.tasks.classify.labels import LabelledVideos
from reelwright.tasks.classify.models.base import Classifier
from reelwright.tasks.classify.pooling import Pooling
from reelwright.tasks.classify.pooling import Probabilities as Probabilities

Loss = Callable[[Tensor, Tensor], Tensor]


class Uint8Input(nn.Module):
    """Lets clips stay uint8 until they are on the device, and float32 from there, whatever the precision."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def floats(self, first: Tensor, *more: Tensor) -> tuple[Tensor, ...]:
        """After clips may come their colour changes, and after features come their lengths."""
        if first.dtype == torch.uint8:
            first, more = _recoloured(as_float(first), *more) if more else as_float(first), ()
        # A user's module may call .view, which needs the plain layout.
        return first if isinstance(self.network, Classifier) else first.contiguous(), *more

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.network(*self.floats(*inputs))

    def for_pool(self, pool: Pool) -> Callable[..., Tensor]:
        """What gives the logits that are pooled."""
        network = self.eval().network
        if pool == "last" and isinstance(network, Classifier):
            return lambda *inputs: network.last_step(*self.floats(*inputs))
        return self


class WithLoss(nn.Module):
    """A loss that is a module may have weights of its own, which learn and are saved with the network's."""

    def __init__(self, network: nn.Module, loss: Loss | None) -> None:
        super().__init__()
        self.network, self.loss = network, loss if isinstance(loss, nn.Module) else None

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.network(*inputs)


def as_float(clips: Tensor) -> Tensor:
    return clips.float().div_(255)


def _recoloured(clips: Tensor, changes: Tensor) -> Tensor:
    pixels = clips.movedim(2, -1)
    with torch.autocast(clips.device.type, enabled=False):
        changed = torch.baddbmm(changes[:, None, :, 3] / 255, pixels.flatten(1, 3), changes[:, :, :3].mT)
    return changed.clamp_(0, 1).view(pixels.shape).movedim(-1, 2)


class Objective:
    """The user's loss, or cross-entropy with smoothing, in which each class can count the same however rare it is.

    With several labels a video it is binary, and is not balanced, so that a threshold keeps its meaning.
    """

    def __init__(self, data: LabelledVideos, rows: Rows, balance: bool, smoothing: float, loss: Loss | None) -> None:
        counts = np.bincount(data.labels[rows], minlength=len(data.classes))
        weights = len(rows) / np.count_nonzero(counts) / np.maximum(counts, 1) if balance else np.ones(len(counts))
        self._weights, self._smoothing, self._loss = torch.tensor(weights, dtype=torch.float32), smoothing, loss

    def __call__(self, logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
        logits, guesses = logits.float(), logits.argmax(1)
        if self._loss is not None:
            loss = self._loss(logits, targets).mean()
        elif targets.ndim == 2:
            smooth = targets * (1 - self._smoothing) + self._smoothing / targets.shape[1]
            loss = functional.binary_cross_entropy_with_logits(logits, smooth, reduction="sum") / len(logits)
        else:
            each = functional.cross_entropy(logits, targets, reduction="none", label_smoothing=self._smoothing)
            loss = (each * self._weights.to(targets.device)[targets]).mean()
        right = targets.gather(1, guesses[:, None]) if targets.ndim == 2 else guesses == targets
        return {"loss": loss, "accuracy": right.float().mean()}


def probabilities_of(logits: Tensor, multi_label: bool) -> Probabilities:
    logits = logits.cpu().double()
    return (logits.sigmoid() if multi_label else logits.softmax(-1)).numpy()


@dataclass(frozen=True)
class Judged:
    """A row for each video."""

    probabilities: Probabilities
    clips: Rows
    clips_right: Rows

    @classmethod
    def of(cls, logits: Tensor, draws: Sequence[ClipKey], data: LabelledVideos, pooling: Pooling) -> Self:
        """A video's views follow one another in `draws`."""
        starts, multi_label = [place for place, draw in enumerate(draws) if not draw.view], data.several is not None
        videos = np.split(probabilities_of(logits, multi_label), starts[1:])
        rows = [draws[start].row for start in starts]
        truth = data.truth(np.array(rows))
        right = [own[views.argmax(1)].sum() for views, own in zip(videos, truth, strict=True)]
        probabilities = np.stack(
            [pooling(views, pooling.spans_in(data.pack, row)) for views, row in zip(videos, rows, strict=True)]
        )
        return cls(probabilities, np.array(list(map(len, videos))), np.array(right))

    @classmethod
    def joined(cls, parts: Sequence[Self], order: Rows) -> Self:
        return cls(*(np.concatenate([getattr(part, name) for part in parts])[order] for name in vars(parts[0])))
