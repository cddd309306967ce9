"""Defines the work on one video, and what it gives."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from reelwright.config.data import PackSettings
from reelwright.data.packs.reader import PackedSource
from reelwright.data.sources.annotated.video_source import base_source, unwrap_subclip
from reelwright.data.sources.arrays.stores import InMemory
from reelwright.io.errors import Problem, ReelwrightError
from reelwright.media.container import fingerprint
from reelwright.media.video_source import OriginalSource, hash_parts
from reelwright.tasks.predictions import collect_problems


@dataclass(frozen=True)
class VideoJob:
    name: str
    source: Any
    """A `VideoSource`, or whatever else the task reads, such as a camera's stream."""
    framing: PackSettings

    def version(self) -> str | None:
        """Return a text that changes whenever the input does, or None if no later command could find it again."""
        source = unwrap_subclip(self.source)
        with suppress(ReelwrightError, OSError):  # the work names the fault
            if isinstance(source, PackedSource):
                return ascii((self.name, source.pack.manifest["index"], source.pack.key(source.row), self.framing))
            if isinstance(source, OriginalSource) and not _is_in_memory(source):
                cut = [getattr(self.source, name, None) for name in ("span", "region", "deinterlace")]
                return ascii((self.name, source.fingerprint(), cut, self.framing))
        return None


def _is_in_memory(source: OriginalSource) -> bool:
    return isinstance(getattr(base_source(source), "store", None), InMemory)


Work = Callable[[Any, threading.Event], Iterable[Any]]
"""Takes a `VideoJob` and yields its results and its `Problem`s, until they end or the event is set."""
WorkFactory = Callable[[Any], Work]
"""Takes the model, once in each process. It is pickled for other processes, and its work is called from threads."""


def run_job(work: Work, job: VideoJob, stop: threading.Event) -> Iterator[Any]:
    """Yield the work's results. A fault of the video is the last of them, so that it does not cost the others."""
    faults: list[Problem] = []
    with collect_problems(job.name, faults):
        yield from work(job, stop)
    yield from faults


def is_error(result: object) -> bool:
    return isinstance(result, Problem) and result.severity == "error"


@dataclass(frozen=True)
class WrittenFiles:
    """A result that names the files which the work wrote. The video counts as done only while they stay untouched."""

    paths: tuple[str, ...]
    versions: str

    @classmethod
    def of(cls, paths: Iterable[str | Path]) -> Self:
        names = tuple(map(str, paths))
        return cls(names, hash_parts(*map(fingerprint, names)))

    def are_untouched(self) -> bool:
        with suppress(ReelwrightError):
            return self.of(self.paths) == self
        return False


@dataclass
class VideoResults:
    """Iterates once over one video's results, as they come. Its problems are complete after the last."""

    job: Any
    _results: Iterable[Any]
    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    def __iter__(self) -> Iterator[Any]:
        for result in self._results:
            if isinstance(result, Problem):
                (self.errors if is_error(result) else self.warnings).append(result)
            elif not isinstance(result, WrittenFiles):
                yield result


def gather_results(videos: Iterable[VideoResults], problems: list[Problem]) -> list[Any]:
    """Return the results of all the videos, and add their errors to the list."""
    results: list[Any] = []
    for video in videos:
        results += video
        problems += video.errors
    return results
