"""The default classifier: frozen encoders, their features pooled over time, and a head that is linear in those."""

import itertools
from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from reelwright.encoders.features import catalogue as encoders
from reelwright.encoders.features.base import Block, Series, in_float32
from reelwright.encoders.features.catalogue import Architecture, EncoderSet
from reelwright.encoders.layers import Standardise
from reelwright.encoders.stages import Stage
from reelwright.tasks.classify.default_clip import CLIP
from reelwright.tasks.classify.models.base import Classifier, Defaults, Entry

NAME = "probe"
MOST_VIDEOS = 50_000
"""It is the default up to this many. Their features and one fit take 8 GB."""
FLOW = ("kinematics", "correlations")
TIERS = (
    (*FLOW, "resnet18"),
    (*FLOW, "differences@subject", "resnet18"),
    (*FLOW, "differences@subject", "dinov2-small", "dinov2-small@spot"),
    (*FLOW, "differences@subject", "differences", "dinov2-small", "dinov2-small@spot", "dinov2-small@subject"),
)
"""The default sets of encoders, from the cheapest on. A run takes the last that its budget allows."""

_FREQUENCIES = 512
_STAGES = 5


class Probe(Classifier):
    always_calibrated = True
    stream_hop = 8

    def __init__(self, architecture: Architecture, classes: int) -> None:
        super().__init__()
        self.encoders = EncoderSet(architecture)
        self._new_head(classes)

    def keep(self, names: Sequence[str]) -> None:
        """Drops all other encoders. The head is then new."""
        self.encoders.keep(names)
        self._new_head(self.head.linear.out_features)

    def _new_head(self, classes: int) -> None:
        encoders = list(self.encoders.encoders.values())
        self.head = ProbeHead([block for encoder in encoders for block in encoder.blocks], classes)
        starts = itertools.accumulate((sum(block.size for block in one.blocks) for one in encoders), initial=0)
        scenes = [slice(at, at + one.scene_width) for at, one in zip(starts, encoders, strict=False) if one.scene_width]
        self.scene_features = scenes[-1] if scenes else slice(None)

    def stages(self) -> list[Stage]:
        """Divides each backbone by depth into as many stages, and joins those of one depth."""
        stages: list[Stage] = [[] for _ in range(_STAGES)]
        for own in self.encoders.backbone_stages():
            for depth, stage in enumerate(own):
                stages[depth * _STAGES // len(own)] += stage
        return [stage for stage in stages if stage]

    def remap_key(self, name: str) -> list[str]:
        return [f"encoders.{name}"]

    def pool(self, outputs: Mapping[str, Series]) -> Tensor:
        """Pools the encoders' features over time, into the head's input (B, F)."""
        encoders = self.encoders.encoders.items()
        return torch.cat([block.pool(outputs[name]) for name, encoder in encoders for block in encoder.blocks], 1)

    def forward_features(self, clips: Tensor) -> Tensor:
        return self.pool(self.encoders(clips))


class ProbeHead(Standardise):
    """A linear layer over standardised blocks of features, each of length 1 whatever its width.

    A block of measured quantities is first mapped to random Fourier features (Rahimi and Recht, 2007), in which a
    linear function is a smooth, curved function of the quantities.
    """

    lr_scale = 4.0
    frequencies: Tensor

    def __init__(self, blocks: Sequence[Block], classes: int) -> None:
        super().__init__(sum(block.size for block in blocks))
        self.blocks = list(blocks)
        self._sizes = [block.size for block in blocks]
        widest = max((block.size for block in blocks if block.measured), default=1)
        generator = torch.Generator().manual_seed(0)
        self.register_buffer("frequencies", torch.randn(widest, _FREQUENCIES, generator=generator, device="cpu"))
        self.dropout = nn.Dropout(0.2)
        self.linear = nn.Linear(sum(2 * _FREQUENCIES if block.measured else block.size for block in blocks), classes)
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    @torch.no_grad()
    def calibrate(self, features: Tensor) -> None:
        """Measures training features (N, F). A floor keeps a nearly constant one from being blown up."""
        self.mean.copy_(features.mean(0))
        scales = []
        for std in features.std(0, correction=0).split(self._sizes):
            scale = 1 / (std + 0.1 * std.mean() + 1e-3)
            scales.append(scale / (std * scale).norm().clamp(min=1))
        self.scale.copy_(torch.cat(scales))

    def expand(self, features: Tensor) -> list[Tensor]:
        """Returns the linear layer's input, block by block."""
        expanded = list(super().forward(features).split(self._sizes, 1))
        for place, block in enumerate(self.blocks):
            if block.measured:
                phases = expanded[place] @ self.frequencies[: block.size]
                expanded[place] = torch.cat([phases.cos(), phases.sin()], 1) / _FREQUENCIES**0.5
        return expanded

    def forward(self, features: Tensor) -> Tensor:
        with in_float32(features):
            return self.linear(self.dropout(torch.cat(self.expand(features), 1)))


def entry(architecture: Architecture | None = None) -> Entry:
    architecture = architecture or encoders.describe(TIERS[-1])
    return Entry(
        family=NAME,
        build=partial(Probe, architecture),
        defaults=Defaults(
            clip=CLIP,
            min_pretrained_side=0,
            lr=5e-4,
            finetune_lr=2e-5,
            head_lr_scale=100,
            frozen_stages=_STAGES - 1,
            min_steps=0,
        ),
        published=partial(encoders.download, architecture),
        classes=2,
        architecture=architecture,
    )
