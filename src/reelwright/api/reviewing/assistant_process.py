"""Runs a task's assistant in a process of its own, so that no model can slow the page down or take it along."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reelwright.api.reviewing.opening import Review
from reelwright.data.labelling.rows import Item, Rows
from reelwright.io.errors import ReelwrightError
from reelwright.io.machine import take_over_process
from reelwright.io.processes import HelperProcess, ProcessFailure, run_in_background
from reelwright.tasks import get_task
from reelwright.tasks.assistant import Assignment, Assistant, Json

_POLL_SECONDS = 0.15
_STARTING: Json = {
    "activity": {"title": "Loading the model", "share": None},
    "jobs": [],
    "error": None,
    "version": 0,
    "score": None,
    "classes": [],
}
_assistant: Assistant


class AssistantProcess:
    def __init__(self, review: Review, items: Sequence[Item], rows: Sequence[Rows]) -> None:
        shown = len(review.listing.items)
        self._assignment = Assignment(
            review.task, review.name, items, rows, shown, review.config, review.model, review.out, review.run
        )
        self.count = len(items)
        """The number of items that it knows."""
        self.status = _STARTING
        """The assistant's last known state. Reading it never waits."""
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._helper: HelperProcess | None = None
        self._started = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        self._restart()
        self._started.set()
        while not self._closed.wait(_POLL_SECONDS):
            self._refresh()

    def _restart(self) -> None:
        with self._lock:
            self.status = _STARTING
            self._helper = HelperProcess({})
            self._helper.submit(_start, self._assignment)
            try:
                self._helper.result()
            except Exception as error:
                self._fail(str(error))

    def _fail(self, cause: str) -> None:
        assert self._helper
        self._helper.kill()
        message = f"The model's process {cause}. Your labels are safe, and the next job starts it again."
        self.status = self.status | {"activity": None, "jobs": [], "error": message}

    def _refresh(self) -> None:
        with self._lock:
            if (
                self._helper
                and not self._helper.killed
                and not isinstance(found := self._send("status"), ProcessFailure)
            ):
                self.status = found

    def _send(self, method: str, *arguments: object) -> Any:
        assert self._helper
        self._helper.submit(_call, method, arguments)
        if isinstance(result := self._helper.result(), ProcessFailure):
            self._fail(result.cause)
        return result

    def call(self, method: str, *arguments: object) -> Any:
        """Call a method of the assistant. Only `submit` starts a process that has ended."""
        self._started.wait()
        with self._lock:
            if method == "submit" and self._helper and self._helper.killed and not self._closed.is_set():
                self._restart()
            if isinstance(result := self._send(method, *arguments), ProcessFailure):
                raise ReelwrightError(self.status["error"])
            self._refresh()
            return result

    def close(self) -> None:
        self._closed.set()
        if self._helper:
            self._helper.kill()


def _start(assignment: Assignment) -> None:
    global _assistant
    run_in_background()
    take_over_process()
    _assistant = get_task(assignment.task).assistant_class()(assignment, _load)
    _assistant.start()


def _load(run: str | Path, **options: Any) -> Any:
    from reelwright.api.models import load

    return load(run, **options)


def _call(method: str, arguments: Sequence[object]) -> Any:
    return getattr(_assistant, method)(*arguments)
