"""The video classifiers of transformers: by our names, by a name on the Hugging Face Hub, or from a folder."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from reelwright.data.loader.antialiased import Resample
from reelwright.data.loader.preprocessing import ClipShape
from reelwright.encoders.layers import LinearHead, Normalise
from reelwright.encoders.stages import Stage, infer_stages
from reelwright.encoders.transformers_files import (
    IMAGENET,
    PROCESSOR_FILES,
    VJEPA2,
    XCLIP,
    mean_and_std,
    read_first_json,
    stored_description,
)
from reelwright.encoders.transformers_library import (
    PublishedNames,
    explain_load_errors,
    import_transformers,
    is_key_bias,
    refuse_partial_load,
)
from reelwright.encoders.weights.stored import StoredWeights
from reelwright.io.errors import UsageError
from reelwright.io.progress import info
from reelwright.tasks.classify.models import xclip
from reelwright.tasks.classify.models.base import Classifier, Defaults, Entry

_SMALL = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}
NAMED: dict[str, tuple[str, dict[str, Any]]] = {
    "videomae-small": ("MCG-NJU/videomae-small-finetuned-kinetics", {"model_type": "videomae", **_SMALL}),
    "videomae-base": ("MCG-NJU/videomae-base-finetuned-kinetics", {"model_type": "videomae"}),
    "timesformer-base": ("facebook/timesformer-base-finetuned-k400", {"model_type": "timesformer"}),
    "vivit-base": ("google/vivit-b-16x2-kinetics400", {"model_type": "vivit"}),
    "vjepa2-large": (VJEPA2, {"model_type": "vjepa2", "frames_per_clip": 16}),
    "xclip-base": (XCLIP, {"model_type": "xclip"}),
}
"""Each name's repository, and the config that is built when no weights are wanted."""
_FPS = {"videomae": 30 / 4, "timesformer": 30 / 32, "vivit": 25 / 2, "vjepa2": 12 / 4}
"""The rate of the videos that each was trained on, over its authors' stride."""
_LONGER_TIMESFORMERS = {16: 30 / 16, 96: 30 / 4}
"""The rates of TimeSformer-HR and TimeSformer-L, by their numbers of frames."""
_KINETICS_SECONDS = 10.0
_XCLIP_STREAM_SECONDS = 2.0
"""X-CLIP's frames span a whole video. In a timeline they span this time, so that a short event fills a clip."""
_FILTERS: dict[int, Resample] = {2: "bilinear", 3: "bicubic"}
"""By Pillow's numbers, as a processor's file has them."""
_DEFAULT_PROCESSORS: dict[str, dict[str, Any]] = {
    "videomae": IMAGENET,
    "timesformer": {"image_mean": 0.45, "image_std": 0.225},
    "vivit": {"image_mean": 0.5, "image_std": 0.5},
    "vjepa2": IMAGENET,
    "xclip": IMAGENET,
}


class TransformersVideo(Classifier):
    def __init__(self, architecture: Mapping[str, Any], classes: int) -> None:
        super().__init__()
        transformers = import_transformers()
        self.normalise = Normalise(*mean_and_std(architecture["processor"]))
        config = transformers.AutoConfig.for_model(**architecture["config"])
        self.backbone = transformers.AutoModelForVideoClassification.from_config(config).float()
        self.head = LinearHead(self.backbone.classifier.in_features, classes, dropout=0.0)
        self.backbone.classifier = nn.Identity()
        self._names = PublishedNames(self.backbone)
        self._names.use_in_state_dict(self, "backbone")

    def stages(self) -> list[Stage]:
        return infer_stages(self.backbone)

    def remap_key(self, name: str) -> list[str]:
        if name.startswith("classifier."):
            return [name.replace("classifier.", "head.linear.")]
        return [f"backbone.{self._names.published(name.removeprefix('backbone.'))}"]

    def ignores_key(self, name: str) -> bool:
        return is_key_bias(name)

    def forward_features(self, clips: Tensor) -> Tensor:
        return self.backbone(self.normalise(clips)).logits


def _read_architecture(source: str) -> dict[str, Any]:
    config = read_first_json(source, "config.json") or {}
    if config.get("model_type") not in _DEFAULT_PROCESSORS:
        raise UsageError(
            f"{source}: is not a transformers model of the types {', '.join(_DEFAULT_PROCESSORS)}. "
            "Give such a model, or a name from `reelwright models`. A run or a checkpoint goes in --weights."
        )
    if (processor := read_first_json(source, *PROCESSOR_FILES)) is None:
        info(f"{source}: has no {PROCESSOR_FILES[1]}, so colours are normalised as the model's authors do.")
        processor = _DEFAULT_PROCESSORS[config["model_type"]]
    return stored_description(config, processor)


def _load_weights(source: str) -> StoredWeights:
    loader = import_transformers().AutoModelForVideoClassification
    with explain_load_errors(source):
        network, report = loader.from_pretrained(source, output_loading_info=True)
    # A checkpoint from pretraining has a decoder or a pooler of its own, and lacks the layers that only classify.
    encoder = f"{network.base_model_prefix}."
    missing = [name for name in report["missing_keys"] if name.startswith(encoder)]
    dropped = [name for name in report["unexpected_keys"] if _is_in_network(network, name) and not is_key_bias(name)]
    refuse_partial_load(source, missing, dropped)
    tensors = {name: value for name, value in network.state_dict().items() if name not in report["missing_keys"]}
    return StoredWeights(source, tensors, _class_names(network.config) if "classifier.weight" in tensors else None)


def _is_in_network(network: Any, name: str) -> bool:
    """Tells whether the tensor belongs to a main part of the network, such as its embeddings or its layers."""
    part = name.removeprefix(f"{network.base_model_prefix}.").partition(".")[0]
    return any(part in dict(owner.named_children()) for owner in (network, network.base_model))


def _class_names(config: Any) -> tuple[str, ...]:
    names = tuple(name for _, name in sorted(config.id2label.items()))
    if config.model_type == "vivit" and names == tuple(f"LABEL_{number}" for number in range(400)):
        # Google's checkpoint only numbers the classes of Kinetics-400, in the order in which torchvision names them.
        from torchvision.models.video import R3D_18_Weights

        return tuple(R3D_18_Weights.KINETICS400_V1.meta["categories"])
    return names


def _clip_shape(config: Any, processor: Mapping[str, Any]) -> ClipShape:
    frames = getattr(config, "num_frames", None) or config.frames_per_clip
    fps = _FPS.get(config.model_type, frames / _XCLIP_STREAM_SECONDS)
    if config.model_type == "timesformer":
        fps = _LONGER_TIMESFORMERS.get(frames, fps)
    side = getattr(config, "crop_size", None) or config.image_size
    resized = processor.get("size")
    resized = resized.get("shortest_edge") if isinstance(resized, dict) else resized
    crop_share = min(1.0, side / (resized or side))
    resample = _FILTERS.get(processor.get("resample", 2))
    return ClipShape(frames, fps, side, fixed_frames=True, fixed_side=True, crop_share=crop_share, resample=resample)


def _defaults(config: Any, clip: ClipShape) -> Defaults:
    frozen_stages = 1 + config.num_hidden_layers // 2
    return Defaults(clip=clip, lr=2e-4, finetune_lr=5e-5, head_lr_scale=20, frozen_stages=frozen_stages)


def _xclip_entry(source: str, config: Any, architecture: Mapping[str, Any]) -> Entry:
    colours = mean_and_std(architecture["processor"])
    clip = _clip_shape(config.vision_config, architecture["processor"])
    return Entry(
        family="transformers",
        build=partial(xclip.XClipVideo, config, colours),
        defaults=_defaults(config.vision_config, replace(clip, segments=True, window=_KINETICS_SECONDS)),
        published=partial(xclip.load_video_tower, source),
        zero_shot=partial(xclip.load_zero_shot, source, colours),
        architecture=architecture,
    )


def entry(name: str, pretrained: bool, architecture: Mapping[str, Any] | None) -> Entry:
    folder = Path(name).expanduser()
    source, default_config = NAMED.get(name, (str(folder) if folder.is_dir() else name, {}))
    transformers = import_transformers()
    if architecture is None:
        offline = default_config and not pretrained
        architecture = {"config": default_config, "processor": {}} if offline else _read_architecture(source)
    config = transformers.AutoConfig.for_model(**architecture["config"])
    if config.model_type == "xclip":
        return _xclip_entry(source, config, architecture)
    return Entry(
        family="transformers",
        build=partial(TransformersVideo, architecture),
        defaults=_defaults(config, _clip_shape(config, architecture["processor"])),
        published=partial(_load_weights, source),
        classes=174 if config.model_type == "vjepa2" else 400,
        architecture=architecture,
    )
