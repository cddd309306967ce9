"""Files of tensors are read whole, or refused."""

import subprocess
import sys

import pytest
import torch
from commands import happens

import reelwright as rw
from reelwright.encoders.weights.files import read_weights
from reelwright.encoders.weights.tensor_files import read_tensors, write_tensors

REPLACING = """
import itertools, os, sys

for version in itertools.cycle(sys.argv[2:]):
    os.link(version, sys.argv[1] + ".partial")
    os.replace(sys.argv[1] + ".partial", sys.argv[1])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="an open file cannot be replaced there")
@pytest.mark.parametrize(
    "read", [lambda path: read_tensors(path)[0], lambda path: read_weights(path).tensors], ids=["run", "weights"]
)
def test_a_file_that_is_being_replaced_is_read_as_one_version(tmp_path, read):
    versions = [{"short": [1.0, 2.0]}, {"a_name_that_moves_the_values_further_in": [3.0, 4.0, 5.0]}]
    files, path, seen = [tmp_path / "first", tmp_path / "second"], tmp_path / "last.safetensors", []
    for file, version in zip(files, versions, strict=True):
        write_tensors(file, {name: torch.tensor(values) for name, values in version.items()})

    def met_often():
        seen.extend({name: tensor.tolist() for name, tensor in read(path).items()} for _ in range(100))
        return min(map(seen.count, versions)) >= 200

    with subprocess.Popen([sys.executable, "-c", REPLACING, path, *files]) as writer:
        try:
            assert happens(path.exists)
            assert happens(met_often)
        finally:
            writer.kill()
    assert [one for one in seen if one not in versions] == []


def test_every_kind_of_tensor_comes_back_and_outlives_its_file(tmp_path):
    types = (torch.bool, torch.uint8, torch.int64, torch.bfloat16, torch.float16, torch.float32, torch.float64)
    tensors = {str(kind): torch.arange(6).view(2, 3).to(kind) for kind in types}
    tensors |= {"scalar": torch.tensor(7), "empty": torch.zeros(0, 4)}
    write_tensors(path := tmp_path / "all.safetensors", tensors, {"position": "here"})
    found, metadata = read_tensors(path)
    path.write_bytes(bytes(path.stat().st_size))
    torch.testing.assert_close(found, tensors, rtol=0, atol=0)
    assert metadata == {"position": "here"}


@pytest.mark.parametrize("kept", [0, 20, -1])
def test_a_file_that_is_cut_short_is_named(tmp_path, kept):
    write_tensors(path := tmp_path / "cut.safetensors", {"values": torch.ones(9)})
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(rw.ReelwrightError, match=r"cut\.safetensors: is missing or damaged.*Restore"):
        read_tensors(path)
