"""A converter gives its memory back as soon as it is dropped."""

import gc

import numpy as np
from av.filter import Graph
from av.video.frame import VideoFrame

from reelwright.media.conversion import Converter, Geometry


def graphs():
    return sum(type(one) is Graph for one in gc.get_objects())


def test_its_filters_are_freed_without_a_collection_and_its_frames_outlive_them():
    frame = VideoFrame.from_ndarray(np.full((32, 32, 3), 77, np.uint8), "rgb24")
    gc.disable()
    try:
        before = graphs()
        converter = Converter(Geometry(32, 32), (16, 16), "rgb24", "never")
        small = converter(frame)
        assert graphs() == before + 1
        del converter
        assert graphs() == before
    finally:
        gc.enable()
    assert (small.to_ndarray() == 77).all()
