"""The scores of events, against values worked out by hand and against other libraries."""

import itertools
import json

import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from sklearn.metrics import accuracy_score, f1_score

from reelwright.data.annotations.recordings import Annotation
from reelwright.tasks.events.classes import EventClasses
from reelwright.tasks.events.metrics import Timeline, event_metrics, match_counts
from reelwright.tasks.timelines.events import Event

CLASSES = EventClasses(("a", "b"), ("a", "b"))
POINTS = EventClasses(("p",), (), ("p",))
CONTRACT = ("frame_accuracy", "f1_at_25", "f1_at_50", "edit", "map", "false_alarms_per_hour")


def timeline(truth, found, reviewed=((0, 100),)):
    events = [Event("v", label, start, end, (*rest, 0.9)[0], 1) for label, start, end, *rest in found]
    return Timeline([Annotation(*one) for one in truth], events, reviewed)


def runs(frames):
    """Return a row of labels, one for each tenth of a second, as events. A dot is the background."""
    edges = [0, *itertools.accumulate(len(list(run)) for _, run in itertools.groupby(frames))]
    return [(frames[first], first / 10, stop / 10) for first, stop in itertools.pairwise(edges) if frames[first] != "."]


def random_frames(rng):
    return "".join(np.repeat(rng.choice(list("ab."), 60), rng.integers(4, 12, 60)))[:200]


def test_a_timeline_worked_out_by_hand():
    truth = [("a", 0, 10), ("b", 20, 40), ("a", 50, 60)]
    # The overlaps are 0.8, none, 0.2 and 0.45.
    found = [("a", 0, 8, 0.9), ("a", 80, 90, 0.8), ("b", 20, 24, 0.7), ("a", 55.5, 60, 0.6)]
    scores = event_metrics([timeline(truth, found)], CLASSES, 1)
    assert [scores[f"f1_at_{at}"] for at in (10, 25, 50)] == pytest.approx([6 / 7, 4 / 7, 2 / 7])
    assert scores["frame_accuracy"] == pytest.approx((100 - 2 - 16 - 5.5 - 10) / 100)
    assert scores["labelled_accuracy"] == pytest.approx(16.5 / 40)
    assert scores["edit"] == pytest.approx(75)
    assert scores["false_alarms_per_hour"] == pytest.approx(36)
    # Up to 0.4, a's events are right, wrong and right, and then only the first is. b has none.
    assert [scores[f"map_at_{at}"] for at in (30, 40, 50, 60, 70)] == pytest.approx([5 / 12, 5 / 12, 0.25, 0.25, 0.25])
    assert scores["map"] == pytest.approx(19 / 60)
    expected = {"count": 2, "found": 3, "precision": 1 / 3, "recall": 0.5, "f1_at_50": 0.4, "frame_f1": 25 / 42.5}
    assert {key: scores["per_class"]["a"][key] for key in expected} == pytest.approx(expected)


def test_counts_are_pooled_and_edit_is_averaged():
    three = [("a", 0, 1), ("b", 2, 3), ("a", 4, 5)]
    scores = event_metrics([timeline(three, three), timeline([("a", 0, 1)], [])], CLASSES, 1)
    assert (scores["f1_at_50"], scores["edit"]) == pytest.approx((6 / 7, 50))


@pytest.mark.parametrize(
    ("truth", "found", "overlap", "counts"),
    [
        ([("a", 0, 10)], [("a", 0, 4), ("a", 5, 10)], 0.25, (1, 1, 0)),
        ([("a", 0, 10)], [("a", 0, 4), ("a", 4, 10)], 0.9, (1, 0, 0)),
        ([("a", 0, 4), ("a", 4, 10)], [("a", 0, 10)], 0.9, (1, 0, 0)),
        ([("a", 0, 10)], [("b", 0, 10)], 0.1, (0, 1, 1)),
        ([("a", 0.1, 0.7)], [("a", 0.4, 0.7)], 0.5, (1, 0, 0)),
        # The second has one try, at an event that is taken.
        ([("a", 0, 10), ("a", 11, 13)], [("a", 0, 3), ("a", 4, 13)], 0.1, (1, 1, 1)),
        ([("p", 5, 5)], [("p", 6, 6), ("p", 6.1, 6.1)], 0.5, (1, 1, 0)),
        ([("p", 5, 5)], [("p", 4.5, 6)], 0.5, (1, 0, 0)),
        ([("p", 5, 5)], [("p", 0, 100)], 0.1, (0, 1, 1)),
    ],
)
def test_matching(truth, found, overlap, counts):
    one = timeline(truth, found)
    assert match_counts(one.truth, one.found, overlap, 1) == counts


def test_only_reviewed_time_counts():
    found = [("a", 10, 40), ("b", 30, 45), ("b", 45, 50.0004), ("a", 70, 70), ("b", 55, 57)]
    scores = event_metrics([timeline([("a", 10, 20), ("b", 80, 90)], found, [(0, 20), (50, 60)])], CLASSES, 1)
    assert (scores["true_events"], scores["found_events"], scores["f1_at_50"]) == (1, 2, pytest.approx(2 / 3))
    assert (scores["frame_accuracy"], scores["false_alarms_per_hour"]) == pytest.approx((28 / 30, 120))


def test_where_classes_overlap_a_moment_needs_them_all():
    one = timeline([("a", 0, 60), ("b", 40, 80)], [("a", 0, 60), ("b", 50, 80)])
    scores = event_metrics([one], EventClasses(("a", "b"), ()), 1)
    assert (scores["frame_accuracy"], scores["labelled_accuracy"], scores["edit"]) == pytest.approx((0.9, 70 / 80, 100))
    assert (scores["baseline"]["frame_accuracy"], scores["baseline"]["answers"]["frame_accuracy"]) == (0.4, "a")


def test_points_are_spotted_within_the_tolerance():
    one = timeline(
        [("p", t, t) for t in (10, 20, 30)], [("p", 10.5, 10.5, 0.9), ("p", 22, 22, 0.8), ("p", 29, 29, 0.7)]
    )
    scores = event_metrics([one], POINTS, 1)
    assert [scores[key] for key in ("spotting_f1", "f1_at_50")] == pytest.approx([2 / 3] * 2)
    assert [scores[key] for key in ("spotting_map", "map")] == pytest.approx([(1 + 2 / 3) / 3] * 2)
    assert scores["baseline"]["spotting_f1"] == pytest.approx(2 * 3 / (3 + 50))
    assert event_metrics([one], POINTS, 2)["spotting_f1"] == 1


def test_equal_confidences_do_not_depend_on_the_order_of_recordings():
    right, wrong = timeline([("a", 0, 5)], [("a", 0, 5)]), timeline([], [("a", 0, 5)])
    assert [event_metrics(both, CLASSES, 1)["map"] for both in ([right, wrong], [wrong, right])] == [0.5, 0.5]


def test_a_class_that_the_model_lacks_is_missed():
    scores = event_metrics([timeline([("a", 0, 5), ("new", 9, 12)], [("a", 0, 5)])], CLASSES, 1)
    assert (scores["unknown_classes"], scores["misses"], scores["map"]) == (["new"], 1, 0.5)


@pytest.mark.parametrize(
    "timelines", [[], [timeline([], [])], [timeline([], [("p", 1, 1)], [])], [timeline([("p", 100, 100)], [])]]
)
def test_the_main_scores_are_always_numbers(timelines):
    scores = json.loads(json.dumps(event_metrics(timelines, POINTS, 1), allow_nan=False))
    assert all(isinstance(part[key], float) for part in (scores, scores["baseline"]) for key in CONTRACT)


@pytest.mark.parametrize("seed", range(5))
def test_scores_by_frame_and_edit_agree_with_other_libraries(seed):
    rng = np.random.default_rng(seed)
    truth, found = random_frames(rng), random_frames(rng)
    scores = event_metrics([timeline(runs(truth), runs(found), [(0, 20)])], CLASSES, 1)
    assert scores["frame_accuracy"] == pytest.approx(accuracy_score(list(truth), list(found)))
    by_frame = f1_score(list(truth), list(found), labels=CLASSES.names, average=None)
    assert [scores["per_class"][name]["frame_f1"] for name in CLASSES.names] == pytest.approx(by_frame)
    orders = ([label for label, *_ in runs(frames)] for frames in (truth, found))
    assert scores["edit"] == pytest.approx(100 * Levenshtein.normalized_similarity(*orders))


@pytest.mark.parametrize("seed", range(5))
def test_points_make_as_many_pairs_as_there_can_be(seed):
    truth, found = np.random.default_rng(seed).uniform(0, 60, (2, 40))
    most = (maximum_bipartite_matching(csr_array(abs(truth[:, None] - found) <= 1)) >= 0).sum()
    one = timeline(*([("p", time, time) for time in times] for times in (truth, found)))
    assert one.counts(0.5, 1).true_positives == most


@pytest.mark.parametrize("seed", range(5))
def test_the_baseline_is_the_best_constant_answer(seed):
    rng = np.random.default_rng(seed)
    reviewed = [(0, 2), (3, 4)]
    truths = [runs(random_frames(rng)) + [("p", time, time) for time in rng.uniform(0, 4, 2)] for _ in range(4)]
    classes = EventClasses(("a", "b", "p"), ("a", "b"), ("p",))
    answers = [[], [("a", 0, 4)], [("b", 0, 4)], [("p", time, time) for time in (0.5, 1.5, 3.5)]]
    *each, everything = (
        event_metrics([timeline(truth, answer, reviewed) for truth in truths], classes, 0.5)
        for answer in (*answers, list(itertools.chain(*answers)))
    )
    baseline = everything["baseline"]
    for key in ("frame_accuracy", "labelled_accuracy", "edit", "f1_at_10", "f1_at_25", "f1_at_50", "spotting_f1"):
        assert baseline[key] == pytest.approx(max(scores[key] for scores in each)), key
    assert (baseline["map"], baseline["spotting_map"]) == pytest.approx((everything["map"], everything["spotting_map"]))
    for name, scores in baseline["per_class"].items():
        assert scores == pytest.approx({key: everything["per_class"][name][key] for key in scores})
