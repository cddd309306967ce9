"""Implements `train`: it resolves the task and its options, opens the data, and starts the trainer."""

import functools
import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, Unpack

from torch import nn

from reelwright.api.resolving import early_config, stated_task, task_for
from reelwright.config.settings_file import SettingsFile, placeholders
from reelwright.config.training import TrainConfig
from reelwright.data.input_files import InputFiles, given_paths
from reelwright.data.loader.mixing import Mix
from reelwright.data.opening import (
    Data,
    each_source,
    limit_total_examples,
    normalise_names,
    open_data,
    open_validation,
    with_labels,
)
from reelwright.data.sources.dataset import Dataset, concat_datasets
from reelwright.data.sources.unused_settings import drop_unused_settings, refuse_unused_settings
from reelwright.engine.job import TrainingInputs, TrainingJob
from reelwright.engine.outcome import TrainResult
from reelwright.engine.tensorboard import require_tensorboard
from reelwright.engine.train_step import Loss
from reelwright.engine.trainer import Trainer
from reelwright.io.errors import UsageError
from reelwright.io.files import PathLike
from reelwright.io.progress import format_count
from reelwright.io.urls import as_path
from reelwright.keywords import TrainKeywords
from reelwright.runtime import distributed
from reelwright.runtime.hardware import Hardware, kept_random_state
from reelwright.runtime.launch import launch
from reelwright.runtime.out_of_memory import guard_run_memory
from reelwright.runtime.run_folder import RunFolder
from reelwright.runtime.run_record import RunRecord
from reelwright.tasks import all_tasks
from reelwright.tasks.base import Task
from reelwright.tasks.trained_model import TrainedModel


def train(
    data: Data,
    out: PathLike,
    *,
    model: str | nn.Module | None = None,
    loss: Loss | str | Mapping[str, float] | None = None,
    val: Data | None = None,
    config: PathLike | None = None,
    **options: Unpack[TrainKeywords],
) -> TrainedModel[Any]:
    """Train a model into a run folder, or resume the unfinished run that is there.

    Args:
        data: A folder, a label list, a pack, records, arrays, a DataFrame, a generator, or several of these.
        out: The run folder.
        model: A name from `list_models`, or your own module, which is trained in place. A classifier goes from float
            clips (B, T, C, H, W) between 0 and 1 to logits (B, classes), and on features from (B, T, F) and the
            lengths. A forecaster goes from past frames (B, context, C, H, W) to future ones.
        loss: The names of losses, or your own function. A classifier's takes (logits, labels), and replaces class
            balancing and label smoothing too. A forecaster's takes (predicted, truth). A segmenter's takes logits
            (N, objects + 1, H, W) and ids (N, H, W), where -1 is void.
        val: Validation data. By default the data's own val split, or else a fifth of it that keeps groups together.
        config: A TOML file of options, such as another run's settings.toml, or a recipe's name.
        **options: The flags of `reelwright train`. They override the file.

    Returns:
        The task's trained model, as `load` would return it. Its `metrics` are the validation scores.

    Example:
        ```python
        model = rw.train("videos/", out="runs/first", minutes=5)
        model.metrics["accuracy"]
        ```
    """
    task, job, _ = _train(data, out, config, {**options, "model": model, "loss": loss, "val": val})
    folder = RunFolder(as_path(out))
    trained = task.model_class().from_run(task, folder, job.network, job.config.device, job.config.precision)
    return replace(trained, hardware=job.hardware)  # which has the `workers` that were given


def run_training(data: Data, out: PathLike, *, config: PathLike | None = None, **options: Any) -> TrainResult:
    """Train as `train` does, and return only the scores. Then only the first machine needs the run folder."""
    return _train(data, out, config, options)[2]


@dataclass(frozen=True)
class _Request:
    """Holds the arguments of `train`, with the objects that no settings file could hold set apart."""

    data: Data
    val: Data | None
    module: nn.Module | None
    loss: Loss | None
    options: dict[str, Any]
    file: SettingsFile

    @property
    def given(self) -> dict[str, Any]:
        """The options of the settings file and of the command together."""
        return {**self.file.values, **{name: value for name, value in self.options.items() if value is not None}}

    def config(self, task: Task) -> TrainConfig:
        parse = functools.partial(task.config, "train")
        config: TrainConfig = self.file.merge(self.options, parse, own_loss=self.loss is not None)
        if self.loss is not None and getattr(config, "loss", None):
            raise UsageError("There are two losses: a function, and one in the settings. Give only one.")
        if config.folds and (self.val is not None or config.val):
            raise UsageError("--folds makes its own validation sets. Give either it or --val.")
        return config


Trained = tuple[Task, TrainingJob[Any, Any, Any], TrainResult]


def _train(data: Data, out: PathLike, file: PathLike | None, options: dict[str, Any]) -> Trained:
    data = with_labels(data, options)
    model, loss, val = (options.pop(name, None) for name in ("model", "loss", "val"))
    module = model if isinstance(model, nn.Module) else None
    own_loss = loss if callable(loss) else None
    named = {
        "model": model if module is None else None,
        "loss": loss if own_loss is None else None,
        "val": val if isinstance(val, str | os.PathLike) else None,
    }
    options |= {name: value for name, value in named.items() if value is not None}
    settings = SettingsFile() if file is None else SettingsFile.read(as_path(file))
    request = _Request(data, val, module, own_loss, options, settings)
    stated = stated_task(request.given, data)
    config: TrainConfig = early_config("train", set(request.given), stated, request.config)
    if config.model is not None:
        (stated or all_tasks()[0]).require_model(config.model)
    device = Hardware.detect(config.device, config.precision).device
    folder = RunFolder(as_path(out))
    _refuse_to_replace_inputs(folder, config, [data, val, config.val, file])
    if config.tensorboard:
        require_tensorboard()
    prepare = functools.partial(_prepare, request, stated, config, folder)
    return launch(functools.partial(_run, folder, prepare, device), config.devices, device)


def _refuse_to_replace_inputs(folder: RunFolder, config: TrainConfig, given: list[Data | None]) -> None:
    if config.weights and config.weights.resolve().is_relative_to(folder.path.resolve()):
        raise UsageError(f"{folder.path}: holds the --weights, which would be lost. Give another --out.")
    read = InputFiles(path for data in given for path in given_paths(data, config))
    if config.overwrite and (lost := next(filter(read.includes, folder.own_files()), None)):
        raise UsageError(f"{lost}: is an input, and would be lost. Give a copy of it, or another --out.")


def _run(folder: RunFolder, prepare: Callable[[bool, RunRecord | None], tuple[Task, Any]], device: str) -> Trained:
    """Train in one of the processes."""
    writes = distributed.rank() == 0
    with kept_random_state(device), guard_run_memory():
        unfinished = distributed.run_on_rank0(folder.unfinished)
        task, job = distributed.run_rank0_first(lambda: prepare(writes, unfinished))
        changes = functools.partial(changed_settings, task, job.config)
        with folder.training(changes, job.config.overwrite) if writes else nullcontext():
            return task, job, Trainer(task.name, job, folder).run()


def _prepare(
    request: _Request,
    stated: Task | None,
    early: TrainConfig,
    folder: RunFolder,
    writes: bool,
    unfinished: RunRecord | None,
) -> tuple[Task, TrainingJob[Any, Any, Any]]:
    """Open the data, settle the task, and let it pack the data and build its network."""
    data, mix = _open_mixed(request.data, early)
    task = task_for(data, stated, request.given | ({"model": request.module} if request.module else {}))
    config = request.config(task)
    if config.model is not None:
        task.require_model(config.model)
    given = config.val if request.val is None else request.val
    val = None if given is None else open_validation(given, config, data)
    sources = [data] if val is None else [data, val]
    config = drop_unused_settings(sources, config, request.options)
    refuse_unused_settings(config, sources)
    if writes:
        folder.refuse_unless_free(functools.partial(changed_settings, task, config), config.overwrite)
    resumed = None if config.overwrite else unfinished
    return task, task.training(TrainingInputs(config, data, val, request.module, request.loss, mix, resumed))


def _open_mixed(data: Data, config: TrainConfig) -> tuple[Dataset, Mix]:
    several = each_source(data)
    if max(config.per_source.values()) < 2:
        return open_data(data, config), Mix()
    for name, count in config.per_source.items():
        if count > 1 and count != len(several):
            raise UsageError(
                f"{name} has {count} values for {format_count(len(several), 'data set')}. Give one for each."
            )
    parts = limit_total_examples([open_data(part, config) for part in several], config.limit)
    odds = config.mix and tuple(one / sum(config.mix) for one in config.mix)
    return normalise_names(concat_datasets(parts), config), Mix.of(parts, odds)


def changed_settings(task: Task, config: TrainConfig, record: RunRecord) -> list[str]:
    """Return the names of the settings in which this config differs from a run's."""
    if record.task != task.name:
        return ["task"]
    stored = task.config("train", record.settings)
    unmeant = placeholders(record.settings, stored)
    return [
        name
        for name in config.options()
        if name in record.settings
        and config.to_dict()[name] != stored.to_dict()[name]
        and (name not in unmeant or config.changed(name))
    ]
