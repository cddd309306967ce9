"""Draws the windows that a forecaster is given, for `show`."""

from dataclasses import replace

from reelwright.config.input_size import require_frames_fit
from reelwright.data.checks.findings import print_findings
from reelwright.data.packs.recordings import FrameRange, open_recordings
from reelwright.data.sources.dataset import Dataset
from reelwright.io.errors import UsageError
from reelwright.media.drawing.sheets import CaptionedClip
from reelwright.tasks.base import LESS_TO_DRAW, Preview
from reelwright.tasks.forecast.colours import Colouring
from reelwright.tasks.forecast.config import ForecastPreviewConfig
from reelwright.tasks.forecast.input_spec import WindowSpec, pack_settings, require_usable
from reelwright.tasks.forecast.units import Units
from reelwright.tasks.forecast.windows import WindowAugmentation, Windows, is_scarce

_BAR_HEIGHT = 150


def preview(data: Dataset, config: ForecastPreviewConfig, augment: bool) -> Preview:
    pack = pack_settings(config.size).framed_as(data.opened_with)
    recordings = open_recordings(data, pack, config.skip_bad)
    spec = WindowSpec.choose(config, recordings.items, pack)
    items, short = require_usable(recordings.items, spec, config.skip_bad)
    print_findings([*recordings.skipped, *short])
    if spec.usual_size == (1, 1):
        raise UsageError(f"{data.name}: is a series, and has no pictures to draw. A run's report plots it.")
    require_frames_fit(len(items) * spec.steps, spec.usual_size, LESS_TO_DRAW)
    if not spec.pictures:
        pieces = (piece for item in items for piece in item.chunks())
        spec = replace(spec, units=Units.measure(data.name, pieces, config.value_range, spec.has_motion))
    colouring = Colouring.of(spec)
    augmentation = WindowAugmentation.of(config, config.seed, spec, items)
    if is_scarce(spec.units, list(map(FrameRange.whole, items))):
        augmentation = augmentation.for_scarce_data(config, spec)
    shown = []
    for number, item in enumerate(items):
        windows = Windows([FrameRange.whole(item)], spec, augmentation)
        (window,) = next(windows.training_windows(1, False, number)) if augment else windows.scoring_windows()[:1]
        indices = spec.indices(item, window.start, range(spec.steps)).tolist()
        frames = spec.units.denormalise(windows.batch([window])[0])
        places = [min(1, index / max(1, item.length - 1)) for index in indices]
        times = [f"{'past' if step < spec.context else 'future'} {index}" for step, index in enumerate(indices)]
        shown.append(CaptionedClip(colouring.pixels(frames), "", item.name, places, times))
    return Preview(shown, spec.fps, str(spec), None if spec.pictures else colouring.bars(_BAR_HEIGHT))
