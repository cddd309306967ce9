"""Runs the encoders on steps, on all the cores or on a GPU."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from reelwright.encoders.features.catalogue import EncoderSet
from reelwright.io.errors import ReelwrightError
from reelwright.io.processes import prefetch_map
from reelwright.media.conversion import Pixels
from reelwright.runtime.hardware import Hardware
from reelwright.tasks.events.network import encode_steps

BATCH_STEPS = {"cpu": 16, "mps": 32, "cuda": 128}
_VERSION = 2
"""Raising it empties the caches. Stored runs rely on what each encoder computes, so a change needs a new name."""


class StepExtractor:
    """Runs a set of encoders on steps. Features are rounded to half precision, whether or not they were cached."""

    def __init__(self, encoders: EncoderSet, hardware: Hardware) -> None:
        self._set = encoders
        self.encoders = encoders.for_steps()
        self._hardware = hardware
        # A thread does not inherit which GPU is this process's own.
        self._device = f"cuda:{torch.cuda.current_device()}" if hardware.device == "cuda" else hardware.device

    def identities(self) -> dict[str, str]:
        of_weights = self._set.identities()
        return {
            name: f"steps {_VERSION} {of_weights.get(name, name)} {self._hardware.arithmetic}" for name in self.encoders
        }

    def encode_batch(self, steps: Sequence[Pixels], names: Iterable[str]) -> dict[str, Tensor]:
        planes = torch.from_numpy(np.stack(steps)).to(self._device)
        with torch.no_grad(), self._hardware.autocast():
            features = {
                name: values.half().cpu() for name, values in encode_steps(self.encoders, planes, names).items()
            }
        for name in [name for name in features if not features[name].isfinite().all()]:
            raise ReelwrightError(
                f"The features from {name} are not finite. Give --precision fp32, or other --encoders."
            )
        return features

    def encode(self, steps: Iterator[Pixels], names: Sequence[str]) -> dict[str, Tensor]:
        """Return each of these encoders' features (steps, F), from an even step on. The steps are used up anyway."""
        if not names:
            deque(steps, maxlen=0)
            return {}
        self._set.eval().to(self._hardware.device)
        size = BATCH_STEPS[self._hardware.device]
        batches = iter(lambda: list(itertools.islice(steps, size)), [])
        with self._hardware.side_by_side() as threads:
            parts = list(prefetch_map(partial(self.encode_batch, names=names), batches, threads, threads + 1))
        return {name: torch.cat([part[name] for part in parts]) for name in names}
