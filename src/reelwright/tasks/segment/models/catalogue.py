"""Lists the segmenters by name, with their training defaults."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from reelwright.io.errors import UsageError
from reelwright.tasks.segment.models.base import Segmenter
from reelwright.tasks.segment.models.feelvos import Design, Feelvos
from reelwright.tasks.segment.models.feelvos_light import LightFeelvos
from reelwright.tasks.segment.models.feelvos_paper import PaperFeelvos
from reelwright.tasks.segment.models.sam2 import SAM2_NAMES, SMALLEST_SAM2, Sam2, sam2_architecture
from reelwright.tasks.segment.models.track import TRACK, Track
from reelwright.tasks.segment.samples.sampler import LIGHT_SAMPLING, Sampling

DEFAULT_SEGMENTER = "feelvos"


@dataclass(frozen=True, kw_only=True)
class Entry:
    sampling: Sampling
    lr: float
    """The peak learning rate, as for AdamW."""
    finetune_lr: float
    """The learning rate of the few steps on a video's first frame."""
    batch_size: int
    optimizer: str = "adamw"
    loss: Mapping[str, float] = field(default_factory=lambda: {"softmax": 1.0})
    build: Callable[[Design], Feelvos] | None = None
    design: Design | None = None
    """This and `build` are for FEELVOS."""
    backbone_lr_scale: float = 0.0
    """The backbone's learning rate as a share of the rest's. With 0 it is frozen, if it was loaded."""


_WITH_DICE = {"softmax": 1.0, "dice": 1.0}
_SAM2 = Entry(
    sampling=Sampling(crop=None, scale=(1, 1, 0), most_objects=3),
    lr=2e-5,
    finetune_lr=1e-5,
    batch_size=1,
    loss=_WITH_DICE,
)

SEGMENTERS = {
    "feelvos": Entry(
        build=LightFeelvos,
        design=Design(backbone="resnet18.a1_in1k", window=4),
        sampling=LIGHT_SAMPLING,
        lr=4e-3,
        finetune_lr=3e-4,
        optimizer="muon",
        batch_size=2,
        loss=_WITH_DICE,
    ),
    "feelvos-paper": Entry(
        build=PaperFeelvos,
        design=Design(backbone="xception65.tf_in1k", window=15, atrous_rates=(6, 12, 18)),
        sampling=Sampling(),
        lr=2e-4,
        finetune_lr=2e-5,
        batch_size=1,
        backbone_lr_scale=1.0,
    ),
} | dict.fromkeys(SAM2_NAMES, _SAM2)
"""The segmenters that can be trained."""

SEGMENTER_NAMES = (TRACK, *SEGMENTERS)


def find_segmenter(name: str) -> Entry:
    """Return the training defaults of a segmenter."""
    if name == TRACK:
        raise UsageError(
            f"{TRACK} needs no training. Run `reelwright predict {TRACK} VIDEO --box x,y,width,height --out DIR`, "
            f"or train one of {', '.join(SEGMENTERS)}."
        )
    if name not in SEGMENTERS:
        raise UsageError(f"{name} is not a segmenter. Give one of {', '.join(SEGMENTERS)}.")
    return SEGMENTERS[name]


def published_segmenter(name: str) -> Segmenter:
    if name == TRACK:
        return Track.published(SMALLEST_SAM2)
    if find_segmenter(name).build:
        raise UsageError(
            f"{name} has no published weights. Train it with `reelwright train DATA --out RUN` and give the run "
            "folder, or take track or sam2.1-tiny, which need no training."
        )
    return Sam2.published(name)


def rebuilt_segmenter(name: str, architecture: Mapping[str, Any] | None = None) -> Segmenter:
    """Build a segmenter with random weights, by default in its standard architecture."""
    if name == TRACK:
        return Track(sam2_architecture(SMALLEST_SAM2))
    entry = find_segmenter(name)
    if entry.build is None or entry.design is None:
        return Sam2(architecture or sam2_architecture(name))
    return entry.build(replace(entry.design, **architecture or {}))


def entry_for(network: Segmenter) -> Entry:
    """Return the defaults that suit a network."""
    return next((entry for entry in SEGMENTERS.values() if entry.build is type(network)), _SAM2)
