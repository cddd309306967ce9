"""From data to a trained model."""

import functools
import os
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from torch import nn

from reelwright.api.data import with_stated_task, with_task_of
from reelwright.config.settings import PackSettings, Task
from reelwright.config.settings_file import with_settings_file
from reelwright.config.train_settings import TrainSettings
from reelwright.data.loader.mixing import Mix
from reelwright.data.packs.cache import (
    Data,
    cached_pack,
    holds_features,
    is_several_sources,
    limited_together,
    open_data,
    open_validation,
    with_agreed_names,
    with_labels,
)
from reelwright.data.packs.input_files import InputFiles, given_paths
from reelwright.data.packs.reader import Pack
from reelwright.data.sources.data_flags import fitted_to, require_applicable
from reelwright.data.sources.dataset import Dataset, joined
from reelwright.engine.tensorboard import require_tensorboard
from reelwright.engine.trainer import Run
from reelwright.io.errors import BadVideosError, UsageError
from reelwright.io.files import PathLike
from reelwright.io.progress import count_text, say
from reelwright.io.urls import as_path
from reelwright.runtime import distributed
from reelwright.runtime.hardware import Hardware, kept_random_state
from reelwright.runtime.launch import launch
from reelwright.runtime.out_of_memory import run_within_memory
from reelwright.runtime.run_folder import RunFolder
from reelwright.tasks.classify.data import partition, require_two_classes, rows_of
from reelwright.tasks.classify.labels import require_known_classes, require_labels, with_several_labels
from reelwright.tasks.classify.loss import Loss
from reelwright.tasks.classify.model import Model
from reelwright.tasks.classify.models.catalogue import check_model_name
from reelwright.tasks.classify.network import Start
from reelwright.tasks.classify.trained import Trained
from reelwright.tasks.classify.training import ClassifierRun
from reelwright.tasks.forecast.model import ForecastModel
from reelwright.tasks.forecast.models.catalogue import FORECASTERS, find_forecaster
from reelwright.tasks.forecast.trained import TrainedForecaster
from reelwright.tasks.forecast.training import ForecastRun
from reelwright.tasks.segment.data import SegmentData
from reelwright.tasks.segment.model import SegmentModel
from reelwright.tasks.segment.models.catalogue import find_segmenter, is_segmenter
from reelwright.tasks.segment.trained import TrainedSegmenter
from reelwright.tasks.segment.training import SegmentRun


def train(
    data: Data,
    out: PathLike,
    *,
    model: str | nn.Module | None = None,
    loss: Loss | str | Mapping[str, float] | None = None,
    val: Data | None = None,
    config: PathLike | None = None,
    **options: Any,
) -> Model | ForecastModel | SegmentModel:
    """Train a model into the run folder `out`, or resume the unfinished run that is there.

    The options are the flags of `reelwright train`, and `config` is a TOML file of them.
    `model` may be your own module, from float clips (B, T, C, H, W) between 0 and 1 to logits (B, classes); it is
    trained in place. On features it takes (B, T, F) and the lengths.
    `loss(logits, labels)` replaces cross-entropy, and with it class balancing and label smoothing.
    With `task="forecast"` the module goes from past frames to future ones, and the loss takes (predicted, truth).
    To segment, the loss takes logits (N, objects + 1, H, W) and ids (N, H, W), where -1 is void.
    """
    run, training = train_only(data, out, model=model, loss=loss, val=val, config=config, **options)
    network, settings = training.network, training.settings
    if isinstance(training, ForecastRun):
        return ForecastModel(TrainedForecaster.from_run(run, network, settings.device, settings.precision))
    if isinstance(training, SegmentRun):
        return SegmentModel(TrainedSegmenter.from_run(run, network, settings.device, settings.precision))
    return Model(Trained.from_run(run, network, training.hardware))


def train_only(
    data: Data,
    out: PathLike,
    *,
    model: str | nn.Module | None = None,
    loss: Loss | str | Mapping[str, float] | None = None,
    val: Data | None = None,
    config: PathLike | None = None,
    **options: Any,
) -> tuple[RunFolder, Run]:
    """Without loading the result, for which every machine would need the run folder."""
    data = with_labels(data, options)
    module = model if isinstance(model, nn.Module) else None
    named = {"model": model if module is None else None, "val": val if isinstance(val, str | os.PathLike) else None}
    if not callable(loss):
        options, loss = options if loss is None else options | {"loss": loss}, None
    given = options | {name: value for name, value in named.items() if value is not None}
    settings = with_settings_file(config, given, own_loss=loss is not None)
    if settings.folds and val is not None:
        raise UsageError("--folds makes its own validation sets. Give either it or --val.")
    model_task: Task | None = (
        "forecast" if settings.model in FORECASTERS else "segment" if is_segmenter(settings.model) else None
    )
    settings = with_stated_task(settings, data, model_task)
    _check_model(settings)
    device = Hardware.detect(settings.device, settings.precision).device
    run = RunFolder(as_path(out))
    _refuse_to_replace_inputs(run, settings, [data, val, settings.val, config])
    if settings.tensorboard:
        require_tensorboard()
    val = settings.val if val is None else val
    prepare = functools.partial(_prepared, run, data, val, settings, set(given), module, loss)
    return run, launch(functools.partial(_execute, run, prepare, device), settings.devices, device)


def _refuse_to_replace_inputs(run: RunFolder, settings: TrainSettings, given: list[Data | None]) -> None:
    if settings.weights and settings.weights.resolve().is_relative_to(run.path.resolve()):
        raise UsageError(f"{run.path}: holds the --weights, which would be lost. Give another --out.")
    read = InputFiles(path for data in given for path in given_paths(data, settings))
    if settings.overwrite and (lost := next(filter(read.includes, run.own_files()), None)):
        raise UsageError(f"{lost}: is an input, and would be lost. Give a copy of it, or another --out.")


def _execute(run: RunFolder, prepare: Callable[[bool], Run], device: str) -> Run:
    writes = distributed.rank() == 0
    with kept_random_state(device), run_within_memory():
        training = distributed.run_rank0_first(lambda: prepare(writes))
        with run.training(training.settings.to_dict(), training.settings.overwrite) if writes else nullcontext():
            training.execute()
    return training


def _prepared(
    run: RunFolder,
    data: Data,
    val: Data | None,
    settings: TrainSettings,
    typed: Collection[str],
    module: nn.Module | None,
    loss: Loss | None,
    writes: bool,
) -> Run:
    """Opens, packs and checks the data, and builds the network."""
    hardware = Hardware.detect(settings.device, settings.precision, settings.workers)
    source, mix = _open_mixed(data, settings)
    sources, settings = [source], with_task_of(settings, source)
    _check_model(settings)
    if val is not None:
        sources.append(open_validation(val, settings, sources[0]))
    settings = fitted_to(sources, settings, typed)
    require_applicable(settings, sources)
    if writes:
        run.refuse_unless_free(settings.to_dict(), settings.overwrite)
    if settings.task == "forecast":
        return ForecastRun(run, sources, settings, module, loss, mix)
    if settings.task == "segment":
        if module is not None:
            raise UsageError("A module of your own can classify or forecast. To segment, give a model's name.")
        pack, *val_pack = _pack_all(sources, PackSettings.for_masks(settings.size), settings.skip_bad)
        annotated = SegmentData.of(pack, val_pack[0] if val_pack else None, settings)
        return SegmentRun(run, annotated, settings, hardware, loss, mix)
    multi_label = _check_labels(sources, settings)
    start = Start.resolve(settings, module, holds_features(sources[0]))
    pack, *val_pack = _pack_all(sources, PackSettings.for_size(start.size), settings.skip_bad)
    started = time.monotonic()
    parts = replace(partition(pack, val_pack[0] if val_pack else None, settings, multi_label), mix=mix)
    training = ClassifierRun(run, parts, start, hardware, loss)
    training.started = started
    return training


def _check_model(settings: TrainSettings) -> None:
    """A name that implied no task is a classifier's, or a mistake."""
    if settings.model is not None:
        {"classify": check_model_name, "forecast": find_forecaster, "segment": find_segmenter}[
            settings.task or "classify"
        ](settings.model)


def _open_mixed(data: Data, settings: TrainSettings) -> tuple[Dataset, Mix]:
    several = data if is_several_sources(data) else [data]
    counts = {"--mix": len(settings.odds or ()), "--reference": len(settings.references)}
    if max(counts.values()) < 2:
        return open_data(data, settings), Mix()
    for name, count in counts.items():
        if count > 1 and count != len(several):
            raise UsageError(
                f"{name} has {count} values for {count_text(len(several), 'data set')}. Give one for each."
            )
    parts = limited_together([open_data(part, settings) for part in several], settings.limit)
    return with_agreed_names(joined(parts), settings), Mix.of(parts, settings.odds)


def _check_labels(sources: list[Dataset], settings: TrainSettings) -> bool:
    """Before packing, which can take hours. Tells whether each class is judged by itself."""
    data, *others = sources
    used = data.select(rows_of(data, None, "train", "val"))
    for part in (used, *others):
        require_labels(part, settings.multi_label)
        require_known_classes(part, used.classes)
    require_two_classes(used, settings.multi_label)
    for part in (used, *others):
        if several := with_several_labels(part):
            first = part[several[0]]
            say(
                f"{count_text(len(several), part.noun)} with several labels, such as {first.id} "
                f"({', '.join(first.labels)}), will make this multi-label."
            )
            return True
    return settings.multi_label


def _pack_all(sources: list[Dataset], wanted: PackSettings, skip_bad: bool) -> list[Pack]:
    """The bad videos of every source are listed together."""
    packs, refusals = [], []
    for source in sources:
        try:
            packs.append(cached_pack(source, wanted, skip_bad))
        except BadVideosError as error:
            refusals.append(error)
    if refusals:
        problems = [problem for error in refusals for problem in error.problems]
        raise BadVideosError(problems, sum(len(source) + len(source.skipped) for source in sources), refusals[0].advice)
    return packs
