"""Reads VMZ's LMDB, which holds for each clip a video or its path, its labels, and perhaps a first frame and an id."""

import mmap
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from reelwright.config.data import DataConfig
from reelwright.data.sources.dataset import Example, ExampleTable, natural_sort_key
from reelwright.data.sources.lists.examples import list_root
from reelwright.data.sources.lists.spans import next_starts
from reelwright.data.sources.names import ucf_group
from reelwright.data.sources.paths import resolve
from reelwright.data.sources.records.lmdb_file import read_entries
from reelwright.data.sources.records.protos import Buffer, ByteRange, MalformedError, locate_field, parse
from reelwright.io.errors import Problem, ReelwrightError
from reelwright.media.subclip import Span, Subclip
from reelwright.media.video_source import OriginalSource, VideoFile

DATA_FILE = "data.mdb"
_TENSORS_FIELD = 1
_STRING_DATA_FIELD = 6
_LONGEST_PATH = 4096
_REMEDY = "Fetch or write the database again, or give --skip-bad to go on with the intact records."


@dataclass(frozen=True, slots=True)
class _Row:
    key: str
    video: str | ByteRange
    labels: tuple[str, ...]
    first_frame: int | None
    video_id: int | None


def read_vmz_database(path: Path, settings: DataConfig) -> ExampleTable:
    file = path / DATA_FILE if path.is_dir() else path
    rows = []
    problems = []
    try:
        with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if hasattr(mmap, "MADV_RANDOM"):  # or the system reads ahead, into the videos
                data.madvise(mmap.MADV_RANDOM)
            for raw_key, value in read_entries(data):
                key = raw_key.decode(errors="replace")
                try:
                    rows.append(_parse_row(key, data, value))
                except MalformedError as error:
                    problems.append(error.problem(f"{path}#{key}", _REMEDY))
    except MalformedError as error:
        problems.append(Problem(str(file), "damaged", f"the database is damaged: {error}", _REMEDY))
    except (OSError, ValueError) as error:  # ValueError: an empty file cannot be mapped
        raise ReelwrightError(f"{file}: cannot be read ({error}). Check the file and its permissions.") from error
    if not (rows or problems):
        problems.append(Problem(str(file), "unreadable", "the database is empty", "Write it again."))
    rows.sort(key=lambda row: natural_sort_key(row.key))
    return ExampleTable.of(str(path), _examples(path, file, rows, settings) if rows else (), problems).using("root")


def _parse_row(key: str, data: Buffer, value: ByteRange | MalformedError) -> _Row:
    if isinstance(value, MalformedError):
        raise value
    tensors = list(locate_field(data, value, _TENSORS_FIELD))
    strings = list(locate_field(data, tensors[0], _STRING_DATA_FIELD)) if len(tensors) > 1 else []
    if len(strings) != 1:
        raise MalformedError("it is not a video and a label, as VMZ writes them")
    # Nothing records which options wrote the database. A path differs from a video in being short text.
    start, end = strings[0]
    text = os.fsdecode(data[start:end]) if end - start <= _LONGEST_PATH else ""
    video = text if text and min(text) >= " " else strings[0]
    label, *optional = (parse("Caffe2Tensor", data[slice(*tensor)]) for tensor in tensors[1:])
    labels = tuple(dict.fromkeys(map(str, [*label.int32_data, *label.int64_data])))
    first_frame = next((number for tensor in optional for number in tensor.int32_data), None)
    video_id = next((number for tensor in optional for number in tensor.int64_data), None)
    return _Row(key, video, labels, first_frame, video_id)


def _examples(path: Path, file: Path, rows: Sequence[_Row], settings: DataConfig) -> Iterator[Example]:
    root = _root(file, [row.video for row in rows[:50] if isinstance(row.video, str)], settings)
    starts = [max(0, row.first_frame or 0) for row in rows]
    ids_repeat = len({row.video_id for row in rows}) < len(rows)
    for row, start, end in zip(rows, starts, next_starts([row.video for row in rows], starts), strict=True):
        group = str(row.video_id) if ids_repeat and row.video_id is not None else None
        id_ = row.video if isinstance(row.video, str) else row.key
        original: OriginalSource
        if isinstance(row.video, str):
            original = VideoFile(resolve(root, row.video))
            group = ucf_group(row.video) or group
        else:
            first, last = row.video
            original = VideoFile(f"{path}#{row.key}", (os.path.abspath(file), first, last - first))
        if row.first_frame is None:
            yield Example(id_, row.labels, group, None, original)
        else:
            span = Span(start, end, in_frames=True)
            yield Example(f"{id_}#{span}", row.labels, group or id_, None, Subclip(original, span))


def _root(file: Path, video_paths: Sequence[str], settings: DataConfig) -> str:
    """Returns the folder that holds the database, unless the videos are found inside the database's own."""
    if settings.root is not None or file.name != DATA_FILE:
        return list_root(file, settings)
    folders = os.path.normpath(file.parent / os.pardir), str(file.parent)
    return max(folders, key=lambda folder: sum(os.path.exists(resolve(folder, path)) for path in video_paths))
