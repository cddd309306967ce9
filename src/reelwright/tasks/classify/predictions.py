"""What a classifier says of a video, and the table of that."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from reelwright.io.errors import ReelwrightError
from reelwright.io.files import Target, write_csv
from reelwright.tasks.classify.loss import Probabilities


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str
    """The most probable class."""
    probabilities: dict[str, float]
    labels: tuple[str, ...]
    """For a multi-label model, every class at 0.5 or more; otherwise just `label`."""

    @classmethod
    def of(cls, path: str, probabilities: Probabilities, classes: Sequence[str], multi_label: bool) -> Self:
        if not np.isfinite(probabilities).all():
            raise ReelwrightError(
                f"{path}: the model's output is not finite. If it ran in fp16, give --precision fp32. Otherwise its "
                "weights or this input are damaged, so restore them."
            )
        best = int(probabilities.argmax())
        present = np.flatnonzero(probabilities >= 0.5).tolist() if multi_label else [best]
        labels = tuple(classes[label] for label in sorted(present, key=lambda label: -probabilities[label]))
        return cls(path, classes[best], dict(zip(classes, probabilities.tolist(), strict=True)), labels)


def write_predictions(
    target: Target, predictions: Sequence[Prediction], multi_label: bool, truth: Sequence[tuple[str, ...]] | None = None
) -> None:
    """A row for each video. `label` is what was predicted, and is `correct` if it is among the true ones."""
    header = ["path", "label", "confidence", *["labels"] * multi_label, *(["true_label", "correct"] if truth else [])]
    rows = (
        [
            found.path,
            found.label,
            round(found.probabilities[found.label], 6),
            *[";".join(found.labels)] * multi_label,
            *([";".join(truth[place]), int(found.label in truth[place])] if truth else []),
            *(round(value, 6) for value in found.probabilities.values()),
        ]
        for place, found in enumerate(predictions)
    )
    write_csv(target, [*header, *(f"p({name})" for name in predictions[0].probabilities)], rows)
