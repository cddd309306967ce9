"""Measures how often the 95% interval of `compare` holds the true difference, on simulated scores.

Run: python benchmarks/paired_interval.py [TRIALS]
"""

import sys

import numpy as np

from reelwright.runtime.paired_interval import paired_difference
from reelwright.runtime.video_scores import HeadlineMetric, VideoScore

ACCURACY = HeadlineMetric("accuracy", "", is_fraction=True)
MSE = HeadlineMetric("mse", "", lower_is_better=True)
MAP = HeadlineMetric("map", "", is_fraction=True, average="map")


def answers(rng, groups, gain):
    """Right and wrong answers. Each model has groups that suit it."""
    shared = rng.normal(size=len(groups))
    luck = rng.normal(size=(2, groups.max() + 1))[:, groups] + 0.5 * rng.normal(size=(2, len(groups)))
    return (shared + luck + [[1.2], [1.2 + gain]] > 0).astype(float)


def errors(rng, groups, gain):
    """Log-normal errors, so that a few groups have most of the total."""
    size = rng.normal(size=groups.max() + 1)[groups] + 0.3 * rng.normal(size=len(groups))
    return np.exp(size + 0.3 * rng.normal(size=(2, groups.max() + 1))[:, groups] - [[0], [gain / 2]])


def rankings(rng, groups, gain):
    """Scores and labels for three classes."""
    truth = rng.random((len(groups), 3)) < 0.3
    luck = rng.normal(size=(2, groups.max() + 1, 3))[:, groups] + rng.normal(size=(2, *truth.shape))
    return [np.stack([truth * skill + noise, truth], 1) for skill, noise in zip((2, 2 + gain), luck, strict=True)]


def compared(metric, values, groups):
    return paired_difference(metric, *(list(map(VideoScore, side)) for side in values), groups)


def trials(metric, draw, count, gain, repeats, grouped=True):
    """Return the share of intervals that hold the true difference, and the share that exclude 0."""
    rng = np.random.default_rng(0)
    everyone = np.arange(100_000)
    population = compared(metric, draw(rng, everyone, gain), everyone) if gain else None
    true = population.second - population.first if population else 0
    intervals = []
    for _ in range(repeats):
        groups = np.repeat(np.arange(count), rng.geometric(1 / 6, count))
        found = compared(metric, draw(rng, groups, gain), groups if grouped else np.arange(len(groups)))
        intervals.append(found.interval or (-np.inf, np.inf))
    low, high = np.array(intervals).T
    return np.mean((low <= true) & (true <= high)), np.mean((low > 0) | (high < 0))


def main(repeats):
    print("score, groups: coverage for equal models; for unequal ones; those told apart; coverage with groups ignored")
    for metric, draw in ((ACCURACY, answers), (MSE, errors), (MAP, rankings)):
        for count in (3, 6, 12, 30, 100):
            equal = trials(metric, draw, count, 0, repeats)[0]
            unequal, told_apart = trials(metric, draw, count, 1, repeats)
            ignored = trials(metric, draw, count, 0, repeats, grouped=False)[0]
            print(f"{metric.key}, {count}: {equal:.3f}; {unequal:.3f}; {told_apart:.3f}; {ignored:.3f}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
