"""Scores on labelled data."""

from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reelwright.checks.findings import reading_findings, tell
from reelwright.checks.splits import Rows
from reelwright.core.errors import Problem, ReelwrightError, UsageError
from reelwright.core.outputs import OutputFile
from reelwright.core.progress import say, warn
from reelwright.packs.cache import cached_pack
from reelwright.packs.reader import Pack
from reelwright.serving.table import write_table
from reelwright.serving.trained import Trained
from reelwright.sources.dataset import SPLIT_NAMES, Dataset
from reelwright.tasks.classify import Judged
from reelwright.tasks.labelled import (
    Labelled,
    distinct_rows,
    require_known_classes,
    require_labels,
    require_single_labels,
)
from reelwright.tasks.predictions import Prediction
from reelwright.tasks.scores import scores_of
from reelwright.training import team
from reelwright.training.feeds import outputs_for
from reelwright.training.partition import rows_of
from reelwright.views.notebook import table_html


@dataclass(frozen=True)
class Evaluation:
    task: str
    videos: int
    metrics: dict[str, Any]
    trained_on: int
    """How many of the videos the model was trained on. With any, the scores flatter."""
    skipped: tuple[Problem, ...]
    protocol: str
    """How each video was judged."""
    predictions: list[Prediction] = field(repr=False)

    def _repr_html_(self) -> str:
        figures = {name.replace("_", " "): f"{v:.3f}" for name, v in self.metrics.items() if isinstance(v, float)}
        return table_html({"videos": f"{self.videos:,}", "of them trained on": f"{self.trained_on:,}", **figures})


def evaluate(
    model: Trained, source: Dataset, split: str | None, skip_bad: bool, target: OutputFile | None
) -> Evaluation:
    model.require_classes()
    reversible = model.setting("reverse") == "classes"
    classes, (wanted, split) = model.classes[: len(model.classes) // (1 + reversible)], named_split(source, split)
    require_labels(wanted, model.multi_label)
    require_known_classes(wanted, classes)
    if not model.multi_label:
        require_single_labels(wanted, "this model gives one a video")
    pack = team.after_first(lambda: packed_split(model, wanted, split, skip_bad))
    model.network.to(model.hardware.device)  # each process has its own
    data = Labelled.of(pack, classes, model.multi_label)
    data, reading = data.with_reversed() if reversible else data, model.reading
    rows, trained_on = np.arange(len(data.pack)), count_trained_on(model, pack)
    draws, function = reading.draws(data.pack, rows.tolist()), model.network.for_pool(reading.views.pool)
    loader = reading.loader(data.pack, reading.batch_size, model.hardware.workers, backwards_from=data.backwards_from)
    with closing(loader), model.explaining_failures():
        judged = Judged.of(
            outputs_for(function, loader, draws, model.hardware, "Scoring"), draws, data, reading.views.pool
        )
    return concluded(judged, data, rows, trained_on, reading.protocol + ", forwards and backwards" * reversible, target)


def concluded(
    judged: Judged, data: Labelled, rows: Rows, trained_on: int, protocol: str, target: OutputFile | None
) -> Evaluation:
    multi_label = data.several is not None
    found = [
        Prediction.of(name, p, data.classes, multi_label)
        for name, p in zip(data.names(rows), judged.probabilities, strict=True)
    ]
    if target and not team.rank():
        write_table(target, found, multi_label, data.label_names(rows))
    return Evaluation(
        "classify", len(rows), scores_of(judged, data, rows), trained_on, data.pack.skipped, protocol, found
    )


def split_name(split: str | None) -> str | None:
    if split not in (None, "all", *SPLIT_NAMES):
        raise UsageError(f"--split is {split!r}. Give train, val, test or all.")
    return SPLIT_NAMES.get(split or "", split)


def named_split(source: Dataset, split: str | None) -> tuple[Dataset, str | None]:
    """That split of data that names its splits. Other data comes back whole, with the split that is yet to take."""
    if not (named := set(source.column("split")) - {None}):
        return source, None if split == "all" else split
    if split == "val" and "val" not in named and "train" in named:  # the run held some of these out
        return source.select(rows_of(source, None, "train")), split
    if split is None:
        split = next((name for name in ("test", "val") if name in named), "all")
        say(f"Scoring {'all the videos' if split == 'all' else f'the {split} split'}. --split chooses another.")
    return source if split == "all" else source.select(_some(rows_of(source, split), source, split)), None


def packed_split(model: Trained, data: Dataset, split: str | None, skip_bad: bool) -> Pack:
    """`split` is one of the run's own."""
    pack = cached_pack(data, model.reading.pack, skip_bad)
    if split:
        pack = pack.select(_some(rows_among(pack, model.videos_used().get(split, [])), pack, split))
    pack = pack.select(distinct_rows(pack, range(len(pack))))
    scored = set(pack.column("source"))
    leaks = [Problem(**found) for found in model.record.get("findings", ()) if found["code"] == "leak"]
    tell([*reading_findings(pack), *(leak for leak in leaks if leak.path in scored)])
    model.tell_untimed(pack.column("timed").count(False))
    return pack


def count_trained_on(model: Trained, pack: Pack, what: str = "the score flatters") -> int:
    used = model.videos_used()
    if trained_on := len(rows_among(pack, used["train"])):
        advice = "--split val takes those that it held out." if rows_among(pack, used["val"]) else ""
        warn(f"the model was trained on {trained_on:,} of these {len(pack):,} videos, so {what}. {advice}")
    return trained_on


def _some(rows: list[int], data: Dataset, split: str | None) -> list[int]:
    if not rows:
        raise ReelwrightError(f"{data.name}: has no videos in the {split} split. Give another --split, or all.")
    return rows


def rows_among(pack: Pack, digests: list[str]) -> list[int]:
    known = set(digests)
    return [row for row, digest in enumerate(pack.column("source_digest")) if digest in known]
