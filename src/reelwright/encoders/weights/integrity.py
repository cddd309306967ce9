"""Finds damage in a safetensors file, which has no checksum of its own."""

import zlib
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

CHECKSUM_KEY = "reelwright_crc32"
_MIN_ZERO_BYTES = 256
_READ_BYTES = 2**16


def checksum_metadata(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """Gives what to store in the file beside these tensors, which lie on the CPU."""
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return {CHECKSUM_KEY: f"{checksum:08x}"}


def find_damage(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> str | None:
    """Says how the file that these were read from is damaged, or gives None."""
    if CHECKSUM_KEY in metadata:
        return None if checksum_metadata(tensors)[CHECKSUM_KEY] == metadata[CHECKSUM_KEY] else "its checksum is wrong"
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
