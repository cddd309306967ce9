"""Reads JSON that is keyed by video, as ActivityNet, THUMOS and MultiTHUMOS have it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from reelwright.data.sources.exports import thumos
from reelwright.data.sources.exports.intervals import Export, ExportFile, Interval, require_span, reviewed_recording
from reelwright.data.sources.interval_lists import UNREVIEWED
from reelwright.data.sources.names import as_name, as_split, label_names
from reelwright.io.errors import ReelwrightError

_LIST_KEYS = ("annotations", "actions")


def recognises_json(document: Any) -> bool:
    return any(
        isinstance(value, dict | list) for entry in _videos(document).values() for value in _annotations(entry)[:1]
    )


def _videos(document: Any) -> Mapping[str, Any]:
    if not isinstance(document, dict):
        return {}
    return document["database"] if isinstance(document.get("database"), dict) else document


def _annotations(entry: Any) -> list[Any]:
    found = (entry.get(key) for key in _LIST_KEYS) if isinstance(entry, dict) else ()
    return next((value for value in found if isinstance(value, list)), [])


def read_json(document: Any, file: ExportFile) -> Export:
    keys = {"label": "label", "group": "group", "split": "subset"} | {r: names[0] for r, names in file.explicit.items()}
    roles = {"path": "the keys"}
    intervals = []
    empty = []
    for video, entry in _videos(document).items():
        if not isinstance(entry, dict):  # such as the version
            continue
        where = f"{file.path}, entry {video!r}"
        present = {role: key for role, key in keys.items() if role != "label" and key in entry}
        if "split" not in file.explicit and "split" in entry:
            present["split"] = "split"
        roles |= present
        group = as_name(entry.get(present.get("group"))) or None
        split = as_split(entry.get(present.get("split")), where)
        for annotation in _annotations(entry):
            label, start, end = _parse_annotation(annotation, keys["label"], where)
            roles["label"] = (
                keys["label"] if isinstance(annotation, dict) else "the first of each action's three values"
            )
            if label == thumos.AMBIGUOUS and thumos.VIDEO_ID.match(video):
                label = UNREVIEWED
            intervals.append(Interval(video, label_names(label), require_span(start, end, where), where, group, split))
        if not any(isinstance(entry.get(key), list) for key in _LIST_KEYS):
            intervals.append(Interval(video, (), None, where))
        elif not _annotations(entry):
            empty.append(reviewed_recording(video, where, group, split))
    # A benchmark withholds the labels of a whole subset by leaving its lists empty.
    labelled = {interval.split for interval in intervals if interval.labels}
    intervals += [replace(interval, is_empty=interval.split in labelled) for interval in empty]
    return Export("ActivityNet's JSON", roles, intervals)


def _parse_annotation(annotation: Any, label_key: str, where: str) -> tuple[Any, Any, Any]:
    match annotation:
        case {"segment": [start, end]} | {"start": start, "end": end} if label_key in annotation:
            return annotation[label_key], start, end
        case [label, start, end]:
            return label, start, end
    raise ReelwrightError(
        f'{where}: {str(annotation)[:80]} is no annotation. Write {{"segment": [START, END], "{label_key}": NAME}} '
        "or [NAME, START, END], in seconds."
    )
