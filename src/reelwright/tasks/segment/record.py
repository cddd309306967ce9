"""Defines a segmenter's run.json."""

from dataclasses import dataclass
from typing import Any

from pydantic import Field

from reelwright.config.base import no_other_keys
from reelwright.config.data import PackSettings
from reelwright.runtime.run_record import RunRecord


@no_other_keys
@dataclass(frozen=True)
class Framing:
    pack: PackSettings
    """Its region and deinterlacing hold for new videos too."""


class SegmentRecord(RunRecord):
    architecture: dict[str, Any]
    preprocessing: Framing
    sampling: dict[str, Any] = Field(default={})
    """How the training samples were made."""
    loss: dict[str, float] | None = None
    """The weight of each loss, or None for the user's own."""
    most_scored_frames: int | None = None
    """The validation frames of each fit that a budget in minutes has time for."""
