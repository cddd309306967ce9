"""Reads what a comparison needs from a run folder, of any format."""

import csv
import json
from dataclasses import dataclass
from typing import Any, Self

from reelwright.io.errors import ReelwrightError
from reelwright.io.files import PathLike
from reelwright.io.urls import as_path
from reelwright.runtime.run_folder import RunFolder
from reelwright.runtime.run_record import RunRecord
from reelwright.runtime.video_scores import HeadlineMetric, ScoredVideo, read_scores
from reelwright.tasks import task_of_run
from reelwright.tasks.base import Task

_DAMAGE = (OSError, ValueError, KeyError, TypeError, AttributeError, csv.Error)


@dataclass(frozen=True)
class StoredRun:
    name: str
    task: Task
    record: RunRecord
    fields: dict[str, Any]
    """All of run.json, with the task's own fields."""
    metric: HeadlineMetric
    videos: list[ScoredVideo]
    digests: frozenset[str]
    """The digests of the scored videos."""
    has_scores_file: bool

    @classmethod
    def read(cls, run: PathLike) -> Self:
        folder = RunFolder(as_path(run))
        record = folder.finished(RunRecord)
        task = task_of_run(record.task, folder.record_file)
        file = folder.record_file
        try:
            fields = json.loads(file.read_text(encoding="utf-8"))
            metric = task.headline_metric(fields)
            if has_scores_file := folder.scores.exists():
                videos = read_scores(folder)
                digests = [str(video.digest) for video in videos]
            else:
                file = folder.videos
                used = json.loads(file.read_text(encoding="utf-8"))
                digests = used["val"] or used["train"]  # folds score all that the last fit trains on
                file = folder.predictions
                with file.open(newline="", encoding="utf-8") as table:
                    videos = task.scores_from_table(fields, list(csv.DictReader(table)), used["val"])
        except _DAMAGE as error:
            raise ReelwrightError(
                f"{folder.path}: its {file.name} is missing or damaged. Restore the file, or train the run again."
            ) from error
        return cls(str(folder.path), task, record, fields, metric, videos, frozenset(digests), has_scores_file)

    def figure(self, key: str) -> float | None:
        """Return one of the run's own metrics. A dot in the key leads into a nested table."""
        found: Any = self.record.metrics
        for name in key.split("."):
            found = (found or {}).get(name)
        return found
