"""From probabilities over time to events."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reelwright.tasks.timelines.decoder import ClassRule, Decoding, EventDecoder
from reelwright.tasks.timelines.viterbi import Viterbi


def decode(probabilities, *rules, pieces=1, **options):
    """Each step lasts a second."""
    probabilities = np.array(probabilities, float).reshape(len(probabilities), -1)
    decoder = EventDecoder("v", Decoding(rules, **options))
    parts = zip(
        *(np.array_split(one, pieces) for one in (np.arange(len(probabilities)) + 1.0, probabilities)), strict=True
    )
    events = [event for part in parts for event in decoder.add(*part)] + decoder.finish()
    return sorted((event.label, event.start, event.end) for event in events)


def test_with_no_cost_an_event_lasts_while_its_class_is_above_the_threshold():
    decoder = EventDecoder("v", Decoding(tuple(ClassRule(name, "overlapping", 0.45) for name in "ab"), lag=0))
    events = decoder.add(np.array([1.0, 4, 5, 6]), np.array([[0.6, 0.1], [1.0, 0.5], [0.4, 0.7], [0.8, 0.2]]))
    assert decoder.running == {"a": 5}
    assert [tuple(vars(event).values())[1:] for event in events + decoder.finish()] == [
        ("a", 0, 4, 0.9, 1.0),
        ("b", 1, 5, 0.55, 0.7),
        ("a", 5, 6, 0.8, 0.8),
    ]


@given(st.integers(0, 10**6), st.integers(1, 6))
def test_viterbi_finds_the_best_of_all_paths(seed, steps):
    rng = np.random.default_rng(seed)
    scores, costs = rng.normal(size=(steps, 2, 3)), rng.uniform(0, 2, (2, 3, 3)) * (1 - np.eye(3))
    viterbi = Viterbi(costs)
    viterbi.add(scores)
    for chain, found in enumerate(viterbi.decide(steps).T):

        def total(path, chain=chain):
            return scores[range(steps), chain, path].sum() - costs[chain, path[:-1], path[1:]].sum()

        assert found.tolist() == max(map(list, itertools.product(range(3), repeat=steps)), key=total)


@pytest.mark.parametrize(("cost", "expected"), [(0.4, [(1, 2), (5, 7), (8, 10)]), (0.5, [(5, 10)]), (5, [])])
def test_an_event_must_pay_for_its_start_and_its_end(cost, expected):
    """A step at 0.7 gives log(7 / 3) = 0.85, and so does a dip to 0.3 take. One at 0.9 gives 2.2."""
    steps = [0.01, 0.7, 0.01, 0.01, 0.01, 0.9, 0.9, 0.3, 0.9, 0.9, 0.01, 0.01]
    assert decode(steps, ClassRule("a", "overlapping", switch_cost=cost)) == [("a", *span) for span in expected]


def test_classes_that_exclude_each_other_beat_the_background_below_one_half():
    rules = [ClassRule(name, "exclusive", switch_cost=0.1) for name in "ab"]
    assert decode([(0.45, 0.35), (0.3, 0.45), (0.3, 0.3)], *rules) == [("a", 0, 1), ("b", 1, 2)]


def test_an_edge_lies_within_a_step_by_its_probability():
    assert decode([0, 0.25, 1, 1, 0.6, 0], ClassRule("a", "overlapping"), soft_edges=True) == [("a", 1.75, 4.6)]


def test_short_events_are_dropped_unless_the_video_cuts_them():
    events = decode([1, 0, 1, 0, 1, 1, 1, 0, 1], ClassRule("a", "overlapping", min_seconds=2))
    assert events == [("a", 0, 1), ("a", 4, 7), ("a", 8, 9)]


def test_a_brief_class_is_no_bridge_into_a_long_one():
    rules = ClassRule("long", "exclusive", switch_cost=30), ClassRule("brief", "exclusive", switch_cost=0.5)
    events = decode([(0.01, 0.01)] * 20 + [(0.98, 0.01)] * 40 + [(0.01, 0.01)] * 20, *rules)
    assert [label for label, _, _ in events] == ["long"]


def test_a_point_lies_at_the_middle_of_its_peak():
    steps = [0.9, 0, 0, 0.2, 0.6, 0.6, 0, 0, 0.4, 0, 0, 0, 0.8]
    assert [start for _, start, _ in decode(steps, ClassRule("p", "point"))] == [0.5, 4.786, 12.5]
    assert [start for _, start, _ in decode(steps, ClassRule("p", "point", min_seconds=5))] == [0.5, 12.5]


@given(st.integers(0, 10**6), st.sampled_from([None, 0, 3]), st.integers(2, 50))
def test_the_events_do_not_depend_on_how_the_steps_arrive(seed, lag, pieces):
    rng = np.random.default_rng(seed)
    steps = np.concatenate([rng.dirichlet([0.4] * 3, 40)[:, :2], rng.random((40, 2))], 1)
    kinds = zip("abcd", ("exclusive", "exclusive", "overlapping", "point"), strict=True)
    rules = [ClassRule(name, kind, switch_cost=1) for name, kind in kinds]
    whole = decode(steps, *rules, lag=lag, soft_edges=True)
    assert decode(steps, *rules, lag=lag, soft_edges=True, pieces=pieces) == whole
    spans = sorted(event[1:] for event in whole if event[0] in "ab")
    assert all(first[1] <= second[0] for first, second in itertools.pairwise(spans))


def test_with_a_short_lag_weak_evidence_still_adds_up_and_a_tie_does_not_flicker():
    rule = ClassRule("a", "overlapping", switch_cost=10)
    ((_, start, end),) = decode([0.1] * 20 + [0.7] * 60, rule, lag=2)
    assert (20 < start < 40, end) == (True, 80)
    assert len(decode([0.1] * 20 + [0.7] * 12 + [0.2, 0.8] * 20, rule, lag=2)) <= 1
