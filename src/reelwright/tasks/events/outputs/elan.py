"""Writes found events as a file for ELAN, in version 3.0 of its format."""

import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from reelwright.tasks.events.classes import EventClasses
from reelwright.tasks.events.layout import lanes
from reelwright.tasks.events.outputs.found import FoundEvents, milliseconds, one_line
from reelwright.tasks.inputs import deduplicate_names

_SCHEMA = {
    "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
    "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv3.0.xsd",
}
_TIER_TYPE = "event"
_MEDIA_TYPES = {".mp4": "video/mp4", ".mov": "video/quicktime", ".mpg": "video/mpeg", ".mpeg": "video/mpeg"}


def elan_text(found: FoundEvents, classes: EventClasses, folder: Path) -> str:
    """Return the .eaf that is to lie in this folder. A tier's annotations may not overlap, so each lane gets one."""
    date = datetime.now(UTC).isoformat(timespec="seconds")
    document = Element("ANNOTATION_DOCUMENT", _SCHEMA, AUTHOR="reelwright", DATE=date, FORMAT="3.0", VERSION="3.0")
    header = SubElement(document, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    if file := found.file:
        media_type = _MEDIA_TYPES.get(file.suffix.lower(), "video/*")
        media = SubElement(header, "MEDIA_DESCRIPTOR", MEDIA_URL=file.as_uri(), MIME_TYPE=media_type)
        with suppress(ValueError):  # there is no relative path to another drive
            relative = Path(os.path.relpath(file.parent.resolve() / file.name, folder.resolve())).as_posix()
            media.set("RELATIVE_MEDIA_URL", one_line(relative if relative.startswith("../") else f"./{relative}"))
    order = SubElement(document, "TIME_ORDER")
    tiers = lanes(classes, classes.names)
    slots: list[tuple[int, Element, str]] = []
    for lane, name in zip(tiers, deduplicate_names(one_line(lane.title or "events") for lane in tiers), strict=True):
        tier = SubElement(document, "TIER", LINGUISTIC_TYPE_REF=_TIER_TYPE, TIER_ID=name)
        latest = 0
        for segment, label in sorted((one, own) for own in lane.labels for one in found.segments.get(own, [])):
            start = max(latest, milliseconds(segment.start))
            latest = max(start + 1, milliseconds(segment.end))  # ELAN has no annotation without a length
            key = f"a{len(slots) // 2 + 1}"
            annotation = SubElement(SubElement(tier, "ANNOTATION"), "ALIGNABLE_ANNOTATION", ANNOTATION_ID=key)
            SubElement(annotation, "ANNOTATION_VALUE").text = one_line(label)
            slots += [(start, annotation, "TIME_SLOT_REF1"), (latest, annotation, "TIME_SLOT_REF2")]
    for number, (time, annotation, edge) in enumerate(sorted(slots, key=lambda slot: slot[0]), 1):
        SubElement(order, "TIME_SLOT", TIME_SLOT_ID=f"ts{number}", TIME_VALUE=str(time))
        annotation.set(edge, f"ts{number}")
    SubElement(header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(len(slots) // 2)
    kind = {"GRAPHIC_REFERENCES": "false", "LINGUISTIC_TYPE_ID": _TIER_TYPE, "TIME_ALIGNABLE": "true"}
    SubElement(document, "LINGUISTIC_TYPE", kind)
    ElementTree.indent(document)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(document, "unicode")}\n'
