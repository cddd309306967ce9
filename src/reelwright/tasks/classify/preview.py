"""Draws the clips that a classifier is given, for `show`."""

from reelwright.config.data import PackSettings
from reelwright.config.input_size import require_frames_fit
from reelwright.data.checks.findings import pack_findings, print_findings
from reelwright.data.loader.augmentation import Augmentation
from reelwright.data.loader.clips import ClipKey
from reelwright.data.loader.preprocessing import Preprocessing
from reelwright.data.packs.cache import cached_pack
from reelwright.data.sources.dataset import Dataset
from reelwright.media.drawing.sheets import CaptionedClip
from reelwright.tasks.base import LESS_TO_DRAW, Preview
from reelwright.tasks.classify.config import ClassifyPreviewConfig
from reelwright.tasks.classify.default_clip import CLIP


def preview(data: Dataset, config: ClassifyPreviewConfig, augment: bool) -> Preview:
    pack = cached_pack(data, PackSettings.for_size(config.size), config.skip_bad)
    print_findings(pack_findings(pack))
    spec = Preprocessing.choose(config, pack, CLIP)
    require_frames_fit(len(pack) * spec.sampling.frames, spec.size, LESS_TO_DRAW)
    clips = spec.dataset(pack, Augmentation.of(config), config.seed)
    shown = []
    for row in range(len(pack)):
        clip = clips.load(ClipKey(row, 0 if augment else None))
        video = pack.video(row)
        places = [index / max(1, len(video) - 1) for index in clip.indices]
        times = [f"{video.timestamps[index]:.2f} s" if video.timed else f"frame {index}" for index in clip.indices]
        shown.append(
            CaptionedClip(clip.frames.permute(0, 2, 3, 1).numpy(), ", ".join(pack[row].labels), clip.id, places, times)
        )
    return Preview(shown, spec.sampling.fps, str(spec))
