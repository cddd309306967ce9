"""Opens a pack. This reads the manifest and maps the index, whatever the number of videos."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from reelwright.config.data import PackSettings
from reelwright.data.packs import checksums, columns, layout, legacy_signatures
from reelwright.data.packs.mapped_index import MappedIndex
from reelwright.data.packs.migration import add_mask_columns
from reelwright.data.packs.packed_masks import PackedMasks
from reelwright.data.packs.packed_video import PackedVideo, damaged_shard_error
from reelwright.data.packs.store import RemoteStore, open_store
from reelwright.data.packs.tracks import Track, decode_arrays
from reelwright.data.sources.categorical import Categorical, Codes
from reelwright.data.sources.dataset import Dataset, Example
from reelwright.io import remote_cache
from reelwright.io.errors import Problem, ReelwrightError, VideoError
from reelwright.io.urls import as_path
from reelwright.media.masks import Masks
from reelwright.media.pictures import no_pictures_error
from reelwright.media.signature import SCENE_SIDE, Signature
from reelwright.media.video_source import Arrays, VideoSource


def is_pack(path: Path) -> bool:
    return open_store(path).is_pack()


class Pack(Dataset):
    """Holds a data set in the form made for random clips. It has no decoder, so it can be pickled and forked."""

    def __init__(self, folder: Path, name: str | None = None) -> None:
        self.store = open_store(folder)
        folder = as_path(folder)
        self.path = self.store.path
        self.name = name or str(folder)
        if (manifest := self.store.manifest()) is None:
            raise ReelwrightError(f"{folder}: its packing did not finish. Run the same pack command again to resume.")
        checksums.verify_manifest(manifest, self.store.locate(layout.MANIFEST))
        try:
            self.settings = PackSettings(**manifest["settings"])
            self.skipped = tuple(Problem(**problem) for problem in manifest["skipped"])
            if stored_range := manifest.get("value_range"):
                black, white = stored_range
                self.value_range = black, white
            self._shards = {shard["name"]: shard["sha256"] for shard in manifest["shards"]}
            self._classes = tuple(manifest["classes"])
            self._count = int(manifest["videos"])
            self._index = Path(manifest["index"]).name
        except (KeyError, TypeError, ValueError) as error:
            raise ReelwrightError(f"{folder}: its manifest is damaged ({error}). Pack the videos again.") from error
        self.manifest = manifest
        self.benchmark = manifest.get("benchmark")
        self._rows: NDArray[np.int64] | None = None
        self._overrides: dict[str, list[Any]] = {}
        """These columns replace the index's, and have a value for each selected row."""
        self._map_index()

    @classmethod
    def made_from(cls, data: Dataset, folder: Path) -> "Pack":
        """Open the pack that was just written from this data, with what the data knows and a pack does not store."""
        pack = cls(folder, data.name)
        pack.warnings = data.warnings
        pack.value_range = data.value_range
        pack.benchmark = data.benchmark
        pack.feature_sources = data.feature_sources
        return pack

    def _map_index(self) -> None:
        path = self.store.locate(self._index)
        try:
            self._mapped = MappedIndex(self.store.index(self._index))
            self._table = add_mask_columns(self._mapped.table, layout.INDEX_SCHEMA, self.name)
            names = self._table.column_names
        except (OSError, pa.ArrowException, UnicodeError) as error:
            raise checksums.damaged_index(path, "is missing or damaged") from error
        if names != layout.INDEX_SCHEMA.names:
            raise checksums.damaged_index(path, "lacks columns")
        self._verifier = checksums.IndexVerifier(self._table, self.manifest, path, self._mapped.release)
        self._columns = dict(zip(self._table.column_names, self._table.columns, strict=True))
        self._whole_categoricals: dict[str, Categorical] = {}
        self._categoricals: dict[str, Categorical] = {}
        """The columns that were encoded so far: of the whole index, which all selections share, and of these rows."""

    def __getstate__(self) -> dict[str, Any]:
        mapped = ("_mapped", "_table", "_columns", "_verifier", "_whole_categoricals", "_categoricals")
        return {name: value for name, value in vars(self).items() if name not in mapped}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._map_index()

    def __len__(self) -> int:
        return self._count if self._rows is None else len(self._rows)

    @property
    def classes(self) -> tuple[str, ...]:
        return self._classes if self._rows is None and not self._overrides else super().classes

    def select(self, rows: Sequence[int] | Codes) -> "Pack":
        chosen = np.asarray(rows, np.int64)
        part = copy.copy(self)
        part._rows = chosen if self._rows is None else self._rows[chosen]
        part._overrides = {name: [values[row] for row in chosen] for name, values in self._overrides.items()}
        if len(chosen) != len(self) or (chosen != np.arange(len(self))).any():
            part._categoricals = {}
        return part

    def with_column(self, name: str, values: list[Any]) -> "Pack":
        changed = copy.copy(self)
        changed._overrides = self._overrides | {name: values}
        changed._categoricals = {other: column for other, column in self._categoricals.items() if other != name}
        return changed

    def column(self, name: str) -> list[Any]:
        return list(self._overrides[name] if name in self._overrides else self._values(name).to_pylist())

    def array(self, name: str) -> NDArray[Any]:
        """Return a column of numbers or booleans."""
        values = columns.to_numpy(self._whole(name))
        return values if self._rows is None else values[self._rows]

    def categorical(self, name: str) -> Categorical:
        if name not in self._categoricals:
            self._categoricals[name] = super().categorical(name) if name in self._overrides else self._encode(name)
        return self._categoricals[name]

    def _encode(self, name: str) -> Categorical:
        if name not in self._whole_categoricals:
            self._whole_categoricals[name] = columns.categorical(self._whole(name))
        whole = self._whole_categoricals[name]
        return whole if self._rows is None else whole.take(self._rows)

    def column_digest(self, name: str) -> bytes:
        return columns.text_digest(self._values(name))

    def rows_containing(self, name: str, text: str) -> Codes:
        return np.flatnonzero(columns.to_numpy(pc.match_substring(self._values(name), text)))

    def rows_with_warnings(self) -> Codes:
        counts = columns.to_numpy(pc.list_value_length(self._whole("warnings")))
        return np.flatnonzero(counts if self._rows is None else counts[self._rows])

    def _whole(self, name: str) -> Any:
        self._verifier.verify_columns(name)
        return self._columns[name]

    def _values(self, name: str) -> Any:
        rows = self._rows
        if rows is None or (len(rows) == self._count and (np.diff(rows, prepend=-1) == 1).all()):
            return self._whole(name)
        return columns.take(self._whole(name), rows)

    def has_track(self, track: str) -> bool:
        return track in self.categorical("track").values

    def remote_pieces(self, rows: NDArray[np.int64] | None = None, along: Any = 0) -> NDArray[np.int64] | None:
        """Return for each video the number of the remote piece that holds it, or None for a pack on a disk.

        `along` tells for each of the `rows` how far into the video to look, from 0 to 1.
        """
        if not isinstance(self.store, RemoteStore):
            return None
        shards = pc.index_in(self._values("shard"), pa.array(sorted(self._shards))).fill_null(-1).to_numpy()
        chosen = slice(None) if rows is None else rows
        start, length = (self._values(name).to_numpy()[chosen] for name in ("offset", "length"))
        within = (start + length * along).astype(np.int64) // remote_cache.PIECE_BYTES
        return np.asarray(shards[chosen].astype(np.int64) * 2**32 + within)

    def _cell(self, row: int, name: str) -> Any:
        row = row if self._rows is None else int(self._rows[row])
        self._verifier.verify_cell(row, name)
        return self._columns[name][row]

    def _example(self, row: int) -> Example:
        id_, labels, group, split, source = (
            self._overrides[name][row] if name in self._overrides else self._cell(row, name).as_py()
            for name in layout.EXAMPLE_SCHEMA.names
        )
        return Example(id_, tuple(labels), group, split, PackedSource(source, self, row))

    def timestamps(self, row: int) -> NDArray[np.float64]:
        return np.asarray(np.from_dlpack(self._cell(row, "times").values), np.float64)

    def is_timed(self, row: int) -> bool:
        return bool(self._cell(row, "timed").as_py())

    def key(self, row: int) -> str:
        return str(self._cell(row, "key").as_py())

    def signatures(self) -> Iterator[Signature | None]:
        """Yield views of the index, completed where an earlier version wrote them. Features have no signature."""
        return legacy_signatures.complete_signatures(self, list(self.stored_signatures()))

    def stored_signatures(self) -> Iterator[Signature | None]:
        self._verifier.verify_columns("hashes", "scene")  # far quicker than verifying each row
        rows = range(len(self)) if self._rows is None else self._rows.tolist()
        for row, frames in zip(rows, self.column("frames"), strict=True):
            if not (hashes := self._columns["hashes"][row]).is_valid:
                yield None
                continue
            scene = np.frombuffer(self._columns["scene"][row].as_buffer(), np.uint8).reshape(3, SCENE_SIDE, SCENE_SIDE)
            yield Signature(np.frombuffer(hashes.as_buffer(), "<u8").reshape(frames, -1), scene)

    def video(self, row: int) -> PackedVideo:
        self._mapped.count_read()
        if self._cell(row, "track").as_py() != "video":
            raise no_pictures_error(self._cell(row, "source").as_py())
        return PackedVideo(self.store, lambda name: self._cell(row, name))

    def has_masks(self) -> bool:
        self._verifier.verify_columns("masks")
        masks = self._columns["masks"]
        return masks.null_count < len(masks) and any(self.is_annotated(row) for row in range(len(self)))

    def is_annotated(self, row: int) -> bool:
        return bool(self._cell(row, "masks").is_valid)

    def masks(self, row: int) -> Masks | None:
        if not (cell := self._cell(row, "masks")).is_valid:
            return None
        name, start = (self._cell(row, column).as_py() for column in ("source", "arrays_offset"))
        return PackedMasks(name, self.store, self._shard(row), start, cell)

    def mask_digest(self, row: int) -> str | None:
        """Return the hash of the masks as they are read. `source_digest` covers the pictures alone."""
        cell = self._cell(row, "masks")
        return cell["digest"].as_py() if cell.is_valid else None

    def frame_names(self, row: int) -> tuple[str, ...] | None:
        names = self._cell(row, "frame_names")
        return tuple(names.values.to_pylist()) if names.is_valid else None

    def require_pictures(self) -> None:
        if self.has_track("features"):
            raise ReelwrightError(
                f"{self.name}: holds features, and this needs pictures. The models features-pool and features-lstm "
                "take them, and Python reads them as example.features."
            )

    def require_features(self) -> None:
        if self.has_track("video"):
            raise ReelwrightError(
                f"{self.name}: holds pictures, and this model takes features. `reelwright features` makes them."
            )

    def _read_member(self, row: int, prefix: str) -> bytes:
        start = self._cell(row, f"{prefix}offset").as_py()
        try:
            with self.store.open(self._shard(row), start) as file:
                file.seek(start)
                return file.read(self._cell(row, f"{prefix}length").as_py())
        except OSError as error:
            raise self._damaged(row, f"cannot be read ({error.strerror})") from error

    def _shard(self, row: int) -> str:
        return str(self._cell(row, "shard").as_py())

    def _damaged(self, row: int, cause: str) -> ReelwrightError:
        return damaged_shard_error(self._cell(row, "source").as_py(), self.store.locate(self._shard(row)), cause)

    def arrays(self, row: int) -> Arrays:
        self._mapped.count_read()
        if self._cell(row, "track").as_py() != "features":
            return {}
        try:
            return decode_arrays(self._read_member(row, "arrays_"))
        except ValueError as error:
            raise self._damaged(row, "fails its checksum") from error

    def track(self, row: int) -> Track:
        """Return a video as it was written, for copying into another pack."""
        cells = {name: self._cell(row, name).as_py() for name in layout.TRACK_SCHEMA.names}
        return Track(self._read_member(row, ""), self._read_member(row, "arrays_"), cells)


@dataclass(frozen=True)
class PackedSource(VideoSource):
    name: str
    pack: Pack
    row: int

    def open(self) -> PackedVideo:
        return self.pack.video(self.row)

    def arrays(self) -> Arrays:
        return self.pack.arrays(self.row)

    @property
    def has_masks(self) -> bool:
        return self.pack.is_annotated(self.row)

    def masks(self) -> Masks | None:
        return self.pack.masks(self.row)

    def frame_names(self) -> tuple[str, ...] | None:
        return self.pack.frame_names(self.row)


def holds_features(data: Dataset) -> bool:
    if isinstance(data, Pack):
        return data.categorical("track").values[:1] == ["features"]
    for example in data:
        with suppress(VideoError):  # reported when it is packed
            if isinstance(footage := example.footage, PackedSource):
                return holds_features(footage.pack)
            return not getattr(footage, "has_pictures", True)
    return False
