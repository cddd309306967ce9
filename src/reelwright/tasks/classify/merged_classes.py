"""Scores as one the classes of a model that differ only in spelling, such as `right` and `Right`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from reelwright.data.sources.spelling import spelling_key
from reelwright.io.progress import info


class MergedClasses:
    def __init__(self, model_name: str, classes: Sequence[str]) -> None:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(classes):
            places.setdefault(spelling_key(name), []).append(place)
        self._places = list(places.values())
        self._count = len(classes)
        self.names = tuple(classes[same[0]] for same in self._places)
        if twins := [" and ".join(repr(classes[place]) for place in same) for same in self._places if same[1:]]:
            info(f"{model_name}: its classes {'; '.join(twins[:5])} differ only in case, and are scored as one.")

    def logits(self, logits: Tensor, multi_label: bool) -> Tensor:
        """Merge the logits. Exclusive classes add their probabilities, and multi-label ones take the larger."""
        if len(self._places) == self._count:
            return logits
        merge = torch.amax if multi_label else torch.logsumexp
        # A model that tells reversed clips apart has all its classes twice.
        halves = logits.float().split(self._count, -1)
        return torch.stack([merge(half[..., same], -1) for half in halves for same in self._places], -1)
