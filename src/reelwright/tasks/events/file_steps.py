"""Gets the steps of a stored video, from any step on, and decodes only what they show where the file allows it."""

import itertools
import math
import threading
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, suppress

import numpy as np
from av.video.frame import VideoFrame
from numpy.typing import NDArray

from reelwright.config.data import PackSettings
from reelwright.data.loader.sampling import Sampling
from reelwright.data.sources.annotated.video_source import unwrap_subclip
from reelwright.encoders.features.steps import RUN_FRAMES
from reelwright.io.errors import VideoError
from reelwright.io.progress import ProgressBar
from reelwright.media.conversion import Pixels
from reelwright.media.indexed_decoder import IndexMismatch
from reelwright.media.sparse_reading import SparseReader
from reelwright.media.video_source import VideoSource
from reelwright.tasks.events.input_spec import StepSpec
from reelwright.tasks.events.steps import Picture, VideoSteps, picture_maker, step_planes
from reelwright.tasks.streaming import FramePicker
from reelwright.tasks.timelines.reading import frames_with_progress, is_worth_indexing, stream_framed


class FileSteps:
    """Gives the steps that `VideoSteps` makes of all the frames. A fault ends them, and is kept."""

    def __init__(
        self,
        footage: VideoSource,
        spec: StepSpec,
        framing: PackSettings,
        duration: float | None = None,
        title: str | None = None,
    ) -> None:
        """With a `title`, it shows its progress."""
        self.stream, self._framing = stream_framed(unwrap_subclip(footage), framing)
        self._spec = spec
        self._duration = duration
        self._title = title
        self.seconds = 0.0
        """The time that the steps so far take."""
        self.fault: VideoError | None = None

    def steps(self, first: int = 0, stop: threading.Event | None = None) -> Generator[Pixels, None, None]:
        stop = stop or threading.Event()
        try:
            if is_worth_indexing(self._duration) and (reader := self.stream.sparse_reader()):
                with suppress(IndexMismatch), closing(self._indexed_steps(reader, first, stop)) as steps:
                    for planes in steps:
                        yield planes
                        first += 1
                    return
        except VideoError as error:
            self.fault = error
            return
        with closing(frames_with_progress(self.stream, self._duration, self._title)) as frames:
            wanted = itertools.takewhile(lambda _: not stop.is_set(), frames)
            video = VideoSteps(self.stream, wanted, self._spec, self._framing)
            for planes in itertools.islice(video, first, None):
                self.seconds = max(self.seconds, video.seconds)
                yield planes
        self.seconds = video.seconds
        self.fault = video.fault

    def _indexed_steps(self, reader: SparseReader, first: int, stop: threading.Event) -> Generator[Pixels, None, None]:
        spec = self._spec
        result = reader.index.result
        times = result.timing.seconds
        times = times[: max(1, int(np.searchsorted(times, (self._duration or math.inf) - 1e-6)))]
        seconds = float(times[-1]) + 1 / result.nominal_fps
        runs = frames_of_steps(times, result.nominal_fps, spec)[first:]
        numbers = np.unique(runs)

        def converter() -> Callable[[VideoFrame], Picture]:
            return picture_maker(self.stream.name, result.geometry, spec, self._framing)

        assert spec.size
        with ExitStack() as stack:
            pictures = stack.enter_context(closing(reader.converted(numbers, converter, 4 * math.prod(spec.size))))
            bar = self._title and stack.enter_context(ProgressBar(self._title, first + len(runs), first))
            arriving = zip(numbers, pictures, strict=True)
            held: dict[int, Picture] = {}
            for done, row in enumerate(runs, first + 1):
                if stop.is_set():
                    return
                run = row.tolist()
                held = {number: picture for number, picture in held.items() if number >= run[0]}
                while run[-1] not in held:
                    number, picture = next(arriving)
                    held[int(number)] = picture
                self.seconds = min(seconds, done * spec.seconds)
                if bar:
                    bar.advance()
                yield step_planes([held[number] for number in run])
        self.seconds = seconds
        self.stream.warnings += result.problems


def frames_of_steps(times: NDArray[np.float64], fps: float, spec: StepSpec) -> NDArray[np.int64]:
    """Return the numbers (steps, RUN_FRAMES) of the frames that `StepMaker` would put into each step."""
    copies = np.diff(FramePicker(Sampling(1, fps=spec.fps), fps).totals(times), prepend=0)
    copies[0] = 1
    # Through a gap in the frames, the last one stays in view.
    taken = np.repeat(np.arange(len(times)) - 1, copies)
    taken[np.cumsum(copies)[copies > 0] - 1] += 1
    steps = max(spec.count(times[-1] + 1 / fps), len(taken) // spec.frames)
    places = np.arange(1, steps + 1)[:, None] * spec.frames + np.arange(-RUN_FRAMES, 0)
    return np.append(taken, len(times) - 1)[places.clip(0, len(taken))]
