"""Values that TensorFlow's side and ours both make from a name, so that no large file of weights is kept."""

import math
import zlib

import numpy as np

MOVINETS = ("a0_base", "a0_stream", "a3_stream")
CLASSES = 11


def variable(key, shape):
    """Of a size at which every layer changes the logits, and none overflows."""
    random = np.random.RandomState(zlib.crc32(key.encode()))
    if "variance" in key or "gamma" in key or "rezero" in key:
        values = random.uniform(0.6, 1.3, shape)
    elif "kernel" in key:
        inputs = math.prod(shape[:2]) if "depthwise_kernel" in key else math.prod(shape[:-1])
        values = random.uniform(-1, 1, shape) * (3.5 / inputs) ** 0.5
    else:
        values = random.uniform(-0.3, 0.3, shape)
    return np.asarray(values, np.float32)


def clips():
    """(B, T, H, W, 3), with sides that are odd and even at different depths."""
    random = np.random.RandomState(0)
    return (random.rand(2, 7, 44, 54, 3) * random.rand(2, 7, 1, 1, 3)).astype(np.float32)
