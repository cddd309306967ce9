"""Writes and reads our own safetensors files, so that loading never runs a pickle."""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from reelwright.io.errors import ReelwrightError
from reelwright.io.files import atomic_path

_IF_DAMAGED = "Restore it, or train again with --overwrite."
_CHECKSUM_KEY = "reelwright_crc32"
_MIN_ZERO_BYTES = 256
_READ_BYTES = 2**16


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    # Copies, since safetensors refuses tensors that share memory, as tied weights do.
    plain = {
        name: t.detach().to("cpu", copy=True, memory_format=torch.contiguous_format) for name, t in tensors.items()
    }
    with atomic_path(path) as partial:
        partial.touch()
        usual_mode = partial.stat().st_mode
        try:
            save_file(plain, partial, (metadata or {}) | {_CHECKSUM_KEY: _checksum(plain)})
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
    return tensors, {key: value for key, value in metadata.items() if key != _CHECKSUM_KEY}


@contextmanager
def open_tensors(path: Path) -> Iterator[Any]:
    try:
        # The default backend opens the path twice, and so mixes two files if a save comes between.
        with safe_open(path, "pt", backend="pread") as file:
            yield file
    except (OSError, SafetensorError) as error:
        raise ReelwrightError(f"{path}: is missing or damaged ({error}). {_IF_DAMAGED}") from error


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    """Hashes tensors that lie on the CPU, since a safetensors file has no checksum of its own."""
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"


def find_damage(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> str | None:
    """Says how the file that these were read from is damaged, or gives None."""
    if _CHECKSUM_KEY in metadata:
        return None if _checksum(tensors) == metadata[_CHECKSUM_KEY] else "its checksum is wrong"
    if _ends_in_zeros(path):
        return "it ends in zeros, as a copy that was cut short does"
    broken = next((name for name, values in tensors.items() if values.isnan().any()), None)
    return None if broken is None else f"{broken} holds NaN"


def _ends_in_zeros(path: Path) -> bool:
    """Tells whether the last quarter of the tensors' bytes is zero, which no trained network's is."""
    with path.open("rb") as file:
        header_end = 8 + int.from_bytes(file.read(8), "little")
        quarter = (path.stat().st_size - header_end) // 4
        if quarter < _MIN_ZERO_BYTES:
            return False
        file.seek(-quarter, 2)
        return not any(piece.strip(b"\0") for piece in iter(lambda: file.read(_READ_BYTES), b""))
