"""Defines what every reader of an export is given, and what it returns."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from reelwright.config.data import DataConfig
from reelwright.data.sources.exports.video_finder import VideoFinder
from reelwright.data.sources.lists.cells import parse_seconds
from reelwright.data.sources.names import as_name
from reelwright.io.errors import Problem, ReelwrightError
from reelwright.media.subclip import Span

Value = TypeVar("Value")

_PLAIN_NUMBER = re.compile(r"[0-9]{1,12}(\.[0-9]+)?")


@dataclass(frozen=True, slots=True)
class Interval:
    """Describes one labelled part of a recording."""

    path: str
    """A reader gives the recording as the export names it, and `read_export` finds it on this machine."""
    labels: tuple[str, ...]
    span: Span | None
    """This is None for the whole recording. A point event ends where it starts."""
    where: str
    """Messages name this file and line, or entry."""
    group: str | None = None
    split: str | None = None
    tier: str = ""
    """The labels come from this ELAN tier, Label Studio control or VIA attribute."""
    is_empty: bool = False
    """This is true where the tool says that somebody reviewed the recording. It may have no other interval."""


@dataclass(frozen=True)
class Export:
    format: str
    roles: dict[str, str]
    """This maps each role to the heading or the key that it was read from."""
    intervals: list[Interval]
    problems: Sequence[Problem] = ()
    accepts_fps: bool = False
    """This is true if it counts frames at a rate that it does not state, which --source-fps may give."""
    per_frame: bool = False
    """This is true if every frame has a label."""
    background: tuple[str, ...] = ()
    """In this format, these labels stand for no event."""
    time_last: frozenset[str] = frozenset()
    """These paths hold features of the shape (F, T)."""


@dataclass(frozen=True)
class ExportFile:
    """Describes a file that may be an export, with all that a reader needs beside its content."""

    path: Path
    settings: DataConfig
    videos: VideoFinder
    explicit: dict[str, list[str]]
    """These are the names that --columns gives for label, group and split."""
    problems: list[Problem] = field(default_factory=list)
    """These annotations cannot be used. They stop a command unless --skip-bad is given."""

    def skip(self, where: str, code: str, cause: str, remedy: str) -> None:
        self.problems.append(Problem(where, code, cause, remedy))


def reviewed_recording(path: str, where: str, group: str | None = None, split: str | None = None) -> Interval:
    """Return the entry that keeps a recording in the data even if nothing happens in it."""
    return Interval(path, (), None, where, group, split, is_empty=True)


def require_seconds(value: object, where: str) -> float:
    """Read a time in seconds, which may lie before zero."""
    if isinstance(value, str) and _PLAIN_NUMBER.fullmatch(value):
        return float(value)
    text = f"{value:f}" if isinstance(value, float) else as_name(value)
    seconds = parse_seconds(text.removeprefix("-"))
    if seconds is None:
        raise ReelwrightError(f"{where}: {text!r} is not a time. Write seconds, such as 83.5.")
    return -seconds if text.startswith("-") else seconds


def require_span(start: object, end: object, where: str) -> Span:
    return Span(require_seconds(start, where), require_seconds(end, where))


def frame_runs(values: Iterable[Value]) -> Iterator[tuple[Value, Span]]:
    """Yield each run of equal values, one for each frame, with the frames that it spans."""
    first = 0
    for value, run in itertools.groupby(values):
        stop = first + sum(1 for _ in run)
        yield value, Span(first, stop, True)
        first = stop


def shift_span(span: Span, seconds: float) -> Span:
    return Span(round(span.start + seconds, 6), round(span.end + seconds, 6))


@contextmanager
def schema_errors(where: object) -> Iterator[None]:
    """Turn an error from JSON that lacks a key, or has a value of the wrong type, into one that names the entry."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise ReelwrightError(f"{where}: is not as the tool writes it ({cause}). Export it again.") from error


def select_tiers(file: ExportFile, intervals: Sequence[Interval], noun: str) -> tuple[list[Interval], str]:
    """Keep the tiers that --columns names, or else all that have times. Return their intervals and their names."""
    if others := sorted(file.explicit.keys() - {"label"}):
        raise ReelwrightError(f"{file.path}: has no column for the {others[0]}. Give --columns only label=NAME.")
    tiers = _tier_names(intervals)
    if wanted := file.explicit.get("label"):
        if unknown := [name for name in wanted if name.casefold() not in map(str.casefold, tiers)]:
            raise ReelwrightError(
                f"{file.path}: has no {noun} {unknown[0]!r}. Give --columns label= one of: {', '.join(tiers)}."
            )
        kept = [interval for interval in intervals if interval.tier.casefold() in map(str.casefold, wanted)]
    else:
        kept = [interval for interval in intervals if interval.span] or list(intervals)
    names = " + ".join(_tier_names(kept))
    if len(tiers) > 1 and not wanted:
        names += f" (--columns label=NAME chooses among the {noun}s {', '.join(tiers)})"
    return kept, names


def _tier_names(intervals: Iterable[Interval]) -> list[str]:
    return list(dict.fromkeys(interval.tier for interval in intervals))
