"""Lists the classifiers by name."""

import difflib
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from reelwright.encoders.transfer import load_weights, match_weights
from reelwright.encoders.weights.files import read_weights
from reelwright.encoders.weights.stored import StoredWeights
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.files import PathLike
from reelwright.io.progress import info
from reelwright.tasks.classify.models import (
    c3d,
    feature_heads,
    i3d,
    lstm,
    movinet,
    probe,
    resnet3d,
    torchvision_video,
    transformers_video,
    tsm,
    tsn,
    two_stream,
)
from reelwright.tasks.classify.models.base import Classifier, Entry
from reelwright.tasks.classify.models.framewise import LISTED_BACKBONES, timm_entry
from reelwright.tasks.listing import list_models

DEFAULT_FOR_STEPS = "motion-resnet18"
DEFAULT_FOR_FEATURES = "features-pool"

_ON_TIMM: dict[str, Callable[[str], Entry]] = {
    "tsn-diff-": partial(timm_entry, "tsn", tsn.DifferenceTSN, frames=16, segments=False),
    "tsn-": partial(timm_entry, "tsn", tsn.TSN, frames=8, segments=True),
    "tsm-": partial(timm_entry, "tsm", tsm.TSM, frames=8, segments=True),
    "lstm-": partial(timm_entry, "lstm", lstm.ImageLstm, frames=16, segments=False),
}
MODELS: dict[str, Entry] = {
    probe.NAME: probe.entry(),
    **two_stream.MODELS,
    **movinet.MODELS,
    **resnet3d.MODELS,
    **c3d.MODELS,
    **i3d.MODELS,
    **feature_heads.entries(),
}
_LAZY_MODELS: dict[str, Callable[[], Entry]] = {
    **{
        prefix + name: partial(_ON_TIMM[prefix], name)
        for prefix in ("tsn-", "tsn-diff-", "tsm-", "lstm-")
        for name in LISTED_BACKBONES
    },
    **torchvision_video.LAZY_MODELS,
}
"""These entries are made on demand, as they need timm or torchvision, which take seconds to import."""


def built_in_models() -> dict[str, Entry]:
    """Return every entry, in the order in which they are listed, with the models of features last."""
    entries = MODELS | {name: entry() for name, entry in _LAZY_MODELS.items()}
    return dict(sorted(entries.items(), key=lambda pair: pair[1].family == "features"))


def find_model(name: str, pretrained: bool = False, architecture: Mapping[str, Any] | None = None) -> Entry:
    """Return the entry of this name. `architecture` is what a run stored to build it again."""
    if name in feature_heads.entries() and architecture:
        return feature_heads.entries(architecture["width"])[name]
    if name == probe.NAME:
        return probe.entry(architecture)
    if architecture or _is_for_transformers(name):
        return transformers_video.entry(name.removeprefix("hf:"), pretrained, architecture)
    return _built_in(name)


def check_model_name(name: str) -> None:
    """Raise if there is no such model, without downloading anything."""
    if not _is_for_transformers(name):
        _built_in(name)


def _is_for_transformers(name: str) -> bool:
    on_the_hub = re.fullmatch(
        r"\w[\w.-]*/[\w.-]*(videomae|timesformer|vivit|jepa|xclip)[\w.-]*|hf:.+", name, re.IGNORECASE
    )
    in_a_folder = Path(name, "config.json").expanduser().is_file()
    return name not in MODELS | _LAZY_MODELS and bool(name in transformers_video.NAMED or on_the_hub or in_a_folder)


def _built_in(name: str) -> Entry:
    if name in MODELS:
        return MODELS[name]
    if name in _LAZY_MODELS:
        return _LAZY_MODELS[name]()
    listed = {model["name"]: model["task"] for model in list_models()}
    if name in listed:
        raise UsageError(f"{name} is not a classifier. Train it with --task {listed[name]}.")
    movinet.refuse_hub_address(name)
    for prefix, entry in _ON_TIMM.items():
        if name.startswith(prefix):
            return entry(name.removeprefix(prefix))
    if Path(name).expanduser().exists():
        raise UsageError(f"{name}: is not a transformers folder. A run or a checkpoint goes in --weights.")
    names = list(listed)
    close = [known for known in names if name.lower() in known][:4] or difflib.get_close_matches(name.lower(), names)
    advice = f"Did you mean {' or '.join(close)}? " if close else ""
    raise UsageError(f"There is no model {name!r}. {advice}`reelwright models` lists them.")


def build_on_meta(entry: Entry) -> Classifier:
    """Build the network on the meta device, where it has shapes and takes no memory."""
    with torch.device("meta"):
        return entry.build(entry.classes)


def model_for(stored: StoredWeights) -> str | None:
    """Return the name of the model that these weights fit, if their format tells the family."""
    found = {
        name: match_weights(build_on_meta(entry), stored)[1]
        for name, entry in built_in_models().items()
        if entry.family == stored.family
    }
    best = min(found, key=lambda name: len(found[name].missing) + len(found[name].unused), default=None)
    return best if best and found[best].is_compatible else None


def require_fit(name: str, network: nn.Module, stored: StoredWeights) -> None:
    report = match_weights(network, stored)[1]
    other = model_for(stored) if report.missing or report.unused else None
    if not report.is_compatible or (other and other != name and report.share < 1):
        remedy = (
            f"They are those of {other}: give --model {other}." if other else "Give the --model that they came from."
        )
        example = f", and have names such as {report.unused[0]}" if report.unused and not other else ""
        raise ReelwrightError(
            f"{stored.source}: these weights fill only {report.share:.0%} of {name}{example}. {remedy}"
        )


def published_weights(name: str, entry: Entry) -> StoredWeights | None:
    if entry.published is None and entry.family != "features":
        info(f"{name} has no weights to download, so it starts from random ones. --weights PATH loads a file.")
    return entry.published() if entry.published else None


def create_model(name: str, num_classes: int, pretrained: bool = True, weights: PathLike | None = None) -> nn.Module:
    entry = find_model(name, pretrained and weights is None)
    stored = None
    if weights is not None:
        stored = read_given_weights(Path(weights).expanduser())
    elif pretrained:
        stored = published_weights(name, entry)
    network = entry.build(num_classes)
    if stored:
        require_fit(name, network, stored)
        load_weights(network, stored).log()
    return network


def read_given_weights(path: Path) -> StoredWeights:
    if not path.exists():
        movinet.refuse_hub_address(path.as_posix())
    return read_weights(path / "model.safetensors" if (path / "run.json").is_file() else path)


def count_models() -> list[dict[str, Any]]:
    entries = {name: find_model(name) for name in (*built_in_models(), *transformers_video.NAMED)}
    return [
        {
            "name": name,
            "network": build_on_meta(entry),
            "classes": entry.classes,
            "pretrained": entry.published is not None,
        }
        for name, entry in entries.items()
    ]
