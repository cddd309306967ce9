"""The scores of weather forecasting against pysteps' own, and every score and loss with gaps."""

import numpy as np
import pytest
import torch
from drawn import showers
from forecast_scores import scored
from skimage.metrics import structural_similarity

from reelwright.tasks.forecast.loss import ForecastLoss
from reelwright.tasks.forecast.units import Units
from reelwright.tasks.forecast.verification import crps


@pytest.fixture(scope="module")
def storms():
    """Three windows with gaps, and forecasts of their last two frames. Many values lie exactly on a threshold."""
    frames = np.stack([showers(4, seed=seed) for seed in range(3)])[..., None].round(1)
    predicted = 0.8 * np.roll(frames[:, 2:], 1, 3).round(0)
    frames[:, :, :5] = frames[1, 3, 10:, 20:] = np.nan
    return frames, np.nan_to_num(predicted), Units.measure("rain", frames, None, False)


def test_csi_and_the_fractions_skill_score_are_those_of_pysteps(storms):
    from pysteps.verification import detcatscores, spatialscores

    frames, predicted, units = storms
    found = scored(frames, predicted, units, False, thresholds="2,0.8", fss_scales="1,4,9")
    truth = frames[:, 2:, ..., 0]
    forecast = np.where(np.isnan(truth), np.nan, predicted[..., 0])
    for threshold in (0.8, 2):
        csi = [detcatscores.det_cat_fct(forecast[:, at], truth[:, at], threshold, "CSI")["CSI"] for at in (0, 1, ...)]
        assert [*found["per_step"]["csi"][str(threshold)], found["csi"][str(threshold)]] == pytest.approx(csi)
        for side in (1, 4, 9):
            expected = []
            for step in (0, 1):
                sums = spatialscores.fss_init(threshold, side)
                for pair in zip(forecast[:, step], truth[:, step], strict=True):
                    spatialscores.fss_accum(sums, *pair)
                expected.append(spatialscores.fss_compute(sums))
            assert found["per_step"]["fss"][str(threshold)][str(side)] == pytest.approx(expected, rel=1e-5)


def test_crps_is_that_of_pysteps():
    from pysteps.verification.probscores import CRPS

    truth, *members = np.random.default_rng(0).gamma(1, size=(8, 20, 30))
    found = crps(torch.tensor(np.array(members)).float()[None], torch.tensor(truth).float()[None])
    assert found.mean() == pytest.approx(CRPS(np.array(members), truth), rel=1e-5)


def test_a_threshold_that_nothing_reaches_has_no_score(storms):
    found = scored(*storms, False, thresholds=1e6)
    assert (found["csi"], found["fss"]["1000000"]["5"]) == ({"1000000": None}, None)


def test_every_known_value_counts_the_same_and_no_gap_does(storms):
    frames, predicted, units = storms
    found = scored(frames, predicted, units, False)
    errors = predicted - frames[:, 2:]
    assert found["mse"] == pytest.approx(np.nanmean(errors**2), rel=1e-5)
    assert found["per_step"]["mae"] == pytest.approx(np.nanmean(abs(errors), (0, 2, 3, 4)), rel=1e-5)
    assert found["repeat_last"]["mse"] == pytest.approx(np.nanmean((frames[:, 2:] - frames[:, 1:2]) ** 2), rel=1e-5)
    assert scored(frames, np.where(np.isnan(errors), 99, predicted), units, False) == found


def test_a_gap_does_not_flatter_ssim():
    truth, predicted = np.random.default_rng(0).random((2, 1, 2, 80, 80, 1))
    expected = structural_similarity(truth[0, 1, ..., 0], predicted[0, 1, ..., 0], data_range=1)
    truth[:, :, :40] = np.nan
    found = scored(truth, predicted[:, 1:], Units.for_pictures(1, (0, 1)), False)
    assert found["ssim_uniform"] == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("velocity", [(1, 2), (-7, 5)])
@pytest.mark.parametrize("outage", [False, True])
def test_the_flow_baseline_is_nearly_exact_for_a_steady_drift(velocity, outage):
    first = showers(1, (128, 128))[0]
    first[:45] = first[-45:] = first[:, :45] = first[:, -45:] = 0
    frames = np.stack([np.roll(first, np.multiply(step - 3, velocity), (0, 1)) for step in range(7)])[None, ..., None]
    frames[:, :, :6] = np.nan
    if outage:
        frames[:, 3] = np.nan
    found = scored(frames, 0 * frames[:, 4:], Units.measure("rain", frames, None, True), False)
    assert found["optical_flow"]["mse"] < 0.02 * found["repeat_last"]["mse"]


@pytest.mark.parametrize("name", ["mse", "log-mse", "mae", "bce", "ssim", "ms-ssim", "gdl"])
def test_a_gap_gives_no_loss_and_no_gradient(name):
    truth, guess = torch.rand(2, 2, 2, 1, 16, 16, generator=torch.manual_seed(0))
    objective = ForecastLoss({name: 1}, Units.for_pictures(1))
    known_half = objective(guess[:1], truth[:1])["loss"]
    truth[1] = torch.nan
    loss = objective(guess.requires_grad_(), truth)["loss"]
    loss.backward()
    assert loss.item() == pytest.approx(known_half.item(), rel=1e-3)
    assert (guess.grad[0].abs().sum() > 0, guess.grad[1].abs().sum()) == (True, 0)


def test_statistics_leave_out_gaps_and_tell_heavy_tails():
    rain = showers(20)
    frames = np.stack([rain, np.random.default_rng(0).normal(0, 2, rain.shape)], 3)
    frames[:3] = frames[:, :4, :, 1] = np.nan
    units = Units.measure("fields", np.split(frames, 10), None, True)
    assert (units.heavy_tails, units.signed, units.mean[0]) == ((True, False), (False, True), 0)
    assert units.mean[1] == pytest.approx(np.nanmean(frames[..., 1]))
    assert units.deviation == pytest.approx(np.nanstd(frames, (0, 1, 2)))
    assert units.high == pytest.approx(np.nanmax(frames, (0, 1, 2)))
    assert Units.measure("mask", [(rain > 6)[..., None]], None, True).heavy_tails == (False,)
