"""The subject is found where it was drawn, and the camera's motion is that by which the frames were cut."""

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from reelwright.encoders.features.clip import ClipAnalysis

SIDE = 128


def sky(seed, frames=12, pan=(0, 0), speed=(0, 0), contrast=0.4):
    """A speck of 3 by 3 pixels before clouds, as an analysis, and its centres from -1 to 1."""
    rng = np.random.default_rng(seed)
    clouds = gaussian_filter(rng.normal(size=(300, 300)), 8)
    clouds = 0.45 + 0.07 * clouds / clouds.std()
    places = rng.integers(45, 80, 2) + np.arange(frames)[:, None] * np.array(speed)
    clip = []
    for number, (y, x) in enumerate(places):
        top, left = 80 + number * np.array(pan)
        frame = clouds[top : top + SIDE, left : left + SIDE] + rng.normal(0, 0.003, (SIDE, SIDE))
        frame[y - 1 : y + 2, x - 1 : x + 2] += contrast
        clip.append(frame)
    clips = torch.tensor(np.array(clip), dtype=torch.float32)[None, :, None].expand(-1, -1, 3, -1, -1)
    return ClipAnalysis(clips), torch.tensor((2 * places + 1) / SIDE - 1)


@pytest.mark.parametrize("pan", [(0, 0), (3, 0), (-2, 5)])
def test_the_cameras_motion_is_measured_in_spite_of_the_subject(pan):
    clip, _ = sky(0, pan=pan, speed=(2, -3))
    pixels = clip.camera[0].median(0).values * SIDE / 2
    assert pixels.tolist() == pytest.approx([-pan[0], -pan[1], 0], abs=0.4)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("pan", [(0, 0), (2, -3)])
def test_a_moving_speck_stays_in_a_small_window(seed, pan):
    clip, places = sky(seed, pan=pan, speed=(3, 2))
    centre, half_size = (part[0] for part in clip.subject)
    assert half_size.max() < 0.3
    assert ((centre - places).abs() < half_size).all()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("contrast", [0.2, -0.2])
def test_a_speck_that_hovers_is_found_too(seed, contrast):
    clip, places = sky(seed, contrast=contrast)
    centre = clip.track("spot", list(range(12))).centre[0]
    assert (centre - places).abs().max() * SIDE / 2 < 2


def test_a_blank_clip_gets_the_whole_frame():
    clip = ClipAnalysis(torch.zeros(1, 1, 3, 5, 9))
    assert clip.subject.half_size.min() == 1
    assert clip.subject.centre.abs().max() < 1e-3
    assert clip.track("spot", [0]).centre.abs().max() < 0.3
