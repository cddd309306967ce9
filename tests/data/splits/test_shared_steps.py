"""Sliding windows of one recording never lie on both sides of a split."""

import numpy as np
import pytest
from drawn import gliding, waves
from numpy.lib.stride_tricks import sliding_window_view

import reelwright as rw
from reelwright.config.data import PackSettings
from reelwright.data.checks.shared_steps import sequence_keys, step_links
from reelwright.data.packs.recordings import open_recordings
from reelwright.data.splits.recordings import split_by_video


def windows_of(series, length=20):
    return np.moveaxis(sliding_window_view(series, length, axis=0), -1, 1)


def recordings(path, values, axes):
    np.save(path, values)
    return open_recordings(rw.open_dataset(path, axes=axes), PackSettings(), False).items


@pytest.mark.parametrize("folds", [None, 3])
@pytest.mark.parametrize("shuffled", [False, True])
def test_windows_that_share_steps_are_split_with_a_gap(tmp_path, folds, shuffled):
    starts = np.random.default_rng(0).permutation(200) if shuffled else np.arange(200)
    items = recordings(tmp_path / "windows.npy", windows_of(waves(219))[starts], "NTF")
    start_of = dict(zip(items, starts, strict=True))
    for sides in split_by_video(items, None, folds, 0).folds:
        train, val = (np.array([start_of[one.recording] for one in side]) for side in sides)
        assert np.abs(train[:, None] - val).min() >= 20
        assert len(val) >= 40
        assert len(train) >= 50
        assert folds or shuffled or val.tolist() == list(range(160, 200))


def test_sequences_that_share_only_empty_steps_are_not_linked():
    sequences = gliding(30)
    sequences[:, :3] = 0
    assert len(step_links([sequence_keys([one]) for one in sequences])) == 0


def test_keys_do_not_depend_on_how_a_sequence_is_read():
    series = waves(50)
    assert np.array_equal(sequence_keys([series]), sequence_keys([series[:1], series[1:17], series[17:]]))


@pytest.mark.parametrize("task", ["forecast", "classify"])
def test_a_given_split_with_shared_steps_is_a_leak(tmp_path, task):
    windows = windows_of(waves(120)[:, :2]).astype(np.float32)
    for name, starts in {"train": [0, 1], "val": [2, 100]}.items():
        np.savez(tmp_path / f"{name}.npz", features=windows[starts], label=["a", "b"])
    report = rw.check(tmp_path / "train.npz", val=tmp_path / "val.npz", task=task)
    assert [problem.path[-9:] for problem in report.problems if problem.code == "leak"] == ["val.npz#0"]
