"""Training a forecaster, and all that is done with one."""

import base64
import csv
import io
import re

import numpy as np
import pytest
import torch
from drawn import gliding, waves
from PIL import Image
from small_models import Extrapolator

import reelwright as rw
from reelwright.engine import loop
from reelwright.media.writing import write_mp4

SHORT = {"task": "forecast", "context": 4, "horizon": 3}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """In the precision that this machine would choose."""
    folder = tmp_path_factory.mktemp("forecast")
    np.save(folder / "blobs.npy", gliding(60))
    return rw.train(folder / "blobs.npy", folder / "run", **SHORT, steps=40, batch_size=8)


@pytest.fixture(scope="module")
def tides(tmp_path_factory):
    folder = tmp_path_factory.mktemp("series")
    np.save(folder / "tides.npy", waves(600))
    return rw.train(folder / "tides.npy", folder / "run", context=8, horizon=4, steps=200)


def mse(one, other):
    return np.square(one / 255 - other / 255).mean()


def test_it_learns_and_eval_scores_what_predict_gives(model):
    videos = gliding(12, frames=7, seed=1)
    metrics, found = model.evaluate(videos).metrics, model.predict(videos[:, :4]).frames
    assert (found.shape, found.dtype) == ((12, 3, 32, 32, 1), np.uint8)
    assert metrics["repeat_last"]["mse"] == pytest.approx(mse(videos[:, 3:4], videos[:, 4:]), rel=1e-4)
    assert metrics["mse"] == pytest.approx(mse(found, videos[:, 4:]), rel=0.1)
    assert metrics["skill"] > 0.7


def test_eval_knows_the_split_of_the_run(model, cli, tmp_path):
    data = model.run.parent / "blobs.npy"
    held = cli("eval", model.run, data, "--split", "val", "--json", "--out", tmp_path / "each.csv").json
    assert (held["task"], held["videos"], held["trained_on"]) == ("forecast", 12, 0)
    assert held["metrics"]["frame_sse"] == pytest.approx(model.metrics["frame_sse"], rel=0.02)
    rows = list(csv.DictReader((tmp_path / "each.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert np.mean([float(row["psnr"]) for row in rows]) == pytest.approx(held["metrics"]["psnr"], rel=1e-4)
    everything = cli("eval", model.run, data, "--split", "all")
    assert "(48 trained on)" in everything.out
    assert "Repeat last" in everything.out
    assert "\nStep " in everything.out


def test_any_horizon_is_the_model_fed_its_own_frames(model):
    past, exact = gliding(1, seed=2)[0, :4] / np.float32(255), rw.load(model.run, precision="fp32")
    first, longer = exact.predict(past).frames, exact.predict(past, horizon=7).frames
    assert (len(longer), longer.dtype) == (7, np.float32)
    assert longer[:3] == pytest.approx(first, abs=1e-5)
    assert longer[3:6] == pytest.approx(exact.predict(np.concatenate([past, first])).frames, abs=1e-2)
    assert len(model.evaluate(gliding(2, frames=9), horizon=5).metrics["per_step"]["ssim"]) == 5


@pytest.mark.parametrize("size", [(19, 45), (150, 139)])
def test_any_frame_size_works(model, size):
    scored = model.evaluate(gliding(4, frames=7, size=size, seed=3))
    assert scored.metrics["skill"] > 0.5
    assert f"{size[1]}x{size[0]}" in scored.protocol


@pytest.mark.parametrize("axes", ["NTHWC", "NTCHW", "TNHW", "THW"])
def test_an_array_comes_back_with_its_dtype_and_axes(model, cli, tmp_path, axes):
    def arranged(videos):
        return np.einsum(f"NTHWC->{axes}", videos if "N" in axes else videos[:1])

    np.save(tmp_path / "x.npy", arranged(videos := gliding(5, seed=4)))
    result = cli("predict", model.run, tmp_path / "x.npy", "--out", tmp_path / "out", "--json")
    assert result.json["predictions"][0]["output"] == str(tmp_path / "out" / "x.npy")
    found = np.load(tmp_path / "out" / "x.npy")
    assert found.dtype == np.uint8
    assert found.astype(int) == pytest.approx(arranged(model.predict(videos).frames), abs=3)
    assert len(rw.open_video(tmp_path / "out" / "x.mp4")) == 3


def test_videos_give_every_format_and_a_bad_one_costs_no_other(model, cli, tmp_path):
    video = gliding(1, frames=9, size=(32, 48), seed=5)[0].repeat(3, -1)
    for name, count in (("a/v.mp4", 6), ("b/v.mp4", 5), ("short.mp4", 3)):
        write_mp4(tmp_path / name, video[:count], 10)
    inputs = [tmp_path / name for name in ("short.mp4", "a/v.mp4", "absent.mp4", "b/v.mp4")]
    result = cli(
        "predict", model.run, *inputs, "--out", out := tmp_path / "out", "--format", "mp4,gif,png,npy", "--json"
    )
    assert (result.status, [p["code"] for p in result.json["skipped"]]) == (1, ["too-short", "missing"])
    found = np.load(out / "v.npy")
    assert mse(found, video[6:]) < 0.5 * mse(video[5:6], video[6:])
    assert np.array_equal([Image.open(path) for path in sorted((out / "v").iterdir())], found)
    assert (Image.open(out / "v.gif").n_frames, rw.open_video(out / "v-2.mp4").fps) == (3, 10)


def test_an_input_is_never_overwritten(model, cli, tmp_path):
    np.save(tmp_path / "x.npy", videos := gliding(2))
    assert cli("predict", model.run, tmp_path / "x.npy", "--out", tmp_path).status == 2
    assert np.array_equal(np.load(tmp_path / "x.npy"), videos)


def test_only_earlier_forecasts_are_replaced(model, tmp_path):
    write_mp4(video := tmp_path / "v.mp4", gliding(1)[0].repeat(3, -1), 10)
    for horizon in (5, 2):
        model.predict(video, out=tmp_path / "out", format="mp4,png", horizon=horizon)
    assert len(list((tmp_path / "out" / "v").iterdir())) == len(rw.open_video(tmp_path / "out" / "v.mp4")) == 2
    for kind, name in (("mp4", "v.mp4"), ("png", "v/00000.png")):
        (own := tmp_path / "out" / name).write_text("my own")
        with pytest.raises(ValueError, match="not an earlier forecast"):
            model.predict(video, out=tmp_path / "out", format=kind)
        assert own.read_text() == "my own"


@pytest.mark.slow
def test_val_is_what_the_run_held_out_of_a_train_folder(tmp_path):
    for number, video in enumerate(gliding(7)):
        folder = tmp_path / "games" / ("Train" if number < 5 else "Test") / str(number)
        folder.mkdir(parents=True)
        for step, frame in enumerate(video):
            Image.fromarray(frame[..., 0]).save(folder / f"{step}.png")
    model = rw.train(tmp_path / "games", tmp_path / "run", **SHORT, steps=1, batch_size=2)
    held = model.evaluate(tmp_path / "games", split="val")
    assert (held.videos, held.trained_on) == (1, 0)
    assert held.metrics["repeat_last"]["mse"] == pytest.approx(model.metrics["repeat_last"]["mse"])


def test_val_includes_rows_that_name_no_split(tmp_path):
    videos = gliding(11)
    data = [{"video": video} for video in videos[1:]] + [{"video": videos[0], "split": "train"}]
    model = rw.train(data, tmp_path, **SHORT, steps=1, batch_size=2)
    held = model.evaluate(data, split="val")
    assert (held.videos, held.trained_on) == (2, 0)


@pytest.mark.slow
def test_a_batch_is_read_as_the_recording_of_training_was(tmp_path):
    series = np.random.default_rng(0).normal(size=(144, 20))
    for name, axes in (("guessed", None), ("given", "TF")):
        model = rw.train(series, tmp_path / name, **SHORT, axes=axes, steps=1)
        assert model.predict(series.reshape(6, 24, 20)).frames[5] == pytest.approx(
            model.predict(series).frames, abs=1e-5
        )


def test_a_network_built_for_other_data_is_refused(tmp_path):
    with pytest.raises(ValueError, match="built for 4 frames of pictures"):
        rw.train(gliding(5) / 2, tmp_path, model=rw.create_model("drift", context=4, horizon=3), **SHORT, steps=1)


def test_a_stream_gives_what_predict_does(model):
    video, stream = gliding(1, size=(24, 40), seed=6)[0], model.stream()
    forecasts = [stream.step(frame) for frame in video]
    assert [forecast.ready for forecast in forecasts] == [False] * 3 + [True] * 5
    assert np.array_equal(forecasts[-1].frames, model.predict(video).frames)
    with pytest.raises(ValueError, match="reset"):
        stream.step(video[0, :20])
    stream.reset()
    assert stream.step(video[0, :20, :, 0]).frames.shape == (3, 20, 40)


def test_the_report_holds_its_pictures_and_the_baseline(model):
    page = (model.run / "report.html").read_text(encoding="utf-8")
    pictures = {kind: base64.b64decode(data) for kind, data in re.findall(r'data:image/(gif|png);base64,([^"]+)', page)}
    assert Image.open(io.BytesIO(pictures["gif"])).n_frames == 4 + 3
    assert Image.open(io.BytesIO(pictures["png"])).width > 6 * 96
    assert f"repeat last: {model.metrics['repeat_last']['frame_sse']:.4g}" in page


@pytest.mark.slow
def test_a_series_keeps_its_units_and_precision(tides, cli, tmp_path):
    series = waves(40, seed=9)
    np.save(tmp_path / "x.npy", series[:36])
    assert cli("predict", tides.run, tmp_path / "x.npy", "--out", tmp_path / "out").status == 0
    found = np.load(tmp_path / "out" / "x.npy")
    assert (found.shape, found.dtype) == ((4, 3), np.float64)
    assert (np.abs(found - series[36:]).max(0) < 0.1 * np.array([1e-3, 50, 2])).all()
    stream = tides.stream()
    assert [stream.step(step) for step in series[:36]][-1].frames == pytest.approx(found)


def test_one_pixel_of_bytes_is_a_step_of_a_series_in_a_stream_too(tides):
    steps, stream = np.arange(24, dtype=np.uint8).reshape(8, 1, 1, 3), tides.stream()
    found = [stream.step(step) for step in steps][-1].frames
    assert np.array_equal(found, tides.predict(steps, axes="THWC").frames)
    with pytest.raises(ValueError, match="measurements"):
        tides.stream().step(np.zeros((2, 2, 3), np.uint8))


def test_one_recording_is_scored_on_its_last_part_alone(tides):
    held = tides.evaluate(tides.run.parent / "tides.npy", split="val")
    assert (held.trained_on, held.metrics["windows"], held.metrics["ssim"]) == (0, 28, None)
    assert held.metrics["mse"] == pytest.approx(tides.metrics["mse"], rel=1e-4)
    assert tides.evaluate(tides.run.parent / "tides.npy", split="all").trained_on == 1
    with pytest.raises(rw.ReelwrightError, match="measurements in 3 channels"):
        tides.predict(gliding(1)[0])


@pytest.mark.slow
def test_your_own_module_learns_through_its_own_output(tmp_path):
    ramps = np.random.default_rng(0).normal(size=(40, 1, 2)) * np.arange(8)[:, None]
    module = Extrapolator([0, 1])
    options = {"context": 2, "horizon": 3, "steps": 300, "lr": 0.05, "weight_decay": 0}
    rw.train(ramps, tmp_path, model=module, loss=torch.nn.functional.l1_loss, **options)
    assert module.weights.tolist() == pytest.approx([-1, 2], abs=0.02)
    again = rw.load(tmp_path, module=Extrapolator([0, 0]))
    assert again.predict(np.array([[0.0, 3], [1, 1]]), horizon=2).frames == pytest.approx(
        np.array([[2, -1], [3, -3]]), abs=0.1
    )


def test_a_module_of_the_wrong_shape_is_told_the_right_one(tmp_path):
    with pytest.raises(ValueError, match=r"\(16, frames, 1, 32, 32\)"):
        rw.train(gliding(5), tmp_path, model=torch.nn.Conv3d(4, 4, (1, 3, 3)), **SHORT, steps=1)


@pytest.mark.slow
def test_folds_score_every_video_once_with_weights_from_another_run(tides, tmp_path):
    data = np.stack([waves(30, seed) for seed in range(4, 10)])
    folded = rw.train(data, tmp_path, context=8, horizon=4, folds=6, steps=2, lr=1e-6, weights=tides.run)
    assert folded.metrics["windows"] == 5 * 5  # the first lies in the time that those weights were trained on
    assert folded.metrics["skill"] > 0.9


@pytest.mark.slow
def test_an_interrupted_run_ends_as_an_unbroken_one(tmp_path, monkeypatch):
    options = SHORT | {
        "steps": 4,
        "batch_size": 2,
        "checkpoint_steps": 2,
        "crop": 16,
        "flip": True,
        "precision": "fp32",
    }
    whole = rw.train(gliding(5), tmp_path / "whole", **options)

    def save_and_stop(*arguments, save=loop.save_checkpoint):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(loop, "save_checkpoint", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            rw.train(gliding(5), tmp_path / "broken", **options)
    resumed = rw.train(gliding(5), tmp_path / "broken", **options)
    torch.testing.assert_close(resumed.module.state_dict(), whole.module.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--task forecast --frames 8", 2, "--frames"),
        ("--task classify --horizon 2", 2, "--horizon"),
        ("--context 2 --model r3d-10", 2, "drift"),
        ("--context 2 --scheduled-sampling 0.2", 2, "convlstm"),
        ("--context 2 --crop 40", 1, "Lower --crop"),
        ("--context 6 --horizon 6", 1, "a window takes 12"),
        ("--axes NTHWC", 1, "--task forecast"),
    ],
)
def test_wrong_settings_name_the_remedy(model, cli, tmp_path, flags, status, words):
    result = cli("train", model.run.parent / "blobs.npy", "--out", tmp_path / "run", *flags.split())
    assert result.status == status
    assert words in " ".join(result.err.split())
