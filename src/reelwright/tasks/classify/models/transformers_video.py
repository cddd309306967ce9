"""The video classifiers of transformers: by our names, by a name on the Hugging Face Hub, or from a folder."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torchvision.models.video import R3D_18_Weights

from reelwright.data.loader.preprocessing import ClipShape
from reelwright.encoders.layers import LinearHead, Normalise
from reelwright.encoders.stacks import stages_by_stack
from reelwright.encoders.stages import Stage
from reelwright.encoders.transformers_library import quietly, refuse_partial_load, transformers_library
from reelwright.encoders.transformers_names import PublishedNames, is_key_bias
from reelwright.encoders.weights.stored import Stored, download_failed
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.progress import say
from reelwright.tasks.classify.models.base import Classifier, Defaults, Entry

_SMALL = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}
NAMED: dict[str, tuple[str, dict[str, Any]]] = {
    "videomae-small": ("MCG-NJU/videomae-small-finetuned-kinetics", {"model_type": "videomae", **_SMALL}),
    "videomae-base": ("MCG-NJU/videomae-base-finetuned-kinetics", {"model_type": "videomae"}),
    "timesformer-base": ("facebook/timesformer-base-finetuned-k400", {"model_type": "timesformer"}),
    "vivit-base": ("google/vivit-b-16x2-kinetics400", {"model_type": "vivit"}),
    "vjepa2-large": ("facebook/vjepa2-vitl-fpc16-256-ssv2", {"model_type": "vjepa2", "frames_per_clip": 16}),
}
"""The weights, and the shape that is built when none are wanted."""
_FPS = {"videomae": 30 / 4, "timesformer": 30 / 32, "vivit": 25 / 2, "vjepa2": 12 / 4}
"""The rate of the videos that each was trained on, over its authors' stride."""
_LONGER_TIMESFORMERS = {16: 30 / 16, 96: 30 / 4}
"""The rates of TimeSformer-HR and TimeSformer-L, by their numbers of frames."""
_PROCESSOR_FILES = ("video_preprocessor_config.json", "preprocessor_config.json")
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_USUAL_PROCESSORS: dict[str, dict[str, Any]] = {
    "videomae": _IMAGENET,
    "timesformer": {"image_mean": 0.45, "image_std": 0.225},
    "vivit": {"image_mean": 0.5, "image_std": 0.5},
    "vjepa2": _IMAGENET,
}


class TransformersVideo(Classifier):
    def __init__(self, architecture: Mapping[str, Any], classes: int) -> None:
        super().__init__()
        library = transformers_library()
        self.normalise = Normalise(*_mean_and_std(architecture["processor"]))
        config = library.AutoConfig.for_model(**architecture["config"])
        self.backbone = library.AutoModelForVideoClassification.from_config(config).float()
        self.head = LinearHead(self.backbone.classifier.in_features, classes, dropout=0.0)
        self.backbone.classifier = nn.Identity()
        self._names = PublishedNames(self.backbone)
        self._names.use_in_state_dict(self, "backbone")

    def stages(self) -> list[Stage]:
        return stages_by_stack(self.backbone)

    def own_names(self, name: str) -> list[str]:
        if name.startswith("classifier."):
            return [name.replace("classifier.", "head.linear.")]
        return [f"backbone.{self._names.published(name.removeprefix('backbone.'))}"]

    def ignores(self, name: str) -> bool:
        return is_key_bias(name)

    def features(self, clips: Tensor) -> Tensor:
        return self.backbone(self.normalise(clips)).logits


def _mean_and_std(processor: Mapping[str, Any]) -> tuple[list[float], list[float]]:
    """The processor's rescaling, offset and normalisation as one step on values from 0 to 1."""
    rescales = processor.get("do_rescale", True)
    gain = 255 * (processor.get("rescale_factor", 1 / 255) if rescales else 1)
    offset = float(rescales and processor.get("offset", False))
    stated: Any = (
        _IMAGENET | dict(processor) if processor.get("do_normalize", True) else {"image_mean": 0, "image_std": 1}
    )
    mean, std = (value if isinstance(value, list) else [value] * 3 for value in map(stated.get, _IMAGENET))
    return [(value + offset) / gain for value in mean], [value / gain for value in std]


def _json_of(place: str, *names: str) -> dict[str, Any] | None:
    """The first of these files that the folder or the repository has."""
    for name in names:
        if Path(place).is_dir():
            path = Path(place, name)
        else:
            import huggingface_hub.errors

            try:
                path = Path(huggingface_hub.hf_hub_download(place, name))
            except Exception as error:  # the hub's client and its HTTP library each raise their own
                if name == "config.json" or not isinstance(error, huggingface_hub.errors.EntryNotFoundError):
                    raise download_failed(f"{place} on huggingface.co", error) from error
                continue
        if path.is_file():
            try:
                return dict(json.loads(path.read_text(encoding="utf-8")))
            except (OSError, TypeError, ValueError) as error:
                raise ReelwrightError(f"{path}: cannot be read ({error}). Save or fetch the model again.") from error
    return None


def _described(place: str) -> dict[str, Any]:
    config = _json_of(place, "config.json") or {}
    if config.get("model_type") not in _FPS:
        raise UsageError(
            f"{place}: is not a transformers model of the types {', '.join(_FPS)}. "
            "Give such a model, or a name from `reelwright models`. A run or a checkpoint goes in --weights."
        )
    if (processor := _json_of(place, *_PROCESSOR_FILES)) is None:
        say(f"{place}: has no {_PROCESSOR_FILES[1]}, so colours are normalised as the model's authors do.")
        processor = _USUAL_PROCESSORS[config["model_type"]]
    return {
        "config": {k: v for k, v in config.items() if k not in ("id2label", "label2id")},
        "processor": processor,
    }


def _published(place: str) -> Stored:
    library = transformers_library()
    try:
        with quietly():  # we list what was not loaded ourselves
            network, report = library.AutoModelForVideoClassification.from_pretrained(place, output_loading_info=True)
    except Exception as error:  # as many kinds as there are ways to fail
        if Path(place).is_dir():
            raise ReelwrightError(f"{place}: its weights cannot be read ({error}). Save the model again.") from error
        raise download_failed(f"{place} on huggingface.co", error) from error
    # A checkpoint from pretraining has a decoder or a pooler of its own, and lacks the layers that only classify.
    encoder = f"{network.base_model_prefix}."
    missing = [name for name in report["missing_keys"] if name.startswith(encoder)]
    dropped = [name for name in report["unexpected_keys"] if _has_part_for(network, name) and not is_key_bias(name)]
    refuse_partial_load(place, missing, dropped)
    tensors = {name: value for name, value in network.state_dict().items() if name not in report["missing_keys"]}
    return Stored(place, tensors, _class_names(network.config) if "classifier.weight" in tensors else None)


def _has_part_for(network: Any, name: str) -> bool:
    """Whether the tensor belongs to one of the network's main parts, such as its embeddings or its stack of layers."""
    part = name.removeprefix(f"{network.base_model_prefix}.").partition(".")[0]
    return any(part in dict(owner.named_children()) for owner in (network, network.base_model))


def _class_names(config: Any) -> tuple[str, ...]:
    names = tuple(name for _, name in sorted(config.id2label.items()))
    if config.model_type == "vivit" and names == tuple(f"LABEL_{number}" for number in range(400)):
        # Google's checkpoint only numbers the classes of Kinetics-400, in the order in which torchvision names them.
        return tuple(R3D_18_Weights.KINETICS400_V1.meta["categories"])
    return names


def _clip(config: Any, processor: Mapping[str, Any]) -> ClipShape:
    frames = getattr(config, "num_frames", None) or config.frames_per_clip
    fps = _FPS[config.model_type]
    if config.model_type == "timesformer":
        fps = _LONGER_TIMESFORMERS.get(frames, fps)
    side = getattr(config, "crop_size", None) or config.image_size
    resized = processor.get("size")
    resized = resized.get("shortest_edge") if isinstance(resized, dict) else resized
    share = min(1.0, side / (resized or side))
    return ClipShape(frames, fps, side, fixed_frames=True, fixed_side=True, crop_share=share)


def entry(name: str, pretrained: bool, architecture: Mapping[str, Any] | None) -> Entry:
    place, plain = NAMED.get(name, (str(Path(name).expanduser()) if Path(name).expanduser().is_dir() else name, {}))
    library = transformers_library()
    if architecture is None:
        architecture = {"config": plain, "processor": {}} if plain and not pretrained else _described(place)
    config = library.AutoConfig.for_model(**architecture["config"])
    clip = _clip(config, architecture["processor"])
    return Entry(
        family="transformers",
        build=partial(TransformersVideo, architecture),
        defaults=Defaults(
            clip=clip, lr=2e-4, tuning_lr=5e-5, head_lr_scale=20, frozen_stages=1 + config.num_hidden_layers // 2
        ),
        published=partial(_published, place),
        classes=174 if config.model_type == "vjepa2" else 400,
        architecture=architecture,
    )
