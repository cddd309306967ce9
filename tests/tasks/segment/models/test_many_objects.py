"""FEELVOS takes many objects in chunks, and finds what it would find for all at once."""

import numpy as np
import torch
from small_feelvos import small_feelvos

from reelwright.tasks.segment.models import cues
from reelwright.tasks.segment.models.base import Prompt


def track(network, count):
    """Returns the head's logits in the second frame, and the most objects that a layer took at once."""
    frames = np.random.default_rng(0).integers(0, 256, (2, 32, 64, 3), np.uint8)
    ids = np.arange(64) // 3 * np.ones((32, 1), int)
    tracker, logits, batches = network.tracker(), [], []
    network.head.fine.register_forward_hook(lambda _, __, output: logits.append(output[1]))
    for layer in network.head.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0])))
    tracker.step(frames[0], {number: Prompt(ids == number) for number in range(1, count + 1)})
    tracker.step(frames[1], {})
    return logits[0], max(batches)


def test_chunks_bound_what_the_head_holds_and_change_no_logit(monkeypatch):
    in_chunks, largest = track(small_feelvos(short_side=32), 16)
    assert largest == 8
    monkeypatch.setattr(cues, "OBJECTS_PER_CHUNK", 256)
    at_once, largest = track(small_feelvos(short_side=32), 16)
    assert largest == 17
    torch.testing.assert_close(in_chunks, at_once, atol=1e-4, rtol=1e-4)


def test_a_small_objects_moments_are_small_and_stand_for_the_whole_product():
    cells = torch.tensor([[1.0, 2, 0], [3, 0, 0]])
    assert cues.moments(cells).shape == (2, 4)
    expected = [[5, 1, 0, 2], [1, 2, 0, 1], [0, 0, 0, 0], [2, 1, 0, 1]]
    assert np.allclose(cues.as_square(cues.moments(cells)), expected)


def test_an_objects_margin_counts_the_objects_of_other_chunks():
    values = torch.tensor([[1.0, 5], [3, 5], [2, 0], [0, 7]])
    assert cues.margins(values, slice(1, 3)).tolist() == [[1, -2], [-1, -7]]
