"""Opens the data of `review`, and finds what there is to label in it."""

import math
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from reelwright.api.resolving import early_config, task_of_model
from reelwright.config.data import DataNeeds
from reelwright.config.review import ReviewConfig
from reelwright.data.checks.findings import print_findings
from reelwright.data.input_files import InputFiles, given_paths
from reelwright.data.labelling.list_file import stored_task
from reelwright.data.labelling.reading import read_listing
from reelwright.data.labelling.rows import Listing
from reelwright.data.opening import open_data
from reelwright.data.sources.annotated.video_source import base_source
from reelwright.data.sources.dataset import Dataset
from reelwright.data.sources.paths import duration_and_fps
from reelwright.data.sources.unused_settings import refuse_unused_settings
from reelwright.io.errors import ReelwrightError, UsageError, refuse_bad_videos
from reelwright.io.limits import MAX_REVIEWED_VIDEOS
from reelwright.io.progress import format_count, info
from reelwright.media.video_source import OriginalSource
from reelwright.runtime.run_folder import RunFolder
from reelwright.runtime.run_record import RunRecord
from reelwright.tasks import get_task, task_of_run
from reelwright.tasks.base import Task

_RECORDING_SECONDS = 20
"""Videos whose median is longer than this are recordings, and not clips."""
_SAMPLED_VIDEOS = 15
_NOUNS = {"classify": "clip", "events": "recording", "segment": "video"}


@dataclass(frozen=True)
class Review:
    task: str
    name: str
    listing: Listing
    config: ReviewConfig
    """Its options describe the videos, and so hold for `out` too."""
    model: str | None
    out: Path

    @property
    def folder(self) -> Path:
        """All that is kept beside the list lies here."""
        return _own_folder(self.out)

    @property
    def run(self) -> Path:
        return self.folder / "run"

    @property
    def masks(self) -> Path:
        return self.folder / "masks"


def _own_folder(out: Path) -> Path:
    return out.with_suffix(".review")


def open_review(data: Path, out: Path, model: str | None, options: Mapping[str, Any]) -> Review:
    """Refuse every mistake that shows without decoding a video."""
    out = Path(os.path.realpath(out.expanduser()))
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise UsageError(f"--out is {out}, and the labels are one list. Give a file that ends in .csv.")
    stated = _stated_task(options.get("task"), model, out)
    given = {name: value for name, value in options.items() if name != "task"}
    config = early_config("review", set(given), stated, lambda task: task.config("review", given))
    if InputFiles(given_paths(data, config)).includes(out):
        raise UsageError(f"{out}: is the input, which is never changed. Give another --out, or its videos as DATA.")
    opened = _open(data, config, stated, out)
    task = stated or _task_for(opened)
    config = task.config("review", given)
    config.refuse_unused()
    refuse_unused_settings(config, [opened])
    refuse_bad_videos(opened.skipped, len(opened), config.skip_bad)
    print_findings(opened.skipped)
    listing = read_listing(opened, task.name, out.parent)
    count = format_count(len(listing.items), _NOUNS[task.name])
    if not 0 < len(listing.items) <= MAX_REVIEWED_VIDEOS:
        limit = f"{MAX_REVIEWED_VIDEOS:,}"
        raise ReelwrightError(f"{opened.name}: has {count}, and the page takes 1 to {limit}. --limit N takes a part.")
    info(f"{opened.name}: {count} to review." + ("" if stated else " --task classify, events or segment chooses."))
    last_run = _own_folder(out) / "run"
    if model is None and RunFolder(last_run).is_finished() and _task_of_model(str(last_run)) is task:
        model = str(last_run)
    return Review(task.name, opened.name, listing, config.for_own_list(), model, out)


def _stated_task(name: str | None, model: str | None, out: Path) -> Task | None:
    claims = {}
    if name:
        claims[f"--task is {name}"] = get_task(name)
    if model:
        task = _task_of_model(model)
        claims[f"--model is for {task.name}"] = task
    with suppress(ReelwrightError):  # reading it in full names the fault
        if out.exists() and (stored := stored_task(out)):
            claims[f"{out} has labels for {stored}"] = get_task(stored)
    if len(set(claims.values())) > 1:
        raise UsageError(f"{', and '.join(claims)}. Give what belongs to one task.")
    for claim, task in claims.items():
        if "review" not in task.configs:
            raise UsageError(f"{claim}, which needs no labels. Give one of {', '.join(_NOUNS)}.")
        return task
    return None


def _task_of_model(model: str) -> Task:
    folder = RunFolder(Path(model).expanduser())
    listed = None if folder.record_file.exists() else task_of_model(model)
    return listed or task_of_run(folder.finished(RunRecord).task, folder.record_file)


def _open(data: Path, config: ReviewConfig, task: Task | None, out: Path) -> Dataset:
    name = task and task.name
    needs = DataNeeds("detected" if name in (None, "segment") else "ignored", events=name == "events", whole_rows=True)
    opened = open_data(data, config.replace(needs=needs))
    if not (own := _own_folder(out)).exists() or not own.is_relative_to(os.path.realpath(data)):
        return opened
    # The folders of saved masks would pass for videos.
    return opened.filter(lambda one: not Path(os.path.realpath(base_source(one.footage).name)).is_relative_to(own))


def _task_for(data: Dataset) -> Task:
    with suppress(ReelwrightError):
        if Path(data.name).suffix.lower() == ".csv" and (stored := stored_task(Path(data.name))):
            return get_task(stored)
    if data.has_masks():
        return get_task("segment")
    if data.interval_lists:
        return get_task("events")
    sample = (base_source(example.footage) for example in data[:: math.ceil(len(data) / _SAMPLED_VIDEOS) or 1])
    seconds = [duration_and_fps(source)[0] for source in sample if isinstance(source, OriginalSource)]
    is_long = not data.classes[1:] and median(seconds or [0]) > _RECORDING_SECONDS
    return get_task("events" if is_long else "classify")
