"""Reads and writes the file of `reelwright features`, which has a row for each vector, video after video."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.data.sources.arrays.stores import Index, Store
from reelwright.data.sources.arrays.video_source import ArraySource
from reelwright.data.sources.dataset import Example, ExampleTable
from reelwright.data.sources.names import as_name, as_split, label_names
from reelwright.io.errors import ReelwrightError
from reelwright.io.extras import import_extra
from reelwright.io.outputs import OutputFile
from reelwright.media.fingerprint import ARRAY_NAMES, Fingerprint, from_arrays, to_arrays

SUFFIXES = (".npz", ".h5", ".hdf5")
VERSION_KEY = "reelwright_features"
FORMAT_VERSION = 2
_COLUMNS = ("videos", "ids", "labels", "groups", "splits")


def write_feature_file(
    target: OutputFile,
    features: NDArray[np.float32],
    examples: Sequence[Example],
    videos: NDArray[Any],
    starts: NDArray[Any],
    fingerprints: Sequence[Fingerprint],
) -> None:
    """Write a features file. `videos` has each row's index in `examples` and in `fingerprints`."""
    max_labels = max(1, *(len(example.labels) for example in examples))
    labels = np.array([[*example.labels, *[""] * (max_labels - len(example.labels))] for example in examples])
    texts = {f"{name}s": np.array([getattr(e, name) or "" for e in examples]) for name in ("id", "group", "split")}
    texts["labels"] = labels[:, 0] if max_labels == 1 else labels
    arrays: dict[str, Any] = {
        "features": features,
        "videos": videos,
        "starts": starts,
        VERSION_KEY: np.array(FORMAT_VERSION),
        **to_arrays(fingerprints),
    }
    with target.writing() as partial, partial.open("w+b") as file:
        if target.path.suffix.lower() == ".npz":
            np.savez(file, **arrays, **{name: values[videos] for name, values in texts.items()})
            return
        arrays |= {name: np.char.encode(values[videos], "utf-8", "backslashreplace") for name, values in texts.items()}
        with import_extra("h5py", "hdf5", "Writing HDF5").File(file, "w") as hdf5:
            hdf5.update(arrays)


def read_feature_file(name: str, stores: Mapping[str, Store]) -> ExampleTable:
    if np.max(stores[VERSION_KEY].read()) > FORMAT_VERSION:
        raise ReelwrightError(f"{name}: was written by a newer reelwright. Upgrade reelwright.")
    shapes = [stores[key].shape if key in stores else () for key in ("features", *_COLUMNS)]
    if len(shapes[0]) != 2 or not shapes[0][0] or any(shape[:1] != shapes[0][:1] for shape in shapes):
        raise ReelwrightError(f"{name}: features, {', '.join(_COLUMNS)} need a row for each vector. Write it again.")
    videos, ids, labels, groups, splits = (stores[key].read() for key in _COLUMNS)
    edges = [0, *(np.flatnonzero(videos[1:] != videos[:-1]) + 1).tolist(), len(videos)]
    examples = [
        Example(
            as_name(ids[start]),
            label_names(labels[start]),
            as_name(groups[start]) or None,
            as_split(splits[start], name),
            ArraySource(
                f"{name}#{index} ({as_name(ids[start])})", _RowSlice(stores["features"], start, end), "TF", 0, None
            ),
        )
        for index, (start, end) in enumerate(itertools.pairwise(edges))
    ]
    table = ExampleTable.of(name, examples)
    if stores.keys() >= set(ARRAY_NAMES):
        numbers = {example.footage.name: int(videos[start]) for example, start in zip(examples, edges, strict=False)}
        table.feature_sources = (functools.partial(_read_fingerprints, name, stores, numbers),)
    return table


def _read_fingerprints(name: str, stores: Mapping[str, Store], numbers: Mapping[str, int]) -> dict[str, Fingerprint]:
    """Reads the source videos' fingerprints, since the features themselves cannot reveal copies or leaks."""
    try:
        fingerprints = from_arrays({key: stores[key].read() for key in ARRAY_NAMES})
        return {video: fingerprints[number] for video, number in numbers.items()}
    except (ValueError, LookupError, TypeError) as error:
        raise ReelwrightError(f"{name}: its record of its videos is damaged. Write the features again.") from error


@dataclass(frozen=True)
class _RowSlice:
    store: Store
    start: int
    end: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.end - self.start, self.store.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.store.dtype

    def read(self, index: Index = ()) -> NDArray[Any]:
        return np.asarray(self.store.read((slice(self.start, self.end),))[index])

    def version(self) -> str:
        return f"{self.store.version()}|{self.start}-{self.end}"
