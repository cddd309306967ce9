"""Runs a task's work on each of many videos, and gives the same results in the same order however it is spread."""

from __future__ import annotations

import os
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from reelwright.config.base import Rule
from reelwright.config.commands import PredictConfig
from reelwright.data.input_files import given_paths
from reelwright.data.opening import Data
from reelwright.io.files import PathLike
from reelwright.io.progress import ProgressBar, format_count, info, redirect_progress
from reelwright.io.urls import storage_url
from reelwright.runtime.hardware import torch_threads
from reelwright.tasks.parallel.jobs import VideoJob, VideoResults, WorkFactory, is_error
from reelwright.tasks.parallel.layout import Layout
from reelwright.tasks.parallel.threads import Slot, local_slot, map_in_slots

if TYPE_CHECKING:
    from reelwright.tasks.parallel.journal import Journal
    from reelwright.tasks.trained_model import TrainedModel

LIVE = "A camera or a stream is read in this process"
_WITHOUT_EFFECT = {"devices", "ray", "overwrite", "skip_bad", "limit"}
"""These options change no video's results, so a command may go on with others."""


@dataclass(frozen=True)
class Command:
    """What the user asked for. Only the same command takes up the results of one that was killed."""

    inputs: Data
    out: PathLike | None
    config: PredictConfig
    types: Sequence[type] = ()
    """The dataclasses among the results. They may hold scalars, tuples, dicts, paths, arrays and each other."""


@dataclass
class VideoMap:
    """The work on some videos. Without a `command` it takes this process's cores alone, and keeps nothing."""

    model: TrainedModel[Any]
    make_work: WorkFactory
    jobs: Sequence[VideoJob]
    title: str
    command: Command | None = None
    thread_safe: bool = True
    spreads_batches: bool = False
    """Whether the work puts a batch on each core that it has, so that PyTorch needs only one thread."""
    in_turn: str | None = None
    """The reason why each video must wait for the one before, if there is one."""

    _journal: Journal | None = field(default=None, init=False)
    _bar: ProgressBar | None = field(default=None, init=False)
    _good: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        config = self.command and self.command.config
        if config and self.in_turn:
            config.refuse_unused(Rule("devices ray", self.in_turn))
        self._ray = config.ray if config else None
        # A user's module may keep state between calls, and its code may change from one command to the next.
        self._is_built_in = self.model.record.model is not None
        self._layout = Layout.choose(
            self.model.hardware.device,
            config.devices if config else 1,
            1 if self.in_turn else len(self.jobs),
            self.thread_safe and self._is_built_in,
        )
        if self.spreads_batches:
            self._layout = replace(self._layout, threads=1)

    @contextmanager
    def running(self, stop: threading.Event | None = None) -> Iterator[Iterator[VideoResults]]:
        """Yield the videos in order. The caller reads each to its end, and writes its outputs within the block.

        Once `stop` is set, the videos that are under way give what they have, and the others nothing.
        """
        self._stop = stop or threading.Event()
        with ExitStack() as stack:
            if len(self.jobs) > 1 and self.in_turn != LIVE:  # whose URL may hold a password
                self._open_journal()
            finished = False
            if journal := self._journal:
                stack.callback(lambda: journal.close(remove=finished))
            yield stack.enter_context(closing(self._videos()))
            # After a bad video the others are kept, so that mending it and running again costs only that one.
            finished = self._good == len(self.jobs)

    def _open_journal(self) -> None:
        from reelwright.tasks.parallel.journal import Journal, model_identity

        if not (self.command and self._is_built_in and any(job.version() for job in self.jobs)):
            return
        command = self.command
        options = {name: value for name, value in command.config.to_dict().items() if name not in _WITHOUT_EFFECT}
        names = [storage_url(path) or os.path.abspath(path) for path in given_paths(command.inputs)]
        out = command.out and (os.fspath(command.out), os.path.abspath(command.out))
        identity = ascii((model_identity(self.model), self.title, options, out or names))
        self._journal = Journal(identity, names[0] if names else self.jobs[0].name, self.jobs, command.types)
        if done := len(self._journal.done):
            info(f"Resuming: the same command has done {done:,} of {format_count(len(self.jobs), 'video')} before.")

    def _videos(self) -> Generator[VideoResults, None, None]:
        done = self._journal.done if self._journal else {}
        with ExitStack() as stack:
            if len(self.jobs) > 1 and self.in_turn != LIVE:
                self._bar = stack.enter_context(ProgressBar(self.title, len(self.jobs), len(done)))
                stack.enter_context(redirect_progress(self._bar.advance))
            places = [place for place in range(len(self.jobs)) if place not in done]
            computed = stack.enter_context(closing(self._compute(places)))
            for place, job in enumerate(self.jobs):
                results = self._journal.results(place) if self._journal and place in done else next(computed)
                video = VideoResults(job, results)
                yield video
                self._good += not (video.errors or self._stop.is_set())
            next(computed, None)  # which ends its threads and processes

    def _compute(self, places: list[int]) -> Generator[Iterator[Any], None, None]:
        """Yield the results of the jobs at these places. Nothing starts, or is imported, unless it is needed."""
        model = self.model
        layout = self._layout
        if not places:
            return
        shared = layout.cores if len(self.jobs) > 1 and not self.in_turn else None
        local = local_slot(self.make_work(model), self.jobs, self._stop, model.hardware.device, shared)
        here = partial(self._recorded, local)
        with ExitStack() as stack:
            if shared:
                stack.enter_context(torch_threads(layout.threads))
            if self._ray is not None:
                from reelwright.tasks.parallel.on_ray import map_on_cluster

                arguments = self.jobs, places, self._ray, self._stop, self._finish, here
                yield from map_on_cluster(model, self.make_work, *arguments)
                return
            slots: list[Slot] = [here]
            if layout.processes > 1 and len(places) > 1:
                from reelwright.tasks.parallel.devices import other_processes

                others = stack.enter_context(other_processes(model, self.make_work, self.jobs, layout, self._stop))
                slots += [partial(self._recorded, slot) for slot in others]
            if len(slots) * layout.videos > 1:
                yield from map_in_slots(slots * layout.videos, places, self._stop)
                return
            for place in places:
                with closing(here(place)) as results:
                    yield results

    def _recorded(self, slot: Slot, place: int) -> Generator[Any, None, None]:
        """Yield a job's results, and keep them if they are whole. Those of a camera are not even held."""
        holds = self._journal and self._journal.can_keep(place)
        held = []
        for result in slot(place):
            if holds:
                held.append(result)
            yield result
        self._finish(place, held)

    def _finish(self, place: int, results: Sequence[Any]) -> None:
        if self._journal and not (self._stop.is_set() or any(map(is_error, results))):
            self._journal.keep(place, results)
        if self._bar:
            self._bar.advance()
