"""Reads the video, masks or features in one TFRecord record."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from reelwright.data.sources.records.features import Record
from reelwright.data.sources.records.protos import MalformedError
from reelwright.data.sources.records.shapes import Shape
from reelwright.data.sources.records.tfrecord import REMEDY, RecordLocation
from reelwright.io.errors import VideoError, video_error
from reelwright.media.container import fingerprint
from reelwright.media.image_masks import UNDECIDED, ImageMasks, Reading
from reelwright.media.images import decode_image, image_pictures
from reelwright.media.mask_values import MaskImage
from reelwright.media.masks import Masks
from reelwright.media.pictures import Pictures, array_pictures, no_pictures_error
from reelwright.media.value_range import ValueRange
from reelwright.media.video_source import Arrays, PictureSource, hash_parts

_SIZE_KEYS = (("frames", "num_frames", "clip/frames"), ("height", "image/height"), ("width", "image/width"))
_CHANNEL_KEYS = ("channels", "depth", "image/channels")


@dataclass(frozen=True)
class Layout:
    """Describes how the records of a data set hold their videos. Its repr is part of a pack's keys."""

    kind: Literal["images", "numbers", "file", "features"]
    keys: tuple[str, ...]
    masks: str | None = None
    bgr: bool = False
    shape: Shape | None = None
    channels: int = 3
    """This applies to records that store a size without the channels."""
    float_bytes: bool = False
    value_range: ValueRange = (0, 255)
    reading: Reading = UNDECIDED


def stored_shape(record: Record, channels: int) -> Shape | None:
    """Reads the shape from its own keys, which M-PACT's records and many custom ones have."""

    def number(names: tuple[str, ...]) -> int | None:
        found = list(map(record.numbers, record.find_keys(names)))
        return int(found[0][0]) if found and len(found[0]) and 0 < found[0][0] < 2**31 else None

    frames, height, width = map(number, _SIZE_KEYS)
    return (frames or -1, height, width, number(_CHANNEL_KEYS) or channels) if height and width else None


def flat_values(record: Record, key: str, float_bytes: bool) -> NDArray[Any]:
    if any(step.kind != "bytes" for step in record.steps(key)):
        return record.numbers(key)
    raw = b"".join(record.blobs(key))
    return np.frombuffer(raw, "<f4", len(raw) // 4) if float_bytes else np.frombuffer(raw, np.uint8)


def fits_shape(count: int, shape: Shape) -> bool:
    count_fits = count == math.prod(shape) if shape[0] > 0 else count % math.prod(shape[1:]) == 0
    return count_fits and shape[3] in (1, 3, 4)


@dataclass(frozen=True)
class RecordSource(PictureSource):
    record_location: RecordLocation
    layout: Layout
    fps: float | None
    value_range: ValueRange | None = None
    """This applies to images of more than 8 bits."""

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.record_location.name

    @property
    def has_pictures(self) -> bool:  # type: ignore[override]
        return self.layout.kind != "features"

    @contextmanager
    def _record(self) -> Iterator[Record]:
        try:
            yield Record(self.record_location.read())
        except MalformedError as error:
            raise VideoError(error.problem(self.name, REMEDY)) from error

    def pictures(self) -> Pictures:
        if not self.has_pictures:
            raise no_pictures_error(self.name)
        layout = self.layout
        key = layout.keys[0]
        with self._record() as record:
            if layout.kind == "images":
                images = record.blobs(key)
                return image_pictures(
                    self.name,
                    len(images),
                    lambda n: decode_image(images[n], self.name, f"frame {n}"),
                    "images",
                    self.value_range,
                )
            shape = layout.shape or stored_shape(record, layout.channels)
            values = flat_values(record, key, layout.float_bytes)
            if shape is None or not fits_shape(len(values), shape):
                cause = f"its {len(values):,} values do not fit the shape {shape}"
                raise video_error(
                    self.name, "damaged", cause, "If videos differ in length, give --shape with -1 for frames."
                )
            video = values.reshape(-1, *shape[1:])
            return array_pictures(self.name, video[..., 2::-1] if layout.bgr else video, layout.value_range)

    def arrays(self) -> Arrays:
        if self.has_pictures:
            return {}
        with self._record() as record:
            tracks = [_features(record, key) for key in self.layout.keys]
            if len(set(map(len, tracks))) > 1:
                raise MalformedError(f"its lists {' and '.join(self.layout.keys)} differ in length")
            return {"features": np.concatenate(tracks, axis=1)}

    @property
    def has_masks(self) -> bool:
        return self.layout.masks is not None

    def mask_images(self) -> dict[int, MaskImage]:
        """Returns the masks by frame number. An empty step is a frame that is not annotated."""
        if self.layout.masks is None:
            return {}
        with self._record() as record:
            if self.layout.masks not in record.keys:
                return {}
            steps = [step.blobs() for step in record.steps(self.layout.masks)]
            blobs = [b"".join(step) for step in steps] if record.is_sequence(self.layout.masks) else steps[0]
            length = len(record.blobs(self.layout.keys[0]))
        if len(blobs) not in (0, 1, length):
            cause = f"has {len(blobs):,} masks for {length:,} frames, so they cannot be paired"
            remedy = "Write it again with a mask for each frame, and an empty value where there is none."
            raise video_error(self.name, "mask-count", cause, remedy)
        return {frame: MaskImage(f"mask {frame}", blob) for frame, blob in enumerate(blobs) if blob}

    def masks(self) -> Masks | None:
        images = self.mask_images()
        return ImageMasks(self.name, images, self.layout.reading) if images else None

    def fingerprint(self) -> str:
        given = f"|{self.value_range}" if self.value_range else ""
        return (
            f"{fingerprint(self.record_location.path)}|{self.record_location.offset}|{self.layout}|{self.fps}" + given
        )

    def content_digest(self) -> str:
        """Hashes the video alone, so that a copy under another label or name is recognised."""
        with self._record() as record:
            return hash_parts(*(step.raw_bytes() for key in self.layout.keys for step in record.steps(key)))


def _stack_steps(steps: list[NDArray[Any]]) -> NDArray[Any]:
    if len({step.shape for step in steps}) != 1:
        raise MalformedError("its steps differ in size" if steps else "it has no steps")
    return np.stack(steps)


def _features(record: Record, key: str) -> NDArray[np.float32]:
    if not record.is_sequence(key):  # YouTube-8M's means over a video
        return record.numbers(key).astype(np.float32)[None]
    if any(step.kind != "bytes" for step in record.steps(key)):
        return _stack_steps([step.numbers() for step in record.steps(key)]).astype(np.float32)
    quantised = _stack_steps([np.frombuffer(blob, np.uint8) for blob in record.blobs(key)])
    return np.asarray(quantised * np.float32(4 / 255) + np.float32(4 / 512 - 2), np.float32)
