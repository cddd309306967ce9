"""Draws the samples that a segmenter is given, for `show`."""

import numpy as np

from reelwright.config.data import PackSettings
from reelwright.config.input_size import require_frames_fit
from reelwright.data.checks.findings import pack_findings, print_findings
from reelwright.data.packs.cache import cached_pack
from reelwright.data.sources.dataset import Dataset
from reelwright.io.errors import ReelwrightError
from reelwright.media.drawing.overlays import overlay
from reelwright.media.drawing.sheets import CaptionedClip, evenly_spaced
from reelwright.tasks.base import LESS_TO_DRAW, Preview
from reelwright.tasks.segment.config import SegmentPreviewConfig
from reelwright.tasks.segment.samples.annotated import PackedRange
from reelwright.tasks.segment.samples.sampler import LIGHT_SAMPLING, SampleGenerator


def preview(data: Dataset, config: SegmentPreviewConfig, augment: bool) -> Preview:
    pack = cached_pack(data, PackSettings.for_masks(config.size), config.skip_bad)
    print_findings(pack_findings(pack))
    videos = [video for row in range(len(pack)) if (video := PackedRange(pack, row)).numbers()]
    if not videos:
        raise ReelwrightError(
            f"{data.name}: none of the videos that were drawn has an object in a mask. Raise --count."
        )
    size = pack.video(videos[0].row).size
    sampling = LIGHT_SAMPLING.changed_by(config, config.seed, size)
    require_frames_fit(len(videos) * sampling.frames, sampling.crop or size, LESS_TO_DRAW)
    samples = SampleGenerator(videos, sampling, config.references[:1] * len(videos))
    shown = []
    for row, video in enumerate(videos):
        if augment:
            frames, ids, previous, numbers = samples.make(row, 0)
            pairs = list(zip(frames, [ids[0], previous, *ids[2:]], strict=True))
        else:
            numbers = [video.numbers()[place] for place in evenly_spaced(len(video.numbers()), sampling.frames)]
            pairs = list(video.read(numbers))
        drawn = np.stack([overlay(frame, mask.clip(0).astype(np.uint8)) for frame, mask in pairs])
        roles = {0: "reference", 1: "previous"} if augment else {}
        times = [f"{roles.get(place, 'frame')} {number}" for place, number in enumerate(numbers)]
        places = [number / max(1, len(pack.timestamps(video.row)) - 1) for number in numbers]
        shown.append(CaptionedClip(drawn, "", pack[video.row].id, places, times))
    return Preview(shown, 2, f"{sampling.frames} frames with their masks")
