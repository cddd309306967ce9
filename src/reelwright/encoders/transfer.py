"""Puts stored weights into a network, and accounts for every tensor on both sides."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from reelwright.data.sources.spelling import folded
from reelwright.encoders.stages import Norm
from reelwright.encoders.weights.stored import Stored
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import count_text, say, warn

_WRAPPING = re.compile(r"(module|_orig_mod|model|network|net|base_model)\.")
_OUTPUT = "head.linear."
_LEAST_SHARE = 0.5
_NAMES_SAID = 12


@runtime_checkable
class NamesWeights(Protocol):
    """A network that knows how its usual checkpoints name their tensors."""

    def own_names(self, name: str) -> list[str]: ...

    def ignores(self, name: str) -> bool: ...


@dataclass(frozen=True)
class Transfer:
    source: str
    loaded: list[str]
    """The network's names, as are the next two."""
    missing: list[str]
    replaced: list[str]
    """The output layer, where it is for other classes."""
    unused: list[str]
    """The source's names."""
    inflated: bool
    share: float
    """Of the backbone's numbers, or of all where there is none."""

    def tell(self, where_listed: str = "") -> None:
        inflated = ", with image kernels inflated to 3D" if self.inflated else ""
        head = " The output layer is new, as the classes differ." if self.replaced else ""
        if f"{_OUTPUT}weight" in self.loaded:
            head = " The output layer is kept."
        elif new := sorted({name.rpartition(".")[0] for name in self.missing if name.startswith("head.")}):
            head += f" New: {', '.join(new)}."
        say(f"Loaded {count_text(len(self.loaded), 'tensor')} from {self.source}{inflated}.{head}")
        missing = [name for name in self.missing if not name.startswith("head.")]
        for names, what in ((missing, "not loaded, and left random"), (self.unused, "in the weights, and not used")):
            if names:
                more = f", and {len(names) - _NAMES_SAID:,} more{where_listed}" if len(names) > _NAMES_SAID else ""
                warn(f"{what}: {', '.join(names[:_NAMES_SAID])}{more}.")

    def require_whole(self, with_head: bool) -> None:
        """Refuses weights that are to answer with no training, if any was dropped or any layer is left random."""
        missing = [name for name in self.missing if with_head or not name.startswith("head.")]
        for names, fault in ((missing, "has no values for"), (self.unused, "the network has no place for its")):
            if names:
                raise ReelwrightError(
                    f"{self.source}: {fault} {count_text(len(names), 'tensor')}, such as {names[0]}, so the model "
                    "would answer wrongly. Fetch the weights again, or train the model and give its run folder."
                )

    def to_dict(self) -> dict[str, object]:
        return {**vars(self), "loaded": len(self.loaded)}


def load_stored(network: nn.Module, stored: Stored, classes: Sequence[str] | None = None) -> Transfer:
    """The output layer is kept if it has as many classes, unless both sides name them and the names differ."""
    values, transfer = match(network, stored, classes)
    if bad := [name for name, value in values.items() if value.isnan().any()]:
        raise ReelwrightError(f"{stored.source}: {bad[0]} holds NaN. Give weights from before their training diverged.")
    network.load_state_dict(values, strict=False)
    return transfer


def fits(transfer: Transfer) -> bool:
    return transfer.share >= _LEAST_SHARE


def match(
    network: nn.Module, stored: Stored, classes: Sequence[str] | None = None
) -> tuple[dict[str, Tensor], Transfer]:
    own, values, unused, replaced, inflated = network.state_dict(), {}, [], [], False
    other_classes = bool(classes and stored.classes and list(map(folded, classes)) != list(map(folded, stored.classes)))
    for name, value in stored.tensors.items():
        targets = _targets(network, name, own)
        for target in targets:
            fitted = _fitted(value, own[target].shape)
            if target.startswith(_OUTPUT) and (fitted is None or other_classes):
                replaced.append(target)
            elif fitted is not None:
                values[target], inflated = fitted, inflated or (value.ndim == 4 and fitted.numel() > value.numel())
        if not any(target in values or target in replaced for target in targets) and _matters(network, name):
            unused.append(name + (f" (its shape is {tuple(value.shape)})" if targets else ""))
    learnt = learnt_tensors(network)
    body = [name for name in learnt if not name.startswith("head.")] or [n for n in learnt if n not in replaced]
    total = sum(own[name].numel() for name in body)
    share = sum(own[name].numel() for name in body if name in values) / total if total else float(bool(values))
    missing = [name for name in learnt if name not in values and name not in replaced]
    loaded = [name for name in learnt if name in values]
    return values, Transfer(stored.source, loaded, missing, replaced, unused, inflated, share)


def learnt_tensors(network: nn.Module) -> dict[str, Tensor]:
    """Parameters, and BatchNorm's means and variances."""
    statistics = {
        f"{owner}.{name}": buffer
        for owner, module in network.named_modules()
        if isinstance(module, Norm)
        for name, buffer in module.named_buffers(recurse=False)
        if name.startswith("running")
    }
    return {**saved_parameters(network), **statistics}


def saved_parameters(network: nn.Module) -> dict[str, nn.Parameter]:
    """The parameters by their names in the state dict, which for a model of transformers are not the layers' own."""
    names = {id(tensor): name for name, tensor in reversed(network.state_dict(keep_vars=True).items())}
    return {names.get(id(parameter), name): parameter for name, parameter in network.named_parameters()}


def _matters(network: nn.Module, name: str) -> bool:
    if isinstance(network, NamesWeights) and network.ignores(name):
        return False
    return not name.endswith("num_batches_tracked") and not name.startswith("normalise.")


def _targets(network: nn.Module, name: str, own: dict[str, Tensor]) -> list[str]:
    for bare in _unwrapped(name):
        if bare in own:
            return [bare]
        if isinstance(network, NamesWeights) and (
            found := [target for target in network.own_names(bare) if target in own]
        ):
            return found
    return []


def _unwrapped(name: str) -> Iterator[str]:
    yield name
    while found := _WRAPPING.match(name):
        yield (name := name[found.end() :])


def _fitted(value: Tensor, shape: torch.Size) -> Tensor | None:
    """Axes of length 1 may differ. An image kernel becomes the middle slice of a 3D one, so it begins as its twin."""
    if value.squeeze().shape == tuple(side for side in shape if side != 1):
        return value.reshape(shape)
    if len(shape) == 5 and value.shape == (*shape[:2], *shape[3:]):
        kernel = value.new_zeros(shape)
        kernel[:, :, shape[2] // 2] = value
        return kernel
    return None
