"""Defines the errors that reach a user. Each message gives the file, the cause and the remedy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from reelwright.io.nouns import example_noun
from reelwright.io.redaction import redact_text

_SKIP_BAD_ADVICE = "Mend or remove them, or give --skip-bad to go on without them."


class ReelwrightError(Exception):
    """A fault in the data or the run. The command line exits with status 1."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*(redact_text(value) if isinstance(value, str) else value for value in arguments))


class UsageError(ReelwrightError, ValueError):
    """Settings that are wrong whatever the data. The command line exits with status 2."""


class FrameIndexError(ReelwrightError, IndexError):
    """A frame number that the video does not have."""


@dataclass(frozen=True, slots=True)
class Problem:
    """One thing that is wrong with one file.

    Attributes:
        path: The file, or the example's name.
        code: The kind of problem, such as `damaged` or `leak`.
        message: What is wrong.
        remedy: What to do about it.
        severity: An `error` makes the file unusable, and a `warning` does not.
    """

    path: str
    code: str
    message: str
    remedy: str
    severity: Literal["error", "warning"] = "error"

    def __post_init__(self) -> None:
        # It may quote another library, or come from a pack that recorded a URL whole.
        for name in ("path", "message"):
            object.__setattr__(self, name, redact_text(getattr(self, name)))

    @property
    def finding(self) -> str:
        return self.message if self.message.startswith(self.path) else f"{self.path}: {self.message}"

    def __str__(self) -> str:
        return f"{self.finding}. {self.remedy}"


class VideoError(ReelwrightError):
    """One video that is missing, unreadable or damaged."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.problem = problem


def video_error(path: str, code: str, cause: str, remedy: str = "Replace the file, or leave it out.") -> VideoError:
    return VideoError(Problem(path, code, cause, remedy))


class BadVideosError(ReelwrightError):
    """Every video of a data set that cannot be used."""

    def __init__(self, problems: Sequence[Problem], total: int, advice: str) -> None:
        lines = "".join(f"\n  [{problem.code}] {problem}" for problem in problems)
        noun = example_noun(problem.path for problem in problems)
        super().__init__(f"{len(problems)} of {total} {noun}s cannot be used:{lines}\n{advice}")
        self.problems = list(problems)
        self._total = total
        self.advice = advice

    @classmethod
    def for_all(cls, problems: Sequence[Problem]) -> Self:
        return cls(problems, len(problems), "That leaves nothing to work with.")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.problems, self._total, self.advice)


def refuse_bad_videos(problems: Sequence[Problem], usable: int, skip_bad: bool) -> None:
    """Raise if no video is usable, or if one has an error and `skip_bad` is off."""
    if problems and not usable:
        raise BadVideosError.for_all([replace(problem, severity="error") for problem in problems])
    errors = [problem for problem in problems if problem.severity == "error"]
    if errors and not skip_bad:
        raise BadVideosError(errors, usable + len(problems), _SKIP_BAD_ADVICE)


def problems_in(error: ReelwrightError) -> list[Problem]:
    """Return the error's problems, which are none if it is not about particular videos."""
    if isinstance(error, VideoError):
        return [error.problem]
    return error.problems if isinstance(error, BadVideosError) else []
