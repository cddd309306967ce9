"""Puts stored weights into a network, and accounts for every tensor on both sides."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from reelwright.data.sources.spelling import spelling_key
from reelwright.encoders.stages import BatchNorm
from reelwright.encoders.weights.stored import StoredWeights
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import format_count, info, warn

_WRAPPER_PREFIX = re.compile(r"(module|_orig_mod|model|network|net|base_model)\.")
_OUTPUT_LAYER = "head.linear."
_MIN_LOADED_SHARE = 0.5
_MAX_NAMES_LISTED = 12


@runtime_checkable
class RemapsKeys(Protocol):
    """A network that knows how its published checkpoints name their tensors."""

    def remap_key(self, name: str) -> list[str]: ...

    def ignores_key(self, name: str) -> bool: ...


@dataclass(frozen=True)
class LoadReport:
    """Lists what became of each tensor when weights were loaded. Only `unused` has the source's names."""

    source: str
    loaded: list[str]
    missing: list[str]
    replaced: list[str]
    """The output layer's tensors, if they were for other classes."""
    unused: list[str]
    inflated: bool
    share: float
    """The fraction of the backbone's values that was loaded, or of all values if there is no backbone."""

    @property
    def is_compatible(self) -> bool:
        return self.share >= _MIN_LOADED_SHARE

    def log(self, where_listed: str = "") -> None:
        inflated = ", with image kernels inflated to 3D" if self.inflated else ""
        head = " The output layer is new, as the classes differ." if self.replaced else ""
        if f"{_OUTPUT_LAYER}weight" in self.loaded:
            head = " The output layer is kept."
        elif new := sorted({name.rpartition(".")[0] for name in self.missing if name.startswith("head.")}):
            head += f" New: {', '.join(new)}."
        info(f"Loaded {format_count(len(self.loaded), 'tensor')} from {self.source}{inflated}.{head}")
        missing = [name for name in self.missing if not name.startswith("head.")]
        for names, what in ((missing, "not loaded, and left random"), (self.unused, "in the weights, and not used")):
            if names:
                extra = len(names) - _MAX_NAMES_LISTED
                more = f", and {extra:,} more{where_listed}" if extra > 0 else ""
                warn(f"{what}: {', '.join(names[:_MAX_NAMES_LISTED])}{more}.")

    def require_complete(self, with_head: bool) -> None:
        """Refuses weights that are to answer with no training, if any was dropped or any layer is left random."""
        missing = [name for name in self.missing if with_head or not name.startswith("head.")]
        for names, fault in ((missing, "has no values for"), (self.unused, "the network has no place for its")):
            if names:
                raise ReelwrightError(
                    f"{self.source}: {fault} {format_count(len(names), 'tensor')}, such as {names[0]}, so the model "
                    "would answer wrongly. Fetch the weights again, or train the model and give its run folder."
                )

    def to_dict(self) -> dict[str, object]:
        return {**vars(self), "loaded": len(self.loaded)}


def load_weights(network: nn.Module, stored: StoredWeights, classes: Sequence[str] | None = None) -> LoadReport:
    """Loads the weights. Their output layer is kept if it has as many classes, unless the classes' names differ."""
    values, report = match_weights(network, stored, classes)
    if bad := [name for name, value in values.items() if value.isnan().any()]:
        raise ReelwrightError(f"{stored.source}: {bad[0]} holds NaN. Give weights from before their training diverged.")
    network.load_state_dict(values, strict=False)
    return report


def match_weights(
    network: nn.Module, stored: StoredWeights, classes: Sequence[str] | None = None
) -> tuple[dict[str, Tensor], LoadReport]:
    """Finds the network's key for each stored tensor, and returns the state dict to load with its report."""
    state = network.state_dict()
    classes_differ = _classes_differ(classes, stored.classes)
    values: dict[str, Tensor] = {}
    unused, replaced = [], []
    inflated = False
    for name, value in stored.tensors.items():
        targets = _target_keys(network, name, state)
        for target in targets:
            adapted = _adapt_shape(value, state[target].shape)
            if target.startswith(_OUTPUT_LAYER) and (adapted is None or classes_differ):
                replaced.append(target)
            elif adapted is not None:
                values[target] = adapted
                inflated |= value.ndim == 4 and adapted.numel() > value.numel()
        if not any(target in values or target in replaced for target in targets) and _needs_loading(network, name):
            unused.append(f"{name} (its shape is {tuple(value.shape)})" if targets else name)
    loaded, missing, share = _coverage(learnt_tensors(network), values, replaced)
    return values, LoadReport(stored.source, loaded, missing, replaced, unused, inflated, share)


def _classes_differ(first: Sequence[str] | None, second: Sequence[str] | None) -> bool:
    return bool(first and second and list(map(spelling_key, first)) != list(map(spelling_key, second)))


def _coverage(
    learnt: dict[str, Tensor], values: dict[str, Tensor], replaced: list[str]
) -> tuple[list[str], list[str], float]:
    """Returns the `loaded`, `missing` and `share` of a `LoadReport`."""
    expected = [name for name in learnt if name not in replaced]
    backbone = [name for name in expected if not name.startswith("head.")] or expected
    total = sum(learnt[name].numel() for name in backbone)
    share = sum(learnt[name].numel() for name in backbone if name in values) / total if total else float(bool(values))
    return [name for name in learnt if name in values], [name for name in expected if name not in values], share


def learnt_tensors(network: nn.Module) -> dict[str, Tensor]:
    """Returns the parameters, and BatchNorm's running means and variances."""
    statistics = {
        f"{owner}.{name}": buffer
        for owner, module in network.named_modules()
        if isinstance(module, BatchNorm)
        for name, buffer in module.named_buffers(recurse=False)
        if name.startswith("running")
    }
    return {**saved_parameters(network), **statistics}


def saved_parameters(network: nn.Module) -> dict[str, nn.Parameter]:
    """Returns the parameters by their keys in the state dict, which a transformers model renames."""
    names = {id(tensor): name for name, tensor in reversed(network.state_dict(keep_vars=True).items())}
    return {names.get(id(parameter), name): parameter for name, parameter in network.named_parameters()}


def _needs_loading(network: nn.Module, name: str) -> bool:
    if isinstance(network, RemapsKeys) and network.ignores_key(name):
        return False
    return not name.endswith("num_batches_tracked") and not name.startswith("normalise.")


def _target_keys(network: nn.Module, name: str, state: dict[str, Tensor]) -> list[str]:
    """Tries the name, and then what is left after each wrapper's prefix, such as `module.`, is removed."""
    if name in state:
        return [name]
    remapped = network.remap_key(name) if isinstance(network, RemapsKeys) else []
    if targets := [target for target in remapped if target in state]:
        return targets
    prefix = _WRAPPER_PREFIX.match(name)
    return _target_keys(network, name[prefix.end() :], state) if prefix else []


def _adapt_shape(value: Tensor, shape: torch.Size) -> Tensor | None:
    """Reshapes a tensor if only axes of length 1 differ, or inflates a 2D kernel into a 3D one's middle slice."""
    if value.squeeze().shape == tuple(side for side in shape if side != 1):
        return value.reshape(shape)
    if len(shape) == 5 and value.shape == (*shape[:2], *shape[3:]):
        kernel = value.new_zeros(shape)
        kernel[:, :, shape[2] // 2] = value
        return kernel
    return None
