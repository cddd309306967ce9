"""Resampling by bands of a matrix gives what PyTorch's own operations do."""

import pytest
import torch
from torch.nn import functional

from reelwright.encoders import motion


def planes(*size):
    return torch.rand(2, 3, *size, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("size", [(64, 64), (3, 2), (167, 90), (200, 300)])
def test_resizing_is_bilinear_with_antialiasing(size):
    given = planes(167, 90)
    expected = functional.interpolate(given, size, mode="bilinear", antialias=True)
    torch.testing.assert_close(motion.resize_to(given, *size), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("side", [1, 2, 3])
def test_block_means_leave_out_what_fills_no_block(side):
    given = planes(17, 20)
    torch.testing.assert_close(motion._block_means(given, side), functional.avg_pool2d(given, side))
