"""Reads ELAN's own .eaf files."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reelwright.data.sources.exports.intervals import (
    Export,
    ExportFile,
    Interval,
    require_seconds,
    select_tiers,
    shift_span,
)
from reelwright.data.sources.exports.video_finder import as_path
from reelwright.data.sources.exports.xml_files import Element, parse_xml
from reelwright.data.sources.interval_lists import UNREVIEWED
from reelwright.data.sources.names import is_video_name, label_names
from reelwright.media.subclip import Span

Times = tuple[float, float]

_POINT_SECONDS = 0.0015
"""ELAN has no annotation without a length, so one of a single millisecond stands for a point."""


@dataclass(frozen=True)
class Media:
    """Describes a file that ELAN plays."""

    path: str
    origin: float
    """ELAN's time 0 lies this many seconds into the file."""


def recognises(text: str, file: ExportFile) -> bool:
    return file.path.suffix.lower() == ".eaf" or "<ANNOTATION_DOCUMENT" in text[:2000]


def read(text: str, file: ExportFile) -> Export:
    document = parse(file.path, text)
    video = first_video(linked_media(document, file.path), file.path.stem)
    times = _annotation_times(document, file.path)
    parents = {tier.get("PARENT_REF") for tier in document.iter("TIER")}
    intervals = []
    for tier in document.iter("TIER"):
        name = tier.get("TIER_ID", "")
        for annotation in tier.iterfind("ANNOTATION/*"):
            key = annotation.get("ANNOTATION_ID", "")
            labels = label_names(annotation.findtext("ANNOTATION_VALUE"))
            where = f"{file.path}, annotation {key} of the tier {name!r}"
            if key not in times:
                file.skip(where, "bad-times", "has no time", "Align it in ELAN, or remove it.")
                if labels:  # the event may be anywhere
                    intervals.append(Interval(video.path, (UNREVIEWED,), Span(), where, tier=name))
            elif labels or name not in parents:  # a parent tier often holds only the times
                start, end = times[key]
                span = shift_span(Span(start, start if 0 < end - start < _POINT_SECONDS else end), video.origin)
                intervals.append(Interval(video.path, labels, span, where, tier=name))
    kept, tiers = select_tiers(file, label_by_tier(intervals), "tier")
    return Export("an ELAN file", {"label": tiers}, kept)


def label_by_tier(intervals: Sequence[Interval]) -> list[Interval]:
    """Label the annotations of a tier that has no text at all with the tier's name."""
    with_text = {interval.tier for interval in intervals if interval.labels}
    return [
        interval if interval.tier in with_text or not interval.tier else replace(interval, labels=(interval.tier,))
        for interval in intervals
    ]


def parse(path: Path, text: str) -> Element:
    return parse_xml(path, text, "ANNOTATION_DOCUMENT", "ELAN")


def linked_media(document: Element, path: Path) -> list[Media]:
    """Return the files that an .eaf links, with the master first."""
    found = []
    for descriptor in document.iter("MEDIA_DESCRIPTOR"):
        relative = re.sub(r"^/(?=\.)", "", as_path(descriptor.get("RELATIVE_MEDIA_URL", "")))
        nearby = os.path.abspath(path.parent / relative)
        written = nearby if os.path.isfile(nearby) else descriptor.get("MEDIA_URL") or relative
        found.append(Media(written, require_seconds(descriptor.get("TIME_ORIGIN") or "0", str(path)) / 1000))
    return found


def first_video(media: Sequence[Media], default_path: str) -> Media:
    """Return the first video. Where only audio is linked, the video is taken to have the same name."""
    if video := next((item for item in media if is_video_name(item.path)), None):
        return video
    return replace(media[0], path=os.path.splitext(media[0].path)[0]) if media else Media(default_path, 0)


def _annotation_times(document: Element, path: Path) -> dict[str, Times]:
    slots = {
        slot.get("TIME_SLOT_ID", ""): require_seconds(value, f"{path}, time slot {slot.get('TIME_SLOT_ID')}") / 1000
        for slot in document.iter("TIME_SLOT")
        if (value := slot.get("TIME_VALUE"))
    }
    times: dict[str, Times] = {}
    known = -1
    while known < len(slots) + len(times):  # a tier may stand before the one that it depends on
        known = len(slots) + len(times)
        for tier in document.iter("TIER"):
            edges = {
                annotation.get("ANNOTATION_ID", ""): (
                    annotation.get("TIME_SLOT_REF1", ""),
                    annotation.get("TIME_SLOT_REF2", ""),
                )
                for annotation in tier.iter("ALIGNABLE_ANNOTATION")
            }
            slots.update(list(_interpolate_slots(dict(edges.values()), slots)))
            times |= {key: (slots[a], slots[b]) for key, (a, b) in edges.items() if a in slots and b in slots}
            times.update(list(_reference_times(tier, times)))
    return times


def _interpolate_slots(following: Mapping[str, str], slots: Mapping[str, float]) -> Iterator[tuple[str, float]]:
    """Spread the slots that have no time evenly between their neighbours that have one, as ELAN shows them."""
    for first in following.keys() & slots.keys():
        between: list[str] = []
        last = following[first]
        while last not in slots and last in following and len(between) < len(following):
            between.append(last)
            last = following[last]
        if last in slots:
            step = (slots[last] - slots[first]) / (len(between) + 1)
            yield from ((slot, slots[first] + step * position) for position, slot in enumerate(between, 1))


def _reference_times(tier: Element, times: Mapping[str, Times]) -> Iterator[tuple[str, Times]]:
    """Share each annotation's time evenly among those of this tier that refer to it."""
    children: dict[str, dict[str | None, str]] = defaultdict(dict)
    for annotation in tier.iter("REF_ANNOTATION"):
        children[annotation.get("ANNOTATION_REF", "")][annotation.get("PREVIOUS_ANNOTATION")] = annotation.get(
            "ANNOTATION_ID", ""
        )
    for parent in children.keys() & times.keys():
        start, end = times[parent]
        after = children[parent]
        step = (end - start) / len(after)
        child = None
        for position in range(len(after)):
            child = after.get(child)
            if child is None:
                break
            yield child, (start + step * position, start + step * (position + 1))
