"""Finds what is wrong with annotated recordings as a whole, and sums up their events."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from reelwright.data.annotations.recordings import AnnotatedRecording, AnnotatedRecordings
from reelwright.data.checks.labels import copy_findings
from reelwright.data.checks.recordings import array_copies, recording_findings
from reelwright.data.checks.survey import Survey
from reelwright.data.packs.recordings import Recordings
from reelwright.data.sources.dataset import natural_sort_key
from reelwright.io.errors import Problem

_ONE_RECORDING = "one-recording"


def survey_annotated(data: AnnotatedRecordings, val: AnnotatedRecordings | None = None) -> Survey | None:
    return None if data.pack is None else Survey(data.pack, val.pack if val else None)


def annotated_findings(
    data: AnnotatedRecordings, val: AnnotatedRecordings | None, survey: Survey | None
) -> list[Problem]:
    """Return all that `check` and training report: faults of the labels and of the videos, copies, and leaks."""
    found = [*data.warnings, *(problem for problem in (val.warnings if val else ()) if problem.code != _ONE_RECORDING)]
    found += recording_findings(_plain(data), _plain(val) if val else None, survey)
    found += copy_findings(survey) if survey else ()
    found += array_copies([item.recording for item in data.items])
    found += _untrained_classes(data, val)
    return list(dict.fromkeys(found))


def _plain(data: AnnotatedRecordings) -> Recordings:
    return Recordings(data.name, [item.recording for item in data.items], data.skipped, data.pack)


def _is_trained(item: AnnotatedRecording) -> bool:
    return item.recording.split in (None, "train")


def one_recording_classes(items: Sequence[AnnotatedRecording]) -> Iterator[Problem]:
    """Yield a warning for each recording that has all the events of some class, if there are several recordings."""
    homes = defaultdict(set)
    for item in items:
        for event in item.events:
            homes[event.label].add(item)
    for item in items if len(items) > 1 else ():
        if labels := sorted({event.label for event in item.events if len(homes[event.label]) == 1}):
            cause = (
                f"is the only recording with {', '.join(map(repr, labels))}, so that cannot be both learnt and scored"
            )
            remedy = "Label it in more recordings, or check its spelling."
            yield Problem(item.recording.name, _ONE_RECORDING, cause, remedy, "warning")


def _untrained_classes(data: AnnotatedRecordings, val: AnnotatedRecordings | None) -> Iterator[Problem]:
    trained = {event.label for item in filter(_is_trained, data.items) for event in item.events}
    every = {event.label for item in (*data.items, *(val.items if val else ())) for event in item.events}
    if trained and (absent := sorted(every - trained)):
        cause = f"the train split has no event of {', '.join(map(repr, absent))}, so the model cannot learn them"
        yield Problem(data.name, "class-absent", cause, "Put recordings with each class in each split.", "warning")


def summarise_events(items: Sequence[AnnotatedRecording]) -> dict[str, dict[str, float]]:
    """Return for each class its `count`, its `total_seconds`, its `median_seconds` and its number of `recordings`."""
    lengths = defaultdict(list)
    homes = defaultdict(set)
    for item in items:
        for event in item.events:
            lengths[event.label].append(event.end - event.start)
            homes[event.label].add(item)
    return {
        label: {
            "count": len(lengths[label]),
            "total_seconds": round(sum(lengths[label]), 3),
            "median_seconds": round(statistics.median(lengths[label]), 3),
            "recordings": len(homes[label]),
        }
        for label in sorted(lengths, key=natural_sort_key)
    }
