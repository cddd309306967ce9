"""Defines a classifier's prediction for one video, and a table of predictions."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from reelwright.io.errors import ReelwrightError
from reelwright.tasks.classify.pooling import Probabilities


@dataclass(frozen=True)
class Prediction:
    """A classifier's answer for one video.

    Attributes:
        path: The video.
        label: The most probable class.
        probabilities: The probability of each class, from 0 to 1.
        labels: For a multi-label model, every class at 0.5 or more, most probable first. Otherwise just `label`.
        unfamiliar: Whether the video is like nothing that the model was trained on. Its label then means little,
            however probable. It is None where that is not known, as for published weights, and in an `Evaluation`.

    Example:
        ```python
        prediction = model.predict("clip.mp4")
        prediction.probabilities[prediction.label]
        ```
    """

    path: str
    label: str
    probabilities: dict[str, float]
    labels: tuple[str, ...]
    unfamiliar: bool | None = None

    @classmethod
    def of(
        cls,
        path: str,
        probabilities: Probabilities,
        classes: Sequence[str],
        multi_label: bool,
        unfamiliar: bool | None = None,
    ) -> Self:
        require_finite_output(path, probabilities)
        best = int(probabilities.argmax())
        present = np.flatnonzero(probabilities >= 0.5).tolist() if multi_label else [best]
        labels = tuple(classes[label] for label in sorted(present, key=lambda label: -probabilities[label]))
        return cls(path, classes[best], dict(zip(classes, probabilities.tolist(), strict=True)), labels, unfamiliar)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def cells(self) -> list[str]:
        cells = [cell for label in self.labels for cell in (label, f"{self.probabilities[label]:.3f}")]
        nearest = [f"no class; the nearest is {self.label}", f"{self.probabilities[self.label]:.3f}"]
        return [self.path, *(cells or nearest), *(["unfamiliar"] if self.unfamiliar else [])]


def require_finite_output(path: str, probabilities: Probabilities) -> None:
    if not np.isfinite(probabilities).all():
        raise ReelwrightError(
            f"{path}: the model's output is not finite. If it ran in fp16, give --precision fp32. Otherwise its "
            "weights or this input are damaged, so restore them."
        )


def prediction_table(
    predictions: Sequence[Prediction], multi_label: bool, truth: Sequence[tuple[str, ...]] | None = None
) -> tuple[list[str], list[list[object]]]:
    """Return a header and a row for each video. `label` is the prediction, which is `correct` if it is a true one."""
    records = []
    for place, found in enumerate(predictions):
        record: dict[str, object] = {"path": found.path, "label": found.label}
        record["confidence"] = round(found.probabilities[found.label], 6)
        if multi_label:
            record["labels"] = ";".join(found.labels)
        if truth:
            record |= {"true_label": ";".join(truth[place]), "correct": int(found.label in truth[place])}
        record |= {f"p({name})": round(value, 6) for name, value in found.probabilities.items()}
        records.append(record if found.unfamiliar is None else record | {"unfamiliar": int(found.unfamiliar)})
    return list(records[0]), [list(record.values()) for record in records]
