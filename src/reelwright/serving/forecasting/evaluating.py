"""Scores a forecaster on any data."""

from dataclasses import replace
from typing import Any

import numpy as np

from reelwright.checks.findings import reading_findings, tell
from reelwright.checks.stretches import Stretch
from reelwright.core.clip_settings import ViewSettings
from reelwright.core.errors import ReelwrightError
from reelwright.core.outputs import OutputFile
from reelwright.core.progress import count_text, warn
from reelwright.loading.preprocessing import untimed_note
from reelwright.loading.windows import Windows, require_usable
from reelwright.packs.recordings import Recording, open_recordings
from reelwright.serving.evaluating import Evaluation, named_split
from reelwright.serving.forecasting.trained import TrainedForecaster
from reelwright.sources.dataset import Dataset
from reelwright.training import team
from reelwright.training.forecasting.feed import errors_of
from reelwright.training.forecasting.outcome import write_errors

_VIDEOS_SAMPLED, _FRAMES_SAMPLED = 64, 8


def evaluate(
    model: TrainedForecaster, source: Dataset, split: str | None, settings: ViewSettings, target: OutputFile | None
) -> Evaluation:
    reading, (wanted, split) = model.reading, named_split(source, split)
    recordings = team.after_first(lambda: open_recordings(wanted, reading.pack, settings.skip_bad))
    items, unfit = require_usable(recordings.items, reading, settings.skip_bad, "Lower --horizon.")
    tell([*recordings.skipped, *(reading_findings(recordings.pack) if recordings.pack else ()), *unfit])
    if reading.fps and (untimed := sum(not item.fps for item in items)):
        warn(f"the model takes {reading.fps:.3g} frames a second. {untimed_note(untimed)}")
    used: dict[str, Any] = model.folder.videos_used()
    stretches = _as_in_training(items, used, split, source.name) if split else list(map(Stretch.whole, items))
    trained, (_, trained_until) = set(used["train"]), used.get("frames", {}).get("train", (0, np.inf))
    if trained_on := sum(s.recording.digest in trained and s.first < trained_until for s in stretches):
        which = f"{trained_on:,} of these {len(stretches):,} videos" if len(stretches) > 1 else "this video"
        held_out = not set(used["val"]).isdisjoint(item.digest for item in items)
        advice = "--split val scores what it did not see." if held_out else ""
        warn(f"the model was trained on {which}, so the score flatters. {advice}")
    sampled = [item for item in items[:: -(-len(items) // _VIDEOS_SAMPLED)] if item.dtype != np.uint8]
    samples = (item.read(np.linspace(0, item.length - 1, _FRAMES_SAMPLED).astype(np.int64)) for item in sampled)
    windows = Windows(stretches, reading, of_numbers=model.units_of(source.name, samples, settings.black_and_white))
    if not (chosen := windows.for_scoring(settings.windows == "all")):
        raise ReelwrightError(f"{source.name}: its {split} split is too short for {reading}. Lower --horizon.")
    with model.explaining_failures():
        errors = errors_of(model.rollout, windows, chosen, model.hardware)
    if target and not team.rank():
        write_errors(target, stretches, errors)
    which = "at every frame" if settings.windows == "all" else "one horizon apart"
    scored = replace(reading, usual_size=reading.commonest_size(items))
    protocol = f"in {count_text(len(chosen), 'window')} {which} ({scored})"
    skipped = (*recordings.skipped, *unfit)
    return Evaluation("forecast", len(stretches), errors.metrics(reading), trained_on, skipped, protocol, [])


def _as_in_training(items: list[Recording], used: dict[str, Any], split: str, name: str) -> list[Stretch]:
    digests, frames = set(used.get(split, ())), used.get("frames", {}).get(split)
    if not (found := [item for item in items if item.digest in digests]):
        raise ReelwrightError(f"{name}: has no {split} split, and the run used none of it as one. Leave out --split.")
    return [Stretch(item, *frames) if frames else Stretch.whole(item) for item in found]
