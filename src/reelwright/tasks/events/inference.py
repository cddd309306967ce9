"""Turns the features of one recording into probabilities and events, as they arrive and in bounded memory."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from reelwright.runtime.hardware import Hardware
from reelwright.tasks.events.network import EventHead
from reelwright.tasks.timelines.decoder import PEAK_RADIUS, Decoding, EventDecoder
from reelwright.tasks.timelines.events import Event

MemberProbabilities = NDArray[np.float32]
"""Each member's probabilities, (members, steps, classes)."""

HOP_STEPS = 512


class StepScorer:
    """Runs the head on overlapping stretches, with the same result as on all at once. The edge steps repeat."""

    def __init__(self, head: EventHead, hardware: Hardware, hop: int = HOP_STEPS) -> None:
        """It waits until it can answer for `hop` steps. The head is small, so it runs in full precision."""
        self._head = head
        self._hardware = replace(hardware, precision="fp32")
        self._hop = hop
        self._past, self._future = head.temporal.context
        self._projected: Tensor | None = None
        self._nothing = np.empty((head.temporal.members, 0, len(head.is_exclusive)), np.float32)

    def add(self, features: Tensor) -> MemberProbabilities:
        with torch.no_grad(), self._hardware.autocast():
            projected = self._head.temporal.projection(self._head.standardise(features.to(self._hardware.device)))
        earlier = projected[:1].expand(self._past, -1) if self._projected is None else self._projected
        return self._score(torch.cat([earlier, projected]), self._hop)

    def finish(self) -> MemberProbabilities:
        if self._projected is None:
            return self._nothing
        return self._score(torch.cat([self._projected, self._projected[-1:].expand(self._future, -1)]), 1)

    def _score(self, projected: Tensor, at_least: int) -> MemberProbabilities:
        ready = len(projected) - self._past - self._future
        self._projected = projected if ready < at_least else projected[ready:]
        if ready < at_least:
            return self._nothing
        with torch.no_grad(), self._hardware.autocast():
            logits = self._head.eval().temporal.from_projection(projected[None], self._head.probabilities)
            return self._head.probabilities(logits[-1, :, 0, self._past : self._past + ready]).cpu().numpy()


def member_probabilities(head: EventHead, hardware: Hardware, pieces: Iterable[Tensor]) -> MemberProbabilities:
    scorer = StepScorer(head, hardware)
    return np.concatenate([*map(scorer.add, pieces), scorer.finish()], 1)


class StepDecoder:
    """Gives each step its time, and decodes the members' mean."""

    def __init__(self, path: str, decoding: Decoding, step_seconds: float, first: int = 0) -> None:
        self.decoder = EventDecoder(path, decoding, first * step_seconds)
        self._step_seconds = step_seconds
        self._next = first

    def add(self, probabilities: MemberProbabilities, until: float = np.inf) -> list[Event]:
        """`until` is the end of the recording, within the last step."""
        mean = probabilities.mean(0, dtype=np.float64)
        starts = (self._next + np.arange(len(mean))) * self._step_seconds
        self._next += len(mean)
        inside = starts < until
        return self.decoder.add(np.minimum(starts + self._step_seconds, until)[inside], mean[inside])

    def finish(self, probabilities: MemberProbabilities, until: float) -> list[Event]:
        return self.add(probabilities, until) + self.decoder.finish()


def delay_steps(lookahead: int, decoding: Decoding) -> int:
    """Return the steps from the start of a step until it is decided."""
    has_points = any(rule.kind == "point" for rule in decoding.rules)
    return 1 + lookahead + max(decoding.lag or 0, PEAK_RADIUS if has_points else 0)


class EventFinder:
    """Goes from one recording's features to its events."""

    def __init__(self, scorer: StepScorer, decoder: StepDecoder) -> None:
        self._scorer = scorer
        self.steps = decoder

    def add(self, features: Tensor) -> list[Event]:
        return self.steps.add(self._scorer.add(features))

    def finish(self, seconds: float) -> list[Event]:
        return self.steps.finish(self._scorer.finish(), seconds)
