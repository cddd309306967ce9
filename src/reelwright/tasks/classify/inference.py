"""Turns uint8 clips into a classifier's logits and probabilities."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from reelwright.config.clips import Pool
from reelwright.tasks.classify.models.base import Classifier
from reelwright.tasks.classify.pooling import Probabilities


class Uint8Input(nn.Module):
    """Lets clips stay uint8 until they are on the device, and float32 from there, whatever the precision."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def floats(self, first: Tensor, *more: Tensor) -> tuple[Tensor, ...]:
        """Convert the inputs. Clips may be followed by their colour changes, and features by their lengths."""
        if first.dtype == torch.uint8:
            first = _recoloured(as_float(first), *more) if more else as_float(first)
            more = ()
        # A user's module may call .view, which needs contiguous memory.
        return first if isinstance(self.network, Classifier) else first.contiguous(), *more

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.network(*self.floats(*inputs))

    def for_pool(self, pool: Pool) -> Callable[..., Tensor]:
        """Return the function from uint8 clips to the logits that this kind of pooling takes."""
        network = self.eval().network
        if pool == "last" and isinstance(network, Classifier):
            return lambda *inputs: network.forward_last_step(*self.floats(*inputs))
        return self


def as_float(clips: Tensor) -> Tensor:
    return clips.float().div_(255)


def _recoloured(clips: Tensor, changes: Tensor) -> Tensor:
    pixels = clips.movedim(2, -1)
    with torch.autocast(clips.device.type, enabled=False):
        changed = torch.baddbmm(changes[:, None, :, 3] / 255, pixels.flatten(1, 3), changes[:, :, :3].mT)
    return changed.clamp_(0, 1).view(pixels.shape).movedim(-1, 2)


def to_probabilities(logits: Tensor, multi_label: bool) -> Probabilities:
    logits = logits.cpu().double()
    return (logits.sigmoid() if multi_label else logits.softmax(-1)).numpy()
