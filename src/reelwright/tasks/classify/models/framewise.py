"""Defines the base of TSN, TSM and the LSTM, which runs any timm backbone on one frame at a time."""

import difflib
from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

from reelwright.data.loader.preprocessing import ClipShape
from reelwright.encoders.image_backbone import backbone_stages, create_backbone, download_timm_weights
from reelwright.encoders.layers import Normalise, as_images
from reelwright.encoders.stages import BatchNorm, Stage
from reelwright.io.errors import UsageError
from reelwright.tasks.classify.models.base import Classifier, Defaults, Entry

LISTED_BACKBONES = ("resnet18", "resnet50")
# timm may come to prefer other weights for a bare name.
_TAGS = {name: f"{name}.a1_in1k" for name in LISTED_BACKBONES}


class FramewiseClassifier(Classifier):
    framewise = True

    def __init__(self, backbone: str) -> None:
        super().__init__()
        self.backbone = create_backbone(backbone)
        for module in self.backbone.modules():
            if isinstance(module, BatchNorm) and module.weight is not None:
                nn.init.ones_(module.weight)  # timm shuts each branch at first, which suits only a long run
        self.normalise = Normalise(self.backbone.pretrained_cfg["mean"], self.backbone.pretrained_cfg["std"])
        self.width = getattr(self.backbone, "head_hidden_size", self.backbone.num_features)

    def stages(self) -> list[Stage]:
        return backbone_stages(self.backbone)

    def forward_features(self, clips: Tensor) -> Tensor:
        return self._encode_frames(self.normalise(clips))

    def _encode_frames(self, images: Tensor) -> Tensor:
        """Maps normalised images (B, T, 3, H, W) to features (B, T, F)."""
        return self.backbone(as_images(images)).unflatten(0, (-1, images.shape[1]))


def timm_entry(
    family: str, build: Callable[[str, int], Classifier], backbone: str, frames: int, segments: bool
) -> Entry:
    import timm

    backbone = _TAGS.get(backbone, backbone)
    try:
        config = timm.get_pretrained_cfg(backbone, allow_unregistered=False)
    except RuntimeError:
        close = difflib.get_close_matches(backbone, timm.list_models(), n=3)
        advice = f"Did you mean {' or '.join(close)}?" if close else "timm.list_models() gives their names."
        raise UsageError(f"timm has no backbone {backbone!r}. {advice}") from None
    side = config.input_size[-1]
    clip = ClipShape(frames=frames, segments=segments, side=side, fixed_side=config.fixed_input_size)
    return Entry(
        family=family,
        build=partial(build, backbone),
        defaults=Defaults(clip=clip),
        published=partial(download_timm_weights, backbone) if config.has_weights else None,
    )
