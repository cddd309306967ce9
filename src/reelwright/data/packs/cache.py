"""Opens any data, and packs it into the user's cache so that the next run finds it there."""

import copy
import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeGuard

from reelwright.config.data import DEINTERLACE_FLAGS, DataConfig, PackSettings
from reelwright.data.packs.layout import FORMAT_VERSION
from reelwright.data.packs.reader import Pack, PackedSource, is_pack
from reelwright.data.packs.writer import write_pack
from reelwright.data.sources.annotated.layouts import subfolders
from reelwright.data.sources.dataset import Dataset, ExampleTable, concat_datasets, limit_examples
from reelwright.data.sources.detect import file_kind, open_shards, open_source
from reelwright.data.sources.groups import drop_uninformative_groups
from reelwright.data.sources.names import as_name
from reelwright.data.sources.spelling import unify_group_spellings, unify_label_spellings
from reelwright.data.sources.value_ranges import set_image_range
from reelwright.io import cache_entries
from reelwright.io.errors import ReelwrightError, UsageError, VideoError
from reelwright.io.files import PathLike
from reelwright.io.machine import cache_folder
from reelwright.io.progress import warn
from reelwright.io.urls import as_path, storage_url

Data = PathLike | Dataset | Mapping[str, Any] | Iterable[Any] | Callable[[], Iterable[Any]]
"""A path, a data set, several of these, or arrays, a DataFrame or a generator."""

_KEEP_DAYS = 30


def with_labels(data: Data, options: dict[str, Any]) -> Data:
    """From Python, `labels` may be the labels themselves. They are then moved from the options to the data."""
    if isinstance(options.get("labels"), str | os.PathLike | None):
        return data
    if isinstance(data, str | os.PathLike | Dataset):
        raise UsageError("Labels in memory go with arrays in memory. For a file, give labels= the path of a file.")
    return {"video": data, "label": options.pop("labels")}


def is_several_sources(data: Data) -> TypeGuard[Sequence[PathLike | Dataset]]:
    return (
        isinstance(data, list | tuple) and bool(data) and all(isinstance(d, str | os.PathLike | Dataset) for d in data)
    )


def open_data(data: Data, settings: DataConfig, labelled: bool = True, lazy: bool = False) -> Dataset:
    """Open any data. Flags that do not apply to it are passed over, so a command also calls `require_applicable`.

    With `lazy`, a pack's groups are not read, and stay as they were stored.
    """
    settings = settings.for_data()
    opened = _open(data, settings, labelled)
    opened = unify_label_spellings(opened) if lazy and isinstance(opened, Pack) else with_agreed_names(opened, settings)
    return limit_examples(opened, settings.limit)


def with_agreed_names(data: Dataset, settings: DataConfig) -> Dataset:
    """Give each label and group one spelling, and drop the groups that say nothing. Parts must be joined first."""
    background = () if settings.background is None else (as_name(settings.background),)
    return drop_uninformative_groups(unify_group_spellings(unify_label_spellings(data, background)))


def _open(data: Data, settings: DataConfig, labelled: bool) -> Dataset:
    if is_several_sources(data):
        paths = [as_path(part) for part in data if isinstance(part, str | os.PathLike)]
        if len(data) > 1 and _are_one_videos_masks(settings.masks):
            raise UsageError(f"{settings.masks}: holds one video's masks. For several, give a folder of such folders.")
        if len(data) == len(paths) > 1 and all(path.is_file() and file_kind(path) == "records" for path in paths):
            opened: Dataset = open_shards(paths, settings)
        else:
            parts = [_open(part, settings, labelled) for part in data]
            opened = _joined(limited_together(parts, settings.limit), settings)
    elif isinstance(data, Dataset):
        if settings.masks not in (None, data.opened_with.masks):
            raise UsageError(f"{data.name}: is open already. Give masks= to open_dataset.")
        opened = _framed(data, settings)
    elif isinstance(data, str | os.PathLike) and is_pack(path := as_path(data)):
        opened = _framed(Pack(path), settings)
        _require_masks_as_packed(opened, settings)
    else:
        opened = open_source(data, settings, labelled)
    return opened


def limited_together(parts: Sequence[Dataset], limit: int | None) -> list[Dataset]:
    """Return the parts with `limit` examples in all, which are taken from each part in turn."""
    if limit is None:
        return list(parts)
    turns = ((turn, place) for place, part in enumerate(parts) for turn in range(min(len(part), limit)))
    counts = Counter(place for _, place in sorted(turns)[:limit])
    return [limit_examples(part, counts[place]) for place, part in enumerate(parts)]


def _joined(parts: Sequence[Dataset], settings: DataConfig) -> Dataset:
    whole = concat_datasets(parts)
    if isinstance(whole, ExampleTable) and len({part.value_range for part in parts}) > 1:
        set_image_range(whole, settings)
    return whole


def open_validation(val: Data, settings: DataConfig, data: Dataset) -> Dataset:
    """Described and framed as the data is. Of data that names a val split, only that."""
    framing = data.settings if isinstance(data, Pack) else PackSettings().framed_as(data.opened_with)
    described: dict[str, Any] = {"region": framing.region, "labels": None}
    described["deinterlace"] = DEINTERLACE_FLAGS[framing.deinterlace]
    described["masks"] = None if _are_one_videos_masks(settings.masks) or _is_opened(val) else settings.masks
    described["value_range"] = settings.value_range or data.value_range
    opened = open_data(val, settings.replace(**described))
    opened = unify_group_spellings(unify_label_spellings(opened, data.classes), set(data.column("group")))
    rows = [row for row, split in enumerate(opened.column("split")) if split == "val"]
    return opened.select(rows) if rows else opened


def holds_features(data: Dataset) -> bool:
    if isinstance(data, Pack):
        return data[:1].column("track") == ["features"]
    for example in data:
        with suppress(VideoError):  # reported when it is packed
            if isinstance(footage := example.footage, PackedSource):
                return holds_features(footage.pack)
            return not getattr(footage, "has_pictures", True)
    return False


def _are_one_videos_masks(folder: Path | None) -> bool:
    return folder is not None and folder.is_dir() and not subfolders(folder)


def _is_opened(data: Data) -> bool:
    return isinstance(data, Dataset) or (isinstance(data, str | os.PathLike) and is_pack(Path(data).expanduser()))


def _require_masks_as_packed(pack: Dataset, settings: DataConfig) -> None:
    cells = pack.column("masks") if settings.mask_255 else []
    if settings.masks or any(cell and cell["mask_255"] not in (None, settings.mask_255) for cell in cells):
        raise UsageError(f"{pack.name}: is a pack, and --masks and --mask-255 act in packing. Give the originals.")


def _framed(data: Dataset, settings: DataConfig) -> Dataset:
    if isinstance(data, Pack):
        if settings.deinterlace is data.manifest["settings"].get("deinterlace"):  # an older pack stores the flag itself
            settings = settings.replace(deinterlace=None)
        if data.settings.framed_as(settings) != data.settings:
            raise UsageError(
                f"{data.name}: is a pack, and --region and --deinterlace act in packing. Give the originals."
            )
    elif settings.region or settings.deinterlace is not None:
        data, earlier = copy.copy(data), data.opened_with
        deinterlace = earlier.deinterlace if settings.deinterlace is None else settings.deinterlace
        data.opened_with = earlier.replace(region=settings.region or earlier.region, deinterlace=deinterlace)
    return data


def cached_pack(data: Dataset, settings: PackSettings, skip_bad: bool, ray: str | None = None) -> Pack:
    """A pack is used as it is.

    Each source has one entry, which all its parts share, so an edited list costs only its new videos. Another command
    may be reading what this one does not use, so that stays for a while.
    """
    if isinstance(data, Pack):
        tell_differences(data, settings)
        return data
    source = storage_url(data.name) or os.path.abspath(data.name)
    identity = ascii((source, settings.framed_as(data.opened_with), FORMAT_VERSION))
    entry = cache_folder() / "packs" / hashlib.sha256(identity.encode()).hexdigest()[:16]
    cache_entries.use(entry, storage_url(data.name) or data.name, cache_entries.PACK_FILES)
    pack = write_pack(data, entry, settings, skip_bad=skip_bad, keep_days=_KEEP_DAYS, ray=ray)
    cache_entries.trim()
    return pack


def tell_differences(pack: Pack, wanted: PackSettings) -> None:
    has, remedy = pack.settings, "Give the original videos, or pack them again."
    if wanted.region and wanted.region != has.region:
        region = ",".join(map(str, wanted.region))
        raise ReelwrightError(f"{pack.name}: was not packed with --region {region}, which the model needs. {remedy}")
    if wanted.deinterlace == "always" and has.deinterlace != "always":
        raise ReelwrightError(f"{pack.name}: was not packed with --deinterlace, as the model's videos were. {remedy}")
    if wanted.short_side > has.short_side and max(pack.column("source_height")) > max(pack.column("height")):
        warn(f"{pack.name}: has a short side of {has.short_side}, so its frames are enlarged for this model. {remedy}")
