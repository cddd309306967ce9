"""Opens a pack. This reads the manifest and maps the index, whatever the number of videos."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reelwright.core.errors import Problem, ReelwrightError
from reelwright.core.files import read_versioned_json
from reelwright.core.settings import PackSettings
from reelwright.packs import layout
from reelwright.packs.packed_video import PackedVideo
from reelwright.sources.dataset import Dataset, Example


def is_pack(path: Path) -> bool:
    return (path / layout.MARKER).exists() or ((path / layout.MANIFEST).is_file() and any(path.glob("index-*.arrow")))


class Pack(Dataset):
    """A data set in the form made for random clips. It holds no decoder, so it can be pickled and forked."""

    def __init__(self, folder: Path, name: str | None = None) -> None:
        self.path, self.name = folder.absolute(), name or str(folder)
        if not (folder / layout.MANIFEST).exists():
            raise ReelwrightError(f"{folder}: its packing did not finish. Run the same pack command again to resume.")
        manifest = read_versioned_json(folder / layout.MANIFEST, "pack", layout.FORMAT_VERSION)
        try:
            self.settings = PackSettings(**manifest["settings"])
            self.skipped = tuple(Problem(**problem) for problem in manifest["skipped"])
            self._classes, self._count = tuple(manifest["classes"]), int(manifest["videos"])
            self._index_path = self.path / Path(manifest["index"]).name
        except (KeyError, TypeError, ValueError) as error:
            raise ReelwrightError(f"{folder}: its manifest is damaged ({error}). Pack the videos again.") from error
        self._rows: NDArray[np.int64] | None = None
        self._map_index()

    def _map_index(self) -> None:
        try:
            with pa.memory_map(str(self._index_path)) as file:
                self._table = pa.ipc.open_file(file).read_all()
        except (OSError, pa.ArrowException) as error:
            raise ReelwrightError(
                f"{self._index_path}: the pack's index is missing or damaged. Pack the videos again."
            ) from error
        self._columns = dict(zip(self._table.column_names, self._table.columns, strict=True))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_table", "_columns")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._map_index()

    def __len__(self) -> int:
        return self._count if self._rows is None else len(self._rows)

    @property
    def classes(self) -> tuple[str, ...]:
        return self._classes if self._rows is None else super().classes

    def select(self, rows: Sequence[int]) -> "Pack":
        chosen = np.asarray(rows, np.int64)
        part = copy.copy(self)
        part._rows = chosen if self._rows is None else self._rows[chosen]
        return part

    def column(self, name: str) -> list[Any]:
        values = self._columns[name]
        return list((values if self._rows is None else values.take(self._rows)).to_pylist())

    def _cell(self, row: int, name: str) -> Any:
        return self._columns[name][row if self._rows is None else int(self._rows[row])]

    def _example(self, row: int) -> Example:
        id_, labels, group, split, source = (self._cell(row, name).as_py() for name in layout.EXAMPLE_SCHEMA.names)
        return Example(id_, tuple(labels), group, split, _PackedFootage(source, self, row))

    def timestamps(self, row: int) -> NDArray[np.float64]:
        return np.asarray(self._cell(row, "times").values.to_numpy())

    def video(self, row: int) -> PackedVideo:
        return PackedVideo(self.path, lambda name: self._cell(row, name))


@dataclass(frozen=True, slots=True)
class _PackedFootage:
    name: str
    pack: Pack
    row: int

    def open(self) -> PackedVideo:
        return self.pack.video(self.row)
