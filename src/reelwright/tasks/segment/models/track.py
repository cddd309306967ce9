"""Defines `track`, which needs no training: SAM 2.1-tiny's weights, run on small windows that follow the objects."""

from reelwright.tasks.segment.models.base import Tracker
from reelwright.tasks.segment.models.sam2 import Sam2
from reelwright.tasks.segment.models.track_tracker import WindowTracker

TRACK = "track"
TRACK_WEIGHTS = "sam2.1-tiny"


class Track(Sam2):
    def tracker(self) -> Tracker:
        return WindowTracker(self.network)
