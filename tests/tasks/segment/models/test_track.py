"""`track`, and the boxes and clicks of the other segmenters that start from a mask."""

import sys

import cv2
import numpy as np
import pytest
import torch
from returning import davis_frames, davis_masks, leaving_and_returning
from small_feelvos import small_feelvos
from small_sam2 import small_sam2, small_track

import reelwright as rw
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.runtime.hardware import Hardware
from reelwright.tasks.segment.models.base import Prompt
from reelwright.tasks.segment.models.follower import Follower, side_for
from reelwright.tasks.segment.models.sam2_encoder import FeaturePyramid
from reelwright.tasks.segment.models.sam2_int8 import FastSteps
from reelwright.tasks.segment.models.sam2_steps import Candidates, Prediction, Sam2Steps, resize_plane

pytest.importorskip("transformers")

SIZE = (240, 400)
SCENE = cv2.resize(np.random.default_rng(0).integers(40, 140, (12, 20, 3), np.uint8), SIZE[::-1])
RED = cv2.resize(np.random.default_rng(0).integers((250, 0, 0), (251, 160, 160), (40, 66, 3), np.uint8), SIZE[::-1])
NOBODY = np.zeros(SIZE, bool)


class FindsRed:
    """Takes the place of SAM's steps, and counts the windows that it is shown."""

    side = 128
    looks = 0

    def encode(self, picture):
        self.looks += 1
        red = resize_plane(picture[0], (32, 32), antialias=True)[None, None]
        return FeaturePyramid(red, red, red)

    def condition_on_memory(self, features, *_):
        return features.fine[0, 0] / 10 - 17

    def decode(self, logits):
        return Candidates(logits[None], None, None, torch.tensor(8.0 if logits.max() > 0 else -8.0))

    def select_mask(self, candidates):
        return Prediction(candidates.logits[0], None, None)

    def use_given_mask(self, *_):
        return Prediction(None, None, None)

    def encode_memory(self, *_):
        return None


def disk(centre):
    return NOBODY if centre is None else cv2.circle(np.zeros(SIZE, np.uint8), centre, 20, 1, -1) > 0


def overlap(one, other):
    return (one & other).sum() / (one | other).sum()


def follow(centres, taken=NOBODY):
    """Follows a red disk, beside another at `taken`. Returns the masks, and the looks that each frame took."""
    steps, masks, looks = FindsRed(), [], []
    follower = Follower(steps, SIZE)
    for number, centre in enumerate(centres):
        red = np.roll(RED, centre or (0, 0), (1, 0))
        frame = np.where((disk(centre) | taken)[..., None], red, SCENE)
        masks.append(disk(centre).copy() if number == 0 else NOBODY.copy())
        steps.looks = 0
        if number == 0:
            follower.correct(frame, masks[0])
        elif found := follower.step(frame, taken):
            masks[-1][found.view.region] = found.full_size_logits() > 0
        looks.append(steps.looks)
    return masks, looks


def test_the_flow_spares_most_looks_at_an_object_that_moves_evenly():
    centres = [(50 + 4 * number, 100 + number) for number in range(30)]
    masks, looks = follow(centres)
    assert min(map(overlap, masks, map(disk, centres))) > 0.85
    assert sum(looks) <= 12


def test_a_hidden_object_has_no_mask_costs_few_looks_and_is_found_elsewhere_at_once():
    masks, looks = follow([(60, 60)] * 4 + [None] * 40 + [(330, 190)] * 2)
    assert not np.any(masks[4:44])
    assert sum(looks[4:44]) <= 25
    assert overlap(masks[44], disk((330, 190))) > 0.85


def test_an_object_that_outruns_its_window_is_kept():
    centres = [(30 + 85 * number, 120) for number in range(5)]
    assert min(map(overlap, follow(centres)[0], map(disk, centres))) > 0.85


def test_an_object_that_is_away_does_not_take_its_tracked_twin():
    masks, _ = follow([(60, 60)] * 2 + [None] * 30, taken=disk((200, 120)))
    assert not np.any(masks[2:])


def test_only_thin_parts_get_the_larger_side():
    spokes = cv2.line(disk((200, 120)).astype(np.uint8), (60, 20), (340, 220), 1, 1) > 0
    assert (side_for(disk((200, 120))), side_for(spokes)) == (256, 320)


@pytest.mark.parametrize("side", [64, 384])  # smaller than a window; with padded windows and two bands of queries
def test_the_steps_in_integers_agree_with_those_in_floats(side):
    network = small_sam2(384).network
    frame = torch.from_numpy(SCENE).permute(2, 0, 1)
    floats = Sam2Steps(network, True, side)
    features = floats.encode(frame)
    given = floats.use_given_mask(features, torch.from_numpy(disk((60, 60))))
    past = [(1, floats.encode_memory(features, given, 0, True))], [(1, given.pointer)]
    with torch.no_grad(), Hardware("cpu", "fp32", 0, int8=True).autocast():
        integers = FastSteps(network, side)
        expected = *features, floats.attend(features.coarse, *past)
        found = *integers.encode(frame), integers.attend(features.coarse, *past)
    assert all(0 < (one - other).norm() / other.norm() < 0.08 for one, other in zip(found, expected, strict=True))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("size", [(1, 1), (7, 300), (130, 110)])
def test_track_takes_every_prompt_on_frames_of_any_shape(size, precision):
    tracker, mask = small_track().tracker(), np.zeros(size, bool)
    mask[:5, :5] = True
    frames = np.random.default_rng(0).integers(0, 256, (7, *size, 3), np.uint8)
    prompts = {
        1: {9: Prompt(mask)},
        3: {9: Prompt(clicks=((0, 0, True),)), 200: Prompt(box=(0, 0, 1, 1))},
        5: {9: Prompt(~mask & mask)},
    }
    with Hardware("cpu", precision, 0, int8=precision == "bf16").autocast():
        found = [tracker.step(frame, prompts.get(number, {})) for number, frame in enumerate(frames)]
    assert not found[0].any()
    assert (found[1] == 9 * mask).all()
    assert 9 not in found[5]
    assert set(np.unique(found)) <= {0, 9, 200}


def test_track_is_not_trained(tmp_path):
    with pytest.raises(UsageError, match="track needs no training"):
        rw.train(np.zeros((2, 4, 8, 8, 3), np.uint8), tmp_path / "run", task="segment", model="track")


def test_a_trained_segmenter_loads_sam_for_a_box_and_not_for_a_mask(monkeypatch):
    loads = []
    sam = small_track()
    where = "reelwright.tasks.segment.models.feelvos_tracker.prompting_network"
    monkeypatch.setattr(where, lambda device: loads.append(device) or sam.network)
    small_feelvos(short_side=32).tracker().step(SCENE, {1: Prompt(disk((60, 60)))})
    assert not loads
    prompts = {4: Prompt(box=(40, 40, 60, 60))}
    found = small_feelvos(short_side=32).tracker().step(SCENE, prompts)
    assert found.any()
    assert (found == sam.tracker().step(SCENE, prompts)).all()


def test_a_box_without_transformers_names_the_extra(monkeypatch):
    monkeypatch.setattr("reelwright.tasks.segment.model.published_segmenter", lambda name: small_feelvos())
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ReelwrightError, match=r"starts from a mask.*box.*\[transformers\]"):
        rw.load("feelvos").stream().step(SCENE, box=(40, 40, 60, 60))


@pytest.mark.slow
def test_a_real_car_leaves_and_comes_back_with_its_id(real_data):
    frames, truth = leaving_and_returning(real_data / "davis", "car-roundabout", "paragliding-launch", moving=8)
    found = rw.load("track").predict(np.stack(frames), box={0: {7: cv2.boundingRect(truth[0].view(np.uint8))}}).masks
    assert not found[8:38].any()
    assert all(overlap(found[number] == 7, truth[number]) > 0.9 for number in (0, 3, 6, 43, 45))


@pytest.mark.slow
def test_a_click_beside_a_real_car_takes_away_what_was_wrongly_in_its_mask(real_data):
    frame, car = (read(real_data / "davis", "car-roundabout")[0] for read in (davis_frames, davis_masks))
    x, y, width, height = cv2.boundingRect(car.view(np.uint8))
    wrong = car.copy()
    wrong[y + height - 10 : y + height + 70, x + 100 : x + width - 100] = True
    stream = rw.load("track").stream()
    stream.step(frame, {1: wrong})
    found = stream.step(frame, click={1: [(x + width // 2, y + height + 40, False)]})
    assert overlap(wrong, car) < 0.8 < 0.9 < overlap(found == 1, car)
