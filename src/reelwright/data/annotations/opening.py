"""Opens the whole recordings that a list of intervals describes."""

from collections.abc import Sequence
from dataclasses import replace

from reelwright.config.data import PackSettings
from reelwright.data.annotations.findings import one_recording_classes
from reelwright.data.annotations.gathering import ListedRecording, gather_recordings, joined_groups, split_findings
from reelwright.data.annotations.placing import Clock, place_rows
from reelwright.data.annotations.recordings import AnnotatedRecording, AnnotatedRecordings
from reelwright.data.annotations.time_checks import end_findings, unit_warnings, unusable_recordings
from reelwright.data.packs.layout import to_valid_utf8
from reelwright.data.packs.reader import Pack, PackedSource
from reelwright.data.packs.recordings import PackedRecording, open_recordings
from reelwright.data.packs.writer import require_usable
from reelwright.data.sources.dataset import Dataset, Example, ExampleTable
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import format_count, info


def is_annotation_export(data: Dataset) -> bool:
    """Return whether the data came from an annotation tool and has times, or has a label for each frame."""
    return any(listed.is_export for listed in data.interval_lists)


def open_annotated(
    data: Dataset,
    skip_bad: bool,
    ray: str | None = None,
    explain: bool = True,
    framing: PackSettings | None = None,
    check_unreviewed: bool = True,
) -> AnnotatedRecordings:
    """Return each whole recording with its events, and report all the faults together.

    Videos come first, in the order of their pack, and then features. With `explain`, it says what is background.
    Without `check_unreviewed`, a recording that nobody has looked at is not even opened.
    """
    listed = gather_recordings(data)
    unseen = [] if check_unreviewed else [one for one in listed if one.is_unreviewed]
    listed = [one for one in listed if check_unreviewed or not one.is_unreviewed]
    if not listed:
        raise _nothing_reviewed(data.name)
    wholes = _whole_recordings(data, listed)
    opened = open_recordings(wholes, framing or PackSettings(), True, ray, exact=False)
    by_name = {to_valid_utf8(one.source.name): (one, whole.footage) for one, whole in zip(listed, wholes, strict=True)}
    clocks = {by_name[to_valid_utf8(recording.name)][0]: Clock(recording) for recording in opened.items}
    unusable = unusable_recordings(clocks)
    clocks = {one: clock for one, clock in clocks.items() if one not in unusable}
    problems = [*opened.skipped, *unusable.values(), *data.warnings, *split_findings(listed), *unit_warnings(clocks)]
    problems += [problem for one, clock in clocks.items() for problem in end_findings(one, clock)]
    errors = list(dict.fromkeys(problem for problem in problems if problem.severity == "error"))
    require_usable(data, len(clocks), errors, skip_bad)
    placed = [place_rows(one.rows, clock, by_name[to_valid_utf8(one.source.name)][1]) for one, clock in clocks.items()]
    items, pack = _with_own_pack(_reviewed(data.name, placed, [one.source.name for one in unseen]), opened.pack)
    if explain:
        info(
            f"{data.name}: time with no label counts as background. "
            "Give the label `unreviewed` to any time that nobody looked at."
        )
    warnings = [*(problem for problem in problems if problem.severity == "warning"), *one_recording_classes(items)]
    return AnnotatedRecordings(data.name, items, tuple(errors), tuple(warnings), pack)


def _whole_recordings(data: Dataset, listed: Sequence[ListedRecording]) -> Dataset:
    """Return a data set with one example for each recording, and with no labels."""
    groups = joined_groups(listed)
    if isinstance(data, Pack):
        rows = data.select([one.source.row for one in listed if isinstance(one.source, PackedSource)])
        return rows.with_column("group", groups).with_column("labels", [()] * len(listed))
    examples = (Example(one.id, (), group, one.split, one.source) for one, group in zip(listed, groups, strict=True))
    table = ExampleTable.of(data.name, examples)
    table.opened_with = data.opened_with
    table.value_range = data.value_range
    table.skipped = data.skipped
    return table


def _reviewed(name: str, items: Sequence[AnnotatedRecording], unseen: Sequence[str]) -> list[AnnotatedRecording]:
    kept = [item for item in items if item.reviewed((0, item.seconds))]
    if not kept:
        raise _nothing_reviewed(name)
    if others := [*unseen, *(item.recording.name for item in items if not item.reviewed((0, item.seconds)))]:
        info(f"{name}: leaves out {format_count(len(others), 'recording')} with no reviewed time, such as {others[0]}.")
    return kept


def _nothing_reviewed(name: str) -> ReelwrightError:
    return ReelwrightError(f"{name}: all of its time is unreviewed. Label some of it, or mend the rows left out.")


def _with_own_pack(items: list[AnnotatedRecording], pack: Pack | None) -> tuple[list[AnnotatedRecording], Pack | None]:
    """Narrow the pack to the items' videos, so that an item's place is its row."""
    packed = [item.recording for item in items if isinstance(item.recording, PackedRecording)]
    if pack is None or not packed:
        return items, None
    pack = pack.select([recording.row for recording in packed])
    renumbered = [replace(items[row], recording=replace(one, pack=pack, row=row)) for row, one in enumerate(packed)]
    return [*renumbered, *items[len(packed) :]], pack
