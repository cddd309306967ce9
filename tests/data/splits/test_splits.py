import re
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from small_models import QUICK, Tiny

import reelwright as rw
from reelwright.data.checks.groups import groups_from_columns
from reelwright.data.splits.stratified import assign_to_parts, cross_validation, hold_out

tables = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), min_size=8, max_size=80).map(lambda r: np.array(r).T)


@given(tables, st.integers(0, 9))
def test_a_hold_out_keeps_groups_apart_and_every_class_in_training(table, seed):
    labels, groups = table
    assume(len(set(labels)) > 1)
    split = hold_out(labels, groups, seed)
    (fold,) = split.folds
    assert len(fold.val)
    assert not set(fold.train) & set(fold.val)
    assert set(labels[fold.train]) == set(labels)
    if not split.by_order:
        assert not set(groups[fold.train]) & set(groups[fold.val])
        assert len(fold.train) + len(fold.val) == len(labels)


@given(tables, st.integers(2, 5), st.integers(0, 9))
def test_folds_validate_each_video_once(table, folds, seed):
    labels, groups = table
    assume(len(set(labels)) > 1 and len(set(groups)) >= folds and np.bincount(labels).max() >= folds)
    split = cross_validation(labels, groups, folds, seed)
    assert sorted(np.concatenate([fold.val for fold in split.folds])) == list(range(len(labels)))
    for fold in split.folds:
        assert len(fold.val)
        assert not set(fold.train) & set(fold.val)
        assert split.by_order or not set(groups[fold.train]) & set(groups[fold.val])


def test_a_split_is_stratified_and_follows_the_seed():
    labels, groups = np.repeat([0, 1, 2], [50, 20, 5]), np.arange(75)
    first, again, other = (hold_out(labels, groups, seed).folds[0].val for seed in (0, 0, 1))
    assert np.bincount(labels[first]).tolist() == [10, 4, 1]
    assert first.tolist() == again.tolist() != other.tolist()


@pytest.mark.parametrize("groups", [np.zeros(20, int), np.repeat([0, 1], 10)], ids=["one camera", "a camera a class"])
def test_too_few_groups_split_by_order_with_a_gap(groups):
    split = hold_out(np.repeat([0, 1], 10), groups, 0)
    assert "by order with a gap of 1" in split.method
    assert split.folds[0].val.tolist() == [8, 9, 18, 19]
    assert split.folds[0].train.tolist() == [*range(7), *range(11, 17)]
    assert split.left_out == 3


@pytest.mark.slow
def test_a_run_says_how_many_videos_the_gap_costs(shapes, tmp_path, capsys):
    rows = [f"{path},{path.parent.name},one camera" for path in sorted(shapes.rglob("*.mp4"))]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,group", *rows]))
    rw.train(tmp_path / "list.csv", tmp_path / "run", model=Tiny(), steps=1, **QUICK)
    said = capsys.readouterr().err
    trained, validated = map(int, re.search(r"(\d+) videos to train on and (\d+) to validate", said).groups())
    assert f"keep {len(rows) - trained - validated} videos out of training" in said


def test_folds_by_order_name_the_most_that_one_leaves_out():
    split = cross_validation(np.repeat([0, 1], 10), np.zeros(20, int), 5, 0)
    assert "keep up to 4 videos out of training" in split.warning("video")  # a neighbour on each side, in each class


def test_one_rare_class_does_not_undo_the_groups():
    labels, groups = np.array([0, 1] * 10 + [2, 2]), np.arange(22) // 2
    split = hold_out(labels, groups, 0)
    assert not split.by_order
    assert {20, 21} <= set(split.folds[0].train)


def test_more_folds_than_groups_is_refused():
    with pytest.raises(rw.ReelwrightError, match="--folds 3"):
        cross_validation(np.arange(12) % 2, np.arange(12) // 4, 5, 0)


def test_groups_merge_through_any_shared_value():
    assert groups_from_columns(["a", "a", None, None, "b"], [1, 2, 2, 3, 4]).tolist() == [0, 0, 0, 1, 2]


def test_only_the_groups_that_hold_a_whole_class_are_torn():
    labels, groups = np.repeat([0, 1], 20), np.array([0] * 20 + [n // 4 + 1 for n in range(20)])
    groups[20:] = np.roll(groups[20:], 2)
    for split in (hold_out(labels, groups, 0), cross_validation(labels, groups, 5, 0)):
        assert "1 of its 6 groups" in split.method
        for fold in split.folds:
            assert set(groups[fold.train]) & set(groups[fold.val]) == {0}
            assert set(labels[fold.val]) == {0, 1}


def test_a_copy_of_a_held_out_row_is_not_trained_on():
    footage = np.array([9, *range(1, 20)])

    def copies(held):
        return np.isin(footage, footage[held])

    assert 0 not in hold_out(np.repeat([0, 1], 10), np.zeros(20, int), 0, copies).folds[0].train


def test_each_small_class_is_scored():
    labels = np.repeat([0, 1, 2, 3], 3)
    assert labels[hold_out(labels, np.arange(12), 0).folds[0].val].tolist() == [0, 1, 2, 3]


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 80)), min_size=1, max_size=80), st.integers(2, 6))
def test_each_group_goes_to_the_part_that_has_the_least_of_its_classes(rows, parts):
    labels, groups = np.array(rows).T
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    shuffled = [members[number] for number in np.random.default_rng(3).permutation(len(members))]
    wanted = np.full(len(labels), -1)
    for group in sorted(shuffled, key=len, reverse=True):
        costs = [
            sum(Fraction(int(sum(labels[wanted == part] == k)), int(sum(labels == k)) ** 2) for k in labels[group])
            for part in range(parts)
        ]
        wanted[group] = min(range(parts), key=lambda part: (costs[part], sum(wanted == part)))
    assert assign_to_parts(labels, groups, parts, 3).tolist() == wanted.tolist()
