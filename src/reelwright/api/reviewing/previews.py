"""Gives the page pictures and sound from our own decoder, so that it shows any video, and frame n is frame n."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

import cv2
import numpy as np

from reelwright.api.reviewing.opening import Review
from reelwright.config.data import PackSettings
from reelwright.data.sources.annotated.video_source import base_source
from reelwright.io import cache_entries
from reelwright.io.errors import ReelwrightError, video_error
from reelwright.io.files import atomic_path
from reelwright.io.remote_cache import entry_folder
from reelwright.media.conversion import Pixels
from reelwright.media.video import Video
from reelwright.media.video_source import VideoSource, hash_parts

Painter = Callable[[int, Pixels], Pixels]

STRIP_FRAMES = 16
_STRIP_SIZE = (144, 256)
_OPEN_VIDEOS = 4
_QUALITY = 85
_STRIP_QUALITY = 70
_SMALL_PIXELS = 432 * 288
"""The page enlarges a picture of up to this size, and with it every flaw."""
_SMALL_QUALITY = 95


class _Slot:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.video: Video | None = None


class Previews:
    def __init__(self, review: Review) -> None:
        self._review = review
        # Masks and their prompts are for whole frames.
        config = review.config.replace(region=None) if review.task == "segment" else review.config
        self._framing = PackSettings(lossless=True).framed_as(config)
        self._slots: OrderedDict[int, _Slot] = OrderedDict()
        self._lock = threading.Lock()
        self._folder = entry_folder("thumbnails", str(review.out))
        cache_entries.use(self._folder, review.name, ("*.jpg", "*.partial"))

    def _footage(self, item: int) -> VideoSource:
        footage = self._review.listing.items[item].footage
        return base_source(footage) if self._review.task == "segment" else footage

    @contextmanager
    def video(self, item: int) -> Iterator[Video]:
        """Lend the open video. Its decoder stays where it is, so that the next frames cost no seek."""
        with self._lock:
            slot = self._slots.setdefault(item, _Slot())
            self._slots.move_to_end(item)
            if len(self._slots) > _OPEN_VIDEOS:
                self._slots.popitem(last=False)
        with slot.lock:
            if slot.video is None:
                slot.video = self._footage(item).open()
            yield slot.video

    def describe(self, item: int) -> dict[str, Any]:
        with self.video(item) as video:
            if self._review.task == "events" and not video.timed:
                cause = "has no frame rate, so its events would have no times"
                raise video_error(video.name, "bad-times", cause, "Give --source-fps.")
            return {
                "frames": len(video),
                "seconds": round(video.end_seconds, 6),
                "size": video.size[::-1],
                "sound": video.sound(0) is not None,
            }

    def timestamps(self, item: int) -> bytes:
        with self.video(item) as video:
            return video.timestamps.round(6).astype("<f8").tobytes()

    def frames(self, item: int, numbers: range, short_side: int, paint: Painter | None = None) -> bytes:
        """Return JPEGs, each after its length in four bytes. Frames past the end are left out."""
        with self.video(item) as video:
            numbers = range(numbers.start, min(numbers.stop, len(video)), numbers.step)
            pictures = zip(numbers, self._pictures(video, numbers, short_side), strict=True)
            files = [_jpeg(paint(number, pixels) if paint else pixels, _QUALITY) for number, pixels in pictures]
        return b"".join(part for file in files for part in (len(file).to_bytes(4, "little"), file))

    def _pictures(self, video: Video, numbers: Sequence[int], short_side: int) -> Iterator[Pixels]:
        framing = self._framing
        settings = PackSettings(
            short_side=short_side, lossless=True, deinterlace=framing.deinterlace, region=framing.region
        )
        return (np.asarray(frame.to_ndarray(), np.uint8) for frame in video.planar(list(numbers), settings))

    def strip(self, item: int) -> bytes:
        """Return a JPEG of frames from all over a clip, side by side."""
        footage = self._footage(item)
        key = hash_parts(footage.name, base_source(footage).fingerprint(), repr(self._framing))
        file = self._folder / key[:2] / f"{key}.jpg"
        with suppress(OSError):
            return file.read_bytes()
        with footage.open() as video:
            wanted = np.linspace(0, len(video) - 1, STRIP_FRAMES).round().astype(int)
            numbers, places = np.unique(wanted, return_inverse=True)
            tiles = list(map(_letterboxed, self._pictures(video, numbers.tolist(), _STRIP_SIZE[0])))
        content = _jpeg(np.concatenate([tiles[place] for place in places], 1), _STRIP_QUALITY)
        with suppress(ReelwrightError), atomic_path(file) as partial:  # a full cache costs only time
            partial.write_bytes(content)
        return content

    def sound(self, item: int, start: float, seconds: float) -> bytes:
        """Return the rate and then the samples of one channel, all as float32. Without sound it is empty."""
        with self.video(item) as video:
            sound = video.sound(start)
        if sound is None:
            return b""
        count = math.ceil(seconds * sound.rate)
        samples = np.empty(0, np.float32)
        with closing(sound.samples()) as pieces:
            while len(samples) < count:
                samples = np.append(samples, next(pieces).mean(0))
        return np.append(sound.rate, samples[:count]).astype("<f4").tobytes()


def _letterboxed(picture: Pixels) -> Pixels:
    scale = min(side / own for side, own in zip(_STRIP_SIZE, picture.shape, strict=False))
    height, width = (max(1, round(side * scale)) for side in picture.shape[:2])
    tile = np.zeros((*_STRIP_SIZE, 3), np.uint8)
    top = (_STRIP_SIZE[0] - height) // 2
    left = (_STRIP_SIZE[1] - width) // 2
    tile[top : top + height, left : left + width] = cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)
    return tile


def _jpeg(picture: Pixels, quality: int) -> bytes:
    bgr = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR)
    options = [cv2.IMWRITE_JPEG_QUALITY, quality]
    if picture.shape[0] * picture.shape[1] <= _SMALL_PIXELS:
        options = [cv2.IMWRITE_JPEG_QUALITY, _SMALL_QUALITY]
        options += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    return cv2.imencode(".jpg", bgr, options)[1].tobytes()
