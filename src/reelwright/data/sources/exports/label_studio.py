"""Reads Label Studio's exports: JSON, the flat JSON-MIN, and CSV, which is the flat form with JSON in its cells."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

from reelwright.data.sources.exports.intervals import (
    Export,
    ExportFile,
    Interval,
    require_seconds,
    require_span,
    reviewed_recording,
    schema_errors,
    select_tiers,
)
from reelwright.data.sources.exports.table import Row, Table
from reelwright.data.sources.lists.headings import heading_key
from reelwright.data.sources.names import as_name, as_split, is_video_name, label_names
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import format_count, info
from reelwright.media.subclip import Span

_METADATA_KEYS = {"id", "annotator", "annotationid", "createdat", "updatedat", "leadtime", "agreement", "wascancelled"}
_RATE_KEYS = ("fps", "framerate")
_TOLERANCE_FRAMES = 2
"""A browser may count this many more frames than a video has."""
_COMMON_CONTROLS = ("choice", "choices", "label", "labels", "class", "action")


@dataclass(frozen=True)
class _Annotation:
    """Holds one person's work on one task."""

    where: str
    task: object
    data: Mapping[str, Any]
    results: list[tuple[str, Mapping[str, Any]]]
    """Each value comes with the name of the control that made it."""
    rank: tuple[bool, str]
    """This says whether it is marked as the ground truth, and when it was changed."""
    submitted: bool
    """This is false for a task that nobody has annotated, or that was skipped."""


def recognises_json(document: Any) -> bool:
    return any(_is_task(record) or _is_flat(record) for record in _as_list(document)[:100])


def _as_list(document: Any) -> list[Any]:
    return document if isinstance(document, list) else [document]


def _is_task(record: Any) -> bool:
    return (
        isinstance(record, dict)
        and isinstance(record.get("data"), dict)
        and not record.keys().isdisjoint({"annotations", "completions"})
    )


def _is_flat(record: Any) -> bool:
    if not isinstance(record, dict):
        return False
    regions = (region for value in record.values() if isinstance(value, list) for region in value[:1])
    return _has_label_studio_keys(record) or any(
        isinstance(region, dict) and "timelinelabels" in region for region in regions
    )


def _has_label_studio_keys(keys: Iterable[str]) -> bool:
    return {"annotationid", "leadtime"} <= set(map(heading_key, keys))


def recognises(head: Sequence[Row], file: ExportFile) -> bool:
    return any(_has_label_studio_keys(row.cells) or any(map(_has_timeline, row.cells)) for row in head)


def _has_timeline(cell: str) -> bool:
    return cell.startswith("[{") and "timelinelabels" in cell


def read_json(document: Any, file: ExportFile) -> Export:
    records = {f"{file.path}, entry {number}": record for number, record in enumerate(_as_list(document), 1)}
    if any(map(_is_task, records.values())):
        annotations = [annotation for where, task in records.items() for annotation in _task_annotations(task, where)]
        return _build_export("Label Studio's JSON", annotations, file)
    return _build_export("Label Studio's JSON-MIN", _flat_annotations(records, file), file)


def read(rows: Sequence[Row], file: ExportFile) -> Export:
    with_timeline = (n - 1 for n, row in enumerate(rows) if any(map(_has_timeline, row.cells)))
    with_keys = [n for n, row in enumerate(rows) if _has_label_studio_keys(row.cells) or "id" in row.names]
    header = with_keys[0] if with_keys else max(0, next(with_timeline))
    table = Table(file, rows[header], rows[header + 1 :])
    records = {
        row.where: {name: _decode_cell(row.value(n), row.where) for n, name in enumerate(table.header.cells) if name}
        for row in table.rows
    }
    return _build_export("Label Studio's CSV", _flat_annotations(records, file), file)


def _decode_cell(cell: str, where: str) -> Any:
    if not cell.startswith(("[{", '["', '{"')) and "timelinelabels" not in cell:
        return cell
    try:
        return json.loads(cell)
    except ValueError as error:
        raise ReelwrightError(
            f"{where}: the cell that begins {cell[:30]!r} is not JSON ({error}). A spreadsheet cuts long cells "
            "short, so give the file as Label Studio exported it."
        ) from error


def _task_annotations(task: Mapping[str, Any], where: str) -> Iterator[_Annotation]:
    done = [item for item in task.get("annotations") or task.get("completions") or [] if not _is_cancelled(item)]
    for annotation in done or [{}]:
        results = [
            (item.get("from_name") or "", item["value"]) for item in annotation.get("result", []) if "value" in item
        ]
        rank = (bool(annotation.get("ground_truth")), annotation.get("updated_at") or "")
        yield _Annotation(where, where, task["data"], results, rank, bool(done))


def _is_cancelled(annotation: Mapping[str, Any]) -> bool:
    return any(str(annotation.get(key)).lower() == "true" for key in ("was_cancelled", "skipped"))


def _flat_annotations(records: Mapping[str, Mapping[str, Any]], file: ExportFile) -> list[_Annotation]:
    texts = _text_controls(list(records.values()), file)
    annotations = []
    for where, record in records.items():
        results: list[tuple[str, Mapping[str, Any]]] = []
        for name, value in {} if _is_cancelled(record) else record.items():
            for item in _as_list(value):
                if isinstance(item, dict):
                    results.append((name, item))
                elif name in texts and as_name(item):
                    results.append((name, {"choices": [item]}))
        fields = {heading_key(name): value for name, value in record.items()}
        task = (as_name(fields.get("id")), record.get(_video_key(record)))
        submitted = bool(as_name(fields.get("annotationid"))) and not _is_cancelled(record)
        rank = (False, as_name(fields.get("updatedat")))
        annotations.append(_Annotation(where, task, record, results, rank, submitted))
    return annotations


def _text_controls(records: Sequence[Mapping[str, Any]], file: ExportFile) -> list[str]:
    """Return the keys that hold a choice. The flat form writes one as bare text, just like the task's own data."""
    keys = list(dict.fromkeys(key for record in records for key in record))
    if wanted := file.explicit.get("label"):
        return [key for key in keys if key.casefold() in map(str.casefold, wanted)]
    if any(map(_has_regions, records)):
        return []
    others = {*_METADATA_KEYS, *_RATE_KEYS, "group", "split", *(heading_key(_video_key(record)) for record in records)}
    keys = [key for key in keys if heading_key(key) not in others and any(record.get(key) for record in records)]
    keys = [key for key in keys if heading_key(key) in _COMMON_CONTROLS] or keys
    if len(keys) > 1:
        raise ReelwrightError(
            f"{file.path}: in this Label Studio export, any of {', '.join(keys)} may hold the labels. "
            f"Name it, as in --columns label={keys[-1]}."
        )
    return keys


def _has_regions(record: Mapping[str, Any]) -> bool:
    items = (item for value in record.values() for item in _as_list(value))
    return any(isinstance(item, dict) and item.keys() & {"ranges", "start", "sequence"} for item in items)


def _build_export(name: str, annotations: Sequence[_Annotation], file: ExportFile) -> Export:
    best = {annotation.task: annotation for annotation in annotations}
    best |= {annotation.task: annotation for annotation in sorted(annotations, key=lambda annotation: annotation.rank)}
    if superseded := len(annotations) - len(best):
        info(
            f"{file.path}: where a task has several annotations, the ground truth or else the latest is read. "
            f"That leaves out {format_count(superseded, 'annotation')}."
        )
    roles: dict[str, str] = {}
    intervals = []
    unlabelled = []
    with schema_errors(file.path):
        shared_rate = _rate_from_boxes(annotations)
    for annotation in best.values():
        with schema_errors(annotation.where):
            found = list(_intervals(annotation, file, roles, shared_rate))
            if annotation.submitted and _video_key(annotation.data):
                path, group, split = _recording(annotation, file, roles)
                unlabelled.append(reviewed_recording(path, annotation.where, group, split))
        intervals += found
        if not (found or annotation.submitted):
            unlabelled.append(Interval("", (), None, annotation.where))
    labelled = replace(file, explicit={"label": file.explicit.get("label", [])})
    kept, roles["label"] = select_tiers(labelled, intervals, "control")
    if any(interval.span and interval.span.in_frames for interval in kept):
        _require_ranges_within_videos(kept, file)
        info(
            f"{file.path}: does not state the project's frameRate, so its ranges are taken for the videos' own frames. "
            "If the project counted at another rate, such as Label Studio's default, give it: --source-fps 24."
        )
    accepts_fps = "fps" not in roles and any(interval.span for interval in kept)
    if accepts_fps and file.settings.source_fps:
        roles["fps"] = f"{file.settings.source_fps:g} (--source-fps)"
    return Export(name, roles, kept + unlabelled, accepts_fps=accepts_fps)


def _require_ranges_within_videos(intervals: Sequence[Interval], file: ExportFile) -> None:
    """Raise if a range passes its video's last frame, which shows that the project counted at another rate."""
    ends = (
        (interval.span.end, interval.path, interval.where)
        for interval in intervals
        if interval.span and interval.span.in_frames
    )
    for path, (end, where) in {path: (end, where) for end, path, where in sorted(ends)}.items():
        count = file.videos.frame_count(path)
        if count and end > count + _TOLERANCE_FRAMES:
            raise ReelwrightError(
                f"{where}: a range ends at frame {end:g}, and its video has {count:,}. Label Studio counts at the "
                "project's frameRate, which is 24 unless the project sets it. Give that, as in --source-fps 24."
            )


def _rate_from_boxes(annotations: Sequence[_Annotation]) -> float | None:
    """Return the project's rate from the length that each box states, both in frames and in seconds."""
    values = (value for annotation in annotations for _, value in annotation.results)
    lengths = [
        (box["duration"], box["framesCount"]) for box in values if box.get("duration") and box.get("framesCount")
    ]
    if not lengths:
        return None
    seconds, count = map(float, max(lengths))
    whole = round(count / seconds)
    # The count is rounded, so a standard rate that gives it is more exact than the quotient.
    return next((rate for rate in (whole, whole / 1.001) if rate and abs(rate * seconds - count) < 1), count / seconds)


def _intervals(
    annotation: _Annotation, file: ExportFile, roles: dict[str, str], shared_rate: float | None
) -> Iterator[Interval]:
    where = annotation.where
    if not annotation.results:
        return
    path, group, split = _recording(annotation, file, roles)
    rate = _rate(annotation, file, roles, shared_rate)
    for control, value in annotation.results:
        labels = label_names(value.get("timelinelabels") or value.get("labels") or value.get("choices"))
        labels += label_names([branch[-1] for branch in value.get("taxonomy", [])])
        if labels and "sequence" not in value:  # which is a box that follows an object
            spans: list[Span | None] = list(_spans(value, rate, where))
            for span in spans or [None]:
                yield Interval(path, labels, span, where, group, split, control)


def _recording(annotation: _Annotation, file: ExportFile, roles: dict[str, str]) -> tuple[str, str | None, str | None]:
    """Return the path, the group and the split of a task's video."""
    data = annotation.data
    key = _video_key(data)
    if not key:
        raise ReelwrightError(
            f"{annotation.where}: none of {', '.join(data)} names a video. Export a project of videos."
        )
    roles["path"] = key
    path = unquote(data[key].partition("?d=")[2]) or data[key]  # local storage is served as /data/local-files/?d=
    if path.startswith("/data/upload/"):
        path = unquote(path)
    group = _field(data, "group", file.explicit.get("group", ["group"]), roles)
    split = as_split(_field(data, "split", file.explicit.get("split", ["split"]), roles), annotation.where)
    return path, group or None, split


def _rate(annotation: _Annotation, file: ExportFile, roles: dict[str, str], shared: float | None) -> float | None:
    """Return the rate at which frames were counted. The project sets it, whatever the video's own."""
    if stated := _field(annotation.data, "fps", _RATE_KEYS, roles):
        return require_seconds(stated, annotation.where)
    if file.settings.source_fps or not shared:
        return file.settings.source_fps
    roles["fps"] = f"{shared:.5g} (framesCount over duration)"
    return shared


def _field(data: Mapping[str, Any], role: str, names: Sequence[str], roles: dict[str, str]) -> str:
    key = next((key for key in data if heading_key(key) in map(heading_key, names)), None)
    if key is None:
        return ""
    roles[role] = key
    return as_name(data[key])


def _spans(value: Mapping[str, Any], rate: float | None, where: str) -> Sequence[Span]:
    """Read a result's spans. Ranges count frames from 1 and include their end, and audio regions are in seconds."""
    if "ranges" not in value:
        return [require_span(value["start"], value["end"], where)] if "start" in value else []
    frames = [(max(0, int(region["start"]) - 1), int(region["end"])) for region in value["ranges"]]
    return [Span(first / rate, last / rate) if rate else Span(first, last, True) for first, last in frames]


def _video_key(data: Mapping[str, Any]) -> str:
    texts = {key: value for key, value in data.items() if isinstance(value, str) and value}
    by_value = [key for key, value in texts.items() if is_video_name(value) or is_video_name(value.partition("?")[0])]
    by_name = [key for key in texts if heading_key(key) in ("video", "videourl")]
    return next(iter([key for key in by_name if key in by_value] or by_value or by_name), "")
