"""Finds what is wrong with recordings that are read exactly and need no labels."""

from collections import Counter
from collections.abc import Iterator, Sequence

from reelwright.data.checks.findings import pack_findings
from reelwright.data.checks.leaks import LEAK_REMEDY, leak_findings
from reelwright.data.checks.overlap import find_overlaps, range_fingerprints
from reelwright.data.checks.survey import Survey
from reelwright.data.packs.recordings import ArrayRecording, FrameRange, PackedRecording, Recording, Recordings
from reelwright.io.errors import Problem
from reelwright.io.progress import format_count

MAX_FPS_RATIO = 1.25


def survey_recordings(data: Recordings, val: Recordings | None) -> Survey | None:
    return None if data.pack is None else Survey(data.pack, val.pack if val else None)


def recording_findings(data: Recordings, val: Recordings | None, survey: Survey | None) -> list[Problem]:
    parts = [data, val] if val else [data]
    found = [problem for part in parts for problem in (*part.skipped, *(pack_findings(part.pack) if part.pack else ()))]
    found += leak_findings(survey) if survey else ()
    found += field_findings([item for part in parts for item in part.items])
    found += _array_leaks(
        data.select_splits(None, "train"), [*data.select_splits("val", "test"), *(val.items if val else ())]
    )
    return list(dict.fromkeys(found))


def _array_leaks(trained: Sequence[Recording], held: Sequence[Recording]) -> Iterator[Problem]:
    """Yield the held-out arrays that repeat trained ones. Packed recordings are compared by their pictures instead."""
    arrays = ([item for item in side if not isinstance(item, PackedRecording)] for side in (held, trained))
    sides = [list(map(FrameRange.whole, side)) for side in arrays]
    if all(sides):
        new, known = (list(range_fingerprints(side).values()) for side in sides)
        for index, (other, relation) in find_overlaps(new, known).items():
            name = new[index].name
            yield Problem(name, "leak", f"{name} is held out, and {relation} {other.name}", LEAK_REMEDY, "warning")


def array_copies(items: Sequence[Recording]) -> Iterator[Problem]:
    """Yield the arrays that are there twice in one split."""
    first: dict[tuple[str, str | None], Recording] = {}
    for item in items:
        original = first.setdefault((item.digest, item.split), item)
        if original is not item and not isinstance(item, PackedRecording):
            remedy = "Remove one. A copy stays with its original."
            yield Problem(item.name, "duplicate", f"holds the same values as {original.name}", remedy, "warning")


def field_findings(items: Sequence[Recording]) -> Iterator[Problem]:
    """Warn of holes in the times, and of recordings whose units or variables are not the usual ones."""
    for item in items:
        if isinstance(item, ArrayRecording) and item.grid:
            yield from item.grid.warnings
        if item.holes:
            message = f"has {format_count(len(item.holes), 'hole')} in its times, first before step {item.holes[0]:,}"
            yield Problem(item.name, "time-hole", message, "Nothing: no window spans a hole.", "warning")
    yield from _unusual("units", [(item.name, item.unit_names) for item in items])
    yield from _unusual("variables", [(item.name, item.channel_names) for item in items])


def _unusual(what: str, named: Sequence[tuple[str, tuple[str, ...]]]) -> Iterator[Problem]:
    stated = {name: ", ".join(words) for name, words in named if any(words)}
    for usual, _ in Counter(stated.values()).most_common(1):
        example = next(name for name in stated if stated[name] == usual)
        for name in (name for name in stated if stated[name] != usual):
            message = f"has the {what} {stated[name]}, and {example} has {usual}"
            yield Problem(name, f"mixed-{what}", message, "Make them alike, unless these mean the same.", "warning")


def rate_findings(items: Sequence[Recording]) -> list[Problem]:
    """Warn if the frame rates differ, which matters where frames are taken by number."""
    timed = sorted((item for item in items if item.fps), key=lambda item: item.fps or 0)
    if not timed or (timed[-1].fps or 0) <= MAX_FPS_RATIO * (timed[0].fps or 0):
        return []
    slow, fast = timed[0], timed[-1]
    message = (
        f"has {fast.fps:.4g} frames a second and {slow.name} has {slow.fps:.4g}, so a frame is not one length of time"
    )
    remedy = "Nothing: train takes them all at one rate, unless you give --stride."
    return [Problem(fast.name, "mixed-rates", message, remedy, "warning")]
