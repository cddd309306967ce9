"""Sends a model and its work to another process, which needs neither the run folder nor a download."""

from __future__ import annotations

import io
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from reelwright.config.types import Device
from reelwright.io.machine import take_over_process
from reelwright.runtime.hardware import Hardware
from reelwright.runtime.local_ranks import pickle_with_tensors
from reelwright.tasks.parallel.jobs import Work, WorkFactory

if TYPE_CHECKING:
    from reelwright.tasks.trained_model import TrainedModel


def serialise(value: object) -> bytes:
    return pickle_with_tensors(value, "The data or the module", "Leave out --devices and --ray.")


def deserialise(content: bytes) -> Any:
    """Unpickle what the command itself sent, with the tensors on the CPU."""
    return torch.load(io.BytesIO(content), "cpu", weights_only=False)


def start_work(model: TrainedModel[Any], make_work: WorkFactory, device: Device, threads: int) -> Work:
    """Set this process up for the model, and return the work."""
    take_over_process()
    torch.set_num_threads(threads)
    precision: Any = model.hardware.precision
    model.module.to(device)
    hardware = replace(Hardware.detect(device, precision, 0), int8=model.hardware.int8 and device == "cpu")
    return make_work(replace(model, hardware=hardware))
