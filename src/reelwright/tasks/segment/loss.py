"""Computes a segmenter's losses, on its logits or on its embeddings."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reelwright.engine.train_step import Loss
from reelwright.media.masks import VOID
from reelwright.tasks.segment.models.base import Segmenter
from reelwright.tasks.segment.models.feelvos import Feelvos, subsample_cells
from reelwright.tasks.segment.models.matching import global_distances

_ANCHORS = 256
_TRIPLET_WEIGHT = 3.0
_TRIPLET_MARGIN = 1.0


def hard_pixel_share(step: int, steps: int, final: float, reached_after: float) -> float:
    """Return the share of pixels that the loss keeps. It falls from 1 to `final` over the share `reached_after`."""
    return 1 - (1 - final) * (min(1, step / (reached_after * steps)) if reached_after else 1)


def hard_pixel_cross_entropy(logits: Tensor, ids: Tensor, share: float) -> Tensor:
    """Return the mean cross-entropy of one video's hardest pixels. `logits` are (T, objects, H, W)."""
    losses = F.cross_entropy(logits, ids, ignore_index=VOID, reduction="none").flatten()
    kept = max(1, int(share * int((ids != VOID).sum())))
    return losses.topk(kept, sorted=False).values.mean()


def dice(logits: Tensor, ids: Tensor, objects: int) -> Tensor:
    """Return one minus the soft Dice coefficient, in which a small object counts as much as a large one."""
    probabilities = logits.softmax(1)[:, 1 : objects + 1] * (ids != VOID)[:, None]
    truth = ids[:, None] == torch.arange(1, objects + 1, device=ids.device)[:, None, None]
    return (
        1
        - (
            (2 * (probabilities * truth).sum((0, 2, 3)) + 1) / (probabilities.sum((0, 2, 3)) + truth.sum((0, 2, 3)) + 1)
        ).mean()
    )


def triplet(embeddings: Tensor, ids: Tensor) -> Tensor:
    """Return a loss that draws anchors in the first of (T, C, h, w) to their own object in the later frames."""
    cells = embeddings.movedim(1, 3).flatten(1, 2)
    owners = ids.flatten(1)
    anchors = subsample_cells(owners[0] != VOID, _ANCHORS)
    pool = cells[1:].flatten(0, 1)
    pool_owners = owners[1:].flatten()
    margins = []
    for number in owners[0, anchors].unique().tolist():
        anchor_cells = cells[0, anchors[owners[0, anchors] == number]]
        same = pool_owners == number
        other = ~same & (pool_owners != VOID)
        if same.any() and other.any():
            margins.append(global_distances(anchor_cells, pool[same]) - global_distances(anchor_cells, pool[other]))
    return _TRIPLET_WEIGHT * F.relu(torch.cat(margins) + _TRIPLET_MARGIN).mean() if margins else 0 * cells.sum()


class SegmentationLoss(nn.Module):
    """Wraps a network with its losses, which need the masks and the step as well as the logits."""

    def __init__(self, network: Segmenter, weights: Mapping[str, float], upsample: bool, loss: Loss | None) -> None:
        super().__init__()
        self.network = network
        self._weights = weights
        self._upsample = upsample
        self._custom = (loss,)  # in a tuple, so that a loss that is a module does not become a submodule

    def forward(self, frames: Tensor, ids: Tensor, previous: Tensor, share: Tensor, *flow: Tensor) -> dict[str, Tensor]:
        ids = ids.long()
        terms = dict[str, Tensor]()
        if "triplet" in self._weights:
            assert isinstance(self.network, Feelvos)
            embeddings = self.network.forward_features(frames.flatten(0, 1))["embedding"].unflatten(0, ids.shape[:2])
            terms["triplet"] = torch.stack(list(map(triplet, embeddings, _downsample_ids(ids, embeddings)))).mean()
        if set(self._weights) != {"triplet"}:
            logits = self.network(frames, torch.stack([ids[:, 0], previous.long()], 1), *flow).float()
            terms |= self._on_logits(logits, ids[:, 2:], ids[:, 0].flatten(1).amax(1).tolist(), float(share))
        loss = torch.stack([self._weights.get(name, 1) * term for name, term in terms.items()]).sum()
        return {"loss": loss} | (terms if len(terms) > 1 else {})

    def _on_logits(self, logits: Tensor, ids: Tensor, objects: list[int], share: float) -> dict[str, Tensor]:
        if self._upsample:
            aligned = self.network.aligns_corners
            flat = F.interpolate(logits.flatten(0, 1), ids.shape[2:], mode="bilinear", align_corners=aligned)
            logits = flat.unflatten(0, logits.shape[:2])
        else:
            ids = _downsample_ids(ids, logits)
        (custom,) = self._custom
        if custom is not None:
            return {"own": custom(logits.flatten(0, 1), ids.flatten(0, 1))}
        terms = {}
        for name in {"softmax", "classes"} & set(self._weights):
            terms[name] = torch.stack(
                [hard_pixel_cross_entropy(*video, share) for video in zip(logits, ids, strict=True)]
            ).mean()
        if "dice" in self._weights:
            counts = [logits.shape[2] - 1] * len(ids) if "classes" in self._weights else objects
            terms["dice"] = torch.stack(list(map(dice, logits, ids, counts))).mean()
        return terms


def pass_losses(losses: dict[str, Tensor], targets: Tensor) -> dict[str, Tensor]:
    """Pass on the losses that a `SegmentationLoss` has computed, as a training step's objective."""
    return losses


def _downsample_ids(ids: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(ids.float(), like.shape[-2:], mode="nearest-exact").long()
