"""What stands in for the parts that Apple's MPS lacks or gets wrong. These run on the CPU."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

import reelwright as rw
from reelwright.encoders.pooling import avg_pool_by_matmul
from reelwright.runtime.hardware import Hardware

SIZES = st.tuples(st.integers(1, 15), st.integers(1, 15))


@settings(max_examples=30)
@given(SIZES, SIZES)
def test_pooling_by_products_equals_adaptive_pooling(before, after):
    maps = torch.rand(2, 3, *before, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(avg_pool_by_matmul(maps, after), functional.adaptive_avg_pool2d(maps, after))


@pytest.fixture
def mac(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)


@pytest.mark.parametrize(
    ("version", "device"), [("2.11.0", "cpu"), ("2.13.1", "cpu"), ("2.14.0", "mps"), ("3.0", "mps")]
)
def test_mps_is_chosen_only_with_a_pytorch_whose_gradients_are_right(mac, monkeypatch, capsys, version, device):
    monkeypatch.setattr(torch, "__version__", version)
    assert Hardware.detect(precision="fp32").device == device
    assert ("torch>=2.14" in capsys.readouterr().err) == (device == "cpu")


def test_asking_for_mps_with_an_older_pytorch_is_refused(mac, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.13.0")
    with pytest.raises(rw.ReelwrightError, match=r"PyTorch 2\.13\.0 computes wrongly on MPS"):
        Hardware.detect("mps")
