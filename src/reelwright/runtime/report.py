"""A run's report: one HTML page that needs no other file, no network and no script."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray

from reelwright.io.errors import Problem
from reelwright.runtime.plots import curves

_MOST_CLASSES_IN_MATRIX = 20


def page(template: str, /, **values: Any) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("reelwright", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    pages.filters["base64"] = lambda data: base64.b64encode(data).decode()
    pages.filters["percent"] = lambda share: "n/a" if share is None else f"{share:.1%}"
    pages.filters["figure"] = lambda value: "n/a" if value is None else f"{value:.4g}"
    return pages.get_template(f"tasks/{template}/report.html.jinja").render(**values)


@dataclass(frozen=True)
class Mistake:
    id: str
    truth: str
    guess: str
    confidence: float
    webp: bytes | None


@dataclass(frozen=True)
class Page:
    """What the report of any task shows."""

    title: str
    scores: Mapping[str, Any]
    records: Sequence[Mapping[str, Any]]
    protocol: str
    cautions: Sequence[str]
    facts: Mapping[str, str]
    skipped: Sequence[Mapping[str, str]]
    findings: Sequence[Sequence[Problem]]
    """By kind."""


@dataclass(frozen=True)
class Report(Page):
    classes: Sequence[str]
    confusion: NDArray[np.int64] | None
    """None with several labels a video."""
    totals: Sequence[int]
    """Of each class."""
    examined: int
    videos: int
    """Those that were scored, and those in training and validation together."""
    wrong: int
    mistakes: Sequence[Mistake]

    def html(self) -> str:
        return page("classify", **vars(self), curves=curves(self.records), shown=self._most_confused())

    def _most_confused(self) -> list[int]:
        if self.confusion is None:
            return []
        errors = self.confusion - np.diag(np.diag(self.confusion))
        return sorted(np.argsort(-(errors.sum(0) + errors.sum(1)), kind="stable")[:_MOST_CLASSES_IN_MATRIX].tolist())
