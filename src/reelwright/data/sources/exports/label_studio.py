"""Label Studio's exports: JSON, the flat JSON-MIN, and CSV, which is the flat form with JSON in its cells."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

from reelwright.data.sources.exports.intervals import (
    Export,
    ExportFile,
    Interval,
    as_the_tool_writes_it,
    of_chosen_tiers,
    seconds_in,
)
from reelwright.data.sources.exports.table import Row, Table
from reelwright.data.sources.lists.headings import plain
from reelwright.data.sources.names import as_name, as_split, is_video_name, label_names
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import count_text, say
from reelwright.media.excerpt import Span

_BOOKKEEPING = {"id", "annotator", "annotationid", "createdat", "updatedat", "leadtime", "agreement", "wascancelled"}
_RATE_KEYS = ("fps", "framerate")
_SPARE_FRAMES = 2
"""By which a browser's length of a video may pass that of its pictures."""
_USUAL_CONTROLS = ("choice", "choices", "label", "labels", "class", "action")


@dataclass(frozen=True)
class _Annotation:
    """One person's work on one task."""

    where: str
    task: object
    data: Mapping[str, Any]
    results: list[tuple[str, Mapping[str, Any]]]
    """Each value, with the name of the control that made it."""
    rank: tuple[bool, str]
    """Whether it is marked as the ground truth, and when it was changed."""


def recognises_json(document: Any) -> bool:
    return any(_is_task(one) or _is_flat(one) for one in _records(document)[:100])


def _records(document: Any) -> list[Any]:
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
    regions = (one for value in record.values() if isinstance(value, list) for one in value[:1])
    return _has_own_keys(record) or any(isinstance(one, dict) and "timelinelabels" in one for one in regions)


def _has_own_keys(keys: Iterable[str]) -> bool:
    return {"annotationid", "leadtime"} <= set(map(plain, keys))


def recognises(head: Sequence[Row], file: ExportFile) -> bool:
    return any(_has_own_keys(row.cells) or any(map(_holds_a_timeline, row.cells)) for row in head)


def _holds_a_timeline(cell: str) -> bool:
    return cell.startswith("[{") and "timelinelabels" in cell


def read_json(document: Any, file: ExportFile) -> Export:
    records = {f"{file.path}, entry {number}": record for number, record in enumerate(_records(document), 1)}
    if any(map(_is_task, records.values())):
        annotations = [one for where, task in records.items() for one in _of_task(task, where)]
        return _export("Label Studio's JSON", annotations, file)
    return _export("Label Studio's JSON-MIN", _of_flat(records, file), file)


def read(rows: Sequence[Row], file: ExportFile) -> Export:
    with_timeline = (n - 1 for n, row in enumerate(rows) if any(map(_holds_a_timeline, row.cells)))
    with_keys = [n for n, row in enumerate(rows) if _has_own_keys(row.cells) or "id" in row.names]
    header = with_keys[0] if with_keys else max(0, next(with_timeline))
    table = Table(file, rows[header], rows[header + 1 :])
    records = {
        row.where: {name: _decoded(row.value(n), row.where) for n, name in enumerate(table.header.cells) if name}
        for row in table.rows
    }
    return _export("Label Studio's CSV", _of_flat(records, file), file)


def _decoded(cell: str, where: str) -> Any:
    if not cell.startswith(("[{", '["', '{"')) and "timelinelabels" not in cell:
        return cell
    try:
        return json.loads(cell)
    except ValueError as error:
        raise ReelwrightError(
            f"{where}: the cell that begins {cell[:30]!r} is not JSON ({error}). A spreadsheet cuts long cells "
            "short, so give the file as Label Studio exported it."
        ) from error


def _of_task(task: Mapping[str, Any], where: str) -> Iterator[_Annotation]:
    done = [one for one in task.get("annotations") or task.get("completions") or [] if not _is_cancelled(one)]
    for annotation in done or [{}]:
        results = [(one.get("from_name") or "", one["value"]) for one in annotation.get("result", []) if "value" in one]
        rank = (bool(annotation.get("ground_truth")), annotation.get("updated_at") or "")
        yield _Annotation(where, where, task["data"], results, rank)


def _is_cancelled(annotation: Mapping[str, Any]) -> bool:
    return any(str(annotation.get(key)).lower() == "true" for key in ("was_cancelled", "skipped"))


def _of_flat(records: Mapping[str, Mapping[str, Any]], file: ExportFile) -> list[_Annotation]:
    texts = _text_controls(list(records.values()), file)
    annotations = []
    for where, record in records.items():
        results: list[tuple[str, Mapping[str, Any]]] = []
        for name, value in {} if _is_cancelled(record) else record.items():
            for one in _records(value):
                if isinstance(one, dict):
                    results.append((name, one))
                elif name in texts and as_name(one):
                    results.append((name, {"choices": [one]}))
        fields = {plain(name): value for name, value in record.items()}
        task = (as_name(fields.get("id")), record.get(_video_key(record)))
        annotations.append(_Annotation(where, task, record, results, (False, as_name(fields.get("updatedat")))))
    return annotations


def _text_controls(records: Sequence[Mapping[str, Any]], file: ExportFile) -> list[str]:
    """Give the keys that hold a choice. The flat form writes one as bare text, just like the task's own data."""
    keys = list(dict.fromkeys(key for record in records for key in record))
    if wanted := file.chosen.get("label"):
        return [key for key in keys if key.casefold() in map(str.casefold, wanted)]
    values = [one for record in records for value in record.values() for one in _records(value)]
    if any(isinstance(one, dict) and not one.keys().isdisjoint({"ranges", "start", "sequence"}) for one in values):
        return []
    others = {*_BOOKKEEPING, *_RATE_KEYS, "group", "split", *(plain(_video_key(record)) for record in records)}
    keys = [key for key in keys if plain(key) not in others and any(record.get(key) for record in records)]
    keys = [key for key in keys if plain(key) in _USUAL_CONTROLS] or keys
    if len(keys) > 1:
        raise ReelwrightError(
            f"{file.path}: in this Label Studio export, any of {', '.join(keys)} may hold the labels. "
            f"Name it, as in --columns label={keys[-1]}."
        )
    return keys


def _export(name: str, annotations: Sequence[_Annotation], file: ExportFile) -> Export:
    best = {one.task: one for one in annotations}
    best |= {one.task: one for one in sorted(annotations, key=lambda one: one.rank)}
    if passed_over := len(annotations) - len(best):
        say(
            f"{file.path}: where a task has several annotations, the ground truth or else the latest is read. "
            f"That leaves out {count_text(passed_over, 'annotation')}."
        )
    roles: dict[str, str] = {}
    intervals = []
    unlabelled = []
    with as_the_tool_writes_it(file.path):
        shared_rate = _counted_rate(annotations)
    for annotation in best.values():
        with as_the_tool_writes_it(annotation.where):
            found = list(_intervals(annotation, file, roles, shared_rate))
        intervals += found
        if not found:
            unlabelled.append(Interval("", (), None, annotation.where))
    labelled = replace(file, chosen={"label": file.chosen.get("label", [])})
    kept, roles["label"] = of_chosen_tiers(labelled, intervals, "control")
    if any(interval.span and interval.span.in_frames for interval in kept):
        _require_own_frames(kept, file)
        say(
            f"{file.path}: does not state the project's frameRate, so its ranges are taken for the videos' own frames. "
            "If the project counted at another rate, such as Label Studio's default, give it: --source-fps 24."
        )
    takes_a_rate = "fps" not in roles and any(interval.span for interval in kept)
    if takes_a_rate and file.settings.source_fps:
        roles["fps"] = f"{file.settings.source_fps:g} (--source-fps)"
    return Export(name, roles, kept + unlabelled, takes_a_rate=takes_a_rate)


def _require_own_frames(intervals: Sequence[Interval], file: ExportFile) -> None:
    """A range past its video's last frame shows that the project counted at another rate, for every range."""
    ends = ((one.span.end, one.path, one.where) for one in intervals if one.span and one.span.in_frames)
    for path, (end, where) in {path: (end, where) for end, path, where in sorted(ends)}.items():
        if (count := file.videos.frame_count(path)) is not None and end > count + _SPARE_FRAMES:
            raise ReelwrightError(
                f"{where}: a range ends at frame {end:g}, and its video has {count:,}. Label Studio counts at the "
                "project's frameRate, which is 24 unless the project sets it. Give that, as in --source-fps 24."
            )


def _counted_rate(annotations: Sequence[_Annotation]) -> float | None:
    """Give the project's rate from the length that each box states, both in frames and in seconds."""
    values = (value for annotation in annotations for _, value in annotation.results)
    lengths = [
        (one["duration"], one["framesCount"]) for one in values if one.get("duration") and one.get("framesCount")
    ]
    if not lengths:
        return None
    seconds, count = map(float, max(lengths))
    whole = round(count / seconds)
    # The count is rounded, so a usual rate that gives it is more exact than the quotient.
    return next((rate for rate in (whole, whole / 1.001) if rate and abs(rate * seconds - count) < 1), count / seconds)


def _intervals(
    annotation: _Annotation, file: ExportFile, roles: dict[str, str], shared_rate: float | None
) -> Iterator[Interval]:
    data = annotation.data
    where = annotation.where
    if not annotation.results:
        return
    if not (key := _video_key(data)):
        raise ReelwrightError(f"{where}: none of {', '.join(data)} names a video. Export a project of videos.")
    roles["path"] = key
    path = unquote(data[key].partition("?d=")[2]) or data[key]  # local storage is served as /data/local-files/?d=
    if path.startswith("/data/upload/"):
        path = unquote(path)
    rate = _rate(annotation, file, roles, shared_rate)
    group = _field(data, "group", file.chosen.get("group", ["group"]), roles)
    split = as_split(_field(data, "split", file.chosen.get("split", ["split"]), roles), where)
    for control, value in annotation.results:
        labels = label_names(value.get("timelinelabels") or value.get("labels") or value.get("choices"))
        labels += label_names([branch[-1] for branch in value.get("taxonomy", [])])
        if labels and "sequence" not in value:  # which is a box that follows an object
            spans: list[Span | None] = list(_spans(value, rate, where))
            for span in spans or [None]:
                yield Interval(path, labels, span, where, group or None, split, control)


def _rate(annotation: _Annotation, file: ExportFile, roles: dict[str, str], shared: float | None) -> float | None:
    """Give the rate at which frames were counted. The project sets it, whatever the video's own."""
    if stated := _field(annotation.data, "fps", _RATE_KEYS, roles):
        return seconds_in(stated, annotation.where)
    if file.settings.source_fps or not shared:
        return file.settings.source_fps
    roles["fps"] = f"{shared:.5g} (framesCount over duration)"
    return shared


def _field(data: Mapping[str, Any], role: str, names: Sequence[str], roles: dict[str, str]) -> str:
    if (key := next((key for key in data if plain(key) in map(plain, names)), None)) is None:
        return ""
    roles[role] = key
    return as_name(data[key])


def _spans(value: Mapping[str, Any], rate: float | None, where: str) -> Sequence[Span]:
    """Ranges count frames from 1 and include their end. Regions on the sound's timeline are in seconds."""
    if "ranges" not in value:
        return [Span(seconds_in(value["start"], where), seconds_in(value["end"], where))] if "start" in value else []
    frames = [(max(0, int(one["start"]) - 1), int(one["end"])) for one in value["ranges"]]
    return [Span(first / rate, last / rate) if rate else Span(first, last, True) for first, last in frames]


def _video_key(data: Mapping[str, Any]) -> str:
    texts = {key: value for key, value in data.items() if isinstance(value, str) and value}
    by_value = [key for key, value in texts.items() if is_video_name(value) or is_video_name(value.partition("?")[0])]
    by_name = [key for key in texts if plain(key) in ("video", "videourl")]
    return next(iter([key for key in by_name if key in by_value] or by_value or by_name), "")
