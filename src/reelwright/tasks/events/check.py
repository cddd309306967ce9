"""Checks recordings and the events that were labelled in them."""

from collections import Counter

from reelwright.config.data import DataConfig
from reelwright.data.annotations.findings import annotated_findings, summarise_events, survey_annotated
from reelwright.data.annotations.gathering import count_recordings
from reelwright.data.annotations.opening import open_annotated
from reelwright.data.checks.findings import CheckReport, summarise_videos
from reelwright.data.sources.dataset import Dataset
from reelwright.io.errors import BadVideosError, Problem


def check(source: Dataset, val_source: Dataset | None, config: DataConfig, ray: str | None) -> CheckReport:
    named = count_recordings(source) + (0 if val_source is None else count_recordings(val_source))
    try:
        data = open_annotated(source, True, ray)
        val = None if val_source is None else open_annotated(val_source, True, ray, explain=False)
    except BadVideosError as error:
        return CheckReport(source.name, "events", named, {}, {}, {}, error.problems, "recording")
    held = val.items if val else ()
    items = [*data.items, *held]
    survey = survey_annotated(data, val)
    problems = annotated_findings(data, val, survey)
    events = summarise_events(items)
    if not events:
        remedy = "Give a list of path,start,end,label, or an annotation tool's export."
        problems.append(Problem(source.name, "no-label", "has no events", remedy))
    summary = (summarise_videos(survey) if survey else {}) | {
        "events": events,
        "total_seconds": round(sum(item.seconds for item in items), 3),
        "unreviewed_seconds": round(sum(end - start for item in items for start, end in item.unreviewed), 3),
    }
    classes = {label: int(figures["count"]) for label, figures in events.items()}
    splits = Counter([*filter(None, (item.recording.split for item in data.items)), *["val"] * len(held)])
    return CheckReport(source.name, "events", named, classes, dict(splits), summary, problems, "recording")
