"""Defines a trained finder of events."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, Unpack

from reelwright.data.opening import Data
from reelwright.encoders.features.catalogue import EncoderSet
from reelwright.io.files import PathLike
from reelwright.runtime.onnx import OnnxExport
from reelwright.tasks.events.inference import HOP_STEPS, EventFinder, StepDecoder, StepScorer, delay_steps
from reelwright.tasks.events.input_spec import StepSpec
from reelwright.tasks.events.network import EventNetwork
from reelwright.tasks.events.record import EventsRecord
from reelwright.tasks.events.stream import EventStream
from reelwright.tasks.predictions import Echo, Predictions
from reelwright.tasks.timelines.decoder import Decoding
from reelwright.tasks.timelines.events import Event
from reelwright.tasks.trained_model import TrainedModel

if TYPE_CHECKING:
    from reelwright.keywords import PredictKeywords

_LIVE_LAG = 16
"""The decoder's lag on a stream, for a model that is not causal."""


class EventsModel(TrainedModel[EventsRecord]):
    """A trained finder of events. `predict` gives a `RecordingEvents` for each recording."""

    record_type = EventsRecord
    noun = "finder of events"
    memory_advice = "train with lighter --encoders"
    prints_results = True
    module: EventNetwork

    @classmethod
    def build(cls, record: EventsRecord) -> EventNetwork:
        architecture = record.architecture or {}
        width = record.preprocessing.width
        if [rule.label for rule in record.decoding.rules] != list(record.classes.names):
            raise ValueError("its decoding has other classes")
        return EventNetwork(
            None if width else EncoderSet(architecture), width, record.classes, architecture["temporal"]
        )

    @property
    def classes(self) -> tuple[str, ...]:
        """The labels of the events that it finds."""
        return self.record.classes.names

    @property
    def spec(self) -> StepSpec:
        return self.record.preprocessing

    @property
    def delay(self) -> float:
        """The seconds by which a stream's answers lag behind its frames, apart from the time to compute them."""
        return round(delay_steps(self.module.head.temporal.context[1], self._live_decoding) * self.spec.seconds, 3)

    @property
    def _live_decoding(self) -> Decoding:
        decoding = self.record.decoding
        return replace(decoding, lag=_LIVE_LAG) if decoding.lag is None else decoding

    def configured(self, config: Any) -> Self:
        if config.threshold is None:
            return self
        decoding = self.record.decoding
        rules = tuple(replace(rule, threshold=config.threshold) for rule in decoding.rules)
        record: Any = self.record.model_copy(update={"decoding": replace(decoding, rules=rules)})
        return replace(self, record=record)

    def finder(self, name: str, live: bool = False) -> EventFinder:
        scorer = StepScorer(self.module.head, self.hardware, 1 if live else HOP_STEPS)
        return EventFinder(
            scorer, StepDecoder(name, self._live_decoding if live else self.record.decoding, self.spec.seconds)
        )

    def _predict(self, inputs: Data, out: PathLike | None, config: Any, keep: bool, echo: Echo | None) -> Predictions:
        from reelwright.tasks.events.predicting import EventSearch

        return EventSearch(self, inputs, out, config).run(echo, keep)

    def timeline(self, inputs: Data, *, out: PathLike | None = None, **options: Unpack[PredictKeywords]) -> list[Event]:
        """Return the events of all the recordings as one list, by recording and start.

        Args:
            inputs: Recordings, `camera:0`, or a stream's URL.
            out: A folder for all the results, or a .csv for the events alone.
            **options: The flags of `reelwright predict`.
        """
        found = self.predict_all(inputs, out=out, **options)
        found.raise_for_problems()
        return [event for recording in found.results for event in recording.events]

    def stream(self, fps: float | None = None) -> EventStream:
        """Return a stream, whose `step` takes a uint8 frame (H, W, 3) and gives the events that have just ended.

        Args:
            fps: The frames a second that you feed. With None, they come at the rate that the model takes them.
        """
        if self.spec.size is None:
            self._refuse("was trained on features, which have no stream. Give predict() whole arrays")
        return EventStream(self, fps)

    def _onnx(self, config: Any) -> OnnxExport:
        from reelwright.tasks.events.export import describe_export

        return describe_export(self, config.stateful)
