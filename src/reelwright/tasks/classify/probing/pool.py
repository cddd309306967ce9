"""Holds the features of many clips in memory, of which some have labels, so that a fit takes a moment."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from reelwright.data.checks.groups import IndexArray, groups_from_columns
from reelwright.data.checks.survey import Survey
from reelwright.data.loader.augmentation import Augmentation
from reelwright.data.loader.clips import ClipKey, ContentClips
from reelwright.data.loader.preprocessing import Preprocessing
from reelwright.data.packs.reader import Pack
from reelwright.data.splits.grouping import groups_for_scoring
from reelwright.encoders.features.extraction import FeatureExtractor
from reelwright.runtime.hardware import Hardware
from reelwright.tasks.classify.feeds import few_view_keys
from reelwright.tasks.classify.inference import to_probabilities
from reelwright.tasks.classify.labels import LabelledVideos
from reelwright.tasks.classify.models.probe import Probe, ProbeHead
from reelwright.tasks.classify.pooling import Probabilities
from reelwright.tasks.classify.probing.advice import out_of_fold_probabilities
from reelwright.tasks.classify.probing.fitting import ClipFeatures, fit_head

Labels = Mapping[int, tuple[str, ...]]
"""The labels of some rows of the pack."""

_ROWS_AT_ONCE = 1024


class Fit(NamedTuple):
    head: ProbeHead
    classes: Sequence[str]
    multi_label: bool


class ClipPool:
    def __init__(self, pack: Pack, spec: Preprocessing, network: Probe, hardware: Hardware) -> None:
        self.spec = spec
        self.network = network
        self.grow(pack)
        network.encoders.eval().requires_grad_(False).to(hardware.device)
        self.hardware = hardware
        self.features: dict[int, Tensor] = {}
        """Each finished row's pooled features, as (views, F)."""
        self._extractor: FeatureExtractor | None = None

    def grow(self, pack: Pack) -> None:
        """Take a pack that begins with the rows of the last one."""
        spec = self.spec
        self.pack = pack
        self.clips = ContentClips(pack, spec.sampling, spec.size, spec.views, Augmentation(), 0, len(pack))
        self._groups: IndexArray | None = None

    @property
    def groups(self) -> IndexArray:
        if self._groups is None:
            self._groups = groups_for_scoring(Survey(self.pack, quick=True))
        return self._groups

    def keys(self, rows: Sequence[int]) -> list[ClipKey]:
        return few_view_keys(self.spec, self.pack, rows)

    def extract(self, rows: Sequence[int]) -> None:
        """Fetch or compute the features that these rows lack."""
        if keys := self.keys([row for row in rows if row not in self.features]):
            self._extractor = self._extractor or FeatureExtractor(self.network.encoders, self.hardware, self.pack.name)
            features = self._extractor.features(self.clips, keys, self.network.pool, announce=False)
            owners = torch.tensor([key.row for key in keys])
            self.features = self.features | {row: features[owners == row] for row in owners.unique().tolist()}

    def labelled(self, labels: Labels) -> Pack:
        return self.pack.select(list(labels)).with_column("labels", list(labels.values()))

    def _clip_features(self, labels: Labels) -> ClipFeatures:
        pack = self.labelled(labels)
        data = LabelledVideos.of(pack, pack.classes, any(len(names) != 1 for names in labels.values()))
        data = replace(data, groups=groups_from_columns(self.groups[list(labels)]))
        parts = [self.features[row] for row in labels]
        keys = [ClipKey(place, None, view) for place, part in enumerate(parts) for view in range(len(part))]
        return ClipFeatures(data, keys, torch.cat(parts), np.ones(len(keys), bool))

    def fit(self, labels: Labels) -> Fit:
        """Fit a head as a run does. The rows must have their features."""
        clips = self._clip_features(labels)
        head = ProbeHead(self.network.head.blocks, len(clips.data.classes))
        fit_head(head, clips, range(len(labels)), balance=True)
        return Fit(head.eval(), clips.data.classes, clips.data.label_sets is not None)

    def left_out_probabilities(self, fit: Fit, labels: Labels) -> Probabilities:
        """Predict each labelled row from all the others."""
        return out_of_fold_probabilities(fit.head, self._clip_features(labels), balance=True)

    @torch.no_grad()
    def probabilities(self, fit: Fit, rows: Sequence[int]) -> Probabilities:
        found = [np.empty((0, len(fit.classes)))]
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            parts = [self.features[row] for row in rows[first : first + _ROWS_AT_ONCE]]
            views = to_probabilities(fit.head(torch.cat(parts)), fit.multi_label)
            counts = np.array(list(map(len, parts)))
            found.append(np.add.reduceat(views, counts.cumsum() - counts) / counts[:, None])
        return np.concatenate(found)

    @torch.no_grad()
    def embeddings(self, rows: Sequence[int] | IndexArray) -> Tensor:
        """Return a vector of length 1 for each row, in which every block of features weighs alike."""
        features = torch.stack([self.features[row].mean(0) for row in rows])
        head = ProbeHead(self.network.head.blocks, 1)
        head.calibrate(features)
        features.sub_(head.mean).mul_(head.scale)
        return features.div_(features.norm(dim=1, keepdim=True).clamp(min=1e-6))
