"""Scores and losses of frames, against scikit-image, PyTorch and values worked out by hand."""

import json
import math

import numpy as np
import pytest
import torch
from configs import train_config
from forecast_scores import scored
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from skimage import metrics as reference

from reelwright.io.errors import UsageError
from reelwright.tasks.forecast.loss import ForecastLoss, teacher_forcing_probability
from reelwright.tasks.forecast.similarity import ms_ssim
from reelwright.tasks.forecast.units import Units

GAUSSIAN = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}


def textures(shape, seed=0):
    smooth = gaussian_filter(np.random.default_rng(seed).random(shape), (0, 1, 2, 2, 0))
    return (smooth - smooth.min()) / np.ptp(smooth)


@pytest.mark.parametrize("channels", [1, 3])
def test_pictures_score_as_in_scikit_image_at_each_step(channels):
    frames = (textures((3, 5, 30, 41, channels)) * 255).astype(np.uint8)
    predicted = (frames[:, 2:] + np.random.default_rng(1).normal(0, 20, frames[:, 2:].shape)).clip(0, 255)
    found = scored(frames, predicted, Units.for_pictures(channels), True)
    for side, guesses in ((found, predicted), (found["repeat_last"], frames[:, [1, 1, 1]])):
        for step in range(3):
            pairs = list(zip(frames[:, 2 + step] / 255, guesses[:, step] / 255, strict=True))
            expected = {
                "mse": [reference.mean_squared_error(*pair) for pair in pairs],
                "frame_sse": [np.square(a - b).sum() for a, b in pairs],
                "mae": [np.abs(a - b).mean() for a, b in pairs],
                "frame_sae": [np.abs(a - b).sum() for a, b in pairs],
                "psnr": [reference.peak_signal_noise_ratio(*pair, data_range=1) for pair in pairs],
                "ssim": [reference.structural_similarity(*p, data_range=1, channel_axis=2, **GAUSSIAN) for p in pairs],
                "ssim_uniform": [reference.structural_similarity(*p, data_range=1, channel_axis=2) for p in pairs],
            }
            for name, values in expected.items():
                assert side["per_step"][name][step] == pytest.approx(np.mean(values), rel=1e-4), name
        assert side["mse"] == pytest.approx(np.mean(side["per_step"]["mse"]))
    assert found["skill"] == pytest.approx(1 - found["mse"] / found["repeat_last"]["mse"])


def test_fields_score_in_their_own_units_and_ranges():
    frames = textures((2, 3, 16, 16, 2)) * [40, 0.01] + [250, 0]
    predicted = frames[:, 2:] + [2, 0.001]
    units = Units.measure("fields", frames, None, False)
    found = scored(frames, predicted, units, False)
    assert found["per_channel_mse"] == pytest.approx([4, 1e-6], rel=1e-4)
    assert found["mae"] == pytest.approx((2 + 0.001) / 2, rel=1e-4)
    assert found["range"] == [[frames[..., c].min(), frames[..., c].max()] for c in range(2)]
    expected = [
        reference.structural_similarity(a[0, ..., c] - low, b[0, ..., c] - low, data_range=high - low, **GAUSSIAN)
        for a, b in zip(frames[:, 2:], predicted, strict=True)
        for c, (low, high) in enumerate(found["range"])
    ]
    assert found["ssim"] == pytest.approx(np.mean(expected), abs=1e-4)


def test_identical_frames_have_finite_scores():
    frames = np.full((1, 2, 12, 12, 1), 7, np.uint8)
    found = scored(frames, frames[:, 1:], Units.for_pictures(1), True)
    assert (found["mse"], found["psnr"], found["sharpness"], found["skill"]) == (0, 99, 99, None)
    assert found["ssim"] == pytest.approx(1, abs=1e-4)
    json.dumps(found, allow_nan=False)


def test_sharpness_and_gradient_difference_by_hand():
    truth = np.zeros((1, 2, 4, 4, 1), np.uint8)
    truth[:, :, 1, 1] = 255
    # Against black, the one bright pixel makes two steps along each axis: 4 over 16 pixels.
    found = scored(truth, truth[:, 1:] * 0, Units.for_pictures(1), True)
    assert found["sharpness"] == pytest.approx(10 * math.log10(16 / 4))
    frames = Units.for_pictures(1).normalise(truth)
    assert ForecastLoss({"gdl": 1}, Units.for_pictures(1))(frames * 0, frames)["loss"] == pytest.approx(4 / 16)


def test_a_weighted_sum_of_losses():
    truth, predicted = (torch.from_numpy(textures((2, 2, 20, 20, 1), seed)).float().movedim(-1, 2) for seed in (0, 1))
    predicted = predicted.clamp(0.01, 0.99)
    pairs = zip(truth.flatten(0, 2).numpy(), predicted.flatten(0, 2).numpy(), strict=True)
    ssim = np.mean([reference.structural_similarity(*pair, data_range=1, **GAUSSIAN) for pair in pairs])
    bce, error = torch.nn.functional.binary_cross_entropy(predicted, truth), predicted - truth
    expected = error.square().mean() + 2 * error.abs().mean() + 0.5 * bce + 0.1 * (1 - ssim)
    weights = train_config(task="forecast", loss="mse, MAE=2,bce=.5,ssim=0.1").loss
    assert ForecastLoss(weights, Units.for_pictures(1))(predicted, truth)["loss"] == pytest.approx(
        float(expected), rel=1e-4
    )


@pytest.mark.parametrize(("side", "scales"), [(176, 5), (64, 3)])
def test_ms_ssim_is_the_weighted_product_over_scales(side, scales):
    one = first = textures((1, 1, side, side, 1))[0, 0, ..., 0]
    other = second = one * 0.8 + np.random.default_rng(0).normal(0, 0.05, one.shape)
    weights, expected = np.array([0.0448, 0.2856, 0.3001, 0.2363, 0.1333]), 1
    for scale, weight in enumerate(weights[:scales] * weights.sum() / weights[:scales].sum()):
        # With a huge K1 the luminance term is 1, and contrast and structure are left.
        luminance = 0.01 if scale == scales - 1 else 1e4
        expected *= reference.structural_similarity(one, other, data_range=1, K1=luminance, **GAUSSIAN) ** weight
        one, other = (x.reshape(len(x) // 2, 2, -1, 2).mean((1, 3)) if len(x) % 2 == 0 else x for x in (one, other))
    assert ms_ssim(*(torch.from_numpy(x)[None, None] for x in (first, second))).item() == pytest.approx(expected)


@pytest.mark.parametrize("name", ["mse", "log-mse", "mae", "bce", "ssim", "ms-ssim", "gdl"])
def test_each_loss_leads_to_the_truth_also_from_a_noisy_negative(name):
    truth = torch.from_numpy(textures((1, 1, 24, 24, 1))).float().movedim(-1, 2)
    logits = (torch.logit(1 - truth, 0.01) + torch.randn(24, 24, generator=torch.manual_seed(0))).requires_grad_()
    optimiser, objective = torch.optim.Adam([logits], 0.1), ForecastLoss({name: 1}, Units.for_pictures(1))
    losses = []
    for _ in range(80):
        optimiser.zero_grad()
        (loss := objective(logits.sigmoid(), truth)["loss"]).backward()
        optimiser.step()
        losses.append((loss - objective(truth, truth)["loss"]).item())
    assert losses[-1] < 0.5 * losses[0]


def test_bce_pulls_back_what_is_no_probability():
    predicted = torch.tensor([-0.5, 1.5], requires_grad=True)
    ForecastLoss({"bce": 1}, Units.for_pictures(1))(predicted, torch.tensor([0.5, 0.5]))["loss"].backward()
    assert predicted.grad.sign().tolist() == [-1, 1]


@given(st.text("msea-l=,.01 gdinf", max_size=14))
def test_any_loss_is_parsed_or_refused(text):
    try:
        weights = train_config(task="forecast", loss=text).loss
    except UsageError:
        return
    assert weights
    assert all(0 < weight < math.inf for weight in weights.values())


@pytest.mark.parametrize("text", ["l2", "mse=-1", "mse=0", "mse,mse", "mse=nan", "", "mse="])
def test_a_wrong_loss_names_the_right_ones(text):
    with pytest.raises(UsageError, match="ms-ssim"):
        train_config(task="forecast", loss=text)


def test_true_frames_give_way_within_any_run():
    chances = [teacher_forcing_probability(step / 100, 0.5) for step in range(100)]
    assert chances == sorted(chances, reverse=True)
    assert (chances[0] > 0.99, chances[25], chances[50]) == (True, 0.5, 0)
    assert teacher_forcing_probability(0, 0) == 0
