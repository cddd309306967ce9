"""From labels and frames to the steps that the network takes."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from drawn import write_video

from reelwright.config.data import PackSettings
from reelwright.data.annotations.recordings import AnnotatedRecording, Annotation
from reelwright.data.packs.recordings import PackedRecording
from reelwright.encoders.features.catalogue import EncoderSet, describe
from reelwright.encoders.features.steps import PLANES
from reelwright.media.streaming import TimedFrame
from reelwright.media.video_source import VideoFile
from reelwright.runtime.hardware import Hardware
from reelwright.tasks.events import features
from reelwright.tasks.events.calibration import scene_offsets
from reelwright.tasks.events.classes import EventClasses
from reelwright.tasks.events.export import RecordingModule, StepModule
from reelwright.tasks.events.extractor import StepExtractor
from reelwright.tasks.events.inference import StepScorer, member_probabilities
from reelwright.tasks.events.input_spec import StepSpec
from reelwright.tasks.events.network import EventHead, EventNetwork
from reelwright.tasks.events.steps import StepMaker
from reelwright.tasks.events.store import StepStore
from reelwright.tasks.events.stream import LiveFinder
from reelwright.tasks.events.targets import Stretch
from reelwright.tasks.events.tuning import Tuner, rules_from_labels
from reelwright.tasks.events.windows import Windows

CPU = Hardware("cpu", "fp32", 0)


def annotated(*events, seconds=100, unreviewed=(), fps=25):
    shape = {"length": round(seconds * fps), "size": (240, 320), "channels": 3, "fps": fps}
    recording = PackedRecording(name="v", pack=None, row=0, **shape)
    return AnnotatedRecording(
        recording, None, seconds, sorted(map(Annotation._make, events), key=lambda e: e.start), unreviewed
    )


def stretch_of(item, store=None, values=None):
    rows = store.append([values]) if store else range(item.seconds)
    return Stretch.of(item, (0, item.seconds), rows, 1.0, EventClasses(("a", "b", "p"), ("a", "b"), ("p",)))


def test_the_kinds_of_classes_follow_from_the_labels():
    events = [("sit", 0, 10.2), ("walk", 10, 30), ("talk", 5, 15), ("clap", 7, 7), ("sit", 30, 40)]
    assert EventClasses.of([annotated(*events).events]) == EventClasses(
        ("clap", "sit", "talk", "walk"), ("sit", "walk"), ("clap",)
    )
    assert EventClasses.of([annotated(*events[1:3]).events]).overlapping == ("talk", "walk")


@pytest.mark.parametrize(
    ("fps", "length", "step"),
    [
        (25, 3, 0.24),
        (29.97, 3, 0.3),
        (15, 3, 0.2),
        (25, 0.5, 0.24),
        (25, 0.3, 0.12),
        (25, 20, 0.96),
        (25, 90, 1.92),
        (1, 5, 1),
    ],
)
def test_the_step_suits_the_briefest_class_and_takes_even_frames(fps, length, step):
    item = annotated(("a", 0, length), ("b", 100, 400), seconds=400, fps=fps)
    assert StepSpec.choose([item], EventClasses.of([item.events]), PackSettings()).seconds == pytest.approx(step)


def test_targets_worked_out_by_hand():
    found = stretch_of(annotated(("a", 0.5, 2.25), ("b", 2.25, 3), ("p", 3.25, 3.25), seconds=6, unreviewed=[(5, 6)]))
    assert found.targets.T.tolist() == [[0.5, 1, 0.25, 0, 0, 0], [0, 0, 0.75, 0, 0, 0], [0, 0, 0.75, 1, 0.25, 0]]
    assert found.known.tolist() == [True] * 5 + [False]


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        (3, [[0, 0, 0, 0, 0, 2, 4], [0, 0, 2, 4, 6, 8, 10]]),
        (9, [[4, 6, 8, 10, 12, 14, 16], [22, 24, 24, 24, 24, 24, 24]]),
    ],
)
def test_a_step_ends_with_its_own_frames(frames, expected):
    maker = StepMaker("v", StepSpec(fps=10, frames=frames, size=(32, 32), pack=PackSettings()), PackSettings(), 20)
    given = (TimedFrame.of(number / 20, np.full((32, 32, 3), number, np.uint8)) for number in range(25))
    steps = [*(step for frame in given for step in maker.add(frame)), *maker.finish()]
    assert [step[:7, 0, 0].tolist() for step in steps[:2]] == expected
    assert len(steps) == -(-12.5 // frames)


def test_a_long_step_of_a_slow_video_shows_the_frame_that_is_in_view():
    maker = StepMaker("v", StepSpec(fps=12, frames=24, size=(32, 32), pack=PackSettings()), PackSettings(), 0.5)
    given = (TimedFrame.of(2 * number, np.full((32, 32, 3), number, np.uint8)) for number in range(4))
    steps = [*(step for frame in given for step in maker.add(frame)), *maker.finish()]
    assert len({step[6, 0, 0] for step in steps}) >= 3
    assert steps[-1][6, 0, 0] == 3


def test_features_are_computed_once_and_a_lost_piece_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("REELWRIGHT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(features, "PIECE_STEPS", 4)
    write_video(tmp_path / "a.mp4", frames=30, rate=10)
    (tmp_path / "copy.mp4").write_bytes((tmp_path / "a.mp4").read_bytes())
    extractor = StepExtractor(EncoderSet(describe(["kinematics"])), CPU)
    cached = features.CachedExtractor(extractor, StepSpec(fps=10, frames=3, size=(32, 32), pack=PackSettings()), "data")
    computed = []
    encode = extractor.encode_batch
    monkeypatch.setattr(
        extractor, "encode_batch", lambda steps, names: computed.append(len(steps)) or encode(steps, names)
    )

    def read(name, **framing):
        computed.clear()
        video = features.VideoFeatures(cached, VideoFile(str(tmp_path / name)), PackSettings(**framing))
        return torch.cat(list(video.pieces())), round(video.seconds, 3), sum(computed)

    first, *counts = read("a.mp4")
    assert counts == [3, 10]
    again, *counts = read("copy.mp4")
    assert (torch.equal(first, again), counts) == (True, [3, 0])
    max(tmp_path.glob("cache/features/*/*/*.safetensors"), key=lambda file: file.stat().st_size).unlink()
    again, *counts = read("a.mp4")
    assert (torch.equal(first, again), counts) == (True, [3, 4])
    assert read("a.mp4", region=(0, 0, 16, 16))[2] == 10


def test_an_image_network_sees_the_same_even_steps_in_a_file_live_and_in_an_export():
    torch.manual_seed(0)
    classes, spec = EventClasses(("a",), ("a",)), StepSpec(fps=10, frames=3, size=(32, 32), pack=PackSettings())
    temporal = {"members": 1, "stages": 1, "layers": 1, "channels": 4, "lookahead": 1}
    network = EventNetwork(EncoderSet(describe(["resnet18"])), None, classes, temporal).eval().requires_grad_(False)
    planes = torch.randint(256, (11, PLANES, 32, 32), dtype=torch.uint8)
    found = StepExtractor(network.encoders, CPU).encode(iter(planes.numpy()), ["colours", "resnet18"])
    assert [len(values.unique(dim=0)) for values in found.values()] == [11, 6]
    assert torch.equal(found["resnet18"][1::2], found["resnet18"][:-1:2])
    whole = torch.cat(list(found.values()), 1).float()
    torch.testing.assert_close(network.encode(planes[None])[0], whole, atol=1e-3, rtol=2e-3)

    live = []
    finder = SimpleNamespace(add=lambda features: live.append(features) or [])
    model = SimpleNamespace(
        module=network, hardware=CPU, finder=lambda *_, **__: finder, explaining_failures=nullcontext
    )
    LiveFinder(model, "v").add(planes.numpy())
    torch.testing.assert_close(torch.cat(live).float(), whole, atol=1e-3, rtol=2e-3)

    frames = torch.randint(256, (2, 5, 3, 32, 32, 3), dtype=torch.uint8)
    step = StepModule(recording := RecordingModule(network, spec))
    state, answers = torch.zeros(2, step.state_size), []
    for one in frames.split(1, 1):
        answer, state = step(one, state)
        answers.append(answer)
    torch.testing.assert_close(torch.stack(answers[1:], 1), recording(frames)[:, :-1])


@pytest.mark.parametrize("lookahead", [None, 2])
def test_scoring_in_pieces_equals_scoring_at_once_and_sees_no_further_than_stated(lookahead):
    torch.manual_seed(0)
    temporal = {"members": 2, "stages": 2, "layers": 3, "channels": 8, "lookahead": lookahead}
    head, values = EventHead(5, EventClasses(("a", "b"), ("a", "b")), temporal).eval(), torch.randn(90, 5)
    whole = member_probabilities(head, CPU, [values])
    scorer = StepScorer(head, CPU, hop=1)
    assert np.concatenate([*map(scorer.add, values.split(7)), scorer.finish()], 1) == pytest.approx(whole, abs=1e-5)
    values[60] += 50
    changed = np.flatnonzero((member_probabilities(head, CPU, [values]) != whole).any((0, 2)))
    past, future = head.temporal.context
    assert 60 - future <= changed[0] <= 60 - (lookahead or 14)
    assert changed[-1] <= 60 + past


def test_no_member_learns_from_its_own_part_or_from_unreviewed_time():
    store = StepStore()
    item = annotated(("a", 10, 20), ("b", 300, 310), seconds=400, unreviewed=[(100, 150)])
    windows = Windows(store, [stretch_of(item, store, torch.arange(400.0)[:, None])], 1.0, 4, 0, True, seed=0)
    (steps, _), targets = windows.batch(0, range(200), torch.zeros(1, 1))
    learnt = [set(steps[..., 0][targets[..., 3 + member] > 0].int().tolist()) for member in range(4)]
    assert set.union(*learnt) == {*range(100), *range(150, 400)}
    assert learnt[2] == learnt[3] == set.union(*learnt)
    for member, own in enumerate(learnt[:2]):
        assert (
            set.union(*learnt) - own
            >= set(np.flatnonzero(windows.holders[0] == member)) - set(range(100, 150))
            != set()
        )
    assert torch.equal(targets[..., 0] > 0, (steps[..., 0] >= 10) & (steps[..., 0] < 20))


def test_a_rare_class_is_in_many_windows():
    store = StepStore()
    stretch = stretch_of(annotated(("a", 500, 502), seconds=100_000), store, torch.zeros(100_000, 1))
    _, targets = Windows(store, [stretch], 1.0, 4, 0, False, seed=0).batch(0, range(200), torch.zeros(1, 1))
    assert 40 < (targets[..., 0].sum(1) > 0).sum() < 80


def test_the_offset_of_a_scene_holds_nothing_of_what_happens_in_it():
    store, stretches = StepStore(), []
    for scene, end in enumerate([90, 10, 10, 90]):
        values = torch.stack([(torch.arange(100) < end).float(), torch.full((100,), float(scene // 2))], 1)
        stretches.append(stretch_of(annotated(("a", 0, end)), store, values))
    expected = [[0, -0.5], [0, -0.5], [0, 0.5], [0, 0.5]]
    assert scene_offsets(store, stretches).numpy() == pytest.approx(np.array(expected), abs=0.01)


@pytest.mark.parametrize(
    ("inside", "outside", "thresholds"), [(0.3, 0.02, (0.1, 0.2)), (0.97, 0.7, (0.8, 0.9)), (0.9, 0.1, (0.5,))]
)
def test_a_threshold_is_learnt_where_it_helps(inside, outside, thresholds):
    item = annotated(*(("a", start, start + 8) for start in range(10, 200, 30)), seconds=200)
    classes = EventClasses(("a",), ())
    stretch = Stretch.of(item, (0, 200), range(200), 1.0, classes)
    answers = np.where(stretch.targets > 0, inside, outside)[None]
    (rule,) = Tuner([(stretch, answers)], 1.0, 1.0).tune(rules_from_labels([item.events], classes, 1.0, None)).rules
    assert rule.threshold in thresholds
    assert rule.min_seconds == 2
