"""Places BORIS's events in their files. An observation plays its files in turn, and its times run across them."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from reelwright.data.sources.exports.intervals import ExportFile, Interval, shift_span
from reelwright.data.sources.exports.video_finder import VideoFinder
from reelwright.io.errors import VideoError, video_error
from reelwright.io.progress import info, warn
from reelwright.media.subclip import Span

_TOLERANCE_SECONDS = 0.5
"""Two programs may differ by this much on a file's length."""
_MIN_PART_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class Observation:
    name: str
    date: str
    files: tuple[str, ...]
    """These are the first player's files, if the export lists them."""
    lengths: tuple[float, ...]
    offset: float
    """BORIS added this many seconds to every time."""
    total: float | None = field(compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Event(Interval):
    """Until it is placed, its times are the observation's, and its path is empty unless its row names a file."""

    span: Span
    subject: str
    by_subject: bool
    """This is true if the subject decides the group, since no column of the user's does."""
    behaviour: str
    modifiers: tuple[str, ...]
    status: str
    """This is START, STOP or POINT in a tabular export."""


def place_events(observations: Mapping[Observation, Sequence[Event]], file: ExportFile) -> list[Interval]:
    placed = []
    for observation, found in observations.items():
        events = [replace(event, span=shift_span(event.span, -observation.offset)) for event in found]
        try:
            placed.append(list(_place_observation(observation, events, file)))
        except VideoError as error:
            cause = f"the observation {observation.name!r} cannot be placed in its files: {error.problem.finding}"
            file.skip(events[0].where, error.problem.code, cause, error.problem.remedy)
    groups = _groups(placed, file)
    return [replace(event, group=event.group or groups.get(event.path)) for event in itertools.chain(*placed)]


def _place_observation(observation: Observation, events: Sequence[Event], file: ExportFile) -> Iterator[Event]:
    starts = _file_starts(observation, events, file) if events else []
    for event in events:
        row_file = event.path or next(iter(observation.files), observation.name)
        for path, span in _split_at_files(event.span, starts) if starts else [(row_file, event.span)]:
            yield replace(event, path=path, span=span)
    for path, _ in starts:  # the observation also covers those of its files in which nothing happens
        yield replace(events[0], path=path, labels=(), span=Span(), subject="", is_empty=True)


def _file_starts(observation: Observation, events: Sequence[Event], file: ExportFile) -> list[tuple[str, float]]:
    """Return each file with the time at which it starts, or nothing if each row's times count from its own file."""
    videos = file.videos
    if len(observation.files) > 1:
        stated = len(observation.lengths) == len(observation.files)
        lengths = observation.lengths[:-1] if stated else map(videos.seconds, observation.files[:-1])
        return list(zip(observation.files, itertools.accumulate(lengths, initial=0.0), strict=True))
    return [] if observation.files else _file_starts_from_rows(observation, events, videos)


def _file_starts_from_rows(
    observation: Observation, events: Sequence[Event], videos: VideoFinder
) -> list[tuple[str, float]]:
    """Work out the files' starts for an old aggregated export, which names its files only in its rows."""
    in_order = sorted(events, key=lambda event: event.span.start)
    files = list(dict.fromkeys(event.path for event in in_order if event.path))
    if not files or (len(files) == 1 and not _is_shorter(files[0], observation.total, videos)):
        return []
    edges = list(itertools.accumulate(map(videos.seconds, files), initial=0.0))
    ranges = dict(zip(files, itertools.pairwise(edges), strict=True))
    named = [(event.span.start, *ranges[event.path]) for event in events if event.path]
    if all(first - _TOLERANCE_SECONDS <= time <= last + _TOLERANCE_SECONDS for time, first, last in named):
        if observation.total and observation.total > edges[-1] + _TOLERANCE_SECONDS * len(files):
            warn(
                f"{events[0].where}: the observation lasts {observation.total:g} s, and the files that its rows name "
                f"last {edges[-1]:g} s. Its times are taken to count from the start of {files[0]}."
            )
        return list(zip(files, edges, strict=False))
    if all(time <= last - first for time, first, last in named):
        return []
    raise video_error(
        files[0],
        "bad-times",
        "its times run across files that the export does not name",
        "Export it from BORIS 8 or later, which lists them all.",
    )


def _is_shorter(path: str, total: float | None, videos: VideoFinder) -> bool:
    with suppress(VideoError):  # which is reported when the video is read
        return total is not None and videos.seconds(path) < total - _TOLERANCE_SECONDS
    return False


def _split_at_files(span: Span, starts: Sequence[tuple[str, float]]) -> list[tuple[str, Span]]:
    """Cut an event where one file ends and the next begins."""
    parts = []
    ends = [start for _, start in starts[1:]] + [math.inf]
    for (path, first), last in zip(starts, ends, strict=True):
        part = Span(max(span.start, first), min(span.end, last))
        if part.end - part.start >= _MIN_PART_SECONDS:
            parts.append((path, shift_span(part, -first)))
    if parts:
        return parts
    path, first = next(((path, first) for path, first in reversed(starts) if first <= span.end), starts[0])
    return [(path, shift_span(span, -first))]


def _groups(placed: Sequence[Sequence[Event]], file: ExportFile) -> dict[str, str]:
    """Give the files that share a subject or an observation one group, so that neither is on both sides of a split."""
    by_observation = [[event.path for event in events] for events in placed]
    by_subject = defaultdict(list)
    subjects: dict[str, dict[str, str]] = defaultdict(dict)
    for event in itertools.chain(*placed):
        if event.subject and event.by_subject:
            by_subject[event.subject.casefold()].append(event.path)
            subjects[event.path].setdefault(event.subject.casefold(), event.subject)
    observations = _merge_overlapping(by_observation)
    linked = _merge_overlapping([*by_observation, *by_subject.values()])
    if len(linked) == 1 and len(observations) > 1:
        info(f"{file.path}: its subjects link all the recordings, so each observation is a group.")
        subjects.clear()
        linked = observations
    groups: dict[str, str] = {}
    for paths in linked:
        names = {key: name for path in reversed(paths) for key, name in subjects[path].items()}
        if names or len(paths) > 1:
            groups |= dict.fromkeys(paths, " + ".join(sorted(names.values())) or file.videos.expected_path(paths[0]))
    return groups


def _merge_overlapping(sets: Sequence[Sequence[str]]) -> list[list[str]]:
    """Merge the sets that share a member."""
    merged: dict[str, list[str]] = {}
    for members in sets:
        union = sorted({other for member in set(members) for other in merged.get(member, [member])})
        merged |= dict.fromkeys(union, union)
    return [members for member, members in merged.items() if member == members[0]]
