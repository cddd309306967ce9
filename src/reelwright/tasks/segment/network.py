"""Builds the segmenter that a run starts from, loads its initial weights, and chooses which of them learn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from reelwright.encoders.image_backbone import download_timm_weights
from reelwright.encoders.weights.files import read_weights
from reelwright.encoders.weights.stored import weights_error
from reelwright.engine.init_weights import InitialWeights
from reelwright.io.errors import UsageError
from reelwright.io.progress import info
from reelwright.tasks.segment.config import FeelvosOptions, PaperFeelvosOptions, SegmentTrainConfig
from reelwright.tasks.segment.models.base import Segmenter
from reelwright.tasks.segment.models.catalogue import DEFAULT_SEGMENTER, Entry, find_segmenter, rebuilt_segmenter
from reelwright.tasks.segment.models.feelvos import Feelvos
from reelwright.tasks.segment.models.sam2 import Sam2

_UNFROZEN_LR_SCALE = 0.02


@dataclass(frozen=True)
class InitialNetwork:
    name: str
    entry: Entry
    network: Segmenter
    origin: str
    loaded: bool
    """Whether the backbone has trained weights."""
    new_head: bool

    @classmethod
    def of(cls, config: SegmentTrainConfig, ids: Sequence[int]) -> Self:
        """Build and initialise the network. `ids` are those of the training data's objects."""
        initial = InitialWeights.at(config.weights)
        path = initial.path if initial else None
        name, shape = _choose_model(config, initial)
        entry = find_segmenter(name)
        _refuse_unused_options(name, entry, config)
        torch.manual_seed(config.seed)
        if entry.build is None and (config.pretrained if path is None else (path / "config.json").is_file()):
            return cls(name, entry, Sam2.published(path or name), str(path or "its published weights"), True, False)
        network = rebuilt_segmenter(name, shape | _design(config, ids) if entry.build else shape)
        origin = "random weights"
        has_head = False
        if initial is not None:
            origin = str(path)
            has_head = _load(network, name, origin, read_weights(initial.weights_file).tensors, config.reset_head)
        elif config.pretrained and isinstance(network, Feelvos):
            stored = download_timm_weights(network.design.backbone)
            origin = stored.source
            has_head = _load(network, name, stored.source, stored.tensors, False)
        return cls(name, entry, network, origin, path is not None or config.pretrained, not has_head)

    def set_lr_scales(self, config: SegmentTrainConfig, lr: float) -> None:
        network = self.network
        if not isinstance(network, Feelvos):
            return
        share = self.entry.backbone_lr_scale if self.loaded else 1.0
        if config.freeze_backbone is not None:
            share = 0.0 if config.freeze_backbone else share or _UNFROZEN_LR_SCALE
        network.backbone.requires_grad_(share > 0)
        vars(network.backbone)["lr_scale"] = share
        for layer in network.backbone.modules():
            vars(layer)["skip_muon"] = self.loaded
        if config.head_lr:
            vars(network.head)["lr_scale"] = config.head_lr / lr


def _choose_model(config: SegmentTrainConfig, initial: InitialWeights | None) -> tuple[str, dict[str, Any]]:
    """Return the model's name, and its architecture if --weights is a run of the same model."""
    if initial is None or initial.record is None:
        return config.model or DEFAULT_SEGMENTER, {}
    if initial.record.task != "segment":
        raise UsageError(f"{initial.path}: its task is {initial.record.task}. Give a segmenter's run as --weights.")
    name = config.model or initial.record.model or DEFAULT_SEGMENTER
    return name, (initial.record.architecture or {}) if initial.record.model == name else {}


def _refuse_unused_options(name: str, entry: Entry, config: SegmentTrainConfig) -> None:
    unused = []
    if entry.build is None:
        unused += config.changed(*FeelvosOptions.model_fields, "size")
        unused += [f"--loss {loss}" for loss in ("triplet", "classes") if loss in (config.loss or ())]
        if config.freeze_backbone is False:
            unused.append("--no-freeze-backbone")
    if name != "feelvos-paper":
        unused += config.changed(*PaperFeelvosOptions.model_fields)
    if unused:
        raise UsageError(f"{name} has no use for {', '.join(unused)}. Leave that out, or give another --model.")


def _design(config: SegmentTrainConfig, ids: Sequence[int]) -> dict[str, Any]:
    losses = set(config.loss or ())
    given = {name: getattr(config, name) for name in ("backbone", "neighbours", "window", "output_stride")} | {
        "short_side": config.size and min(config.size),
        "atrous_rates": config.atrous_rates and tuple(filter(None, config.atrous_rates)),
        "without": config.without and list(config.without),
        "embedding_only": losses == {"triplet"},
        "classes": list(ids) if "classes" in losses else [],
    }
    return {name: value for name, value in given.items() if value is not None}


def _as_backbone(tensors: Mapping[str, Tensor], state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return an image network's weights under FEELVOS's names for them."""
    colours = {part: tensors.get(f"normalise.{part}", state[part]) for part in ("mean", "std")}
    # timm flattens the names of some networks when it takes their feature maps.
    flat = {f"backbone.{key.replace('.', '_')}": value for key, value in tensors.items()}
    flat_keys = {key: "backbone." + key[9:].replace(".", "_") for key in state}
    return colours | {key: flat[flat_key] for key, flat_key in flat_keys.items() if flat_key in flat}


def _load(network: Segmenter, name: str, source: str, tensors: Mapping[str, Tensor], reset_head: bool) -> bool:
    """Load the weights, and tell whether they included the head. For FEELVOS, a backbone's own weights will do."""
    state = network.state_dict()
    has_head = not reset_head
    if isinstance(network, Feelvos) and not any(key.startswith("backbone.") for key in tensors):
        tensors = _as_backbone(tensors, state)
        has_head = False
    wanted = [key for key in state if has_head or key.startswith("backbone.") or key in ("mean", "std")]
    wanted = [key for key in wanted if key in tensors or not key.endswith("num_batches_tracked")]
    if mismatched := [key for key in wanted if key not in tensors or tensors[key].shape != state[key].shape]:
        remedy = "Give the --model and --backbone that they were trained with, or --reset-head for another head."
        raise weights_error(source, f"these weights do not fit {name}, first at {mismatched[0]}", remedy)
    network.load_state_dict({key: tensors[key] for key in wanted}, strict=False)
    if reset_head:
        info(f"Only the backbone is taken from {source}.")
    return has_head
