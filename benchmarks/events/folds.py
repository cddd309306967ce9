"""Gives other methods the folds, the features and the scorer of `train --task events`."""

import reelwright as rw
from reelwright.data.loader.mixing import Mix
from reelwright.engine.job import TrainingInputs
from reelwright.tasks import get_task


def open_job(path, seed=0):
    task = get_task("events")
    config = task.config("train", {"seed": seed})
    return task.training(TrainingInputs(config, rw.open_dataset(path, task="events"), None, None, None, Mix()))


def print_scores(job, name, found):
    metrics = job.scorer.metrics(found)
    keys = ("f1_at_25", "f1_at_50", "map", "labelled_accuracy")
    print(f"{name}: {', '.join(f'{key} {metrics[key]:.3f}' for key in keys)}", flush=True)
