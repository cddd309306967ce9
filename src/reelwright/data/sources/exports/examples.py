"""Turns an export's intervals into examples, in the same way as a plain list's rows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reelwright.config.data import DataConfig
from reelwright.data.sources.dataset import ExampleTable
from reelwright.data.sources.exports.intervals import Export, Interval
from reelwright.data.sources.exports.reading import read_export
from reelwright.data.sources.lists.examples import describe_list, examples_from_columns, list_root
from reelwright.data.sources.names import as_name
from reelwright.data.sources.paths import resolve, video_source_at
from reelwright.media.subclip import Span
from reelwright.media.video_source import OriginalSource


def open_export(path: Path, settings: DataConfig) -> ExampleTable | None:
    """Return an example for each interval, or None if no annotation tool made the file."""
    root = list_root(path, settings)
    export = read_export(path, settings, root)
    return None if export is None else examples_from_export(str(path), export, settings, root)


def examples_from_export(name: str, export: Export, settings: DataConfig, root: str) -> ExampleTable:
    transposed = settings.replace(axes="FT")

    def locate(path: str) -> OriginalSource:
        return video_source_at(resolve(root, path), transposed if path in export.time_last else settings)

    clips = _merge_identical(export.intervals)
    spans = [clip.span for clip in clips]
    columns = {field: [getattr(clip, field) for clip in clips] for field in ("path", "labels", "group", "split")}
    table = examples_from_columns(name, columns, spans if any(spans) else None, settings, root, locate, False)
    background = (*export.background, *filter(None, [as_name(settings.background)]))
    describe_list(table, is_export=True, per_frame=export.per_frame, background=background)
    table.skipped = tuple(export.problems)
    return table.using("source_fps") if export.accepts_fps else table


def _merge_identical(intervals: Sequence[Interval]) -> list[Interval]:
    """Make one clip with several labels of the intervals that show the very same frames."""
    clips: dict[tuple[str, Span | None], Interval] = {}
    for interval in intervals:
        key = (interval.path, interval.span)
        first = clips.get(key, interval)
        clips[key] = replace(first, labels=tuple(dict.fromkeys(first.labels + interval.labels)))
    return list(clips.values())
