"""Collects everything that is wrong with a data set, and a summary of what it holds."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from reelwright.data.checks.labels import copy_findings
from reelwright.data.checks.leaks import leak_findings
from reelwright.data.checks.masks import mask_findings, mask_summary
from reelwright.data.checks.shortcuts import shortcut_findings
from reelwright.data.checks.survey import Survey
from reelwright.data.packs.legacy_signatures import is_false_alarm
from reelwright.data.packs.migration import stored_warning
from reelwright.data.packs.reader import Pack
from reelwright.io.errors import Problem
from reelwright.io.progress import format_count, format_counts, warn

_TYPICAL_CLIP_FRAMES = 16
_MAX_LISTED = 6
_MAX_CLASSES = 20


@dataclass(frozen=True, repr=False)
class CheckReport:
    """Describes a data set and lists what is wrong with it, as `reelwright.check` returns it.

    Attributes:
        name: The data's path or name.
        task: The task that the data suits, or None if it has neither labels nor masks.
        videos: The number of videos that the data names, including those that cannot be read.
        classes: The number of videos, or of events, in each class.
        splits: The number of videos in each split.
        summary: Figures for the videos that could be read. `frames` and `seconds` each have a `min`, a `median` and
            a `max`. `sizes` (width x height in pixels), `rates` (frames a second) and `codecs` count the videos with
            each value. Data with masks also has `masks`. Events have `events`, with each class's `count`,
            `total_seconds`, `median_seconds` and `recordings`. Arrays with gaps have `missing`, with the `share`
            of their values. NetCDF and Zarr have `fields`, and `steps` of time.
        problems: Every finding, each with a `path`, a `code`, a `message`, a `remedy` and a `severity`.
        noun: What is counted: a video, a clip of a recording, or a whole recording with events.

    Example:
        ```python
        report = rw.check("my/videos")
        for problem in report.problems:
            print(problem.severity, problem.code, problem.path)
        ```
    """

    name: str
    task: str | None
    videos: int
    classes: dict[str, int]
    splits: dict[str, int]
    summary: dict[str, Any]
    problems: list[Problem]
    noun: str = "video"

    @property
    def ok(self) -> bool:
        """Whether there are no errors. There may be warnings."""
        return all(problem.severity != "error" for problem in self.problems)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def facts(self) -> dict[str, str]:
        facts = {
            f"{self.noun.capitalize()}s": f"{self.videos:,}",
            "Task": self.task or "none, as there are no labels or masks; --task forecast needs none",
            "Classes": format_counts(self.classes, _MAX_CLASSES),
            "Splits": format_counts(self.splits, _MAX_LISTED),
        }
        if masks := self.summary.get("masks"):
            facts["Objects"] = "{objects:,}, at most {most_objects:,} in a video".format(**masks)
            facts["Objects"] += f"; {masks['late_objects']:,} appearing later" if masks["late_objects"] else ""
            facts["Masks"] = "for {annotated_frames:,} of {frames:,} frames".format(**masks)
            facts["Masks"] += f"; 255 is read as {masks['mask_255']}" if masks["mask_255"] else ""
        if missing := self.summary.get("missing"):
            facts["Missing"] = "{share:.3g}% of the values, and {most:.3g}% of {where}".format(
                share=100 * missing["share"], most=100 * missing["largest_share"], where=missing["largest_in"]
            )
        if fields := self.summary.get("fields"):
            facts["Fields"] = ", ".join(fields)
        if "events" in self.summary:
            facts |= _event_facts(self.summary)
        for key in ("frames", "seconds"):
            if spread := self.summary.get(key):
                text = "{min:,g}" if spread["min"] == spread["max"] else "{min:,g} to {max:,g}, usually {median:,g}"
                facts[key.capitalize()] = text.format(**spread)
        for key in ("sizes", "rates", "steps", "codecs"):
            facts[key.capitalize()] = format_counts(self.summary.get(key, {}), _MAX_LISTED)
        return {name: text for name, text in facts.items() if text}

    def verdict(self) -> str:
        errors = sum(problem.severity == "error" for problem in self.problems)
        return f"{format_count(errors, 'error')} and {format_count(len(self.problems) - errors, 'warning')}."

    def text(self, every: bool = False) -> str:
        """Return the report as text, with one line for each kind of finding, or for each finding if `every` is set."""
        kinds = [[problem] for problem in self.problems] if every else group_findings(self.problems)
        facts = [f"{name:<8} {text}" for name, text in self.facts().items()]
        findings = [f"{kind[0].severity.capitalize()} {_summary_line(kind)}" for kind in kinds]
        return "\n".join([*facts, *findings, self.verdict()])

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        from reelwright.media.drawing.notebook import findings_html

        return findings_html(self.name, self.facts(), group_findings(self.problems), self.verdict())


def _event_facts(summary: dict[str, Any]) -> dict[str, str]:
    lines = []
    for label, figures in summary["events"].items():
        lengths = "{total_seconds:,.1f} s in all, usually {median_seconds:,.2f} s".format(**figures)
        found = f"{figures['count']:,} in {format_count(figures['recordings'], 'recording')}"
        lines.append(f"{label}: {found}, {lengths if figures['total_seconds'] else 'all points'}")
    if len(lines) > _MAX_CLASSES:
        lines[_MAX_CLASSES:] = [f"and {len(lines) - _MAX_CLASSES:,} more"]
    time = "{total_seconds:,.1f} s, of which {unreviewed_seconds:,.1f} s are unreviewed".format(**summary)
    return {"Classes": "\n         ".join(lines), "Time": time}


def group_findings(problems: Iterable[Problem]) -> list[list[Problem]]:
    """Group the findings by severity and code, with errors first."""
    kinds = defaultdict(list)
    for problem in problems:
        # Each finding about a whole data set says something else.
        detail = problem.message if problem.code in ("shortcut", "class-absent") else None
        kinds[problem.severity, problem.code, detail].append(problem)
    return sorted(kinds.values(), key=lambda kind: kind[0].severity)


def _summary_line(kind: Sequence[Problem]) -> str:
    """Describe the findings of one kind in one line."""
    count = f"{len(kind):,} files, such as " if len(kind) > 1 else ""
    return f"[{kind[0].code}] {count}{kind[0]}"


def print_findings(problems: Iterable[Problem]) -> None:
    """Print one warning for each kind of finding."""
    for kind in group_findings(problems):
        warn(("left out: " if kind[0].severity == "error" else "") + _summary_line(kind))


def pack_findings(pack: Pack) -> Iterator[Problem]:
    """Yield what packing found: the videos that it left out, and its warnings about the others."""
    yield from pack.skipped
    yield from pack.warnings
    warned = pack.select(pack.rows_with_warnings())
    for row, (source, warnings) in enumerate(zip(warned.column("source"), warned.column("warnings"), strict=True)):
        for warning in warnings:
            if not is_false_alarm(warned, row, warning["code"]):
                yield stored_warning(source, warning)


def video_findings(survey: Survey) -> list[Problem]:
    found = [problem for pack in survey.packs for problem in pack_findings(pack)]
    found += mask_findings(survey) if survey.has_masks else _short_videos(survey)
    found += [*copy_findings(survey), *leak_findings(survey), *shortcut_findings(survey)]
    return list(dict.fromkeys(found))


def _short_videos(survey: Survey) -> Iterator[Problem]:
    counts = survey.array("frames")
    pictures = survey.categorical("track").where("video".__eq__)
    median = float(np.median(counts))
    if len(counts) > 1 and counts.max() == 1 and pictures.all():
        message = f"has only 1 frame, as do all {len(counts):,} videos"
        yield Problem(survey.names[0], "too-short", message, "Nothing, if still pictures are meant.", "warning")
        return
    for row in np.flatnonzero(pictures & (counts < max(2, min(_TYPICAL_CLIP_FRAMES, median / 2)))).tolist():
        message = f"has only {format_count(int(counts[row]), 'frame')}, and the median video has {median:,g}"
        remedy = "Remove it, or its last frame will repeat to fill a clip."
        yield Problem(survey.names[row], "too-short", message, remedy, "warning")


def summarise_videos(survey: Survey) -> dict[str, Any]:
    def spread(values: Any) -> dict[str, float]:
        statistics = {"min": np.min(values), "median": np.median(values), "max": np.max(values)}
        return {name: round(float(value), 2) for name, value in statistics.items()}

    def count_values(values: Iterable[str]) -> dict[str, int]:
        return dict(Counter(values).most_common())

    frames, rates, timed = (survey.array(name) for name in ("frames", "fps", "timed"))
    sizes = zip(survey.column("track"), survey.column("source_width"), survey.column("source_height"), strict=True)
    timings = zip(rates, timed, survey.column("source_variable_rate"), strict=True)
    return {
        "frames": spread(frames),
        "seconds": spread((frames / rates)[timed]) if timed.any() else None,
        "sizes": count_values(f"{w}x{h}" if track == "video" else f"{w} features" for track, w, h in sizes),
        "rates": count_values(
            "variable" if varies else f"{fps:.4g}" if known else "none" for fps, known, varies in timings
        ),
        "codecs": count_values(survey.column("source_codec")),
    } | ({"masks": mask_summary(survey)} if survey.has_masks else {})
