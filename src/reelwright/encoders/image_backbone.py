"""Creates timm's image networks, as backbones or to be inflated to 3D. Their weights have their own licences.

Importing timm takes seconds, and the default encoders do without it. So each function imports it.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from reelwright.encoders.stages import Stage
from reelwright.encoders.weights.stored import StoredWeights, download_failed
from reelwright.io.errors import UsageError


def create_backbone(name: str) -> Any:
    import timm

    return timm.create_model(name, pretrained=False, num_classes=0)


def create_feature_backbone(
    name: str, strides: Sequence[int | None], output_stride: int | None = None
) -> tuple[nn.Module, list[int]]:
    """Builds a network that returns its feature maps at these strides (None is the last), and lists their channels."""
    import timm

    options = {"features_only": True} | ({"output_stride": output_stride} if output_stride else {})
    try:
        with torch.device("meta"):
            reductions = timm.create_model(name, **options).feature_info.reduction()
        out_indices = [len(reductions) - 1 if stride is None else reductions.index(stride) for stride in strides]
    except (RuntimeError, ValueError, TypeError, AssertionError) as error:
        raise UsageError(
            f"--backbone is {name!r}, which is not a timm network with maps at stride "
            f"{', '.join(str(stride or output_stride) for stride in strides)}. Give one such as resnet50.a1_in1k."
        ) from error
    network = timm.create_model(name, out_indices=out_indices, **options)
    return network.to(memory_format=torch.channels_last), network.feature_info.channels()


def download_timm_weights(name: str) -> StoredWeights:
    """Downloads a timm network's weights, with the mean and std that they were trained with."""
    import timm

    try:
        network = timm.create_model(name, pretrained=True, num_classes=0)
    except Exception as error:  # the hub's client, its HTTP library and safetensors each raise their own
        raise download_failed(f"timm/{name} on huggingface.co", error) from error
    normalisation = {f"normalise.{part}": torch.tensor(network.pretrained_cfg[part]) for part in ("mean", "std")}
    for tensor in network.state_dict().values():
        if tensor.is_floating_point():  # dead channels leave subnormal numbers, on which a CPU is many times slower
            tensor[tensor.abs() < torch.finfo(tensor.dtype).tiny] = 0
    return StoredWeights(f"timm/{name}", network.state_dict() | normalisation)


def backbone_stages(backbone: Any) -> list[Stage]:
    from timm.models import group_parameters

    if not hasattr(backbone, "group_matcher"):
        return [list(backbone.parameters())]
    groups = group_parameters(backbone, backbone.group_matcher(coarse=True))
    return [[backbone.get_parameter(name) for name in groups[number]] for number in sorted(groups)]
