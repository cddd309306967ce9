"""Gets the features of a whole video, piece by piece: from the cache, or else from the encoders."""

import itertools
import math
import threading
from collections.abc import Generator
from contextlib import closing

import torch
from torch import Tensor

from reelwright.config.data import PackSettings
from reelwright.data.packs.reader import PackedSource
from reelwright.data.sources.annotated.video_source import unwrap_subclip
from reelwright.encoders.features.cache import FeatureCache
from reelwright.media.container import unreadable
from reelwright.media.video_source import OriginalSource, VideoSource, hash_parts
from reelwright.tasks.events.extractor import StepExtractor
from reelwright.tasks.events.file_steps import FileSteps
from reelwright.tasks.events.input_spec import StepSpec

PIECE_STEPS = 256
"""The cache has a file for this many steps and each encoder."""
_STEPS_VERSION = 2
"""Raise it when the pixels of steps change."""


class CachedExtractor:
    """Keeps the features of whole videos, by their content and by all that was done to it."""

    def __init__(self, extractor: StepExtractor, spec: StepSpec, source: str) -> None:
        """`source` names the data, as `reelwright cache` shows it."""
        self.extractor = extractor
        self.spec = spec
        self._cache = FeatureCache(source)
        self._identities = extractor.identities()

    def video_key(self, footage: VideoSource, framing: PackSettings) -> str:
        source = unwrap_subclip(footage)
        if isinstance(source, PackedSource):
            video = source.open()
            content = f"{video.pixels_digest()} {video.fps}"
        else:
            assert isinstance(source, OriginalSource)
            source.fingerprint()  # which names the cause if the file is missing
            try:
                digest = source.content_digest()
            except OSError as error:
                raise unreadable(source.name, f"cannot be read ({error.strerror})") from error
            content = f"{digest} {getattr(source, 'fps', None)} {getattr(source, 'value_range', None)}"
        spec = self.spec
        made = _STEPS_VERSION, framing.region, framing.deinterlace, spec.fps, spec.frames, spec.size
        return hash_parts(content, repr(made))

    def _piece_key(self, video: str, name: str, number: int) -> str:
        return hash_parts(video, self._identities[name], str(number))

    def missing_steps(self, video: str, name: str, steps: int) -> int:
        """Return how many of a video's steps the cache lacks for one encoder."""
        starts = enumerate(range(0, steps, PIECE_STEPS))
        return sum(
            min(PIECE_STEPS, steps - start) for n, start in starts if self._piece_key(video, name, n) not in self._cache
        )

    def piece(self, video: str, number: int) -> dict[str, Tensor]:
        found = {name: self._cache.get(self._piece_key(video, name, number)) for name in self.extractor.encoders}
        return {name: stored["features"] for name, stored in found.items() if stored}

    def keep_piece(self, video: str, number: int, features: dict[str, Tensor]) -> None:
        for name, values in features.items():
            self._cache.put(self._piece_key(video, name, number), {"features": values})

    def length(self, video: str) -> tuple[int, float] | None:
        """Return the steps and seconds of a video that was once read to its end with no fault."""
        stored = self._cache.get(hash_parts(video, "length"))
        return (int(stored["steps"]), float(stored["seconds"])) if stored else None

    def keep_length(self, video: str, steps: int, seconds: float) -> None:
        length = {"steps": torch.tensor(steps), "seconds": torch.tensor(seconds, dtype=torch.float64)}
        self._cache.put(hash_parts(video, "length"), length)


class VideoFeatures:
    """Gives a video's features in pieces. `seconds` and the stream's `warnings` are complete after the last."""

    def __init__(
        self,
        cached: CachedExtractor,
        footage: VideoSource,
        framing: PackSettings,
        key: str | None = None,
        duration: float | None = None,
        title: str | None = None,
    ) -> None:
        """With a `title`, it shows its progress."""
        self._cached = cached
        self._key = (key or cached.video_key(footage, framing)) + (f" up to {duration}" if duration else "")
        self._video = FileSteps(footage, cached.spec, framing, duration, title)
        self.stream = self._video.stream
        self.seconds = 0.0

    def pieces(self, stop: threading.Event | None = None) -> Generator[Tensor, None, None]:
        """Yield features (steps, F). Decoding starts at the first piece that the cache lacks. A fault ends them."""
        stop = stop or threading.Event()
        cached = self._cached
        video = self._video
        names = list(cached.extractor.encoders)
        total, seconds = cached.length(self._key) or (math.inf, math.inf)
        done = 0
        while len(piece := cached.piece(self._key, done // PIECE_STEPS)) == len(names):
            features = torch.cat([piece[name] for name in names], 1)
            if len(features) < min(PIECE_STEPS, total - done):  # the last one, of a video whose length is not kept
                break
            done += len(features)
            self.seconds = seconds if done >= total else done * cached.spec.seconds
            yield features
            if done >= total:
                return
        with closing(video.steps(done, stop)) as steps:
            for first in steps:
                piece = cached.piece(self._key, done // PIECE_STEPS)
                own = itertools.chain([first], itertools.islice(steps, PIECE_STEPS - 1))
                fresh = cached.extractor.encode(own, [name for name in names if name not in piece])
                # A piece that is too short must not be kept, nor one that lets the next run start after the damage.
                if not (video.fault or self.stream.has_faults or stop.is_set()):
                    cached.keep_piece(self._key, done // PIECE_STEPS, fresh)
                features = torch.cat([(piece | fresh)[name] for name in names], 1)
                done += len(features)
                self.seconds = max(self.seconds, video.seconds)
                yield features
        self.seconds = max(self.seconds, video.seconds) if stop.is_set() else video.seconds
        if not (video.fault or stop.is_set() or self.stream.warnings):
            cached.keep_length(self._key, done, self.seconds)

    def raise_fault(self) -> None:
        if self._video.fault:
            raise self._video.fault
