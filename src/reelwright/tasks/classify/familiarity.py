"""Tells whether a video is like those that a model was trained on, by its nearest neighbours among their features."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelwright.data.checks.groups import IndexArray
from reelwright.encoders.weights.tensor_files import read_tensors, write_tensors
from reelwright.tasks.classify.models.base import Classifier

_MAX_REFERENCES = 2000
_NEIGHBOURS = 5
_QUANTILE = 0.95
_MARGIN = 0.1
"""Training videos that are all much alike would otherwise make a slight change, as of the light, unfamiliar."""


@dataclass(frozen=True)
class Familiarity:
    references: Tensor
    """The features of training clips, as unit vectors (N, F)."""
    neighbours: int
    threshold: float
    """A clip is unfamiliar if its mean cosine distance to its nearest references is above this."""

    @classmethod
    def of(cls, features: Tensor, groups: IndexArray) -> Self | None:
        """Set the threshold by how far each training clip lies from those of other groups. One group cannot tell."""
        step = math.ceil(len(features) / _MAX_REFERENCES)
        references = functional.normalize(features[::step].float()).half()
        numbers = torch.from_numpy(groups[::step])
        others = numbers[:, None] != numbers
        if not (neighbours := min(_NEIGHBOURS, int(others.sum(1).min()))):
            return None
        similarity = (references.float() @ references.float().T).masked_fill(~others, -1)
        usual = float((1 - similarity.topk(neighbours).values.mean(1)).quantile(_QUANTILE, interpolation="higher"))
        return cls(references, neighbours, usual + _MARGIN * (1 - usual) ** 2)

    @classmethod
    def read(cls, path: Path) -> Self:
        tensors, metadata = read_tensors(path)
        return cls(tensors["references"], int(metadata["neighbours"]), float(metadata["threshold"]))

    def write(self, path: Path) -> None:
        metadata = {"neighbours": str(self.neighbours), "threshold": repr(self.threshold)}
        write_tensors(path, {"references": self.references}, metadata)

    def is_unfamiliar(self, features: Tensor) -> bool:
        """Tell whether most of a video's clips, whose features are (clips, F), are unfamiliar."""
        similarity = functional.normalize(features.float().cpu()) @ self.references.float().T
        return float((1 - similarity.topk(self.neighbours).values.mean(1)).median()) > self.threshold


@contextmanager
def recorded_features(network: nn.Module, clips: int) -> Iterator[list[Tensor]]:
    """Collect the features (clips, F) that familiarity is judged by, from this thread's next pass over so many clips.

    They are the network's features of the scene, or else what goes into its last linear layer, if it has one.
    """
    scene, head = (
        (network.scene_features, getattr(network, "head", network))
        if isinstance(network, Classifier)
        else (None, network)
    )
    layers: list[nn.Module] = [head] if scene else [layer for layer in head.modules() if isinstance(layer, nn.Linear)]
    thread = threading.get_ident()
    found: list[Tensor] = []

    def record(_: nn.Module, inputs: tuple[Any, ...]) -> None:
        if threading.get_ident() == thread and inputs and not inputs[0].shape[:-1].numel() % clips:
            values = inputs[0].detach().float()
            found[:] = [values.reshape(clips, -1, values.shape[-1]).mean(1)[:, scene or slice(None)]]

    handles = [layer.register_forward_pre_hook(record) for layer in layers[-1:]]
    try:
        yield found
    finally:
        for handle in handles:
            handle.remove()
