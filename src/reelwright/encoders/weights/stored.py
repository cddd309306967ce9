"""Holds the tensors that were read from a file, before they are loaded into a network."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reelwright.io.errors import ReelwrightError


@dataclass(frozen=True)
class StoredWeights:
    source: str
    tensors: dict[str, Tensor]
    """They have PyTorch's order of axes. Another system's names are changed to ours, where they are understood."""
    classes: tuple[str, ...] | None = None
    """The names of the head's outputs, where they are known."""
    family: str | None = None
    """The family of models that the weights are for, if the file's format tells."""

    @classmethod
    def from_arrays(cls, source: str, arrays: Mapping[str, NDArray[Any]], family: str) -> "StoredWeights":
        tensors = {name: torch.from_numpy(np.array(a, np.float32, order="C")) for name, a in arrays.items()}
        return cls(source, tensors, family=family)


def weights_error(source: object, cause: str, remedy: str = "Fetch or copy the file again.") -> ReelwrightError:
    return ReelwrightError(f"{source}: {cause}. {remedy}")


def download_failed(what: str, error: BaseException) -> ReelwrightError:
    return ReelwrightError(
        f"The pretrained weights {what} could not be downloaded ({type(error).__name__}). Check the connection, "
        "give a copy with --weights PATH, or give --no-pretrained to start from random weights."
    )
