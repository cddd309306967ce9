"""The paired interval agrees with sums by hand and with other libraries, and holds the true difference."""

import runpy
from dataclasses import replace

import numpy as np
import pytest
from paths import ROOT
from scipy import stats
from sklearn.metrics import average_precision_score

from reelwright.runtime.paired_interval import paired_difference
from reelwright.runtime.video_scores import VideoScore

SIMULATION = runpy.run_path(str(ROOT / "benchmarks" / "paired_interval.py"))
ACCURACY, MSE, MAP, compared = map(SIMULATION.get, ("ACCURACY", "MSE", "MAP", "compared"))


def answers(gained, lost, same):
    return [0] * gained + [1] * (lost + same), [1] * gained + [0] * lost + [1] * same


def test_right_and_wrong_answers_by_hand():
    found = compared(ACCURACY, answers(12, 2, 26), np.arange(40))
    # The differences have the mean 0.25, and their squared deviations sum to 14 - 40 / 16. t for 39 degrees is 2.0227.
    half = 2.0227 * (11.5 / 39 / 40 + 2 / 40**2) ** 0.5
    assert (found.first, found.second, found.differing_groups) == (28 / 40, 38 / 40, 14)
    assert found.interval == pytest.approx((0.25 - half, 0.25 + half), abs=1e-4)


def test_many_groups_give_the_t_interval_of_their_means():
    rng = np.random.default_rng(0)
    groups = np.arange(500).repeat(4)
    values = 0.5 + 0.1 * rng.normal(size=(2, 500))[:, groups] + 0.02 * rng.normal(size=(2, 2000))
    first, second = values.reshape(2, 500, 4).mean(2)
    expected = stats.ttest_rel(second, first).confidence_interval()
    assert compared(ACCURACY, values, groups).interval == pytest.approx(expected, abs=4e-5)


@pytest.mark.parametrize("same", [0, 5, 200])
@pytest.mark.parametrize("gained", range(1, 9))
def test_a_clean_sweep_counts_when_the_sign_test_says_so(gained, same):
    found = compared(ACCURACY, answers(gained, 0, same), np.arange(gained + same))
    assert (found.interval is not None and found.interval[0] > 0) == (stats.binomtest(0, gained).pvalue < 0.05)


def test_copies_of_a_video_add_nothing():
    values = np.array(answers(7, 1, 12))
    once = compared(ACCURACY, values, np.arange(20))
    assert compared(ACCURACY, values.repeat(9, 1), np.arange(20).repeat(9)).interval == pytest.approx(once.interval)


def test_equal_answers_leave_room_for_a_group_that_differs():
    assert compared(ACCURACY, answers(0, 0, 100), np.arange(100)).interval == pytest.approx((-0.028, 0.028), abs=1e-3)
    assert compared(ACCURACY, answers(0, 0, 100), np.arange(100) % 2).interval == (-1, 1)
    assert compared(MSE, [[1, 2, 3]] * 2, np.arange(3)).interval is None


def test_a_mean_has_the_same_weights_for_both_and_a_ratio_its_own():
    first = [VideoScore(1, 1), VideoScore(0.5, 6)]
    second = [VideoScore(1, 4), VideoScore(0.5, 1)]
    mean = paired_difference(MSE, first, second, np.arange(2))
    ratio = paired_difference(replace(ACCURACY, average="ratio"), first, second, np.arange(2))
    assert (mean.first, mean.second, ratio.first, ratio.second) == pytest.approx((0.75, 0.75, 4 / 7, 0.9))


def test_map_and_its_jackknife_are_those_of_scikit_learn():
    groups = np.arange(10).repeat(4)
    values = np.round(SIMULATION["rankings"](np.random.default_rng(0), groups, 1))  # with ties
    values[:, :, 1, 2] = groups == 3  # a class that one group has alone

    def score(side, kept):
        present = side[kept, 1].any(0)
        return average_precision_score(side[kept, 1][:, present], side[kept, 0][:, present])

    whole = [score(side, groups >= 0) for side in values]
    without = np.array([score(values[1], groups != k) - score(values[0], groups != k) for k in range(10)])
    difference = whole[1] - whole[0]
    half = stats.t.ppf(0.975, 9) * np.sqrt(9 * without.var() + 2 * np.mean((difference - 0.9 * without) ** 2))
    found = compared(MAP, values, groups)
    assert [found.first, found.second] == pytest.approx(whole)
    assert found.interval == pytest.approx((difference - half, difference + half))


@pytest.mark.slow
@pytest.mark.parametrize(("metric", "draw", "least"), [(ACCURACY, "answers", 0.93), (MSE, "errors", 0.9)])
def test_it_holds_the_true_difference_where_ignoring_groups_does_not(metric, draw, least):
    def trials(gain, **more):
        return SIMULATION["trials"](metric, SIMULATION[draw], 30, gain, 400, **more)

    coverage, told_apart = trials(1)
    assert coverage > least
    assert told_apart > 0.4
    assert trials(0)[0] > 0.93
    assert trials(0, grouped=False)[0] < 0.75
