"""Checks a task's videos, and refuses the bad ones."""

from collections import Counter
from collections.abc import Iterable

from reelwright.config.data import PackSettings
from reelwright.data.checks.findings import CheckReport, pack_findings, summarise_videos, video_findings
from reelwright.data.checks.survey import Survey
from reelwright.data.packs.cache import cached_pack
from reelwright.data.sources.dataset import Dataset, class_counts
from reelwright.io.errors import BadVideosError, Problem


def check_packed(
    task: str,
    data: Dataset,
    val: Dataset | None,
    settings: PackSettings,
    ray: str | None,
    task_findings: Iterable[Problem] = (),
) -> CheckReport:
    """Pack the data into the cache, and report its faults before the task's own findings."""
    problems = list(task_findings)
    packs = []
    for part in (data, val):
        try:
            packs.append(None if part is None else cached_pack(part, settings, skip_bad=True, ray=ray))
        except BadVideosError as error:
            packs.append(None)
            problems += error.problems
    summary = {}
    if packs[0] is not None:
        survey = Survey(packs[0], packs[1])
        problems = video_findings(survey) + problems
        summary = summarise_videos(survey)
    elif packs[1] is not None:
        problems += pack_findings(packs[1])
    labels = [*data.column("labels"), *(val.column("labels") if val else ())]
    return CheckReport(data.name, task, len(labels), class_counts(labels), count_splits(data, val), summary, problems)


def count_splits(data: Dataset, val: Dataset | None) -> dict[str, int]:
    return dict(Counter([*filter(None, data.column("split")), *["val"] * len(val or ())]))
