"""Finds the settings that no source has a use for. A flag is refused, and a setting from a file is dropped."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, TypeVar

from reelwright.config.base import flag
from reelwright.config.data import DataConfig
from reelwright.data.sources.annotated.video_source import base_source
from reelwright.data.sources.arrays.gridded.examples import grid_of
from reelwright.data.sources.arrays.video_source import ArrayFile, ArraySource
from reelwright.data.sources.dataset import Dataset
from reelwright.data.sources.records.video_source import RecordSource
from reelwright.data.sources.value_ranges import holds_images
from reelwright.io.errors import UsageError
from reelwright.io.progress import info
from reelwright.media.video_source import VideoFile

Config = TypeVar("Config", bound=DataConfig)

_PURPOSES = {
    "root": "the paths in a label list or an LMDB database",
    "background": "a label list whose rows cut clips from longer recordings",
    "columns": "a plain label list",
    "label_separator": "a plain label list",
    "encoding": "a label list or a file of labels",
    "official_split": "a folder with the numbered splits of UCF101, HMDB51, M-PACT or a label for each frame",
    "keys": "records and named arrays",
    "shape": "records of raw numbers",
    "axes": "arrays",
    "labels": "an array. Videos take their labels from a list of path,label, given as the data",
    "source_fps": "frames, arrays, records and raw streams, which may state no frame rate",
    "value_range": "arrays, records, frames and 16-bit grey video, whose values may not be bytes",
    "missing": "the arrays, NetCDF and Zarr of a forecaster",
    "variable": "NetCDF and Zarr",
    "masks": "videos whose masks lie in a folder of their own",
    "mask_255": "data with masks",
    "davis_year": "data laid out as DAVIS is",
    "davis_resolution": "data laid out as DAVIS is",
}
_SUFFIXES_WITH_FPS = tuple(".3gp .asf .avi .flv .gif .m2ts .m4v .mkv .mov .mp4 .mts .mxf .ogv .ts .webm .wmv".split())
_APPLIES_TO_SOURCE: dict[str, Callable[[Any], bool]] = {
    "source_fps": lambda source: (
        not grid_of(source)
        and (not (isinstance(source, VideoFile) and source.name.lower().endswith(_SUFFIXES_WITH_FPS)))
    ),
    "value_range": lambda source: holds_images(source) or isinstance(source, ArrayFile | ArraySource | RecordSource),
    "axes": lambda source: isinstance(source, ArrayFile | ArraySource) and not grid_of(source),
    "missing": lambda source: isinstance(source, ArrayFile | ArraySource),
    "shape": lambda source: isinstance(source, RecordSource) and source.layout.kind == "numbers",
}
"""These flags apply if any video is stored in a certain way. A reader notes the others in `Dataset.used_settings`."""


def refuse_unused_settings(given: DataConfig, sources: Iterable[Dataset], also_used: Collection[str] = ()) -> None:
    """Raise if no source uses one of the flags. `given` must hold only what the user gave, and nothing from a run.

    `also_used` are the settings that the command itself has a use for.
    """
    parts = list(_leaf_datasets(sources))
    for name in _unused_settings(given, parts, also_used):
        names = " or ".join(part.name for part in parts[:3]) or "this input"
        if parts and all(_setting_value(part.opened_with, name) != _setting_value(given, name) for part in parts):
            remedy = "which is packed or open already. Give it where the original files are read"
            raise UsageError(f"{flag(name)} does not apply to {names}, {remedy}.")
        raise UsageError(f"{flag(name)} does not apply to {names}. Leave it out: it is for {_PURPOSES[name]}.")


def drop_unused_settings(sources: Iterable[Dataset], settings: Config, keep: Collection[str]) -> Config:
    """Reset the settings that this data has no use for, other than `keep`, so that a run's file serves for new data."""
    if unused := _unused_settings(settings, list(_leaf_datasets(sources)), keep):
        info(f"This data has no use for these settings of --config: {', '.join(map(flag, unused))}.")
    return settings.replace(**{name: DataConfig.model_fields[name].get_default() for name in unused})


def _unused_settings(given: DataConfig, parts: list[Dataset], exempt: Collection[str]) -> list[str]:
    names = (name for name in _PURPOSES if name not in exempt and given.changed(name))
    return [name for name in names if not any(_uses_setting(part, name, given) for part in parts)]


def _leaf_datasets(sources: Iterable[Dataset]) -> Iterator[Dataset]:
    for source in sources:
        yield from _leaf_datasets(source.parts) if source.parts else [source]


def _setting_value(settings: DataConfig, name: str) -> object:
    return settings.for_data().to_dict()[name]


def _uses_setting(data: Dataset, name: str, given: DataConfig) -> bool:
    if name == "mask_255":
        return data.has_masks()
    if name == "value_range" and given.needs.raw_arrays:  # it scales the frames of any data
        return True
    if _setting_value(data.opened_with, name) != _setting_value(given, name):
        return False
    if name == "missing" and not given.needs.raw_arrays:
        return False
    if name == "value_range" and data.value_range:
        return True
    if name in _APPLIES_TO_SOURCE and name not in data.used_settings:
        return any(_APPLIES_TO_SOURCE[name](base_source(example.footage)) for example in data)
    return name in data.used_settings
