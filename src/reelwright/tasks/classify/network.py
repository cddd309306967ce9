"""Builds the classifier that a run starts from, loads its initial weights, and chooses which of them learn."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from torch import nn

from reelwright.config.base import Rule, height_and_width
from reelwright.config.clips import FEATURES_RULE
from reelwright.data.loader.preprocessing import ClipShape, InputSpec, Preprocessing, Sequences
from reelwright.data.loader.sequences import require_width
from reelwright.data.loader.views import Views
from reelwright.data.packs.reader import Pack, holds_features
from reelwright.data.sources.spelling import spelling_key
from reelwright.encoders.features.catalogue import describe
from reelwright.encoders.transfer import LoadReport, learnt_tensors, load_weights
from reelwright.encoders.weights.stored import StoredWeights
from reelwright.engine.init_weights import InitialWeights
from reelwright.engine.job import TrainingInputs
from reelwright.engine.optimisers import Optimisation
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.progress import info, warn
from reelwright.io.ray_cluster import require_ray
from reelwright.runtime.run_folder import RunFolder
from reelwright.tasks.classify.config import ClassifyTrainConfig
from reelwright.tasks.classify.models import catalogue, probe
from reelwright.tasks.classify.models.base import Classifier, Defaults, Entry
from reelwright.tasks.classify.models.movinet import MoViNet
from reelwright.tasks.classify.record import ClassifierRecord

_FOR_OWN_MODULES = Defaults(min_pretrained_side=0, head_lr_scale=None, min_steps=0)
_LONGEST_WINDOW_SECONDS = 16.0
"""Over a longer time, a clip's frames would lie too far apart to show any motion."""
_HEAD_NAMES = ("head", "classifier", "fc")


@dataclass(frozen=True)
class ModelChoice:
    """The model and the weights that a run starts from. They are resolved before packing, so a mistake fails fast."""

    config: ClassifyTrainConfig
    module: nn.Module | None
    name: str | None
    entry: Entry | None
    stored: StoredWeights | None
    earlier: InputSpec | None
    """The input spec of the run that the weights come from, if it trained the same model."""
    solved: bool = False
    """Whether the head is solved for, with no gradient steps."""
    may_choose_encoders: bool = False

    @classmethod
    def resolve(cls, inputs: TrainingInputs[ClassifyTrainConfig]) -> Self:
        config = inputs.config
        features = holds_features(inputs.data)
        stored = None
        record = None
        if features:
            config.refuse_unused(FEATURES_RULE)
        if initial := InitialWeights.at(config.weights):
            if initial.record and initial.record.task == "classify":
                record = RunFolder(initial.path).finished(ClassifierRecord)
            stored = replace(catalogue.read_given_weights(initial.path), classes=record.classes if record else ())
        if inputs.module is not None:
            config.refuse_unused(Rule("encoders ray", "Your own module has no encoders"))
            _require_unrollable(inputs.module, config.unroll)
            return cls(config, inputs.module, None, None, stored, None)
        step_flags = [*config.step_flags, *(["your own loss"] if inputs.loss else [])]
        name = config.model or (record and record.model) or _default_name(inputs, stored, features, step_flags)
        same = record if record and record.model == name else None
        # Solving would discard what the earlier run has learnt of these classes. Steps go on from it.
        continues = same and not config.encoders and _spellings(same.classes) == _spellings(inputs.data.classes)
        solved = name == probe.NAME and not (step_flags or continues)
        if name != probe.NAME:
            config.refuse_unused(Rule("encoders", f"Only a probe has encoders, and this run is of {name}"))
        if not solved:
            config.refuse_unused(Rule("ray", "Only a probe that makes no steps computes its features on Ray"))
        elif config.ray is not None:
            require_ray(config.ray)
        architecture = same.architecture if same else None
        may_choose = solved and not (config.encoders or stored)
        if config.encoders or may_choose:
            architecture = dict(describe(config.encoders or [one for tier in probe.TIERS for one in tier]))
        entry = catalogue.find_model(name, config.pretrained and not stored, architecture)
        _require_input_kind(name, entry, features)
        if config.unroll:
            _require_unrollable(catalogue.build_on_meta(entry), config.unroll)
        if stored is None and config.pretrained:
            stored = catalogue.published_weights(name, entry)
            stored = stored if stored and stored.tensors else None  # the encoders of flow have no weights
        if stored and not features and name != probe.NAME:  # which has to run its backbones to be built
            catalogue.require_fit(name, catalogue.build_on_meta(entry), stored)
        return cls(config, None, name, entry, stored, same.preprocessing if same else None, solved, may_choose)

    @property
    def defaults(self) -> Defaults:
        return self.entry.defaults if self.entry else _FOR_OWN_MODULES

    @property
    def size(self) -> str | int | tuple[int, int] | None:
        """The largest size that the model's input may have, or None if the usual pack will do."""
        earlier = self.earlier.size if isinstance(self.earlier, Preprocessing) else None
        size = self.config.size or earlier or self.defaults.clip.side
        # The probe's fixed clips are whole frames, which need no room to crop.
        return None if self.name == probe.NAME and max(height_and_width(size)) <= self.defaults.clip.side else size

    def input_spec(self, pack: Pack) -> InputSpec:
        """Choose the input spec for these training videos."""
        if pack.categorical("track")[0] == "features":
            if isinstance(self.earlier, Sequences):
                require_width(pack.name, pack.column("width")[0], self.earlier.width)
            return Sequences(pack.column("width")[0]).changed_by(self.config)
        if isinstance(self.earlier, Preprocessing):
            before = self.earlier.pack
            if (before.region and not pack.settings.region) or before.deinterlace not in (
                "auto",
                pack.settings.deinterlace,
            ):
                warn("the run of the --weights had --region or a flag for deinterlacing. Give them again.")
            return _with_window(self.earlier.changed_by(self.config).trained_on(pack), pack, self.defaults.clip)
        shape: ClipShape = self.defaults.clip
        shape = replace(shape, min_side=self.defaults.min_pretrained_side) if self.stored else shape
        return _with_window(Preprocessing.choose(self.config, pack, shape), pack, shape)


def _spellings(classes: Sequence[str]) -> list[str]:
    return list(map(spelling_key, classes))


def _require_input_kind(name: str, entry: Entry, features: bool) -> None:
    if features and entry.family != "features":
        raise UsageError(f"The data holds features, and {name} takes pictures. Give features-pool or features-lstm.")
    if entry.family == "features" and not features:
        raise UsageError(f"The data holds pictures, and {name} takes features. `reelwright features` makes those.")


def _with_window(spec: Preprocessing, pack: Pack, shape: ClipShape) -> Preprocessing:
    """Record the usual video's length for a model of segments, since its clips span a whole training video."""
    if not spec.sampling.segments:
        return spec
    lengths = pack.array("frames") / pack.array("fps")
    seconds = float(np.median(lengths))
    if shape.stable:
        seconds = min(_LONGEST_WINDOW_SECONDS, 2.0 ** round(np.log2(np.quantile(lengths, 0.9))))
        if spec.pace.fps and np.median(lengths) > 2 * seconds:  # the usual video is cut, and a stream must match that
            spec = replace(spec, pace=replace(spec.pace, fps=spec.pace.frames / seconds))
        # Squeezed into one clip, a video of several times the usual length would seem to move that much faster.
        spec = replace(spec, views=replace(spec.views, short_seconds=min(Views.short_seconds, 2 * seconds)))
    return replace(spec, sampling=replace(spec.sampling, window=seconds))


def _require_unrollable(network: nn.Module, unroll: int | None) -> None:
    if unroll and not (isinstance(network, Classifier) and network.supports_unroll):
        raise UsageError(
            "--unroll needs a model that carries a state. Give --model lstm-resnet18, movinet-a0-stream or one of "
            "their siblings, or features-lstm."
        )


def _default_name(
    inputs: TrainingInputs[ClassifyTrainConfig], stored: StoredWeights | None, features: bool, step_flags: list[str]
) -> str:
    config = inputs.config
    if config.encoders or config.ray is not None:
        return probe.NAME
    if stored is None and features:
        return catalogue.DEFAULT_FOR_FEATURES
    if stored is None:
        if inputs.unfinished and inputs.unfinished.model == catalogue.DEFAULT_FOR_STEPS:
            return catalogue.DEFAULT_FOR_STEPS
        reasons = [*step_flags, *config.changed("pretrained")]
        if len(inputs.data) > probe.MOST_VIDEOS and not inputs.unfinished:
            reasons.append(f"over {probe.MOST_VIDEOS:,} videos")
        if not reasons:
            return probe.NAME
        info(f"With {', '.join(reasons)}, the default model is {catalogue.DEFAULT_FOR_STEPS}, which learns by steps.")
        return catalogue.DEFAULT_FOR_STEPS
    if name := catalogue.model_for(stored):
        info(f"The weights are those of {name}.")
        return name
    raise UsageError(f"{stored.source}: does not say which model it is for. Give --model as well.")


class NetworkSetup:
    """Builds the network, loads and freezes its weights, and chooses its learning rates."""

    def __init__(self, choice: ModelChoice, classes: Sequence[str], spec: InputSpec) -> None:
        self._config = choice.config
        self.name = choice.name
        self.defaults = choice.defaults
        entry = choice.entry
        if entry and self.name and isinstance(spec, Sequences):
            entry = catalogue.find_model(self.name, architecture={"width": spec.width})
        self.architecture = entry and entry.architecture
        self.network: nn.Module = entry.build(len(classes)) if entry else choice.module  # type: ignore[assignment]
        self.transfer: LoadReport | None = None
        if choice.stored and choice.solved:
            self.transfer = load_weights(self.network, choice.stored, classes)
            if missing := [name for name in self.transfer.missing if not name.startswith("head.")]:
                raise ReelwrightError(
                    f"{choice.stored.source}: has no weights for these encoders, such as {missing[0]}. "
                    "Give a probe's run that has them, or leave out --weights."
                )
        elif choice.stored:
            catalogue.require_fit(self.name or "your module", self.network, choice.stored)
            self.transfer = load_weights(self.network, choice.stored, classes)
            self.transfer.log(" in run.json")
        names = set(self.transfer.loaded if self.transfer else ())
        self._loaded = {id(parameter) for name, parameter in learnt_tensors(self.network).items() if name in names}
        self._stages = self.network.stages() if entry and isinstance(self.network, Classifier) else []
        self._tuning = any(id(parameter) in self._loaded for stage in self._stages for parameter in stage)
        self.frozen_stages = 0 if choice.solved else self._freeze()
        self._regularise()
        rate = self.defaults.finetune_lr if self._tuning else self.defaults.lr
        self.optimisation = Optimisation.of(choice.config, rate)
        self._set_head_rate()
        if not any(parameter.requires_grad for parameter in self.network.parameters()):
            raise UsageError("The model has no parameters to train. Give a module with some that require gradients.")

    @property
    def may_freeze(self) -> bool:
        """Whether the backbone may be frozen unasked. Inflated image weights see no motion until they have learnt."""
        whole = self._tuning and all(id(parameter) in self._loaded for stage in self._stages for parameter in stage)
        asked_to_tune = self._config.freeze_stages is not None or self._config.unroll
        return bool(whole and self.transfer and not self.transfer.inflated and not asked_to_tune)

    @property
    def uncalibrated(self) -> Classifier | None:
        """The network, if its head is new and its features will stay about as they are."""
        network = self.network
        if not isinstance(network, Classifier) or any(id(p) in self._loaded for p in network.head.parameters()):
            return None
        return network if network.always_calibrated or self._tuning else None

    def _freeze(self) -> int:
        config = self._config
        stages = self._stages
        if (config.freeze_backbone or config.freeze_stages) and not self._tuning:
            raise UsageError(
                "Only loaded weights are frozen, so --freeze-backbone and --freeze-stages need one of reelwright's "
                "video models with its pretrained weights or --weights. In your own module, call requires_grad_(False)."
            )
        count = config.freeze_stages
        if count is None:
            default_count = 1 if self.transfer and self.transfer.inflated else self.defaults.frozen_stages
            loaded = itertools.takewhile(lambda stage: all(id(p) in self._loaded for p in stage), stages)
            count = (
                len(stages)
                if config.freeze_backbone
                else min(default_count, len(list(loaded)), max(0, len(stages) - 1))
            )
        if count > len(stages):
            raise UsageError(f"--freeze-stages is {count}, and {self.name} has {len(stages)}. Give at most that.")
        frozen = [parameter for stage in stages[:count] for parameter in stage]
        if config.freeze_backbone and (random := sum(id(parameter) not in self._loaded for parameter in frozen)):
            warn(f"--freeze-backbone leaves the {random:,} tensors that were not loaded as they are.")
        for parameter in frozen:
            parameter.requires_grad_(id(parameter) not in self._loaded and not config.freeze_backbone)
        return count

    def _regularise(self) -> None:
        if (rate := self._config.dropout) is not None:
            layers = [module for module in self.network.modules() if isinstance(module, nn.Dropout)]
            if rate and not layers:
                raise UsageError(f"{self.name or 'Your module'} has no dropout layer, so leave out --dropout.")
            for layer in layers:
                layer.p = rate
        if rate := self._config.drop_path:
            if not isinstance(self.network, MoViNet):
                raise UsageError("--drop-path is for the MoViNets. Leave it out.")
            paths: list[Any] = [layer.drop_path for layer in self.network.layers]
            for place, path in enumerate(paths, 1):
                path.drop_prob = rate * place / len(paths)

    @property
    def head_rate(self) -> float:
        """The peak rate at which the head learns."""
        return self.optimisation.lr * float(getattr(self._head, "lr_scale", 1))

    @property
    def _head(self) -> nn.Module | None:
        return next((h for name in _HEAD_NAMES if isinstance(h := getattr(self.network, name, None), nn.Module)), None)

    def _set_head_rate(self) -> None:
        head = self._head
        if self._config.head_lr:
            if head is None:
                raise ReelwrightError(
                    f"--head-lr needs a head. Give your module's one of the names {', '.join(_HEAD_NAMES)}."
                )
            head.lr_scale = self._config.head_lr / self.optimisation.lr  # type: ignore[assignment]
        elif head is not None and self._tuning and self.defaults.head_lr_scale and not self._config.lr:
            head.lr_scale = self.defaults.head_lr_scale  # type: ignore[assignment]
