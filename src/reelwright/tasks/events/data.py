"""Opens the recordings of a run, and divides them into its fits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from reelwright.config.data import PackSettings
from reelwright.data.annotations.findings import annotated_findings, survey_annotated
from reelwright.data.annotations.opening import open_annotated
from reelwright.data.annotations.recordings import AnnotatedRecording
from reelwright.data.checks.findings import print_findings
from reelwright.data.packs.reader import Pack
from reelwright.data.packs.recordings import FrameRange, Recording
from reelwright.data.splits.annotated import max_folds, split_annotated
from reelwright.data.splits.split import Fold, assign_rows
from reelwright.engine.job import TrainingInputs
from reelwright.engine.partition import Partition, partition_recordings
from reelwright.io.errors import ReelwrightError
from reelwright.tasks.events.classes import EventClasses
from reelwright.tasks.events.config import EventsTrainConfig
from reelwright.tasks.events.input_spec import StepSpec

_FOLDS = 3


@dataclass(frozen=True)
class EventData:
    annotated: dict[Recording, AnnotatedRecording]
    """All that is trained on or scored."""
    partition: Partition[FrameRange]
    classes: EventClasses
    spec: StepSpec
    value_range: tuple[float, float] | None


def prepare(inputs: TrainingInputs[EventsTrainConfig]) -> EventData:
    """Without validation data the run cross-validates, since labelled recordings are too few to leave any unlearnt."""
    config = inputs.config
    source = inputs.data
    data = open_annotated(source, config.skip_bad, check_unreviewed=False)
    given = None if inputs.val is None else open_annotated(inputs.val, config.skip_bad, explain=False)
    survey = survey_annotated(data, given)
    findings = annotated_findings(data, given, survey)
    print_findings(findings)
    rows = assign_rows([item.recording.split for item in data.items], "recording", given is not None, config.folds)
    pool = [data.items[row] for row in rows.train]
    held = list(given.items) if given else [data.items[row] for row in rows.val]
    if not pool:
        raise ReelwrightError(
            f"{source.name}: has no recording in the train split. Mark some as train, or give no split."
        )
    classes = EventClasses.of([item.events for item in pool])
    if not classes.names:
        raise ReelwrightError(
            f"{source.name}: has no events to train on. "
            "Give a list of path,start,end,label, or an annotation tool's export."
        )
    framing = source.settings if isinstance(source, Pack) else PackSettings().framed_as(source.opened_with)
    spec = inputs.input_spec or StepSpec.choose(pool, classes, framing, config.step, config.wanted_delay or math.inf)
    for item in (*pool, *held):
        spec.require_fit(item.recording)
    split = None
    if not held:
        groups = max_folds(pool, survey)
        split = split_annotated(
            pool, survey, config.folds or (min(groups, _FOLDS) if groups > 1 else _FOLDS), config.seed
        )
    sides = Fold[Sequence[Recording]](*([item.recording for item in side] for side in (pool, held)))
    partition = partition_recordings(source.name, sides, config, findings, survey, inputs.val or source, split)
    annotated = {item.recording: item for item in (*pool, *held)}
    return EventData(annotated, partition, classes, spec, data.pack.value_range if data.pack else source.value_range)
