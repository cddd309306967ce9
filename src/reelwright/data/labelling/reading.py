"""Turns any data into items to label, with the labels and the other columns that it has."""

import functools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from reelwright.data.labelling.rows import BACKGROUND, GIVEN, Item, Listing, Row
from reelwright.data.sources.annotated.video_source import Annotated, base_source, unwrap_subclip
from reelwright.data.sources.arrays.video_source import ArrayFile
from reelwright.data.sources.dataset import Dataset, Example, interval_lists_of
from reelwright.data.sources.frames import FrameFolder, Still
from reelwright.data.sources.interval_lists import UNREVIEWED, IntervalList, is_unreviewed, recording_id
from reelwright.data.sources.lists.reviewed import MASKS, ORIGIN_HEADINGS, PICKED_BY
from reelwright.data.sources.spelling import spelling_key
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import info
from reelwright.media.subclip import Span, Subclip, apply_framing
from reelwright.media.video_source import VideoFile, VideoSource

_UNNAMED = "event"
_SET_ASIDE = "label_original"
_Entry = tuple[Example, Span | None, Row]
"""A row with its example, and the span that makes the example a clip."""


def read_listing(data: Dataset, task: str, folder: Path) -> Listing:
    """Return the data's items for a task. `folder` is that of the list which will name them."""
    reader = _Reader(data, folder)
    entries = {"classify": reader.clips, "events": reader.recordings, "segment": reader.videos}[task]()
    items: dict[str, Item] = {}
    rows = defaultdict(list)
    for example, span, row in entries:
        item = reader.item(example, span)
        rows[items.setdefault(item.key, item).key].append(row)
    shared = _shared_headings(list(rows.values()))
    for key, item in items.items():
        cells = {name: cell for row in reversed(rows[key]) for name, cell in row.cells.items() if name in shared}
        items[key] = replace(item, cells=cells)
    return Listing(list(items.values()), list(map(tuple, rows.values())), list(reader.headings))


def _shared_headings(items: Sequence[Sequence[Row]]) -> set[str]:
    """Return the columns that describe whole videos. With one row for each timed video, a cell may be an event's."""
    headings = {name for rows in items for row in rows for name in row.cells}
    if not any(rows[1:] for rows in items) and any(row.start or row.end for rows in items for row in rows):
        headings = set()
    varying = {name for rows in items for name in headings if len({row.cells.get(name) for row in rows}) > 1}
    return (headings - varying) | {"group", "split"}


class _Reader:
    def __init__(self, data: Dataset, folder: Path) -> None:
        self._data = data
        self._folder = folder
        self._real = functools.cache(os.path.realpath)
        self._edges = functools.cache(_frame_edges)
        self.headings: dict[str, None] = {}

    def item(self, example: Example, span: Span | None) -> Item:
        source = base_source(example.footage)
        _require_own_file(self._data.name, source)
        settings = self._data.opened_with
        span = span and replace(span, start=round(span.start, 6), end=round(span.end, 6))  # as the list has it
        footage = apply_framing(Subclip(source, span) if span else source, settings.kept_region, settings.deinterlacing)
        return Item(self._path(source.name), span, example.id if span else recording_id(example.id), footage)

    def _path(self, name: str | Path) -> str:
        """Links among folders are resolved, so that `..` means what it seems to. A link to a video keeps its name."""
        parent, last = os.path.split(os.path.join(os.getcwd(), name).rstrip("/\\"))
        path = Path(os.path.normpath(os.path.join(self._real(parent), last)))
        with suppress(ValueError):  # it lies on another drive
            if Path(os.path.commonpath([path, self._folder])) != Path(path.anchor):
                path = Path(os.path.relpath(path, self._folder))
        return path.as_posix()

    def _rows(self, data: Dataset) -> Iterator[tuple[Example, Row]]:
        """Yield each example with a row that has all but its times."""
        for example, found in zip(data, data.other_cells(), strict=True):
            cells = dict(found)
            origins = [cells.pop(name) for name in ORIGIN_HEADINGS.values() if name in cells]
            picked_by = cells.pop(PICKED_BY, "") if origins else ""
            if origins and (masks := cells.pop(MASKS, "")):
                masks = self._path(Path(self._data.opened_with.root or Path(self._data.name).parent, masks))
            else:
                source = unwrap_subclip(example.footage)
                masks = self._path(source.mask_path) if isinstance(source, Annotated) else ""
            own_group = example.group if example.group != recording_id(example.id) else None
            cells = {name: cell for name, cell in (("group", own_group), ("split", example.split)) if cell} | cells
            self.headings |= dict.fromkeys(cells)
            labels = (UNREVIEWED,) if any(map(is_unreviewed, example.labels)) else example.labels
            origin = origins[0] if origins else GIVEN if masks or set(labels) - {UNREVIEWED} else ""
            filled = {name: cell for name, cell in cells.items() if cell}
            yield example, Row(labels=labels, origin=origin, picked_by=picked_by, masks=masks, cells=filled)

    def _set_aside(self, row: Row) -> Row:
        """Keep in a column what only looks like a label."""
        if not row.labels or not row.is_reviewed:
            return row.model_copy(update={"labels": (UNREVIEWED,), "origin": ""})
        self.headings[_SET_ASIDE] = None
        return Row(cells=row.cells | {_SET_ASIDE: ";".join(row.labels)})

    def clips(self) -> Iterator[_Entry]:
        """An empty label is one that is still to be given, and so is one in the table that `predict` writes."""
        for example, row in self._rows(self._data):
            is_predicted = row.origin == GIVEN and any(f"p({name})" in row.cells for name in row.labels)
            yield example, _span(example), row if row.labels and not is_predicted else self._set_aside(row)

    def videos(self) -> Iterator[_Entry]:
        seen = set()
        for example, row in self._rows(self._data):
            if (name := base_source(example.footage).name) not in seen:
                seen.add(name)
                labels = () if _span(example) or not row.is_reviewed else row.labels
                yield example, None, row.model_copy(update={"labels": labels})

    def recordings(self) -> Iterator[_Entry]:
        if not self._data.interval_lists and os.path.isdir(self._data.name):  # a folder's name is no event
            yield from ((example, None, self._set_aside(row)) for example, row in self._rows(self._data))
            return
        for listed in interval_lists_of(self._data):
            if listed.ambiguity:
                raise ReelwrightError(listed.ambiguity)
            entries = self._intervals(listed)
            yield from _as_proposals(self._data.name, entries) if listed.is_predicted else entries

    def _intervals(self, listed: IntervalList) -> Iterator[_Entry]:
        table = listed.selected_rows(self._data)
        has_labels = bool(self._data.classes or table.classes)
        background = set(map(spelling_key, (BACKGROUND, *listed.background)))
        spellings = {spelling_key(name): name for name in self._data.classes} | dict.fromkeys(background, BACKGROUND)
        # Only a list with times says that nothing happens in a recording by naming it alone.
        no_label = BACKGROUND if self._data.interval_lists else UNREVIEWED
        last_ends: dict[str, tuple[Example, Row]] = {}
        for example, row in self._rows(table):
            span = _span(example)
            labels = row.labels or (_UNNAMED if span and not has_labels else no_label,)
            row = row.model_copy(update=self._seconds(example, span))
            for label in labels:
                yield example, None, row.model_copy(update={"labels": (spellings.get(spelling_key(label), label),)})
            name = base_source(example.footage).name
            if listed.per_frame and (row.end or 0) > (last_ends.get(name, (example, Row()))[1].end or 0):
                last_ends[name] = example, row
        for example, row in last_ends.values():  # the frames after the last label were not looked at
            yield example, None, Row(start=row.end or 0, cells=row.cells)

    def _seconds(self, example: Example, span: Span | None) -> dict[str, float | None]:
        times = [span.start, span.end] if span else [0, np.inf]
        if span and span.in_frames:
            edges = self._edges(base_source(example.footage))
            step = edges[-1] - edges[-2]
            beyond = np.maximum(np.array(times) - (len(edges) - 1), 0) * step
            times = (np.interp(np.ceil(times), np.arange(len(edges)), edges) + beyond).tolist()
        return {"start": round(float(times[0]), 6), "end": None if times[1] == np.inf else round(float(times[1]), 6)}


def _as_proposals(name: str, entries: Iterable[_Entry]) -> Iterator[_Entry]:
    """Leave the recordings unreviewed, with a row that is no label for each event that a model found."""
    info(f"{name}: has the columns that `predict` writes, so its events are proposals until you accept them.")
    seen = set()
    for example, _, row in entries:
        if (video := base_source(example.footage).name) not in seen:
            seen.add(video)
            yield example, None, Row()
        if row.is_reviewed and row.labels != (BACKGROUND,):
            yield (
                example,
                None,
                row.model_copy(update={"labels": (UNREVIEWED,), "origin": f"predicted: {row.labels[0]}"}),
            )


def _span(example: Example) -> Span | None:
    return example.footage.span if isinstance(example.footage, Subclip) else None


def _frame_edges(source: VideoSource) -> NDArray[np.float64]:
    with source.open() as video:
        if not video.timed:
            raise ReelwrightError(f"{video.name}: has no frame rate, so its events have no times. Give --source-fps.")
        return np.append(video.timestamps, video.end_seconds)


def _require_own_file(name: str, source: VideoSource) -> None:
    if type(source) is VideoFile and not source.inside:
        return
    if type(source) not in (FrameFolder, Still, ArrayFile) or not os.path.exists(source.name):
        raise ReelwrightError(
            f"{name}: a label list names files on this machine, and {source.name} is not one. "
            "Give video files or folders of frames, and not a pack, records, stacked arrays or object storage."
        )
