"""Resolves the names of encoders, and builds a set of them on shared backbones.

A name is `kinematics`, `correlations`, `differences` or a backbone's, and may end in a view: `dinov2-small@subject`.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

import torch
from torch import Tensor, nn

from reelwright.encoders.features import backbones, steps, transformers_backbones
from reelwright.encoders.features.appearance import Appearance
from reelwright.encoders.features.base import Backbone, Encoder, Series
from reelwright.encoders.features.clip import ClipAnalysis, View
from reelwright.encoders.features.correlations import Correlations
from reelwright.encoders.features.differences import Differences
from reelwright.encoders.features.kinematics import Kinematics
from reelwright.encoders.image_backbone import download_timm_weights
from reelwright.encoders.stages import Stage
from reelwright.encoders.transformers_files import VJEPA2, XCLIP
from reelwright.encoders.weights.stored import StoredWeights
from reelwright.io.errors import UsageError

Architecture = Mapping[str, Any]
"""What a run stores to build its encoders again offline: their names, and the description of each that has one."""

_VERSION = 2
"""Raising it empties the caches. Stored runs rely on what each name computes, so a real change needs a new name."""
_WITHOUT_WEIGHTS: dict[str, type[Encoder]] = {"kinematics": Kinematics, "correlations": Correlations}
_MOTION = (*_WITHOUT_WEIGHTS, "differences@subject", "differences")
_SHORT_NAMES = {"xclip-base": XCLIP, "vjepa2-large": VJEPA2, "siglip2-base": "google/siglip2-base-patch16-224"}
_BUILT_IN = {*_WITHOUT_WEIGHTS, "differences", "motion", "dinov2-small", "resnet18", *_SHORT_NAMES}
_OUR_NAMES = {backbones.DINOV2: "dinov2-small", backbones.RESNET18: "resnet18"}


class _Name(NamedTuple):
    model: str
    view: View

    @classmethod
    def parse(cls, name: str) -> "_Name":
        """Split a name as a run stores it. What that means does not depend on the working directory."""
        found: Any = re.fullmatch(r"(.*?)(?:\s*@\s*(\w+))?", name.strip(), re.DOTALL)
        view: Any = (found[2] or "scene").lower()
        return cls(found[1], view)

    @classmethod
    def typed(cls, name: str) -> "_Name":
        """Check a name as the user gave it, and return its usual spelling."""
        model, view = cls.parse(name)
        model = model.removeprefix("timm/")
        model = model if "/" in model or _is_folder(model) else model.lower()
        allowed = {name: ["scene"] for name in (*_WITHOUT_WEIGHTS, "motion")} | {"differences": ["scene", "subject"]}
        if view not in (views := allowed.get(model, get_args(View))):
            raise UsageError(f"--encoders has {name!r}. The views of {model} are {', '.join(views)}.")
        return cls(_OUR_NAMES.get(model, model), view)

    def __str__(self) -> str:
        return self.model if self.view == "scene" else f"{self.model}@{self.view}"

    @property
    def backbone(self) -> str | None:
        if self.model in _WITHOUT_WEIGHTS:
            return None
        return "resnet18" if self.model == "differences" else self.model


def _is_folder(name: str) -> bool:
    """A folder that happens to have a known encoder's name does not replace it. `./NAME` gives that folder."""
    known = name.lower() in _BUILT_IN or ("/" not in name and _is_in_timm(name.lower()))
    return not known and Path(name, "config.json").expanduser().is_file()


def _backbone_names(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, (_Name.parse(name).backbone for name in names))))


def _attribute(backbone: str) -> str:
    return re.sub(r"\W", "_", backbone)


def describe(given: Sequence[str]) -> Architecture:
    """Check the names, and read what builds their backbones. This downloads no weights."""
    parsed = [str(_Name.typed(name)) for name in given]
    names = list(dict.fromkeys(one for name in parsed for one in (_MOTION if name == "motion" else [name])))
    described = {}
    for name in _backbone_names(names):
        if _is_folder(name):
            described[name] = transformers_backbones.describe(str(Path(name).expanduser()))
        elif name in _SHORT_NAMES or re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
            described[name] = transformers_backbones.describe(_SHORT_NAMES.get(name, name))
        elif name not in _OUR_NAMES.values() and not _is_in_timm(name):
            raise UsageError(
                f"There is no encoder {name!r}. In --encoders, give motion, dinov2-small, {', '.join(_SHORT_NAMES)}, "
                "a timm network's name, or a transformers model as OWNER/NAME or its folder."
            )
    return {"encoders": names, "backbones": described}


def _is_in_timm(name: str) -> bool:
    import timm

    try:
        return timm.is_model(name) and timm.models.get_pretrained_cfg(name) is not None
    except RuntimeError:  # it has no weights of that tag
        return False


def download(architecture: Architecture) -> StoredWeights:
    """Download the backbones' weights, named as in the state dict of an `EncoderSet`."""
    tensors: dict[str, Tensor] = {}
    sources = []
    for name in _backbone_names(architecture["encoders"]):
        if description := architecture["backbones"].get(name):
            stored = StoredWeights(description["source"], dict(transformers_backbones.download(description)))
        elif name == "dinov2-small":
            stored = StoredWeights(backbones.DINOV2, dict(backbones.download_dinov2()))
        else:
            stored = download_timm_weights(backbones.RESNET18 if name == "resnet18" else name)
        sources.append(stored.source)
        prefix = f"backbones.{_attribute(name)}.network."
        tensors |= {prefix + key: value for key, value in stored.tensors.items() if not key.startswith("normalise.")}
    return StoredWeights(", ".join(sources), tensors)


def _build_backbone(name: str, description: Mapping[str, Any] | None) -> Backbone:
    if description:
        return transformers_backbones.build(description)
    if name == "dinov2-small":
        return backbones.Dinov2()
    return backbones.ResNet18() if name == "resnet18" else backbones.TimmBackbone(name)


class EncoderSet(nn.Module):
    """Maps float RGB clips (B, T, 3, H, W) from 0 to 1 to each encoder's features over time."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self._described = architecture["backbones"]
        names = _backbone_names(architecture["encoders"])
        self.backbones = nn.ModuleDict(
            {_attribute(name): _build_backbone(name, self._described.get(name)) for name in names}
        )
        self.encoders = {name: self._encoder(_Name.parse(name)) for name in architecture["encoders"]}

    def _encoder(self, name: _Name) -> Encoder:
        if name.backbone is None:
            return _WITHOUT_WEIGHTS[name.model]()
        backbone: Any = self.backbones[_attribute(name.backbone)]
        return (Differences if name.model == "differences" else Appearance)(backbone, name.view)

    def for_steps(self) -> dict[str, steps.StepEncoder]:
        """Return these encoders in the form that takes the steps of a long recording, after that of plain colours."""
        return {"colours": steps.StepColours()} | {
            name: self._step_encoder(_Name.parse(name)) for name in self.encoders
        }

    def _step_encoder(self, name: _Name) -> steps.StepEncoder:
        if name.backbone is None:
            return steps.StepKinematics() if name.model == "kinematics" else steps.StepCorrelations()
        backbone: Any = self.backbones[_attribute(name.backbone)]
        if name.model == "differences":
            return steps.StepDifferences(backbone, in_window=name.view == "subject")
        if name.view != "scene" or backbone.fixed_frames:
            raise UsageError(
                f"--encoders has {str(name)!r}, which needs a whole clip. To find events, give motion or an image "
                "network with no view, such as dinov2-small or siglip2-base."
            )
        return steps.StepAppearance(backbone)

    @property
    def architecture(self) -> dict[str, Any]:
        return {"encoders": list(self.encoders), "backbones": dict(self._described)}

    def backbone_stages(self) -> list[list[Stage]]:
        return [backbone.stages() for backbone in self.backbones.values() if isinstance(backbone, Backbone)]

    def keep(self, names: Sequence[str]) -> None:
        """Drop all other encoders, and the backbones that only they used."""
        self.encoders = {name: self.encoders[name] for name in names}
        for unused in set(self.backbones) - set(map(_attribute, _backbone_names(names))):
            del self.backbones[unused]

    def identities(self) -> dict[str, str]:
        """Return for each encoder a hash of all that decides its output, the weights themselves included."""
        weights: dict[str | None, str] = {None: ""}
        for name in _backbone_names(self.encoders):
            digest = hashlib.sha256(repr(self._described.get(name, {}).get("config")).encode())
            for tensor in self.backbones[_attribute(name)].state_dict().values():
                digest.update(tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
            weights[name] = digest.hexdigest()
        return {name: f"{_VERSION} {name} {weights[_Name.parse(name).backbone]}" for name in self.encoders}

    def forward(self, clips: Tensor | ClipAnalysis, names: Iterable[str] | None = None) -> dict[str, Series]:
        clip = clips if isinstance(clips, ClipAnalysis) else ClipAnalysis(clips)
        return {name: self.encoders[name](clip) for name in (self.encoders if names is None else names)}
