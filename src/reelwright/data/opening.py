"""Opens any data: a path, a URL, a pack, a data set, a Python object, or several of these."""

import copy
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeGuard

from reelwright.config.data import DEINTERLACE_FLAGS, DataConfig, PackSettings
from reelwright.data.packs.reader import Pack, is_pack
from reelwright.data.sources.arrays.gridded.examples import read_gridded_paths
from reelwright.data.sources.arrays.gridded.files import is_gridded_path
from reelwright.data.sources.dataset import Dataset, ExampleTable, concat_datasets, limit_examples
from reelwright.data.sources.detect import file_kind, open_shards, open_source
from reelwright.data.sources.groups import drop_uninformative_groups
from reelwright.data.sources.names import as_name, subfolders
from reelwright.data.sources.spelling import unify_group_spellings, unify_label_spellings
from reelwright.data.sources.value_ranges import set_image_range
from reelwright.io.errors import UsageError
from reelwright.io.files import PathLike
from reelwright.io.urls import as_path, storage_url

Data = PathLike | Dataset | Mapping[str, Any] | Iterable[Any] | Callable[[], Iterable[Any]]
"""Data is a path, a data set, several of these, arrays, a DataFrame or a generator."""


def with_labels(data: Data, options: dict[str, Any]) -> Data:
    """Move `labels` from the options into the data, where Python gave the labels themselves and not a path."""
    if isinstance(options.get("labels"), str | os.PathLike | None):
        return data
    if isinstance(data, str | os.PathLike | Dataset):
        raise UsageError("Labels in memory go with arrays in memory. For a file, give labels= the path of a file.")
    return {"video": data, "label": options.pop("labels")}


def is_several_sources(data: Data) -> TypeGuard[Sequence[PathLike | Dataset]]:
    return (
        isinstance(data, list | tuple) and bool(data) and all(isinstance(d, str | os.PathLike | Dataset) for d in data)
    )


def are_gridded_paths(data: Data) -> bool:
    return is_several_sources(data) and all(
        isinstance(source, str | os.PathLike) and not storage_url(source) and is_gridded_path(Path(source))
        for source in data
    )


def each_source(data: Any) -> Sequence[Any]:
    """Return several sources as they are, and anything else as a list of one."""
    return data if is_several_sources(data) else [data]


def open_data(data: Data, settings: DataConfig, labelled: bool = True, lazy: bool = False) -> Dataset:
    """Open any data. Flags that do not apply to it are passed over, so a command also calls `refuse_unused_settings`.

    With `lazy`, a pack's groups are not read, and stay as they were stored.
    """
    settings = settings.for_data()
    opened = _open(data, settings, labelled)
    opened = unify_label_spellings(opened) if lazy and isinstance(opened, Pack) else normalise_names(opened, settings)
    return limit_examples(opened, settings.limit)


def normalise_names(data: Dataset, settings: DataConfig) -> Dataset:
    """Give each label and group one spelling, and drop the groups that say nothing. Parts must be joined first."""
    background = () if settings.background is None else (as_name(settings.background),)
    return drop_uninformative_groups(unify_group_spellings(unify_label_spellings(data, background)))


def _open(data: Data, settings: DataConfig, labelled: bool) -> Dataset:
    if is_several_sources(data):
        return _open_several(data, settings, labelled)
    if isinstance(data, Dataset):
        if settings.masks not in (None, data.opened_with.masks):
            raise UsageError(f"{data.name}: is open already. Give masks= to open_dataset.")
        if settings.missing and not isinstance(data, Pack):  # it acts only when the values are read
            data = copy.copy(data)
            data.opened_with = data.opened_with.replace(missing=settings.missing)
        return _apply_framing(data, settings)
    if isinstance(data, str | os.PathLike) and is_pack(path := as_path(data)):
        pack = _apply_framing(Pack(path), settings)
        _require_masks_as_packed(pack, settings)
        return pack
    return open_source(data, settings, labelled)


def _open_several(sources: Sequence[PathLike | Dataset], settings: DataConfig, labelled: bool) -> Dataset:
    paths = [as_path(source) for source in sources if isinstance(source, str | os.PathLike)]
    if len(sources) > 1 and _holds_masks_of_one_video(settings.masks):
        raise UsageError(f"{settings.masks}: holds one video's masks. For several, give a folder of such folders.")
    if len(sources) == len(paths) > 1 and all(path.is_file() and file_kind(path) == "records" for path in paths):
        return open_shards(paths, settings)
    if are_gridded_paths(sources):  # each may be one step of a recording
        return read_gridded_paths([path.expanduser() for path in paths], settings)
    parts = limit_total_examples([_open(source, settings, labelled) for source in sources], settings.limit)
    joined = concat_datasets(parts)
    if isinstance(joined, ExampleTable) and len({part.value_range for part in parts}) > 1:
        set_image_range(joined, settings)
    return joined


def limit_total_examples(parts: Sequence[Dataset], limit: int | None) -> list[Dataset]:
    """Return the parts with `limit` examples in all, which are taken from each part in turn."""
    if limit is None:
        return list(parts)
    rows = ((row, index) for index, part in enumerate(parts) for row in range(min(len(part), limit)))
    counts = Counter(index for _, index in sorted(rows)[:limit])
    return [limit_examples(part, counts[index]) for index, part in enumerate(parts)]


def open_validation(val: Data, settings: DataConfig, data: Dataset) -> Dataset:
    """Open a validation set with the data's settings and framing. If it names a val split, keep only that."""
    framing = data.settings if isinstance(data, Pack) else PackSettings().framed_as(data.opened_with)
    val_settings = settings.replace(
        region=framing.region,
        labels=None,
        deinterlace=DEINTERLACE_FLAGS[framing.deinterlace],
        masks=None if _holds_masks_of_one_video(settings.masks) or _is_opened(val) else settings.masks,
        value_range=settings.value_range or data.value_range,
    )
    opened = open_data(val, val_settings)
    opened = unify_group_spellings(unify_label_spellings(opened, data.classes), data.categorical("group").values)
    rows = [row for row, split in enumerate(opened.column("split")) if split == "val"]
    return opened.select(rows) if rows else opened


def _holds_masks_of_one_video(folder: Path | None) -> bool:
    return folder is not None and folder.is_dir() and not subfolders(folder)


def _is_opened(data: Data) -> bool:
    return isinstance(data, Dataset) or (isinstance(data, str | os.PathLike) and is_pack(Path(data).expanduser()))


def _require_masks_as_packed(pack: Dataset, settings: DataConfig) -> None:
    cells = pack.column("masks") if settings.mask_255 else []
    if settings.masks or any(cell and cell["mask_255"] not in (None, settings.mask_255) for cell in cells):
        raise UsageError(f"{pack.name}: is a pack, and --masks and --mask-255 act in packing. Give the originals.")


def _apply_framing(data: Dataset, settings: DataConfig) -> Dataset:
    """Apply --region and --deinterlace to open data. A pack must have been made with them."""
    if isinstance(data, Pack):
        if settings.deinterlace is data.manifest["settings"].get("deinterlace"):  # an older pack stores the flag itself
            settings = settings.replace(deinterlace=None)
        if data.settings.framed_as(settings) != data.settings:
            raise UsageError(
                f"{data.name}: is a pack, and --region and --deinterlace act in packing. Give the originals."
            )
    elif settings.region or settings.deinterlace is not None:
        earlier = data.opened_with
        data = copy.copy(data)
        deinterlace = earlier.deinterlace if settings.deinterlace is None else settings.deinterlace
        data.opened_with = earlier.replace(region=settings.region or earlier.region, deinterlace=deinterlace)
    return data
