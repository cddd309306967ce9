"""FEELVOS's parts against brute force and values worked out by hand, and its tracker."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from small_feelvos import small_feelvos

from reelwright.tasks.segment.loss import dice, hard_pixel_cross_entropy, hard_pixel_share, triplet
from reelwright.tasks.segment.models import cues, matching
from reelwright.tasks.segment.models.base import ABSENT, Prompt
from reelwright.tasks.segment.models.catalogue import rebuilt_segmenter
from reelwright.tasks.segment.models.feelvos import History, one_hot
from reelwright.tasks.segment.models.flow import backward_flow
from reelwright.tasks.segment.models.fragments import reassign_fragments
from reelwright.tasks.segment.models.presence import Presence
from reelwright.tasks.segment.models.zoom import View, Zoom


def random_tensor(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@settings(max_examples=25)
@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 5), st.integers(1, 200), st.booleans())
def test_global_matching_in_chunks_equals_brute_force(count, keys, neighbours, chunk, learning):
    queries, pool = random_tensor(count, count, 6).requires_grad_(learning), random_tensor(-keys, keys, 6)
    expected = (queries[:, None] - pool).square().sum(2).sort().values[:, :neighbours].mean(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matching, "_PAIRS_PER_CHUNK", chunk)
        found = matching.global_distances(queries, pool, neighbours)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    if learning:
        torch.testing.assert_close(*(torch.autograd.grad(one.sum(), queries) for one in (found, expected)))


@settings(max_examples=25)
@given(st.integers(1, 20), st.integers(1, 36), st.integers(1, 18), st.booleans())
def test_local_matching_in_tiles_equals_brute_force(height, width, radius, learning):
    current, previous = (random_tensor(seed, 4, height, width).requires_grad_(learning) for seed in (1, 2))
    labels = (random_tensor(3, height, width) * 0.8).round().long().clamp(-1, 2)
    places = torch.tensor(list(itertools.product(range(height), range(width))))
    near = (places[:, None] - places).abs().amax(2) <= radius
    squared = (current.flatten(1).T[:, None] - previous.flatten(1).T).square().sum(2)
    expected = torch.stack([squared.where(near & (labels.flatten() == n), math.inf).amin(1) for n in range(4)])
    found = matching.local_distances(current, previous, labels, 4, radius).flatten(1)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    if learning:
        gradients = (
            torch.autograd.grad(matching.normalise_distance(one).sum(), [current, previous])
            for one in (found, expected)
        )
        torch.testing.assert_close(*gradients)


def test_matching_never_holds_all_pairs():
    queries, keys = random_tensor(0, 6000, 4).requires_grad_(), random_tensor(1, 3000, 4)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        matching.global_distances(queries, keys).sum().backward()
        matching.local_distances(*queries.T.reshape(2, 2, 60, 100), torch.zeros(60, 100).long(), 1, 4).sum().backward()
    assert 10**6 < max(event.self_cpu_memory_usage for event in profile.events()) < 6000 * 3000 * 4 / 10


def test_the_distance_is_the_papers():
    squared = torch.tensor([0, 0.5, 3, math.inf])
    torch.testing.assert_close(matching.normalise_distance(squared), 1 - 2 / (1 + squared.exp()))
    assert matching.global_distances(torch.ones(2, 3), torch.ones(0, 3)).isinf().all()


def test_the_hard_share_falls_as_in_the_paper():
    assert [hard_pixel_share(step, 200_000, 0.15, 0.5) for step in (0, 50_000, 100_000, 150_000)] == pytest.approx(
        [1, 0.575, 0.15, 0.15]
    )
    assert hard_pixel_share(0, 100, 0.15, 0) == pytest.approx(0.15)


def test_losses_by_hand_and_without_void():
    probabilities = torch.tensor([0.9, 0.5, 0.2, 0.6, 0.001])
    logits, ids = (
        torch.stack([1 - probabilities, probabilities]).log().view(1, 2, 1, 5),
        torch.tensor([[[1, 1, 1, 0, -1]]]),
    )
    assert hard_pixel_cross_entropy(logits, ids, 1) == pytest.approx(-math.log(0.9 * 0.5 * 0.2 * 0.4) / 4)
    assert hard_pixel_cross_entropy(logits, ids, 0.5) == pytest.approx(-math.log(0.2 * 0.4) / 2)
    assert dice(logits, ids, 1) == pytest.approx(1 - (2 * 1.6 + 1) / (2.2 + 3 + 1))
    # Anchors at 0 and 2; then 1 is of the first's object and 1.5 of the second's. The margins are -0.25 and 0.25.
    embeddings = torch.tensor([[0, 2, 9], [1, 1.5, 0]]).view(2, 1, 1, 3)
    assert triplet(embeddings, torch.tensor([0, 1, -1]).expand(2, 1, 3)) == pytest.approx(3 * 0.25 / 2)


def test_regression_is_ridge_regression():
    from sklearn.linear_model import Ridge

    cells, features = random_tensor(0, 30, 5), random_tensor(1, 5, 2, 3)
    found = cues.ridge_scores(features, [cues.moments(cells[:20]), cues.moments(cells[20:])])
    ridge = Ridge(alpha=0.3 * 4 / 5, fit_intercept=False)
    ridge.fit(np.c_[cells, np.ones(30)], np.arange(30) >= 20, sample_weight=[2 / 20] * 20 + [1 / 10] * 10)
    assert found[1].flatten() == pytest.approx(ridge.predict(np.c_[features.flatten(1).T, np.ones(6)]), abs=1e-5)


def test_a_stray_piece_goes_to_the_object_that_it_hangs_on_and_no_other_piece_moves():
    ids = np.zeros((40, 100), np.int64)
    ids[5:25, 0:20], ids[5:25, 60:80], ids[5:25, 22:26], ids[5:25, 26:40] = 1, 2, 1, 3  # 1 is cut in two, beside 3
    ids[32:36, 90:94] = 1  # far from its bulk, but on its own
    expected, ids[10:14, 80:84] = ids.copy(), 1
    expected[10:14, 80:84] = 2
    found = reassign_fragments(np.eye(4, dtype=np.float32)[ids].transpose(2, 0, 1) * 0.8 + 0.05)
    assert np.array_equal(found.argmax(0), expected)
    assert np.allclose(found.sum(0), 1)


def test_each_object_meets_the_best_of_the_others():
    assert cues.max_of_others(torch.tensor([[1.0, 5], [3, 5], [2, 0]])).tolist() == [[3, 5], [2, 5], [3, 5]]


@pytest.mark.parametrize("size", [(80, 100), (16, 200)])
def test_the_flow_carries_the_previous_frame_to_this_one(size):
    noise = torch.nn.functional.avg_pool2d(random_tensor(0, 3, size[0] + 4, size[1] + 7), 5, 1)
    scene = (128 + 200 * noise).clamp(0, 255).byte().movedim(0, 2).numpy()
    before, now = scene[:, 3:].copy(), scene[:, :-3].copy()
    flow = torch.from_numpy(backward_flow(before, now))
    assert flow.flatten(1).median(1).values.tolist() == pytest.approx([-3, 0], abs=0.2)
    carried = cues.warp_by_flow(torch.from_numpy(before).movedim(2, 0), flow).movedim(0, 2).numpy()
    assert np.abs(carried - now)[:, 4:].mean() < np.abs(before.astype(int) - now).mean() / 8


def test_a_map_keeps_its_place_in_the_frame_from_view_to_view():
    frame = np.zeros((60, 90), np.float32)
    frame[20:30, 40:56] = 1
    wide, close = View((0, 0, 90, 60), (30, 45)), View((30, 10, 70, 40), (60, 80))
    assert ((close.warp_from(wide.crop_labels(frame)[None], wide)[0] > 0.5) != close.crop_labels(frame)).sum() <= 12


def test_the_window_follows_at_once_closes_in_slowly_and_opens_for_a_lost_object():
    zoom = Zoom((480, 854), 480, zooms=True)
    zoom.reset([(400, 200, 440, 240)])
    assert zoom.view == View((352, 152, 488, 288), (272, 272))
    zoom.update([(410, 200, 450, 240)])
    assert zoom.view.box[0] == 352
    zoom.update([(300, 100, 600, 400)])
    large = zoom.view
    assert large.box == (210, 10, 690, 480)
    views = [zoom.update([(400, 200, 440, 240)]) or zoom.view for _ in range(8)]
    assert (views[3], views[-1].box) == (large, (352, 152, 488, 288))
    zoom.update([(400, 200, 440, 240), None])
    assert zoom.view.box == (0, 0, 854, 480)


def test_the_papers_network_has_its_shape():
    with torch.device("meta"):
        network = rebuilt_segmenter("feelvos-paper").eval()
        maps = network.forward_features(torch.zeros(1, 3, 465, 465, dtype=torch.uint8))
    assert {name: tuple(tensor.shape[1:]) for name, tensor in maps.items()} == {
        "features": (256, 117, 117),
        "embedding": (100, 117, 117),
    }
    separable = sum(inputs * (49 + 1) + (inputs + 1) * 256 for inputs in (259, 256, 256, 256))
    assert sum(weight.numel() for weight in network.head.parameters()) == separable + 257


def two_squares(step, size=(48, 64)):
    frame, ids = np.full((*size, 3), 120, np.uint8), np.zeros(size, np.uint8)
    for id_, colour, top in ((3, (250, 20, 20), 4), (200, (20, 20, 250), 28)):
        place = np.s_[top : top + 16, 4 + step % 30 : 20 + step % 30]
        frame[place], ids[place] = colour, id_
    return frame, ids


@pytest.mark.parametrize("name", ["feelvos", "feelvos-paper"])
def test_the_head_is_shared_so_objects_may_swap_places_and_be_absent(name):
    network, (frames, ids) = small_feelvos(name), map(np.stack, zip(*map(two_squares, range(3)), strict=True))
    frames = torch.from_numpy(frames).movedim(3, 1).expand(3, -1, -1, -1, -1)
    numbered = [(ids == 3) * first + (ids == 200) * second for first, second in ((1, 2), (2, 1), (1, 0))]
    with torch.no_grad():
        logits = network(frames, torch.tensor(np.array(numbered))[:, :2], torch.zeros(3, 1, 2, 48, 64))
    torch.testing.assert_close(logits[0, :, [0, 2, 1]], logits[1], atol=1e-4, rtol=1e-4)
    assert not torch.allclose(logits[0], logits[1], atol=1e-4)
    assert (logits[2, :, 2] == ABSENT).all()


@pytest.mark.parametrize(("switch", "changed"), [("global", "given"), ("previous", "before"), ("window", "far")])
def test_what_is_switched_off_is_not_looked_at(switch, changed):
    def cue(network, shift):
        frames = [torch.from_numpy(two_squares(step)[0]).movedim(2, 0) for step in (0, 1)]
        before, now = network.encode(torch.stack(frames))
        labels = torch.from_numpy(two_squares(0)[1] == 3).long()
        if changed == "far":  # the same cells, but out of the window's reach
            before, labels = {n: m.roll(6 * shift, 1) for n, m in before.items()}, labels.roll(24 * shift, 0)
        else:
            labels = 1 - labels if shift else labels
        seen = [[one] for one in network.appearances(before, labels, 2, given=True)]
        if changed == "given":
            return network.global_cue(now, seen)
        return network.local_cue(now, History(seen, seen, before, one_hot(labels, 2), None))

    with torch.no_grad():
        on, off = (small_feelvos("feelvos-paper", window=1, without=without) for without in ([], [switch]))
        assert (cue(on, 0) - cue(on, 1)).abs().mean() > 10 * (cue(off, 0) - cue(off, 1)).abs().mean() + 1e-4


@pytest.mark.parametrize("name", ["feelvos", "feelvos-paper"])
def test_a_tracker_takes_late_objects_and_corrections_and_keeps_the_users_ids(name):
    tracker = small_feelvos(name, embedding_only=True).tracker()
    given_at = {1: [3], 3: [200], 5: [3]}
    for step in range(7):
        frame, truth = two_squares(step)
        found = tracker.step(frame, {id_: Prompt(truth == id_) for id_ in given_at.get(step, ())})
        assert set(np.unique(found)) == {0, *[3][: step >= 1], *[200][: step >= 3]}
        assert all(((found == id_) == (truth == id_)).all() for id_ in given_at.get(step, ()))
    assert all((found[truth == id_] == id_).mean() > 0.5 for id_ in (3, 200))


def test_a_trackers_memory_stops_growing():
    tracker, counts = small_feelvos("feelvos", short_side=32).tracker(), []
    for step in range(45):
        frame, truth = two_squares(step)
        tracker.step(frame, {3: Prompt(truth == 3)} if step % 3 == 0 and step < 20 else {})
        counts.append(max(len([*one.first, *one.corrections, *one.kept]) for one in tracker._memories.values()))
    assert counts[0] < counts[25] == counts[-1] <= 9


@pytest.mark.parametrize("size", [(1, 1), (7, 300), (301, 9)])
def test_a_tracker_takes_frames_of_any_shape(size):
    tracker, mask = small_feelvos("feelvos").tracker(), np.zeros(size, bool)
    mask[0, 0] = True
    frames = np.random.default_rng(0).integers(0, 256, (3, *size, 3), np.uint8)
    assert [tracker.step(f, {9: Prompt(mask)} if not n else {}).shape for n, f in enumerate(frames)] == [size] * 3


def test_an_object_that_is_away_comes_back_only_as_a_piece_with_its_size_and_colours():
    frame = np.full((200, 300, 3), 90, np.uint8)
    first, elsewhere, grey, speck = np.zeros((4, 200, 300), bool)
    first[10:40, 10:40] = elsewhere[150:170, 250:280] = grey[100:130, 100:130] = speck[190:192, 10:12] = True
    frame[first | elsewhere | speck] = (250, 30, 30)
    presence = Presence(frame, first)
    changed = np.roll(first, 35, 1)  # it is grey, and follows on
    assert (presence.confirmed(frame, changed) == changed).all()
    assert not presence.confirmed(frame, grey | speck).any()
    assert (presence.confirmed(frame, grey | speck | elsewhere) == elsewhere).all()


def test_a_tracker_neither_shows_nor_feeds_back_what_it_mistakes_for_an_object_that_is_away():
    frame, mask = np.full((96, 96, 3), 90, np.uint8), np.zeros((96, 96), bool)
    mask[:16, :16] = True
    network, fed_back = small_feelvos(short_side=96), []
    network.zooms = False

    def far_corner(_, history):
        fed_back.append(float(history.probabilities[1].sum()))
        logits = torch.tensor([0.0, -9])[:, None, None].repeat(1, 12, 12)
        logits[1, 9:, 9:] = 9
        return logits

    network.logits = far_corner
    tracker = network.tracker()
    tracker.step(np.where(mask[..., None], np.uint8([250, 30, 30]), frame), {3: Prompt(mask)})
    assert not any(tracker.step(frame, {}).any() for _ in range(3))
    assert fed_back[0] > 0 == fed_back[2]
