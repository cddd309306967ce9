"""Wraps image networks as backbones. Their weights have their own licences; see docs/licences.md."""

import math
import re
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from reelwright.encoders.features.base import Backbone, in_float32
from reelwright.encoders.features.networks import ResNet, VisionTransformer
from reelwright.encoders.image_backbone import backbone_stages, create_backbone
from reelwright.encoders.int8.resnet import Int8ResNet
from reelwright.encoders.int8.running import runs_in_int8
from reelwright.encoders.int8.transformer import Int8Transformer
from reelwright.encoders.layers import IMAGENET_MEAN, IMAGENET_STD, Normalise, as_images
from reelwright.encoders.stages import Stage, group_stages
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


class TimmBackbone(Backbone):
    """Any of timm's networks, at the size that it was trained on."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.network = create_backbone(name)
        self.normalise = Normalise(self.network.pretrained_cfg["mean"], self.network.pretrained_cfg["std"])
        self.fixed_side = self.network.pretrained_cfg["input_size"][-1]
        measure_widths(self, name)

    def stages(self) -> list[Stage]:
        return backbone_stages(self.network)

    def forward(self, clips: Tensor) -> tuple[Tensor, ...]:
        features = self.network.forward_features(as_images(clips))
        channels_last = getattr(self.network, "output_fmt", "") == "NHWC"
        return by_clip(clips, self.network.forward_head(features, pre_logits=True), as_grid(features, channels_last))


class ResNet18(Backbone):
    late_widths = (256, 512)
    summary_width = patch_width = late_widths[-1]

    def __init__(self) -> None:
        super().__init__()
        self.network = ResNet()
        self.normalise = Normalise(IMAGENET_MEAN, IMAGENET_STD)

    def stages(self) -> list[Stage]:
        return group_stages([self.network.conv1, self.network.bn1], *self.network.layers)

    def prepare_int8(self) -> None:
        Int8ResNet.of(self.network)

    def late_maps(self, clips: Tensor) -> tuple[Tensor, ...]:
        """Returns the patches of the last two stages."""
        images = as_images(clips)
        if not runs_in_int8(self.network, images):
            return by_clip(clips, *(maps.permute(0, 2, 3, 1) for maps in self.network(images)))
        with in_float32(images):
            return by_clip(clips, *Int8ResNet.of(self.network)(images))

    def forward(self, clips: Tensor) -> tuple[Tensor, ...]:
        patches = self.late_maps(clips)[-1]
        return patches.mean((2, 3)), patches


class Dinov2(Backbone):
    side_multiple = VisionTransformer.patch
    summary_width = patch_width = VisionTransformer.width

    def __init__(self) -> None:
        super().__init__()
        self.network = VisionTransformer()
        self.normalise = Normalise(IMAGENET_MEAN, IMAGENET_STD)

    def stages(self) -> list[Stage]:
        network = self.network
        stem = [network.cls_token, network.pos_embed, *network.patch_embed.parameters()]
        return [stem, *group_stages(*network.blocks[:-1], [network.blocks[-1], network.norm])]

    def prepare_int8(self) -> None:
        Int8Transformer.of(self.network).session()

    def forward(self, clips: Tensor) -> tuple[Tensor, ...]:
        images = clips.flatten(0, 1)
        if runs_in_int8(self.network, images):
            with in_float32(images):
                (tokens,) = Int8Transformer.of(self.network).run(self.network.embed(images))
        else:
            tokens = self.network(images)
        grid = [side // self.side_multiple for side in clips.shape[-2:]]
        return by_clip(clips, tokens[:, 0], tokens[:, 1:].unflatten(1, grid))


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
