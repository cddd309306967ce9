"""From named arrays to examples: one stack of videos, a stack for each split, or an array for each video."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from reelwright.config.settings import DataSettings
from reelwright.data.sources.arrays.axes import axes_of
from reelwright.data.sources.arrays.feature_file import VERSION_KEY, read_feature_file
from reelwright.data.sources.arrays.labels_file import read_labels_file
from reelwright.data.sources.arrays.stores import Store, stores_in
from reelwright.data.sources.arrays.video_source import ArraySource
from reelwright.data.sources.dataset import SPLIT_NAMES, Example, ExampleTable, natural_order
from reelwright.data.sources.lists.headings import plain, role_of
from reelwright.data.sources.names import as_name, as_split, decoded_labels, label_names, split_in_name
from reelwright.data.sources.usual_names import IN_ARRAYS
from reelwright.io.errors import BadVideosError, Problem, ReelwrightError, VideoError
from reelwright.io.progress import count_text, say
from reelwright.media.video_source import VideoSource

ARRAY_SUFFIXES = (".npy", ".npz", ".h5", ".hdf5", ".hdf", ".he5")
_SPLIT_IN_A_KEY = re.compile("^(?:{0})|(?:{0})$".format("training|train|validation|valid|val|testing|test"))
_ROLES = {name: role for role, names in IN_ARRAYS.items() for name in names.split()}


def _without_split(key: str) -> tuple[str, str | None]:
    """The last part of a key as a plain word, and the split that it names: x_train, xtrain, trainX or train/x."""
    word = plain(key.rpartition("/")[2])
    if found := _SPLIT_IN_A_KEY.search(word):
        return word.replace(found[0], "", 1), SPLIT_NAMES[found[0]]
    return word, split_in_name(key)


def _role(key: str) -> str | None:
    word = plain(key.rpartition("/")[2])
    as_heading = role_of(word) or role_of(word := _without_split(key)[0])
    return _ROLES.get(word) or (as_heading[0] if as_heading and as_heading[0] in ("label", "group") else None)


def roles_among(name: str, keys: Sequence[str], chosen: Mapping[str, str]) -> dict[str, str]:
    """The key for each role."""
    roles: dict[str, str] = {}
    for key in sorted(keys, key=lambda key: _without_split(key)[0] not in _ROLES):
        if (role := _role(key)) and role not in chosen and key not in chosen.values():
            if role in roles and role in ("video", "label") and _without_split(key)[0] in _ROLES:
                raise ReelwrightError(f"{name}: has both {roles[role]} and {key}. Choose one with --keys {role}=KEY.")
            roles.setdefault(role, key)
    if "recording" in keys and "recording" not in chosen.values() and "video" in roles:  # alone, it is the video
        roles.setdefault("group", "recording")
    return roles | {role: key for role, key in chosen.items() if key in keys}


def read_array_file(path: Path, settings: DataSettings) -> ExampleTable:
    stores = stores_in(path)
    return (
        read_feature_file(str(path), stores)
        if VERSION_KEY in stores
        else examples_of_arrays(str(path), stores, settings)
    )


def examples_of_arrays(name: str, stores: Mapping[str, Store], settings: DataSettings) -> ExampleTable:
    table = _table_of(name, stores, settings)
    table.takes = frozenset({"keys", "labels", "encoding"} if settings.labels else {"keys"})
    return table


def _table_of(name: str, stores: Mapping[str, Store], settings: DataSettings) -> ExampleTable:
    chosen = settings.key_names
    listing = f"Its arrays are {', '.join(list(stores)[:20]) or 'none'}. Give --keys video=KEY,label=KEY."
    if absent := [key for key in chosen.values() if key not in stores]:
        raise ReelwrightError(f"{name}: has no array {absent[0]!r}. {listing}")
    large = [key for key, store in stores.items() if len(store.shape) >= 3]
    parts: defaultdict[str | None, dict[str, Store]] = defaultdict(dict)
    if (
        len(large) > 1
        and "video" not in chosen
        and len({_without_split(key)[1] for key in large} - {None}) == len(large)
    ):
        for key, store in stores.items():
            parts[_without_split(key)[1]][key] = store
        parts.pop(None, None)
    elif len(large) > 1 and "video" not in chosen and not any(key.lower() in _ROLES for key in large):
        return _one_array_each(name, large, stores, settings)
    else:
        parts[None] = dict(stores)
    examples: list[Example] = []
    for split, part in parts.items():
        roles = roles_among(name, list(part), chosen)
        if "video" not in roles and len(candidates := [key for key in large if key in part]) == 1:
            roles["video"] = candidates[0]
        if "video" not in roles:
            raise ReelwrightError(f"{name}: it is not clear which array holds the videos. {listing}")
        if (
            "id" in roles
            and "id" not in chosen
            and part[roles["id"]].shape[:1] not in [(n,) for n in part[roles["video"]].shape[:2]]
        ):
            del roles["id"]  # the names of the classes, perhaps
        if unused := [key for key in part if key not in roles.values()]:
            say(f"{name}: these arrays are not used: {', '.join(unused[:20])}. --keys can name one, as in label=KEY.")
        examples += _stack(name, {role: part[key] for role, key in roles.items()}, split, settings)
    return array_table(name, examples)


def _stack(name: str, stores: dict[str, Store], split: str | None, settings: DataSettings) -> Iterator[Example]:
    video = stores.pop("video")
    columns: dict[str, Any] = {role: np.atleast_1d(store.read()) for role, store in stores.items()}
    if settings.labels is not None:
        columns["label"] = read_labels_file(settings.labels, settings.encoding)
    axes = axes_of(name, video, settings, len(columns["label"]) if "label" in columns else None)
    count = video.shape[axes.index("N")] if "N" in axes else 1
    for role, column in columns.items():
        if len(column) != count:
            raise ReelwrightError(f"{name}: has {count:,} videos and {len(column):,} {role}s. Give one for each video.")
    for row in range(count):
        place = f"{split}/{row}" if split else str(row)
        shown = f"{name}#{place}" if "N" in axes else name
        fields = {"split": split} | {role: column[row] for role, column in columns.items()}
        shown += f" ({as_name(fields['id'])})" if "id" in fields else ""
        yield array_example(place, fields, ArraySource.at(shown, video, axes, row, settings.source_fps))


def _one_array_each(name: str, keys: list[str], stores: Mapping[str, Store], settings: DataSettings) -> ExampleTable:
    """Its label is its attribute, or lies beside it, or in one array for all, or is the name of its HDF5 group."""
    keys = sorted([key for key in keys if "/" in key and _role(key) == "video"] or keys, key=natural_order)
    beside: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for key in stores:
        if (role := _role(key)) in ("label", "group", "split") and len(stores[key].shape) < 3:
            beside[key.rpartition("/")[0]][role or ""] = key
    for_all: dict[str, Any] = {
        r: stores[k].read() for r, k in beside[""].items() if stores[k].shape[:1] == (len(keys),)
    }
    if settings.labels is not None:
        for_all["label"] = read_labels_file(settings.labels, settings.encoding)
        if len(for_all["label"]) != len(keys):
            raise ReelwrightError(f"{settings.labels}: has {len(for_all['label']):,} labels. Give {len(keys):,}.")
    if for_all:
        say(f"{name}: its {' and '.join(for_all)}s are matched with the videos in the order {', '.join(keys[:3])}, ...")
    used, examples, problems = {*keys, *(beside[""].get(role) for role in for_all)}, [], []
    for row, key in enumerate(keys):
        above, has_own_group = key.split("/")[:-1], _role(key) == "video"
        split = SPLIT_NAMES.get(above[0].lower()) if above else None
        own = (beside["/".join(above)] if above else {}) | beside[key]
        used.update(own.values())
        fields: dict[str, Any] = {"split": split, "label": above[bool(split) : len(above) - has_own_group][:1]}
        fields |= {role: column[row] for role, column in for_all.items()} | {
            r: stores[k].read() for r, k in own.items()
        }
        try:
            axes = axes_of(shown := f"{name}#{key}", stores[key], settings, None, single=True)
            examples.append(array_example(key, fields, ArraySource(shown, stores[key], axes, 0, settings.source_fps)))
        except VideoError as error:
            problems.append(error.problem)
    if unused := [key for key in stores if key not in used]:
        say(f"{name}: {count_text(len(unused), 'array')} will not be used, such as {unused[0]}.")
    return array_table(name, examples, problems)


def array_example(place: str, fields: Mapping[str, Any], video_source: VideoSource) -> Example:
    """`array_table` decodes its labels."""
    id_, group, split = (
        as_name(fields.get("id")),
        as_name(fields.get("group")),
        as_split(fields.get("split"), video_source.name),
    )
    return Example(id_ or place, label_names(fields.get("label")), group or None, split, video_source)


def array_table(name: str, examples: list[Example], problems: Sequence[Problem] = ()) -> ExampleTable:
    if problems and not examples:
        raise BadVideosError.for_all(problems)
    if not examples:
        raise ReelwrightError(f"{name}: holds no videos. Give at least one.")
    labels = decoded_labels([example.labels for example in examples])
    table = ExampleTable.of(name, (replace(e, labels=own) for e, own in zip(examples, labels, strict=True)))
    table.skipped = tuple(problems)
    return table
