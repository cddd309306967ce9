"""Writes a timeline as it goes: as rows of CSV or JSON Lines, and as the video with its labels."""

import csv
import io
import json
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from av.video.frame import VideoFrame

from reelwright.config.data import Deinterlace
from reelwright.io.files import escape_formula
from reelwright.io.outputs import OutputFile
from reelwright.media.conversion import Converter, Pixels
from reelwright.media.streaming import TimedFrame
from reelwright.media.writing import mp4_writer
from reelwright.tasks.timelines.banner import banner
from reelwright.tasks.timelines.events import Probabilities, ScoredInterval

ROW_SUFFIXES = (".csv", ".jsonl", ".ndjson")
EVENT_COLUMNS = ("path", "label", "start", "end", "confidence", "peak")
SCORE_COLUMNS = ("path", "start", "end", "label", "confidence")

_MAX_LINES = 3
_MIN_WIDTH = 320
_MAX_PIXELS = 1280 * 720
_MAX_WAITING_PIXELS = 200 * _MAX_PIXELS


class RowWriter:
    """Writes each row at once, so that another program can follow the file. An earlier file lasts until `begin`."""

    def __init__(
        self, target: OutputFile | None, columns: Sequence[str], classes: Sequence[str], files: ExitStack
    ) -> None:
        self.target = target and files.enter_context(target.locked())
        self._columns = columns
        self._classes = classes
        self._files = files
        self._append: Callable[[bytes], None] | None = None
        self._csv = target is not None and target.path.suffix.lower() == ".csv"

    @property
    def begun(self) -> bool:
        return self._append is not None

    def begin(self) -> None:
        if self.target and not self._append:
            self._append = self._files.enter_context(self.target.appending())
            if self._csv:
                self._append(_csv_line([*self._columns, *(f"p({name})" for name in self._classes)]))

    def write(self, row: Mapping[str, Any]) -> None:
        self.begin()
        if self._append:
            cells = [*(row[name] for name in self._columns), *row.get("probabilities", {}).values()]
            self._append(_csv_line(cells) if self._csv else f"{json.dumps(row)}\n".encode())


def _csv_line(cells: Sequence[object]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(map(escape_formula, cells))
    return line.getvalue().encode(errors="backslashreplace")


class LabelledVideoWriter:
    """Writes a labelled video. A frame waits for its prediction, or gets the latest one if too many frames wait."""

    def __init__(
        self, target: OutputFile, classes: Sequence[str], threshold: float, files: ExitStack, deinterlace: Deinterlace
    ) -> None:
        self._deinterlace = deinterlace
        self._target = target
        self._classes = classes
        self._threshold = threshold
        self._files = files
        self._waiting: deque[tuple[float, VideoFrame]] = deque()
        self._convert: Converter | None = None
        self._write: Callable[[VideoFrame, float | None], None] | None = None
        self._strip: tuple[Probabilities | None, Pixels] | None = None

    def add(self, timed_frame: TimedFrame, fps: float, latest: Probabilities | None) -> None:
        if self._convert is None:
            height, width = timed_frame.geometry.shown_size
            scale = min(max(1, _MIN_WIDTH / width), (_MAX_PIXELS / height / width) ** 0.5)
            size = max(2, round(height * scale / 2) * 2), max(16, round(width * scale / 2) * 2)
            self._convert = Converter(timed_frame.geometry, size, "yuv420p", self._deinterlace)
            self._fps = fps
        frame = self._convert(timed_frame.frame)
        self._waiting.append((timed_frame.seconds, frame))
        if len(self._waiting) * frame.height * frame.width > _MAX_WAITING_PIXELS:
            self._draw_oldest(latest)

    def label(self, interval: ScoredInterval) -> None:
        while self._waiting and self._waiting[0][0] < interval.end:
            self._draw_oldest(interval.probabilities)

    def _draw_oldest(self, probabilities: Probabilities | None) -> None:
        seconds, frame = self._waiting.popleft()
        if self._strip is None or self._strip[0] is not probabilities:
            self._strip = probabilities, banner(self._lines(probabilities), self._threshold, frame.width)
        self._write = self._write or self._files.enter_context(mp4_writer(self._target, self._fps, "veryfast"))
        picture = np.concatenate([frame.to_ndarray(format="rgb24"), self._strip[1]], dtype=np.uint8)
        self._write(VideoFrame.from_ndarray(picture, "rgb24"), seconds)

    def _lines(self, probabilities: Probabilities | None) -> list[tuple[str, float]]:
        if probabilities is None:
            return [("", 0.0)] * min(_MAX_LINES, len(self._classes))
        shown = np.argsort(-probabilities, kind="stable")[:_MAX_LINES].tolist()
        if len(self._classes) <= _MAX_LINES:
            shown.sort()  # a few classes keep their places, which is calmer to watch
        return [(self._classes[k], float(probabilities[k])) for k in shown]
