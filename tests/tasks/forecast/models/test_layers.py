"""The parts of the default forecaster that learn nothing."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from reelwright.tasks.forecast.models.advection import departures, estimate_flow
from reelwright.tasks.forecast.models.pyramids import fill_gaps
from reelwright.tasks.forecast.models.sprites import find_sprites


@pytest.mark.parametrize("velocity", [(0.4, -1.3), (9.5, 6.25)])
def test_the_flow_is_found_beside_a_gap_that_stands_still(velocity):
    noise = np.random.default_rng(0).random((150, 171))
    texture = sum(sigma * ndimage.gaussian_filter(noise - 0.5, sigma, mode="wrap") for sigma in (2, 8))
    frames = torch.tensor(
        np.array([ndimage.shift(texture, np.multiply(n, velocity), mode="grid-wrap") for n in range(4)])
    )
    known = torch.ones(1, 4, 150, 171)
    known[..., 60:90, 60:90] = 0
    flow = estimate_flow(frames.float() * known, known)[0]
    assert (flow.movedim(0, -1) - torch.tensor(velocity[::-1])).abs().mean() < 0.1


def test_departures_follow_a_curved_flow():
    y, x = torch.meshgrid(torch.arange(-32.0, 33), torch.arange(-32.0, 33), indexing="ij")
    angle = 0.1
    back = torch.stack([np.cos(angle) * x + np.sin(angle) * y - x, np.cos(angle) * y - np.sin(angle) * x - y])
    offsets = departures(-back[None], 10)[0, -1, :, 32, 52]
    assert offsets.tolist() == pytest.approx([20 * np.cos(1) - 20, -20 * np.sin(1)], abs=0.01)


def test_two_sprites_are_told_apart_as_they_cross():
    ring, cross = np.zeros((2, 48, 64), np.float32)
    ring[18:30, 4:16], ring[20:28, 6:14] = 1, 0
    cross[2:16, 37:40] = cross[8:11, 31:45] = 0.8
    velocities = [(0, 3), (2, -1)]
    layers = [
        [np.roll(one, np.multiply(n, v), (0, 1)) for n in range(9)]
        for one, v in zip((ring, cross), velocities, strict=True)
    ]
    assert (layers[0][-1] * layers[1][-1]).any()
    steps, aligned = find_sprites(torch.tensor(np.max(layers, 0))[None, :, None])
    for sprite in (0, 1):
        which = int(steps[0, sprite, 0, 0] < 0)
        assert steps[0, sprite].tolist() == [list(velocities[which][::-1])] * 8
        assert np.array_equal(aligned[0, sprite, :, 0].amin(0), layers[which][-1])
    assert not torch.equal(*steps[0])


def test_small_gaps_are_filled_from_space_and_whole_frames_from_time():
    frames = torch.arange(1.0, 4).view(1, 3, 1, 1, 1).repeat(1, 1, 2, 32, 32)
    frames[0, 0] = frames[0, 2, 0, 5, 5] = frames[0, :, 1] = torch.nan
    filled = fill_gaps(frames)[0]
    assert filled[0, 0].numpy() == pytest.approx(2)
    assert filled[2, 0, 5, 5] == pytest.approx(3, abs=0.2)
    assert not filled[:, 1].any()
