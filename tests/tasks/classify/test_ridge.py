"""The closed forms give what scikit-learn gives by fitting again and again."""

import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge

from reelwright.tasks.classify.probing import ridge


def problem(count, widths):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=count)
    blocks = [rng.normal(size=(count, width)) * 3 + 5 for width in widths]
    blocks[0][:, :3] += 9 * np.eye(3)[labels]
    known = (
        np.eye(3, dtype=np.float32)[labels],
        rng.uniform(0.5, 2, count),
        np.arange(count),
        rng.integers(7, size=count),
    )
    return blocks, ridge.Rows(*map(torch.from_numpy, known))


def fit(blocks, rows, **options):
    return ridge.fit_ridge(
        [torch.tensor(block, dtype=torch.float32) for block in blocks], [1.0] * len(blocks), rows, **options
    )


def scores(found, blocks):
    return np.hstack(blocks) @ found.weight.double().numpy().T + found.bias.numpy()


def test_one_block_is_a_kernel_ridge_regression_and_its_leave_one_group_out():
    (features,), rows = problem(60, [20])
    found = fit([features], rows)
    centred = features - features.mean(0)
    kernel = centred @ centred.T / np.square(centred).sum(1).mean() + 30

    def reference(train, test):
        model = KernelRidge(alpha=0.1, kernel="precomputed")
        model.fit(kernel[train][:, train], rows.targets.numpy()[train], rows.weights.numpy()[train])
        return model.predict(kernel[test][:, train])

    assert scores(found, [features]) == pytest.approx(reference(slice(None), slice(None)), abs=1e-3)
    for group in range(7):
        held = rows.groups.numpy() == group
        assert found.out_of_fold.numpy()[held] == pytest.approx(reference(~held, held), abs=1e-3)


def test_the_block_that_predicts_gets_the_share():
    shares = fit(*problem(90, [8, 200, 8])).shares
    assert shares[0] > 0.9


def test_a_block_that_only_knows_the_groups_gets_none():
    blocks, rows = problem(84, [8, 50])
    groups = np.arange(84) // 4
    labels = np.random.default_rng(1).integers(3, size=21)[groups]
    blocks[0] = np.random.default_rng(2).normal(size=(84, 8)) + 3 * np.eye(3, 8)[labels]
    blocks[1] = np.random.default_rng(3).normal(size=(21, 50))[groups]
    rows = ridge.Rows(torch.eye(3)[labels], rows.weights, rows.videos, torch.from_numpy(groups))
    assert fit(blocks, rows).shares[1] < 0.1


def test_many_rows_are_solved_to_the_same_weights():
    blocks, rows = problem(150, [30])
    whole, in_parts = fit(blocks, rows), fit(blocks, rows, max_kernel_rows=60)
    assert scores(in_parts, blocks) == pytest.approx(scores(whole, blocks), abs=0.01)
    assert (in_parts.out_of_fold.argmax(1) == rows.targets.argmax(1)).float().mean() > 0.8
