"""What a segmenter learns from: the losses on its logits, or on its embeddings."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reelwright.engine.train_step import Loss
from reelwright.media.masks import VOID
from reelwright.tasks.segment.models.base import Segmenter
from reelwright.tasks.segment.models.feelvos import Feelvos, subsample_cells
from reelwright.tasks.segment.models.matching import global_distances

_ANCHORS, _TRIPLET_WEIGHT, _TRIPLET_MARGIN = 256, 3.0, 1.0


def hard_share(step: int, steps: int, final: float, reached_after: float) -> float:
    """The share of the pixels that the loss keeps. It falls from 1 to `final` over the share `reached_after`."""
    return 1 - (1 - final) * (min(1, step / (reached_after * steps)) if reached_after else 1)


def hardest_pixels(logits: Tensor, ids: Tensor, share: float) -> Tensor:
    """The mean cross-entropy of one video's hardest pixels. `logits` are (T, objects, H, W)."""
    losses = F.cross_entropy(logits, ids, ignore_index=VOID, reduction="none").flatten()
    kept = max(1, int(share * int((ids != VOID).sum())))
    return losses.topk(kept, sorted=False).values.mean()


def dice(logits: Tensor, ids: Tensor, objects: int) -> Tensor:
    """One less the soft Dice coefficient, in which a small object counts as much as a large one."""
    found = logits.softmax(1)[:, 1 : objects + 1] * (ids != VOID)[:, None]
    truth = ids[:, None] == torch.arange(1, objects + 1, device=ids.device)[:, None, None]
    return 1 - ((2 * (found * truth).sum((0, 2, 3)) + 1) / (found.sum((0, 2, 3)) + truth.sum((0, 2, 3)) + 1)).mean()


def triplet(embeddings: Tensor, ids: Tensor) -> Tensor:
    """Anchors in the first of (T, C, h, w) should be nearer to their own object in later frames than to others."""
    cells, owners = embeddings.movedim(1, 3).flatten(1, 2), ids.flatten(1)
    anchors = subsample_cells(owners[0] != VOID, _ANCHORS)
    pool, pool_owners, margins = cells[1:].flatten(0, 1), owners[1:].flatten(), []
    for number in owners[0, anchors].unique().tolist():
        own, same = cells[0, anchors[owners[0, anchors] == number]], pool_owners == number
        if same.any() and (other := ~same & (pool_owners != VOID)).any():
            margins.append(global_distances(own, pool[same]) - global_distances(own, pool[other]))
    return _TRIPLET_WEIGHT * F.relu(torch.cat(margins) + _TRIPLET_MARGIN).mean() if margins else 0 * cells.sum()


class SegmentationLoss(nn.Module):
    """A network with its losses. They are taken here, as they need the masks and the step as well as the logits."""

    def __init__(self, network: Segmenter, weights: Mapping[str, float], upsample: bool, loss: Loss | None) -> None:
        super().__init__()
        self.network, self._weights, self._upsample, self._own = network, weights, upsample, (loss,)

    def forward(self, frames: Tensor, ids: Tensor, previous: Tensor, share: Tensor, *flow: Tensor) -> dict[str, Tensor]:
        ids, terms = ids.long(), dict[str, Tensor]()
        if "triplet" in self._weights:
            assert isinstance(self.network, Feelvos)
            embeddings = self.network.forward_features(frames.flatten(0, 1))["embedding"].unflatten(0, ids.shape[:2])
            terms["triplet"] = torch.stack(list(map(triplet, embeddings, _shrunk(ids, embeddings)))).mean()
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
            ids = _shrunk(ids, logits)
        if (own := self._own[0]) is not None:
            return {"own": own(logits.flatten(0, 1), ids.flatten(0, 1))}
        terms = {}
        for name in {"softmax", "classes"} & set(self._weights):
            terms[name] = torch.stack([hardest_pixels(*video, share) for video in zip(logits, ids, strict=True)]).mean()
        if "dice" in self._weights:
            counts = [logits.shape[2] - 1] * len(ids) if "classes" in self._weights else objects
            terms["dice"] = torch.stack(list(map(dice, logits, ids, counts))).mean()
        return terms


def figures_of(figures: dict[str, Tensor], targets: Tensor) -> dict[str, Tensor]:
    """The objective for a `SegmentationLoss`."""
    return figures


def _shrunk(ids: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(ids.float(), like.shape[-2:], mode="nearest-exact").long()
