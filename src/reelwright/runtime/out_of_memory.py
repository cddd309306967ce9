"""Turns running out of memory in a run, a batch or a prediction into an error with a remedy."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor

from reelwright.io.errors import ReelwrightError
from reelwright.io.machine import is_out_of_memory, usable_memory
from reelwright.io.progress import format_bytes
from reelwright.io.ranks import local_world_size

_SHARE_FOR_ACTIVATIONS = 0.8
_REMEDY = (
    "Halve --batch-size and double --accumulate, which learns almost the same, or lower --frames or --size. A model "
    "with a state also takes --unroll. Add --overwrite if the run has begun."
)


class OutOfMemoryError(ReelwrightError):
    pass


@contextmanager
def guard_step_memory(counting: bool) -> Iterator[None]:
    """Guard a training step. With `counting`, add up its activations, as on a CPU the system would kill it silently."""
    limit = _SHARE_FOR_ACTIVATIONS * usable_memory() / local_world_size() if counting else 0
    counted: set[int] = set()
    total = 0

    def count(tensor: Tensor) -> Tensor:
        nonlocal total
        if tensor.layout == torch.strided and (storage := tensor.untyped_storage()).data_ptr() not in counted:
            counted.add(storage.data_ptr())
            total += storage.nbytes()
            if total > limit:
                raise OutOfMemoryError(f"A batch needs more than the {format_bytes(limit)} of memory for it. {_REMEDY}")
        return tensor.detach()

    hooks = torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor) if counting else nullcontext()
    with _explain(f"The memory ran out in a training step. {_REMEDY}"), hooks:
        yield


def guard_run_memory() -> AbstractContextManager[None]:
    """Guard all that is not a step: building the network, trying it, validating and saving."""
    return _explain(
        "The memory ran out. Lower --frames or --size, or for training by steps --batch-size, choose a smaller "
        "--model or fewer --encoders, or give the command more memory. "
        "With other settings, add --overwrite if the run has begun."
    )


def guard_inference_memory(name: str, device: str, less: str) -> AbstractContextManager[None]:
    """Guard the use of a trained model, which chooses its own batches. `less` says how to ask less of it."""
    more = "Give the command more memory" if device == "cpu" else "Free the GPU's memory or give --device cpu"
    # Adapting takes training steps, whose own remedy is in flags that only `train` has.
    return _explain(f"{name}: the memory ran out. {more}, or {less}.", over_inner_remedies=True)


@contextmanager
def _explain(message: str, over_inner_remedies: bool = False) -> Iterator[None]:
    try:
        yield
    except OutOfMemoryError as error:
        if over_inner_remedies:
            raise OutOfMemoryError(message) from error
        raise
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise OutOfMemoryError(message) from error
        raise
