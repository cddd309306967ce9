"""MoViNet A0 to A5, base and stream (Kondratyuk et al., 2021), with the arithmetic of TensorFlow's Model Garden.

Inside, a batch is a stack of pictures (B * T, C, H, W). So the stream form needs nothing but 2D operations, which every
ONNX runtime does well.
"""

import itertools
import re
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelwright.data.loader.preprocessing import ClipShape
from reelwright.encoders.layers import as_images, he_normal, output_layer
from reelwright.encoders.stages import Stage, stages_of
from reelwright.encoders.weights.files import read_weights
from reelwright.encoders.weights.stored import Stored, download_failed
from reelwright.io.download import fetched
from reelwright.io.errors import UsageError
from reelwright.tasks.classify.models.base import Classifier, Defaults, Entry, State, in_stretches
from reelwright.tasks.classify.models.movinet_layers import Chunk, Layer, SpatialConv, Unit, activation_for, pointwise
from reelwright.tasks.classify.models.staggered_state import advance_staggered

CHECKPOINTS = "https://storage.googleapis.com/tf_model_garden/vision/movinet"
LABELS = (
    "https://raw.githubusercontent.com/tensorflow/models/f8af2291cced43fc9f1d9b41ddbf772ae7b0d7d2"
    "/official/projects/movinet/files/kinetics_600_labels.txt"
)
_HIDDEN = 2048
_UNSTRIDED_BLOCK = 3


@dataclass(frozen=True)
class Plan:
    stem: int
    top: int
    side: int
    fps: int
    frames: int
    """Its authors score a whole video of ten seconds as one clip."""
    resized_side: int
    """The short side from which they crop `side`."""
    blocks: tuple[str, ...]
    """A block's output channels, then each layer's expanded channels, with its kernel if that is not 3x3x3."""


# fmt: off
PLANS = {
    "a0": Plan(8, 480, 172, 5, 50, 192, (
        "8: 24/155",
        "32: 80 80 80",
        "56: 184/533 112 184",
        "56: 184/533 184 184 184",
        "104: 384/533 280/155 280/155 344/155",
    )),
    "a1": Plan(16, 600, 172, 5, 50, 192, (
        "16: 40/155 40",
        "40: 96 120 96 96",
        "64: 216/533 128 216 168 216",
        "64: 216/533 216 216 128 128/155 216",
        "136: 456/533 360/155 360/155 360/155 456/155 456 544/133",
    )),
    "a2": Plan(16, 640, 224, 5, 50, 256, (
        "16: 40/155 40 64",
        "40: 96 120 96 96 120",
        "72: 240/533 160 240 192 240",
        "72: 240/533 240 240 240 144/155 240",
        "144: 480/533 384/155 384/155 480/155 480/155 480 576/133",
    )),
    "a3": Plan(16, 744, 256, 12, 120, 288, (
        "16: 40/155 40 64 40",
        "48: 112 144 112 112/155 144 144",
        "80: 240/533 152 240 192 240",
        "88: 264/533 264 264 264 160/155 264 264 264",
        "168: 560/533 448/155 448/155 560/155 560/155 560 448/155 448/155 560 672/133",
    )),
    "a4": Plan(24, 856, 290, 8, 80, 320, (
        "24: 64/155 64 96 64 96 64",
        "56: 168 168 136 136 168 168 168 136/155 136",
        "96: 320/533 160 320 192 320 160 320 256 320",
        "96: 320/533 320 320 320 192/155 320 320 192 320 320",
        "192: 640/533 512/155 512/155 640/155 640/155 640 512/155 512/155 640/155 768/155 640/155 640 768",
    )),
    "a5": Plan(24, 992, 320, 12, 120, 368, (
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
        self.hidden, self.dropout, self.linear = (
            nn.Linear(width, _HIDDEN),
            nn.Dropout(dropout),
            output_layer(_HIDDEN, classes),
        )
        nn.init.kaiming_normal_(self.hidden.weight, nonlinearity="relu")
        nn.init.zeros_(self.hidden.bias)

    def calibrate(self, features: Tensor) -> None:
        """Its features come from a BatchNorm."""

    def forward(self, features: Tensor) -> Tensor:
        # Also for the stream forms: their checkpoints are older than the hard_swish in the head of Google's configs.
        return self.linear(self.dropout(functional.silu(self.hidden(features))))


class MoViNet(Classifier):
    def __init__(self, size: str, stream: bool, classes: int) -> None:
        super().__init__()
        plan, self.causal = PLANS[size], stream
        self.stem = Unit(SpatialConv(3, plan.stem, 3, 2, bias=False), activation_for(stream))
        self.layers, self._block_ends, inputs = nn.ModuleList(), [0], plan.stem
        for block, text in enumerate(plan.blocks):
            outputs, forms = text.split(":")
            for place, form in enumerate(forms.split()):
                stride, positional = 1 + (place == 0 and block != _UNSTRIDED_BLOCK), stream and size >= "a3"
                self.layers.append(
                    Layer(f"layer{len(self.layers)}", inputs, int(outputs), form, stride, stream, positional)
                )
                inputs = int(outputs)
            self._block_ends.append(len(self.layers))
        self.top = pointwise(inputs, plan.top, activation_for(stream))
        he_normal(self)
        self.head = Head(plan.top, classes, 0.2 if size < "a2" else 0.5)

    def stages(self) -> list[Stage]:
        blocks = [self.layers[start:end] for start, end in itertools.pairwise(self._block_ends)]
        return stages_of(self.stem, *blocks, self.top)

    def features(self, clips: Tensor) -> Tensor:
        state: State = {}
        return [self._pooled(part, state) for part in (in_stretches(clips) if self.causal else [clips])][-1]

    def advance(self, clips: Tensor, state: State, memory: int | None = None, last: bool = False) -> Tensor:
        return self.head(
            self._pooled(clips, state) if memory is None else advance_staggered(self._pooled, clips, state, memory)
        )

    def _pooled(self, clips: Tensor, state: State) -> Tensor:
        seen = state["frames"] if "frames" in state else clips.new_zeros(clips.shape[0], 1)
        counts = seen + torch.arange(1, clips.shape[1] + 1, device=clips.device)
        state["frames"], chunk = counts[:, -1:], Chunk(clips.shape[1], state, counts)
        pictures = self.stem(as_images(clips))
        for layer in self.layers:
            pictures = layer(pictures, chunk)
        pooled = functional.adaptive_avg_pool2d(self.top(pictures), 1).flatten(1)
        if not self.causal:
            return chunk.by_clip(pooled).mean(1)
        chunk.running_mean("top_mean", pooled)
        return state["top_mean"]


def refuse_hub_address(text: str) -> None:
    """TF Hub's and Kaggle's copies are SavedModels, which need TensorFlow. The same weights download by name."""
    if re.search(r"tfhub\.dev|kaggle\.com/+models", text):
        if found := re.search(r"movinet.*?(a[0-5])[/_-]+(base|stream)", text, re.IGNORECASE):
            name = f"movinet-{found[1]}-{found[2]}".lower().removesuffix("-base")
            raise UsageError(f"That is the TF Hub address of {name}. Give --model {name}, which downloads its weights.")
        raise UsageError("That is a TF Hub address. Give --model and a name from `reelwright models`.")


def _published(size: str, stream: bool) -> Stored:
    return fetched(
        f"{CHECKPOINTS}/movinet_{size}_{'stream' if stream else 'base'}.tar.gz",
        read_weights,
        "weights",
        download_failed,
    )


def _class_names() -> tuple[str, ...]:
    return fetched(
        LABELS,
        lambda path: tuple(path.read_text(encoding="utf-8", errors="replace").strip().splitlines()),
        "weights",
        download_failed,
    )


MODELS = {
    f"movinet-{size}{'-stream' * stream}": Entry(
        family="movinet",
        build=partial(MoViNet, size, stream),
        defaults=Defaults(
            clip=ClipShape(frames=8 if plan.fps == 5 else 12, fps=plan.fps, side=plan.side),
            least_tuned_side=plan.side,
            lr=1e-3,
            tuning_lr=3e-4,
            head_lr_scale=3,
            frozen_stages=4,
        ),
        published=partial(_published, size, stream),
        published_clip=ClipShape(plan.frames, plan.fps, plan.side, crop_share=plan.side / plan.resized_side, loop=True),
        class_names=_class_names,
        classes=600,
    )
    for stream in (False, True)
    for size, plan in PLANS.items()
}
