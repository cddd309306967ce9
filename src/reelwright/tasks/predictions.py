"""Holds what `predict` gives for any task: a result for each input, and the faults of the others."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

import av

from reelwright.data.checks.findings import print_findings
from reelwright.io.errors import BadVideosError, Problem, VideoError
from reelwright.io.progress import ProgressBar
from reelwright.io.tables import format_table
from reelwright.media.container import unreadable

Job = TypeVar("Job")
Done = TypeVar("Done")
Echo = Callable[[str], None]
"""A callback that takes a line of text as soon as it is known."""


@dataclass
class Predictions:
    """The outcome of `predict_all`.

    Attributes:
        results: A `Prediction`, `RecordingEvents`, `Forecast` or `Segmentation` for each video that could be read.
        problems: A `Problem` for each video that could not.
    """

    results: list[Any] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    single: bool = False
    """The input is itself one video, and does not just hold one."""
    skip_bad: bool = False
    unfinished: int = 0
    """How many of the results are of a video that then failed."""
    interrupted: bool = False
    """Ctrl-C ended the work, and the results are those up to then."""

    def to_dict(self) -> dict[str, Any]:
        """Return what `reelwright predict --json` prints."""
        return {
            "predictions": [result.to_dict() for result in self.results],
            "skipped": list(map(asdict, self.problems)),
        }

    def text(self) -> str:
        """Return what `reelwright predict` prints."""
        return format_table([cells for result in self.results if (cells := result.cells())])

    def raise_for_problems(self) -> None:
        """Raise for the bad videos. With `skip_bad` they are only named, if any other was predicted."""
        if self.interrupted:
            raise KeyboardInterrupt
        done = len(self.results) - self.unfinished
        if self.problems and not (self.skip_bad and done):
            advice = "Mend or remove them, or give --skip-bad." if done else "Nothing was predicted."
            if self.unfinished:
                advice = "Whatever came before a fault has been reported."
            raise BadVideosError(self.problems, done + len(self.problems), advice)
        print_findings(self.problems)


@contextmanager
def collect_problems(name: str, problems: list[Problem]) -> Iterator[None]:
    """Add a video's fault to the list and go on, so that one bad video does not cost the others."""
    try:
        yield
    except VideoError as error:
        problems.append(error.problem)
    except av.FFmpegError as error:
        problems.append(unreadable(name, f"its frames cannot be converted ({error.strerror})").problem)


def map_videos(
    title: str, work: Callable[[str, Job], Done], jobs: Collection[tuple[str, Job]], problems: list[Problem]
) -> list[Done]:
    """Do the work on each named job with a progress bar, and collect the faults of those that fail."""
    results = []
    with ProgressBar(title, len(jobs)) as bar:
        for name, job in jobs:
            with collect_problems(name, problems):
                results.append(work(name, job))
            bar.advance()
    return results
