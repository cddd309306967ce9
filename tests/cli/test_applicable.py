"""A flag that cannot apply is refused, and a settings file keeps working under other flags."""

import tomllib

import pytest
from configs import train_config
from paths import TESTS

import reelwright as rw
from reelwright.config.settings_file import RECIPES
from reelwright.io.errors import UsageError

FORMATS = TESTS / "formats"


@pytest.mark.parametrize(
    ("given", "flag"),
    [
        ({"nesterov": False}, "--no-nesterov"),
        ({"nesterov": False, "optimizer": "rmsprop"}, "--no-nesterov"),
        ({"epsilon": 1e-3, "optimizer": "sgd"}, "--epsilon"),
        ({"decay": 0.5}, "--decay"),
        ({"decay_every": 0.5, "schedule": "polynomial"}, "--decay-every"),
        ({"clip_each": True, "clip_grad": 0}, "--clip-each"),
        ({"balance": False, "multi_label": True}, "--no-balance"),
        ({"drop_path": 0.1, "freeze_backbone": True}, "--drop-path"),
        ({"sampled_pack": True, "speed": 1.5}, "--sampled-pack"),
        ({"loop": True, "segments": True}, "--loop"),
        ({"window": 3, "without": "previous"}, "--window"),
        ({"neighbours": 3, "without": "global"}, "--neighbours"),
        ({"label_smoothing": 0.2, "loss": lambda logits, labels: logits.sum()}, "--label-smoothing"),
    ],
)
def test_training(given, flag, tmp_path):
    with pytest.raises(UsageError, match=f"so leave out {flag}\\."):
        rw.train("absent", tmp_path / "run", **given)


def test_using_a_model(untrained, shapes, tmp_path):
    video = min(shapes.rglob("*.mp4"))
    for call, said in [
        (lambda: untrained.timeline(video, background="rest"), "no class 'rest'. Give one of down, left, right, up"),
        (lambda: untrained.timeline(video, overlap=0), "leave out --overlap"),
        (lambda: untrained.predict(video, segments=True, loop=True), "leave out --loop"),
        (lambda: untrained.features(shapes, horizon=3), "no setting 'horizon'"),
        (lambda: untrained.features(shapes, per="clip", segments=True), "leave out --segments"),
        (lambda: untrained.evaluate(shapes, method="svm", pool="max"), "leave out --pool"),
        (lambda: rw.show(shapes, tmp_path / "a.png", clips=3), "leave out --clips"),
        (lambda: rw.show(shapes, tmp_path / "a.png", augment=False, jitter=0.2), "leave out --jitter"),
        (lambda: rw.create_model("c3d", num_classes=2, horizon=3), "no context, horizon"),
    ]:
        with pytest.raises(UsageError, match=said):
            call()


@pytest.mark.parametrize(
    "file",
    [*sorted(RECIPES.glob("*.toml")), *sorted(FORMATS.glob("*/settings.toml"))],
    ids=lambda file: f"{file.parent.name}-{file.stem}",
)
def test_every_recipe_and_every_earlier_run_is_a_settings_file(file):
    written = tomllib.loads(file.read_text())
    settings = train_config(file)
    assert (settings.steps, settings.lr) == (written.get("steps"), written.get("lr"))


def test_a_flag_outranks_what_it_leaves_without_use():
    assert not train_config("mpact-c3d").nesterov
    assert train_config("mpact-c3d", optimizer="adamw").nesterov
    assert train_config("movinet-finetune", optimizer="sgd").epsilon is None
    with pytest.raises(UsageError, match="--no-nesterov"):
        train_config("mpact-c3d", optimizer="adamw", nesterov=False)


def test_an_earlier_run_may_hold_what_it_ignored_and_a_typed_file_may_not(tmp_path):
    earlier = (FORMATS / "run-v1" / "settings.toml").read_text()
    (file := tmp_path / "settings.toml").write_text(earlier.replace("nesterov = true", "nesterov = false"))
    settings = train_config(file)
    assert (settings.segments, settings.loop, settings.nesterov) == (None, None, True)
    file.write_text("nesterov = false\nsegments = false\n")
    assert train_config(file, optimizer="sgd").segments is False
    with pytest.raises(UsageError, match="--no-nesterov"):
        train_config(file)
