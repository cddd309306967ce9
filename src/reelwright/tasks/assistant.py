"""Defines the model's part in `review`. It works in a thread of its own, and can be asked at any time."""

from __future__ import annotations

import math
import queue
import threading
import traceback
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reelwright.data.labelling.rows import Item, Rows
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.progress import info, observe_progress
from reelwright.runtime.run_folder import RunFolder

if TYPE_CHECKING:
    from reelwright.engine.job import TrainingJob
    from reelwright.runtime.run_record import RunRecord
    from reelwright.tasks.trained_model import TrainedModel

Json = dict[str, Any]


@dataclass(frozen=True)
class Assignment:
    """What is being labelled. Items are known by their places."""

    task: str
    name: str
    items: Sequence[Item]
    rows: Sequence[Rows]
    shown: int
    """The page has this many first items. The others are only in the list, and are learnt from too."""
    config: Any
    model: str | None
    out: Path
    run: Path
    """The run folder that learning writes."""


class StoppedError(Exception):
    """The user has stopped the job that was running."""


class Assistant:
    """Runs one job at a time, and between jobs its background work. A task gives `prepare`, and its jobs."""

    def __init__(self, assignment: Assignment, load: Callable[..., TrainedModel[Any]]) -> None:
        self.assignment = assignment
        self.config = assignment.config
        self.load: Callable[[str | Path], Any] = partial(
            load, device=self.config.device, precision=self.config.precision
        )
        self.score: Json | None = None
        self.classes: Sequence[str] = ()
        self.version = 0
        """It rises whenever the advice changes."""
        self.stage = ""
        """What the present job is at. It stands before the titles of progress bars."""
        self.focused = 0
        """The item that the user looks at."""
        self._jobs: queue.SimpleQueue[tuple[int, str, Json] | None] = queue.SimpleQueue()
        self._waiting: list[str] = []
        self._activity: Json | None = {"title": "Loading the model", "share": None}
        self._error: str | None = None
        self._submitted = 0
        self._stopped = 0
        """Jobs are numbered from 1, and those up to this one were stopped."""
        self._running = math.inf
        self._prepared = False

    def prepare(self) -> None:
        """Load what every job needs. If it fails, the next job tries again."""

    def background(self) -> Generator[None, None, None]:
        """Do the work that nobody waits for, and yield every few seconds. After each job it starts anew."""
        yield from ()

    def advice(self, item: int | None) -> Json:
        """Return what the model says of all the items, or in detail of one."""
        return {}

    def similar(self, items: Sequence[int]) -> list[int] | None:
        """Rank the items by their likeness to these. Return None while their features are being computed."""
        raise UsageError("Only clips can be ranked by their likeness.")

    def status(self) -> Json:
        return {
            "activity": self._activity,
            "jobs": list(self._waiting),
            "error": self._error,
            "version": self.version,
            "score": self.score,
            "classes": list(self.classes),
        }

    def start(self) -> None:
        threading.Thread(target=self._work, daemon=True).start()

    def submit(self, job: str, arguments: Json) -> None:
        """Have the method of this name called, once the earlier jobs are done."""
        if not callable(getattr(self, job, None)):
            raise UsageError(f"The task {self.assignment.task} has nothing to {job}.")
        self._submitted += 1
        self._waiting.append(job)
        self._jobs.put((self._submitted, job, arguments))

    def focus(self, item: int) -> None:
        self.focused = item
        self._jobs.put(None)  # which starts the background work anew

    def stop(self) -> None:
        """End the job that is running, and those that wait."""
        self._stopped = self._submitted

    def announce(self, title: str, share: float | None = None) -> None:
        """Say what is going on. This is also where a job that was stopped ends."""
        if self._running <= self._stopped:
            raise StoppedError
        self._activity = {"title": f"{self.stage} · {title}" if self.stage else title, "share": share}

    def _work(self) -> None:
        with observe_progress(self.announce):
            while True:
                with self._reporting():
                    if self._prepared or not self._error:
                        self._work_in_background()
                self._activity = None
                if job := self._jobs.get():
                    self._run(*job)

    def _run(self, number: int, job: str, arguments: Json) -> None:
        self._error = None
        self._running = number
        with self._reporting():
            self.announce("Starting")
            self._prepare_once()
            getattr(self, job)(**arguments)
        self.stage = ""
        self._running = math.inf
        self._waiting.remove(job)

    def _work_in_background(self) -> None:
        self._prepare_once()
        with closing(self.background()) as steps:
            while self._jobs.empty() and next(steps, True) is None:
                pass

    def _prepare_once(self) -> None:
        if not self._prepared:
            self.prepare()
            self._prepared = True

    @contextmanager
    def _reporting(self) -> Generator[None, None, None]:
        try:
            yield
        except StoppedError:
            info("Stopped.")
        except ReelwrightError as error:
            self._error = str(error)
            info(f"Error: {error}", style="red")
        except Exception as error:
            self._error = f"{type(error).__name__}: {error}"
            info(traceback.format_exc())

    def train(self, job: TrainingJob[Any, Any, Any], run: Path) -> RunRecord:
        """Write a run folder as `train` does. The last model stays until the new one is whole."""
        from reelwright.engine.trainer import Trainer

        folder = RunFolder(run)
        with folder.training(lambda _: [], overwrite=True):
            return Trainer(self.assignment.task, job, folder).run().record
