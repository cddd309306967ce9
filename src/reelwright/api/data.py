"""Opening, checking and packing data. Nothing here needs torch."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from reelwright.config.clip_settings import WindowSettings
from reelwright.config.settings import DataSettings, PackSettings, Size, Task
from reelwright.data.checks.findings import CheckReport, reading_findings, summary_of, tell, video_findings
from reelwright.data.checks.labels import label_findings
from reelwright.data.checks.survey import Survey
from reelwright.data.packs.cache import (
    Data,
    cached_pack,
    holds_masks,
    is_several_sources,
    open_data,
    open_validation,
    require_masks,
    with_labels,
)
from reelwright.data.packs.reader import Pack, is_pack
from reelwright.data.packs.recordings import InArray, read_in_place
from reelwright.data.packs.remote import write_remote_pack
from reelwright.data.packs.verify import index_findings, shard_findings
from reelwright.data.packs.writer import write_pack
from reelwright.data.sources.data_flags import require_applicable
from reelwright.data.sources.dataset import Dataset, class_counts
from reelwright.data.sources.mnist import MOVING, built_in
from reelwright.io.errors import BadVideosError, UsageError, VideoError, problems_in
from reelwright.io.files import PathLike
from reelwright.io.ray_cluster import require_ray
from reelwright.io.urls import as_path, url_of

Tasked = TypeVar("Tasked", bound=WindowSettings)


def with_stated_task(settings: Tasked, data: Data, model_task: Task | None = None) -> Tasked:
    """Before the data is opened. The task stays None where it depends on whether the data has masks."""
    first = data[0] if is_several_sources(data) else data
    forecasts = settings.implies_forecast or built_in(first) == MOVING
    task = settings.task or model_task or ("forecast" if forecasts else None)
    if task is not None:
        settings.require_task(task)
    return replace(settings, task=task)


def with_task_of(settings: Tasked, source: Dataset) -> Tasked:
    """Once the data is open, masks imply segment. Settings of other tasks are refused."""
    task: Task = settings.task or ("segment" if holds_masks(source) else "classify")
    if task == "segment":
        require_masks(source)
    settings.require_task(task)
    return replace(settings, task=task)


def open_dataset(data: Data, **options: Any) -> Dataset:
    """Open any data: a path, several paths, arrays, a DataFrame or a generator. No video is decoded yet.

    The options are the flags that describe data, such as `root`, `shape` and `limit`. A damaged record raises an
    error, unless `skip_bad` is given; then `.skipped` lists it.
    """
    data = with_labels(data, options)
    opened = open_data(data, settings := DataSettings.of(options), lazy=True)
    require_applicable(settings, [opened])
    if opened.skipped and opened is not data and not isinstance(opened, Pack):
        if not settings.skip_bad:
            advice = "Mend them, or give skip_bad=True to go on without them."
            raise BadVideosError(opened.skipped, len(opened) + len(opened.skipped), advice)
        tell(opened.skipped)
    return opened


def pack(
    data: Data,
    out: PathLike,
    *,
    size: Size | None = None,
    lossless: bool = False,
    overwrite: bool = False,
    ray: str | None = None,
    **options: Any,
) -> Pack:
    """Pack data, in its order, into the folder `out`. What that holds already is not packed again.

    `size` is the model's input, if it is over 224, or with masks over 480. `lossless` keeps the scaled RGB pixels
    exactly. `overwrite` lets the pack drop videos that the data does not give. `ray` is the address of a Ray
    cluster that does the encoding. The options are those of `open_dataset`.
    """
    data = with_labels(data, options)
    source = open_data(data, settings := DataSettings.of(options))
    require_applicable(settings, [source])
    lossless = lossless or settings.task == "forecast"
    if (
        settings.task == "forecast"
        and not isinstance(source, Pack)
        and isinstance(read_in_place(source[0], None), InArray)
    ):
        raise UsageError(f"{source.name}: a forecaster reads arrays where they lie, and exactly. Train on it as it is.")
    wanted = PackSettings.for_size(size, lossless=lossless)
    if settings.task == "segment":
        require_masks(source)
    if settings.reads_masks and holds_masks(source):
        wanted = replace(PackSettings.for_masks(size), lossless=lossless)
    if isinstance(source, Pack) and size is None and not lossless:
        wanted = source.settings
    how: dict[str, Any] = {"skip_bad": settings.skip_bad, "overwrite": overwrite, "ray": ray}
    if url := url_of(out):
        packed = write_remote_pack(source, url, wanted, leaves_disk=True, **how)
    else:
        packed = write_pack(source, as_path(out), wanted, **how)
    tell(reading_findings(packed))
    return packed


def check(data: Data, *, val: Data | None = None, ray: str | None = None, **options: Any) -> CheckReport:
    """Read every video, and report what the data holds and what is wrong with it. Faults are listed, not raised.

    `val` is validation data, to be searched for leaks. The options are those of `open_dataset`, and with
    `task="forecast"` also `context` and `horizon`. Videos are packed into the cache on the way, for training, and
    `ray` is the address of a Ray cluster that does that, and verifies a pack's shards.
    """
    if ray is not None:
        require_ray(ray)
    data = with_labels(data, options)
    settings = with_stated_task(WindowSettings.of(options), data)
    name = str(data) if isinstance(data, str | Path) else "<data>"
    try:
        given = [*_packs_among(data), *_packs_among(val)]
        # Nothing more can be said from an index that is damaged.
        if broken := [problem for one in given for problem in index_findings(one)]:
            return CheckReport(given[0].name, None, sum(map(len, given)), {}, {}, {}, broken)
        source = open_data(data, settings)
    except (BadVideosError, VideoError) as error:
        return CheckReport(name, None, 0, {}, {}, {}, problems_in(error))
    settings = with_task_of(settings, source)
    held = None if val is None else open_validation(val, settings, source)
    # Of a pack that is given alone, only the chosen videos are verified.
    parts = [part for part in (source, held) if part is not None]
    require_applicable(settings, parts)
    verified = [
        one
        for part, told in zip(parts, (data, val), strict=False)
        for one in ([part] if isinstance(part, Pack) else _packs_among(told))
    ]
    damage = list(dict.fromkeys(problem for one in verified for problem in shard_findings(one, ray)))
    try:
        report = _report(source, held, settings, ray)
    except VideoError:
        if not damage:
            raise
        report = CheckReport(source.name, None, sum(map(len, parts)), {}, {}, {}, [])
    named = {problem.path for problem in damage}
    others = [problem for problem in report.problems if problem.code != "damaged" or problem.path not in named]
    return replace(report, noun=source.noun, problems=sorted([*others, *damage], key=lambda problem: problem.severity))


def _packs_among(data: Data | None) -> list[Pack]:
    parts: list[Any] = list(data) if data is not None and is_several_sources(data) else [data]
    opened = (Pack(as_path(p)) if isinstance(p, str | os.PathLike) and is_pack(as_path(p)) else p for p in parts)
    return [part for part in opened if isinstance(part, Pack)]


def _report(source: Dataset, held: Dataset | None, settings: WindowSettings, ray: str | None) -> CheckReport:
    if settings.task == "forecast":
        from reelwright.tasks.forecast.check import check_for_forecast

        return check_for_forecast(source, held, settings, ray)
    segments = settings.task == "segment"
    wanted = PackSettings.for_masks() if segments else PackSettings()
    problems, packs = [] if segments else list(label_findings(source, held)), []
    for part in (source, held):
        try:
            packs.append(None if part is None else cached_pack(part, wanted, skip_bad=True, ray=ray))
        except BadVideosError as error:
            packs.append(None)
            problems += error.problems
    summary = {}
    if packs[0] is not None:
        survey = Survey(packs[0], packs[1])
        problems, summary = video_findings(survey) + problems, summary_of(survey)
    elif packs[1] is not None:
        problems += reading_findings(packs[1])
    parts = [part for part in (source, held) if part is not None]
    classes = class_counts([labels for part in parts for labels in part.column("labels")])
    splits = Counter([*filter(None, source.column("split")), *["val"] * len(held or ())])
    task = "segment" if segments else "classify" if classes else None
    return CheckReport(source.name, task, sum(map(len, parts)), classes, dict(splits), summary, problems)
