"""A segmenter's training samples, and batches from several data sets."""

import itertools
from dataclasses import dataclass, replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reelwright.data.loader.batches import endless_batches
from reelwright.data.loader.mixing import Mix
from reelwright.io.errors import ReelwrightError
from reelwright.media.masks import VOID
from reelwright.tasks.segment.samples.annotated import AnnotatedFrame
from reelwright.tasks.segment.samples.geometry import MEAN_PIXEL, shift_objects
from reelwright.tasks.segment.samples.sampler import LIGHT_SAMPLING, SampleGenerator, Sampling

RED, BLUE, GREY = (255, 0, 0), (0, 0, 255), (90, 90, 90)
PAPER = Sampling(crop=(70, 90))
LIGHT = replace(LIGHT_SAMPLING, crop=(64, 64), short_side=60, jitter=0, paste=0)


@dataclass
class Drawn:
    """Object 5 is red. Object 40 is blue, and comes in frame `late`."""

    annotated: tuple = tuple(range(12))
    late: int = 0
    side: int = 22
    name = "drawn"

    def numbers(self):
        return self.annotated

    def read(self, numbers):
        assert set(numbers) <= set(self.annotated)
        return list(map(self.frame, numbers))

    def frame(self, number):
        picture, ids = np.full((60, 80, 3), GREY, np.uint8), np.zeros((60, 80), np.int16)
        for id_, colour, top in [(5, RED, 4), (40, BLUE, 34)][: 1 + (number >= self.late)]:
            place = np.s_[top : top + self.side, 10 + number : 10 + number + self.side]
            picture[place], ids[place] = colour, id_
        return AnnotatedFrame(picture, ids)


def core(mask):
    return cv2.erode(mask.astype(np.uint8), np.ones((7, 7), np.uint8), borderValue=0) > 0


@settings(max_examples=30)
@given(st.integers(0, 1000), st.sampled_from([PAPER, LIGHT, replace(LIGHT, synthetic=1), replace(PAPER, crop=None)]))
def test_frames_and_masks_move_together(seed, sampling):
    sample = SampleGenerator([Drawn()], replace(sampling, seed=seed)).make(0, 0)
    colours = np.array([GREY, RED, BLUE])
    assert set(np.unique(sample.ids[0])) - {VOID} in ({0, 1}, {0, 1, 2})
    for number in range(1, sample.ids.max() + 1):
        own = 1 + np.abs(colours[1:] - np.median(sample.frames[0][sample.ids[0] == number], 0)).sum(1).argmin()
        for frame, ids in zip(sample.frames, sample.ids, strict=True):
            assert np.abs(frame[core(ids == number)] - colours[own]).max(initial=0) < 50
            assert (ids[core(np.abs(frame - colours[own]).max(2) < 20)] == number).all()


def test_small_frames_are_padded_with_void():
    sample = SampleGenerator([Drawn()], Sampling(crop=(100, 100), scale=(1, 1, 0))).make(0, 0)
    assert ((sample.ids != VOID).sum((1, 2)) == 60 * 80).all()
    assert (sample.frames[sample.ids == VOID] == MEAN_PIXEL).all()


def test_the_pair_is_adjacent_and_shares_its_geometry_and_the_reference_has_its_own():
    samples = SampleGenerator([Drawn(annotated=(0, 5, 10, 15, 20))], replace(PAPER, crop=None, scale=(1, 1.5, 0.25)))
    made = [samples.make(0, epoch) for epoch in range(40)]
    assert {tuple(one.numbers[1:]) for one in made} == {(0, 5), (5, 10), (10, 15), (15, 20)}
    assert {one.numbers[0] for one in made} == {0, 5, 10, 15, 20}
    heights = np.array([(one.ids != VOID).any(2).sum(1) for one in made])
    assert set(heights.flat) == {60, 75, 90}
    assert (heights[:, 1] == heights[:, 2]).all()
    assert (heights[:, 0] != heights[:, 1]).any()
    assert {np.sign(np.diff([np.argwhere(ids == 1)[:, 1].mean() for ids in one.ids[1:]])[0]) for one in made} == {-1, 1}


def test_objects_that_the_reference_lacks_are_background():
    samples = SampleGenerator([Drawn(late=1)], PAPER, ["first"])
    for sample in (samples.make(0, epoch) for epoch in range(10)):
        assert (sample.numbers[0], sample.ids.max()) == (0, 1)


@pytest.mark.parametrize(("reference", "numbers"), [("ordered", [2, 7, 9]), ("only-first", [2, 2, 2])])
def test_fixed_places(reference, numbers):
    samples = SampleGenerator([Drawn(annotated=(2, 7, 9))], replace(PAPER, reverse=True), [reference])
    made = [samples.make(0, epoch) for epoch in range(5)]
    assert all(one.numbers == numbers for one in made)
    assert all((one.frames[1] != one.frames[2]).any() for one in made)


def test_a_reference_with_a_scrap_of_an_object_is_drawn_again():
    samples = SampleGenerator([Drawn()], Sampling(crop=(48, 48), scale=(1, 1, 0)))
    least = [np.bincount(samples.make(0, epoch).ids[0, ::4, ::4].ravel()).min() for epoch in range(60)]
    assert np.mean(np.array(least) >= 10) > 0.95


def test_a_tiny_object_is_still_learnt_from_and_none_is_an_error():
    assert SampleGenerator([Drawn(side=3)], PAPER).make(0, 0).ids[0].max() > 0
    with pytest.raises(ReelwrightError, match="drawn: no object"):
        SampleGenerator([Drawn(side=0)], PAPER).make(0, 0)


def test_a_still_becomes_a_video_in_which_objects_move_apart():
    samples, gaps = SampleGenerator([Drawn(annotated=(0,))], PAPER), []
    for sample in (samples.make(0, epoch) for epoch in range(10)):
        red, blue = ([np.argwhere(ids == number).mean(0) for ids in sample.ids[1:]] for number in (1, 2))
        gaps.append(np.abs(np.diff(np.subtract(red, blue), axis=0)).max())
    assert np.median(gaps) > 1


def test_pasted_objects_are_labelled_where_they_are_drawn():
    samples = SampleGenerator([Drawn(late=99)], replace(PAPER, paste=1))
    made = [samples.make(0, epoch) for epoch in range(20)]
    assert {int(one.ids.max()) for one in made} == {1, 2, 3}
    on_pasted = np.concatenate([f[core(i > 1)] for one in made for f, i in zip(one.frames, one.ids, strict=True)])
    assert (on_pasted != GREY).any(1).mean() > 0.7


def test_damage_is_slight_and_only_to_the_given_mask():
    ids = np.zeros((300, 300), np.int16)
    ids[100:200, 100:200] = 1
    moved = [shift_objects(ids, np.random.default_rng(seed)) for seed in range(50)]
    assert 4 < np.abs([np.argwhere(one).mean(0) - 149.5 for one in moved]).max() < 5.2
    assert 0.03 < np.abs([one.sum() / 10_000 - 1 for one in moved]).max() < 0.06
    clean, damaged = (
        SampleGenerator([Drawn()], replace(PAPER, damage=damage)).make(0, 0) for damage in ("none", "moved")
    )
    assert (clean.ids == damaged.ids).all()
    assert (clean.previous == clean.ids[1]).all()
    assert (damaged.previous != damaged.ids[1]).any()


def test_a_sample_depends_on_its_seed_epoch_and_row_alone():
    sampling = replace(LIGHT_SAMPLING, crop=(64, 64), paste=1)
    one, other = SampleGenerator([Drawn()] * 2, sampling), SampleGenerator([Drawn()] * 2, sampling)
    other.make(0, 0)
    assert (one.make(1, 3).frames == other.make(1, 3).frames).all()
    assert (one.make(1, 3).frames != one.make(1, 4).frames).any()


def mixed(odds, first=0, rows=range(10)):
    mix = Mix(["a", "b"], [frozenset("01"), frozenset("23456789")], odds)
    return mix.jobs(rows, str, lambda own, start: endless_batches(own, 2, 0, start), 0, first)


def test_each_batch_comes_from_one_data_set_with_its_odds():
    batches = [[draw.row for draw in batch] for batch in itertools.islice(mixed((0.7, 0.3)), 2000)]
    assert all((first < 2) == (second < 2) for first, second in batches)
    assert np.mean([first < 2 for first, _ in batches]) == pytest.approx(0.7, abs=0.03)
    assert np.ptp(np.bincount(np.ravel(batches))[2:]) <= 1


@settings(max_examples=8)
@given(st.integers(0, 5000))
def test_a_mix_resumes_at_any_batch(first):
    assert list(itertools.islice(mixed((0.4, 0.6), first), 5)) == list(
        itertools.islice(mixed((0.4, 0.6)), first, first + 5)
    )


def test_a_data_set_with_nothing_to_train_on_is_named():
    assert next(mixed((0, 1), rows=range(2, 10)))
    with pytest.raises(ReelwrightError, match="a: none of its videos"):
        mixed((0.5, 0.5), rows=range(2, 10))
