"""Reads new data with the data options of a run, unless the command sets others."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any, TypeVar

from reelwright.config.base import flag
from reelwright.config.data import DataConfig
from reelwright.data.opening import Data, is_several_sources, open_data
from reelwright.data.sources.dataset import Dataset
from reelwright.data.sources.unused_settings import refuse_unused_settings
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import info
from reelwright.runtime.run_record import RunRecord

ConfigT = TypeVar("ConfigT", bound=DataConfig)

_STORAGE = ("shape", "axes", "source_fps", "value_range", "missing", "variable")
_EXAMPLES = ("background", "label_separator", "official_split")
_LAYOUT = ("columns", "keys", "mask_255", "davis_year", "davis_resolution")
"""Other files may be laid out in another way, so these options are dropped where they do not fit."""


def _inherited(config: DataConfig, record: RunRecord, names: Iterable[str]) -> dict[str, Any]:
    """Return the run's values of those options that the config leaves open."""
    trained = record.data_config.replace(value_range=record.black_and_white)
    return {name: getattr(trained, name) for name in names if trained.changed(name) and not config.changed(name)}


def _announce(config: DataConfig, names: Collection[str]) -> None:
    if names:
        values = config.for_data().to_dict()
        info(f"As in training: {' '.join(f'{flag(name)} {values[name]}' for name in names)}.")


def as_in_training(config: ConfigT, record: RunRecord) -> ConfigT:
    """Fill in the run's options for how frames are stored, and log them."""
    inherited = _inherited(config, record, _STORAGE)
    config = config.replace(**inherited)
    _announce(config, inherited)
    return config


def open_as_in_training(data: Data, config: DataConfig, record: RunRecord) -> Dataset:
    """Open labelled data, so that its examples are built as those of training were."""

    def open_with(*names: str) -> Dataset:
        inherited = _inherited(config, record, names)
        filled = config.replace(**inherited)
        source = open_data(data, filled)
        used = {name for part in source.parts or [source] for name in part.used_settings}
        _announce(filled, [name for name in inherited if name in used])
        return source

    source = None
    can_reopen = isinstance(data, str | os.PathLike) or is_several_sources(data)  # a generator is read only once
    if can_reopen and _inherited(config, record, _LAYOUT):
        with suppress(ReelwrightError):
            source = open_with(*_EXAMPLES, *_LAYOUT)
    if source is None:
        source = open_with(*_EXAMPLES)
    refuse_data_flags(config, [source], record)
    return source


def refuse_data_flags(
    config: DataConfig, sources: Iterable[Dataset], record: RunRecord, also_used: Collection[str] = ()
) -> None:
    """Refuse the flags that apply to none of the sources. A value that the run would fill in by itself may stay."""
    trained = _inherited(DataConfig(), record, (*_STORAGE, *_EXAMPLES, *_LAYOUT))
    same = [name for name, value in trained.items() if getattr(config, name) == value]
    refuse_unused_settings(config, sources, [*same, *also_used])
