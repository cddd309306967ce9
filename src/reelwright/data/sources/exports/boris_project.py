"""Reads BORIS's own project file, in which a state's rows start and stop it in turn."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from dataclasses import replace
from typing import Any

from reelwright.data.sources.exports.boris import pair_events
from reelwright.data.sources.exports.boris_observations import Event, Observation, place_events
from reelwright.data.sources.exports.intervals import (
    Export,
    ExportFile,
    Interval,
    require_seconds,
    require_span,
    shift_span,
)
from reelwright.data.sources.interval_lists import UNREVIEWED
from reelwright.data.sources.names import as_name, label_names
from reelwright.io.errors import UsageError
from reelwright.media.subclip import Span


def recognises_json(document: Any) -> bool:
    return isinstance(document, dict) and {"behaviors_conf", "observations"} <= document.keys()


def read_json(document: Any, file: ExportFile) -> Export:
    if any(map(any, file.explicit.values())):
        raise UsageError(f"{file.path}: is a BORIS project, which has no columns. Export its events to choose them.")
    states = {entry["code"] for entry in document["behaviors_conf"].values() if "state" in entry["type"].lower()}
    observations = {}
    unused = []
    for name, entry in document["observations"].items():
        where = f"{file.path}, observation {name!r}"
        if not entry["events"]:  # nothing tells whether anybody has scored it
            unused.append(Interval(name, (), None, where))
            continue
        files = tuple((entry.get("file") or {}).get("1", ()))
        stated = entry.get("media_info", {}).get("length", {})
        lengths = tuple(float(stated[path]) for path in files if path in stated)
        offset = require_seconds(entry.get("time offset", 0), where)
        events = pair_events(list(_events(entry, states, where, "group" not in file.explicit)), file)
        observations[Observation(name, "", files, lengths, offset, None)] = [
            *events,
            *_unseen(entry, events[0], offset),
        ]
    return Export("a BORIS project", {"label": "the behaviours"}, place_events(observations, file) + unused)


def _events(entry: Mapping[str, Any], states: Set[str], where: str, by_subject: bool) -> Iterator[Event]:
    turns: defaultdict[object, Iterator[str]] = defaultdict(lambda: itertools.cycle(("START", "STOP")))
    rows = [(require_span(row[0], row[0], where), *row[1:4]) for row in entry["events"]]
    for span, subject, code, modifiers in sorted(rows, key=lambda row: row[0].start):
        yield Event(
            where=where,
            path="",
            labels=label_names(code),
            span=span,
            subject=as_name(subject),
            by_subject=by_subject,
            behaviour=as_name(code),
            modifiers=(as_name(modifiers),),
            status=next(turns[subject, code, modifiers]) if code in states else "POINT",
        )


def _unseen(entry: Mapping[str, Any], example: Event, offset: float) -> list[Event]:
    """Return the time outside the interval that the observation is limited to, which is stored without the offset."""
    start, stop = map(float, entry.get("observation time interval") or (0, 0))
    spans = [
        span for edge, span in ((start, Span(0, start)), (stop, Span(stop, math.inf))) if edge > 0
    ]  # 0 is no limit
    return [replace(example, labels=(UNREVIEWED,), span=shift_span(span, offset)) for span in spans]
