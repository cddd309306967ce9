"""Gets the features of a whole video, piece by piece: from the cache, or else from the encoders."""

import itertools
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor

from reelwright.config.data import PackSettings
from reelwright.data.packs.reader import PackedSource
from reelwright.encoders.features.cache import FeatureCache
from reelwright.encoders.features.catalogue import EncoderSet
from reelwright.io.errors import ReelwrightError, VideoError
from reelwright.io.processes import prefetch_map
from reelwright.media.container import unreadable
from reelwright.media.conversion import Pixels
from reelwright.media.subclip import Subclip
from reelwright.media.video_source import OriginalSource, VideoSource, hash_parts
from reelwright.runtime.hardware import Hardware
from reelwright.tasks.events.input_spec import StepSpec
from reelwright.tasks.events.network import encode_steps
from reelwright.tasks.events.steps import VideoSteps
from reelwright.tasks.timelines.reading import frames_with_progress, stream_framed

PIECE_STEPS = 256
"""The cache has a file for this many steps and each encoder."""
BATCH_STEPS = {"cpu": 8, "mps": 32, "cuda": 128}
_MAX_THREADS = 16


def whole_source(footage: VideoSource) -> VideoSource:
    """Return the recording that a clip is cut from, with no framing."""
    return footage.original if isinstance(footage, Subclip) else footage


class StepExtractor:
    """Runs a set of encoders on steps. Features are rounded to half precision, whether or not they were cached."""

    def __init__(self, encoders: EncoderSet, hardware: Hardware) -> None:
        self._set = encoders
        self.encoders = encoders.for_steps()
        self._hardware = hardware

    def identities(self) -> dict[str, str]:
        of_weights = self._set.identities()
        return {name: f"steps {of_weights.get(name, name)} {self._hardware.precision}" for name in self.encoders}

    def encode_batch(self, steps: Sequence[Pixels], names: Iterable[str]) -> dict[str, Tensor]:
        planes = torch.from_numpy(np.stack(steps)).to(self._hardware.device)
        with torch.no_grad(), self._hardware.autocast():
            features = {
                name: values.half().cpu() for name, values in encode_steps(self.encoders, planes, names).items()
            }
        for name in [name for name in features if not features[name].isfinite().all()]:
            raise ReelwrightError(
                f"The features from {name} are not finite. Give --precision fp32, or other --encoders."
            )
        return features

    def encode(self, steps: Iterator[Pixels], names: Sequence[str]) -> dict[str, Tensor]:
        """Return each of these encoders' features (steps, F). The steps are used up in any case."""
        if not names:
            deque(steps, maxlen=0)
            return {}
        self._set.eval().to(self._hardware.device)
        size = BATCH_STEPS[self._hardware.device]
        batches = iter(lambda: list(itertools.islice(steps, size)), [])
        with _side_by_side(self._hardware) as threads:
            parts = list(prefetch_map(partial(self.encode_batch, names=names), batches, threads, threads + 1))
        return {name: torch.cat([part[name] for part in parts]) for name in names}


@contextmanager
def _side_by_side(hardware: Hardware) -> Iterator[int]:
    """Yield how many batches to encode at once. On a CPU, one on each core is half as fast again as all on one."""
    cores = torch.get_num_threads()
    threads = min(cores, _MAX_THREADS) if hardware.device == "cpu" else 1
    torch.set_num_threads(cores // threads)
    try:
        yield threads
    finally:
        torch.set_num_threads(cores)


class CachedExtractor:
    """Keeps the features of whole videos, by their content and by all that was done to it."""

    def __init__(self, extractor: StepExtractor, spec: StepSpec, source: str) -> None:
        """`source` names the data, as `reelwright cache` shows it."""
        self.extractor = extractor
        self.spec = spec
        self._cache = FeatureCache(source)
        self._identities = extractor.identities()

    def video_key(self, footage: VideoSource, framing: PackSettings) -> str:
        source = whole_source(footage)
        if isinstance(source, PackedSource):
            content = f"{source.open().pixels_digest()} {source.open().fps}"
        else:
            assert isinstance(source, OriginalSource)
            source.fingerprint()  # which names the cause if the file is missing
            try:
                digest = source.content_digest()
            except OSError as error:
                raise unreadable(source.name, f"cannot be read ({error.strerror})") from error
            content = f"{digest} {getattr(source, 'fps', None)} {getattr(source, 'value_range', None)}"
        spec = self.spec
        return hash_parts(content, repr((framing.region, framing.deinterlace, spec.fps, spec.frames, spec.size)))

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
        self.stream, self._framing = stream_framed(whole_source(footage), framing)
        self._frames = partial(frames_with_progress, self.stream, duration, title)
        self._fault: VideoError | None = None
        self.seconds = 0.0

    def pieces(self, stop: threading.Event | None = None) -> Generator[Tensor, None, None]:
        """Yield features (steps, F). The video is decoded only if the cache lacks some. A fault ends them."""
        cached = self._cached
        names = list(cached.extractor.encoders)
        done = 0
        if length := cached.length(self._key):
            total, self.seconds = length
            while done < total and len(piece := cached.piece(self._key, done // PIECE_STEPS)) == len(names):
                done += PIECE_STEPS
                yield torch.cat([piece[name] for name in names], 1)
            if done >= total:
                return
        with closing(self._frames()) as frames:
            video = VideoSteps(self.stream, frames, cached.spec, self._framing)
            steps = itertools.islice(video, done, None)
            for first in steps:
                piece = cached.piece(self._key, done // PIECE_STEPS)
                own = itertools.chain([first], itertools.islice(steps, PIECE_STEPS - 1))
                fresh = cached.extractor.encode(own, [name for name in names if name not in piece])
                if not video.fault:  # which may pass, and leave a piece that is too short
                    cached.keep_piece(self._key, done // PIECE_STEPS, fresh)
                features = torch.cat([(piece | fresh)[name] for name in names], 1)
                done += len(features)
                self.seconds = video.seconds
                yield features
                if stop and stop.is_set():
                    return
        self.seconds = video.seconds
        self._fault = video.fault
        if not (video.fault or self.stream.warnings):
            cached.keep_length(self._key, done, self.seconds)

    def raise_fault(self) -> None:
        if self._fault:
            raise self._fault
