"""Holds one recording's found events, and names the files that are made of them."""

import functools
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from reelwright.tasks.events.matching import Segment, Segments
from reelwright.tasks.inputs import deduplicate_names, sanitise_name
from reelwright.tasks.timelines.events import Event

_MAX_NAME_BYTES = 150
_WINDOWS_DEVICE = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|$)")


@dataclass(frozen=True)
class FoundEvents:
    name: str
    events: Sequence[Event]
    seconds: float
    """The length of the recording, or of the part that was read."""

    @functools.cached_property
    def segments(self) -> Segments:
        """Each label's events in the order of time, just as events.csv has them."""
        segments: Segments = {}
        for event in sorted(self.events, key=lambda event: event.start):
            segments.setdefault(event.label, []).append(Segment(event.start, event.end, event.confidence))
        return segments

    @property
    def file(self) -> Path | None:
        """The recording's absolute path, if it is one file on this machine."""
        return Path(list_path(self.name)) if os.path.isfile(self.name) else None


def list_path(name: str) -> str:
    """Return a path that leads to the recording from any folder. Cameras and URLs keep their names."""
    if not os.path.exists(name):
        return name
    path = Path(name).absolute()
    return str(path.parent.resolve() / path.name if ".." in path.parts else path)


def file_names(names: Iterable[str]) -> list[str]:
    """Turn any texts into distinct names that every system takes for a plain file or folder."""
    return deduplicate_names(map(_file_name, names))


def _file_name(text: str) -> str:
    short = unicodedata.normalize("NFC", text).encode(errors="replace")[:_MAX_NAME_BYTES].decode(errors="ignore")
    name = sanitise_name(short).strip(". ") or "unnamed"
    return f"_{name}" if _WINDOWS_DEVICE.match(name) else name


def one_line(label: str) -> str:
    """Replace the characters that would break a line, or that XML cannot hold."""
    return re.sub(r"[\x00-\x1f\x85\u2028\u2029\ud800-\udfff\ufffe\uffff]+", " ", label)


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)
