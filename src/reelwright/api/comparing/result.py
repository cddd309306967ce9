"""Defines the result of a comparison, and renders it as text, JSON and HTML."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from html import escape
from typing import Any, Literal

from reelwright.api.comparing.settings import setting_text
from reelwright.config.base import flag
from reelwright.io.tables import format_score, format_table
from reelwright.runtime.video_scores import HeadlineMetric

Verdict = Literal["better", "worse", "cannot be told apart", "not comparable"]
Section = tuple[str, list[list[str]], list[str]]
"""A heading, a table and the notes below it."""

_MAX_CELL = 48


@dataclass(frozen=True)
class RunScore:
    """A run's own score, on all the videos that it was scored on.

    Attributes:
        run: The run folder.
        metric: The score's key in the run's `metrics`.
        score: The score, or None if the run held nothing out.
        baseline: The score of a trivial baseline on the same videos.
        videos: How many videos were scored.
        cautions: The sentences that must stand beside the score.
    """

    run: str
    metric: str
    score: float | None
    baseline: float | None
    videos: int
    cautions: tuple[str, ...]


@dataclass(frozen=True)
class Difference:
    """A later run against the first, on the videos that both were scored on.

    Attributes:
        run: The later run's folder.
        verdict: "better" or "worse" if the interval excludes 0, and else "cannot be told apart". It is
            "not comparable" if no video could be paired, or if the two scores do not mean the same.
        same_videos: Whether both runs were scored on just the same videos.
        shared: How many videos were paired.
        only_first: How many were scored by the first run alone.
        only_this: How many were scored by this run alone.
        changed: How many were scored by both but are left out, as their labels or masks differ.
        notes: Sentences on what was compared, and on what could not be.
        groups: The number of independent groups among the paired videos.
        first_score: The first run's score on the paired videos.
        score: This run's score on them.
        difference: `score` minus `first_score`.
        interval: The ends of the difference's 95% interval, or None if the data gives none.
    """

    run: str
    verdict: Verdict
    same_videos: bool
    shared: int
    only_first: int
    only_this: int
    changed: int
    notes: tuple[str, ...]
    groups: int = 0
    first_score: float | None = None
    score: float | None = None
    difference: float | None = None
    interval: tuple[float, float] | None = None


@dataclass(frozen=True, repr=False)
class Comparison:
    """How runs differ in their settings and scores. It prints as `reelwright compare` does.

    Attributes:
        task: The runs' task.
        runs: Each run's own score, in the order given.
        differences: Each later run against the first.
        settings: For each given setting that differs, its value in each run.
        resolved: Likewise for what the runs chose or found, by its place in `run.json`.
    """

    task: str
    runs: tuple[RunScore, ...]
    differences: tuple[Difference, ...]
    settings: dict[str, list[Any]]
    resolved: dict[str, list[Any]]
    headlines: tuple[HeadlineMetric, ...]
    noun: str

    def to_dict(self) -> dict[str, Any]:
        """Return what `reelwright compare --json` prints."""
        return {
            "task": self.task,
            "metric": self.headlines[0].key,
            "lower_is_better": self.headlines[0].lower_is_better,
            "runs": list(map(asdict, self.runs)),
            "differences": list(map(asdict, self.differences)),
            "settings": self.settings,
            "resolved": self.resolved,
        }

    def text(self) -> str:
        """Return what `reelwright compare` prints."""
        return "\n\n".join(
            "\n".join(filter(None, [heading, format_table(table), *notes]))
            for heading, table, notes in self._sections()
        )

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return "".join(
            f"<p><b>{escape(heading)}</b></p>{_table_html(table)}" + "".join(f"<p>{escape(n)}</p>" for n in notes)
            for heading, table, notes in self._sections()
        )

    def _sections(self) -> list[Section]:
        return [*self._settings_sections(), self._scores_section(), self._differences_section()]

    def _settings_sections(self) -> list[Section]:
        given = {flag(name): values for name, values in self.settings.items()}
        header = ["", *(run.run for run in self.runs)]
        sections: list[Section] = []
        for heading, named in (("Given settings that differ:", given), ("Resolved differently:", self.resolved)):
            if rows := [[name, *map(_setting_cell, values)] for name, values in named.items()]:
                sections.append((heading, [header, *rows], []))
        return sections or [("The settings are the same.", [], [])]

    def _scores_section(self) -> Section:
        first = self.headlines[0]
        rows = [["Run", f"{self.noun.capitalize()}s", _title(first), first.baseline_title.capitalize()]]
        warned: dict[str, list[str]] = {}
        for run, metric in zip(self.runs, self.headlines, strict=True):
            other = "" if metric.key == first.key else f" ({_title(metric)})"
            figures = [_figure(value, metric) + other for value in (run.score, run.baseline)]
            rows.append([run.run, f"{run.videos:,}", *figures])
            for caution in run.cautions:
                warned.setdefault(caution, []).append(run.run)
        cautions = [f"{', '.join(names)}: {caution}" for caution, names in warned.items()]
        return (
            f"Each run's own score, where {'lower' if first.lower_is_better else 'higher'} is better:",
            rows,
            cautions,
        )

    def _differences_section(self) -> Section:
        metric = self.headlines[0]
        rows = [
            ["Run", f"{self.noun.capitalize()}s", "Groups", _title(metric), "Difference", "95% interval", "Verdict"]
        ]
        for found in self.differences:
            cells = ["-"] * 5
            if found.difference is not None:
                scores = f"{_figure(found.score, metric)} against {_figure(found.first_score, metric)}"
                interval = " to ".join(_signed(end, metric) for end in found.interval or ()) or "none"
                cells = [f"{found.shared:,}", f"{found.groups:,}", scores, _signed(found.difference, metric), interval]
            rows.append([found.run, *cells, found.verdict])
        notes = [f"{found.run}: {note}" for found in self.differences for note in found.notes]
        return f"Against {self.runs[0].run}, on the {self.noun}s that both were scored on:", rows, notes


def _title(metric: HeadlineMetric) -> str:
    return metric.title or metric.key


def _figure(value: float | None, metric: HeadlineMetric) -> str:
    return format_score(value) if value is None or metric.is_fraction else f"{value:.4g}"


def _signed(value: float, metric: HeadlineMetric) -> str:
    return f"{value:+.3f}" if metric.is_fraction else f"{value:+.3g}"


def _setting_cell(value: object) -> str:
    """Cut the middle out of a long value, as both ends of a path matter."""
    text = setting_text(value)
    half = _MAX_CELL // 2
    return text if len(text) <= _MAX_CELL else f"{text[: half - 3]}...{text[-half:]}"


def _table_html(rows: Sequence[Sequence[str]]) -> str:
    lines = []
    for number, row in enumerate(rows):
        tag = "td" if number else "th"
        lines.append("".join(f'<{tag} style="text-align: left">{escape(cell)}</{tag}>' for cell in row))
    return f"<table><tr>{'</tr><tr>'.join(lines)}</tr></table>" if lines else ""
