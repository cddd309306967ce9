"""Chooses the device and the precision from what the machine really has."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Self

import torch

from reelwright.config.types import Device, Precision
from reelwright.io.errors import ReelwrightError
from reelwright.io.machine import core_share, owns_process, reuse_freed_memory, usable_cores
from reelwright.io.progress import format_count
from reelwright.io.ranks import local_world_size, rank_info
from reelwright.runtime import distributed
from reelwright.runtime.faulty_convolutions import Float32ConvolutionFallback
from reelwright.runtime.mps import mps_is_usable
from reelwright.runtime.tf32 import full_float32

_HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_MAX_WORKERS = 16
_MAX_BATCHES_AT_ONCE = 16
_int8 = ContextVar("int8", default=False)


@dataclass(frozen=True)
class Hardware:
    device: str
    precision: str
    workers: int
    int8: bool = False
    """Whether the default encoders' networks run in 8-bit integers, where they are not learning."""

    @classmethod
    def detect(cls, device: Device = "auto", precision: Precision = "auto", workers: int | None = None) -> Self:
        present = {"cuda": torch.cuda.is_available(), "mps": mps_is_usable(device), "cpu": True}
        chosen = next(name for name in present if present[name]) if device == "auto" else device
        if not present[chosen]:
            raise ReelwrightError(f"--device is {chosen}, and PyTorch finds none here. Leave the option out.")
        if precision == "fp16" and chosen == "cpu":
            raise ReelwrightError("--precision fp16 needs a GPU, and this runs on the CPU. Give bf16, fp32 or auto.")
        if chosen == "cpu" and owns_process():
            reuse_freed_memory()
        if chosen == "cuda" and rank_info().size > 1:
            take_own_gpu()
        if workers is None:
            # On a CPU the model wants every core, and one thread keeps up with it.
            workers = min(_MAX_WORKERS, max(1, usable_cores() // local_world_size()) - 1) if chosen == "cuda" else 0
        if precision != "auto":
            return cls(chosen, precision, workers)
        return cls(chosen, _fastest_precision(chosen), workers, int8=chosen == "cpu")

    @property
    def arithmetic(self) -> str:
        """Name the number formats, as cached features must."""
        return self.precision + (" int8" if self.int8 else "")

    def __str__(self) -> str:
        threads = format_count(torch.get_num_threads(), "thread")
        where = f"the CPU ({threads})" if self.device == "cpu" else self.device.upper()
        processes = f", in {distributed.world_size()} processes" if distributed.world_size() > 1 else ""
        return f"{where} in {self.precision}{processes}"

    @contextmanager
    def autocast(self) -> Iterator[None]:
        half = _HALF_TYPES.get(self.precision)
        before = _int8.set(self.int8)
        try:
            with torch.autocast(self.device, half, enabled=half is not None), self.forward_guard():
                yield
        finally:
            _int8.reset(before)

    @contextmanager
    def side_by_side(self) -> Iterator[int]:
        """Yield how many batches to run at once. On a CPU, one on each core is half as fast again as all on one."""
        cores = torch.get_num_threads()
        if cores == 1 and self.device == "cpu":  # other videos may have left cores idle
            yield min(core_share() or 1, _MAX_BATCHES_AT_ONCE)
            return
        threads = min(cores, _MAX_BATCHES_AT_ONCE) if self.device == "cpu" else 1
        with torch_threads(cores // threads):
            yield threads

    def forward_guard(self) -> AbstractContextManager[object]:
        """Return the context that keeps a forward pass correct in this precision. It does not start autocast."""
        return Float32ConvolutionFallback() if (self.device, self.precision) == ("cpu", "bf16") else self.strict_fp32()

    def strict_fp32(self) -> AbstractContextManager[object]:
        """Return a context in which fp32 means all 32 bits, and not TF32, in a forward or a backward pass."""
        return full_float32() if self.precision == "fp32" else nullcontext()


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Set how many threads PyTorch takes for an operation, also in the threads that start meanwhile."""
    earlier = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(earlier)


def int8_is_enabled() -> bool:
    """Tell whether this thread is within the `autocast` of hardware that takes integers."""
    return _int8.get()


def kept_random_state(device: str) -> AbstractContextManager[None]:
    """Return a context that restores the caller's random state, also on the GPUs that `torch.manual_seed` seeds."""
    if device == "mps":
        return torch.random.fork_rng([0], device_type="mps")
    on_gpus = device == "cuda" or torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    return torch.random.fork_rng(range(torch.cuda.device_count()) if on_gpus else [])


def take_own_gpu() -> None:
    """Select this rank's GPU. A launcher may show each process all of its machine's GPUs, or only one."""
    torch.cuda.set_device(rank_info().local_rank % torch.cuda.device_count())


def _fastest_precision(device: str) -> str:
    if device == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    # Without these instructions bfloat16 is emulated, and much slower than float32.
    native = device == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return "bf16" if native and torch.ops.mkldnn._is_mkldnn_bf16_supported() else "fp32"
