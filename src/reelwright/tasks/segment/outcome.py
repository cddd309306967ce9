"""What a segmenter's run leaves: its scores, a row for each validated object, and the report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from reelwright.data.checks.findings import by_kind
from reelwright.data.packs.recordings import FrameRange
from reelwright.engine.leaks import LeakFilter
from reelwright.io.errors import Problem
from reelwright.io.files import Target, write_csv, write_text
from reelwright.io.progress import count_text
from reelwright.runtime.run_folder import RunFolder
from reelwright.tasks.classify.report import SELECTED_SCORE, facts_of_fits
from reelwright.tasks.segment.metrics import FIGURES, MODEL, PROTOCOL, REPEATING, VideoScores, metrics_of
from reelwright.tasks.segment.report import Followed, SegmentReport
from reelwright.tasks.segment.scoring import from_tensors, with_few_pictures


def write_objects(target: Target, metrics: Mapping[str, Any]) -> None:
    header = ["path", "object", "first_frame", "frames", *FIGURES, *(f"repeat_first_{name}" for name in FIGURES[:3])]
    rows = (
        [
            *(row[name] for name in ("video", "object", "first_frame", "frames")),
            *(f"{value:.6f}" for value in (*map(row.get, FIGURES), *row["repeat_first"].values())),
        ]
        for row in metrics["per_object"]
    )
    write_csv(target, header, rows)


def write_outcome(
    run: RunFolder,
    record: dict[str, Any],
    each_fold: Sequence[Mapping[str, Tensor]],
    *,
    split: str,
    followed: Sequence[FrameRange],
    screening: LeakFilter[FrameRange],
    cautions: list[str],
    findings: list[Problem],
    facts: dict[str, str],
) -> None:
    """The run counts as finished only at the very end.

    `followed` are the videos that were scored, in their order. The cautions about early stopping and videos
    left out are added here, and so are the facts that all tasks share.
    """
    videos = with_few_pictures(video for fold in each_fold for video in from_tensors(fold))
    scores = {stretch.recording: video for stretch, video in zip(followed, videos, strict=True)}
    if set(followed) != set(screening.items):  # the budget allowed only a part, which is not the official split
        screening = replace(screening, benchmark=None)

    def part(stretches: Sequence[FrameRange]) -> list[VideoScores]:
        return [scores[stretch.recording] for stretch in stretches if stretch.recording in scores]

    result = screening.scores(lambda stretches: metrics_of(part(stretches)))
    metrics = result.metrics
    scored = [video for video in part(screening.counted) if video.scored]
    cautions = [*result.notes, *cautions]
    if record["settings"]["early_stop"] and scored:
        cautions.append(SELECTED_SCORE)
    if record["skipped"]:
        cautions.append(f"Left out as missing, unreadable or damaged: {count_text(len(record['skipped']), 'video')}.")
    cautions = list(dict.fromkeys(cautions))
    record = record | result.to_record() | {"videos": len(scored), "split": split, "cautions": cautions}
    write_objects(run.predictions, metrics)

    folds = len(each_fold)
    protocol = (
        f"Scored on {count_text(metrics['objects'], 'object')} of {count_text(len(scored), 'video')}, {PROTOCOL}. "
        + (f"Each was scored by the one of {folds} folds that did not train on it. " if folds > 1 else "")
        + f"The data was split {split}."
    )
    report = SegmentReport(
        title=run.path.absolute().name,
        scores=metrics,
        worst=sorted((_followed(video) for video in scored if video.pictures), key=lambda video: video.jf),
        records=run.records(),
        protocol=protocol if scored else "No held-out object could be scored, so this run has no score.",
        cautions=cautions,
        facts=facts | facts_of_fits(record),
        skipped=record["skipped"],
        findings=by_kind(problem for problem in findings if problem.severity == "warning"),
    )
    write_text(run.report, report.html())
    run.write(record | {"finished": True})


def _followed(video: VideoScores) -> Followed:
    table = np.column_stack([video.frames, video.values[:, [MODEL, REPEATING], 0]])
    return Followed(video.name, video.jf, video.pictures, {one: table[video.objects == one] for one in video.scored})
