"""Scores on labelled data."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Self

from reelwright.data.checks.findings import reading_findings, tell
from reelwright.data.checks.overlap import pack_fingerprints
from reelwright.data.packs.cache import cached_pack
from reelwright.data.packs.reader import Pack
from reelwright.data.sources.dataset import Dataset
from reelwright.data.sources.spelling import with_labels_respelt
from reelwright.engine.leaks import LeakFilter, Scores
from reelwright.engine.selection import Selection, history_for_scoring
from reelwright.io.errors import Problem
from reelwright.io.outputs import OutputFile
from reelwright.media.drawing.notebook import table_html
from reelwright.runtime import distributed
from reelwright.tasks.classify.feeds import outputs_for
from reelwright.tasks.classify.labels import (
    LabelledVideos,
    distinct_rows,
    require_known_classes,
    require_labels,
    require_single_labels,
)
from reelwright.tasks.classify.loss import Judged
from reelwright.tasks.classify.merged_classes import MergedClasses
from reelwright.tasks.classify.pooling import Pooling
from reelwright.tasks.classify.predictions import Prediction
from reelwright.tasks.classify.report import screened_scores
from reelwright.tasks.classify.trained import Trained
from reelwright.tasks.table import write_table


@dataclass(frozen=True)
class Evaluation:
    task: str
    videos: int
    metrics: dict[str, Any]
    trained_on: int
    """How many of the scored videos the model was trained on. It is 0 unless the split is all or train."""
    skipped: tuple[Problem, ...]
    protocol: str
    """How each video was judged."""
    predictions: list[Prediction] = field(repr=False)
    left_out: int = 0
    """How many videos were not scored, as they show footage that the model was trained on."""
    left_out_videos: tuple[Problem, ...] = field(default=(), repr=False)
    official: dict[str, Any] | None = None
    """For a benchmark's own split: its `benchmark`, and the `metrics` of all its `videos`."""
    cautions: tuple[str, ...] = ()
    noun: str = field(default="video", repr=False)

    @classmethod
    def of(
        cls,
        task: str,
        videos: int,
        scores: Scores,
        skipped: Sequence[Problem],
        protocol: str,
        predictions: Sequence[Prediction] = (),
    ) -> Self:
        return cls(
            task=task,
            videos=videos,
            skipped=tuple(skipped),
            protocol=protocol,
            predictions=list(predictions),
            left_out_videos=scores.left_out,
            cautions=tuple(scores.notes),
            **scores.to_record(),
        )

    def _repr_html_(self) -> str:
        counts = {f"{self.noun}s": self.videos, "of them trained on": self.trained_on, "left out": self.left_out}
        figures = {name.replace("_", " "): f"{v:.3f}" for name, v in self.metrics.items() if isinstance(v, float)}
        return table_html({name: f"{count:,}" for name, count in counts.items()} | figures)


def evaluate(
    model: Trained, source: Dataset, split: str | None, skip_bad: bool, target: OutputFile | None
) -> Evaluation:
    model.require_classes()
    reversible = model.setting("reverse") == "classes"
    merged = MergedClasses(model.name, model.classes[: len(model.classes) // (1 + reversible)])
    classes = merged.names
    selection = Selection.of(with_labels_respelt(source, classes), split, history_for_scoring(model.folder, split))
    wanted = selection.data
    require_labels(wanted, model.multi_label)
    require_known_classes(wanted, classes)
    if not model.multi_label:
        require_single_labels(wanted, "this model gives one a video")
    pack = distributed.run_rank0_first(lambda: packed_split(model, selection, skip_bad))
    model.network.to(model.hardware.device)  # each process has its own
    data = LabelledVideos.of(pack, classes, model.multi_label).with_found_groups()
    data, reading = data.with_reversed() if reversible else data, model.reading
    screening = selection.screen(dict(enumerate(pack_fingerprints(data.pack))))
    rows = list(filter(screening.is_run, screening.items))
    draws, function = reading.draws(data.pack, rows), model.network.for_pool(reading.views.pool)
    loader = reading.loader(data.pack, reading.batch_size, model.hardware.workers, backwards_from=data.backwards_from)
    pooling = Pooling.of(reading, data.classes, model.multi_label, model.record.get("settings", {}))
    with closing(loader), model.explaining_failures():
        logits = merged.logits(outputs_for(function, loader, draws, model.hardware, "Scoring"), model.multi_label)
        judged = Judged.of(logits, draws, data, pooling)
    protocol = f"{reading.protocol}, forwards and backwards" if reversible else reading.protocol
    return concluded(judged, data, screening, protocol, target)


def concluded(
    judged: Judged, data: LabelledVideos, screening: LeakFilter[int], protocol: str, target: OutputFile | None
) -> Evaluation:
    multi_label = data.several is not None
    judged, rows, scores = screened_scores(judged, data, screening)
    found = [
        Prediction.of(name, p, data.classes, multi_label)
        for name, p in zip(data.names(rows), judged.probabilities, strict=True)
    ]
    if target and not distributed.rank():
        write_table(target, found, multi_label, data.label_names(rows))
    return Evaluation.of("classify", len(rows), scores, data.pack.skipped, protocol, found)


def packed_split(model: Trained, selection: Selection, skip_bad: bool) -> Pack:
    pack = cached_pack(selection.data, model.reading.pack, skip_bad)
    if selection.run_split:
        wanted = {row: one for row, one in enumerate(pack_fingerprints(pack)) if selection.part_of(one)}
        selection.require_some(wanted)
        pack = pack.select(list(wanted))
    pack = pack.select(distinct_rows(pack, range(len(pack))))
    tell(reading_findings(pack))
    model.tell_untimed(pack.column("timed").count(False))
    return pack
