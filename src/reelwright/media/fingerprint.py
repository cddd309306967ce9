"""Recognises footage later, when its file may be gone, by its digests, its frame interval and its signature."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from reelwright.config.data import Region
from reelwright.media.signature import Signature
from reelwright.media.video_source import Arrays, hash_parts

ARRAY_NAMES = ("footage_index", "footage_hashes", "footage_scenes", "footage_steps")
_INDEX_FIELDS = (
    "name",
    "digest",
    "first",
    "stop",
    "recording",
    "offset",
    "fps",
    "group",
    "region",
    "encoder_trained_on",
)


def clip_digest(recording: str, frames: range) -> str:
    """Return a pack's `source_digest` for a clip, from which its position in the recording can be read again."""
    return f"{recording}#{frames.start}-{frames.stop}"


def recording_digest(source_digest: str) -> str:
    """Return the whole recording's digest, given a pack's `source_digest` for it or for a clip of it."""
    return source_digest.partition("#")[0]


@dataclass(frozen=True, slots=True, eq=False)
class Fingerprint:
    name: str
    digest: str
    """The digest of the example, which may be a clip of a recording, or features of one."""
    first: int
    stop: int
    """The fingerprint covers the example's frames from `first` up to but not including `stop`."""
    recording: str
    """The digest of the whole recording."""
    offset: int = 0
    """The recording's frame at which the example starts."""
    fps: float = 1.0
    group: str | None = None
    region: Region | None = None
    signature: Signature | None = field(default=None, repr=False)
    steps: NDArray[np.uint64] | None = field(default=None, repr=False)
    """The hashes of the time steps, for an array that is read in place."""
    encoder_trained_on: bool = False
    """These are features, and the model that made them was trained on the video."""

    @classmethod
    def of(cls, name: str, source_digest: str, frames: int, **fields: Any) -> Self:
        """Make the fingerprint of a whole example, from its `source_digest` as a pack stores it."""
        recording, _, interval = source_digest.partition("#")
        if not interval:
            return cls(name, recording, 0, frames, recording, **fields)
        start, stop = map(int, interval.split("-"))
        # Runs and packs that hold no intervals know a clip by this digest alone.
        digest = hash_parts(recording, str(range(start, stop)))
        return cls(name, digest, 0, frames, recording, start, **fields)

    def part(self, first: int, stop: int) -> Self:
        """Narrow the fingerprint of a whole example to these frames."""
        if (first, stop) == (self.first, self.stop):
            return self
        signature = self.signature and replace(self.signature, hashes=self.signature.hashes[first:stop])
        return replace(self, first=first, stop=stop, signature=signature, steps=None)

    def intervals(self) -> Iterator[tuple[str, int, int]]:
        """Yield a digest, a first frame and a stop: for the example, and for the recording if that differs."""
        yield self.digest, self.first, self.stop
        if self.recording != self.digest:
            yield self.recording, self.offset + self.first, self.offset + self.stop

    def shares_pixels(self, other: Self) -> bool:
        """Return whether the regions overlap. Two regions of one recording, such as two cages, may not."""
        if self.region is None or other.region is None:
            return True
        left, top, width, height = self.region
        other_left, other_top, other_width, other_height = other.region
        return -other_width < other_left - left < width and -other_height < other_top - top < height


def to_arrays(fingerprints: Sequence[Fingerprint]) -> Arrays:
    """Flatten fingerprints for a .npz or an HDF5 file. The index is JSON, and gives the shape of each one's arrays."""
    index = []
    columns: list[list[NDArray[Any]]] = [[np.empty(0, dtype)] for dtype in (np.uint64, np.uint8, np.uint64)]
    for fingerprint in fingerprints:
        signature = fingerprint.signature
        arrays: list[Any] = [signature and signature.hashes, signature and signature.scene, fingerprint.steps]
        shapes = [None if array is None else array.shape for array in arrays]
        index.append([*(getattr(fingerprint, name) for name in _INDEX_FIELDS), shapes])
        for column, array in zip(columns, arrays, strict=True):
            if array is not None:
                column.append(array.ravel())
    text = json.dumps({"columns": [*_INDEX_FIELDS, "shapes"], "rows": index}, separators=(",", ":"))
    return dict(zip(ARRAY_NAMES, [np.frombuffer(text.encode(), np.uint8), *map(np.concatenate, columns)], strict=True))


def from_arrays(arrays: Mapping[str, NDArray[Any]]) -> list[Fingerprint]:
    """Invert `to_arrays`. Damaged arrays raise ValueError, KeyError or TypeError."""
    text, *columns = (arrays[name] for name in ARRAY_NAMES)
    index = json.loads(text.tobytes())
    used = [0] * len(columns)

    def take(column: int, shape: list[int] | None) -> Any:
        if shape is None:
            return None
        start = used[column]
        used[column] += int(np.prod(shape))
        return columns[column][start : used[column]].reshape(shape)

    fingerprints = []
    for row in index["rows"]:
        fields = dict(zip(index["columns"], row, strict=True))
        hashes, scene, steps = (take(column, shape) for column, shape in enumerate(fields.pop("shapes")))
        fields["region"] = fields["region"] and tuple(fields["region"])
        signature = None if hashes is None else Signature(hashes, scene)
        fingerprints.append(Fingerprint(**fields, signature=signature, steps=steps))
    return fingerprints
