"""Reads BORIS's aggregated events, with a row for each, and its tabular events, with a row for each START and STOP."""

import functools
import itertools
import math
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

from reelwright.data.sources.exports.boris_observations import Event, Observation, place_events
from reelwright.data.sources.exports.intervals import Export, ExportFile, require_seconds, require_span
from reelwright.data.sources.exports.table import PATH_HEADINGS, Row, Table, parse_split
from reelwright.data.sources.interval_lists import UNREVIEWED
from reelwright.data.sources.lists.headings import heading_key
from reelwright.data.sources.names import as_name, label_names
from reelwright.io.errors import ReelwrightError
from reelwright.media.subclip import Span

_MEDIA_HEADINGS = ("mediafilename", "mediafilepath", "mediafile")
_BORIS_HEADINGS = {*_MEDIA_HEADINGS, "observationid", "behaviortype", "behavioraltype", "behavioralcategory", "stops"}
_STATUSES = ("START", "STOP", "POINT")


def recognises(head: Sequence[Row], file: ExportFile) -> bool:
    has_preamble = {"observationid", "observationdate"} <= {heading_key(row.first) for row in head}
    return has_preamble or any(map(_is_header, head))


def _is_header(row: Row) -> bool:
    if "behavio" not in "".join(row.cells).lower():  # which is quick to tell of a long export's rows
        return False
    names = set(row.names)
    return not names.isdisjoint({"behavior", "behaviour"}) and len(names & _BORIS_HEADINGS) + ("time" in names) > 1


def read(rows: Sequence[Row], file: ExportFile) -> Export:
    observations: dict[Observation, list[Event]] = {}
    roles: dict[str, str] = {}
    for preamble, table in _sections(rows, file):
        for observation, events in _events(table, preamble).items():
            observations.setdefault(observation, []).extend(events)
        roles |= table.roles
    if not roles:
        raise ReelwrightError(
            f"{rows[-1].where}: this BORIS export ends before its header of Time, Behavior and Status. "
            "Export the events again."
        )
    kind = "tabular" if "status" in roles else "aggregated"
    return Export(f"BORIS {kind} events", roles, place_events(observations, file))


def _sections(rows: Sequence[Row], file: ExportFile) -> Iterator[tuple[Sequence[Row], Table]]:
    """Yield each table with its preamble, since people paste several exports into one file."""
    headers = [index for index, row in enumerate(rows) if _is_header(row)]
    preamble_start = 0
    for header, following in itertools.pairwise([*headers, len(rows)]):
        end = next(
            (n for n in range(header + 1, following) if heading_key(rows[n].first) == "observationid"), following
        )
        yield rows[preamble_start:header], Table(file, rows[header], rows[header + 1 : end])
        preamble_start = end


def _events(table: Table, preamble: Sequence[Row]) -> dict[Observation, list[Event]]:
    media = table.assign("path", *_MEDIA_HEADINGS, *PATH_HEADINGS, "source")
    label = table.require("label", "Behavior", "behaviour")
    labels = table.explicit_columns("label") or [label]
    behaviour = table.column("behavior", "behaviour")
    if table.column("starts", "stops", "start") is not None:
        start = table.require("start", "Start (s)", "start")
        end = table.require("end", "Stop (s)", "stop", "end", "ends")
        status = None
    else:
        start = end = table.require("time", "Time", "times")
        status = table.require("status", "Behavior type", "behavioraltype", "status")
    subject = table.column("subject")
    group = table.assign("group", "group")
    by_subject = group is None and "group" not in table.file.explicit
    split = table.assign("split", "split")
    modifiers = [column for column, name in enumerate(table.header.names) if name.startswith("modifier")]
    events = defaultdict(list)
    for row, observation in zip(table.rows, _observations(table, preamble, media), strict=True):
        event = Event(
            where=row.where,
            path=next(iter(_playlist(row.value(media))), ""),
            labels=label_names(list(map(row.cell, labels))),
            span=require_span(row.cell(start), row.cell(end), row.where),
            group=row.value(group) or None,
            split=parse_split(row, split),
            subject="" if heading_key(row.cell(subject)) == "nofocalsubject" else as_name(row.value(subject)),
            by_subject=by_subject,
            behaviour=as_name(row.cell(behaviour)),
            modifiers=tuple(map(row.cell, modifiers)),
            status="" if status is None else _status(row, status),
        )
        if by_subject and event.subject:
            table.roles["group"] = table.header.cell(subject)
        events[observation].append(event)
    return {observation: pair_events(found, table.file) for observation, found in events.items()}


def _status(row: Row, column: int) -> str:
    status = row.cell(column).upper()
    if status not in _STATUSES:
        raise ReelwrightError(f"{row.where}: the status is {row.cell(column)!r}. Write START, STOP or POINT.")
    return status


def _observations(table: Table, preamble: Sequence[Row], media: int | None) -> Iterator[Observation]:
    """Yield each row's observation. Old tabular exports describe it in the preamble, and the others in columns."""
    stated: dict[str, list[str]] = defaultdict(list)
    for row in preamble:
        key, *values = filter(None, row.cells)
        stated[heading_key(key)] += values[:1]
    columns = {
        name: table.column(name)
        for name in ("observationid", "observationdate", "source", "mediadurations", "totallength", "timeoffsets")
    }
    known: dict[tuple[str, ...], Observation] = {}
    for row in table.rows:
        key_cells = tuple(map(row.cell, [media, *columns.values()]))
        if key_cells not in known:
            cells = {name: row.value(column) or next(iter(stated[name]), "") for name, column in columns.items()}
            named = _playlist(row.value(media))
            listed = _playlist(cells["source"]) if "#" in cells["source"] else tuple(stated["player1"])
            files = named if len(named) > 1 else listed
            known[key_cells] = Observation(
                name=as_name(cells["observationid"]) or row.cell(media),
                date=cells["observationdate"],
                files=files,
                lengths=_lengths(cells["mediadurations"], row) if len(files) > 1 else (),
                total=next(iter(_lengths(cells["totallength"], row)), None),
                offset=require_seconds(cells["timeoffsets"] or "0", row.where),
            )
        yield known[key_cells]


@functools.lru_cache(maxsize=64)
def _playlist(cell: str) -> tuple[str, ...]:
    """Return the first player's files, from a cell such as player #1:a.mp4;b.mp4|player #2:c.mp4."""
    first = next(filter(None, re.split(r"(?i)\|?\s*player #\d+:\s*", cell)), "")
    files = re.sub(r"(\.\w{2,5});\s*", "\\1\n", first).split("\n")
    return tuple(name for name in files if name and name.lower() != "not found")


def _lengths(cell: str, row: Row) -> tuple[float, ...]:
    return tuple(require_seconds(part, row.where) for part in cell.partition("|")[0].split(";") if part)


def pair_events(rows: Sequence[Event], file: ExportFile) -> list[Event]:
    """Join each START to its STOP, in the order of the rows that start them."""
    events = {n: row for n, row in enumerate(rows) if row.status not in ("START", "STOP")}
    unpaired = [n for n in range(len(rows)) if n not in events]
    # One behaviour may run twice at once under different modifiers, which a STOP need not repeat.
    for by_modifiers in (True, False):
        tracks = defaultdict(list)
        for n in sorted(unpaired, key=lambda n: rows[n].span.start):
            row = rows[n]
            modifiers = row.modifiers if by_modifiers else ()
            tracks[row.subject.casefold(), row.behaviour.casefold(), modifiers].append(n)
        pairs = [pair for track in tracks.values() for pair in _start_stop_pairs(track, rows)]
        for start, stop in pairs:
            events[start] = replace(rows[start], span=Span(rows[start].span.start, rows[stop].span.end))
        unpaired = sorted(set(unpaired).difference(*pairs))
    for n in unpaired:
        row = rows[n]
        events[n] = replace(row, labels=(UNREVIEWED,), span=_possible_span(row, rows))
        whose = f" of {row.subject}" if row.subject else ""
        missing = "STOP" if row.status == "START" else "START"
        cause = f"the {row.status} of {row.behaviour!r}{whose} at {row.span.start:g} s has no {missing}"
        file.skip(row.where, "unpaired", cause, "Pair it in BORIS, or remove the row.")
    return [events[n] for n in sorted(events)]


def _possible_span(unpaired: Event, rows: Sequence[Event]) -> Span:
    """Return the time in which a state with one edge may have held, which reaches to its nearest other row."""
    time = unpaired.span.start
    track = (unpaired.subject.casefold(), unpaired.behaviour.casefold())
    times = [row.span.start for row in rows if (row.subject.casefold(), row.behaviour.casefold()) == track]
    if unpaired.status == "START":
        return Span(time, min((other for other in times if other > time), default=math.inf))
    return Span(max((other for other in times if other < time), default=min(time, 0)), time)


def _start_stop_pairs(track: Sequence[int], rows: Sequence[Event]) -> Iterator[tuple[int, int]]:
    """Pair a START with the next STOP, unless another START comes between them."""
    times = {n: rows[n].span.start for n in track}
    starts = [n for n in track if rows[n].status == "START"]
    stops = deque(n for n in track if rows[n].status == "STOP")
    for start, following in itertools.zip_longest(starts, starts[1:]):
        while stops and times[stops[0]] < times[start]:
            stops.popleft()
        if stops and (following is None or times[stops[0]] <= times[following]):
            yield start, stops.popleft()
