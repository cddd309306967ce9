"""What a forecaster trains on, what it is scored on, and how both are read."""

import hashlib
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from reelwright.config.train_settings import TrainSettings
from reelwright.data.checks.findings import tell
from reelwright.data.checks.recorded import rate_findings, recording_findings, survey_of
from reelwright.data.loader.preprocessing import untimed_note
from reelwright.data.packs.reader import Pack
from reelwright.data.packs.recordings import FrameRange, Generated, open_recordings
from reelwright.data.sources.dataset import Dataset
from reelwright.data.splits.recordings import Division, Sides, by_time, fits_of
from reelwright.engine.leaks import LeakFilter, screen_fits
from reelwright.engine.unseen import unseen_division
from reelwright.io.errors import Problem, ReelwrightError, UsageError
from reelwright.io.progress import count_text, say
from reelwright.media.value_range import ValueRange
from reelwright.runtime.seen_footage import SeenFootage
from reelwright.tasks.classify.data import rows_of
from reelwright.tasks.forecast.input_spec import WindowSpec, pack_settings
from reelwright.tasks.forecast.units import Units
from reelwright.tasks.forecast.windows import WindowAugmentation, require_usable


@dataclass(frozen=True)
class ForecastData:
    name: str
    reading: WindowSpec
    variation: WindowAugmentation
    division: Division
    fits: dict[str, Sides]
    """By name. The last one gives the model that is kept."""
    screening: LeakFilter[FrameRange]
    history: SeenFootage
    findings: list[Problem]
    packed_at: float
    """By `time.monotonic`."""
    value_range: ValueRange | None

    @classmethod
    def open(cls, sources: Sequence[Dataset], settings: TrainSettings) -> "ForecastData":
        """The sources are the data, and validation data if there is any."""
        source, wanted = sources[0], pack_settings(settings.size)
        pack = replace(source.settings, short_side=wanted.short_side) if isinstance(source, Pack) else wanted
        pack = pack.framed_as(source.opened_with)
        data, *given = (open_recordings(part, pack, settings.skip_bad) for part in sources)
        packed_at, val = time.monotonic(), given[0] if given else None
        if tests := data.of_split("test"):
            say(f"The test split, {count_text(len(tests), source.noun)}, is left for `reelwright eval`.")
        pool, held = data.of_split(None, "train"), list(val.items if val else data.of_split("val"))
        if val and data.of_split("val"):
            say("--val is used in place of the data's own val split.")
        if not pool:
            raise ReelwrightError(
                f"{data.name}: has no videos to train on. Give data with a train split, or with none."
            )
        if settings.folds and isinstance(pool[0], Generated):
            raise UsageError(f"{data.name}: is endless, and has validation sequences of its own. Leave out --folds.")
        if settings.folds and held:
            say("The folds are made from the train and val splits together.")
            pool, held = pool + held, []

        reading, survey = WindowSpec.choose(settings, pool, pack, held), survey_of(data, val)
        findings = recording_findings(data, val, survey) + ([] if reading.fps else rate_findings(pool + held))
        pool, unfit = require_usable(pool, reading, settings.skip_bad)
        held, unfit_held = require_usable(held, reading, settings.skip_bad) if held else ([], [])
        tell(findings := findings + unfit + unfit_held)
        if reading.fps and (untimed := sum(not item.fps for item in pool + held)):
            say(untimed_note(untimed))
        if held:
            division = Division(
                [Sides(*(list(map(FrameRange.whole, side)) for side in (pool, held)))], "as it was given"
            )
        elif len(pool) == 1:
            window, horizon = (reading.frames_for(pool[0], steps) for steps in (reading.steps, reading.horizon))
            division = by_time(pool[0], window, horizon, settings.folds)
        else:
            division = unseen_division(pool, survey, settings)
        chosen = sources[1] if val else source.select(rows_of(source, "val")) if held else None
        screened = screen_fits((val or data).name, fits_of(division), settings.weights, chosen)
        return cls(
            data.name,
            reading,
            WindowAugmentation.of(settings, reading, pool),
            division,
            *screened,
            findings,
            packed_at,
            source.value_range,
        )

    def reading_for(self, train: Sequence[FrameRange], settings: TrainSettings) -> WindowSpec:
        """With units from these frames alone."""
        if self.reading.pictures:
            return self.reading
        units = Units.measured(
            (p for item, first, stop in train for p in item.pieces(first, stop)), settings.black_and_white
        )
        if "bce" in settings.loss_weights:
            if min(units.low) < 0 or max(units.high) > 1:
                raise ReelwrightError(
                    f"{self.name}: its values run from {min(units.low):.4g} to {max(units.high):.4g}, and bce needs 0 "
                    "to 1. Give another --loss."
                )
            units = Units.of_pictures(self.reading.channels, (0, 1))
        return replace(self.reading, units=units)

    def digest(self) -> str:
        sides = [[(s.recording.digest, s.first, s.stop) for s in side] for fold in self.division.folds for side in fold]
        return hashlib.sha256(json.dumps(sides).encode()).hexdigest()
