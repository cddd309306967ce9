"""Training segmenters, on drawn videos."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
from configs import train_config
from masked_videos import save_frames, save_masks
from PIL import Image
from safetensors.torch import load_file, save_file
from small_feelvos import SMALL
from small_sam2 import small_sam2

import reelwright as rw
from reelwright.data.loader.mixing import Mix
from reelwright.data.sources.moving_shapes import draw_annotated_shapes, draw_moving_shapes
from reelwright.engine import loop
from reelwright.engine.optimisers import Optimisation
from reelwright.engine.train_step import TrainStep
from reelwright.runtime.hardware import Hardware
from reelwright.tasks.segment.finetuning import finetune
from reelwright.tasks.segment.samples.annotated import PackedRange
from reelwright.tasks.segment.samples.sampler import SampleGenerator, Sampling

QUICK = SMALL | {"frames": 3, "batch_size": 1, "steps": 2}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    draw_annotated_shapes(folder := tmp_path_factory.mktemp("data") / "shapes", videos=5, size=48, frames=6)
    return folder


@pytest.fixture(scope="module")
def model(videos, tmp_path_factory):
    return rw.train(videos, tmp_path_factory.mktemp("runs") / "run", **SMALL, steps=40, frames=3)


@pytest.fixture(scope="module")
def fleeting(tmp_path_factory):
    """Of its frames only the third shows an object."""
    save_frames((folder := tmp_path_factory.mktemp("fleeting")) / "data/frames", range(200))
    save_masks(folder / "data/masks", range(200), ())
    save_masks(folder / "data/masks", [2])
    return PackedRange(rw.pack(folder / "data", folder / "pack"), 0)


def record_of(run):
    return json.loads((run / "run.json").read_text())


def changed(before, after):
    """The parts whose tensors differ."""
    return {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}


@pytest.mark.slow
def test_masks_imply_the_task_and_the_model_learns_it(model, videos, tmp_path):
    untrained = rw.train(videos, tmp_path, **QUICK, lr=1e-9)
    assert model.metrics["jf"] > max(0.6, model.metrics["repeat_first"]["jf"] + 0.2, untrained.metrics["jf"] + 0.2)
    loaded = rw.load(model.run, precision="fp32")
    assert loaded.evaluate(videos, split="val").metrics["jf"] > 0.6
    # The run was scored on its pack, whose halved colour samples move the edges of shapes this small.
    again = loaded.evaluate(rw.pack(videos, tmp_path / "pack"), split="val")
    assert again.metrics["jf"] == pytest.approx(model.metrics["jf"], abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"model": "feelvos-paper", "lr": 1e-3, "steps": 200, "hard_pixels": 1.0, "loss": "softmax,dice"},
        {"loss": "triplet", "steps": 100, "size": 128},
        {"precision": "bf16", "steps": 30, "hard_pixels": 1.0},
    ],
    ids=str,
)
def test_other_ways_learn_too(tmp_path, options):
    draw_annotated_shapes(videos := tmp_path / "videos", videos=5, size=80, frames=6)
    model = rw.train(videos, tmp_path := tmp_path / "run", **SMALL | {"frames": 3, "size": 80} | options)
    losses = [json.loads(line)["loss"] for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert model.metrics["jf"] > model.metrics["repeat_first"]["jf"] + 0.1
    assert np.mean(losses[-10:]) < 0.85 * np.mean(losses[:3])


@pytest.mark.slow
def test_classes_are_told_from_each_frame_alone(tmp_path):
    rng = np.random.default_rng(0)
    for video, number in np.ndindex(4, 4):
        frame, ids = np.full((48, 48, 3), 120, np.uint8), np.zeros((48, 48), np.uint8)
        for id_, colour, top in ((4, (250, 0, 0), 2), (9, (0, 0, 250), 26)):
            place = np.s_[top : top + 20, (left := rng.integers(28)) : left + 20]
            frame[place], ids[place] = colour, id_
        for kind, picture in (("frames", frame), ("masks", ids)):
            (folder := tmp_path / "data" / kind / f"v{video}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture).save(folder / f"{number}.png")
    model = rw.train(tmp_path / "data", tmp_path / "run", **SMALL, loss="classes", steps=60, frames=3, paste=0)
    assert (model.module.tracker().step(frame[::-1].copy(), {}) == ids[::-1]).mean() > 0.85


@pytest.mark.slow
def test_a_run_resumes_bit_for_bit(videos, tmp_path, monkeypatch):
    options = QUICK | {"steps": 4, "checkpoint_steps": 2}
    whole, save = rw.train(videos, tmp_path / "whole", **options), loop.save_checkpoint

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(loop, "save_checkpoint", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            rw.train(videos, tmp_path / "broken", **options)
    assert not changed(whole.module.state_dict(), rw.train(videos, tmp_path / "broken", **options).module.state_dict())


@pytest.mark.slow
def test_workers_change_nothing(videos, tmp_path):
    runs = [rw.train(videos, tmp_path / str(count), **QUICK, workers=count) for count in (0, 2)]
    assert not changed(*(run.module.state_dict() for run in runs))


@pytest.mark.slow
def test_a_loaded_backbone_and_its_statistics_stay_unless_they_are_set_free(model, videos, tmp_path):
    def after(name, **options):
        return rw.train(videos, tmp_path / name, weights=model.run, **QUICK, **options).module.state_dict()

    first = load_file(model.run / "model.safetensors")
    assert changed(first, after("usual")) == {"embedding", "head"}
    thawed, statistic = after("thawed", freeze_backbone=False), "backbone.bn1.running_mean"
    assert "backbone" in changed(first, thawed)
    assert torch.equal(thawed[statistic], first[statistic])
    assert not torch.equal(after("free", freeze_backbone=False, freeze_norm=False)[statistic], first[statistic])
    reset = after("reset", reset_head=True, lr=1e-9, seed=1)
    assert "backbone" not in changed(first, reset)
    assert (reset["head.look.weight"] - first["head.look.weight"]).abs().max() > 0.01


@pytest.mark.slow
def test_the_last_layers_take_their_own_rate(model, videos, tmp_path):
    options = QUICK | {"weights": model.run, "steps": 1, "optimizer": "sgd", "lr": 0.1, "warmup": 0}
    first = load_file(model.run / "model.safetensors")
    usual, faster = (
        {name: value - first[name] for name, value in run.module.state_dict().items()}
        for run in (rw.train(videos, tmp_path / str(rate), head_lr=rate, **options) for rate in (0.1, 1.0))
    )
    for name, times in (("head.fine.logit.weight", 10), ("embedding.1.weight", 1)):
        assert float(faster[name].norm() / usual[name].norm()) == pytest.approx(times, rel=0.01)


def test_the_polynomial_schedule_with_a_slow_start():
    settings = train_config(schedule="polynomial", lr=7e-4, slow_start=1e-4, warmup=0.1)
    rates = [Optimisation.of(settings, 0).rate(step, 1000) for step in (0, 99, 100, 500)]
    assert rates == pytest.approx([1e-4, 1e-4, 7e-4 * 0.9**0.9, 7e-4 * 0.5**0.9])


def test_bias_gradients_are_doubled():
    layer = torch.nn.Linear(1, 1)
    torch.nn.init.zeros_(layer.weight), torch.nn.init.zeros_(layer.bias)
    how = Optimisation("sgd", 0.1, 0, 0, 0, momentum=0, bias_gradient=2)
    stepper = TrainStep(layer, lambda out, _: {"loss": out.sum()}, how, Hardware("cpu", "fp32", 0), False)
    stepper.step([([torch.ones(1)], torch.ones(1))], 0.1)
    assert (layer.weight.item(), layer.bias.item()) == pytest.approx((-0.1, -0.2))


def test_a_backbones_own_weights_will_do(videos, tmp_path):
    save_file(weights := timm.create_model("test_resnet").state_dict(), tmp_path / "backbone.safetensors")
    model = rw.train(videos, tmp_path / "run", weights=tmp_path / "backbone.safetensors", **QUICK)
    assert torch.equal(model.module.backbone.layer2[0].conv1.weight, weights["layer2.0.conv1.weight"])


@pytest.mark.slow
def test_sam2_is_tuned_with_its_image_encoder_frozen(videos, tmp_path):
    (first := small_sam2()).network.save_pretrained(tmp_path / "sam")
    rw.train(videos, tmp_path / "run", model="sam2.1-tiny", weights=tmp_path / "sam", steps=2, precision="fp32")
    tuned = rw.load(tmp_path / "run").module
    assert changed(first.network.state_dict(), tuned.network.state_dict()) == {"memory_attention", "mask_decoder"}


@pytest.mark.slow
def test_single_images_train_and_the_run_says_that_it_has_no_score(videos, tmp_path, cli):
    for example in rw.open_dataset(videos):
        for kind, picture in (("images", example.video.frames([0])[0]), ("masks", example.masks[0])):
            (tmp_path / "data" / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture).save(tmp_path / "data" / kind / f"{example.id[:9]}.png")
    flags = "--no-pretrained --backbone test_resnet --steps 2 --size 48 --frames 3 --json"
    result = cli("train", tmp_path / "data", "--out", tmp_path / "run", *flags.split())
    assert (result.json["steps"], result.json["metrics"]["jf"]) == (2, None)
    assert "no score" in result.json["cautions"][0]
    result = cli("train", tmp_path / "data", "--out", tmp_path / "other", "--early-stop", 1, *flags.split())
    assert (result.status, "nothing to watch" in result.json["error"]) == (1, True)


@pytest.mark.slow
def test_masks_that_only_bring_in_objects_are_neither_scored_nor_tracked_in_training(videos, tmp_path):
    save_frames(tmp_path / "valid/JPEGImages/a", range(5))
    for number in range(4):  # as in YouTube-VOS, each lacks the earlier objects
        save_masks(tmp_path / "valid/Annotations/a", [number], [0] * number + [number + 1])
    model = rw.train(videos, tmp_path / "run", val=tmp_path / "valid", **QUICK)
    assert {row["video"][:6] for row in model.metrics["per_object"]} == {"shapes"}
    for scored in (model, rw.load(tmp_path / "valid/Annotations")):
        with pytest.raises(rw.ReelwrightError, match="nothing to score"):
            scored.evaluate(tmp_path / "valid")
    assert PackedRange(rw.pack(tmp_path / "valid", tmp_path / "pack"), 0).numbers() == [0]


@pytest.mark.parametrize("reference", ["any", "first", "only-first", "ordered"])
def test_an_object_that_comes_late_and_leaves_soon_is_in_every_reference(reference, fleeting):
    samples = SampleGenerator([fleeting], Sampling(crop=None), [reference])
    assert {samples.make(0, epoch).numbers[0] for epoch in range(8)} == {2}


@pytest.mark.slow
def test_one_video_is_split_by_time(tmp_path, monkeypatch):
    draw_annotated_shapes(tmp_path / "data", videos=1, size=48, frames=20)
    seen, read = set(), PackedRange.read
    monkeypatch.setattr(PackedRange, "read", lambda self, numbers: seen.update(numbers) or read(self, numbers))
    model = rw.train(tmp_path / "data", tmp_path / "run", **QUICK)
    assert 10 < max(seen) < 15
    assert {row["first_frame"] for row in model.metrics["per_object"]} == {16}


@pytest.mark.slow
def test_folds_score_every_video_once(videos, tmp_path):
    rw.train(videos, tmp_path, **QUICK, folds=2)
    assert (record_of(tmp_path)["videos"], list(record_of(tmp_path)["fits"])) == (5, ["fold 1", "fold 2", "final"])


def test_adapting_learns_from_the_first_frame_and_leaves_the_model(model, videos):
    example, before = rw.open_dataset(videos)[0], load_file(model.run / "model.safetensors")
    frame, ids = example.video.frames([0])[0], example.masks[0].astype(np.int16)
    with torch.no_grad():
        copy = finetune(model.module, frame, ids, 2, Hardware("cpu", "fp32", 0))
    assert changed(before, copy.state_dict()) == {"embedding", "head"}
    assert not changed(before, model.module.state_dict())


@pytest.mark.parametrize("task", ["classify", "forecast", "segment"])
@pytest.mark.slow
def test_mix_draws_from_each_data_set_by_its_odds(task, tmp_path, monkeypatch):
    for seed, name in enumerate(("a", "b", "held")):
        if task == "segment":
            draw_annotated_shapes(tmp_path / name, videos=2, size=32, frames=4, seed=seed)
        else:
            draw_moving_shapes(tmp_path / name, videos_a_class=1, size=32, frames=6, seed=seed)
    options = {
        "classify": {"pretrained": False, "model": "tsn-test_resnet", "frames": 2, "size": 32, "batch_size": 2},
        "forecast": {"model": "conv-baseline", "context": 2, "horizon": 1, "batch_size": 2},
        "segment": QUICK | {"paste": 0, "reference": "any,first"},
    }[task] | {"steps": 2, "val": tmp_path / "held"}
    drawn, jobs = [], Mix.jobs

    def noting(self, rows, name_of, *more):
        for batch in jobs(self, rows, name_of, *more):
            drawn.extend(name_of(job[0]) for job in batch)
            yield batch

    monkeypatch.setattr(Mix, "jobs", noting)
    rw.train([tmp_path / "a", tmp_path / "b"], tmp_path / "run", mix=(0, 1), **options)
    assert drawn
    assert all(name.startswith(str(tmp_path / "b")) for name in drawn)


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--mix 0.5,0.5", 2, "2 values for 1 data set"),
        ("--mix 1,-1", 2, "--mix"),
        ("--config feelvos-davis --slow-start 1e-4", 2, "--warmup 0"),
        ("--loss dice --hard-pixels 0.5", 2, "no cross-entropy"),
        ("--loss mse", 2, "softmax"),
        ("--frames 2", 2, "3 to 10,000"),
        ("--context 2 --paste 0.5", 2, "--paste"),
        ("--label-smoothing 0", 2, "classify"),
        ("--backbone resnet19", 2, "timm"),
        ("--output-stride 8", 2, "no use for --output-stride"),
        ("--model sam2.1-tiny --window 3", 2, "no use for --window"),
        ("--model r3d-10", 2, "feelvos"),
        ("--without colour", 2, "feedback"),
        ("--scale 2,1", 2, "least,most"),
        ("--reset-head", 2, "--weights"),
        ("--folds 9", 1, "Lower --folds"),
    ],
)
def test_wrong_settings_name_the_remedy(videos, cli, tmp_path, flags, status, words):
    result = cli("train", videos, "--out", tmp_path, "--no-pretrained", *flags.split())
    assert result.status == status
    assert words in " ".join(result.err.split())


def test_show_draws_samples_with_their_masks(videos, tmp_path):
    for name in ("same", "emptied"):
        shutil.copytree(videos / "shapes000", tmp_path / name / "one")
        shutil.copy(videos / "shapes000.mp4", tmp_path / name / "one.mp4")
    for path in sorted((tmp_path / "emptied" / "one").iterdir())[1:]:
        Image.open(path).point(lambda _: 0).save(path)
    sheets = [
        rw.show(tmp_path / name, tmp_path / f"{name}.png", timeline=True, augment=False) for name in ("same", "emptied")
    ]
    assert 0 < (np.array(Image.open(sheets[0])) != np.array(Image.open(sheets[1]))).mean() < 0.5
    assert Image.open(rw.show(videos, tmp_path / "samples.gif", count=2)).n_frames == 5


def test_a_seed_draws_the_same_videos_every_time(tmp_path):
    drawn = set()
    for turn in range(8):
        draw_annotated_shapes(folder := tmp_path / str(turn), videos=5, size=48, frames=6)
        drawn.add(tuple(path.read_bytes() for path in sorted(folder.glob("*.mp4"))))
    assert [len(videos) for videos in drawn] == [5]
