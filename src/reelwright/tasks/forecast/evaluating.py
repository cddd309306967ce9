"""Scores a forecaster on any data."""

import math
from dataclasses import replace

import numpy as np

from reelwright.data.checks.findings import pack_findings, print_findings
from reelwright.data.checks.overlap import range_fingerprints
from reelwright.data.loader.preprocessing import untimed_note
from reelwright.data.packs.recordings import FrameRange, open_recordings
from reelwright.engine.evaluator import Evaluation, Evaluator
from reelwright.io.errors import ReelwrightError
from reelwright.io.files import WriteTarget
from reelwright.io.progress import warn
from reelwright.runtime import distributed
from reelwright.runtime.selection import Selection
from reelwright.tasks.forecast.config import NEEDS_THRESHOLDS, ForecastEvalConfig
from reelwright.tasks.forecast.input_spec import require_usable
from reelwright.tasks.forecast.metrics import VideoErrors
from reelwright.tasks.forecast.model import ForecastModel
from reelwright.tasks.forecast.scorer import FrameScorer
from reelwright.tasks.forecast.scoring import compute_errors, require_values
from reelwright.tasks.forecast.verification import require_thresholds_fit
from reelwright.tasks.forecast.windows import Windows

_VIDEOS_SAMPLED = 64
_FRAMES_SAMPLED = 8


def evaluate(
    model: ForecastModel, selection: Selection, config: ForecastEvalConfig, target: WriteTarget | None
) -> Evaluation:
    spec = model.spec
    config = model.with_trained_options(config)
    if not config.thresholds:
        config.refuse_unused(NEEDS_THRESHOLDS)
    require_thresholds_fit(spec, config)
    name = selection.source.name
    recordings = distributed.run_rank0_first(lambda: open_recordings(selection.data, spec.pack, config.skip_bad))
    items, unusable = require_usable(recordings.items, spec, config.skip_bad, "Lower --horizon.")
    print_findings([*recordings.skipped, *(pack_findings(recordings.pack) if recordings.pack else ()), *unusable])
    print_findings([problem for item in items for problem in spec.mismatches(item)])
    if spec.fps and (untimed := sum(not item.fps for item in items)):
        warn(f"the model takes {spec.fps:.3g} frames a second. {untimed_note(untimed)}")
    wanted = {
        FrameRange(whole.recording, part.first, part.stop): part
        for whole, fingerprint in range_fingerprints(map(FrameRange.whole, items)).items()
        if (part := selection.part_of(fingerprint))
    }

    def infer(ranges: list[FrameRange]) -> list[VideoErrors]:
        sampled = [item for item in items[:: math.ceil(len(items) / _VIDEOS_SAMPLED)] if item.dtype != np.uint8]
        samples = (item.read(np.linspace(0, item.length - 1, _FRAMES_SAMPLED).astype(np.int64)) for item in sampled)
        windows = Windows(ranges, spec, non_byte_units=model.infer_units(name, samples, config.value_range))
        if not (chosen := windows.scoring_windows(config.windows == "all")):
            raise ReelwrightError(f"{name}: what is to be scored of it is too short for {spec}. Lower --horizon.")
        require_values(name, [(windows, chosen)], "Give other data, or check --missing.")
        with model.explaining_failures():
            return compute_errors(model.rollout, windows, chosen, model.hardware, config, model.record.spread)

    spacing = "at every frame" if config.windows == "all" else "one horizon apart"
    scorer = FrameScorer(replace(spec, usual_size=spec.most_common_size(items)), spacing, config)
    return Evaluator("forecast", scorer, selection.screen(wanted), [*recordings.skipped, *unusable]).run(infer, target)
