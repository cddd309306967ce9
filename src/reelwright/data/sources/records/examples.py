"""Turns TFRecord files into examples. Each file is read once, as a stream."""

import glob
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from reelwright.config.data import DataConfig
from reelwright.data.sources.annotated.mask_255 import infer_mask_255
from reelwright.data.sources.dataset import Example, ExampleTable
from reelwright.data.sources.names import as_split, decode_labels, split_in_name, ucf_group
from reelwright.data.sources.records.features import Record, StoredValue, decode_names
from reelwright.data.sources.records.layouts import ShapeMismatchError, detect_layout, keys_by_role
from reelwright.data.sources.records.protos import MalformedError
from reelwright.data.sources.records.tfrecord import REMEDY, RecordLocation, read_records
from reelwright.data.sources.records.video_source import Layout, RecordSource, flat_values
from reelwright.io.errors import BadVideosError, Problem, ReelwrightError
from reelwright.io.progress import ProgressBar, info
from reelwright.media.value_range import Extremes
from reelwright.media.video_source import OriginalSource, VideoFile

_MAX_SHAPE_MISMATCHES = 4
"""After this many, --shape is at fault and not the records."""
_SPLIT_FOLDER = re.compile(r"Split(\d+)")
_SHARD = re.compile(r"(.*-)(\d{3,6})(-of-)(\d{3,6})(\D.*)?")
_SUFFIX = re.compile(r"\.(tfrecords?|tfrec|tfr|record)(-\d+-of-\d+)?(\.(gz|gzip|zlib|z))?$", re.IGNORECASE)


def is_record_name(name: str) -> bool:
    return bool(_SUFFIX.search(name) or re.search(r"-\d{3,6}-of-\d{3,6}(\.gz)?$", name))


def shard_pattern(name: str) -> str:
    """Returns the glob pattern for train-*, train@10, or the stem of shards."""
    return name if re.search(r"[*?]", name) else glob.escape(re.sub(r"@\d+$", "", name)) + "-[0-9]*-of-[0-9]*"


@dataclass(frozen=True, slots=True)
class _Row:
    location: RecordLocation
    stored_name: str | None
    labels: tuple[StoredValue, ...]
    group: tuple[StoredValue, ...]
    split: str | None
    fps: float | None
    file: VideoFile | None


def read_record_files(name: str, files: Sequence[Path], settings: DataConfig, require_all_shards: bool) -> ExampleTable:
    """Read TFRecord files as examples.

    With `require_all_shards`, a shard that the others' names imply must be there.
    """
    numbered = all(_split_number(path) is not None for path in files)
    files = _official_split(name, files, settings)
    problems = list(_missing_shards(files)) if require_all_shards else []
    layout, rows, extremes = _scan(files, settings, problems)
    value_range = (
        settings.value_range or extremes.infer_and_report_range(name) if extremes.low <= extremes.high else None
    )
    if layout.masks:
        videos = [RecordSource(row.location, layout, None).mask_images for row in rows]
        layout = replace(layout, reading=infer_mask_255(name, videos, settings.mask_255))
    table = ExampleTable.of(name, _examples(rows, replace(layout, value_range=value_range or (0, 255))), problems)
    table.value_range = value_range
    if all(map(_split_number, files)):
        table.benchmark = "M-PACT"
    return table.using("keys", "official_split") if numbered else table.using("keys")


def _scan(files: Sequence[Path], settings: DataConfig, problems: list[Problem]) -> tuple[Layout, list[_Row], Extremes]:
    """Parses every record, and adds those that cannot be used to `problems`."""
    splits = _splits_by_name(files)
    layout = None
    rows = []
    extremes = Extremes()
    mismatches = []
    for path, found in _records(files):
        if isinstance(found, Problem):
            problems.append(found)
            continue
        location, payload = found
        try:
            record = Record(payload)
            layout = layout or detect_layout(location.name, record, settings)
            if layout.kind == "numbers":
                values = flat_values(record, layout.keys[0], layout.float_bytes)
                extremes.update(values[:0] if values.dtype == np.uint8 else values)
            rows.append(_parse_row(location, record, layout, splits[path], settings))
        except MalformedError as error:
            problems.append(error.problem(location.name, REMEDY))
        except ShapeMismatchError as error:
            mismatches.append(error)
            problems.append(
                Problem(location.name, "damaged", f"does not fit --shape {settings.to_dict()['shape']}", REMEDY)
            )
            if len(mismatches) == _MAX_SHAPE_MISMATCHES:
                raise mismatches[0] from None
    if layout is None or not rows:
        raise mismatches[0] if mismatches else BadVideosError.for_all(problems)
    return layout, rows, extremes


def _records(files: Sequence[Path]) -> Iterator[tuple[Path, tuple[RecordLocation, bytes] | Problem]]:
    sizes = [path.stat().st_size if path.is_file() else 0 for path in files]
    with ProgressBar("Reading records", sum(sizes)) as bar:
        for path, left in zip(files, sizes, strict=True):
            for found in read_records(path):
                yield path, found
                step = 0 if isinstance(found, Problem) else min(left, found[0].length)
                bar.advance(step)
                left -= step


def _parse_row(
    location: RecordLocation, record: Record, layout: Layout, split: str | None, settings: DataConfig
) -> _Row:
    roles = keys_by_role(record, settings)

    def first(role: str) -> str | None:
        return next(iter(decode_names([record.stored(roles.get(role))])[0]), None)

    location = replace(location, name=f"{location.name} ({first('id')})") if first("id") else location
    steps = record.steps(layout.keys[0])
    file = None
    if layout.kind == "file":
        if not steps or not (blobs := steps[0].blobs()):
            raise MalformedError("its video is empty")
        # protobuf gives no offsets, and any occurrence of the same bytes will do.
        file = VideoFile(
            location.name, (location.path, location.offset + record.payload.index(blobs[0]), len(blobs[0]))
        )
    rates = record.numbers(roles["fps"]) if "fps" in roles else np.empty(0)
    fps = settings.source_fps or (float(rates[0]) if len(rates) and 0 < rates[0] < 1e6 else None)
    labels = record.stored(roles.get("label"))
    group = record.stored(roles.get("group"))[:1]
    return _Row(location, first("id"), labels, group, as_split(first("split"), location.name) or split, fps, file)


def _examples(rows: Sequence[_Row], layout: Layout) -> Iterator[Example]:
    """Groups the records that share a name, since they are clips of one recording."""
    counts = Counter(row.stored_name for row in rows)
    all_labels = decode_labels(decode_names([row.labels for row in rows]))
    for row, labels, given in zip(rows, all_labels, decode_names([row.group for row in rows]), strict=True):
        stored = row.stored_name
        position = os.path.basename(row.location.name.removesuffix(f" ({stored})"))
        shared = stored is not None and counts[stored] > 1
        id_ = f"{stored} in {position}" if shared else stored or position
        # M-PACT puts the class in front of the file's name.
        group = (
            (given[0] if given else None)
            or (stored and ucf_group(stored[max(0, stored.find("_v_") + 1) :]))
            or (stored if shared else None)
        )
        source: OriginalSource = row.file or RecordSource(row.location, layout, row.fps)
        yield Example(id_, labels, group or None, row.split, source)


def _split_number(path: Path) -> int | None:
    found = _SPLIT_FOLDER.fullmatch(path.parent.parent.name)
    return int(found[1]) if found else None


def _official_split(name: str, files: Sequence[Path], settings: DataConfig) -> Sequence[Path]:
    """Keeps one of M-PACT's numbered split folders, since each holds the same videos."""
    by_number = defaultdict(list)
    for path in files:
        by_number[_split_number(path)].append(path)
    if None in by_number or len(by_number) == 1:
        return files
    number = settings.official_split or 1
    if number not in by_number:
        raise ReelwrightError(f"{name}: has no Split{number}. Give another --official-split.")
    info(f"{name}: using official split {number}. --official-split chooses another.")
    return by_number[number]


def _splits_by_name(files: Sequence[Path]) -> dict[Path, str | None]:
    """Reads splits from the files' folders, or else from their names, if not all give the same one."""
    for get_name in (lambda path: path.parent.name, lambda path: path.name):
        splits = {path: split_in_name(get_name(path)) for path in files}
        if len(set(splits.values())) > 1:
            return splits
    return dict.fromkeys(files)


def _missing_shards(files: Sequence[Path]) -> Iterator[Problem]:
    sets = defaultdict(set)
    for path in files:
        if found := _SHARD.fullmatch(path.name):
            sets[path.parent, found[1], len(found[2]), found[4], found[5] or ""].add(int(found[2]))
    for (folder, stem, width, total, suffix), present in sets.items():
        first = int(int(total) in present and 0 not in present)
        for number in sorted(set(range(first, first + int(total))) - present):
            path = folder / f"{stem}{number:0{width}d}-of-{total}{suffix}"
            yield Problem(str(path), "missing", f"this is one of {int(total)} shards, and it is not there", REMEDY)
