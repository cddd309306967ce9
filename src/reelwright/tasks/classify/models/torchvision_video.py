"""torchvision's video models. Size and normalisation are those of their Kinetics-400 weights."""

from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor, nn

from reelwright.data.loader.preprocessing import ClipShape
from reelwright.encoders.layers import LinearHead, Normalise
from reelwright.encoders.stages import Stage, infer_stages
from reelwright.encoders.weights.stored import StoredWeights, download_failed
from reelwright.tasks.classify.models.base import Classifier, Defaults, Entry

# Each one's last layer, and the frames and rate that torchvision evaluates it with.
_NETWORKS = {
    "r3d_18": ("fc", 16, 15),
    "mc3_18": ("fc", 16, 15),
    "r2plus1d_18": ("fc", 16, 15),
    "s3d": ("classifier.1", 128, 15),
    "mvit_v1_b": ("head.1", 16, 7.5),
    "mvit_v2_s": ("head.1", 16, 7.5),
    "swin3d_t": ("head", 32, 15),
    "swin3d_s": ("head", 32, 15),
    "swin3d_b": ("head", 32, 15),
}
_S3D_TRAINING_FRAMES = 16


def _default_weights(name: str) -> Any:
    import torchvision

    return torchvision.models.get_model_weights(name).DEFAULT


class TorchvisionVideo(Classifier):
    def __init__(self, name: str, classes: int) -> None:
        import torchvision

        super().__init__()
        self._classifier_name = _NETWORKS[name][0]
        transform = _default_weights(name).transforms()
        self.normalise = Normalise(transform.mean, transform.std)
        self.backbone = torchvision.models.get_model(name, weights=None)
        width = self.backbone.get_submodule(self._classifier_name).weight.shape[1]
        self.backbone.set_submodule(self._classifier_name, nn.Identity())
        if name == "s3d":  # the same at its own size, and it admits others
            self.backbone.avgpool = nn.AdaptiveAvgPool3d(1)
        self.head = LinearHead(width, classes, dropout=0.0)  # those that want dropout have their own

    def stages(self) -> list[Stage]:
        return infer_stages(self.backbone)

    def remap_key(self, name: str) -> list[str]:
        owner, _, leaf = name.rpartition(".")
        return [f"head.linear.{leaf}" if owner == self._classifier_name else f"backbone.{name}"]

    def forward_features(self, clips: Tensor) -> Tensor:
        return self.backbone(self.normalise(clips).transpose(1, 2))


def torchvision_weights(weights: Any, skip_prefixes: tuple[str, ...] = ()) -> StoredWeights:
    try:
        tensors = weights.get_state_dict(progress=False, check_hash=True, weights_only=True)
    except Exception as error:  # urllib's, the checksum's or the reader's
        raise download_failed(weights.url, error) from error
    return StoredWeights(
        f"torchvision's {weights}", {k: v for k, v in tensors.items() if not k.startswith(skip_prefixes)}
    )


def _download_weights(name: str) -> StoredWeights:
    weights = _default_weights(name)
    return replace(torchvision_weights(weights), classes=tuple(weights.meta["categories"]))


def _entry(name: str) -> Entry:
    _, frames, fps = _NETWORKS[name]
    transform = _default_weights(name).transforms()
    side = transform.crop_size[0]
    convolutional = not name.startswith(("mvit", "swin"))
    fixed_frames = name.startswith(("mvit", "s3d"))
    fixed_side = name.startswith("mvit")
    clip = ClipShape(
        frames, fps, side, fixed_frames=fixed_frames, fixed_side=fixed_side, crop_share=side / transform.resize_size[0]
    )
    return Entry(
        family="torchvision",
        build=partial(TorchvisionVideo, name),
        defaults=Defaults(
            clip=replace(clip, frames=_S3D_TRAINING_FRAMES) if name == "s3d" else clip,
            min_pretrained_side=side,
            lr=1e-3 if convolutional else 2e-4,
            finetune_lr=1e-4 if convolutional else 5e-5,
            head_lr_scale=10 if convolutional else 20,
        ),
        published=partial(_download_weights, name),
        published_clip=replace(clip, loop=name == "s3d"),
    )


LAZY_MODELS = {f"torchvision-{name}": partial(_entry, name) for name in _NETWORKS}
