"""The models, by name."""

import difflib
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from reelwright.config.settings import require_within_bounds
from reelwright.data.loader.preprocessing import ClipShape
from reelwright.encoders.transfer import fits, learnt_tensors, load_stored, match
from reelwright.encoders.weights.files import read_weights
from reelwright.encoders.weights.stored import Stored
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.files import PathLike
from reelwright.io.machine import is_out_of_memory
from reelwright.io.progress import say
from reelwright.tasks.classify.models import (
    c3d,
    feature_heads,
    i3d,
    lstm,
    movinet,
    resnet3d,
    torchvision_video,
    transformers_video,
    tsm,
    tsn,
    two_stream,
)
from reelwright.tasks.classify.models.base import Classifier, Entry
from reelwright.tasks.classify.models.framewise import LISTED_BACKBONES
from reelwright.tasks.forecast.models.base import Shape
from reelwright.tasks.forecast.models.catalogue import FORECASTERS
from reelwright.tasks.segment.models.catalogue import SEGMENTERS, is_segmenter, rebuilt_segmenter

DEFAULT_CLASSIFIER, DEFAULT_FOR_FEATURES = "motion-resnet18", "features-pool"

_ON_TIMM: dict[str, Callable[[str], Entry]] = {
    "tsn-diff-": tsn.difference_entry,
    "tsn-": tsn.entry,
    "tsm-": tsm.entry,
    "lstm-": lstm.entry,
}
MODELS: dict[str, Entry] = {
    **two_stream.MODELS,
    **movinet.MODELS,
    **resnet3d.MODELS,
    **c3d.MODELS,
    **i3d.MODELS,
    **{
        prefix + name: _ON_TIMM[prefix](name)
        for prefix in ("tsn-", "tsn-diff-", "tsm-", "lstm-")
        for name in LISTED_BACKBONES
    },
    **torchvision_video.MODELS,
    **feature_heads.entries(),
}


def find_model(name: str, pretrained: bool = False, architecture: Mapping[str, Any] | None = None) -> Entry:
    """`architecture` is what an entry of this name had before."""
    if name in feature_heads.entries() and architecture:
        return feature_heads.entries(architecture["width"])[name]
    if architecture or _is_for_transformers(name):
        return transformers_video.entry(name.removeprefix("hf:"), pretrained, architecture)
    return _built_in(name)


def check_model_name(name: str) -> None:
    """With no download."""
    if not _is_for_transformers(name):
        _built_in(name)


def _is_for_transformers(name: str) -> bool:
    on_the_hub = re.fullmatch(r"\w[\w.-]*/[\w.-]*(videomae|timesformer|vivit|jepa)[\w.-]*|hf:.+", name, re.IGNORECASE)
    in_a_folder = Path(name, "config.json").expanduser().is_file()
    return name not in MODELS and bool(name in transformers_video.NAMED or on_the_hub or in_a_folder)


def _built_in(name: str) -> Entry:
    if name in MODELS:
        return MODELS[name]
    if name in FORECASTERS:
        raise UsageError(f"{name} is a forecaster, and has no weights to download. Train it with --task forecast.")
    movinet.refuse_hub_address(name)
    for prefix, entry in _ON_TIMM.items():
        if name.startswith(prefix):
            return entry(name.removeprefix(prefix))
    if Path(name).expanduser().exists():
        raise UsageError(f"{name}: is not a transformers folder. A run or a checkpoint goes in --weights.")
    names = [*MODELS, *transformers_video.NAMED, *FORECASTERS]
    close = [known for known in names if name.lower() in known][:4] or difflib.get_close_matches(name.lower(), names)
    advice = f"Did you mean {' or '.join(close)}? " if close else ""
    raise UsageError(f"There is no model {name!r}. {advice}`reelwright models` lists them.")


def outline(entry: Entry) -> Classifier:
    """Shapes alone, which cost no memory."""
    with torch.device("meta"):
        return entry.build(entry.classes)


def model_for(stored: Stored) -> str | None:
    """The model that these weights fill, where their format tells the family."""
    found = {name: match(outline(entry), stored)[1] for name, entry in MODELS.items() if entry.family == stored.family}
    best = min(found, key=lambda name: len(found[name].missing) + len(found[name].unused), default=None)
    return best if best and fits(found[best]) else None


def require_fit(name: str, network: nn.Module, stored: Stored) -> None:
    transfer = match(network, stored)[1]
    other = model_for(stored) if transfer.missing or transfer.unused else None
    if not fits(transfer) or (other and other != name and transfer.share < 1):
        remedy = (
            f"They are those of {other}: give --model {other}." if other else "Give the --model that they came from."
        )
        example = f", and have names such as {transfer.unused[0]}" if transfer.unused and not other else ""
        raise ReelwrightError(
            f"{stored.source}: these weights fill only {transfer.share:.0%} of {name}{example}. {remedy}"
        )


def published_weights(name: str, entry: Entry) -> Stored | None:
    if entry.published is None and entry.family != "features":
        say(f"{name} has no weights to download, so it starts from random ones. --weights PATH loads a file.")
    return entry.published() if entry.published else None


def create_model(
    name: str = DEFAULT_CLASSIFIER,
    *,
    num_classes: int | None = None,
    pretrained: bool = True,
    weights: PathLike | None = None,
    context: int = Shape.context,
    horizon: int = Shape.horizon,
    channels: int = Shape.channels,
) -> nn.Module:
    """A network from float clips (B, T, C, H, W), RGB from 0 to 1, to logits (B, num_classes).

    `weights` is a file or folder as for `train`, and takes the place of the download.
    A forecaster goes from (B, context, channels, H, W) to the frames that follow, and starts from random weights.
    """
    require_within_bounds(num_classes=num_classes, context=context, horizon=horizon, channels=channels)
    if is_segmenter(name):
        raise UsageError(
            f"{name} follows objects from frame to frame. Take it from `train` or `load`, and its stream()."
        )
    if name in FORECASTERS:
        if num_classes or weights:
            raise UsageError(f"{name} is a forecaster. Give only context, horizon and channels.")
        return FORECASTERS[name].build(Shape(context, horizon, channels))
    if num_classes is None or Shape(context, horizon, channels) != Shape():
        raise UsageError(f"{name} is a classifier. Give num_classes, and no context, horizon or channels.")
    entry = find_model(name, pretrained and weights is None)
    stored = None
    if weights is not None:
        stored = given_weights(Path(weights).expanduser())
    elif pretrained:
        stored = published_weights(name, entry)
    network = entry.build(num_classes)
    if stored:
        require_fit(name, network, stored)
        load_stored(network, stored).tell()
    return network


def given_weights(path: Path) -> Stored:
    if not path.exists():
        movinet.refuse_hub_address(path.as_posix())
    return read_weights(path / "model.safetensors" if (path / "run.json").is_file() else path)


def counted_models() -> list[dict[str, Any]]:
    """What `listing.csv` must hold. This builds every model, which takes a quarter of a minute."""
    entries = {name: find_model(name) for name in (*MODELS, *transformers_video.NAMED)}
    return (
        [
            {
                "name": name,
                "task": "classify",
                "parameters": sum(tensor.numel() for tensor in learnt_tensors(outline(entry)).values()),
                "classes": entry.classes,
                "pretrained": entry.published is not None,
            }
            for name, entry in entries.items()
        ]
        + [
            {
                "name": name,
                "task": "forecast",
                "parameters": sum(tensor.numel() for tensor in learnt_tensors(entry.build(Shape())).values()),
                "classes": None,
                "pretrained": False,
            }
            for name, entry in FORECASTERS.items()
        ]
        + [_counted_segmenter(name) for name in SEGMENTERS]
    )


def _counted_segmenter(name: str) -> dict[str, Any]:
    with torch.device("meta"):
        count = sum(tensor.numel() for tensor in learnt_tensors(rebuilt_segmenter(name)).values())
    return {"name": name, "task": "segment", "parameters": count, "classes": None, "pretrained": True}


@contextmanager
def refusing_wrong_shapes(name: str, shape: ClipShape, given: object) -> Iterator[None]:
    """Each library has its own way to fail on an input that a network was not made for."""
    try:
        yield
    except (AssertionError, RuntimeError, ValueError) as error:
        if not (shape.fixed_frames or shape.fixed_side) or isinstance(error, UsageError) or is_out_of_memory(error):
            raise
        made_for = f"{shape.frames} frames of " * shape.fixed_frames + f"{shape.side}x{shape.side}"
        raise UsageError(
            f"{name} cannot take {given}: it is made for {made_for}. Leave out --frames and --size."
        ) from error
