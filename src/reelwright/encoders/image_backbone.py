"""timm's image networks, as backbones and as twins to inflate. Their weights have their own licences."""

from collections.abc import Sequence
from typing import Any

import timm
import torch
from timm.models import group_parameters
from torch import nn

from reelwright.encoders.stages import Stage
from reelwright.encoders.weights.stored import Stored, download_failed
from reelwright.io.errors import UsageError


def image_backbone(name: str) -> Any:
    return timm.create_model(name, pretrained=False, num_classes=0)


def feature_backbone(
    name: str, strides: Sequence[int | None], output_stride: int | None = None
) -> tuple[nn.Module, list[int]]:
    """A network that gives its maps at these strides, where None is the last, and their channels."""
    options = {"features_only": True} | ({"output_stride": output_stride} if output_stride else {})
    try:
        with torch.device("meta"):
            found = timm.create_model(name, **options).feature_info.reduction()
        places = [len(found) - 1 if stride is None else found.index(stride) for stride in strides]
    except (RuntimeError, ValueError, TypeError, AssertionError) as error:
        raise UsageError(
            f"--backbone is {name!r}, which is not a timm network with maps at stride "
            f"{', '.join(str(stride or output_stride) for stride in strides)}. Give one such as resnet50.a1_in1k."
        ) from error
    network = timm.create_model(name, out_indices=places, **options)
    return network.to(memory_format=torch.channels_last), network.feature_info.channels()


def image_weights(name: str) -> Stored:
    """With the normalisation that they were trained with."""
    try:
        network = timm.create_model(name, pretrained=True, num_classes=0)
    except Exception as error:  # the hub's client, its HTTP library and safetensors each raise their own
        raise download_failed(f"timm/{name} on huggingface.co", error) from error
    colours = {f"normalise.{part}": torch.tensor(network.pretrained_cfg[part]) for part in ("mean", "std")}
    for tensor in network.state_dict().values():
        if tensor.is_floating_point():  # dead channels leave subnormal numbers, on which a CPU is many times slower
            tensor[tensor.abs() < torch.finfo(tensor.dtype).tiny] = 0
    return Stored(f"timm/{name}", network.state_dict() | colours)


def image_stages(backbone: Any) -> list[Stage]:
    if not hasattr(backbone, "group_matcher"):
        return [list(backbone.parameters())]
    groups = group_parameters(backbone, backbone.group_matcher(coarse=True))
    return [[backbone.get_parameter(name) for name in groups[number]] for number in sorted(groups)]
