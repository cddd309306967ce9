"""Tells which kind of weights a path holds, and reads them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from reelwright.encoders.weights.conversion import from_c3d, from_movinet, from_vmz, is_c3d, is_vmz
from reelwright.encoders.weights.pickles import read_pickled_arrays
from reelwright.encoders.weights.stored import StoredWeights, weights_error
from reelwright.encoders.weights.tensor_files import find_damage
from reelwright.encoders.weights.tensorflow import find_index, read_archive, read_checkpoint

_SUPPORTED_FORMATS = (
    "Give a run folder, a PyTorch state dict (.pt, .safetensors), a MoViNet's TensorFlow checkpoint, "
    "VMZ's .pkl or M-PACT's C3D .npy."
)
_OLD_TORCH_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_STATE_DICT_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net", "module")


def read_weights(path: Path) -> StoredWeights:
    source = str(path)
    if index := find_index(path):
        return from_movinet(source, read_checkpoint(index))
    if not path.is_file():
        if (path / "config.json").is_file():
            raise weights_error(path, "is a transformers model", "Give it as --model, in place of --weights.")
        raise weights_error(
            path, "holds no weights" if os.path.exists(path) else "there is no such file or folder", _SUPPORTED_FORMATS
        )
    try:
        with path.open("rb") as file:
            head = file.read(512)
    except OSError as error:
        raise weights_error(path, f"cannot be read ({error.strerror})", "Check its permissions.") from error
    if head.startswith(b"version https://git-lfs"):
        raise weights_error(path, "is a Git LFS pointer, and not the weights", "Fetch them with git lfs pull.")
    if head.startswith(b"\x1f\x8b") or head[257:262] == b"ustar":
        return from_movinet(source, read_archive(path))
    if head.startswith(b"PK") or _OLD_TORCH_MAGIC in head[:32] or (head[8:9] == b"{" and head[5:8] == bytes(3)):
        return StoredWeights(source, _read_state_dict(path, is_safetensors=head[8:9] == b"{"))
    arrays = read_pickled_arrays(path) if head.startswith((b"\x80", b"(", b"}", b"\x93NUMPY")) else {}
    if is_vmz(arrays):
        return from_vmz(source, arrays)
    if is_c3d(arrays):
        return from_c3d(source, arrays)
    raise weights_error(path, "holds no weights of a kind that is read here", _SUPPORTED_FORMATS)


def _read_state_dict(path: Path, is_safetensors: bool) -> dict[str, torch.Tensor]:
    damage = None
    try:
        if is_safetensors:  # through one handle, since a training may be replacing the file
            with safe_open(path, "pt", backend="pread") as file:
                content: Any = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                damage = find_damage(path, content, file.metadata() or {})
        else:
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # the readers raise many kinds
        if "GLOBAL" in str(error) or "TorchScript" in str(error):
            cause = "holds Python objects beside tensors, and loading those could run any code"
            raise weights_error(path, cause, "Save the weights alone: torch.save(model.state_dict(), FILE).") from error
        raise weights_error(path, f"is damaged, or is not PyTorch's ({type(error).__name__})") from error
    if damage:
        raise weights_error(path, f"is damaged ({damage})", "Restore it, or fetch it again.")
    if not (tensors := _unwrap_state_dict(content)):
        raise weights_error(path, "holds no state dict", "Save one with torch.save(model.state_dict(), FILE).")
    return tensors


def _unwrap_state_dict(content: Any) -> dict[str, torch.Tensor]:
    """Finds the tensors in a checkpoint that may hold them under a key such as `state_dict`."""
    if not isinstance(content, Mapping):
        return {}
    for key in _STATE_DICT_KEYS:
        if isinstance(content.get(key), Mapping):
            return _unwrap_state_dict(content[key])
    return {str(name): value for name, value in content.items() if torch.is_tensor(value)}
