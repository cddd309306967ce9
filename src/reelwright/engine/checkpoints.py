"""Saves and restores a fit's weights, its optimiser and its progress."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn

from reelwright.encoders.transfer import saved_parameters
from reelwright.encoders.weights.tensor_files import open_tensors, write_tensors


@dataclass
class FitProgress:
    """Records how far one fit has come. The order of the data and every random draw follow from `step`."""

    step: int = 0
    best_step: int = 0
    best_loss: float | None = None
    validations_since_best: int = 0
    seconds: float = 0.0
    waiting_seconds: float = 0.0
    loss_scaler: dict[str, float] | None = None
    plateaus: int = 0
    window_losses: list[float] = field(default_factory=list)
    last_window_loss: float | None = None
    awaiting_validation: dict[str, float] = field(default_factory=dict)
    """The log record of this step, while its validation is still to come."""


def snapshot(network: nn.Module) -> dict[str, Tensor]:
    return {name: value.detach().to("cpu", copy=True) for name, value in network.state_dict().items()}


def save_checkpoint(
    path: Path,
    network: nn.Module,
    optimizer: torch.optim.Optimizer,
    copies: Mapping[str, Mapping[str, Tensor]],
    progress: FitProgress,
) -> None:
    """Write the network, the optimiser and the progress. `copies` are further sets of weights, by name."""
    tensors = {f"model.{name}": value for name, value in network.state_dict().items()}
    tensors |= {f"{part}.{name}": value for part, copy in copies.items() for name, value in copy.items()}
    for number, state in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer.{number}.{name}": value for name, value in state.items()}
    names = json.dumps(list(_named_parameters(network, optimizer)))
    write_tensors(path, tensors, {"position": json.dumps(asdict(progress)), "parameters": names})


def _named_parameters(network: nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    """Return the optimiser's parameters by name, in the order in which it numbers them."""
    names = {id(parameter): name for name, parameter in saved_parameters(network).items()}
    return {names[id(parameter)]: parameter for group in optimizer.param_groups for parameter in group["params"]}


def load_checkpoint(
    tensors: Mapping[str, Tensor], metadata: Mapping[str, str], network: nn.Module, optimizer: torch.optim.Optimizer
) -> tuple[defaultdict[str, dict[str, Tensor]], FitProgress]:
    """Restore the network and the optimiser, and return the further sets of weights and the progress."""
    parts: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
    # Version 1 of the run folder has the layers' own names, also for a model of transformers.
    saved_names = dict(zip(dict(network.named_parameters()), saved_parameters(network), strict=True))
    for name, value in tensors.items():
        part, _, rest = name.partition(".")
        parts[part][saved_names.get(rest, rest)] = value
    network.load_state_dict(parts["model"])
    parameters = _named_parameters(network, optimizer)
    numbers = {name: number for number, name in enumerate(parameters)}
    # Another version of a library may have built the same layers in another order.
    saved_order = json.loads(metadata["parameters"]) if "parameters" in metadata else list(parameters)
    states: dict[int, dict[str, Tensor]] = {}
    for name, value in parts["optimizer"].items():
        number, _, rest = name.partition(".")
        owner = saved_order[int(number)]
        parameter = parameters[owner]
        # A fused optimiser walks memory in order, so its state must lie as the parameter does, channels last or not.
        laid_out = torch.empty_like(parameter).copy_(value) if value.shape == parameter.shape else value
        states.setdefault(numbers[owner], {})[rest] = laid_out
    optimizer.load_state_dict({"state": states, "param_groups": optimizer.state_dict()["param_groups"]})
    return parts, FitProgress(**json.loads(metadata["position"]))


def last_logged_step(checkpoint: Path) -> int:
    """Return the last step that a fit does not log again when it resumes from this checkpoint."""
    if not checkpoint.exists():
        return 0
    with open_tensors(checkpoint) as file:
        progress = FitProgress(**json.loads(file.metadata()["position"]))
    return progress.step - bool(progress.awaiting_validation)
