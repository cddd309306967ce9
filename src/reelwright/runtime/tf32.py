"""Keeps float32 at full precision. By default cuDNN rounds it to TF32, and a program may have allowed more."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

_ROUNDED = ("tf32", "bf16")
_lock = threading.Lock()
_undo = ExitStack()
_users = 0


@contextmanager
def full_float32() -> Iterator[None]:
    """Turn TF32 off. The switches belong to the whole process, so the last thread to leave puts them back."""
    global _users
    with _lock:
        if not _users:
            _switch_rounding_off()
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()


def _switch_rounding_off() -> None:
    backends: Any = torch.backends
    cudnn = backends.cudnn
    mkldnn = backends.mkldnn
    operations = (cudnn.conv, cudnn.rnn, backends.cuda.matmul, mkldnn.conv, mkldnn.rnn, mkldnn.matmul)
    for operation in operations:
        _undo.callback(_set_precision, operation, operation.fp32_precision)
    # PyTorch has an older set of switches too, and refuses to read one that disagrees with the newer set.
    with suppress(RuntimeError):
        if cudnn.allow_tf32:
            cudnn.allow_tf32 = False
            _undo.callback(setattr, cudnn, "allow_tf32", True)
    with suppress(RuntimeError):
        if (earlier := torch.get_float32_matmul_precision()) != "highest":
            torch.set_float32_matmul_precision("highest")
            _undo.callback(torch.set_float32_matmul_precision, earlier)
    for operation in operations:
        if operation.fp32_precision in _ROUNDED:
            operation.fp32_precision = "ieee"


def _set_precision(operation: Any, precision: str) -> None:
    if operation.fp32_precision != precision:
        operation.fp32_precision = precision
