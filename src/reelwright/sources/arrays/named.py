"""From named arrays to examples: one stack of videos, a stack for each split, or an array for each video."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from reelwright.core.errors import ReelwrightError
from reelwright.core.progress import say
from reelwright.core.settings import DataSettings
from reelwright.sources.arrays.axes import axes_of
from reelwright.sources.arrays.footage import ArrayFootage, value_range_of
from reelwright.sources.arrays.stores import NPY_MAGIC, InMemory, Store, stores_in
from reelwright.sources.dataset import SPLIT_NAMES, Example, ExampleTable, natural_order
from reelwright.sources.lists.headings import role_of
from reelwright.sources.lists.text import open_text
from reelwright.sources.names import as_name, as_split, split_in_name, trimmed

ARRAY_SUFFIXES = (".npy", ".npz", ".h5", ".hdf5", ".hdf", ".he5")
_USUAL_NAMES = {
    "video": "video videos x clip clips frames data images inputs input sequences features arr0",
    "label": "label labels y class target targets category arr1",
    "id": "id ids name names filename filenames",
    "group": "group groups subject subjects",
    "split": "split splits",
}
_ROLES = {name: role for role, names in _USUAL_NAMES.items() for name in names.split()}


def roles_among(name: str, keys: Sequence[str], chosen: Mapping[str, str]) -> dict[str, str]:
    """The key for each role. A split's name in a key, as in x_train, is passed over."""
    roles: dict[str, str] = {}
    for key in keys:
        words = [word for word in re.findall(r"[a-z0-9]+", key.rpartition("/")[2].lower()) if word not in SPLIT_NAMES]
        if (role := _ROLES.get("".join(words))) and role not in chosen and key not in chosen.values():
            if role in roles and role in ("video", "label"):
                raise ReelwrightError(f"{name}: has both {roles[role]} and {key}. Choose one with --keys {role}=KEY.")
            roles.setdefault(role, key)
    return roles | {role: key for role, key in chosen.items() if key in keys}


def label_rows(values: Any) -> list[tuple[str, ...]]:
    """From a label for each video, several for each, or rows of zeros and ones."""
    if isinstance(values, np.ndarray) and values.ndim == 2 and values.shape[1] > 1 and np.isin(values, (0, 1)).all():
        return [tuple(map(str, np.flatnonzero(row))) for row in values]
    return list(map(labels_of, values))


def labels_of(value: Any) -> tuple[str, ...]:
    value = value.tolist() if hasattr(value, "tolist") else value
    several = value if isinstance(value, list | tuple | set) else [value]
    return tuple(dict.fromkeys(filter(None, map(as_name, several))))


def read_array_file(path: Path, settings: DataSettings) -> ExampleTable:
    return examples_of_arrays(str(path), stores_in(path), settings)


def examples_of_arrays(name: str, stores: Mapping[str, Store], settings: DataSettings) -> ExampleTable:
    chosen = settings.key_names
    listing = f"Its arrays are {', '.join(list(stores)[:20]) or 'none'}. Give --keys video=KEY,label=KEY."
    if absent := [key for key in chosen.values() if key not in stores]:
        raise ReelwrightError(f"{name}: has no array {absent[0]!r}. {listing}")
    large = [key for key, store in stores.items() if len(store.shape) >= 3]
    parts: defaultdict[str | None, dict[str, Store]] = defaultdict(dict)
    if len(large) > 1 and "video" not in chosen and len({split_in_name(key) for key in large} - {None}) == len(large):
        for key, store in stores.items():
            parts[split_in_name(key)][key] = store
        parts.pop(None, None)
    elif len(large) > 1 and "video" not in chosen and not any(key.lower() in _ROLES for key in large):
        return array_table(name, list(_one_array_each(name, large, stores, settings)), settings)
    else:
        parts[None] = dict(stores)
    examples: list[Example] = []
    for split, part in parts.items():
        roles = roles_among(name, list(part), chosen)
        if "video" not in roles and len(candidates := [key for key in large if key in part]) == 1:
            roles["video"] = candidates[0]
        if "video" not in roles:
            raise ReelwrightError(f"{name}: it is not clear which array holds the videos. {listing}")
        if unused := [key for key in part if key not in roles.values()]:
            say(f"{name}: these arrays are not used: {', '.join(unused[:20])}. --keys can name one, as in label=KEY.")
        examples += _stack(name, {role: part[key] for role, key in roles.items()}, split, settings)
    return array_table(name, examples, settings)


def _stack(name: str, stores: dict[str, Store], split: str | None, settings: DataSettings) -> Iterator[Example]:
    if settings.labels is not None:
        stores["label"] = _labels_file(settings.labels, settings)
    video = stores.pop("video")
    columns = {role: np.atleast_1d(store.read()) for role, store in stores.items()}
    labels = label_rows(columns.pop("label")) if "label" in columns else None
    if labels is not None and settings.labels and len(labels) - 1 in video.shape[:2] and role_of("".join(labels[0])):
        labels = labels[1:]  # a header
    axes = axes_of(name, video, settings.axes, None if labels is None else len(labels))
    count = video.shape[axes.index("N")] if "N" in axes else 1
    for role, length in {"label": len(labels or range(count)), **{r: len(c) for r, c in columns.items()}}.items():
        if length != count:
            raise ReelwrightError(f"{name}: has {count:,} videos and {length:,} {role}s. Give one for each video.")
    for row in range(count):
        place = f"{split}/{row}" if split else str(row)
        id_, group, own_split = (as_name(columns[r][row]) if r in columns else "" for r in ("id", "group", "split"))
        shown = f"{name}#{place}" if "N" in axes else name
        footage = ArrayFootage.at(shown, video, axes, row, settings.source_fps, (0, 255))
        yield Example(
            id_ or place, labels[row] if labels else (), group or None, as_split(own_split, shown) or split, footage
        )


def _one_array_each(
    name: str, keys: list[str], stores: Mapping[str, Store], settings: DataSettings
) -> Iterator[Example]:
    """A label is an attribute of the array, or lies beside it, or else is the name of the group that holds it."""
    for key in sorted(keys, key=natural_order):
        *above, last = key.split("/")
        split = SPLIT_NAMES.get(above[0].lower()) if above else None
        own_group = bool(above) and last.lower() in _ROLES
        near = [f"{owner}/{word}" for owner in (key, "/".join(above)) for word in ("label", "Label", "class")]
        stored = next((stores[other] for other in near if other in stores), None)
        labels = labels_of(stored.read()) if stored else tuple(above[bool(split) : len(above) - own_group][:1])
        axes = axes_of(f"{name}#{key}", stores[key], settings.axes, None, single=True)
        yield Example(
            key, labels, None, split, ArrayFootage(f"{name}#{key}", stores[key], axes, 0, settings.source_fps)
        )


def array_table(name: str, examples: list[Example], settings: DataSettings) -> ExampleTable:
    """All the videos share one range of values."""
    if not examples:
        raise ReelwrightError(f"{name}: holds no videos. Give at least one.")
    videos = [example.footage for example in examples if isinstance(example.footage, ArrayFootage)]
    value_range = value_range_of(name, videos, len(videos), settings)

    def ranged(example: Example) -> Example:
        video = example.footage
        if isinstance(video, ArrayFootage) and (settings.value_range or video.store.dtype != np.uint8):
            return replace(example, footage=replace(video, value_range=value_range))
        return example

    return ExampleTable.of(name, map(ranged, examples))


def _labels_file(path: Path, settings: DataSettings) -> Store:
    try:
        with path.open("rb") as file:
            if file.read(len(NPY_MAGIC)) == NPY_MAGIC:
                return stores_in(path)["video"]
        with open_text(path, settings.encoding, str(path.parent)) as text:
            return InMemory(np.array([trimmed(line) for line in text.read().rstrip().splitlines()], str))
    except OSError as error:
        raise ReelwrightError(f"{path}: cannot be read ({error.strerror}). Correct --labels.") from error
