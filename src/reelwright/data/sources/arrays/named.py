"""Turns named arrays into examples: one stack of videos, a stack for each split, or an array for each video."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from reelwright.config.data import DataConfig
from reelwright.data.sources.aliases import ARRAY_ALIASES
from reelwright.data.sources.arrays.axes import infer_axes
from reelwright.data.sources.arrays.feature_file import VERSION_KEY, read_feature_file
from reelwright.data.sources.arrays.labels_file import read_labels_file
from reelwright.data.sources.arrays.stores import Store, open_stores
from reelwright.data.sources.arrays.video_source import ArraySource
from reelwright.data.sources.dataset import SPLIT_NAMES, Example, ExampleTable, natural_sort_key
from reelwright.data.sources.lists.headings import heading_key, heading_role
from reelwright.data.sources.names import NETCDF_SUFFIXES, as_name, as_split, decode_labels, label_names, split_in_name
from reelwright.io.errors import Problem, ReelwrightError, VideoError
from reelwright.io.progress import format_count, info
from reelwright.media.video_source import VideoSource

ARRAY_SUFFIXES = (".npy", ".npz", ".h5", ".hdf5", ".hdf", ".he5", *NETCDF_SUFFIXES)
_SPLIT_IN_A_KEY = re.compile("^(?:{0})|(?:{0})$".format("training|train|validation|valid|val|testing|test"))
_ROLES = {name: role for role, names in ARRAY_ALIASES.items() for name in names.split()}


def _parse_key(key: str) -> tuple[str, str | None]:
    """Separates a key such as x_train, xtrain, trainX or train/x into its normalised word and its split."""
    word = heading_key(key.rpartition("/")[2])
    if found := _SPLIT_IN_A_KEY.search(word):
        return word.replace(found[0], "", 1), SPLIT_NAMES[found[0]]
    return word, split_in_name(key)


def _role(key: str) -> str | None:
    word = heading_key(key.rpartition("/")[2])
    as_heading = heading_role(word)
    if not as_heading:
        word = _parse_key(key)[0]
        as_heading = heading_role(word)
    return _ROLES.get(word) or (as_heading[0] if as_heading and as_heading[0] in ("label", "group") else None)


def keys_by_role(name: str, keys: Sequence[str], chosen: Mapping[str, str]) -> dict[str, str]:
    """Returns the key for each role, such as video or label. `chosen` has those that --keys names."""
    roles: dict[str, str] = {}
    for key in sorted(keys, key=lambda key: _parse_key(key)[0] not in _ROLES):
        if (role := _role(key)) and role not in chosen and key not in chosen.values():
            if role in roles and role in ("video", "label") and _parse_key(key)[0] in _ROLES:
                raise ReelwrightError(f"{name}: has both {roles[role]} and {key}. Choose one with --keys {role}=KEY.")
            roles.setdefault(role, key)
    if "recording" in keys and "recording" not in chosen.values() and "video" in roles:  # alone, it is the video
        roles.setdefault("group", "recording")
    return roles | {role: key for role, key in chosen.items() if key in keys}


def read_array_file(path: Path, settings: DataConfig) -> ExampleTable:
    stores = open_stores(path)
    if VERSION_KEY in stores:
        return read_feature_file(str(path), stores)
    return read_named_arrays(str(path), stores, settings)


def read_named_arrays(name: str, stores: Mapping[str, Store], settings: DataConfig) -> ExampleTable:
    chosen = settings.keys
    if absent := [key for key in chosen.values() if key not in stores]:
        raise _keys_error(name, f"has no array {absent[0]!r}", stores)
    large = [key for key, store in stores.items() if len(store.shape) >= 3]
    several = len(large) > 1 and "video" not in chosen
    if several and len({_parse_key(key)[1] for key in large} - {None}) == len(large):
        table = _read_stacks(name, _keys_by_split(stores), stores, settings)
    elif several and not any(key.lower() in _ROLES for key in large):
        table = _read_array_per_video(name, large, stores, settings)
    else:
        table = _read_stacks(name, {None: list(stores)}, stores, settings)
    return table.using("keys", "labels", "encoding") if settings.labels else table.using("keys")


def _keys_error(name: str, cause: str, keys: Iterable[str]) -> ReelwrightError:
    listing = ", ".join(list(keys)[:20]) or "none"
    return ReelwrightError(f"{name}: {cause}. Its arrays are {listing}. Give --keys video=KEY,label=KEY.")


def _keys_by_split(keys: Iterable[str]) -> dict[str | None, list[str]]:
    by_split: defaultdict[str | None, list[str]] = defaultdict(list)
    for key in keys:
        if split := _parse_key(key)[1]:
            by_split[split].append(key)
    return by_split


def _read_stacks(
    name: str, by_split: Mapping[str | None, list[str]], stores: Mapping[str, Store], settings: DataConfig
) -> ExampleTable:
    """Reads one stack of videos for each split, with the arrays that go with it."""
    examples: list[Example] = []
    for split, keys in by_split.items():
        roles = keys_by_role(name, keys, settings.keys)
        large = [key for key in keys if len(stores[key].shape) >= 3]
        if "video" not in roles and len(large) != 1:
            raise _keys_error(name, "it is not clear which array holds the videos", stores)
        if "video" not in roles:
            roles["video"] = large[0]
        lengths = [(length,) for length in stores[roles["video"]].shape[:2]]
        if "id" in roles and "id" not in settings.keys and stores[roles["id"]].shape[:1] not in lengths:
            del roles["id"]  # the names of the classes, perhaps
        if unused := [key for key in keys if key not in roles.values()]:
            info(f"{name}: these arrays are not used: {', '.join(unused[:20])}. --keys can name one, as in label=KEY.")
        examples += _stack_examples(name, {role: stores[key] for role, key in roles.items()}, split, settings)
    return array_table(name, examples)


def _stack_examples(name: str, stores: dict[str, Store], split: str | None, settings: DataConfig) -> Iterator[Example]:
    video = stores.pop("video")
    columns: dict[str, Any] = {role: np.atleast_1d(store.read()) for role, store in stores.items()}
    if settings.labels is not None:
        columns["label"] = read_labels_file(settings.labels, settings.encoding)
    axes = infer_axes(name, video, settings, len(columns["label"]) if "label" in columns else None)
    count = video.shape[axes.index("N")] if "N" in axes else 1
    for role, column in columns.items():
        if len(column) != count:
            raise ReelwrightError(f"{name}: has {count:,} videos and {len(column):,} {role}s. Give one for each video.")
    for row in range(count):
        default_id = f"{split}/{row}" if split else str(row)
        display_name = f"{name}#{default_id}" if "N" in axes else name
        fields = {"split": split} | {role: column[row] for role, column in columns.items()}
        display_name += f" ({as_name(fields['id'])})" if "id" in fields else ""
        yield array_example(default_id, fields, ArraySource.at(display_name, video, axes, row, settings.source_fps))


def _read_array_per_video(
    name: str, keys: list[str], stores: Mapping[str, Store], settings: DataConfig
) -> ExampleTable:
    """Takes a video's label from its attribute, an array beside it, one array for all, or its HDF5 group's name."""
    keys = sorted([key for key in keys if "/" in key and _role(key) == "video"] or keys, key=natural_sort_key)
    by_parent = _metadata_keys(stores)
    shared = _read_shared_columns(by_parent[""], stores, len(keys), settings)
    if shared:
        info(f"{name}: its {' and '.join(shared)}s are matched with the videos in the order {', '.join(keys[:3])}, ...")
    used = {*keys, *(by_parent[""].get(role) for role in shared)}
    examples = []
    problems = []
    for row, key in enumerate(keys):
        parent = key.rpartition("/")[0]
        metadata = (by_parent[parent] if parent else {}) | by_parent[key]
        used.update(metadata.values())
        fields = _fields_in_key(key) | {role: column[row] for role, column in shared.items()}
        fields |= {role: stores[metadata_key].read() for role, metadata_key in metadata.items()}
        display_name = f"{name}#{key}"
        try:
            axes = infer_axes(display_name, stores[key], settings, None, single=True)
            examples.append(
                array_example(key, fields, ArraySource(display_name, stores[key], axes, 0, settings.source_fps))
            )
        except VideoError as error:
            problems.append(error.problem)
    if unused := [key for key in stores if key not in used]:
        info(f"{name}: {format_count(len(unused), 'array')} will not be used, such as {unused[0]}.")
    return array_table(name, examples, problems)


def _metadata_keys(stores: Mapping[str, Store]) -> defaultdict[str, dict[str, str]]:
    """Returns the keys of labels, groups and splits by their parent's key, and then by role."""
    by_parent: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for key, store in stores.items():
        if (role := _role(key)) and role in ("label", "group", "split") and len(store.shape) < 3:
            by_parent[key.rpartition("/")[0]][role] = key
    return by_parent


def _read_shared_columns(
    roles: Mapping[str, str], stores: Mapping[str, Store], videos: int, settings: DataConfig
) -> dict[str, Any]:
    """Reads the arrays that have a value for each video, and --labels."""
    columns: dict[str, Any] = {
        role: stores[key].read() for role, key in roles.items() if stores[key].shape[:1] == (videos,)
    }
    if settings.labels is not None:
        columns["label"] = read_labels_file(settings.labels, settings.encoding)
        if len(columns["label"]) != videos:
            raise ReelwrightError(f"{settings.labels}: has {len(columns['label']):,} labels. Give {videos:,}.")
    return columns


def _fields_in_key(key: str) -> dict[str, Any]:
    """Reads the split and the label from a key such as train/walk/clip1 or train/walk/clip1/video."""
    groups = key.split("/")[:-1]
    split = SPLIT_NAMES.get(groups[0].lower()) if groups else None
    if _role(key) == "video":  # the last group is named after the video
        groups = groups[:-1]
    return {"split": split, "label": groups[1:2] if split else groups[:1]}


def array_example(default_id: str, fields: Mapping[str, Any], source: VideoSource) -> Example:
    """Builds an example whose labels `array_table` is still to decode."""
    id_ = as_name(fields.get("id"))
    group = as_name(fields.get("group"))
    split = as_split(fields.get("split"), source.name)
    return Example(id_ or default_id, label_names(fields.get("label")), group or None, split, source)


def array_table(name: str, examples: list[Example], problems: Sequence[Problem] = ()) -> ExampleTable:
    if not (examples or problems):
        raise ReelwrightError(f"{name}: holds no videos. Give at least one.")
    labels = decode_labels([example.labels for example in examples])
    decoded = (replace(example, labels=names) for example, names in zip(examples, labels, strict=True))
    return ExampleTable.of(name, decoded, problems)
