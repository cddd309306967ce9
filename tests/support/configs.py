"""The configs that `train` would make, and a forecaster's data as its job holds it."""

from functools import partial
from types import SimpleNamespace

from reelwright.api.resolving import early_config, stated_task
from reelwright.config.settings_file import SettingsFile
from reelwright.data.loader.mixing import Mix
from reelwright.data.opening import open_data
from reelwright.data.packs.recordings import open_recordings
from reelwright.engine.job import TrainingInputs
from reelwright.io.urls import as_path
from reelwright.tasks.forecast.data import choose_pack, prepare


def train_config(file=None, **options):
    settings = SettingsFile.read(as_path(file)) if file else SettingsFile()
    every = {**settings.values, **options}

    def parse(task):
        return settings.merge(options, partial(task.config, "train"), own_loss=False)

    return early_config("train", set(every), stated_task(every, "data"), parse)


def forecast_data(source, **options):
    config = train_config(task="forecast", **options)
    data = open_data(source, config)
    pack = choose_pack(data, config.size)
    inputs = TrainingInputs(config, data, None, None, None, Mix())
    partition, spec, augmentation = prepare(inputs, open_recordings(data, pack, config.skip_bad), None, pack)
    return SimpleNamespace(
        folds=partition.split.folds, findings=partition.findings, spec=spec, augmentation=augmentation
    )
