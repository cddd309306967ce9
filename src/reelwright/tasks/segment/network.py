"""The segmenter that a run starts from: its shape, its first weights, and which of them learn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from reelwright.encoders.image_backbone import download_timm_weights
from reelwright.encoders.weights.files import read_weights
from reelwright.encoders.weights.stored import weights_error
from reelwright.engine.init_weights import FirstWeights
from reelwright.io.errors import UsageError
from reelwright.io.progress import info
from reelwright.tasks.segment.config import FeelvosOptions, PaperFeelvosOptions, SegmentTrainConfig
from reelwright.tasks.segment.models.base import Segmenter
from reelwright.tasks.segment.models.catalogue import DEFAULT_SEGMENTER, Entry, find_segmenter, rebuilt_segmenter
from reelwright.tasks.segment.models.feelvos import Feelvos
from reelwright.tasks.segment.models.sam2 import Sam2

_THAWED_SHARE = 0.02


@dataclass(frozen=True)
class Start:
    name: str
    entry: Entry
    network: Segmenter
    origin: str
    loaded: bool
    """Whether the backbone has learnt before."""
    new_head: bool

    @classmethod
    def of(cls, settings: SegmentTrainConfig, ids: Sequence[int]) -> Self:
        """`ids` are those of the training data's objects."""
        first = FirstWeights.at(settings.weights) if settings.weights else None
        path = first.path if first else None
        name, shape = _choose_model(settings, first)
        entry = find_segmenter(name)
        _refuse_foreign(name, entry, settings)
        torch.manual_seed(settings.seed)
        if entry.build is None and (settings.pretrained if path is None else (path / "config.json").is_file()):
            return cls(name, entry, Sam2.published(path or name), str(path or "its published weights"), True, False)
        network = rebuilt_segmenter(name, shape | _design(settings, ids) if entry.build else shape)
        origin, whole = "random weights", False
        if first is not None:
            origin, whole = (
                str(path),
                _load(network, name, str(path), read_weights(first.weights_file).tensors, settings.reset_head),
            )
        elif settings.pretrained and isinstance(network, Feelvos):
            stored = download_timm_weights(network.design.backbone)
            origin, whole = stored.source, _load(network, name, stored.source, stored.tensors, False)
        return cls(name, entry, network, origin, path is not None or settings.pretrained, not whole)

    def set_rates(self, settings: SegmentTrainConfig, rate: float) -> None:
        if not isinstance(network := self.network, Feelvos):
            return
        share = self.entry.backbone_share if self.loaded else 1.0
        if settings.freeze_backbone is not None:
            share = 0.0 if settings.freeze_backbone else share or _THAWED_SHARE
        network.backbone.requires_grad_(share > 0)
        vars(network.backbone)["lr_scale"] = share
        for layer in network.backbone.modules():
            vars(layer)["skip_muon"] = self.loaded
        if settings.head_lr:
            vars(network.head)["lr_scale"] = settings.head_lr / rate


def _choose_model(settings: SegmentTrainConfig, first: FirstWeights | None) -> tuple[str, dict[str, Any]]:
    """Return the model's name, and its architecture if --weights is a run of the same model."""
    if first is None or first.record is None:
        return settings.model or DEFAULT_SEGMENTER, {}
    if first.record.task != "segment":
        raise UsageError(f"{first.path}: its task is {first.record.task}. Give a segmenter's run as --weights.")
    name = settings.model or first.record.model or DEFAULT_SEGMENTER
    return name, (first.record.architecture or {}) if first.record.model == name else {}


def _refuse_foreign(name: str, entry: Entry, settings: SegmentTrainConfig) -> None:
    foreign = []
    if entry.build is None:
        foreign += settings.changed(*FeelvosOptions.model_fields, "size")
        foreign += [f"--loss {loss}" for loss in ("triplet", "classes") if loss in (settings.loss or ())]
        if settings.freeze_backbone is False:
            foreign.append("--no-freeze-backbone")
    if name != "feelvos-paper":
        foreign += settings.changed(*PaperFeelvosOptions.model_fields)
    if foreign:
        raise UsageError(f"{name} has no use for {', '.join(foreign)}. Leave that out, or give another --model.")


def _design(settings: SegmentTrainConfig, ids: Sequence[int]) -> dict[str, Any]:
    losses = set(settings.loss or ())
    given = {name: getattr(settings, name) for name in ("backbone", "neighbours", "window", "output_stride")} | {
        "short_side": settings.size and min(settings.size),
        "atrous_rates": settings.atrous_rates and tuple(filter(None, settings.atrous_rates)),
        "without": settings.without and list(settings.without),
        "embedding_only": losses == {"triplet"},
        "classes": list(ids) if "classes" in losses else [],
    }
    return {name: value for name, value in given.items() if value is not None}


def _as_backbone(tensors: Mapping[str, Tensor], own: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return an image network's weights under FEELVOS's names for them."""
    colours = {part: tensors.get(f"normalise.{part}", own[part]) for part in ("mean", "std")}
    # timm flattens the names of some networks when it takes their feature maps.
    flat = {f"backbone.{key.replace('.', '_')}": value for key, value in tensors.items()}
    return colours | {key: flat[plain] for key in own if (plain := "backbone." + key[9:].replace(".", "_")) in flat}


def _load(network: Segmenter, name: str, source: str, tensors: Mapping[str, Tensor], reset_head: bool) -> bool:
    """Tells whether the head was loaded too. For FEELVOS, a backbone's own weights will do."""
    own = network.state_dict()
    whole = not reset_head
    if isinstance(network, Feelvos) and not any(key.startswith("backbone.") for key in tensors):
        tensors = _as_backbone(tensors, own)
        whole = False
    wanted = [key for key in own if whole or key.startswith("backbone.") or key in ("mean", "std")]
    wanted = [key for key in wanted if key in tensors or not key.endswith("num_batches_tracked")]
    if unfit := [key for key in wanted if key not in tensors or tensors[key].shape != own[key].shape]:
        remedy = "Give the --model and --backbone that they were trained with, or --reset-head for another head."
        raise weights_error(source, f"these weights do not fit {name}, first at {unfit[0]}", remedy)
    network.load_state_dict({key: tensors[key] for key in wanted}, strict=False)
    if reset_head:
        info(f"Only the backbone is taken from {source}.")
    return whole
