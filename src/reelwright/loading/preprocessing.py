"""How a video becomes a model's input. It is saved with the model, and every use of the model goes through it."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from torch import Tensor

from reelwright.core.progress import count_text
from reelwright.core.settings import ClipSettings, PackSettings, height_and_width
from reelwright.loading.clips import ClipDataset, Draw, read_clip
from reelwright.loading.sampling import Sampling
from reelwright.media.video import Video
from reelwright.packs.reader import Pack

_FRAMES = 16
_FPS = 15.0
_SMALLEST_SIDE, _LARGEST_SIDE = 64, 224
_MOST_CLIPS = 5


@dataclass(frozen=True)
class Preprocessing:
    sampling: Sampling
    size: tuple[int, int]
    clips: int
    """The most clips whose probabilities are averaged for one video."""
    pack: PackSettings

    @classmethod
    def choose(cls, settings: ClipSettings, pack: Pack) -> Self:
        """Fills in what the settings leave open, so that the usual video is neither padded nor enlarged."""
        pack.require_pictures()
        counts, rates, timed = (np.array(pack.column(name)) for name in ("frames", "fps", "timed"))
        fps, stride = settings.fps, settings.stride
        if not (fps or stride or settings.segments):
            # A short video is sampled more densely before the clip is given fewer frames.
            filling = ((settings.frames or _FRAMES) - 1) / max(_usual((counts - 1) / rates), 1e-9)
            fps, stride = (min(_usual(rates[timed]), max(_FPS, filling)), None) if timed.any() else (None, 1)
        steps = np.where(timed, rates / fps, 1) if fps else stride or 1
        frames = settings.frames or min(_FRAMES, int(_usual((counts - 1) / steps) + 1 + 1e-6))
        short_side = _usual(np.minimum(pack.column("height"), pack.column("width")))
        size = height_and_width(settings.size or int(np.clip(short_side // 32 * 32, _SMALLEST_SIDE, _LARGEST_SIDE)))
        return cls(Sampling(frames, stride, fps, settings.segments), size, _MOST_CLIPS, pack.settings)

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Self:
        size = height_and_width(plain["size"])
        return cls(Sampling(**plain["sampling"]), size, plain["clips"], PackSettings(**plain["pack"]))

    def plain(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        return f"{self.sampling}, {self.size[1]}x{self.size[0]}"

    def dataset(self, pack: Pack, seed: int = 0, flip: bool = False) -> ClipDataset:
        return ClipDataset(pack, **asdict(self.sampling), size=self.size, seed=seed, flip=flip)

    def draws(self, pack: Pack, rows: Iterable[int]) -> list[Draw]:
        """The fixed clips by which these videos are judged."""
        return [
            Draw(row, None, view, self.clips)
            for row in rows
            for view in range(
                len(self.sampling.fixed(self.sampling.clock(pack.timestamps(row), pack.is_timed(row)), self.clips))
            )
        ]

    def read(self, video: Video) -> Tensor:
        """The same clips from any video, as uint8 (clips, T, C, H, W)."""
        indices = np.concatenate(self.sampling.fixed(self.sampling.clock(video.timestamps, video.timed), self.clips))
        return read_clip(video, indices, None, self.size, self.pack).unflatten(0, (-1, self.sampling.frames))


def _usual(values: Any) -> float:
    """The median, and of two middle values the lower."""
    return float(np.quantile(values, 0.5, method="lower"))


def untimed_note(count: int) -> str:
    return f"With no frame rate, {count_text(count, 'video')} will be sampled by frame number. --source-fps gives one."
