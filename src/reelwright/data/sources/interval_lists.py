"""Keeps what a list says about the time in its recordings, beside the clips that are cut by it."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from reelwright.data.sources.dataset import Dataset

UNREVIEWED = "unreviewed"
_UNREVIEWED_SPELLINGS = re.compile(r"(?i)(un|not)[ _-]?reviewed")
CLIP_ID = re.compile(r"(.+)#[\d.e+-]+-[\d.e+]*[sf]")


def is_unreviewed(label: str) -> bool:
    """Return whether the label marks time that nobody looked at. It never becomes a class."""
    return bool(_UNREVIEWED_SPELLINGS.fullmatch(label))


def recording_id(example_id: str) -> str:
    """Return an example's id without the span that it was cut by."""
    return clip[1] if (clip := CLIP_ID.fullmatch(example_id)) else example_id


@dataclass(frozen=True)
class IntervalList:
    """Holds one list's rows as they were written. Its clips alone would lose points, gaps and unreviewed time."""

    rows: "Dataset"
    """Each has its exact span, and the id of its clip. Some have no clip, such as a recording with no events."""
    clips: "Dataset"
    """A data set that lacks some of these examples is a selection."""
    is_export: bool = False
    is_predicted: bool = False
    """Whether it has just the columns that `predict` writes."""
    per_frame: bool = False
    """Whether every frame has a label, so that the rows end where the labelling does."""
    background: tuple[str, ...] = ()
    """These labels stand for no event."""
    unit_options: Mapping[str, str] = field(default_factory=dict)
    """These flags would read the times in another unit, by the unit's suffix, such as `_ms`."""
    ambiguity: str | None = None
    """This error says why the rows cannot be read as events, although they cut clips."""

    def selected_rows(self, data: "Dataset") -> "Dataset":
        """Return all the rows of each recording that still has an example in the data.

        A recording that never had one goes with its split, if that is there whole.
        """
        clips = set(_keys(self.clips))
        kept = clips.intersection(_keys(data))
        if kept == clips:
            return self.rows
        whole_splits = {split for _, split in kept} - {split for _, split in clips - kept}
        chosen = {recording_id(id_) for id_, _ in kept}
        dropped = {recording_id(id_) for id_, _ in clips} - chosen
        rows = [(recording_id(id_), split) for id_, split in _keys(self.rows)]
        chosen |= {recording for recording, split in rows if split in whole_splits} - dropped
        return self.rows.select([row for row, (recording, _) in enumerate(rows) if recording in chosen])

    def with_changes(self, name: str, changes: Mapping[tuple[str, Any], Any]) -> Self:
        """Change a column as the examples' was changed. `changes` has the new value for each id and old value."""

        def change(data: "Dataset") -> "Dataset":
            pairs = zip(data.column("id"), data.column(name), strict=True)
            return data.with_column(name, [changes.get(pair, pair[1]) for pair in pairs])

        return replace(self, rows=change(self.rows), clips=change(self.clips))


def _keys(data: "Dataset") -> Iterator[tuple[str, str | None]]:
    return zip(data.column("id"), data.column("split"), strict=True)


def limit_recordings(data: "Dataset", sample: "Dataset", limit: int) -> tuple[IntervalList, ...]:
    """Return the data's lists for a `sample` of its examples, with `limit` whole recordings of each split in turn."""
    tables = [listed.selected_rows(data) for listed in data.interval_lists]
    recordings = [list(map(recording_id, table.column("id"))) for table in tables]
    by_split: defaultdict[object, dict[tuple[int, str], None]] = defaultdict(dict)
    for index, table in enumerate(tables):
        for recording, split in zip(recordings[index], table.column("split"), strict=True):
            by_split[index, split][index, recording] = None
    in_turn = dict.fromkeys(filter(None, itertools.chain(*itertools.zip_longest(*by_split.values()))))
    chosen = set(itertools.islice(in_turn, limit))
    clips = sample.without_lists()

    def chosen_rows(index: int) -> Sequence[int]:
        return [row for row, recording in enumerate(recordings[index]) if (index, recording) in chosen]

    return tuple(
        replace(listed, rows=tables[index].select(chosen_rows(index)), clips=clips)
        for index, listed in enumerate(data.interval_lists)
    )
