"""Tracks a video's objects back from their first prompts and then forwards, and gives the frames in order."""

import os
import tempfile
import threading
import zlib
from collections.abc import Callable, Generator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reelwright.io.errors import ReelwrightError
from reelwright.io.files import explain_write_errors
from reelwright.io.progress import ProgressBar
from reelwright.media.conversion import Pixels
from reelwright.tasks.segment.part import Part
from reelwright.tasks.segment.schedule import PromptSchedule
from reelwright.tasks.segment.tracking import ViewportTracker

_LENGTH_BYTES = 4


class Tracked(NamedTuple):
    number: int
    frame: Pixels
    ids: NDArray[np.uint8]


def track_part(
    new_tracker: Callable[[], ViewportTracker],
    part: Part,
    schedule: PromptSchedule,
    backwards: bool,
    stop: threading.Event,
) -> Generator[Tracked, None, None]:
    """Yield each frame of the part with its ids.

    One pass goes back from the latest of the objects' first prompts, and takes up each object at its own. Its masks
    only fill the background of the forward pass, which is therefore the same with it and without.
    """
    start = part.frames.start
    late = {number: first for number, first in schedule.first_prompts.items() if backwards and first > start}
    back = range(start, max(late.values()) + 1 if late else start)
    with ProgressBar("Tracking", len(back) + len(part.frames)) as bar, tempfile.TemporaryFile() as file:
        earlier = _MaskStack(file, part.size)

        def advance() -> None:
            if stop.is_set():  # the command is ending, and half an output must not take the place of a whole one
                raise ReelwrightError(f"{part.video.name}: its tracking was stopped.")
            bar.advance()

        tracker = new_tracker()
        for number, frame in zip(reversed(back), part.read_backwards(back), strict=True):
            prompts = schedule.at(number) if number in late.values() else {}
            prompts = {object_: prompt for object_, prompt in prompts.items() if late.get(object_) == number}
            ids = tracker.step(frame, prompts)
            if prompts:  # from its prompt on, an object belongs to the forward pass
                ids[np.isin(ids, list(prompts))] = 0
            earlier.push(ids)
            advance()
        tracker = new_tracker() if back else tracker
        for number, frame in zip(part.frames, part.read(part.frames), strict=True):
            ids = tracker.step(frame, schedule.at(number))
            if number in back:
                np.copyto(ids, earlier.pop(), where=ids == 0)
            advance()
            yield Tracked(number, frame, ids)


class _MaskStack:
    """Holds compressed masks in a file, and gives the last one back first."""

    def __init__(self, file: IO[bytes], size: tuple[int, int]) -> None:
        self._file = file
        self._size = size

    def push(self, ids: NDArray[np.uint8]) -> None:
        packed = zlib.compress(ids.data, 1)
        with explain_write_errors(Path(tempfile.gettempdir())):
            self._file.write(packed + len(packed).to_bytes(_LENGTH_BYTES))
            self._file.flush()

    def pop(self) -> NDArray[np.uint8]:
        self._file.seek(-_LENGTH_BYTES, os.SEEK_CUR)
        length = int.from_bytes(self._file.read(_LENGTH_BYTES))
        start = self._file.seek(-_LENGTH_BYTES - length, os.SEEK_CUR)
        packed = self._file.read(length)
        self._file.seek(start)
        return np.frombuffer(zlib.decompress(packed), np.uint8).reshape(self._size)
