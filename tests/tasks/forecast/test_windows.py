"""What a forecaster is given: recordings, their splits, and windows."""

import gzip
import hashlib
import itertools
import pickle
from contextlib import suppress

import numpy as np
import pytest
from configs import forecast_data, train_config
from drawn import gliding, numbers_of, waves, write_video
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import reelwright as rw
from reelwright.data.packs.recordings import ArrayRecording, FrameRange
from reelwright.data.sources import mnist
from reelwright.data.splits.recordings import split_by_time
from reelwright.media.writing import write_mp4
from reelwright.tasks.forecast.data import measure_units
from reelwright.tasks.forecast.windows import Windows


def all_of(data):
    return list(map(FrameRange.whole, dict.fromkeys(s.recording for side in data.folds[0] for s in side)))


def drawn(data, count, exhaustive=False):
    """Training windows (N, T, H, W, C), in the data's units."""
    windows = Windows(all_of(data), data.spec, data.augmentation)
    windows.preload()
    return data.spec.units.denormalise(windows.batch(next(windows.training_windows(count, exhaustive, 0))))


def counters(lengths):
    """Each value tells its video and its step."""
    return [np.arange(length, dtype=np.float32)[:, None] + 100 * video for video, length in enumerate(lengths)]


@given(st.lists(st.integers(1, 30), min_size=2, max_size=5), st.integers(1, 3), st.integers(1, 3), st.integers(1, 3))
def test_an_epoch_holds_every_window_once_and_none_crosses_an_end(lengths, context, horizon, stride):
    span, lengths = (context + horizon - 1) * stride + 1, [20, 21, *lengths]
    expected = [
        tuple(range(100 * video + start, 100 * video + start + span, stride))
        for video, length in enumerate(lengths)
        for start in range(length - span + 1)
    ]
    data = forecast_data(counters(lengths), context=context, horizon=horizon, stride=stride)
    assert sorted(map(tuple, drawn(data, len(expected), True)[:, :, 0, 0, 0].round())) == expected
    assert set(map(tuple, drawn(data, 40)[:, :, 0, 0, 0].round())) <= set(expected)
    assert sum(problem.code == "too-short" for problem in data.findings) == sum(length < span for length in lengths)


@pytest.mark.parametrize("exhaustive", [False, True])
def test_a_batch_depends_on_its_number_alone(exhaustive):
    data = forecast_data(counters([9, 12]), context=2, horizon=2)
    windows = Windows(all_of(data), data.spec)
    from_the_start = list(itertools.islice(windows.training_windows(4, exhaustive, 0), 9))
    assert next(windows.training_windows(4, exhaustive, 8)) == from_the_start[8] != from_the_start[7]


@given(st.integers(1, 400), st.integers(2, 20), st.sampled_from([None, 2, 3, 5]), st.sets(st.integers(1, 399)))
def test_a_split_by_time_keeps_a_gap(length, window, folds, holes):
    holes = tuple(sorted(holes))
    item = ArrayRecording(name="x", length=length, size=(1, 1), channels=1, holes=holes, footage=None)
    division = None
    with suppress(rw.ReelwrightError):
        division = split_by_time(item, window, window // 2, folds)
    assert division or length < 10 * window or holes
    for train, (val,) in division.folds if division else ():
        for _, first, stop in (*train, val):
            assert any(all(not at < hole < at + window for hole in holes) for at in range(first, stop - window + 1))
        assert all(s.stop + window // 2 <= val.first for s in train)
        assert folds or (train[0].first, val.stop) == (0, length)


def test_preloaded_frames_are_not_sent_to_a_spawned_worker(tmp_path):
    write_mp4(tmp_path / "video.mp4", np.random.default_rng(0).integers(0, 256, (40, 32, 32, 3), np.uint8), 10)
    data = forecast_data(tmp_path / "video.mp4", context=2, horizon=2)
    windows = Windows(all_of(data), data.spec)
    windows.preload()
    sent = pickle.dumps(windows)
    assert len(sent) < 40 * 32 * 32 * 3
    chosen = windows.scoring_windows()[:2]
    assert pickle.loads(sent).batch(chosen).equal(windows.batch(chosen))


def test_units_come_from_the_training_times_alone():
    series = waves(500)
    series[400:] += 1000
    data = forecast_data(series, context=4, horizon=4)
    ((_, first, stop),), _ = data.folds[0]
    units = measure_units("", data.spec, data.folds[0].train, train_config(task="forecast"), False).units
    assert (first, stop) == (0, 390)
    assert units.mean == pytest.approx(series[:390].mean(0), rel=1e-12)
    assert units.deviation == pytest.approx(series[:390].std(0), rel=1e-6)


def test_groups_and_copies_stay_on_one_side():
    videos, groups = gliding(20), np.arange(20) // 2
    videos[19] = videos[0]
    for train, val in forecast_data({"video": videos, "group": groups}, folds=3).folds:
        for trait in ("group", "digest"):
            assert not {getattr(s.recording, trait) for s in train} & {getattr(s.recording, trait) for s in val}


@pytest.mark.parametrize(
    ("shape", "dtype", "axes"),
    [
        ((50,), "f8", "T"),
        ((50, 7), "f4", "TF"),
        ((6, 30, 2), "f4", "NTF"),
        ((30, 16, 16), "f4", "THW"),
        ((30, 16, 16, 6), "f2", "THWC"),
        ((30, 16, 16, 12), "f4", "THWC"),
        ((30, 32, 64, 20), "f4", "THWC"),
        ((30, 12, 12), "f4", "THW"),
        ((30, 3, 16, 16), "u1", "TCHW"),
        ((4, 20, 16, 16), "u2", "NTHW"),
        ((4, 20, 16, 16, 7), "f4", "NTHWC"),
        ((4, 20, 2, 16, 16), "f4", "NTCHW"),
        ((4, 20, 1, 1, 9), "f4", "NTHWC"),
    ],
)
def test_axes_are_told_and_said(shape, dtype, axes, capsys):
    data = forecast_data(np.random.default_rng(0).uniform(0, 200, shape).astype(dtype), context=2, horizon=1)
    assert all_of(data)[0].recording.footage.extent[0] == shape[axes.index("T")]
    assert f"as {axes}:" in " ".join(capsys.readouterr().err.split()) or "N" in axes


def test_time_first_is_told_from_the_frames(tmp_path):
    np.save(tmp_path / "a.npy", (videos := gliding(9, 20))[..., 0].swapaxes(0, 1))
    items = sorted((s.recording for s in all_of(forecast_data(tmp_path / "a.npy"))), key=lambda item: item.name)
    assert np.array_equal([item.read(np.arange(20)) for item in items], videos)


def test_an_ensemble_is_not_taken_for_time():
    members = gliding(1, 20) + np.random.default_rng(0).normal(size=(6, 20, 32, 32, 1))
    with pytest.raises(rw.ReelwrightError, match="--axes TNHWC if it is time, and otherwise --axes NTHWC"):
        forecast_data(members)
    assert {range_index.recording.length for range_index in all_of(forecast_data(members, axes="NTHWC"))} == {20}


def test_targets_are_the_exact_pixels_of_games_in_their_layout(tmp_path):
    games = np.random.default_rng(0).integers(0, 256, (4, 6, 21, 15, 3), np.uint8)
    for (game, step), _ in np.ndenumerate(games[:, :, 0, 0, 0]):
        (folder := tmp_path / ("Train" if game else "Test") / f"{game:04}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(games[game, step]).save(folder / f"{step:05}.png")
    found = drawn(forecast_data(tmp_path, context=3, horizon=3), 3, True).round().astype(np.uint8)
    assert sorted(one.tobytes() for one in found) == sorted(one.tobytes() for one in games[1:])


@pytest.mark.parametrize("layout", ["{c}/v_{c}_g0{g}_c0{n}.mp4", "{c}/v_{c}_0{g}/v_{c}_0{g}_0{n}.mp4"])
def test_the_groups_of_ucf101_and_ucf11_stay_whole(tmp_path, layout):
    for seed, (c, g, n) in enumerate(itertools.product(("biking", "diving"), (1, 2, 3), (1, 2))):
        noise = np.random.default_rng(seed).integers(0, 256, (6, 16, 16, 3), np.uint8)
        write_mp4(tmp_path / layout.format(c=c, g=g, n=n), noise, 10)
    train, val = forecast_data(tmp_path, context=2, horizon=2).folds[0]
    assert len({s.recording.group for s in train + val}) == 6
    assert not {s.recording.group for s in train} & {s.recording.group for s in val}


def test_a_rate_picks_frames_by_time_and_never_repeats_one(tmp_path):
    write_video(tmp_path / "a.mp4", frames=60)
    rate = rw.open_video(tmp_path / "a.mp4").fps
    frames = drawn(
        forecast_data(
            tmp_path / "a.mp4",
            context=2,
            horizon=2,
            fps=rate / 3,
            grey=False,
            crop=rw.open_video(tmp_path / "a.mp4").size,
        ),
        51,
        True,
    )
    assert sorted(numbers_of(window.astype(np.uint8)) for window in frames) == [
        [n, n + 3, n + 6, n + 9] for n in range(51)
    ]
    with pytest.raises(rw.ReelwrightError, match="lower --fps"):
        forecast_data(tmp_path / "a.mp4", fps=rate * 2)


def test_the_motion_filter_draws_a_still_crop_again():
    videos = np.zeros((2, 4, 64, 64, 1), np.uint8)
    videos[:, ::2, 50:58, 50:58] = [[[[[255]]]], [[[[254]]]]]
    moving = [
        drawn(forecast_data(videos, context=2, crop=24, motion=motion), 100).any((1, 2, 3, 4)).mean()
        for motion in (None, 0)
    ]
    assert moving[0] == 1
    assert moving[1] < 0.3


def test_one_crop_and_one_distortion_hold_for_a_whole_window():
    still = np.random.default_rng(0).integers(80, 170, (2, 1, 24, 24, 3), np.uint8).repeat(6, 1)
    found = drawn(forecast_data(still, context=3, crop=16, flip=True, jitter=0.2), 30)
    assert found.shape == (30, 6, 16, 16, 3)
    assert (found == found[:, :1]).all()
    assert np.ptp(found.mean((1, 2, 3, 4))) > 50


def test_grey_videos_get_one_channel_and_size_scales_them():
    assert drawn(forecast_data(gliding(3).repeat(3, -1), size=(16, 24)), 1).shape == (1, 8, 16, 24, 1)
    assert forecast_data(gliding(3, channels=3)).spec.channels == 3
    assert forecast_data(gliding(3, channels=3), grey=True).spec.channels == 1


def test_every_fault_is_named_before_training(tmp_path, cli):
    fields = np.random.default_rng(0).random((4, 12, 8, 8, 2))
    fields[1, 5, 2, 2, 1], fields[3, 0] = -np.inf, np.inf
    np.save(path := tmp_path / "fields.npy", fields)
    checked = cli("check", path, "--task", "forecast", "--json")
    assert (checked.status, checked.json["task"]) == (1, "forecast")
    assert [(p["path"][-2:], p["code"]) for p in checked.json["problems"]] == [
        ("#1", "not-finite"),
        ("#3", "not-finite"),
    ]
    with pytest.raises(rw.ReelwrightError, match=r"(?s)step 5 in channel 1.*#3.*--skip-bad"):
        forecast_data(path)
    assert len(all_of(forecast_data(path, skip_bad=True))) == 2


def test_a_lossy_pack_is_refused_and_a_lossless_one_is_used(shapes, tmp_path):
    with pytest.raises(rw.ReelwrightError, match="--lossless"):
        forecast_data(rw.pack(shapes, tmp_path / "lossy", limit=4))
    assert len(all_of(forecast_data(rw.pack(shapes, tmp_path / "exact", limit=4, task="forecast")))) == 4


def test_show_draws_windows(tmp_path):
    target = rw.show(gliding(5), tmp_path / "a.gif", context=3, horizon=2)
    assert Image.open(target).n_frames == 5


def idx(values):
    return b"\0\0\x08" + bytes([values.ndim]) + b"".join(n.to_bytes(4) for n in values.shape) + values.tobytes()


@pytest.fixture
def digits(tmp_path):
    """Each digit is a full square, of a shade that tells its set."""
    (folder := tmp_path / "digits").mkdir()
    for part, shades in (("train", (100, 110, 120)), ("t10k", (200, 210))):
        images = np.array(shades, np.uint8)[:, None, None] * np.ones((28, 28), np.uint8)
        (folder / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
        (folder / f"{part}-labels-idx1-ubyte").write_bytes(idx(np.arange(len(shades), dtype=np.uint8)))
    return folder


def test_a_digit_moves_and_bounces_by_the_standard_rule():
    # 0.85, 0.95, then 1.05 is held at 1, and 0.9, 0.8; times 36, rounded down.
    assert mnist.bounce(0.75, 0.1, 5) == [30, 34, 36, 32, 28]
    assert mnist.bounce(0.05, -0.08, 3) == [0, 2, 5]


def test_moving_mnist_is_endless_and_validates_on_fixed_test_digits(digits):
    data = forecast_data(f"moving-mnist:{digits}", horizon=15, limit=6)
    train, val = (Windows(side, data.spec, data.augmentation) for side in data.folds[0])
    batches = [train.batch(job) * 255 for job in itertools.islice(train.training_windows(8, False, 0), 3)]
    assert batches[0].shape == (8, 25, 1, 64, 64)
    assert len({window.numpy().tobytes() for batch in batches for window in batch}) == 24
    assert set(batches[0].round().unique().tolist()) == {0, 100, 110, 120}
    held = val.batch(val.scoring_windows()) * 255
    assert set(held.round().unique().tolist()) <= {0, 200, 210}
    assert (held == val.batch(val.scoring_windows()) * 255).all()
    assert ((held > 0).sum((2, 3, 4)) >= 28 * 28).all()


def test_still_digits_are_clips_of_one_frame_with_labels(digits):
    data = rw.open_dataset(f"mnist:{digits}")
    assert [(e.labels, e.split) for e in data][2:4] == [(("2",), "train"), (("0",), "test")]
    assert (data[4].video.frames([0]) == 210).all()
    assert len(data[4].video) == 1


def test_a_download_is_checked_and_a_bad_one_is_not_kept(digits, served, monkeypatch, tmp_path):
    folder, address = served
    monkeypatch.setenv("REELWRIGHT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(mnist, "MIRROR", address)
    with pytest.raises(rw.ReelwrightError, match="moving-mnist:DIR"):
        rw.open_dataset("moving-mnist")
    for file in digits.glob("*.gz"):
        (folder / file.name).write_bytes(file.read_bytes())
    with pytest.raises(rw.ReelwrightError, match="checksum"):
        rw.open_dataset("moving-mnist")
    assert not list((tmp_path / "cache" / "mnist").iterdir())
    for file in digits.glob("*.gz"):
        monkeypatch.setitem(mnist.CHECKSUMS, file.stem, hashlib.sha256(gzip.decompress(file.read_bytes())).hexdigest())
    assert rw.open_dataset("moving-mnist")[0].video.frames([0, 19]).shape == (2, 64, 64, 3)


@given(st.data())
def test_a_cut_or_changed_header_is_refused(tmp_path_factory, data):
    content = bytearray(idx(np.zeros((2, 28, 28), np.uint8)))
    if data.draw(st.booleans()):
        content = content[: data.draw(st.integers(0, len(content) - 1))]
    else:
        content[data.draw(st.integers(0, 15))] ^= data.draw(st.integers(1, 255))
    ((folder := tmp_path_factory.mktemp("idx")) / "train-images-idx3-ubyte").write_bytes(content)
    with pytest.raises(rw.ReelwrightError, match=r"train-images-idx3-ubyte: .* Fetch"):
        rw.open_dataset(f"moving-mnist:{folder}")
