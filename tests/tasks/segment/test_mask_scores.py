import json
from contextlib import nullcontext
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from colour_segmenter import ByColour, squares
from PIL import Image
from safetensors.torch import load, save
from vos_benchmark.benchmark import VideoEvaluator
from vos_benchmark.evaluator import Evaluator

from reelwright.media.masks import VOID
from reelwright.tasks.segment.metrics import MaskMeter, VideoScores, compute_metrics, j_and_f
from reelwright.tasks.segment.scorer import MaskScorer
from reelwright.tasks.segment.scoring import PICTURED_VIDEOS, score_frames


def scored(predicted, truth, name="video"):
    scorer = MaskMeter(name)
    for frame, (ours, true) in enumerate(zip(predicted, np.asarray(truth, np.int16), strict=True)):
        if frame < len(truth) - 1:
            scorer.score(frame, ours, true)
        scorer.add_objects(frame, true, scorer.new_objects(true))
    return scorer.result()


def box(top, left, height, width, size=(100, 100)):
    mask = np.zeros(size, np.uint8)
    mask[top : top + height, left : left + width] = 1
    return mask


def test_j_and_f_worked_by_hand():
    empty, square = box(0, 0, 0, 0), box(10, 10, 20, 20)
    assert j_and_f(empty, empty) == j_and_f(square, square) == (1, 1)
    assert j_and_f(empty, square) == j_and_f(square, empty) == j_and_f(box(60, 60, 9, 9), square) == (0, 0)
    # The tolerance is ceil(0.008 * 141.4) = 2 pixels.
    assert j_and_f(box(10, 12, 20, 20), square) == pytest.approx((18 / 22, 1))
    # Each boundary is one column, as the frame's edge is none.
    assert j_and_f(box(0, 0, 100, 52), box(0, 0, 100, 50)) == pytest.approx((50 / 52, 1))
    assert j_and_f(box(0, 0, 100, 53), box(0, 0, 100, 50)) == pytest.approx((50 / 53, 0))
    # A second square doubles the boundary: precision 1/2, recall 1.
    assert j_and_f(square | box(60, 60, 20, 20), square) == pytest.approx((1 / 2, 2 / 3))
    assert j_and_f(box(0, 0, 100, 100), empty) == (0, 1)


@pytest.mark.parametrize("seed", range(12))
def test_random_shapes_score_as_in_vos_benchmark(seed):
    random = np.random.default_rng(seed)
    height, width = random.integers(20, 260, 2).tolist()
    lives = {2: range(9), 5: range(4), 9: range(3, 9), 200: [1, 2, 6, 7]}
    truth, predicted = np.zeros((2, 9, height, width), np.uint8)
    for number, frames in lives.items():
        for frame in range(9):
            corners = random.integers(-10, [width + 10, height + 10], (5, 2))
            if frame in frames:
                cv2.fillPoly(truth[frame], [corners], number)
            if random.random() < 0.8:
                cv2.fillPoly(predicted[frame], [corners + random.integers(-4, 5, (5, 2))], number)
    predicted[random.random(predicted.shape) < 0.0005] = 2
    rows = compute_metrics([scored(predicted, truth)])["per_object"]
    assert len(rows) >= 3
    for row in rows:
        first = next(frame for frame in range(9) if (truth[frame] == row["object"]).any())
        theirs = Evaluator()
        theirs.objects_in_gt.add(row["object"])
        for frame in range(first + 1, 8):
            theirs.feed_frame(predicted[frame], truth[frame])
        j, f = (figures[row["object"]] / 100 for figures in theirs.conclude())
        assert (row["first_frame"], row["j"], row["f"]) == pytest.approx((first, j, f), abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["objects/dogs_jump", "davis/Annotations/480p/kite-surf"])
def test_real_masks_score_as_in_vos_benchmark(real_data, tmp_path, folder):
    paths = sorted((real_data / folder).glob("*.png"))
    truth = np.stack([np.asarray(Image.open(path)) for path in paths])
    sides = {"late": np.roll(truth, 2, 0), "still": truth[:1].repeat(len(truth), 0)}
    rows = compute_metrics([scored(sides["late"], truth)])["per_object"]
    for side, ours in (("late", rows), ("still", [row["repeat_first"] for row in rows])):
        (out := tmp_path / side / paths[0].parent.name).mkdir(parents=True)
        for path, ids in zip(paths, sides[side], strict=True):
            Image.fromarray(ids).save(out / path.name)
        _, j, f = VideoEvaluator(paths[0].parent.parent, out.parent)(out.name)
        theirs = [(j[number] / 100, f[number] / 100) for number in sorted(j)]
        np.testing.assert_allclose([(row["j"], row["f"]) for row in ours], theirs, atol=1e-6)


def test_void_counts_in_neither_score_and_the_figures_of_davis_stand_beside():
    truth = np.where(box(10, 10, 20, 20), 1, VOID * box(10, 30, 20, 20).astype(np.int16))
    metrics = compute_metrics([scored([box(10, 10, 20, 40)] * 3, [truth] * 3)])
    assert (metrics["j"], metrics["f"]) == (1, 1)
    plain = compute_metrics([scored([box(10, 10, 20, 40)] * 3, [truth.clip(0)] * 3)])
    assert metrics["void_as_background"] == {name: plain[name] for name in ("j", "f", "jf")}
    assert plain["j"] == 0.5
    assert "void_as_background" not in plain


def test_objects_count_the_same_with_their_recall_and_decay():
    def video(objects, j):
        values = np.broadcast_to(np.array(j, float)[:, None, None], (len(j), 3, 2))
        return VideoScores("v", dict.fromkeys(objects, 0), np.arange(len(j)), np.array(objects), values)

    metrics = compute_metrics([video([4] * 7, [1, 0.9, 0.8, 0.5, 0.4, 0.4, 0.2]), video([1, 2], [0, 0.3])])
    row = metrics["per_object"][0]
    # Of seven frames, the first quarter is frames 0 to 2, and the last is 5 and 6.
    assert (row["j"], row["j_recall"], row["j_decay"]) == pytest.approx((0.6, 3 / 7, 0.9 - 0.3))
    assert (metrics["objects"], metrics["jf"]) == pytest.approx((3, (0.6 + 0 + 0.3) / 3))


def test_what_cannot_be_scored_is_named():
    _, ids = squares(2)
    metrics = compute_metrics([scored(ids, ids, "short"), scored(ids, ids * 0, "empty")])
    assert (metrics["jf"], metrics["repeat_first"]["jf"], metrics["objects"]) == (None, None, 0)
    assert [(one["video"], one["object"]) for one in metrics["unscored"]] == [
        *(("short", 1), ("short", 7), ("empty", None))
    ]


class Held(list):
    def frames(self, numbers):
        return np.stack([self[number] for number in numbers])


def tracked_scores(network, frames, ids, annotated=None, name="video", **frame_range):
    masks = SimpleNamespace(frames=annotated or range(len(ids)), size=ids.shape[1:], only_first=False)
    masks.read = lambda frame: ids[frame].astype(np.int16)
    return score_frames(network, name, Held(frames), masks, nullcontext, **frame_range)


def test_each_object_is_given_once_and_frames_without_masks_are_tracked():
    network, (frames, ids) = ByColour(), squares(12, since={1: 0, 7: 3, 3: 10})
    metrics = compute_metrics([scores := tracked_scores(network, frames, ids, (0, 2, 4, 6, 8, 10))])
    assert network.prompted == [[1], [], [], [], [7], [], [], [], []]
    assert list(zip(scores.frames, scores.objects, strict=True)) == [(2, 1), (4, 1), (6, 1), (6, 7), (8, 1), (8, 7)]
    assert metrics["jf"] == 1
    # Two frames on, a square of 10 has moved by 4.
    assert metrics["per_object"][1]["repeat_first"]["j"] == pytest.approx((6 / 14 + 2 / 18) / 2)
    assert [one["object"] for one in metrics["unscored"]] == [3]


def test_a_frame_range_starts_from_its_own_first_masks_and_small_frames_are_scored_at_the_masks_size():
    frames, ids = squares(12)
    scores = tracked_scores(ByColour(60.0), frames[:, ::2, ::2], ids, first=5, stop=10)
    assert (scores.first_frames, sorted(set(scores.frames))) == ({1: 5, 7: 5}, [6, 7, 8])
    assert scores.jf > 0.95


def test_scores_pass_through_safetensors_with_pictures_of_only_the_worst():
    frames, ids = squares(9)
    lost = [np.where(np.arange(9)[:, None, None, None] > last, 110, frames).astype(np.uint8) for last in range(8)]
    videos = [tracked_scores(ByColour(), one, ids, name=f"é{last}") for last, one in enumerate(lost)][::-1]
    videos.append(tracked_scores(ByColour(), frames[:1], ids[:1]))
    back = MaskScorer("").from_tensors(load(save(MaskScorer("").to_tensors(videos))))
    assert json.dumps(compute_metrics(back)) == json.dumps(compute_metrics(videos))
    assert [video.name for video in back if video.pictures] == [f"é{last}" for last in range(PICTURED_VIDEOS)][::-1]
    assert back[-2].pictures == videos[-2].pictures
    assert list(back[-2].pictures) == [0, 1, 2, 5, 7]  # 1 is the first of the worst
