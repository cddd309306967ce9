"""Pictures of what a model will be given."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from reelwright.api.data import with_stated_task, with_task_of
from reelwright.config.applicable import SHOW, refuse_unused
from reelwright.config.clip_settings import ClipSettings
from reelwright.config.input_size import require_frames_fit
from reelwright.config.settings import PackSettings, require_within_bounds
from reelwright.data.checks.findings import reading_findings, tell
from reelwright.data.loader.augmentation import Augmentation
from reelwright.data.loader.clips import ClipDataset, ClipKey
from reelwright.data.loader.preprocessing import Preprocessing
from reelwright.data.packs.cache import Data, cached_pack, open_data, with_labels
from reelwright.data.packs.input_files import InputFiles, given_paths
from reelwright.data.packs.recordings import FrameRange, open_recordings
from reelwright.data.sources.data_flags import require_applicable
from reelwright.data.sources.dataset import Dataset, limited
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.files import PathLike
from reelwright.io.outputs import Outputs
from reelwright.io.progress import count_text, say
from reelwright.media.drawing import sheets
from reelwright.media.drawing.overlays import overlay
from reelwright.media.writing import gif_pause
from reelwright.tasks.forecast.input_spec import WindowSpec, pack_settings
from reelwright.tasks.forecast.pictures import as_pixels
from reelwright.tasks.forecast.units import Units
from reelwright.tasks.forecast.windows import WindowAugmentation, Windows, require_usable
from reelwright.tasks.segment.samples.annotated import PackedRange
from reelwright.tasks.segment.samples.sampler import LIGHT_SAMPLING, Samples

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".gif": "GIF"}
_LESS_TO_DRAW = "--count, the number of frames or --size"


def show(
    data: Data, out: PathLike, *, count: int = 12, timeline: bool = False, augment: bool = True, **options: Any
) -> Path:
    """Draw `count` training clips with their labels: a contact sheet (.png, .jpg), an animation (.gif) or a timeline.

    The options are those of `train` that describe the data and the clips. Without `augment`, the clips are those of
    evaluation. Only the videos that are shown are read.
    """
    target, data = Path(out).expanduser(), with_labels(data, options)
    settings, kind = ClipSettings.of(options), _FORMATS.get(target.suffix.lower())
    if kind is None or (timeline and kind == "GIF"):
        raise UsageError(
            f"--out is {target}. End it in .png or .jpg for a sheet or a timeline, or in .gif for an animation."
        )
    if settings.reverse == "classes":
        raise UsageError(
            "--reverse classes adds videos only in training. To see clips backwards, give --reverse clips."
        )
    require_within_bounds(count=count)
    refuse_unused(settings, SHOW, augment=augment)
    source = open_data(data, settings := with_stated_task(settings, data))
    settings = with_task_of(settings, source)
    require_applicable(settings, [source])
    chosen = limited(source.select(np.random.default_rng(settings.seed).permutation(len(source)).tolist()), count)
    output = Outputs("picture", InputFiles(given_paths(data, settings), source), settings.overwrite).file(target)
    chosen = chosen.select(sorted(range(len(chosen)), key=chosen.column("labels").__getitem__))
    make = {"forecast": _windows, "segment": _samples}.get(settings.task or "", _clips)
    shown, fps, described = make(chosen, settings, augment)
    with output.writing() as partial:
        if kind == "GIF":
            first, *rest = sheets.animation(shown)
            pause = gif_pause(fps or 10)
            first.save(partial, kind, save_all=True, append_images=rest, duration=pause, loop=0)
        else:
            (sheets.timeline if timeline else sheets.contact_sheet)(shown).save(partial, kind, quality=92)
    say(f"Drew {count_text(len(shown), 'clip')} of {described}.")
    return target


def _clips(data: Dataset, settings: ClipSettings, augment: bool) -> tuple[list[sheets.Shown], float | None, str]:
    pack = cached_pack(data, PackSettings.for_size(settings.size), settings.skip_bad)
    tell(reading_findings(pack))
    preprocessing = Preprocessing.choose(settings, pack)
    require_frames_fit(len(pack) * preprocessing.sampling.frames, preprocessing.size, _LESS_TO_DRAW)
    clips = preprocessing.dataset(pack, Augmentation.of(settings), settings.seed)
    shown = [_shown(clips, ClipKey(row, 0 if augment else None)) for row in range(len(pack))]
    return shown, preprocessing.sampling.fps, str(preprocessing)


def _windows(data: Dataset, settings: ClipSettings, augment: bool) -> tuple[list[sheets.Shown], float | None, str]:
    recordings = open_recordings(
        data, pack := pack_settings(settings.size).framed_as(data.opened_with), settings.skip_bad
    )
    reading = WindowSpec.choose(settings, recordings.items, pack)
    items, short = require_usable(recordings.items, reading, settings.skip_bad)
    tell([*recordings.skipped, *short])
    if reading.usual_size == (1, 1):
        raise UsageError(f"{data.name}: is a series, and has no pictures to draw. A run's report plots it.")
    require_frames_fit(len(items) * reading.steps, reading.usual_size, _LESS_TO_DRAW)
    if not reading.pictures:
        reading = replace(
            reading,
            units=Units.measured((piece for item in items for piece in item.pieces()), settings.black_and_white),
        )
    variation, shown = WindowAugmentation.of(settings, reading, items), []
    for number, item in enumerate(items):
        windows = Windows([FrameRange.whole(item)], reading, variation)
        (window,) = next(windows.for_training(1, False, number)) if augment else windows.for_scoring()[:1]
        indices = reading.indices(item, window.start, range(reading.steps)).tolist()
        frames = reading.units.in_range(windows.batch([window])[0]).movedim(1, -1).numpy()
        places = [min(1, index / max(1, item.length - 1)) for index in indices]
        times = [f"{'past' if step < reading.context else 'future'} {index}" for step, index in enumerate(indices)]
        shown.append(sheets.Shown(as_pixels(frames, reading.pictures), "", item.name, places, times))
    return shown, reading.fps, str(reading)


def _samples(data: Dataset, settings: ClipSettings, augment: bool) -> tuple[list[sheets.Shown], float | None, str]:
    pack = cached_pack(data, PackSettings.for_masks(settings.size), settings.skip_bad)
    tell(reading_findings(pack))
    videos = [video for row in range(len(pack)) if (video := PackedRange(pack, row)).numbers()]
    if not videos:
        raise ReelwrightError(
            f"{data.name}: none of the videos that were drawn has an object in a mask. Raise --count."
        )
    sampling = LIGHT_SAMPLING.changed_by(settings, pack.video(videos[0].row).size)
    require_frames_fit(len(videos) * sampling.frames, sampling.crop or pack.video(videos[0].row).size, _LESS_TO_DRAW)
    samples, shown = Samples(videos, sampling, settings.references[:1] * len(videos)), []
    for row, video in enumerate(videos):
        if augment:
            frames, ids, previous, numbers = samples.make(row, 0)
            pairs = list(zip(frames, [ids[0], previous, *ids[2:]], strict=True))
        else:
            numbers = [video.numbers()[at] for at in sheets.spread(len(video.numbers()), sampling.frames)]
            pairs = list(video.read(numbers))
        drawn = np.stack([overlay(frame, own.clip(0).astype(np.uint8)) for frame, own in pairs])
        roles = ["reference", "previous", *["frame"] * len(numbers)] if augment else ["frame"] * len(numbers)
        times = [f"{role} {number}" for role, number in zip(roles, numbers, strict=False)]
        places = [number / max(1, len(pack.timestamps(video.row)) - 1) for number in numbers]
        shown.append(sheets.Shown(drawn, "", pack[video.row].id, places, times))
    return shown, 2, f"{sampling.frames} frames with their masks"


def _shown(clips: ClipDataset, draw: ClipKey) -> sheets.Shown:
    clip, video = clips.load(draw), clips.pack.video(draw.row)
    return sheets.Shown(
        frames=clip.frames.permute(0, 2, 3, 1).numpy(),
        label=", ".join(clips.pack[draw.row].labels),
        name=clip.id,
        places=[index / max(1, len(video) - 1) for index in clip.indices],
        times=[f"{video.timestamps[index]:.2f} s" if video.timed else f"frame {index}" for index in clip.indices],
    )
