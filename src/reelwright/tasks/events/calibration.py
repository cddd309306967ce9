"""Measures the training features: their mean and spread, and how they differ from one scene to another."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from reelwright.tasks.events.network import EventNetwork
from reelwright.tasks.events.store import StepStore
from reelwright.tasks.events.targets import Stretch

_SCENE_STEPS = 1024
_MAX_SCENES = 128
_RIDGE = 1.0


def _scenes(stretches: Sequence[Stretch]) -> list[tuple[Stretch, slice]]:
    """Return an even sample of the training footage, in parts of a few minutes at most."""
    parts = []
    for stretch in stretches:
        length = math.ceil(len(stretch.rows) / math.ceil(len(stretch.rows) / _SCENE_STEPS))
        starts = range(0, len(stretch.rows), length)
        parts += [(stretch, slice(start, start + length)) for start in starts]
    parts = [(stretch, part) for stretch, part in parts if stretch.known[part].any()] or parts
    return parts[:: math.ceil(len(parts) / _MAX_SCENES)]


def calibrate(network: EventNetwork, store: StepStore, stretches: Sequence[Stretch]) -> None:
    """Set the head's standardisation. A floor keeps a nearly constant feature from being blown up."""
    count = 0
    sums = torch.zeros(2, len(network.head.standardise.mean), dtype=torch.float64)
    extremes = torch.empty(0, sums.shape[1])
    for stretch in stretches:
        for piece in store.pieces(stretch.rows):
            count += len(piece)
            extremes = torch.stack(torch.cat([extremes, piece]).aminmax(dim=0))
            sums += torch.stack([piece.double().sum(0), piece.double().square().sum(0)])
    mean = sums[0] / count
    spread = (sums[1] / count - mean.square()).clamp(min=0).sqrt()
    blocks = [(one.width, one.weight) for one in network.step_encoders.values()] or [(len(mean), 1.0)]
    # Other programs' features may each have a unit of their own. Ours may vary by nothing but the codec's noise.
    share, least = (0.1, 1e-3) if network.encoders else (0.0, 0.0)
    parts = spread.split([width for width, _ in blocks])
    scale = torch.cat(
        [weight / (part + share * part.mean() + least) for part, (_, weight) in zip(parts, blocks, strict=True)]
    )
    network.head.standardise.low.copy_(extremes[0])
    network.head.standardise.high.copy_(extremes[1])
    network.head.standardise.mean.copy_(mean)
    network.head.standardise.scale.copy_(torch.where(spread > 1e-6 * mean.abs(), scale, 0))


def scene_offsets(store: StepStore, stretches: Sequence[Stretch]) -> Tensor:
    """Return (scenes, F): how each scene's features differ on average from what its labels would lead one to expect.

    A plain mean would also hold what happens there, and adding it to another scene could change the true label.
    """
    label_means, feature_means = [], []
    gram: Tensor | float = 0.0
    moments: Tensor | float = 0.0
    for stretch, part in _scenes(stretches):
        known = torch.from_numpy(stretch.known[part] | ~stretch.known[part].any())
        features = store.read(stretch.rows[part])[known].double()
        labels = torch.from_numpy(stretch.targets[part])[known].double()
        labels = torch.cat([labels, torch.ones(len(labels), 1)], 1)
        gram = gram + labels.T @ labels
        moments = moments + labels.T @ features
        label_means.append(labels.mean(0))
        feature_means.append(features.mean(0))
    effects = torch.linalg.solve(gram + _RIDGE * torch.eye(len(label_means[0])), moments)
    return (torch.stack(feature_means) - torch.stack(label_means) @ effects).float()
