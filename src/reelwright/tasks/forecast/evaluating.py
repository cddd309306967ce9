"""Scores a forecaster on any data."""

from dataclasses import replace

import numpy as np

from reelwright.config.clip_settings import ViewSettings
from reelwright.data.checks.findings import reading_findings, tell
from reelwright.data.checks.overlap import range_fingerprints
from reelwright.data.loader.preprocessing import untimed_note
from reelwright.data.packs.recordings import FrameRange, open_recordings
from reelwright.data.sources.dataset import Dataset
from reelwright.engine.selection import Selection, history_for_scoring
from reelwright.io.errors import ReelwrightError
from reelwright.io.outputs import OutputFile
from reelwright.io.progress import count_text, warn
from reelwright.runtime import distributed
from reelwright.tasks.classify.evaluating import Evaluation
from reelwright.tasks.forecast.feed import errors_of
from reelwright.tasks.forecast.outcome import screened_scores, write_errors
from reelwright.tasks.forecast.trained import TrainedForecaster
from reelwright.tasks.forecast.windows import Windows, require_usable

_VIDEOS_SAMPLED, _FRAMES_SAMPLED = 64, 8


def evaluate(
    model: TrainedForecaster, source: Dataset, split: str | None, settings: ViewSettings, target: OutputFile | None
) -> Evaluation:
    reading = model.reading
    selection = Selection.of(source, split, history_for_scoring(model.folder, split))
    recordings = distributed.run_rank0_first(lambda: open_recordings(selection.data, reading.pack, settings.skip_bad))
    items, unfit = require_usable(recordings.items, reading, settings.skip_bad, "Lower --horizon.")
    tell([*recordings.skipped, *(reading_findings(recordings.pack) if recordings.pack else ()), *unfit])
    if reading.fps and (untimed := sum(not item.fps for item in items)):
        warn(f"the model takes {reading.fps:.3g} frames a second. {untimed_note(untimed)}")
    wanted = {
        FrameRange(whole.recording, part.first, part.stop): part
        for whole, fingerprint in range_fingerprints(map(FrameRange.whole, items)).items()
        if (part := selection.part_of(fingerprint))
    }
    screening = selection.screen(wanted)
    stretches = list(filter(screening.is_run, wanted))
    sampled = [item for item in items[:: -(-len(items) // _VIDEOS_SAMPLED)] if item.dtype != np.uint8]
    samples = (item.read(np.linspace(0, item.length - 1, _FRAMES_SAMPLED).astype(np.int64)) for item in sampled)
    windows = Windows(stretches, reading, of_numbers=model.units_of(source.name, samples, settings.black_and_white))
    if not (chosen := windows.for_scoring(settings.windows == "all")):
        raise ReelwrightError(f"{source.name}: what is to be scored of it is too short for {reading}. Lower --horizon.")
    with model.explaining_failures():
        errors = errors_of(model.rollout, windows, chosen, model.hardware)
    errors, scores = screened_scores(errors, reading, screening)
    if target and not distributed.rank():
        write_errors(target, screening.counted, errors)
    which = "at every frame" if settings.windows == "all" else "one horizon apart"
    scored = replace(reading, usual_size=reading.commonest_size(items))
    protocol = f"in {count_text(scores.metrics['windows'], 'window')} {which} ({scored})"
    skipped = (*recordings.skipped, *unfit)
    return Evaluation.of("forecast", int(np.count_nonzero(errors.windows)), scores, skipped, protocol)
