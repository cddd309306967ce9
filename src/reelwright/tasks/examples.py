"""Opens data for scoring or for features, so that its examples are built as those of training were."""

import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from reelwright.config.settings import DataSettings, flag
from reelwright.data.packs.cache import Data, is_several_sources, open_data
from reelwright.data.sources.data_flags import require_applicable
from reelwright.data.sources.dataset import Dataset
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import say
from reelwright.tasks.as_trained import KEPT_FROM_TRAINING, value_range_of

_OF_THE_EXAMPLES = ("background", "label_separator", "official_split")
_OF_THE_LAYOUT = ("columns", "keys", "mask_255", "davis_year", "davis_resolution")
"""Other files may be laid out in another way, so these give way where they do not fit."""
_FILLED_IN = (*KEPT_FROM_TRAINING, *_OF_THE_EXAMPLES, *_OF_THE_LAYOUT)


def open_as_in_training(data: Data, settings: DataSettings, record: Mapping[str, Any]) -> Dataset:
    """What the settings leave open is taken from the run's record. It is said only where the data has a use for it."""
    source = _open(data, settings, record)
    refuse_data_flags(settings, [source], record)
    return source


def refuse_data_flags(
    settings: DataSettings, sources: Iterable[Dataset], record: Mapping[str, Any], also_used: Collection[str] = ()
) -> None:
    """Refuse the flags that apply to none of the sources. A value that the run would fill in by itself may stay."""
    values = settings.for_data().to_dict()
    inherited = [name for name in _FILLED_IN if values[name] == record.get("settings", {}).get(name)]
    if settings.black_and_white == value_range_of(record):
        inherited.append("value_range")
    require_applicable(settings, sources, [*inherited, *also_used])


def _open(data: Data, settings: DataSettings, record: Mapping[str, Any]) -> Dataset:
    trained_with = record.get("settings", {})

    def open_with(*names: str) -> Dataset:
        inherited = {name: trained_with[name] for name in (*left_open(_OF_THE_EXAMPLES), *names)}
        source = open_data(data, replace(settings, **inherited))
        used = {name for part in source.parts or [source] for name in part.takes}
        if said := [f"{flag(name)} {value}" for name, value in inherited.items() if name in used]:
            say(f"As in training: {' '.join(said)}.")
        return source

    def left_open(names: tuple[str, ...]) -> list[str]:
        return [name for name in names if trained_with.get(name) is not None and getattr(settings, name) is None]

    if not (isinstance(data, str | os.PathLike) or is_several_sources(data)):  # a generator can be read only once
        return open_with()
    if layout := left_open(_OF_THE_LAYOUT):
        with suppress(ReelwrightError):
            return open_with(*layout)
    return open_with()
