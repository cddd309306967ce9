"""Opens, checks and packs data. Nothing here needs torch."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from reelwright.api.resolving import configure, task_for
from reelwright.config.types import SizeLike
from reelwright.data.checks.findings import CheckReport, pack_findings, print_findings
from reelwright.data.opening import Data, each_source, open_data, open_validation, with_labels
from reelwright.data.packs.reader import Pack, is_pack
from reelwright.data.packs.remote import write_remote_pack
from reelwright.data.packs.verify import index_findings, shard_findings
from reelwright.data.packs.writer import write_pack
from reelwright.data.sources.dataset import Dataset
from reelwright.data.sources.unused_settings import refuse_unused_settings
from reelwright.io.errors import BadVideosError, Problem, VideoError, problems_in
from reelwright.io.files import PathLike
from reelwright.io.ray_cluster import require_ray
from reelwright.io.urls import as_path, storage_url
from reelwright.keywords import CheckKeywords, DataKeywords


def open_dataset(data: Data, **options: Unpack[DataKeywords]) -> Dataset:
    """Open any data as a sequence of examples. No video is decoded yet.

    A damaged record raises an error, unless `skip_bad` is given; then `.skipped` lists it.

    Args:
        data: A path, several paths, arrays, a DataFrame or a generator.
        **options: The flags that describe data, such as `root`, `shape` and `limit`.

    Example:
        ```python
        data = rw.open_dataset("labels.csv")
        data[0].video.frames([0, 5]).shape  # (2, H, W, 3)
        ```
    """
    given = dict(options)
    data = with_labels(data, given)
    _, config = configure("pack", given, data)
    opened = open_data(data, config, lazy=True)
    refuse_unused_settings(config, [opened])
    if opened.skipped and opened is not data and not isinstance(opened, Pack):
        if not config.skip_bad:
            advice = "Mend them, or give skip_bad=True to go on without them."
            raise BadVideosError(opened.skipped, len(opened) + len(opened.skipped), advice)
        print_findings(opened.skipped)
    return opened


def pack(
    data: Data,
    out: PathLike,
    *,
    size: SizeLike | None = None,
    lossless: bool = False,
    overwrite: bool = False,
    ray: str | None = None,
    **options: Unpack[DataKeywords],
) -> Pack:
    """Pack data into a folder, for fast random clips. Videos that the folder holds already are not packed again.

    Args:
        data: Any data that `open_dataset` takes.
        out: The pack's folder, or its URL on object storage.
        size: The model's input in pixels, if it is over 224, or with masks over 480.
        lossless: Keep the scaled RGB pixels exactly.
        overwrite: Let the pack drop videos that the data does not give.
        ray: The address of a Ray cluster that does the encoding.
        **options: The flags that describe data.

    Returns:
        The pack: a `Dataset` of the same examples in the same order, which any function takes as data.

    Example:
        ```python
        pack = rw.pack("labels.csv", "packs/tricks")
        clips = rw.ClipDataset(pack, frames=16)
        ```
    """
    given = dict(options)
    data = with_labels(data, given)
    stated, config = configure("pack", given, data)
    source = open_data(data, config)
    refuse_unused_settings(config, [source])
    wanted = task_for(source, stated, given).pack_settings(source, size, lossless)
    if isinstance(source, Pack) and size is None and not wanted.lossless:
        wanted = source.settings
    how: dict[str, Any] = {"skip_bad": config.skip_bad, "overwrite": overwrite, "ray": ray}
    if url := storage_url(out):
        packed = write_remote_pack(source, url, wanted, **how)
    else:
        packed = write_pack(source, as_path(out), wanted, **how)
    print_findings(pack_findings(packed))
    return packed


def check(
    data: Data, *, val: Data | None = None, ray: str | None = None, **options: Unpack[CheckKeywords]
) -> CheckReport:
    """Read every video, and report what the data holds and what is wrong with it. Faults are listed, not raised.

    Videos are packed into the cache on the way, for training.

    Args:
        data: Any data that `open_dataset` takes.
        val: Validation data, to be searched for leaks.
        ray: The address of a Ray cluster that packs the videos, and verifies a pack's shards.
        **options: The flags of `reelwright check`.

    Example:
        ```python
        report = rw.check("labels.csv")
        report.ok, report.problems
        ```
    """
    if ray is not None:
        require_ray(ray)
    given = dict(options)
    data = with_labels(data, given)
    stated, config = configure("check", given, data)
    try:
        packs = [*_packs_among(data), *_packs_among(val)]
        # Nothing more can be said from an index that is damaged.
        if broken := [problem for one in packs for problem in index_findings(one)]:
            return _unreadable(packs[0].name, sum(map(len, packs)), broken)
        source = open_data(data, config)
    except (BadVideosError, VideoError) as error:
        return _unreadable(str(data) if isinstance(data, str | Path) else "<data>", 0, problems_in(error))
    task = task_for(source, stated, given)
    config = task.config("check", given)
    held = None if val is None else open_validation(val, config, source)
    parts = [source] if held is None else [source, held]
    refuse_unused_settings(config, parts)
    damage = _verify_shards(parts, [data, val], ray)
    try:
        report = task.check(source, held, config, ray)
    except VideoError:
        if not damage:
            raise
        report = _unreadable(source.name, sum(map(len, parts)), [])
    named = {problem.path for problem in damage}
    others = [problem for problem in report.problems if problem.code != "damaged" or problem.path not in named]
    noun = source.noun if report.noun == "video" else report.noun
    return replace(report, noun=noun, problems=sorted([*others, *damage], key=lambda problem: problem.severity))


def _unreadable(name: str, videos: int, problems: list[Problem]) -> CheckReport:
    return CheckReport(name, None, videos, {}, {}, {}, problems)


def _verify_shards(opened: list[Dataset], given: list[Data | None], ray: str | None) -> list[Problem]:
    """Return the damage in the packs among the data. Of a pack that is given alone, only the chosen videos count."""
    packs = [
        one
        for part, data in zip(opened, given, strict=False)
        for one in ([part] if isinstance(part, Pack) else _packs_among(data))
    ]
    return list(dict.fromkeys(problem for one in packs for problem in shard_findings(one, ray)))


def _packs_among(data: Data | None) -> list[Pack]:
    parts = each_source(data)
    opened = (Pack(as_path(p)) if isinstance(p, str | os.PathLike) and is_pack(as_path(p)) else p for p in parts)
    return [part for part in opened if isinstance(part, Pack)]
