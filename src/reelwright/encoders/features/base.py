"""Defines an encoder, a backbone, and how features over time are pooled."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from reelwright.encoders.features.clip import ClipAnalysis
from reelwright.encoders.layers import Normalise
from reelwright.encoders.motion import pixel_centres
from reelwright.encoders.stages import Stage
from reelwright.runtime.hardware import Hardware

Series = dict[str, Tensor]
"""An encoder's output: features over time (B, steps, F), by name. The steps are spread evenly over the clip."""
Statistic = Literal["mean", "max", "std", "trend"]


@dataclass(frozen=True)
class Block:
    """Statistics over time of one series. A head weighs each block as a whole."""

    series: str
    width: int
    statistics: tuple[Statistic, ...]
    measured: bool = False
    """Whether these are a few physical quantities, which unlike a network's features need a non-linear head."""
    prior: float = 1.0
    """Its weight beside other blocks that predict as well."""

    @property
    def size(self) -> int:
        return self.width * len(self.statistics)

    def pool(self, outputs: Mapping[str, Tensor]) -> Tensor:
        """Returns (B, size)."""
        return torch.cat([_statistic(outputs[self.series], name) for name in self.statistics], 1)


def _statistic(values: Tensor, name: Statistic) -> Tensor:
    if name == "max":
        return values.amax(1)
    if name == "std":
        return ((values - values.mean(1, keepdim=True)).square().mean(1) + 1e-6).sqrt()
    if name == "trend":  # it changes sign when the clip plays backwards
        return (values * pixel_centres(values.shape[1], values)[:, None]).mean(1)
    return values.mean(1)


class Backbone(nn.Module):
    """A pretrained network. It maps normalised clips (B, T, 3, S, S) to a summary of each step and its patches.

    Those are (B, steps, summary_width) and (B, steps, h, w, patch_width).
    """

    normalise: Normalise
    summary_width: int
    patch_width: int
    fixed_frames: int | None = None
    fixed_side: int | None = None
    side_multiple = 1

    def stages(self) -> list[Stage]:
        raise NotImplementedError

    def prepare_int8(self) -> None:
        """Round its weights ahead of its first pass, if it has a form in integers."""


@contextmanager
def preparing_int8(network: nn.Module, hardware: Hardware) -> Iterator[None]:
    """Round the weights of a network's backbones in a thread, while the first video is opened and decoded."""
    with ThreadPoolExecutor(1) as thread:
        for module in network.modules() if hardware.int8 else ():
            if isinstance(module, Backbone) and not module.training:
                thread.submit(module.prepare_int8)  # the first pass raises any error again
        yield


class Encoder(ABC):
    """Turns clips into features over time. It has no weights of its own, as several may share one backbone."""

    blocks: tuple[Block, ...]
    scene_width = 0
    """If it sees the whole frame, this many first values of its first block tell what kind of scene that is."""

    @abstractmethod
    def __call__(self, clip: ClipAnalysis) -> Series: ...


def in_float32(like: Tensor) -> torch.autocast:
    """Returns a context for measuring motion, since small differences between frames do not survive half precision."""
    return torch.autocast(like.device.type, enabled=False)


def weighted_mean(patches: Tensor, weights: Tensor) -> Tensor:
    """Pools patches (B, T, h, w, F) by weights (B, T, h, w), which are above 0."""
    return (patches * weights[..., None]).sum((2, 3)) / weights.sum((2, 3))[..., None]
