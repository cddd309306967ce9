"""Wraps timm's image networks as backbones. Their weights have their own licences; see docs/licences.md."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from reelwright.encoders.features.base import Backbone
from reelwright.encoders.image_backbone import backbone_stages, create_backbone
from reelwright.encoders.layers import Normalise, as_images
from reelwright.encoders.stages import Stage
from reelwright.encoders.weights.stored import download_failed
from reelwright.encoders.weights.tensor_files import open_tensors
from reelwright.io.errors import UsageError

RESNET18 = "resnet18.a1_in1k"
DINOV2 = "facebook/dinov2-small"
_DINOV2_NAMES = {
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^embeddings\.": "",
    r"^encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"^layernorm": "norm",
}


def as_grid(features: Tensor, channels_last: bool) -> Tensor:
    """Returns (N, h, w, F), from maps or from tokens (N, L, F) that may begin with a class token and registers."""
    if features.ndim == 4:
        return features if channels_last else features.permute(0, 2, 3, 1)
    side = math.isqrt(features.shape[1])
    return features[:, features.shape[1] - side**2 :].unflatten(1, (side, side))


def by_clip(clips: Tensor, *outputs: Tensor) -> tuple[Tensor, ...]:
    """Splits the first axis of each output, which runs over all the clips' frames, into clips and frames."""
    return tuple(output.unflatten(0, (-1, clips.shape[1])) for output in outputs)


def measure_widths(backbone: Backbone, name: str) -> None:
    """Runs the backbone once, as libraries have no one way to state the widths of its outputs."""
    side = backbone.fixed_side or backbone.side_multiple
    try:
        with torch.no_grad():
            summary, patches = backbone.eval()(torch.zeros(1, backbone.fixed_frames or 1, 3, side, side))
    except (AttributeError, TypeError, ValueError) as error:
        raise UsageError(
            f"{name}: does not turn a picture alone into one grid of features ({error}). "
            "In --encoders, give another network, such as convnext_tiny or siglip2-base."
        ) from error
    backbone.summary_width = summary.shape[-1]
    backbone.patch_width = patches.shape[-1]


class _OnTimm(Backbone):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        self.normalise = Normalise(network.pretrained_cfg["mean"], network.pretrained_cfg["std"])
        self.summary_width = self.patch_width = network.num_features

    def stages(self) -> list[Stage]:
        return backbone_stages(self.network)

    def forward(self, clips: Tensor) -> tuple[Tensor, ...]:
        features = self.network.forward_features(as_images(clips))
        channels_last = getattr(self.network, "output_fmt", "") == "NHWC"
        return by_clip(clips, self.network.forward_head(features, pre_logits=True), as_grid(features, channels_last))


class TimmBackbone(_OnTimm):
    """Any of timm's networks, at the size that it was trained on."""

    def __init__(self, name: str) -> None:
        super().__init__(create_backbone(name))
        self.fixed_side = self.network.pretrained_cfg["input_size"][-1]
        measure_widths(self, name)


class ResNet18(_OnTimm):
    late_widths = (256, 512)

    def __init__(self) -> None:
        super().__init__(create_backbone(RESNET18).to(memory_format=torch.channels_last))

    def late_maps(self, images: Tensor) -> tuple[Tensor, ...]:
        """Returns the patches of the last two stages."""
        maps = self.network.forward_intermediates(as_images(images), indices=2, intermediates_only=True)
        return by_clip(images, *(as_grid(one, channels_last=False) for one in maps))


class Dinov2(_OnTimm):
    """DINOv2-S (Oquab et al., 2023) at any size. Its positions are resampled as in its training, unlike timm's."""

    side_multiple = 14

    def __init__(self) -> None:
        super().__init__(create_backbone("vit_small_patch14_dinov2"))

    def forward(self, clips: Tensor) -> tuple[Tensor, ...]:
        network = self.network
        maps = network.patch_embed.proj(clips.flatten(0, 1))
        positions = as_grid(network.pos_embed, channels_last=True).permute(0, 3, 1, 2)
        patches = (maps + functional.interpolate(positions, maps.shape[-2:], mode="bicubic")).flatten(2).transpose(1, 2)
        first = (network.cls_token + network.pos_embed[:, :1]).expand(patches.shape[0], -1, -1)
        tokens = network.norm(network.blocks(torch.cat([first, patches], 1)))
        return by_clip(clips, tokens[:, 0], tokens[:, 1:].unflatten(1, maps.shape[-2:]))


def download_dinov2() -> Mapping[str, Tensor]:
    """Downloads the authors' weights, and names them as timm does. So the default needs no transformers."""
    from huggingface_hub import hf_hub_download

    try:
        path = Path(hf_hub_download(DINOV2, "model.safetensors"))
    except Exception as error:  # the hub's client and its HTTP library each raise their own
        raise download_failed(f"{DINOV2} on huggingface.co", error) from error
    tensors = {}
    with open_tensors(path) as file:
        for name in file.keys():  # noqa: SIM118
            ours = name
            for pattern, replacement in _DINOV2_NAMES.items():
                ours = re.sub(pattern, replacement, ours)
            tensors[ours] = file.get_tensor(name)
    del tensors["mask_token"]
    for name in [name for name in tensors if ".query." in name]:
        parts = [tensors.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        tensors[name.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)
    return tensors
