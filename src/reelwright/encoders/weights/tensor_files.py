"""Writes and reads our own safetensors files, so that loading never runs a pickle."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from reelwright.encoders.weights.integrity import CHECKSUM_KEY, checksum_metadata, find_damage
from reelwright.io.errors import ReelwrightError
from reelwright.io.files import atomic_path

_IF_DAMAGED = "Restore it, or train again with --overwrite."


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    # Copies, since safetensors refuses tensors that share memory, as tied weights do.
    plain = {
        name: t.detach().to("cpu", copy=True, memory_format=torch.contiguous_format) for name, t in tensors.items()
    }
    with atomic_path(path) as partial:
        partial.touch()
        usual_mode = partial.stat().st_mode
        try:
            save_file(plain, partial, (metadata or {}) | checksum_metadata(plain))
        except SafetensorError as error:
            raise OSError(str(error)) from error
        partial.chmod(usual_mode)  # safetensors leaves it to its owner alone


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    with open_tensors(path) as file:
        # Cloned, to be aligned as fresh tensors are: a kernel's last bits may depend on that.
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        metadata = file.metadata() or {}
        damage = find_damage(path, tensors, metadata)
    if damage:
        raise ReelwrightError(f"{path}: is damaged ({damage}). {_IF_DAMAGED}")
    return tensors, {key: value for key, value in metadata.items() if key != CHECKSUM_KEY}


@contextmanager
def open_tensors(path: Path) -> Iterator[Any]:
    try:
        # The default backend opens the path twice, and so mixes two files if a save comes between.
        with safe_open(path, "pt", backend="pread") as file:
            yield file
    except (OSError, SafetensorError) as error:
        raise ReelwrightError(f"{path}: is missing or damaged ({error}). {_IF_DAMAGED}") from error
