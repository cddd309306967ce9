import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from sklearn import metrics
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve

from reelwright.engine.optimisers import Optimisation
from reelwright.tasks.classify.labels import LabelledVideos
from reelwright.tasks.classify.loss import ClassificationLoss
from reelwright.tasks.classify.metrics import (
    accuracy_interval,
    classifier_scores,
    multi_label_scores,
    threshold_table,
)


@pytest.mark.parametrize("classes", [2, 4, 7])
def test_scores_agree_with_scikit_learn(classes):
    rng = np.random.default_rng(classes)
    truth = rng.choice(classes, 200, p=rng.dirichlet(np.full(classes, 9)))
    probabilities = rng.dirichlet(np.ones(classes), 200) + 0.2 * np.eye(classes)[truth]
    probabilities /= probabilities.sum(1, keepdims=True)
    guesses, names = probabilities.argmax(1), list("abcdefg"[:classes])
    scores = classifier_scores(probabilities, truth, np.arange(200), names)
    wilson = binomtest(int((guesses == truth).sum()), 200).proportion_ci(method="wilson")
    auc = metrics.roc_auc_score(truth, probabilities[:, 1] if classes == 2 else probabilities, multi_class="ovr")
    assert scores.pop("accuracy_interval") == pytest.approx(list(wilson))
    assert list(scores.pop("per_class_recall").values()) == pytest.approx(
        metrics.recall_score(truth, guesses, average=None)
    )
    right, mean = calibration_curve(guesses == truth, probabilities.max(1), n_bins=6, strategy="quantile")
    assert scores.pop("calibration_error") == pytest.approx(np.abs(right - mean).mean(), abs=0.005)
    assert scores == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(truth, guesses),
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, guesses),
            "auc": auc,
            "majority_baseline": max(np.mean(truth == k) for k in range(classes)),
            **{
                f"top{k}_accuracy": metrics.top_k_accuracy_score(truth, probabilities, k=k)
                for k in (3, 5)
                if k < classes
            },
        }
    )


def test_what_one_class_cannot_give_is_none():
    scores = classifier_scores(np.array([[0.9, 0.1], [0.2, 0.8]]), np.array([0, 0]), np.arange(2), ["a", "b"])
    assert (scores["auc"], scores["per_class_recall"]) == (None, {"a": 0.5, "b": None})


def test_the_interval_covers_the_truth_when_groups_fail_together():
    rng, groups, covered, naive = np.random.default_rng(0), np.arange(200) // 10, 0, 0
    for _ in range(400):
        right = rng.random(200) < rng.beta(1.4, 0.6, 20)[groups]
        covered += np.searchsorted(accuracy_interval(right, groups), 0.7) == 1
        naive += np.searchsorted(accuracy_interval(right, np.arange(200)), 0.7) == 1
    assert naive / 400 < 0.8
    assert 0.92 < covered / 400 < 0.99


def test_loss_worked_out_by_hand():
    labels, logits = np.array([0, 0, 0, 1]), torch.tensor([[0.8, 0.2]]).log().repeat(4, 1)

    def loss(balance, smoothing):
        data = LabelledVideos(None, ("a", "b"), labels, labels)
        return float(
            ClassificationLoss(data, np.arange(4), balance, smoothing, None)(logits, torch.from_numpy(labels))["loss"]
        )

    common, rare = -np.log([0.8, 0.2])
    assert loss(False, 0) == pytest.approx(0.75 * common + 0.25 * rare)
    assert loss(True, 0) == pytest.approx(0.5 * common + 0.5 * rare)
    assert loss(False, 0.2) == pytest.approx(0.7 * common + 0.3 * rare)


def test_the_schedule_rises_and_then_follows_a_cosine():
    rates = [Optimisation("adamw", 3.0, 0, 1 / 3, 1).rate(step, 6) for step in range(6)]
    assert rates == pytest.approx([1, 2, 3, 2.5607, 1.5, 0.4393], abs=1e-4)


@pytest.mark.parametrize(
    ("schedule", "wanted"),
    [
        ({"schedule": "step", "decay_every": 0.5}, [1, 1, 0.1, 0.1]),
        ({"schedule": "exponential", "decay": 0.25, "decay_every": 0.5}, [1, 0.5, 0.25, 0.125]),
        ({"schedule": "polynomial", "decay": 2}, [1, 9 / 16, 1 / 4, 1 / 16]),
        ({"schedule": "constant"}, [1, 1, 1, 1]),
    ],
)
def test_schedules_worked_out_by_hand(schedule, wanted):
    assert [Optimisation("sgd", 1, 0, 0, 1, **schedule).rate(step, 4) for step in range(4)] == pytest.approx(wanted)


def test_rmsprop_has_its_epsilon_under_the_root():
    layer = torch.nn.Linear(1, 1, bias=False)
    optimizer, start = Optimisation("rmsprop", 0.5, 0, 0, 1, epsilon=1).build(layer, False), layer.weight.item()
    for _ in range(2):
        layer.weight.grad = torch.tensor([[2.0]])
        optimizer.step()
    first, second = 0.5 * 2 / 1.4**0.5, 0.5 * 2 / 1.76**0.5
    assert start - layer.weight.item() == pytest.approx(1.9 * first + second)


def test_multi_label_scores_and_thresholds_are_scikit_learns():
    rng = np.random.default_rng(0)
    truth = rng.random((80, 6)) < 0.3
    probabilities = (0.3 * truth + 0.7 * rng.random(truth.shape)).round(1)  # with ties
    scores = multi_label_scores(probabilities, truth, np.arange(80), "abcdef")
    assert scores["map"] == pytest.approx(reference.average_precision_score(truth, probabilities))
    for row in threshold_table(probabilities, truth, "abcdef"):
        reported = probabilities >= row["threshold"]
        assert (row["precision"], row["recall"]) == pytest.approx(
            reference.precision_recall_fscore_support(truth, reported, average="micro")[:2]
        )
        assert row["per_class"]["c"]["recall"] == pytest.approx(reference.recall_score(truth[:, 2], reported[:, 2]))


def test_precision_and_recall_at_k_worked_out_by_hand():
    probabilities = np.array([[0.9, 0.8, 0.7, 0.1], [0.9, 0.1, 0.2, 0.3], [0.5, 0.5, 0.5, 0.5]])
    truth = np.array([[1, 0, 1, 1], [0, 0, 0, 1], [0, 0, 0, 0]], bool)
    scores = multi_label_scores(probabilities, truth, np.arange(3), "abcd")
    assert (scores["precision_at_1"], scores["recall_at_1"]) == pytest.approx((1 / 2, 1 / 6))
    assert (scores["precision_at_3"], scores["recall_at_3"]) == pytest.approx((1 / 2, 5 / 6))


@pytest.mark.parametrize("group_count", [1, 2, 5, 20, 200])
def test_the_interval_rises_with_each_right_answer_and_counts_groups_at_both_ends(group_count):
    groups = np.arange(200) * group_count // 200
    one_group_after_another = np.arange(200)
    each_group_in_turn = np.argsort(np.arange(200) % (200 // group_count), kind="stable").argsort()
    for turns in (one_group_after_another, each_group_in_turn):
        bounds = np.array([accuracy_interval(turns < right, groups) for right in range(201)])
        assert (np.diff(bounds, axis=0) >= -1e-9).all()
        assert bounds[0] == pytest.approx(list(binomtest(0, group_count).proportion_ci(method="wilson")))
        assert bounds[-1] == pytest.approx(list(binomtest(group_count, group_count).proportion_ci(method="wilson")))
