"""Wraps the image and video networks of transformers as backbones: any image model, X-CLIP and V-JEPA 2."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from reelwright.encoders.features.backbones import as_grid, by_clip, measure_widths
from reelwright.encoders.features.base import Backbone
from reelwright.encoders.layers import Normalise
from reelwright.encoders.stages import Stage, infer_stages
from reelwright.encoders.transformers_files import PROCESSOR_FILES, mean_and_std, read_first_json, stored_description
from reelwright.encoders.transformers_library import (
    PublishedNames,
    explain_load_errors,
    import_transformers,
    refuse_partial_load,
)
from reelwright.io.errors import UsageError

_VJEPA_FRAMES = 16
_USUAL_SIDE = 224


def describe(source: str) -> dict[str, Any]:
    """Reads what builds the network of this repository or folder. Of a model with text, it is the vision tower."""
    config = read_first_json(source, "config.json") or {}
    processor = read_first_json(source, *PROCESSOR_FILES)
    if processor is None or config.get("model_type") not in import_transformers().CONFIG_MAPPING:
        raise UsageError(
            f"{source}: is not an image or video model that transformers knows, with its processor's file. "
            "In --encoders, give one such as google/siglip2-base-patch16-224."
        )
    if config["model_type"] == "vit_mae":
        raise UsageError(
            f"{source}: hides random patches in every pass, so its features would never be the same twice. "
            "In --encoders, give timm's copy, such as vit_base_patch16_224.mae."
        )
    return {"source": source, **stored_description(config, processor)}


def _network_class(description: Mapping[str, Any]) -> tuple[Any, Any]:
    transformers = import_transformers()
    config = transformers.AutoConfig.for_model(**description["config"])
    config = getattr(config, "vision_config", config)
    if config.model_type == "xclip_vision_model":
        return transformers.XCLIPVisionModel, config
    if type(config) in transformers.MODEL_MAPPING:
        kind = transformers.MODEL_MAPPING[type(config)]
        if config.model_type == "vjepa2" or (
            kind.main_input_name == "pixel_values" and not hasattr(config, "num_frames")
        ):
            return kind, config
    raise UsageError(
        f"{description['source']}: is a {config.model_type} model. In --encoders, give an image model, X-CLIP or "
        "V-JEPA 2. Other video models go in --model."
    )


def _without_unused_parts(network: Any) -> Any:
    """Removes V-JEPA 2's predictor, and a pooler that only a classifier's checkpoint would lack."""
    for part in ("predictor", "pooler"):
        if isinstance(layer := getattr(network, part, None), torch.nn.Module) and list(layer.parameters()):
            setattr(network, part, None)
    return network


class _OnTransformers(Backbone):
    def __init__(self, description: Mapping[str, Any]) -> None:
        super().__init__()
        kind, self._config = _network_class(description)
        self.normalise = Normalise(*mean_and_std(description["processor"]))
        self.network = _without_unused_parts(kind(self._config).float())
        PublishedNames(self.network).use_in_state_dict(self, "network")

    def stages(self) -> list[Stage]:
        return infer_stages(self.network)


class _ImageModel(_OnTransformers):
    """An image model, or X-CLIP's vision tower, which takes a clip's frames as a batch and attends across them."""

    def __init__(self, description: Mapping[str, Any]) -> None:
        super().__init__(description)
        self.fixed_frames = getattr(self._config, "num_frames", None)
        self.fixed_side = _side(description["processor"]) or getattr(self._config, "image_size", _USUAL_SIDE)
        measure_widths(self, description["source"])

    def forward(self, clips: Tensor) -> tuple[Tensor, ...]:
        output = self.network(pixel_values=clips.flatten(0, 1))
        patches = as_grid(output.last_hidden_state, channels_last=False)
        pooled = output.get("pooler_output")
        return by_clip(clips, patches.mean((1, 2)) if pooled is None else pooled.flatten(1), patches)


def _side(processor: Mapping[str, Any]) -> int | None:
    size = (processor.get("do_center_crop") and processor.get("crop_size")) or processor.get("size")
    return (size.get("height") or size.get("shortest_edge")) if isinstance(size, dict) else size


class _VJepa(_OnTransformers):
    fixed_frames = _VJEPA_FRAMES

    def __init__(self, description: Mapping[str, Any]) -> None:
        super().__init__(description)
        self.side_multiple = self._config.patch_size
        self.summary_width = self.patch_width = self._config.hidden_size

    def forward(self, clips: Tensor) -> tuple[Tensor, ...]:
        side = clips.shape[-1] // self.side_multiple
        # Its rotary positions take the grid from its layers. So each thread has layers of its own, on the same weights.
        network = copy.deepcopy(self.network, {id(one): one for one in (*self.parameters(), *self.buffers())})
        for layer in network.encoder.layer:
            layer.attention.grid_size = side
        patches = network(clips, skip_predictor=True).last_hidden_state.unflatten(1, (-1, side, side))
        return patches.mean((2, 3)), patches


def build(description: Mapping[str, Any]) -> Backbone:
    return (_VJepa if description["config"]["model_type"] == "vjepa2" else _ImageModel)(description)


def download(description: Mapping[str, Any]) -> Mapping[str, Tensor]:
    source = description["source"]
    kind, config = _network_class(description)
    with torch.device("meta"):
        ours = _without_unused_parts(kind(config))
    with explain_load_errors(source):
        loader = import_transformers().AutoModel
        whole, report = loader.from_pretrained(source, dtype=torch.float32, output_loading_info=True)
    # Some versions of transformers wrap a vision tower once more when it stands alone.
    holder = whole if hasattr(ours, "vision_model") else getattr(whole, "vision_model", whole)
    loaded = holder.state_dict()
    random = {name if holder is whole else name.removeprefix("vision_model.") for name in report["missing_keys"]}
    refuse_partial_load(source, [name for name in ours.state_dict() if name in random or name not in loaded], ())
    names = PublishedNames(ours)
    return {names.published(name): loaded[name] for name in ours.state_dict()}
