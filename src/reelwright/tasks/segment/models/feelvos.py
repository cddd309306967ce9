"""FEELVOS (Voigtlaender et al., 2019): match embeddings to earlier frames, and run one head for each object.

This is what its two sizes share. The background counts as an object at every step, and comes first.
"""

import itertools
import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from reelwright.encoders.pooling import adaptive_average
from reelwright.encoders.stages import hold_frozen_norms
from reelwright.tasks.segment.models.base import ABSENT, Segmenter, Tracker
from reelwright.tasks.segment.models.matching import global_distances, local_distances, squashed

Encoded = dict[str, Tensor]
"""One frame's maps (C, h, w), among them its `embedding`."""

_EMBEDDING_NOISE = 0.03
_NEAREST_SHARPNESS = 10.0


@dataclass(frozen=True, kw_only=True)
class Design:
    """The fields are those of `TrainSettings`."""

    backbone: str
    window: int
    short_side: int = 480
    neighbours: int = 1
    output_stride: int = 16
    atrous_rates: Sequence[int] = ()
    without: Sequence[str] = ()
    embedding_only: bool = False
    """After the triplet loss, each cell goes to the object that it is nearest to."""
    classes: Sequence[int] = ()
    """If any, these ids are told from each frame alone."""


@dataclass(frozen=True)
class Appearance:
    """What one object looked like in one frame."""

    keys: Tensor
    """Embeddings (cells, C)."""
    statistics: dict[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Past:
    """The lists have an entry for each object."""

    given: Sequence[Sequence[Appearance]]
    """From true masks."""
    recent: Sequence[Sequence[Appearance]]
    """From the last frames."""
    previous: Encoded
    probabilities: Tensor
    """(objects, H, W) in the previous frame. All are 0 where it is void."""
    flow: Tensor | None
    """(2, H, W): from each pixel to where it was, as x and y."""


class Embedding(nn.Sequential):
    """Starts near the identity."""

    def __init__(self, channels: int, width: int, noise: float = _EMBEDDING_NOISE) -> None:
        spatial, mixing = nn.Conv2d(channels, channels, 3, padding=1, groups=channels), nn.Conv2d(channels, width, 1)
        super().__init__(spatial, mixing)
        with torch.no_grad():
            for layer in (spatial, mixing):
                nn.init.dirac_(layer.weight, layer.groups).add_(torch.randn_like(layer.weight), alpha=noise)
                nn.init.zeros_(layer.get_parameter("bias"))
        vars(mixing)["plain_steps"] = True


class Feelvos(Segmenter):
    backbone: nn.Module
    head: nn.Module
    mean: Tensor
    std: Tensor
    zooms = False
    """It looks at a window around the objects, and remembers more frames than the last."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design = design
        self.register_buffer("mean", torch.tensor(IMAGENET_DEFAULT_MEAN))
        self.register_buffer("std", torch.tensor(IMAGENET_DEFAULT_STD))

    @abstractmethod
    def maps(self, frames: Tensor) -> dict[str, Tensor]:
        """From uint8 (N, 3, H, W). With `Design.classes`, `classes` holds their logits."""

    @abstractmethod
    def appearances(self, encoded: Encoded, labels: Tensor, objects: int, given: bool) -> list[Appearance | None]:
        """None for an object that the labels (H, W) lack."""

    @abstractmethod
    def head_logits(self, encoded: Encoded, past: Past) -> Tensor:
        """(objects, h, w)."""

    def adaptable(self) -> list[nn.Module]:
        """What may learn from a single frame."""
        return [part for part in self.children() if part is not self.backbone]

    def architecture(self) -> dict[str, Any]:
        return asdict(self.design)

    def tracker(self) -> Tracker:
        from reelwright.tasks.segment.models.feelvos_tracker import FeelvosTracker

        return FeelvosTracker(self)

    def train(self, mode: bool = True) -> "Feelvos":
        hold_frozen_norms(super().train(mode))
        return self

    def standardised(self, frames: Tensor) -> Tensor:
        pictures = frames.contiguous(memory_format=torch.channels_last) / 255
        return (pictures - self.mean[:, None, None]) / self.std[:, None, None]

    def encode(self, frames: Tensor) -> list[Encoded]:
        maps = self.maps(frames)
        return [dict(zip(maps, own, strict=True)) for own in zip(*(m.unbind() for m in maps.values()), strict=True)]

    def logits(self, encoded: Encoded, past: Past) -> Tensor:
        if self.design.embedding_only:
            cues = [self.global_cue(encoded, past.given), self.local_cue(encoded, past)]
            return -_NEAREST_SHARPNESS * torch.stack(cues).mean(0)
        return self.head_logits(encoded, past).float()

    def global_cue(self, encoded: Encoded, seen: Sequence[Sequence[Appearance]], switch: str = "global") -> Tensor:
        embedding = encoded["embedding"]
        if switch in self.design.without:
            return embedding.new_ones(len(seen), *embedding.shape[1:], dtype=torch.float32)
        queries = embedding.flatten(1).T
        keys = [torch.cat([queries[:0].detach(), *(one.keys for one in own)]) for own in seen]
        distances = torch.stack([global_distances(queries, own, self.design.neighbours) for own in keys])
        return squashed(distances).unflatten(1, embedding.shape[1:])

    def local_cue(self, encoded: Encoded, past: Past) -> Tensor:
        if {"previous", "window"} & set(self.design.without):
            return self.global_cue(encoded, [own[-1:] for own in past.recent], "previous")
        embedding, objects = encoded["embedding"], len(past.given)
        shares, labels = self.scaled(past.probabilities, embedding).max(0)
        labels = labels.masked_fill(shares == 0, -1)
        return squashed(local_distances(embedding, past.previous["embedding"], labels, objects, self.design.window))

    def feedback(self, past: Past) -> Tensor:
        return torch.zeros_like(past.probabilities) if "feedback" in self.design.without else past.probabilities

    def scaled(self, maps: Tensor, like: Tensor) -> Tensor:
        return resized(maps, like.shape[-2:], self.aligns_corners)

    def forward(self, frames: Tensor, given: Tensor, flow: Tensor | None = None) -> Tensor:
        """`flow` is (B, T - 2, 2, H, W), for the frames that are predicted."""
        if self.design.classes:
            return self.maps(frames[:, 2:].flatten(0, 1))["classes"].unflatten(0, (len(frames), -1))
        steps, encoded, results = frames.shape[1], self.encode(frames.flatten(0, 1)), []
        for number, masks in enumerate(given):
            own = encoded[number * steps : (number + 1) * steps]
            logits = self._follow(own, masks, None if flow is None else flow[number])
            results.append(
                F.pad(logits, (0, 0, 0, 0, 0, int(given[:, 0].max().clamp(min=0)) + 1 - logits.shape[1]), value=ABSENT)
            )
        return torch.stack(results)

    def _follow(self, encoded: Sequence[Encoded], masks: Tensor, flow: Tensor | None) -> Tensor:
        objects, labels, found = max(0, int(masks[0].max())) + 1, masks[1], []
        given = [[one] if one else [] for one in self.appearances(encoded[0], masks[0], objects, given=True)]
        recent, probabilities = [list[Appearance]() for _ in given], one_hot(labels, objects)
        for step, (previous, current) in enumerate(itertools.pairwise(encoded[1:])):
            latest = self.appearances(previous, labels, objects, given=False)
            recent = [
                [*own[: self.zooms], one] if one else own[: self.zooms] for own, one in zip(recent, latest, strict=True)
            ]
            past = Past(given, recent, previous, probabilities, None if flow is None else flow[step])
            found.append(self.logits(current, past))
            probabilities = resized(found[-1].detach().softmax(0), labels.shape, self.aligns_corners)
            labels = probabilities.max(0).indices
        return torch.stack(found)


def resized(maps: Tensor, size: Sequence[int], aligned: bool = False) -> Tensor:
    """For (..., h, w). Without aligned corners, shrinking averages."""
    flat = maps.reshape(1, -1, *maps.shape[-2:])
    if size[0] < maps.shape[-2] and not aligned:
        flat = adaptive_average(flat, size)
    else:
        flat = F.interpolate(flat, tuple(size), mode="bilinear", align_corners=aligned)
    return flat.view(*maps.shape[:-2], *size)


def one_hot(labels: Tensor, objects: int) -> Tensor:
    return (labels == torch.arange(objects, device=labels.device)[:, None, None]).float()


def some_cells(inside: Tensor, most: float) -> Tensor:
    """The numbers of up to `most` cells of a boolean map."""
    cells = inside.flatten().nonzero()[:, 0]
    if len(cells) <= most:
        return cells
    # Steps of the golden ratio spread evenly, where even steps could fall into a few columns.
    places = torch.arange(int(most), dtype=torch.float64) * (math.sqrt(5) - 1) / 2 % 1 * len(cells)
    return cells[places.long().to(cells.device)]
