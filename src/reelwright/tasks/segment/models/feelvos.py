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

from reelwright.encoders.pooling import adaptive_avg_pool2d
from reelwright.encoders.stages import eval_frozen_norms
from reelwright.tasks.segment.models.base import ABSENT, Segmenter, Tracker
from reelwright.tasks.segment.models.matching import global_distances, local_distances, normalise_distance

FrameFeatures = dict[str, Tensor]
"""One frame's maps (C, h, w), among them its `embedding`."""

_EMBEDDING_NOISE = 0.03
_NEAREST_SHARPNESS = 10.0


@dataclass(frozen=True, kw_only=True)
class Design:
    """Holds the architecture that a run stores. Each field is the training setting of that name."""

    backbone: str
    window: int
    short_side: int = 480
    neighbours: int = 1
    output_stride: int = 16
    atrous_rates: Sequence[int] = ()
    without: Sequence[str] = ()
    embedding_only: bool = False
    """Whether each cell goes to the object whose embedding is nearest, as after training by the triplet loss."""
    classes: Sequence[int] = ()
    """If any, these ids are told from each frame alone."""


@dataclass(frozen=True)
class Appearance:
    """Describes what one object looked like in one frame."""

    keys: Tensor
    """Embeddings (cells, C) of some of its cells."""
    statistics: dict[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class History:
    """Holds what is known of earlier frames. The lists have an entry for each object."""

    given: Sequence[Sequence[Appearance]]
    """Its appearances in frames with a true mask."""
    recent: Sequence[Sequence[Appearance]]
    """Its appearances in the last frames."""
    previous: FrameFeatures
    probabilities: Tensor
    """The previous frame's probabilities (objects, H, W). All are 0 where it is void."""
    flow: Tensor | None
    """The flow (2, H, W) from each pixel to where it was, as x and y."""


class Embedding(nn.Sequential):
    """A separable convolution that starts near the identity."""

    def __init__(self, channels: int, width: int, noise: float = _EMBEDDING_NOISE) -> None:
        spatial = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        mixing = nn.Conv2d(channels, width, 1)
        super().__init__(spatial, mixing)
        with torch.no_grad():
            for layer in (spatial, mixing):
                nn.init.dirac_(layer.weight, layer.groups).add_(torch.randn_like(layer.weight), alpha=noise)
                nn.init.zeros_(layer.get_parameter("bias"))
        vars(mixing)["skip_muon"] = True


class Feelvos(Segmenter):
    backbone: nn.Module
    head: nn.Module
    mean: Tensor
    std: Tensor
    zooms = False
    """Whether it looks at a window around the objects, and remembers more frames than the last."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design = design
        self.register_buffer("mean", torch.tensor(IMAGENET_DEFAULT_MEAN))
        self.register_buffer("std", torch.tensor(IMAGENET_DEFAULT_STD))

    @abstractmethod
    def forward_features(self, frames: Tensor) -> dict[str, Tensor]:
        """Maps uint8 frames (N, 3, H, W) to named maps (N, C, h, w). With `Design.classes`, `classes` has logits."""

    @abstractmethod
    def appearances(self, encoded: FrameFeatures, labels: Tensor, objects: int, given: bool) -> list[Appearance | None]:
        """Describes each object in the labels (H, W), with None for one that they lack."""

    @abstractmethod
    def forward_head(self, encoded: FrameFeatures, history: History) -> Tensor:
        """Returns one frame's logits (objects, h, w)."""

    def adaptable_modules(self) -> list[nn.Module]:
        """Returns the modules that may learn from a single frame."""
        return [part for part in self.children() if part is not self.backbone]

    def architecture(self) -> dict[str, Any]:
        return asdict(self.design)

    def tracker(self) -> Tracker:
        from reelwright.tasks.segment.models.feelvos_tracker import FeelvosTracker

        return FeelvosTracker(self)

    def train(self, mode: bool = True) -> "Feelvos":
        eval_frozen_norms(super().train(mode))
        return self

    def normalise(self, frames: Tensor) -> Tensor:
        images = frames.contiguous(memory_format=torch.channels_last) / 255
        return (images - self.mean[:, None, None]) / self.std[:, None, None]

    def encode(self, frames: Tensor) -> list[FrameFeatures]:
        maps = self.forward_features(frames)
        by_frame = zip(*(batch.unbind() for batch in maps.values()), strict=True)
        return [dict(zip(maps, frame_maps, strict=True)) for frame_maps in by_frame]

    def logits(self, encoded: FrameFeatures, history: History) -> Tensor:
        if self.design.embedding_only:
            cues = [self.global_cue(encoded, history.given), self.local_cue(encoded, history)]
            return -_NEAREST_SHARPNESS * torch.stack(cues).mean(0)
        return self.forward_head(encoded, history).float()

    def global_cue(
        self, encoded: FrameFeatures, appearances: Sequence[Sequence[Appearance]], switch: str = "global"
    ) -> Tensor:
        embedding = encoded["embedding"]
        if switch in self.design.without:
            return embedding.new_ones(len(appearances), *embedding.shape[1:], dtype=torch.float32)
        queries = embedding.flatten(1).T
        by_object = [torch.cat([queries[:0].detach(), *(frame.keys for frame in frames)]) for frames in appearances]
        distances = torch.stack([global_distances(queries, keys, self.design.neighbours) for keys in by_object])
        return normalise_distance(distances).unflatten(1, embedding.shape[1:])

    def local_cue(self, encoded: FrameFeatures, history: History) -> Tensor:
        if {"previous", "window"} & set(self.design.without):
            return self.global_cue(encoded, [frames[-1:] for frames in history.recent], "previous")
        embedding = encoded["embedding"]
        objects = len(history.given)
        shares, labels = self.resize_like(history.probabilities, embedding).max(0)
        labels = labels.masked_fill(shares == 0, -1)
        distances = local_distances(embedding, history.previous["embedding"], labels, objects, self.design.window)
        return normalise_distance(distances)

    def previous_probabilities(self, history: History) -> Tensor:
        return torch.zeros_like(history.probabilities) if "feedback" in self.design.without else history.probabilities

    def resize_like(self, maps: Tensor, like: Tensor) -> Tensor:
        return resize_maps(maps, like.shape[-2:], self.aligns_corners)

    def forward(self, frames: Tensor, given: Tensor, flow: Tensor | None = None) -> Tensor:
        """Return the logits of the predicted frames. `flow` is their optical flow, (B, T - 2, 2, H, W)."""
        if self.design.classes:
            return self.forward_features(frames[:, 2:].flatten(0, 1))["classes"].unflatten(0, (len(frames), -1))
        steps = frames.shape[1]
        encoded = self.encode(frames.flatten(0, 1))
        objects = int(given[:, 0].max().clamp(min=0)) + 1
        results = []
        for sample, masks in enumerate(given):
            clip = encoded[sample * steps : (sample + 1) * steps]
            logits = self._track_clip(clip, masks, None if flow is None else flow[sample])
            results.append(F.pad(logits, (0, 0, 0, 0, 0, objects - logits.shape[1]), value=ABSENT))
        return torch.stack(results)

    def _track_clip(self, encoded: Sequence[FrameFeatures], masks: Tensor, flow: Tensor | None) -> Tensor:
        """Returns one sample's logits (T - 2, objects, h, w), from the masks (2, H, W) of its first two frames."""
        objects = max(0, int(masks[0].max())) + 1
        given = [[first] if first else [] for first in self.appearances(encoded[0], masks[0], objects, given=True)]
        recent = [list[Appearance]() for _ in given]
        kept = 1 if self.zooms else 0
        labels = masks[1]
        probabilities = one_hot(labels, objects)
        logits = []
        for step, (previous, current) in enumerate(itertools.pairwise(encoded[1:])):
            latest = self.appearances(previous, labels, objects, given=False)
            recent = [[*old[:kept], new] if new else old[:kept] for old, new in zip(recent, latest, strict=True)]
            history = History(given, recent, previous, probabilities, None if flow is None else flow[step])
            logits.append(self.logits(current, history))
            probabilities = resize_maps(logits[-1].detach().softmax(0), labels.shape, self.aligns_corners)
            labels = probabilities.max(0).indices
        return torch.stack(logits)


def resize_maps(maps: Tensor, size: Sequence[int], aligned: bool = False) -> Tensor:
    """Resizes maps (..., h, w). Without aligned corners, shrinking averages."""
    flat = maps.reshape(1, -1, *maps.shape[-2:])
    if size[0] < maps.shape[-2] and not aligned:
        flat = adaptive_avg_pool2d(flat, size)
    else:
        flat = F.interpolate(flat, tuple(size), mode="bilinear", align_corners=aligned)
    return flat.view(*maps.shape[:-2], *size)


def one_hot(labels: Tensor, objects: int) -> Tensor:
    """Maps labels (H, W) to (objects, H, W). Unlike torch's, it takes void labels, and gives them zeros."""
    return (labels == torch.arange(objects, device=labels.device)[:, None, None]).float()


def subsample_cells(inside: Tensor, limit: float) -> Tensor:
    """Returns the flat indices of up to `limit` cells of a boolean map."""
    cells = inside.flatten().nonzero()[:, 0]
    if len(cells) <= limit:
        return cells
    # Steps of the golden ratio spread evenly, where even steps could fall into a few columns.
    positions = torch.arange(int(limit), dtype=torch.float64) * (math.sqrt(5) - 1) / 2 % 1 * len(cells)
    return cells[positions.long().to(cells.device)]
