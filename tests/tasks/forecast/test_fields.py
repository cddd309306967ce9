"""Forecasting fields with gaps, and how sure a forecast is."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
import xarray as xr
from drawn import showers
from PIL import Image

import reelwright as rw
from reelwright.tasks.forecast.colours import BAR_WIDTH, GAP_COLOUR
from reelwright.tasks.forecast.metrics import VideoErrors
from reelwright.tasks.forecast.scorer import FrameScorer

WINDOWS = {"context": 3, "horizon": 2}


def radar(steps, seed):
    rain = showers(steps, seed=seed)
    rain[:, :6, :10] = np.nan
    return rain


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    train = radar(120, 0)
    train[50, 10:] = train[70] = np.nan
    return rw.train(train, tmp_path_factory.mktemp("run"), steps=80, thresholds=1, **WINDOWS)


class Shifted(torch.nn.Module):
    """Repeats the last frame, far too low."""

    def __init__(self):
        super().__init__()
        self.shift = torch.nn.Parameter(torch.tensor(-50.0))

    def forward(self, past):
        assert past.isfinite().all()
        return past[:, -1:] + self.shift


def test_it_beats_both_baselines_on_rain_with_gaps(model):
    scores = model.evaluate(showers(15, (96, 96), seed=1)).metrics
    assert scores["mse"] < 0.9 * scores["optical_flow"]["mse"] < 0.5 * scores["repeat_last"]["mse"]
    assert scores["csi"]["1"] > scores["optical_flow"]["csi"]["1"] > scores["repeat_last"]["csi"]["1"]


def test_lasting_gaps_stay_and_an_outage_is_bridged(model):
    rain = radar(8, 1)
    past = rain[:6].copy()
    past[-1] = np.nan
    future = model.predict(past).frames
    assert np.array_equal(np.isnan(future), np.isnan(rain[6:]))
    assert np.nanmin(future) >= 0
    assert np.nanmean((future - rain[6:]) ** 2) < 0.5 * np.nanmean((rain[4] - rain[6:]) ** 2)
    stream = model.stream()
    assert np.array_equal([stream.step(frame) for frame in past][-1].frames, future, equal_nan=True)
    masked = [stream.step(frame) for frame in np.ma.masked_invalid(past)][-1].frames
    assert np.array_equal(masked.filled(np.nan), future, equal_nan=True)


@pytest.mark.parametrize("size", [None, 16])
def test_any_module_gets_no_gaps_and_gives_nothing_negative_unless_the_data_does(size, tmp_path):
    own = rw.train(radar(40, 0) + (0.123 if size else -1e-4), tmp_path, model=Shifted(), steps=1, size=size, **WINDOWS)
    past = radar(3, 1)
    assert np.array_equal(own.predict(past).frames, 0 * past[:2], equal_nan=True)
    assert np.nanmax(own.predict(past - 1).frames) < 0
    assert np.nanmin(own.predict(past - 1e-4).frames) == 0  # as packing into integers leaves a 0


def test_ranges_and_ensembles_hold_the_truth_as_often_as_they_say(model):
    unseen = radar(150, 2)
    for options, expected in (({"quantiles": "0.1,0.9"}, 0.8), ({"quantiles": "0.3,0.7"}, 0.4), ({"members": 9}, 0.8)):
        scores = model.evaluate(unseen, **options).metrics
        assert scores["expected_coverage"] == pytest.approx(expected)
        assert scores["coverage_above_zero"] == pytest.approx(expected, abs=0.1)
        assert scores["crps"] < 0.85 * scores["mae"]
        assert scores["optical_flow"]["crps"] == scores["optical_flow"]["mae"]


def test_eval_scores_the_members_and_quantiles_that_predict_gives(model, tmp_path):
    rain = radar(5, 3)
    options = {"members": 5, "quantiles": (0.9, 0.2)}
    np.save(tmp_path / "rain.npy", rain[:3])
    found = model.predict(tmp_path / "rain.npy", out=tmp_path / "out", **options)
    scores = model.evaluate(rain, **options).metrics
    crps = np.nanmean(abs(found.members - rain[3:])) - np.nanmean(abs(found.members - found.members[:, None])) / 2
    assert scores["crps"] == pytest.approx(crps, rel=1e-4)
    low, high = found.quantiles
    assert scores["coverage"] == pytest.approx(((low <= rain[3:]) & (rain[3:] <= high)).sum() / np.isfinite(low).sum())
    assert np.nanmin(found.members) == np.nanmin(high - low) == 0
    assert np.array_equal(np.load(tmp_path / "out" / "rain.members.npy"), found.members, equal_nan=True)
    assert np.load(tmp_path / "out" / "rain.quantiles.npy").shape == (2, 2, 32, 40)
    assert len(rw.open_video(tmp_path / "out" / "rain.members.mp4")) == 2
    model.predict(tmp_path / "rain.npy", out=tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").glob("rain*")) == ["rain.mp4", "rain.npy"]


@pytest.mark.slow
def test_a_series_gets_the_quantiles_of_its_noise_and_remembers_them(tmp_path):
    walk = np.random.default_rng(0).normal(0, 2, 6000).cumsum()
    run = rw.train(walk, tmp_path, context=4, horizon=4, steps=300, quantiles=(0.16, 0.84))
    assert run.metrics["coverage"] == pytest.approx(0.68, abs=0.05)
    assert run.metrics["optical_flow"] is None
    low, high = run.predict(walk.reshape(60, 100, 1), horizon=9).quantiles
    assert (high - low).mean((0, 2)) / 2 == pytest.approx(2 * np.sqrt(np.arange(1, 10)), rel=0.2)
    assert run.predict(walk, members=0).quantiles is None


def test_pictures_have_a_colour_bar_and_grey_gaps(model, tmp_path):
    model.predict(radar(3, 1), out=tmp_path, format="png,gif")
    (frame,) = (np.asarray(Image.open(path)) for path in tmp_path.glob("*/00000.png"))
    assert np.array_equal((frame == GAP_COLOUR).all(2), np.isnan(radar(1, 0)[0]))
    (animation,) = (np.asarray(Image.open(path).convert("RGB"), int) for path in tmp_path.glob("*.gif"))
    strip = animation[24:-8, 12 - BAR_WIDTH]
    assert np.abs(strip[[0, -1]] - [[253, 231, 36], [68, 1, 84]]).max() < 12  # the ends of viridis
    assert len(list(tmp_path.glob("*.colours.png"))) == 1


def test_no_window_spans_a_hole_in_the_times(tmp_path):
    minutes = np.array([*range(7), *range(20, 23), *range(40, 46)])

    def recording(day):
        times = np.datetime64(f"2024-01-0{day}") + minutes.astype("m8[m]")
        return xr.DataArray(minutes + day / 7, {"time": times}, name="clock")

    class Clock(Shifted):
        def forward(self, past):
            assert torch.allclose(past.diff(n=2, dim=1), torch.zeros(()), atol=1e-4)
            return super().forward(past).expand(-1, 2, -1, -1, -1)

    run = rw.train(recording(1), tmp_path, val=recording(2), model=Clock(), steps=3, windows="all", **WINDOWS)
    assert run.metrics["windows"] == 3 + 0 + 2
    assert run.metrics["repeat_last"]["per_step"]["mse"] == pytest.approx([1, 4], rel=1e-4)
    with pytest.raises(rw.ReelwrightError, match=r"time step of 120 s.*one of 60 s"):
        run.predict(recording(3)[:7:2])


def test_one_recording_is_split_where_both_sides_hold_a_window(tmp_path):
    def recording(*absent):
        minutes = np.delete(np.arange(40), absent)
        return xr.DataArray(np.sin(minutes), {"time": np.datetime64("2024-01-01") + minutes.astype("m8[m]")}, name="x")

    assert rw.train(recording(31, 36), tmp_path / "late", steps=1, **WINDOWS).metrics["windows"] == 1
    with pytest.raises(rw.ReelwrightError, match="5 with no hole in their times"):
        rw.train(recording(*range(4, 33, 5)), tmp_path / "early", steps=1, **WINDOWS)


def test_what_cannot_be_scored_or_read_is_refused_before_the_work(model, tmp_path):
    rain = radar(40, 5)
    rain[30:] = np.nan
    for work in (lambda: rw.train(rain, tmp_path, steps=1, **WINDOWS), lambda: model.evaluate(rain[27:])):
        with pytest.raises(rw.ReelwrightError, match="to be scored of it is missing"):
            work()
    with pytest.raises(rw.ReelwrightError, match="by 255"):
        rw.train(showers(40).astype(np.uint8), tmp_path, thresholds=20, **WINDOWS)
    filled = np.nan_to_num(rain[0], nan=-9999)
    with pytest.raises(rw.ReelwrightError, match="missing=-9999"):
        model.stream().step(filled)
    assert np.array_equal(model.stream(missing=-9999).step(filled).frames[0] == -9999, np.isnan(rain[0]))


def test_variables_in_another_order_are_refused_and_only_scarce_rain_is_turned(model, tmp_path):
    dims = ("time", "y", "x")
    both = xr.Dataset({"a": (dims, radar(30, 0)), "b": (dims, radar(30, 1))}, {"time": np.arange(30)})
    run = rw.train(both, tmp_path, variable="a,b", steps=1, **WINDOWS)
    assert (model.record.variation["turn"], run.record.variation["turn"]) == (True, False)
    with pytest.raises(rw.ReelwrightError, match="model's order"):
        run.predict(both, variable="b,a")


def test_the_scores_of_a_fold_from_the_first_format_are_read(model):
    stored = {"windows": torch.tensor([2.0]), "by_step": torch.ones(1, 2, 2, 8), "by_channel": torch.ones(1, 2, 1)}
    scorer = FrameScorer(model.spec, "", model.task.config("eval", {}))
    (errors,) = scorer.from_tensors(stored)
    scores = VideoErrors(*(part[None] for part in map(np.array, errors))).metrics(model.spec, scorer.config)
    assert (scores["mse"], scores["repeat_last"]["mse"], scores["optical_flow"]["mse"]) == (0.5, 0.5, None)


@pytest.mark.slow
def test_an_export_takes_gaps_and_gives_nothing_negative(model, tmp_path):
    past = radar(3, 1)
    session = onnxruntime.InferenceSession(model.export(tmp_path / "m.onnx"))
    future = session.run(None, {"frames": past[None, ..., None]})[0][0, ..., 0]
    assert future == pytest.approx(model.predict(past).frames, abs=0.02, nan_ok=True)
    assert np.nanmin(future) == 0


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"unroll": 2}], ids=["whole", "unrolled"])
def test_teacher_forcing_shows_no_gaps(options, tmp_path):
    run = rw.train(radar(40, 0), tmp_path, model="convlstm", steps=3, **WINDOWS, **options)
    assert np.isfinite(run.metrics["mse"])


@pytest.mark.slow
def test_real_rain_is_forecast_better_than_by_pysteps(real_data, tmp_path):
    scores = rw.train(real_data / "rain", tmp_path, context=4, horizon=6, steps=500, thresholds=1).metrics
    json.dumps(scores, allow_nan=False)
    assert scores["repeat_last"]["mse"] == pytest.approx(6.067, abs=0.005)  # measured with NumPy
    assert scores["optical_flow"]["mse"] < 2.639  # pysteps' extrapolation
    assert scores["mse"] < 0.85 * 2.639
    assert scores["csi"]["1"] > 0.717  # its S-PROG
