"""Selects the videos of a data set that a model is scored on, for any task."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace

from reelwright.data.sources.dataset import Dataset
from reelwright.data.splits.split import named_split
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import format_count, warn
from reelwright.media.fingerprint import Fingerprint
from reelwright.runtime.leaks import Item, LeakFilter, official_benchmark
from reelwright.runtime.run_folder import RunFolder
from reelwright.runtime.seen_footage import SeenFootage


def history_for_scoring(run: RunFolder | None, split: str | None) -> SeenFootage:
    """Read what the run was trained on. Only `--split all` can do without that record."""
    try:
        return SeenFootage.read(run, "give --split all to score every video")
    except ReelwrightError:
        if split != "all":
            raise
    warn("the run's record of its training videos cannot be read, so this may not be a held-out score.")
    return SeenFootage()


def require_unseen(name: str, leaks: LeakFilter[Item]) -> None:
    """Raise if no video is left to score, and warn if some are left out."""
    if not leaks.counted:
        count = len(leaks.items)
        which = f"its one {leaks.noun}" if count == 1 else f"all {format_count(count, leaks.noun)}"
        raise ReelwrightError(
            f"{name}: nothing is left to score, as the model was trained on the footage of {which}: "
            f"{leaks.example()}. Give videos that it has not seen, or --split all to score these all the same."
        )
    if note := leaks.leak_note():
        warn(note if leaks.keeps_seen else f"{note} --split all scores every video.")


@dataclass(frozen=True)
class Selection:
    """The data that `eval` was given, with the split that is wanted and the footage that the model has seen."""

    source: Dataset
    split: str | None
    history: SeenFootage

    @functools.cached_property
    def _named(self) -> tuple[Dataset, str | None]:
        return named_split(self.source, self.split)

    @property
    def data(self) -> Dataset:
        """The part of the data that has to be read."""
        return self._named[0]

    @property
    def run_split(self) -> str | None:
        """The wanted split, if the data does not name it, so that it is the one that the run made."""
        return self._named[1]

    @property
    def keeps_seen(self) -> bool:
        return self.split in ("all", "train")

    def part_of(self, whole: Fingerprint) -> Fingerprint | None:
        """Return the wanted part of this example. Of a recording that the run split by time, that is one side."""
        if self.run_split:
            return self.history.used_as(self.run_split, whole)
        if not self.keeps_seen and self.history.split_by_time(whole):
            return self.history.used_as("val", whole)
        return whole

    def require_some(self, wanted: Mapping[Item, Fingerprint]) -> None:
        if not wanted:
            raise ReelwrightError(
                f"{self.data.name}: has no {self.run_split} split, and the run used none of it as one. "
                "Leave out --split."
            )

    def screen(self, wanted: Mapping[Item, Fingerprint]) -> LeakFilter[Item]:
        """Find the leaks among the wanted videos. Raise if all were trained on, unless that was asked for."""
        self.require_some(wanted)
        leaks = LeakFilter.of(wanted, self.history.trained)
        if self.keeps_seen or self.run_split:
            leaks = replace(leaks, keeps_seen=self.keeps_seen)
        else:
            notes = [
                f"The model was trained on the start of {fingerprint.name}, "
                f"so its first {fingerprint.first:,} frames are left out."
                for fingerprint in wanted.values()
                if self.history.split_by_time(fingerprint)
            ]
            leaks = replace(leaks, benchmark=official_benchmark(self.data), notes=notes)
        require_unseen(self.data.name, leaks)
        return leaks
