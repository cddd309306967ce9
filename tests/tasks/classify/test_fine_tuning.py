import json

import numpy as np
import pytest
import timm
import torch
from runs import Crash, crash, log_of, loss_that, record_of, rows_of
from small_models import QUICK, Tiny, same_weights
from torch.nn.functional import cross_entropy

import reelwright as rw
from reelwright.config.settings_file import RECIPES
from reelwright.data.sources.moving_shapes import draw_annotated_shapes
from reelwright.engine.optimisers import Optimisation
from reelwright.engine.train_step import TrainStep
from reelwright.runtime.hardware import Hardware

PLAIN = QUICK | {
    "optimizer": "sgd",
    "momentum": 0,
    "freeze_norm": True,
    "dropout": 0,
    "warmup": 0,
    "schedule": "constant",
}


def changed(before, after):
    return {name for name, value in before.items() if not torch.equal(value, after[name])}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "learning"),
    [
        ({}, {2, 3, 4}),
        ({"freeze_stages": 4}, {4}),
        ({"freeze_backbone": True}, set()),
        ({"freeze_stages": 1}, {1, 2, 3, 4}),
    ],
)
def test_frozen_stages_keep_their_weights_and_statistics(stand_in_weights, shapes, tmp_path, options, learning):
    model = rw.train(shapes, tmp_path / "run", model="tsm-resnet18", steps=3, **QUICK, **options)
    before = timm.create_model("resnet18", pretrained=True, num_classes=0).state_dict()
    assert {name.split(".")[0] for name in changed(before, model.module.backbone.state_dict())} == {
        f"layer{n}" for n in learning
    }


@pytest.mark.slow
def test_only_what_was_loaded_is_frozen(shapes, tmp_path, capsys):
    tensors = timm.create_model("resnet18", zero_init_last=False).state_dict()
    torch.save(
        {name: value for name, value in tensors.items() if not name.startswith("layer1.0.conv")}, tmp_path / "w.pt"
    )
    options = QUICK | {"model": "tsn-resnet18", "steps": 1}
    model = rw.train(shapes, tmp_path / "run", weights=tmp_path / "w.pt", **options)
    assert "left random: backbone.layer1.0.conv1.weight, backbone.layer1.0.conv2.weight." in capsys.readouterr().err
    assert record_of(model.run)["frozen_stages"] == 1
    assert record_of(rw.train(shapes, tmp_path / "random", pretrained=False, **options).run)["frozen_stages"] == 0
    with pytest.raises(rw.ReelwrightError, match="Only loaded weights"):
        rw.train(shapes, tmp_path / "refused", pretrained=False, freeze_stages=1, **options)


def test_a_norm_that_the_user_froze_keeps_its_statistics(shapes, tmp_path):
    (module := Tiny()).body.requires_grad_(False)
    rw.train(shapes, tmp_path / "run", model=module, steps=2, **QUICK)
    assert same_weights(module.body, Tiny().body)


def test_the_head_learns_at_its_own_rate(shapes, tmp_path):
    def moves(name, **rates):
        module = rw.train(shapes, tmp_path / name, model=Tiny(), steps=1, lr=0.1, **rates, **PLAIN).module
        return [
            (module.get_parameter(p) - Tiny().get_parameter(p)).norm().item() for p in ("body.0.bias", "head.2.bias")
        ]

    body, head = moves("same")
    assert moves("own", head_lr=0.7) == pytest.approx([body, 7 * head], rel=1e-3)


@pytest.mark.slow
def test_accumulated_batches_equal_one_large_batch(shapes, tmp_path):
    large = rw.train(shapes, tmp_path / "large", model=Tiny(), epochs=1, batch_size=12, **PLAIN)
    small = rw.train(shapes, tmp_path / "small", model=Tiny(), epochs=1, batch_size=4, accumulate=3, **PLAIN)
    torch.testing.assert_close(small.module.state_dict(), large.module.state_dict())
    assert not same_weights(small.module, Tiny())


def test_the_average_is_of_the_kept_checkpoints(shapes, tmp_path):
    options = {"steps": 3, "lr": 1, "average": 0.2, "checkpoint_steps": 1, "keep_checkpoints": 3}
    model, wanted = rw.train(shapes, tmp_path / "run", model=Tiny(), **options, **PLAIN), Tiny().head[2].bias
    for step, decay in enumerate([2 / 11, 0.2, 0.2], 1):
        wanted = decay * wanted + (1 - decay) * rw.load(model.run, module=Tiny(), checkpoint=step).module.head[2].bias
    torch.testing.assert_close(model.module.head[2].bias, wanted)
    with pytest.raises(rw.ReelwrightError, match="steps 1, 2, 3"):
        rw.load(model.run, module=Tiny(), checkpoint=7)


@pytest.mark.slow
def test_a_plateau_lowers_the_rate_and_resumes_with_the_average(shapes, tmp_path):
    options = QUICK | {"steps": 24, "checkpoint_steps": 4, "schedule": "plateau", "warmup": 0, "lr": 1e-7}
    options |= {"optimizer": "rmsprop", "average": 0.9, "accumulate": 2, "batch_size": 16, "freeze_norm": True}
    whole = rw.train(shapes, tmp_path / "whole", model=Tiny(), loss=cross_entropy, **options)
    assert [line["lr"] for line in log_of(whole.run)] == pytest.approx([1e-7] * 10 + [1e-8] * 10 + [1e-9] * 4, abs=0)
    with pytest.raises(Crash):
        rw.train(shapes, tmp_path / "run", model=Tiny(), loss=loss_that(crash, 35), **options)
    assert same_weights(
        rw.train(shapes, tmp_path / "run", model=Tiny(), loss=cross_entropy, **options).module, whole.module
    )
    assert log_of(tmp_path / "run") == log_of(whole.run)


def test_each_gradient_can_be_clipped_by_itself():
    layer = torch.nn.Linear(1, 1)
    before, how = [p.item() for p in layer.parameters()], Optimisation("sgd", 1, 0, 0, 2, clip_each=True, momentum=0)
    stepper = TrainStep(layer, lambda out, _: {"loss": out.sum()}, how, Hardware("cpu", "fp32", 0), False)
    stepper.step([([torch.tensor([[1000.0]])], torch.zeros(1))], rate=1)
    assert np.subtract(before, [p.item() for p in layer.parameters()]) == pytest.approx([2, 1])


@pytest.mark.slow
def test_several_labels_a_video_are_learnt_and_scored(tmp_path, cli):
    present = np.random.default_rng(0).random((120, 3)) < 0.4
    videos = np.random.default_rng(1).integers(0, 60, (120, 4, 24, 24, 3), np.uint8) + 150 * present[
        :, None, None, None
    ].astype(np.uint8)
    np.savez(tmp_path / "colours.npz", video=videos, label=present.astype(int))
    with pytest.raises(rw.ReelwrightError, match="--multi-label"):
        rw.train(tmp_path / "colours.npz", tmp_path / "run", model=Tiny(3))
    model = rw.train(
        tmp_path / "colours.npz", tmp_path / "run", model=Tiny(3), multi_label=True, steps=200, lr=0.01, **QUICK
    )
    assert model.metrics["map"] > 0.95 > 0.6 > model.metrics["map_baseline"]
    assert model.evaluate(tmp_path / "colours.npz", split="val").metrics["map"] == model.metrics["map"]
    both = np.flatnonzero((present == [True, False, True]).all(1))[0]
    assert sorted(model.predict(videos[both]).labels) == ["0", "2"]
    assert "0;2" in {row["true_label"] for row in rows_of(model.run / "predictions.csv")}


@pytest.mark.slow
def test_reversed_classes_are_learnt_and_scored(shapes, tmp_path):
    data = rw.open_dataset(shapes).filter(lambda example: example.labels[0] in ("left", "up"))
    model = rw.train(
        data, tmp_path / "run", reverse="classes", pretrained=False, steps=20, frames=7, size=48, precision="fp32"
    )
    assert model.classes == ("left", "up", "left (reversed)", "up (reversed)")
    assert model.evaluate(data, split="val").metrics == model.metrics
    rightwards = [found.label for found in model.predict(shapes / "right")]
    assert rightwards.count("left (reversed)") >= 7


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [path.stem for path in sorted(RECIPES.glob("*.toml"))])
def test_each_published_recipe_trains(recipe, shapes, tmp_path, cli):
    stated = (RECIPES / f"{recipe}.toml").read_text()
    small = ["--no-pretrained", "--steps", 2, "--size", 32, "--batch-size", 2, "--accumulate", 1]
    forecasts = 'task = "forecast"' in stated
    small += ["--context", 2, "--horizon", 2] if forecasts else ["--no-freeze-backbone", "--frames", 4, "--clips", 1]
    if 'task = "segment"' in stated:
        draw_annotated_shapes(shapes := tmp_path / "annotated", videos=3, size=32, frames=4)
        small[-2:] = "--crop", 32
    result = cli("train", shapes, "--config", recipe, "--out", tmp_path / "run", *small)
    assert result.status == 0, result.err
    record = record_of(tmp_path / "run")
    assert f"model = {json.dumps(record['model'])}" in stated
    assert f"lr = {record['optimisation']['lr']}" in stated
