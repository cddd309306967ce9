"""The models, by name."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

from reelwright.core.errors import UsageError
from reelwright.models.two_stream import TwoStream

DEFAULT_CLASSIFIER = "motion-resnet18"

MODELS: dict[str, Callable[[int, bool], nn.Module]] = {
    "motion-resnet18": partial(TwoStream, "resnet18.a1_in1k"),
    "motion-resnet50": partial(TwoStream, "resnet50.a1_in1k"),
}


def check_model_name(name: str) -> None:
    if name not in MODELS:
        raise UsageError(f"There is no model {name!r}. The models are {', '.join(MODELS)}.")


def create_model(name: str = DEFAULT_CLASSIFIER, *, num_classes: int, pretrained: bool = True) -> nn.Module:
    """A network from float clips (B, T, C, H, W), RGB from 0 to 1, to logits (B, num_classes)."""
    check_model_name(name)
    return MODELS[name](num_classes, pretrained)


def list_models() -> list[dict[str, Any]]:
    """Each model's name, task, parameters with a head of two classes, and whether it has pretrained weights."""
    return [
        {
            "name": name,
            "task": "classify",
            "parameters": sum(parameter.numel() for parameter in build(2, False).parameters()),
            "pretrained": True,
        }
        for name, build in MODELS.items()
    ]
