"""What a forecaster trains on, what it is scored on, and how both are read."""

import hashlib
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from reelwright.checks.findings import tell
from reelwright.checks.recorded import rate_findings, recording_findings, survey_of
from reelwright.checks.stretches import Division, Sides, Stretch, by_time, fits_of
from reelwright.core.errors import Problem, ReelwrightError, UsageError
from reelwright.core.progress import count_text, say
from reelwright.core.train_settings import TrainSettings
from reelwright.loading.forecasting import Forecasting, pack_settings
from reelwright.loading.preprocessing import untimed_note
from reelwright.loading.units import Units
from reelwright.loading.windows import Variation, require_usable
from reelwright.media.value_range import ValueRange
from reelwright.packs.reader import Pack
from reelwright.packs.recordings import Generated, open_recordings
from reelwright.sources.dataset import Dataset
from reelwright.training.history import History
from reelwright.training.partition import rows_of
from reelwright.training.screening import Screening, screen_fits
from reelwright.training.unseen import unseen_division


@dataclass(frozen=True)
class ForecastData:
    name: str
    reading: Forecasting
    variation: Variation
    division: Division
    fits: dict[str, Sides]
    """By name. The last one gives the model that is kept."""
    screening: Screening[Stretch]
    history: History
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

        reading, survey = Forecasting.choose(settings, pool, pack, held), survey_of(data, val)
        findings = recording_findings(data, val, survey) + ([] if reading.fps else rate_findings(pool + held))
        pool, unfit = require_usable(pool, reading, settings.skip_bad)
        held, unfit_held = require_usable(held, reading, settings.skip_bad) if held else ([], [])
        tell(findings := findings + unfit + unfit_held)
        if reading.fps and (untimed := sum(not item.fps for item in pool + held)):
            say(untimed_note(untimed))
        if held:
            division = Division([Sides(*(list(map(Stretch.whole, side)) for side in (pool, held)))], "as it was given")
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
            Variation.of(settings, reading, pool),
            division,
            *screened,
            findings,
            packed_at,
            source.value_range,
        )

    def reading_for(self, train: Sequence[Stretch], settings: TrainSettings) -> Forecasting:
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
