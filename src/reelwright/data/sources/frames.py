"""Reads a folder of image files as one video, or a single image as a video of one frame."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from reelwright.data.sources.names import is_image_name, visible_entries
from reelwright.io.errors import Problem
from reelwright.media.container import fingerprint, unreadable
from reelwright.media.images import decode_image, image_pictures
from reelwright.media.pictures import Pictures, file_bytes
from reelwright.media.value_range import ValueRange
from reelwright.media.video_source import PictureSource, hash_parts


def frame_series(names: Iterable[str]) -> list[list[str]]:
    """Groups the image files by the pattern of their names. The likeliest to be the video comes first."""
    series = defaultdict(list)
    for name in names:
        if is_image_name(name):
            series[re.sub(r"\d+", "#", name.lower()).replace(".jpeg", ".jpg")].append(name)
    if all(len(found) == 1 for found in series.values()):  # named by no pattern
        return [[found[0] for found in series.values()]] if series else []
    for found in series.values():
        if all(re.fullmatch(r"\D*\d+\.\d+\D*", name) for name in found):  # seconds: 0.04 comes before 0.2
            found.sort(key=lambda name: float(re.findall(r"\d+\.\d+", name)[0]))
    # Flow, depth and masks are often stored beside the frames.
    return sorted(
        series.values(), key=lambda found: (bool(re.search(r"flow|depth|mask|^[xyuv]_", found[0].lower())), -len(found))
    )


def file_states(folder: str) -> list[tuple[str, int, int, int]]:
    files = (entry for entry in visible_entries(folder) if entry.is_file())
    return [(e.name, e.stat().st_size, e.stat().st_ctime_ns, e.stat().st_mtime_ns) for e in files]


@dataclass(frozen=True)
class FrameFolder(PictureSource):
    name: str
    fps: float | None
    value_range: ValueRange | None = None

    def files(self) -> tuple[list[str], tuple[Problem, ...]]:
        series = frame_series(entry.name for entry in visible_entries(self.name) if entry.is_file())
        if not series:
            raise unreadable(self.name, "is a folder with no image files", "Give a video or a folder of frames.")
        names = series[0]
        warnings = []
        if len(series) > 1:
            cause = f"frames named like {names[0]} are used, and other pictures such as {series[1][0]} are not"
            warnings.append(Problem(self.name, "other-pictures", cause, "If that is wrong, move them.", "warning"))
        numbers = [int(found[-1]) for name in names if (found := re.findall(r"\d{1,18}", name))]
        steps = [b - a for a, b in itertools.pairwise(numbers)]
        if len(numbers) == len(names) and not re.search(r"\d\.\d", names[0]) and len(set(steps)) > 1:
            gap = steps.index(max(steps))
            cause = f"its frame numbers have gaps, as between {names[gap]} and {names[gap + 1]}"
            warnings.append(Problem(self.name, "frame-gaps", cause, "Extract its frames again.", "warning"))
        return names, tuple(warnings)

    def _bytes(self, name: str) -> bytes:
        return file_bytes(os.path.join(self.name, name), self.name, name)

    def frame_names(self) -> tuple[str, ...]:
        return tuple(os.path.splitext(name)[0] for name in self.files()[0])

    def pictures(self) -> Pictures:
        names, warnings = self.files()

        def read(number: int) -> NDArray[Any]:
            return decode_image(self._bytes(names[number]), self.name, names[number])

        codec = os.path.splitext(names[0])[1][1:].lower()
        return image_pictures(self.name, len(names), read, codec, self.value_range, warnings)

    def fingerprint(self) -> str:
        return hash_parts(
            os.path.abspath(self.name), ascii((file_states(self.name), self.fps)), str(self.value_range or "")
        )

    def content_digest(self) -> str:
        return hash_parts(*(hash_parts(self._bytes(name)) for name in self.files()[0]))


@dataclass(frozen=True)
class Still(PictureSource):
    """Reads one image as a video of one frame."""

    name: str
    fps: float | None = None
    value_range: ValueRange | None = None

    def _bytes(self) -> bytes:
        return file_bytes(self.name, self.name, "it")

    def frame_names(self) -> tuple[str, ...]:
        return (os.path.splitext(os.path.basename(self.name))[0],)

    def pictures(self) -> Pictures:
        codec = os.path.splitext(self.name)[1][1:].lower()
        return image_pictures(
            self.name, 1, lambda _: decode_image(self._bytes(), self.name, "it"), codec, self.value_range
        )

    def fingerprint(self) -> str:
        return fingerprint(self.name) + str(self.value_range or "")

    def content_digest(self) -> str:
        return hash_parts(self._bytes())


@dataclass(frozen=True, kw_only=True)
class FrameFiles(FrameFolder):
    """Reads the given image files as one video, whatever else their folder holds."""

    paths: tuple[str, ...] = field(repr=False)

    def files(self) -> tuple[list[str], tuple[Problem, ...]]:
        return list(self.paths), ()

    def _bytes(self, name: str) -> bytes:
        return file_bytes(name, self.name, name)

    def frame_names(self) -> tuple[str, ...]:
        return tuple(os.path.splitext(os.path.basename(path))[0] for path in self.paths)

    def fingerprint(self) -> str:
        return hash_parts(*map(fingerprint, self.paths), ascii((self.fps, self.value_range)))
