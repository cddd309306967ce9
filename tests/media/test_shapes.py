"""Shapes give the pixels that pycocotools gives, or those worked out by hand."""

import numpy as np
import pytest
from pycocotools import mask as reference

from reelwright.media.shapes import ColumnRuns, Ellipse, Polygon, RowRuns

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")


def drawn(shape, size):
    patch = shape.draw(size)
    mask = np.zeros(size, np.uint8)
    mask[patch.box] = patch.pixels
    return mask


def test_polygons_that_cross_themselves_and_the_border_match_pycocotools():
    rng = np.random.default_rng(0)
    for trial in range(300):
        size = tuple(rng.integers(1, 70, 2).tolist())
        points = rng.uniform(-15, 85, 2 * rng.integers(3, 12)).round(trial % 3).tolist()
        expected = reference.decode(reference.frPyObjects([points], *size)[0])
        assert np.array_equal(drawn(Polygon(points), size), expected), points


@pytest.mark.parametrize("share", [0, 0.0001, 0.5, 0.9999, 1])
def test_compressed_runs_match_pycocotools(share):
    mask = (np.random.default_rng(0).random((300, 217)) < share).astype(np.uint8)
    encoded = reference.encode(np.asfortranarray(mask))
    assert np.array_equal(drawn(ColumnRuns(encoded["counts"].decode(), encoded["size"]), mask.shape), mask)


def test_cocos_runs_go_down_columns_and_cvats_along_the_rows_of_a_box():
    assert drawn(ColumnRuns([3, 2, 3], [2, 4]), (2, 4)).tolist() == [[0, 0, 1, 0], [0, 1, 0, 0]]
    assert drawn(RowRuns("0, 1, 1, 3, 1", ("2", "1", "3", "2")), (3, 4)).tolist() == [
        [0, 0, 0, 0],
        [0, 0, 1, 0],
        [0, 0, 1, 1],
    ]


def test_an_ellipse_turns_clockwise():
    mask = drawn(Ellipse(("50", "50", "40", "10", "45")), (100, 100))
    assert (mask[75, 75], mask[25, 75]) == (1, 0)
    assert mask.sum() == pytest.approx(np.pi * 40.5 * 10.5, rel=0.03)


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        (Polygon([0, 0, 4, 0, 4, 4, 0]), "7 numbers"),
        (Polygon([0, 0, 4, None, 4, 4]), "coordinate nan"),
        (Polygon("0,0;1e30,0;4,4"), "coordinate 1e"),
        (ColumnRuns([3, 10**12], None), "runs cover"),
        (ColumnRuns([-1, 17], None), "whole numbers"),
        (ColumnRuns("b'é'", None), "not COCO's"),
        (ColumnRuns([16], [2, 8]), "its mask is 8x2"),
        (RowRuns("0, 10000000000", ("0", "0", "100000", "100000")), "its mask is 100000x100000"),
    ],
)
def test_a_broken_shape_names_its_fault(shape, cause):
    with pytest.raises(ValueError, match=cause):
        shape.draw((4, 4))
