"""Classification: its loss, and a video's probabilities from its clips."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from reelwright.checks.splits import Rows, merged_groups
from reelwright.core.errors import ReelwrightError
from reelwright.core.files import write_csv
from reelwright.core.progress import count_text, say
from reelwright.loading.clips import Draw
from reelwright.models.two_stream import TwoStream
from reelwright.packs.reader import Pack
from reelwright.sources.dataset import Dataset

Loss = Callable[[Tensor, Tensor], Tensor]
Probabilities = NDArray[np.float64]


def require_labels(data: Dataset) -> None:
    bare = [id_ for id_, labels in zip(data.column("id"), data.column("labels"), strict=True) if not labels]
    if bare:
        raise ReelwrightError(
            f"{data.name}: there is no label for {count_text(len(bare), 'video')}: {', '.join(bare[:5])}"
            f"{' and others' if len(bare) > 5 else ''}. Put each video in a folder named after its class, "
            "or give the list that labels them. For an array give --labels, and for records --keys label=KEY."
        )
    if several := [row for row, labels in enumerate(data.column("labels")) if len(labels) > 1]:
        first = data[several[0]]
        raise ReelwrightError(
            f"{data.name}: has {count_text(len(several), 'video')} with several labels, such as {first.id} "
            f"({', '.join(first.labels)}), and the classifier learns one a video. Keep one label for each, "
            "or give --label-separator none if that is one name."
        )


def require_known_classes(data: Dataset, classes: Sequence[str]) -> None:
    if unknown := sorted(set(data.classes) - set(classes)):
        raise ReelwrightError(
            f"{data.name}: has labels that are not among the training classes: {', '.join(map(repr, unknown[:10]))}. "
            f"Those are {', '.join(map(repr, classes[:20]))}{' and others' if len(classes) > 20 else ''}. "
            "Correct the labels, or remove those videos."
        )


def distinct_rows(pack: Pack, rows: Sequence[int]) -> list[int]:
    """A row that is listed again would count twice in a score."""
    sources, labels = pack.column("source"), pack.column("labels")
    first: dict[tuple[str, ...], int] = {}
    for row in rows:
        first.setdefault((sources[row], *labels[row]), row)
    if len(first) < len(rows):
        say(f"{pack.name}: {count_text(len(rows) - len(first), 'repeated row')} will count once.")
    return list(first.values())


@dataclass(frozen=True)
class Labelled:
    """A pack with its labels as class numbers, and its groups as numbers too."""

    pack: Pack
    labels: Rows
    groups: Rows

    @classmethod
    def of(cls, pack: Pack, classes: Sequence[str]) -> Self:
        require_known_classes(pack, classes)
        numbers = {name: number for number, name in enumerate(classes)}
        labels = np.array([numbers[labels[0]] for labels in pack.column("labels")], np.int64)
        # Copies of one file belong together whatever the list says.
        return cls(pack, labels, merged_groups(pack.column("group"), pack.column("source_digest")))


class OnBytes(nn.Module):
    """Lets clips stay uint8 until they are on the device, and float32 from there, whatever the precision."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, clips: Tensor) -> Tensor:
        # A user's module may call .view, which needs the plain layout.
        logits: Tensor = self.network(as_float(clips if isinstance(self.network, TwoStream) else clips.contiguous()))
        return logits


class WithLoss(nn.Module):
    """A loss that is a module may have weights of its own, which learn and are saved with the network's."""

    def __init__(self, network: nn.Module, loss: Loss | None) -> None:
        super().__init__()
        self.network, self.loss = network, loss if isinstance(loss, nn.Module) else None

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.network(inputs)
        return outputs


def as_float(clips: Tensor) -> Tensor:
    return clips.float().div_(255)


class Objective:
    """Cross-entropy with smoothing, in which each class can count the same however rare it is; or the user's loss."""

    def __init__(self, labels: Rows, classes: int, balance: bool, smoothing: float, loss: Loss | None) -> None:
        counts = np.bincount(labels, minlength=classes)
        weights = len(labels) / np.count_nonzero(counts) / np.maximum(counts, 1) if balance else np.ones(classes)
        self._weights, self._smoothing, self._loss = torch.tensor(weights, dtype=torch.float32), smoothing, loss

    def __call__(self, logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
        logits = logits.float()
        if self._loss is not None:
            loss = self._loss(logits, targets).mean()
        else:
            each = functional.cross_entropy(logits, targets, reduction="none", label_smoothing=self._smoothing)
            loss = (each * self._weights.to(targets.device)[targets]).mean()
        return {"loss": loss, "accuracy": (logits.argmax(1) == targets).float().mean()}


def video_probabilities(logits: Tensor, draws: Sequence[Draw]) -> Probabilities:
    """The mean over each video's clips, which follow one another in `draws`."""
    starts = [place for place, draw in enumerate(draws) if draw.view == 0]
    sums = np.add.reduceat(logits.double().softmax(1).numpy(), starts)
    return np.asarray(sums / sums.sum(1, keepdims=True))


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str
    probabilities: dict[str, float]

    @classmethod
    def of(cls, path: str, probabilities: Probabilities, classes: Sequence[str]) -> Self:
        if not np.isfinite(probabilities).all():
            raise ReelwrightError(f"{path}: the model's output is not finite. Try --precision fp32.")
        return cls(path, classes[int(probabilities.argmax())], dict(zip(classes, probabilities.tolist(), strict=True)))


def is_predictions_file(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(22) in (b"", b"path,label,confidence,")


def write_predictions(target: Path, predictions: Sequence[Prediction], truth: Sequence[str] | None = None) -> None:
    """A row for each video. `label` is what was predicted."""
    classes = list(predictions[0].probabilities)
    header = ["path", "label", "confidence", *(["true_label", "correct"] if truth else [])]
    rows = (
        [
            found.path,
            found.label,
            round(found.probabilities[found.label], 6),
            *([truth[place], int(truth[place] == found.label)] if truth else []),
            *(round(value, 6) for value in found.probabilities.values()),
        ]
        for place, found in enumerate(predictions)
    )
    write_csv(target, [*header, *(f"p({name})" for name in classes)], rows)
