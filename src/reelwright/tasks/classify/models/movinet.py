"""MoViNet A0 to A5, base and stream (Kondratyuk et al., 2021), with the arithmetic of TensorFlow's Model Garden.

Inside, a batch is a stack of images (B * T, C, H, W). So the stream form needs nothing but 2D operations, which every
ONNX runtime does well.
"""

import itertools
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelwright.data.loader.preprocessing import ClipShape
from reelwright.encoders.layers import as_images, init_kaiming_normal, output_layer
from reelwright.encoders.stages import Stage, group_stages
from reelwright.encoders.weights.files import read_weights
from reelwright.encoders.weights.stored import StoredWeights, download_failed
from reelwright.io.download import cached_download
from reelwright.io.errors import UsageError
from reelwright.tasks.classify.models.base import Classifier, Defaults, Entry, State, split_into_chunks
from reelwright.tasks.classify.models.movinet_layers import (
    Chunk,
    ConvNormAct,
    InvertedBottleneck,
    SpatialConv,
    create_activation,
    pointwise_conv,
)
from reelwright.tasks.classify.models.staggered_state import advance_staggered

CHECKPOINTS = "https://storage.googleapis.com/tf_model_garden/vision/movinet"
LABELS = (
    "https://raw.githubusercontent.com/tensorflow/models/f8af2291cced43fc9f1d9b41ddbf772ae7b0d7d2"
    "/official/projects/movinet/files/kinetics_600_labels.txt"
)
_HIDDEN = 2048
_UNSTRIDED_BLOCK = 3


@dataclass(frozen=True)
class Variant:
    stem: int
    top: int
    side: int
    fps: int
    frames: int
    """Its authors score a whole video of ten seconds as one clip."""
    resized_side: int
    """The short side from which they crop `side`."""
    blocks: tuple[str, ...]
    """Each has its output channels, then each layer's expanded channels, with its kernel if that is not 3x3x3."""


# fmt: off
VARIANTS = {
    "a0": Variant(8, 480, 172, 5, 50, 192, (
        "8: 24/155",
        "32: 80 80 80",
        "56: 184/533 112 184",
        "56: 184/533 184 184 184",
        "104: 384/533 280/155 280/155 344/155",
    )),
    "a1": Variant(16, 600, 172, 5, 50, 192, (
        "16: 40/155 40",
        "40: 96 120 96 96",
        "64: 216/533 128 216 168 216",
        "64: 216/533 216 216 128 128/155 216",
        "136: 456/533 360/155 360/155 360/155 456/155 456 544/133",
    )),
    "a2": Variant(16, 640, 224, 5, 50, 256, (
        "16: 40/155 40 64",
        "40: 96 120 96 96 120",
        "72: 240/533 160 240 192 240",
        "72: 240/533 240 240 240 144/155 240",
        "144: 480/533 384/155 384/155 480/155 480/155 480 576/133",
    )),
    "a3": Variant(16, 744, 256, 12, 120, 288, (
        "16: 40/155 40 64 40",
        "48: 112 144 112 112/155 144 144",
        "80: 240/533 152 240 192 240",
        "88: 264/533 264 264 264 160/155 264 264 264",
        "168: 560/533 448/155 448/155 560/155 560/155 560 448/155 448/155 560 672/133",
    )),
    "a4": Variant(24, 856, 290, 8, 80, 320, (
        "24: 64/155 64 96 64 96 64",
        "56: 168 168 136 136 168 168 168 136/155 136",
        "96: 320/533 160 320 192 320 160 320 256 320",
        "96: 320/533 320 320 320 192/155 320 320 192 320 320",
        "192: 640/533 512/155 512/155 640/155 640/155 640 512/155 512/155 640/155 768/155 640/155 640 768",
    )),
    "a5": Variant(24, 992, 320, 12, 120, 368, (
        "24: 64/155 64/155 96 64 96 64",
        "64: 192/533 152 152 152 192 192 192 152 152 192 192",
        "112: 376/533 224 376 376 296 376 224 376 376 296 376 376 376",
        "120: 376/533 376 376 376 224/155 376 376 224 376 376 376",
        "224: 744/533 744 600/155 600/155 744/155 744/155 744 896/155 600/155 600/155 896/155 744/155 744 896/155"
        " 600/155 600/155 744/155 744",
    )),
}
# fmt: on


class Head(nn.Module):
    def __init__(self, width: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.hidden = nn.Linear(width, _HIDDEN)
        self.dropout = nn.Dropout(dropout)
        self.linear = output_layer(_HIDDEN, classes)
        init_kaiming_normal(self.hidden, nn.Linear)

    def calibrate(self, features: Tensor) -> None:
        """Does nothing, as the features come from a BatchNorm."""

    def forward(self, features: Tensor) -> Tensor:
        # Also for the stream forms: their checkpoints are older than the hard_swish in the head of Google's configs.
        return self.linear(self.dropout(functional.silu(self.hidden(features))))


class MoViNet(Classifier):
    def __init__(self, size: str, stream: bool, classes: int) -> None:
        super().__init__()
        variant = VARIANTS[size]
        self.causal = stream
        self.stem = ConvNormAct(SpatialConv(3, variant.stem, 3, 2, bias=False), create_activation(stream))
        self.layers = nn.ModuleList()
        self._block_ends = [0]
        positional = stream and size >= "a3"
        in_chs = variant.stem
        for block, text in enumerate(variant.blocks):
            out_chs, specs = text.split(":")
            for index, spec in enumerate(specs.split()):
                name = f"layer{len(self.layers)}"
                stride = 2 if index == 0 and block != _UNSTRIDED_BLOCK else 1
                self.layers.append(InvertedBottleneck(name, in_chs, int(out_chs), spec, stride, stream, positional))
                in_chs = int(out_chs)
            self._block_ends.append(len(self.layers))
        self.top = pointwise_conv(in_chs, variant.top, create_activation(stream))
        init_kaiming_normal(self)
        self.head = Head(variant.top, classes, 0.2 if size < "a2" else 0.5)

    def stages(self) -> list[Stage]:
        blocks = [self.layers[start:end] for start, end in itertools.pairwise(self._block_ends)]
        return group_stages(self.stem, *blocks, self.top)

    def forward_features(self, clips: Tensor) -> Tensor:
        state: State = {}
        for chunk in split_into_chunks(clips) if self.causal else [clips]:
            features = self._forward_pooled(chunk, state)
        return features

    def advance(self, clips: Tensor, state: State, memory: int | None = None, last: bool = False) -> Tensor:
        if memory is None:
            return self.head(self._forward_pooled(clips, state))
        return self.head(advance_staggered(self._forward_pooled, clips, state, memory))

    def _forward_pooled(self, clips: Tensor, state: State) -> Tensor:
        """Takes the next frames, updates the state, and returns features (B, F) that are pooled over all so far."""
        past_frames = state.get("frames", clips.new_zeros(clips.shape[0], 1))
        counts = past_frames + torch.arange(1, clips.shape[1] + 1, device=clips.device)
        state["frames"] = counts[:, -1:]
        chunk = Chunk(clips.shape[1], state, counts)
        images = self.stem(as_images(clips))
        for layer in self.layers:
            images = layer(images, chunk)
        pooled = functional.adaptive_avg_pool2d(self.top(images), 1).flatten(1)
        if not self.causal:
            return chunk.unflatten_time(pooled).mean(1)
        chunk.running_mean("top_mean", pooled)
        return state["top_mean"]


def refuse_hub_address(text: str) -> None:
    """Gives the name to use for a TF Hub or Kaggle address, whose SavedModel would need TensorFlow."""
    if re.search(r"tfhub\.dev|kaggle\.com/+models", text):
        if found := re.search(r"movinet.*?(a[0-5])[/_-]+(base|stream)", text, re.IGNORECASE):
            name = f"movinet-{found[1]}-{found[2]}".lower().removesuffix("-base")
            raise UsageError(f"That is the TF Hub address of {name}. Give --model {name}, which downloads its weights.")
        raise UsageError("That is a TF Hub address. Give --model and a name from `reelwright models`.")


def _published(size: str, stream: bool) -> StoredWeights:
    url = f"{CHECKPOINTS}/movinet_{size}_{'stream' if stream else 'base'}.tar.gz"
    return cached_download(url, read_weights, "weights", download_failed)


def _class_names() -> tuple[str, ...]:
    text = cached_download(LABELS, Path.read_bytes, "weights", download_failed).decode(errors="replace")
    return tuple(text.strip().splitlines())


MODELS = {
    f"movinet-{size}{'-stream' if stream else ''}": Entry(
        family="movinet",
        build=partial(MoViNet, size, stream),
        defaults=Defaults(
            clip=ClipShape(frames=8 if variant.fps == 5 else 12, fps=variant.fps, side=variant.side),
            min_pretrained_side=variant.side,
            lr=1e-3,
            finetune_lr=3e-4,
            head_lr_scale=3,
            frozen_stages=4,
        ),
        published=partial(_published, size, stream),
        published_clip=ClipShape(
            variant.frames, variant.fps, variant.side, crop_share=variant.side / variant.resized_side, loop=True
        ),
        class_names=_class_names,
        classes=600,
    )
    for stream in (False, True)
    for size, variant in VARIANTS.items()
}
