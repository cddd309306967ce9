"""Splits a forecaster's data, and chooses how it is read."""

from collections.abc import Sequence
from dataclasses import replace

from reelwright.config.data import PackSettings
from reelwright.data.checks.findings import print_findings
from reelwright.data.checks.recordings import rate_findings, recording_findings, survey_recordings
from reelwright.data.loader.preprocessing import untimed_note
from reelwright.data.packs.reader import Pack
from reelwright.data.packs.recordings import FrameRange, GeneratedRecording, Recording, Recordings
from reelwright.data.sources.dataset import Dataset
from reelwright.data.splits.recordings import split_by_time
from reelwright.data.splits.split import Fold, assign_rows, rows_of
from reelwright.engine.job import TrainingInputs
from reelwright.engine.partition import Partition, partition_recordings
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.progress import info
from reelwright.tasks.forecast.config import ForecastTrainConfig
from reelwright.tasks.forecast.input_spec import WindowSpec, pack_settings, require_usable
from reelwright.tasks.forecast.units import Units
from reelwright.tasks.forecast.windows import WindowAugmentation


def choose_pack(source: Dataset, size: tuple[int, int] | None) -> PackSettings:
    wanted = pack_settings(size)
    pack = replace(source.settings, short_side=wanted.short_side) if isinstance(source, Pack) else wanted
    return pack.framed_as(source.opened_with)


def prepare(
    inputs: TrainingInputs[ForecastTrainConfig], data: Recordings, val: Recordings | None, pack: PackSettings
) -> tuple[Partition[FrameRange], WindowSpec, WindowAugmentation]:
    """Check the recordings, choose their windows, and split them. A single one is split by time."""
    config = inputs.config
    pool, held = _assign(data, val, inputs.data.noun, config.folds)
    spec = WindowSpec.choose(config, pool, pack, held)
    survey = survey_recordings(data, val)
    findings = recording_findings(data, val, survey) + ([] if spec.fps else rate_findings(pool + held))
    pool, unusable = require_usable(pool, spec, config.skip_bad)
    held, unusable_val = require_usable(held, spec, config.skip_bad) if held else ([], [])
    findings += unusable + unusable_val
    print_findings(findings)
    if spec.fps and (untimed := sum(not item.fps for item in pool + held)):
        info(untimed_note(untimed))
    split = None
    if len(pool) == 1 and not held:
        split = split_by_time(
            pool[0], spec.frames_for(pool[0], spec.steps), spec.frames_for(pool[0], spec.horizon), config.folds
        )
    given = inputs.val or inputs.data.select(rows_of(inputs.data, "val"))
    partition = partition_recordings((val or data).name, Fold(pool, held), config, findings, survey, given, split)
    return partition, spec, WindowAugmentation.of(config, config.seed, spec, pool)


def _assign(data: Recordings, val: Recordings | None, noun: str, folds: int | None) -> Fold[list[Recording]]:
    rows = assign_rows([item.split for item in data.items], noun, val is not None, folds)
    pool, held = ([data.items[row] for row in side] for side in rows)
    if not pool:
        raise ReelwrightError(f"{data.name}: has no videos to train on. Give data with a train split, or with none.")
    if folds and isinstance(pool[0], GeneratedRecording):
        raise UsageError(f"{data.name}: is endless, and has validation sequences of its own. Leave out --folds.")
    return Fold(pool, list(val.items) if val else held)


def measure_units(
    name: str, spec: WindowSpec, train: Sequence[FrameRange], config: ForecastTrainConfig, compress_tails: bool
) -> WindowSpec:
    """Return the spec with the units of these frames alone, so that validation data chooses nothing."""
    if spec.pictures:
        return spec
    pieces = (piece for item, first, stop in train for piece in item.chunks(first, stop))
    units = Units.measure(name, pieces, config.value_range, compress_tails)
    if "bce" in (config.loss or {}):
        if min(units.low) < 0 or max(units.high) > 1:
            raise ReelwrightError(
                f"{name}: its values run from {min(units.low):.4g} to {max(units.high):.4g}, and bce needs 0 to 1. "
                "Give another --loss."
            )
        units = Units.for_pictures(spec.channels, (0, 1))
    return replace(spec, units=units)
