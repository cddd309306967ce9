"""Prints messages and progress, always on stderr."""

import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Self, TextIO

from rich import filesize
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from reelwright.io.ranks import is_rank0
from reelwright.io.redaction import redact_text

_LOG_INTERVAL_SECONDS = 15.0


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Let the work go on when nobody reads its messages, as after `2>&1 | head`. Rich would end the process."""
        self.quiet = True
        discard_stream(sys.stderr)


def discard_stream(stream: TextIO) -> None:
    """Send the rest of a standard stream nowhere, so that neither printing nor Python's exit fails on it."""
    with open(os.devnull, "wb") as devnull:
        os.dup2(devnull.fileno(), stream.fileno())


_console = _Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_replacements: list[tuple[str, str]] = []
_redirections: list[Callable[[float], None]] = []
_observers: list[Callable[[str, float], None]] = []


def escape_control_characters(text: str) -> str:
    """Spell out control characters, so that a file name cannot steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)


def info(message: str, style: str | None = None, from_any_process: bool = False) -> None:
    if from_any_process or is_rank0():
        for name, shown in _replacements:
            message = message.replace(name, shown)
        _console.print(escape_control_characters(redact_text(message)), style=style)


@contextmanager
def replace_in_messages(name: str, shown: str) -> Iterator[None]:
    """Show `shown` in place of `name` in every message that is printed meanwhile."""
    _replacements.append((name, shown))
    try:
        yield
    finally:
        _replacements.remove((name, shown))


@contextmanager
def muted() -> Iterator[None]:
    """Print no message and no bar meanwhile, for a step that is repeated many times."""
    was_quiet = _console.quiet
    _console.quiet = True
    try:
        yield
    finally:
        _console.quiet = was_quiet


def warn(message: str) -> None:
    info(f"Warning: {message}", style="yellow")


def format_duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def format_bytes(count: float) -> str:
    return filesize.decimal(int(count), precision=1 if count >= 1e6 else 0)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(items: Sequence[object], limit: int) -> str:
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + more


def format_counts(counts: Mapping[str, int], limit: int) -> str:
    more = f", and {len(counts) - limit:,} more" if len(counts) > limit else ""
    return ", ".join(f"{name} ({count:,})" for name, count in list(counts.items())[:limit]) + more


@contextmanager
def redirect_progress(advance: Callable[[float], None]) -> Iterator[None]:
    """Hide the bars that any thread opens meanwhile. Each passes its share on, and takes that back when it closes."""
    _redirections.append(advance)
    try:
        yield
    finally:
        _redirections.remove(advance)


@contextmanager
def observe_progress(observer: Callable[[str, float], None]) -> Iterator[None]:
    """Tell the title and the share of every bar that advances meanwhile. An observer that raises stops the work."""
    _observers.append(observer)
    try:
        yield
    finally:
        _observers.remove(observer)


class ProgressBar:
    """A progress bar with the time left. Where stderr is a log, it prints a line now and then."""

    def __init__(self, title: str, total: int, done: int = 0) -> None:
        self._title = title
        self._total = max(total, 1)
        self._initial = done
        self._done: float = done
        self._outer = next(reversed(_redirections[:]), None)
        self._started = time.monotonic()
        self._next_line = self._started + 2
        self._live = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TaskProgressColumn(),
            TextColumn("{task.fields[detail]}", markup=False),
            console=_console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )
        self._task = self._live.add_task(title, total=self._total, completed=done, detail="")
        self._on_terminal = (sys.stderr.isatty() or _console.is_jupyter) and is_rank0() and not self._outer

    def __enter__(self) -> Self:
        if self._on_terminal:
            self._live.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._on_terminal:
            self._live.stop()
        if self._outer:
            self._outer((self._initial - self._done) / self._total)

    def advance(self, amount: float = 1, detail: str = "") -> None:
        self._done += amount
        if self._outer:
            self._outer(amount / self._total)
        if self._outer or amount < 0:
            return
        for observer in _observers[:]:
            observer(self._title, self._done / self._total)
        now = time.monotonic()
        left = (now - self._started) * max(0, self._total - self._done) / max(self._done - self._initial, 1e-9)
        detail = f"{format_duration(left)} left" + (f", {detail}" if detail else "")
        if self._on_terminal:
            self._live.update(self._task, completed=self._done, detail=detail)
        elif now >= self._next_line:
            self._next_line = now + _LOG_INTERVAL_SECONDS
            info(f"{self._title}: {self._done / self._total:.0%}, {detail}")


def format_command(words: Iterable[str]) -> str:
    """Return a reelwright command, quoted for this system's shell."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(["reelwright", *words])
