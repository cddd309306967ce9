"""Damaged weights are called damaged, whether or not their file has a checksum."""

import shutil

import pytest
import torch
from paths import TESTS
from safetensors.torch import load_file, save_file

import reelwright as rw
from reelwright.encoders.weights.files import read_weights
from reelwright.encoders.weights.tensor_files import read_tensors, write_tensors

OLD_SEGMENTER = TESTS / "formats" / "segment-run-v1"


def zero_second_half(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


@pytest.mark.parametrize("read", [read_tensors, read_weights])
def test_one_changed_bit_is_found(tmp_path, read):
    tensors = {
        "weight": torch.rand(8, 8).bfloat16(),
        "count": torch.tensor(3),
        "none": torch.empty(0),
        "mask": torch.tensor([True, False]),
        "unused": torch.zeros(5000, dtype=torch.uint8),
    }
    write_tensors(path := tmp_path / "model.safetensors", tensors)
    read(path)
    content = bytearray(path.read_bytes())
    content[-100] ^= 1
    path.write_bytes(content)
    with pytest.raises(rw.ReelwrightError, match=r"model\.safetensors: is damaged \(its checksum is wrong\)\. Restore"):
        read(path)


def test_a_run_with_no_checksum_is_checked_by_its_values(tmp_path):
    run = shutil.copytree(OLD_SEGMENTER, tmp_path / "run")
    tensors = load_file(weights := run / "model.safetensors")
    name = next(name for name in tensors if name.endswith("weight"))
    save_file(tensors | {name: tensors[name] * torch.nan}, weights)
    with pytest.raises(rw.ReelwrightError, match=f"is damaged .{name} holds NaN"):
        rw.load(run)
    shutil.copy(OLD_SEGMENTER / weights.name, weights)
    zero_second_half(weights)
    with pytest.raises(rw.ReelwrightError, match=r"is damaged \(it ends in zeros"):
        rw.load(run)
