"""Reads MNIST, and generates Moving MNIST by the rule of Srivastava, Mansimov and Salakhutdinov (2015)."""

import gzip
import hashlib
import math
import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.config.data import DataConfig
from reelwright.data.sources.arrays.stores import InMemory
from reelwright.data.sources.arrays.video_source import ArraySource
from reelwright.data.sources.dataset import ExampleTable
from reelwright.io.download import cached_download
from reelwright.io.errors import ReelwrightError
from reelwright.media.pictures import Pictures, array_pictures
from reelwright.media.video_source import PictureSource, VideoSource, hash_parts

MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist"
CHECKSUMS = {
    "train-images-idx3-ubyte": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
}
"""These are the SHA-256 of the unpacked files."""
MOVING = "moving-mnist"
STILL = "mnist"
FRAMES = 20
SIDE = 64

_DIGIT_SIDE = 28
_DIGITS_PER_SEQUENCE = 2
_SPEED = 0.1
_SEQUENCES = {"train": 10_000, "val": 1_000, "test": 10_000}
_BYTES_MAGIC = b"\0\0\x08"

Bytes = NDArray[np.uint8]


def built_in_name(data: Any) -> str | None:
    """Returns the name of the built-in data set, unless a file or folder has that name."""
    if not isinstance(data, str | os.PathLike) or os.path.exists(data):
        return None
    name = os.fspath(data).partition(":")[0]
    return name if name in (MOVING, STILL) else None


def read_built_in(data: Any, settings: DataConfig) -> ExampleTable:
    name = os.fspath(data)
    kind, _, given_folder = name.partition(":")
    folder = Path(given_folder).expanduser() if given_folder else None
    train, test = (_idx(folder, f"{part}-images-idx3-ubyte") for part in ("train", "t10k"))
    counts = _SEQUENCES if kind == MOVING else {"train": len(train), "test": len(test)}
    rows = [(split, number) for split, count in counts.items() for number in range(count)]
    labels: list[tuple[str, ...]] = [()] * len(rows)
    if kind == STILL:
        digits = [_idx(folder, f"{part}-labels-idx1-ubyte") for part in ("train", "t10k")]
        if list(map(len, digits)) != list(counts.values()):
            raise ReelwrightError(f"{given_folder}: has not as many labels as images. Fetch its files again.")
        labels = [(str(digit),) for digit in np.concatenate(digits).tolist()]
    digit_sets = {"train": _Digits(train, hash_parts(train)), "test": _Digits(test, hash_parts(test))}

    def make_source(row: int) -> VideoSource:
        split, number = rows[row]
        display_name = f"{name}#{split}/{number}"
        digit_set = digit_sets["train" if split == "train" else "test"]
        if kind == STILL:
            return ArraySource(display_name, InMemory(digit_set.images[number]), "HW", 0, settings.source_fps)
        return MovingDigits(display_name, digit_set, split, number, settings.source_fps)

    ids = [f"{split}/{number}" for split, number in rows]
    splits = [split for split, _ in rows]
    return ExampleTable(name, {"id": ids, "labels": labels, "group": [None] * len(ids), "split": splits}, make_source)


def _idx(folder: Path | None, stem: str) -> Bytes:
    if folder is None:
        return cached_download(
            f"{MIRROR}/{stem}.gz", lambda path: _read_idx(path, stem, CHECKSUMS[stem]), "mnist", _failed
        )
    for name in (f"{stem}.gz", stem, stem.replace("-idx", ".idx")):
        if (folder / name).is_file():
            return _read_idx(folder / name, stem)
    raise ReelwrightError(f"{folder}: has no {stem}.gz or {stem}. Give the folder that holds MNIST's IDX files.")


def _failed(url: str, error: BaseException) -> ReelwrightError:
    return ReelwrightError(
        f"{url} could not be downloaded ({type(error).__name__}). Check the connection, or name a folder with "
        f"MNIST's IDX files, as in {MOVING}:DIR."
    )


def _read_idx(path: Path, stem: str, checksum: str | None = None) -> Bytes:
    def bad_file(cause: str) -> ReelwrightError:
        return ReelwrightError(f"{path}: {cause}. Fetch the file again.")

    try:
        content = path.read_bytes()
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except (OSError, EOFError, zlib.error) as error:
        raise bad_file(f"cannot be read ({error})") from error
    if checksum and hashlib.sha256(content).hexdigest() != checksum:
        raise bad_file("fails its checksum")
    sides = (_DIGIT_SIDE, _DIGIT_SIDE) if "images" in stem else ()
    start = 8 + 4 * len(sides)
    count = int.from_bytes(content[4:8])
    header = _BYTES_MAGIC + bytes([1 + len(sides)]) + b"".join(side.to_bytes(4) for side in sides)
    if content[:4] + content[8:start] != header:
        raise bad_file(f"is not an IDX file of {'28x28 images' if sides else 'labels'}")
    if not count or len(content) != start + count * math.prod(sides):
        raise bad_file(f"announces {count:,} digits, and has {len(content):,} bytes")
    return np.frombuffer(content, np.uint8, offset=start).reshape(count, *sides)


@dataclass(frozen=True, eq=False)
class _Digits:
    images: Bytes
    digest: str


def bounce(start: float, velocity: float, frames: int) -> list[int]:
    """Returns a digit's first pixel along one axis in each frame. It moves first, and stops at a wall for one frame."""
    pixels = []
    position = start
    for _ in range(frames):
        position += velocity
        if not 0 < position < 1:
            position = min(max(position, 0), 1)
            velocity = -velocity
        pixels.append(int((SIDE - _DIGIT_SIDE) * position))
    return pixels


@dataclass(frozen=True)
class MovingDigits(PictureSource):
    """Generates one sequence, which its split and number decide. Any number is valid, and any length."""

    name: str
    digits: _Digits
    split: str
    number: int
    fps: float | None

    def sequence(self, frames: int = FRAMES) -> Bytes:
        """Returns uint8 (T, H, W, 1)."""
        rng = np.random.default_rng([list(_SEQUENCES).index(self.split), self.number])
        video = np.zeros((frames, SIDE, SIDE), np.uint8)
        for _ in range(_DIGITS_PER_SEQUENCE):
            digit = self.digits.images[rng.integers(len(self.digits.images))]
            top, left, turn = rng.random(3).tolist()
            rows = bounce(top, _SPEED * math.sin(2 * math.pi * turn), frames)
            columns = bounce(left, _SPEED * math.cos(2 * math.pi * turn), frames)
            for frame, y, x in zip(video, rows, columns, strict=True):
                covered = frame[y : y + _DIGIT_SIDE, x : x + _DIGIT_SIDE]
                np.maximum(covered, digit, out=covered)
        return video[..., None]

    def pictures(self) -> Pictures:
        return array_pictures(self.name, self.sequence(), (0, 255))

    def fingerprint(self) -> str:
        return ascii((self.content_digest(), self.fps))

    def content_digest(self) -> str:
        return hash_parts(self.digits.digest, f"{self.split}/{self.number}")
