"""Writes found events as SubRip or WebVTT subtitles."""

import html
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from reelwright.tasks.events.outputs.found import FoundEvents, milliseconds, one_line

POINT_SECONDS = 1.0
"""A point's label is shown for this long."""
_WORD_JOINER = "\u2060"


def srt_text(found: FoundEvents) -> str:
    blocks = []
    for number, (start, end, labels) in enumerate(_cues(found), 1):
        # SubRip has no escapes. An invisible character keeps players from seeing a tag or a time in a label.
        lines = (re.sub(r"([<{\\]|-(?=->))", rf"\1{_WORD_JOINER}", label) for label in labels)
        lines = (line + _WORD_JOINER if line.isdigit() else line for line in lines)  # or it passes for a cue's number
        blocks.append("\n".join([str(number), f"{_stamp(start, ',')} --> {_stamp(end, ',')}", *lines, "", ""]))
    return "".join(blocks)


def vtt_text(found: FoundEvents) -> str:
    blocks = ["WEBVTT\n\n"]
    for start, end, labels in _cues(found):
        lines = (html.escape(label, quote=False) for label in labels)
        blocks.append("\n".join([f"{_stamp(start, '.')} --> {_stamp(end, '.')}", *lines, "", ""]))
    return "".join(blocks)


def _cues(found: FoundEvents) -> Iterator[tuple[int, int, list[str]]]:
    """Yield periods in milliseconds with all their labels. None overlap, as some players show one cue at a time."""
    changes: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for event in found.events:
        end = event.end if event.end > event.start else event.start + POINT_SECONDS
        changes[milliseconds(event.start)][event.label] += 1
        changes[milliseconds(end)][event.label] -= 1
    running: Counter[str] = Counter()
    for start, stop in itertools.pairwise(sorted(changes)):
        running += changes[start]
        if running:
            yield start, stop, list(map(one_line, running))


def _stamp(time: int, decimal_mark: str) -> str:
    seconds, thousandths = divmod(time, 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{decimal_mark}{thousandths:03}"
