import json
import multiprocessing
import os
import signal
import time

import numpy as np
import pytest
import torch
from configs import train_config
from drawn import write_video
from runs import Crash, crash, log_of, loss_that, record_of, rows_of
from safetensors.torch import load_file
from small_models import QUICK, Tiny, same_weights
from torch.nn.functional import cross_entropy

import reelwright as rw
from reelwright.data.sources.moving_shapes import draw_moving_shapes
from reelwright.engine import budget
from reelwright.engine.optimisers import Optimisation
from reelwright.engine.train_step import TrainStep
from reelwright.runtime.hardware import Hardware


def test_the_default_model_learns_classes_that_only_motion_reveals(trained, tmp_path):
    draw_moving_shapes(tmp_path, videos_a_class=10, size=48, frames=12, seed=1)
    result = trained.evaluate(tmp_path)
    assert result.trained_on == 0
    assert result.metrics["accuracy"] >= 0.8


@pytest.mark.slow
def test_a_users_module_and_loss_learn_and_load(tmp_path):
    for index in range(20):
        colour = np.roll([120 + 5 * index, 60, 60], index % 2).astype(np.uint8)
        write_video(
            tmp_path / "data" / "rg"[index % 2] / f"{index}.mp4", 5, draw=lambda _, s, c=colour: np.tile(c, (*s, 1))
        )
    module = Tiny(2)
    model = rw.train(tmp_path / "data", tmp_path / "run", model=module, loss=cross_entropy, steps=40, lr=0.01, **QUICK)
    assert model.metrics["accuracy"] == 1
    loaded = rw.load(tmp_path / "run", module=Tiny(2))
    assert same_weights(loaded.module, module)
    assert loaded.predict(tmp_path / "data" / "g" / "1.mp4").label == "g"
    with pytest.raises(rw.ReelwrightError, match="module="):
        rw.load(tmp_path / "run")
    with pytest.raises(rw.ReelwrightError, match="does not fit"):
        rw.load(tmp_path / "run", module=Tiny(3))


def test_a_module_with_the_wrong_output_is_told_so(shapes, tmp_path):
    with pytest.raises(rw.ReelwrightError, match=r"gave shape \(2, 400\).*\(2, 4\)"):
        rw.train(shapes, tmp_path / "run", model=Tiny(400), steps=1, **QUICK)


@pytest.mark.parametrize(
    ("options", "crash_at"),
    [
        ({}, 8),
        pytest.param({"folds": 2}, 20, marks=pytest.mark.slow),
        pytest.param({"optimizer": "sgd", "flip": True}, 8, marks=pytest.mark.slow),
        pytest.param({"early_stop": 9}, 8, marks=pytest.mark.slow),
    ],
)
def test_a_resumed_run_equals_an_undisturbed_one(shapes, tmp_path, capsys, options, crash_at):
    options = QUICK | options | {"steps": 12, "checkpoint_steps": 3}
    whole = rw.train(shapes, tmp_path / "whole", model=Tiny(), loss=cross_entropy, **options)
    with pytest.raises(Crash):
        rw.train(shapes, tmp_path / "run", model=Tiny(), loss=loss_that(crash, crash_at), **options)
    with pytest.raises(rw.ReelwrightError, match="did not finish"):
        rw.load(tmp_path / "run", module=Tiny())
    resumed = rw.train(shapes, tmp_path / "run", model=Tiny(), loss=cross_entropy, workers=2, **options)
    assert "resuming after step 6" in capsys.readouterr().err
    assert same_weights(resumed.module, whole.module)
    assert resumed.metrics == whole.metrics
    assert log_of(tmp_path / "run") == log_of(tmp_path / "whole")


@pytest.mark.slow
def test_the_default_model_resumes_exactly_after_ctrl_c(shapes, tmp_path):
    options = QUICK | {"steps": 4, "pretrained": False, "batch_size": 2}
    whole = rw.train(shapes, tmp_path / "whole", loss=cross_entropy, **options)
    with pytest.raises(KeyboardInterrupt):
        rw.train(shapes, tmp_path / "run", loss=loss_that(lambda: os.kill(os.getpid(), signal.SIGINT), 3), **options)
    resumed = rw.train(shapes, tmp_path / "run", loss=loss_that(crash, 2), **options)
    assert same_weights(resumed.module, whole.module)


def test_a_loss_that_is_not_finite_stops_the_run_and_spares_the_checkpoint(shapes, tmp_path):
    options = QUICK | {"steps": 9, "checkpoint_steps": 2}
    with pytest.raises(rw.ReelwrightError, match=r"not finite at step 6.*last good checkpoint"):
        rw.train(shapes, tmp_path / "run", model=Tiny(), loss=loss_that(lambda: np.nan, 6), **options)
    (checkpoint,) = (tmp_path / "run" / "checkpoints").iterdir()
    tensors = load_file(checkpoint)
    assert tensors["optimizer.0.step"] == 4
    assert all(tensor.isfinite().all() for tensor in tensors.values())


def test_a_run_is_not_replaced_unasked(shapes, tmp_path):
    def train(data=shapes, steps=2, **options):
        return rw.train(data, tmp_path / "run", model=Tiny(), steps=steps, **QUICK, **options)

    with pytest.raises(Crash):
        train(loss=loss_that(crash, 2))
    with pytest.raises(rw.ReelwrightError, match=r"other settings \(--steps\)"):
        train(steps=3)
    with pytest.raises(rw.ReelwrightError, match="data was different"):
        train(rw.open_dataset(shapes)[1:])
    train()
    with pytest.raises(rw.ReelwrightError, match=r"finished run.*--overwrite"):
        train()
    with pytest.raises(rw.ReelwrightError, match="no such file"):
        train(tmp_path / "typo", overwrite=True)
    assert record_of(tmp_path / "run")["finished"]
    (tmp_path / "run" / "notes.txt").touch()
    train(steps=3, overwrite=True)
    assert [line["step"] for line in log_of(tmp_path / "run")] == [1, 2, 3]
    assert (tmp_path / "run" / "notes.txt").exists()
    with pytest.raises(rw.ReelwrightError, match="not a run"):
        rw.train(shapes, tmp_path, model=Tiny(), overwrite=True)


def test_a_second_command_on_one_run_folder_is_refused(shapes, tmp_path):
    def train(loss=None):
        rw.train(shapes, tmp_path / "run", model=Tiny(), loss=loss, steps=2, **QUICK)

    with pytest.raises(rw.ReelwrightError, match="another command"):
        train(loss_that(train, 1))


@pytest.mark.slow
def test_folds_score_each_video_once_and_end_on_all_the_data(shapes, tmp_path):
    model = rw.train(shapes, tmp_path / "run", model=Tiny(), folds=4, epochs=1, batch_size=10, **QUICK)
    rows = rows_of(tmp_path / "run" / "predictions.csv")
    assert sorted(row["path"] for row in rows) == sorted(map(str, shapes.rglob("*.mp4")))
    assert model.metrics["accuracy"] == np.mean([row["label"] == row["true_label"] for row in rows])
    assert [fit["step"] for fit in record_of(tmp_path / "run")["fits"].values()] == [3, 3, 3, 3, 4]
    assert model.evaluate(shapes, split="all").trained_on == 40


@pytest.mark.slow
def test_early_stopping_keeps_the_best_weights_and_says_so(shapes, tmp_path):
    def only_training_improves(logits, labels):
        return logits.mean() * (1 if logits.requires_grad else -1)

    options = QUICK | {"model": Tiny(), "loss": only_training_improves, "freeze_norm": True}
    model = rw.train(shapes, tmp_path / "run", steps=80, early_stop=2, **options)
    losses = [line["val_loss"] for line in log_of(tmp_path / "run") if "val_loss" in line]
    assert len(losses) == 3
    held = [row["path"] for row in rows_of(tmp_path / "run" / "predictions.csv")]
    clips = [rw.ClipDataset(path, 4, size=24)[0].frames / 255 for path in held]
    assert -model.module(torch.stack(clips)).mean().item() == pytest.approx(losses[0], abs=1e-4)
    assert "score was selected" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    assert not model.module.body[1].running_mean.any()


def test_gradients_are_clipped():
    layer = torch.nn.Linear(1, 1, bias=False)
    before, optimisation = layer.weight.item(), Optimisation("sgd", 1, 0, 0, clip_grad=0.5)
    stepper = TrainStep(layer, lambda out, _: {"loss": out.sum()}, optimisation, Hardware("cpu", "fp32", 0), False)
    stepper.step([([torch.tensor([[1000.0]])], torch.zeros(1))], rate=1)
    assert before - layer.weight.item() == pytest.approx(0.5 * 1.9)  # Nesterov's first step


def listed(shapes, tmp_path, split_of):
    lines = [f"{p},{p.parent.name},{split_of(int(p.stem[-3:]))}" for p in sorted(shapes.rglob("*.mp4"))]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,split", *lines]))
    return tmp_path / "list.csv"


@pytest.mark.slow
def test_given_splits_are_kept_and_the_test_split_is_left_alone(shapes, tmp_path):
    data = listed(shapes, tmp_path, lambda index: "val" if index < 3 else "test" if index == 3 else "train")
    model = rw.train(data, tmp_path / "run", model=Tiny(), steps=1, **QUICK)
    assert {row["path"][-5] for row in rows_of(tmp_path / "run" / "predictions.csv")} == set("012")
    results = [model.evaluate(data, split=split) for split in (None, "val", "train", "all")]
    assert [(result.videos, result.trained_on) for result in results] == [(4, 0), (12, 0), (24, 24), (40, 24)]


def test_labels_are_checked_before_anything_is_packed(shapes, tmp_path):
    for rows, message in {"a.mp4,x\nb.mp4,x": "only the class 'x'", "a.mp4,x\nb.mp4,": "no label.*b.mp4"}.items():
        (tmp_path / "list.csv").write_text(f"path,label\n{rows}")
        with pytest.raises(rw.ReelwrightError, match=message):
            rw.train(tmp_path / "list.csv", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def plan_for(minutes, videos=200, fits=1, may_freeze=True):
    names = [*map(str, range(fits - 1)), "final"]
    work = budget.Workload(
        dict.fromkeys(names, videos), dict.fromkeys(names, videos // 5), 3, videos, None if may_freeze else False
    )
    return budget.make_plan(train_config(minutes=minutes), work, 8, lambda _: budget.Speed(0.5, 0.04), lambda: 5)


@pytest.mark.parametrize(("minutes", "fits", "frozen"), [(1, 1, True), (30, 1, False), (5, 6, True), (180, 6, False)])
def test_the_plan_fits_the_budget(minutes, fits, frozen):
    plan = plan_for(minutes, fits=fits)
    assert plan.frozen == frozen
    assert plan.expected_seconds <= minutes * 60
    if not frozen:
        assert 0.8 < sum(plan.steps.values()) * 0.5 / (minutes * 60) < 1


def test_a_head_still_learns_when_its_features_use_up_the_budget():
    work = budget.Workload({"final": 200}, {"final": 40}, 1, 200, True)
    busy = budget.Speed(step_seconds=4, clip_seconds=0.5, head_seconds=0.05 / budget.HEAD_BATCH)
    plan = budget.make_plan(train_config(minutes=1), work, 8, lambda _: busy, lambda: 5)
    assert plan.steps["final"] == 200  # a tenth of the features' 100 s, at 0.05 s a step


def test_random_weights_are_never_frozen():
    assert not plan_for(1, may_freeze=False).frozen


def test_minutes_become_steps_once(shapes, tmp_path):
    def train(loss):
        return rw.train(shapes, tmp_path / "run", model=Tiny(), loss=loss, minutes=0.01, **QUICK)

    def crash_once_planned(logits, labels):
        return crash() if (tmp_path / "run" / "run.json").exists() else cross_entropy(logits, labels)

    with pytest.raises(Crash):
        train(crash_once_planned)
    record = record_of(tmp_path / "run")
    record["plan"]["steps"]["final"] = 7
    (tmp_path / "run" / "run.json").write_text(json.dumps(record))
    train(cross_entropy)
    assert record_of(tmp_path / "run")["steps"] == 7


@pytest.mark.slow
def test_a_module_that_was_trained_in_place_starts_each_fold_afresh(shapes, tmp_path):
    options, module = QUICK | {"steps": 6, "folds": 2, "checkpoint_steps": 2}, Tiny()
    whole = rw.train(shapes, tmp_path / "whole", model=Tiny(), loss=cross_entropy, **options)
    with pytest.raises(Crash):
        rw.train(shapes, tmp_path / "run", model=module, loss=loss_that(crash, 5), **options)
    assert same_weights(
        rw.train(shapes, tmp_path / "run", model=module, loss=cross_entropy, **options).module, whole.module
    )


def test_a_loss_with_weights_learns_them(shapes, tmp_path):
    class Tempered(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.heat = torch.nn.Parameter(torch.ones(()))

        def forward(self, logits, labels):
            return cross_entropy(logits * self.heat, labels)

    rw.train(shapes, tmp_path / "run", model=Tiny(), loss=(loss := Tempered()), steps=3, **QUICK)
    assert loss.heat.item() != 1


def test_sigterm_to_every_process_leaves_a_checkpoint_and_no_worker(shapes, tmp_path):
    def terminate_all():
        workers.extend(multiprocessing.active_children())
        for pid in [*(worker.pid for worker in workers if worker not in others), os.getpid()]:
            os.kill(pid, signal.SIGTERM)
        time.sleep(0.3)

    workers, others = [], multiprocessing.active_children()
    with pytest.raises(KeyboardInterrupt):
        rw.train(shapes, tmp_path / "run", model=Tiny(), loss=loss_that(terminate_all, 3), steps=99, workers=2, **QUICK)
    assert load_file(tmp_path / "run" / "checkpoints" / "final.last.safetensors")["optimizer.0.step"] == 3
    assert {worker.is_alive() for worker in workers if worker not in others} == {False}


@pytest.mark.slow
def test_a_repeated_row_counts_once(trained, shapes):
    assert trained.evaluate([shapes, shapes], split="all").videos == 40


def test_the_model_that_is_returned_keeps_the_number_of_workers(shapes, tmp_path):
    model = rw.train(shapes, tmp_path / "run", model=Tiny(), steps=1, limit=8, workers=1, **QUICK)
    assert model.hardware.workers == 1
