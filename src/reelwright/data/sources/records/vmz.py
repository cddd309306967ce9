"""VMZ's LMDB: for each clip a video or its path, its labels, and perhaps a first frame and an id."""

import mmap
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from reelwright.config.settings import DataSettings
from reelwright.data.sources.dataset import Example, ExampleTable, natural_order
from reelwright.data.sources.lists.examples import root_of
from reelwright.data.sources.lists.spans import next_starts
from reelwright.data.sources.names import ucf_group
from reelwright.data.sources.paths import resolve
from reelwright.data.sources.records.lmdb_file import entries
from reelwright.data.sources.records.wire import Buffer, Extent, Malformed, integers, values
from reelwright.io.errors import BadVideosError, Problem, ReelwrightError
from reelwright.media.excerpt import Excerpt, Span
from reelwright.media.video_source import Original, VideoFile, VideoSource

DATA_FILE = "data.mdb"
_INT32S, _STRINGS, _INT64S = 4, 6, 10
_LONGEST_PATH = 4096
_REMEDY = "Fetch or write the database again, or give --skip-bad to go on with the sound records."


@dataclass(frozen=True, slots=True)
class _Row:
    key: str
    video: str | Extent
    labels: tuple[str, ...]
    first_frame: int | None
    video_id: int | None


def read_vmz_database(path: Path, settings: DataSettings) -> ExampleTable:
    file = path / DATA_FILE if path.is_dir() else path
    rows, problems = [], []
    try:
        with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
            for raw_key, value in entries(data):
                key = raw_key.decode(errors="replace")
                try:
                    rows.append(_row(key, data, value))
                except Malformed as error:
                    problems.append(Problem(f"{path}#{key}", "damaged", f"the record does not parse: {error}", _REMEDY))
    except Malformed as error:
        problems.append(Problem(str(file), "damaged", f"the database is damaged: {error}", _REMEDY))
    except (OSError, ValueError) as error:  # ValueError: an empty file cannot be mapped
        raise ReelwrightError(f"{file}: cannot be read ({error}). Check the file and its permissions.") from error
    if not rows:
        problems = problems or [Problem(str(file), "unreadable", "the database is empty", "Write it again.")]
        raise BadVideosError.for_all(problems)
    rows.sort(key=lambda row: natural_order(row.key))
    table = ExampleTable.of(str(path), _examples(path, file, rows, settings))
    table.skipped = tuple(problems)
    return table


def _row(key: str, data: Buffer, value: Extent | Malformed) -> _Row:
    if isinstance(value, Malformed):
        raise value
    tensors = values(data, value, 1)
    if len(tensors) < 2 or len(strings := values(data, tensors[0], _STRINGS)) != 1:
        raise Malformed("it is not a video and a label, as VMZ writes them")

    def numbers(among: Sequence[Extent], field: int) -> list[int]:
        return [number for tensor in among for number in integers(data, values(data, tensor, field))]

    # Nothing records which options wrote the database. A path is told from a video by being short text.
    start, end = strings[0]
    text = os.fsdecode(data[start:end]) if end - start <= _LONGEST_PATH else "\0"
    video = text if text and min(text) >= " " else strings[0]
    labels = tuple(dict.fromkeys(map(str, numbers(tensors[1:2], _INT32S) + numbers(tensors[1:2], _INT64S))))
    first_frame, video_id = (next(iter(numbers(tensors[2:], field)), None) for field in (_INT32S, _INT64S))
    return _Row(key, video, labels, first_frame, video_id)


def _examples(path: Path, file: Path, rows: Sequence[_Row], settings: DataSettings) -> Iterator[Example]:
    root = _root(file, [row.video for row in rows[:50] if isinstance(row.video, str)], settings)
    starts = [max(0, row.first_frame or 0) for row in rows]
    ids_repeat = len({row.video_id for row in rows}) < len(rows)
    for row, start, end in zip(rows, starts, next_starts([row.video for row in rows], starts), strict=True):
        group = str(row.video_id) if ids_repeat and row.video_id is not None else None
        original: Original
        if isinstance(row.video, str):
            id_, original, group = row.video, VideoFile(resolve(root, row.video)), ucf_group(row.video) or group
        else:
            id_, (first, last) = row.key, row.video
            original = VideoFile(f"{path}#{row.key}", (os.path.abspath(file), first, last - first))
        video_source: VideoSource = original
        if row.first_frame is not None:
            span = Span(start, end, in_frames=True)
            id_, group, video_source = f"{id_}#{span}", group or id_, Excerpt(original, span)
        yield Example(id_, row.labels, group, None, video_source)


def _root(file: Path, written: Sequence[str], settings: DataSettings) -> str:
    """The folder that holds the database, unless the videos are found inside the database's own."""
    if settings.root is not None or file.name != DATA_FILE:
        return root_of(file, settings)
    folders = os.path.normpath(file.parent / os.pardir), str(file.parent)
    return max(folders, key=lambda folder: sum(os.path.exists(resolve(folder, path)) for path in written))
