"""Defines what run.json holds for a finder of events."""

from reelwright.runtime.run_record import RunRecord
from reelwright.tasks.events.classes import EventClasses
from reelwright.tasks.events.input_spec import StepSpec
from reelwright.tasks.timelines.decoder import Decoding


class EventsRecord(RunRecord):
    preprocessing: StepSpec
    classes: EventClasses
    decoding: Decoding
    """Until the run is finished, it has only what the labels tell."""
