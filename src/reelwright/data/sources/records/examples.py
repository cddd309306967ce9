"""From TFRecord files to examples. Each file is read once, as a stream."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from reelwright.config.settings import DataSettings
from reelwright.data.sources.annotated.reading import decide_reading
from reelwright.data.sources.dataset import Example, ExampleTable
from reelwright.data.sources.names import as_split, decoded_labels, split_in_name, ucf_group
from reelwright.data.sources.provenance import Provenance
from reelwright.data.sources.records.features import Record, Stored, as_names
from reelwright.data.sources.records.layouts import Misfit, recognise, roles_in
from reelwright.data.sources.records.tfrecord import REMEDY, Place, read_records
from reelwright.data.sources.records.video_source import Layout, RecordSource, flat_values
from reelwright.data.sources.records.wire import Malformed
from reelwright.io.errors import BadVideosError, Problem, ReelwrightError
from reelwright.io.progress import ProgressBar, say
from reelwright.media.value_range import Extremes
from reelwright.media.video_source import Original, VideoFile

_MISFITS_TO_BLAME_THE_SHAPE = 4
_SPLIT_FOLDER = re.compile(r"Split(\d+)")
_SHARD = re.compile(r"(.*-)(\d{3,6})(-of-)(\d{3,6})(\D.*)?")
_SUFFIX = re.compile(r"\.(tfrecords?|tfrec|tfr|record)(-\d+-of-\d+)?(\.(gz|gzip|zlib|z))?$", re.IGNORECASE)


def is_record_name(name: str) -> bool:
    return bool(_SUFFIX.search(name) or re.search(r"-\d{3,6}-of-\d{3,6}(\.gz)?$", name))


@dataclass(frozen=True, slots=True)
class _Row:
    place: Place
    stored_name: str | None
    labels: tuple[Stored, ...]
    group: tuple[Stored, ...]
    split: str | None
    fps: float | None
    file: VideoFile | None


def read_record_files(name: str, files: Sequence[Path], settings: DataSettings, whole_set: bool) -> ExampleTable:
    """With `whole_set`, a shard that the others' names imply must be there."""
    numbered = all(_SPLIT_FOLDER.fullmatch(path.parent.parent.name) for path in files)
    files = _official_split(name, files, settings)
    splits = _splits_by_name(files)
    problems = list(_missing_shards(files)) if whole_set else []
    layout, rows, extremes, misfits = None, [], Extremes(), []
    for path, found in _records(files):
        if isinstance(found, Problem):
            problems.append(found)
            continue
        place, payload = found
        try:
            record = Record(payload)
            layout = layout or recognise(place.name, record, settings)
            if layout.kind == "numbers":
                values = flat_values(record, layout.keys[0], layout.float_bytes)
                extremes.see(values[:0] if values.dtype == np.uint8 else values)
            rows.append(_row(place, record, layout, splits[path], settings))
        except Malformed as error:
            problems.append(Problem(place.name, "damaged", f"the record does not parse: {error}", REMEDY))
        except Misfit as error:
            misfits.append(error)
            problems.append(Problem(place.name, "damaged", f"does not fit --shape {settings.shape}", REMEDY))
            if len(misfits) == _MISFITS_TO_BLAME_THE_SHAPE:
                raise misfits[0] from None
    if layout is None or not rows:
        raise misfits[0] if misfits else BadVideosError.for_all(problems)
    value_range = settings.black_and_white or extremes.announced_range(name) if extremes.low <= extremes.high else None
    if layout.masks:
        videos = [RecordSource(row.place, layout, None).mask_images for row in rows]
        layout = replace(layout, reading=decide_reading(name, videos, settings.mask_255))
    table = ExampleTable.of(name, _examples(rows, replace(layout, value_range=value_range or (0, 255))))
    table.skipped, table.value_range = tuple(problems), value_range
    table.takes = frozenset({"keys", "official_split"} if numbered else {"keys"})
    if all(map(_split_number, files)):
        table.provenance = Provenance("M-PACT")
    return table


def _records(files: Sequence[Path]) -> Iterator[tuple[Path, tuple[Place, bytes] | Problem]]:
    sizes = [path.stat().st_size if path.is_file() else 0 for path in files]
    with ProgressBar("Reading records", sum(sizes)) as bar:
        for path, left in zip(files, sizes, strict=True):
            for found in read_records(path):
                yield path, found
                bar.advance(step := 0 if isinstance(found, Problem) else min(left, found[0].length))
                left -= step


def _row(place: Place, record: Record, layout: Layout, split: str | None, settings: DataSettings) -> _Row:
    roles = roles_in(record, settings)

    def first(role: str) -> str | None:
        return next(iter(as_names([record.stored(roles.get(role))])[0]), None)

    place = replace(place, name=f"{place.name} ({first('id')})") if first("id") else place
    steps, file = record.steps(layout.keys[0]), None
    if layout.kind == "file":
        if not steps or not steps[0].parts:
            raise Malformed("its video is empty")
        start, end = steps[0].parts[0]
        file = VideoFile(place.name, (place.path, place.offset + start, end - start))
    rates = record.numbers(roles["fps"]) if "fps" in roles else np.empty(0)
    fps = settings.source_fps or (float(rates[0]) if len(rates) and 0 < rates[0] < 1e6 else None)
    labels = record.stored(roles.get("label"))
    group = record.stored(roles.get("group"))[:1]
    return _Row(place, first("id"), labels, group, as_split(first("split"), place.name) or split, fps, file)


def _examples(rows: Sequence[_Row], layout: Layout) -> Iterator[Example]:
    """Records that share a name are clips of one recording."""
    counts = Counter(row.stored_name for row in rows)
    every_label = decoded_labels(as_names([row.labels for row in rows]))
    for row, labels, given in zip(rows, every_label, as_names([row.group for row in rows]), strict=True):
        stored = row.stored_name
        position = os.path.basename(row.place.name.removesuffix(f" ({stored})"))
        shared = stored is not None and counts[stored] > 1
        id_ = f"{stored} in {position}" if shared else stored or position
        # M-PACT puts the class in front of the file's name.
        group = (
            (given[0] if given else None)
            or (stored and ucf_group(stored[max(0, stored.find("_v_") + 1) :]))
            or (stored if shared else None)
        )
        video_source: Original = row.file or RecordSource(row.place, layout, row.fps)
        yield Example(id_, labels, group or None, row.split, video_source)


def _split_number(path: Path) -> int | None:
    found = _SPLIT_FOLDER.fullmatch(path.parent.parent.name)
    return int(found[1]) if found else None


def _official_split(name: str, files: Sequence[Path], settings: DataSettings) -> Sequence[Path]:
    """M-PACT keeps each numbered split in a folder, and each holds the same videos."""
    by_number = defaultdict(list)
    for path in files:
        by_number[_split_number(path)].append(path)
    if None in by_number or len(by_number) == 1:
        return files
    number = settings.official_split or 1
    if number not in by_number:
        raise ReelwrightError(f"{name}: has no Split{number}. Give another --official-split.")
    say(f"{name}: using official split {number}. --official-split chooses another.")
    return by_number[number]


def _splits_by_name(files: Sequence[Path]) -> dict[Path, str | None]:
    """From the files' folders, or else their names, where these tell some files from others."""
    for naming in (lambda path: path.parent.name, lambda path: path.name):
        splits = {path: split_in_name(naming(path)) for path in files}
        if len(set(splits.values())) > 1:
            return splits
    return dict.fromkeys(files)


def _missing_shards(files: Sequence[Path]) -> Iterator[Problem]:
    sets = defaultdict(set)
    for path in files:
        if found := _SHARD.fullmatch(path.name):
            sets[path.parent, found[1], len(found[2]), found[4], found[5] or ""].add(int(found[2]))
    for (folder, stem, width, total, suffix), there in sets.items():
        first = int(int(total) in there and 0 not in there)
        for number in sorted(set(range(first, first + int(total))) - there):
            path = folder / f"{stem}{number:0{width}d}-of-{total}{suffix}"
            yield Problem(str(path), "missing", f"this is one of {int(total)} shards, and it is not there", REMEDY)
