"""Decides when a network runs in integers, and keeps its sessions for as long as its weights stay the same."""

import itertools
import threading
import weakref
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from reelwright.encoders.int8.graph import INPUT
from reelwright.io.processes import prefetch_map
from reelwright.runtime.hardware import int8_is_enabled
from reelwright.runtime.onnx_runtime import onnx_runtime


@dataclass
class _Kept:
    lock: threading.Lock = field(default_factory=threading.Lock)
    state: object = None
    form: Any = None


_forms: weakref.WeakKeyDictionary[nn.Module, _Kept] = weakref.WeakKeyDictionary()
"""They are kept outside the modules, which must stay fit to be copied and sent to other processes."""


def runs_in_int8(network: nn.Module, images: Tensor) -> bool:
    """Tell whether the hardware asks for integers, and nothing needs a gradient or a batch's statistics."""
    learns = torch.is_grad_enabled() and any(one.requires_grad for one in network.parameters())
    if learns and not torch.compiler.is_compiling():
        _forms.pop(network, None)  # a fused optimiser changes weights and leaves their versions as they were
    needs_floats = learns or network.training or images.requires_grad
    return not (needs_floats or torch.compiler.is_compiling()) and int8_is_enabled() and images.device.type == "cpu"


class Int8Form(ABC):
    """A network's blocks in integers. Each image is scaled by itself, so its result does not depend on its batch."""

    takes_batches = True
    """If not, it is given one image at a time, and the cores share each product."""

    @abstractmethod
    def __init__(self, network: Any) -> None:
        self._sessions: dict[tuple[int, ...], Any] = {}
        self._lock = threading.Lock()

    @classmethod
    def of(cls, network: nn.Module) -> Self:
        tensors = itertools.chain(network.parameters(), network.buffers())
        state = [(tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version) for tensor in tensors]
        kept = _forms.setdefault(network, _Kept())
        with kept.lock, torch.no_grad():
            if kept.state != state:
                kept.form = cls(network)
                kept.state = state
            return kept.form

    @abstractmethod
    def model(self, size: tuple[int, ...]) -> bytes:
        """Return the ONNX model for one image of this size."""

    def session(self, size: tuple[int, ...] = ()) -> Any:
        with self._lock:
            if size not in self._sessions:
                threads = 1 if self.takes_batches else torch.get_num_threads()
                self._sessions[size] = _open_session(self.model(size), threads)
            return self._sessions[size]

    def run(self, inputs: Tensor, size: tuple[int, ...] = ()) -> list[Tensor]:
        """Return the outputs for a batch. Each core takes whole images, which is faster than sharing each product."""
        session = self.session(size)
        images = inputs.contiguous().numpy()[:, None]
        results = prefetch_map(
            lambda image: session.run(None, {INPUT: image}), images, torch.get_num_threads(), len(images)
        )
        return [torch.from_numpy(np.concatenate(outputs)) for outputs in zip(*results, strict=True)]


def _open_session(model: bytes, threads: int) -> Any:
    runtime = onnx_runtime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    # Spinning gains nothing on idle cores, and costs half as much again beside another busy program.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return runtime.InferenceSession(model, options, ["CPUExecutionProvider"])
