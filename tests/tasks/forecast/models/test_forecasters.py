"""The forecasting networks and their parts."""

import gzip
import hashlib
import json
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch
from drawn import gliding, waves
from paths import ROOT
from scipy import ndimage

import reelwright as rw
from reelwright.data.sources.mnist import CHECKSUMS
from reelwright.engine.muon import Muon, orthogonalise
from reelwright.tasks.forecast.models.base import Shape
from reelwright.tasks.forecast.models.catalogue import FORECASTERS
from reelwright.tasks.forecast.models.convlstm import ConvLSTMCell
from reelwright.tasks.forecast.models.drift import Drift
from reelwright.tasks.forecast.models.layered import Layered
from reelwright.tasks.forecast.models.simvp import SimVP
from reelwright.tasks.forecast.models.splatting import patchify, splat, upsample_2x
from reelwright.tasks.forecast.models.tracking import track_cells

LEARNING = {
    "layered": {"steps": 60},
    "drift": {"steps": 40},
    "conv-baseline": {"steps": 1200},
    "convlstm": {"steps": 300},
    "simvp": {"steps": 150, "batch_size": 4},
}


def test_simvp_has_its_published_size():
    assert next(m["parameters"] for m in rw.list_models() if m["name"] == "simvp") == pytest.approx(46.8e6, abs=0.05e6)


@pytest.mark.parametrize("name", [name for name in FORECASTERS if name != "simvp"])
@pytest.mark.parametrize(("context", "size"), [(1, (1, 1)), (12, (13, 22))])
def test_every_weight_gets_a_finite_gradient_at_any_size(name, context, size):
    network = rw.create_model(name, context=context, horizon=2, channels=2)
    future = network(torch.rand(2, context, 2, *size))
    future.square().sum().backward()
    assert future.shape == (2, 2, 2, *size)
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize(
    ("kind", "heavy_tails", "gain", "shift"),
    [(kind, (), *change) for kind in (Drift, Layered) for change in ((1, 0), (1e4, 0), (1, 1e3))]
    + [(Layered, (True,), 1e4, 0)],
)
def test_a_storm_after_calm_weather_gives_a_forecast_of_its_own_size(kind, heavy_tails, gain, shift):
    torch.manual_seed(0)
    network = kind(Shape(4, 2, pictures=False, heavy_tails=heavy_tails))
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    for _ in range(40 if kind is Drift else 10):  # the statistics of calm weather
        network(1e-3 * torch.randn(2, 4, 1, 16, 32))
    storm = gain * torch.randn(2, 4, 1, 16, 32)
    assert (network.eval()(storm + shift) - shift).abs().max() < 4 * (storm.abs().max() + 4)
    assert network(storm * torch.inf).isnan().all()


@pytest.mark.parametrize("size", [(64, 64), (144, 160)])
def test_two_textures_are_followed_each_at_its_own_velocity(size):
    texture = ndimage.gaussian_filter(np.random.default_rng(0).random(size), 2, mode="wrap")
    texture, velocities = (texture - texture.min()) / np.ptp(texture), np.array([[0.4, 3.3], [-0.5, -1.25]])
    moved = [[ndimage.shift(texture, step * v, mode="grid-wrap") for step in range(4)] for v in velocities]
    half = size[0] // 2
    frames = torch.tensor(np.concatenate([np.array(moved[0])[:, :half], np.array(moved[1])[:, half:]], 1))[None].float()
    steps = track_cells(frames, torch.ones(1, 1, *size)).steps[0, ..., 5:-5]
    for part, velocity in zip(
        (steps[:, :, 2 : half // 4 - 3], steps[:, :, half // 4 + 3 : -2]), velocities, strict=True
    ):
        assert (part.movedim(1, -1) - torch.tensor(velocity[::-1].copy())).abs().mean() < 0.1


def test_a_splat_is_a_bilinear_shift():
    frame = torch.rand(1, 2, 8, 12)
    corners = torch.tensor([[x, y] for y in (0, 4) for x in (0, 4, 8)]) + torch.tensor([2.25, -1.5])
    found = splat(patchify(frame, 4), corners[None, :, None], torch.ones(1, 6, 1), (8, 12))
    assert found[0, 0].numpy() == pytest.approx(
        ndimage.shift(frame[0], (0, -1.5, 2.25), order=1, mode="grid-constant"), abs=1e-6
    )
    torch.testing.assert_close(
        upsample_2x(frame), torch.nn.functional.interpolate(frame, scale_factor=2, mode="bilinear")
    )


def test_on_one_pixel_a_convlstm_cell_is_an_lstm_cell():
    ours, theirs = ConvLSTMCell(3), torch.nn.LSTMCell(3, 3)
    order = torch.arange(12).view(4, 3)[[0, 1, 3, 2]].flatten()
    weights = {"weight_ih": ours.given.weight[..., 1, 1], "weight_hh": ours.hidden.weight[..., 1, 1]}
    weights |= {"bias_ih": ours.given.bias, "bias_hh": torch.zeros(12)}
    theirs.load_state_dict({name: value[order] for name, value in weights.items()})
    given, *state = torch.randn(3, 2, 3, 1, 1)
    expected = theirs(given.flatten(1), tuple(part.flatten(1) for part in state))
    torch.testing.assert_close([part.flatten(1) for part in ours(given, state)], list(expected))


def test_with_teacher_forcing_a_convlstm_sees_only_earlier_true_frames():
    network, past = rw.create_model("convlstm", context=2, horizon=3).eval(), torch.rand(1, 2, 1, 8, 8)
    future, other = torch.rand(2, 1, 3, 1, 8, 8)
    other[:, 0] = future[:, 0]
    first, second = (network(past, frames, torch.tensor(1.0))[0] for frames in (future, other))
    assert list(map(torch.equal, first, second)) == [True, True, False]
    assert torch.equal(network(past, future, torch.tensor(0.0)), network(past))


def test_muon_steps_as_pytorchs_does():
    torch.manual_seed(0)
    assert torch.linalg.svdvals(orthogonalise(torch.randn(2, 30, 10))).numpy() == pytest.approx(0.95, abs=0.3)
    ours, theirs = (torch.nn.Parameter(torch.zeros(24, 8)) for _ in range(2))
    optimisers = (
        Muon([{"params": [ours], "weight_decay": 0}], {ours}, 0.01, 0.9, 1e-8, False),
        torch.optim.Muon([theirs], 0.03, 0, 0.9),
    )
    for gradient in torch.randn(3, 24, 8):
        for weight, optimiser in zip((ours, theirs), optimisers, strict=True):
            weight.grad = gradient.clone()
            optimiser.step()
    assert (ours - theirs).norm() < 0.05 * theirs.norm()


@pytest.mark.slow
@pytest.mark.parametrize("name", LEARNING)
def test_each_learns_motion_and_exports(name, tmp_path, monkeypatch):
    # At its published size, SimVP spends minutes on updating weights that these small frames do not need.
    narrow = partial(SimVP, width=32, inner=128, blocks=4)
    monkeypatch.setitem(FORECASTERS, "simvp", replace(FORECASTERS["simvp"], build=narrow))
    videos = gliding(400, frames=6, size=(18, 22))
    model = rw.train(videos, tmp_path / "run", model=name, context=3, horizon=3, **LEARNING[name])
    assert model.metrics["skill"] > 0.5
    horizon = 3 if name in ("layered", "drift") else 4  # 4 takes a second pass, which doubles a large graph's export
    session = onnxruntime.InferenceSession(model.export(tmp_path / "m.onnx", horizon=horizon))
    expected = rw.load(model.run, precision="fp32").predict(videos[:5, :3], horizon=horizon).frames
    assert np.abs(session.run(None, {"frames": videos[:5, :3]})[0].astype(int) - expected).mean() < 0.05
    assert json.loads(session.get_modelmeta().custom_metadata_map["size"]) == [18, 22]


@pytest.mark.slow
def test_fields_are_learnt_in_their_units_and_export_as_a_step_at_another_size(tmp_path):
    def fields(size, seed):
        return (gliding(40, frames=6, size=size, channels=5, seed=seed) * [1, 0.01, 5, -1, 1] + 300).astype(np.float32)

    model = rw.train(
        fields((32, 32), 0), tmp_path / "run", context=3, horizon=2, steps=60, loss="mse=1,ssim=0.1,gdl=0.1"
    )
    assert (np.divide(model.metrics["per_channel_mse"], model.metrics["repeat_last"]["per_channel_mse"]) < 0.5).all()
    session = onnxruntime.InferenceSession(model.export(tmp_path / "m.onnx", stateful=True, size=(130, 140)))
    video, state = fields((130, 140), 1)[0], np.zeros((1, session.get_inputs()[1].shape[1]), np.float32)
    for frame in video:
        future, state = session.run(None, {"frames": frame[None, None], "state": state})
    assert np.abs(future[0] - model.predict(video).frames).mean() < 0.01


@pytest.mark.slow
def test_a_series_exports(tmp_path):
    series = waves(300)[:, :2].astype(np.float32)
    model = rw.train(series, tmp_path / "run", context=8, horizon=2, steps=100, workers=2)
    session = onnxruntime.InferenceSession(model.export(tmp_path / "m.onnx"))
    found = session.run(None, {"frames": series[None, -8:, None, None]})[0][0, :, 0, 0]
    assert found == pytest.approx(model.predict(series).frames, rel=1e-3, abs=1e-6)


@pytest.mark.slow
def test_the_default_learns_with_bce(tmp_path):
    assert rw.train(gliding(60), tmp_path, context=4, horizon=3, steps=80, loss="bce").metrics["skill"] > 0.6


@pytest.mark.slow
def test_the_demo_forecasts_with_no_download(tmp_path, cli, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    result = cli("demo", "--task", "forecast", "--minutes", "0.5", "--out", tmp_path / "run", "--json")
    assert result.json["metrics"]["skill"] > 0.2


@pytest.mark.slow
def test_moving_mnist_and_its_time_first_test_file(real_data, tmp_path):
    source = f"moving-mnist:{real_data / 'mnist'}"
    model = rw.train(source, tmp_path / "run", steps=150)
    assert model.metrics["repeat_last"]["frame_sse"] == pytest.approx(285.9, rel=0.03)  # from another generator
    assert model.metrics["frame_sse"] < 90
    tests = rw.open_dataset(source)[-30:]
    np.save(tmp_path / "mnist_test_seq.npy", np.stack([e.video.frames(range(20))[..., 0] for e in tests], 1))
    from_file = model.evaluate(tmp_path / "mnist_test_seq.npy")
    assert from_file.videos == 30
    assert from_file.metrics["frame_sse"] == pytest.approx(model.evaluate(tests).metrics["frame_sse"])


@pytest.mark.slow
def test_the_shared_digits_are_those_that_the_checksums_name(real_data):
    files = {stem: (real_data / "mnist" / f"{stem}.gz").read_bytes() for stem in CHECKSUMS}
    assert {stem: hashlib.sha256(gzip.decompress(file)).hexdigest() for stem, file in files.items()} == CHECKSUMS


@pytest.mark.slow
def test_recorded_games_of_pacman_beat_repeating_on_unseen_ones(tmp_path):
    script = ROOT / "examples" / "record_pacman.py"
    subprocess.run(
        [sys.executable, script, tmp_path / "games", "--train", "5", "--test", "2", "--frames", "120"], check=True
    )
    model = rw.train(tmp_path / "games", tmp_path / "run", context=8, horizon=8, steps=100, batch_size=8)
    result = model.evaluate(tmp_path / "games")
    assert (result.videos, result.trained_on) == (2, 0)
    assert result.metrics["skill"] > 0.3
