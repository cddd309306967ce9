"""Gathers the rows of a data set by the recording that they describe."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from reelwright.data.checks.groups import groups_from_columns
from reelwright.data.checks.survey import SPLIT_RANKS
from reelwright.data.sources.annotated.video_source import unwrap_subclip
from reelwright.data.sources.dataset import Dataset, Example, interval_lists_of
from reelwright.data.sources.groups import is_placeholder
from reelwright.data.sources.interval_lists import CLIP_ID, IntervalList, is_unreviewed, recording_id
from reelwright.data.sources.spelling import spelling_key
from reelwright.io.errors import Problem, ReelwrightError
from reelwright.io.progress import info
from reelwright.media.subclip import Span, Subclip
from reelwright.media.video_source import VideoSource

_BACKGROUND = "background"
_UNNAMED = "event"


class Row(NamedTuple):
    labels: tuple[str, ...]
    """These are its events. A row of background has none."""
    span: Span | None
    unreviewed: bool
    origin: IntervalList


@dataclass(eq=False)
class ListedRecording:
    """Holds all that the data says about one recording, which has not been opened yet."""

    id: str
    source: VideoSource
    rows: list[Row] = field(default_factory=list)
    groups: set[str] = field(default_factory=set)
    splits: set[str] = field(default_factory=set)

    @property
    def is_unreviewed(self) -> bool:
        """Tell whether a row says that nobody looked at any of it."""
        return any(row.unreviewed and row.span is None for row in self.rows)

    @property
    def split(self) -> str | None:
        """Return the most held-out of its rows' splits, so that nothing which is scored is trained on."""
        return max(self.splits, key=SPLIT_RANKS.__getitem__, default=None)


def gather_recordings(data: Dataset) -> list[ListedRecording]:
    """Return the recordings in the order of their first rows, with one spelling for each label."""
    recordings: dict[str, ListedRecording] = {}
    spellings = {spelling_key(name): name for name in data.classes}
    passed_over: dict[str, None] = {}
    for listed in interval_lists_of(data):
        if listed.ambiguity:
            raise ReelwrightError(listed.ambiguity)
        background = set(map(spelling_key, (_BACKGROUND, *listed.background)))
        rows = listed.selected_rows(data)
        has_labels = bool(data.classes or rows.classes)
        for example in rows:
            span = _span(example, data)
            new = ListedRecording(recording_id(example.id), unwrap_subclip(example.footage))
            recording = recordings.setdefault(_identity(example), new)
            names = example.labels if has_labels or span is None else (_UNNAMED,)
            names = tuple(spellings.setdefault(spelling_key(name), name) for name in names)
            passed_over |= dict.fromkeys(name for name in names if spelling_key(name) in background)
            unreviewed = any(map(is_unreviewed, names))
            labels = () if unreviewed else tuple(name for name in names if spelling_key(name) not in background)
            recording.rows.append(Row(labels, span, unreviewed, listed))
            recording.splits.update(filter(None, [example.split]))
            if example.group and not is_placeholder(example.group):
                recording.groups.add(example.group)
    if passed_over:
        info(f"{data.name}: time with the label {' or '.join(map(repr, passed_over))} is background, and no event.")
    return list(recordings.values())


def count_recordings(data: Dataset) -> int:
    """Return how many recordings the data names, including those that cannot be read."""
    rows = (example for listed in interval_lists_of(data) for example in listed.selected_rows(data))
    return len({_identity(example) for example in rows})


def _identity(example: Example) -> str:
    return os.path.abspath(unwrap_subclip(example.footage).name)


def _span(example: Example, data: Dataset) -> Span | None:
    span = example.footage.span if isinstance(example.footage, Subclip) else None
    if span is None and CLIP_ID.fullmatch(example.id):
        raise ReelwrightError(
            f"{data.name}: holds clips that were cut from their recordings, such as {example.id}, and events are "
            "learnt from whole recordings. Give the list or the export itself, with the original videos."
        )
    return span


def joined_groups(recordings: Sequence[ListedRecording]) -> list[str | None]:
    """Return each recording's group. A recording of several groups joins them, and one that is alone has none."""
    pairs = [(index, name) for index, one in enumerate(recordings) for name in sorted(one.groups)]
    numbers = groups_from_columns([index for index, _ in pairs], [spelling_key(name) for _, name in pairs])
    names: defaultdict[int, dict[str, str]] = defaultdict(dict)
    for (index, name), number in zip(pairs, numbers.tolist(), strict=True):
        if name != recordings[index].id:  # which is what a row with no group is given
            names[number].setdefault(spelling_key(name), name)
    number_of = {index: number for (index, _), number in zip(pairs, numbers.tolist(), strict=True)}
    return [" + ".join(sorted(names[number_of.get(index, -1)].values())) or None for index in range(len(recordings))]


def split_findings(recordings: Sequence[ListedRecording]) -> list[Problem]:
    return [
        Problem(
            one.source.name,
            "several-splits",
            f"has rows in {' and '.join(sorted(one.splits))}, and a recording stays whole, so all of it is {one.split}",
            "Give its rows one split, or give --columns split= to have the data split for you.",
            "warning",
        )
        for one in recordings
        if len(one.splits) > 1
    ]
