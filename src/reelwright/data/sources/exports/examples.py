"""Turns an export's intervals into examples, in the same way as a plain list's rows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reelwright.config.data import DataConfig
from reelwright.data.sources.dataset import ExampleTable
from reelwright.data.sources.exports.intervals import Interval
from reelwright.data.sources.exports.reading import read_export
from reelwright.data.sources.lists.examples import examples_from_columns, list_root
from reelwright.io.progress import format_count, info
from reelwright.media.subclip import Span

_POINT_MARGIN_SECONDS = 0.5


def open_export(path: Path, settings: DataConfig) -> ExampleTable | None:
    """Return an example for each interval, or None if no annotation tool made the file."""
    root = list_root(path, settings)
    export = read_export(path, settings, root)
    if export is None:
        return None
    intervals = export.intervals
    if points := sum(map(_is_point, intervals)):
        info(f"{path}: has {format_count(points, 'point event')}. The clip of each is the second around it.")
    clips = _merge_identical([_widen(interval) if _is_point(interval) else interval for interval in intervals])
    spans = [clip.span for clip in clips]
    columns = {name: [getattr(clip, name) for clip in clips] for name in ("path", "labels", "group", "split")}
    table = examples_from_columns(str(path), columns, spans if any(spans) else None, settings, root)
    table.skipped = tuple(export.problems)
    return table.using("source_fps") if export.accepts_fps else table


def _is_point(interval: Interval) -> bool:
    return interval.span is not None and interval.span.start == interval.span.end and not interval.span.in_frames


def _widen(point: Interval) -> Interval:
    time = point.span.start if point.span else 0
    start = max(0, round(time - _POINT_MARGIN_SECONDS, 6))
    return replace(point, span=Span(start, round(time + _POINT_MARGIN_SECONDS, 6)))


def _merge_identical(intervals: Sequence[Interval]) -> list[Interval]:
    """Make one clip with several labels of the intervals that show the very same frames."""
    clips: dict[tuple[str, Span | None], Interval] = {}
    for interval in intervals:
        key = (interval.path, interval.span)
        first = clips.get(key, interval)
        clips[key] = replace(first, labels=tuple(dict.fromkeys(first.labels + interval.labels)))
    return list(clips.values())
