"""Scores a segmenter on annotated videos, which are read where they lie."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from reelwright.checks.findings import tell
from reelwright.core.errors import BadVideosError, Problem, ReelwrightError
from reelwright.core.outputs import OutputFile
from reelwright.core.progress import Bar, count_text, say, warn
from reelwright.media.footage import Footage
from reelwright.packs.cache import tell_differences
from reelwright.packs.reader import Pack
from reelwright.serving.evaluating import Evaluation, named_split
from reelwright.serving.predicting import noting_faults
from reelwright.serving.segmenting.opening import Whole
from reelwright.serving.segmenting.trained import TrainedSegmenter
from reelwright.sources.dataset import Dataset
from reelwright.tasks.following import frames_at_size, masks_of, score_frames
from reelwright.tasks.mask_scores import PROTOCOL, VideoScores, metrics_of, objects_in
from reelwright.training import team
from reelwright.training.segmenting.outcome import write_objects
from reelwright.views.segment_report import unscored_text

_MOST_NAMED = 5


@dataclass(frozen=True)
class _Job:
    name: str
    footage: Footage
    frames: range
    """The annotated ones among these are scored."""
    annotated: int
    digest: str | None


def evaluate(
    model: TrainedSegmenter, source: Dataset, split: str | None, steps: int, skip_bad: bool, target: OutputFile | None
) -> Evaluation:
    (wanted, split), used, problems = named_split(source, split), model.videos_used(), [*source.skipped]
    if isinstance(wanted, Pack):
        tell_differences(wanted, model.framing)
    jobs = list(_checked(model, annotated_part(wanted), used, split, problems))
    require_sound(problems, len(jobs), skip_bad)
    if not jobs:
        raise ReelwrightError(
            f"{source.name}: has no {split} split, and the run used none of it as one. Leave out --split."
        )
    trained, (_, trained_until) = set(used["train"]), used.get("frames", {}).get("train", (0, float("inf")))
    if trained_on := sum(job.digest in trained and job.frames.start < trained_until for job in jobs):
        which = f"{trained_on:,} of these {len(jobs):,} videos" if len(jobs) > 1 else "this video"
        advice = "--split val scores what it did not see." if {job.digest for job in jobs} & {*used["val"]} else ""
        warn(f"the model was trained on {which}, so the score flatters. {advice}")
    model.network.to(model.hardware.device)  # each process has its own
    with Bar("Scoring", sum(job.annotated for job in team.dealt(jobs))) as bar:
        scores = team.collected([_scored(model, job, steps, bar) for job in team.dealt(jobs)])
    adapting = f", after {count_text(steps, 'step')} on its first mask" if steps else ""
    return concluded(source.name, scores, trained_on, problems, adapting, target)


def annotated_part(data: Dataset) -> Dataset:
    """Beside annotated videos, one with no masks is no fault."""
    bare = [example.id for example in data if not example.footage.has_masks]
    if len(bare) in (0, len(data)):
        return data
    warn(f"{count_text(len(bare), 'video')} with no masks will not be scored, such as {bare[0]}.")
    return data.filter(lambda example: example.footage.has_masks)


def _checked(
    model: TrainedSegmenter, data: Dataset, used: dict[str, Any], split: str | None, problems: list[Problem]
) -> Iterator[_Job]:
    """Opens every video, so that a bad one is named before the model spends time on any. `split` is the run's own."""
    notes, digests = [*data.warnings], set(used.get(split or "", ()))
    with Bar("Checking", len(data)) as bar:
        for example in {example.footage.name: example for example in data}.values():
            whole = Whole.of(example.footage, model.framing)
            with noting_faults(example.footage.name, problems), (footage := whole.seen()).open() as video:
                digest = whole.digest() if used["train"] or used["val"] else None
                if not split or digest in digests:
                    masks = masks_of(footage, video)
                    notes += [*video.warnings, *masks.warnings]
                    frames = range(*used.get("frames", {}).get(split, [len(video)]))
                    yield _Job(example.id, footage, frames, sum(frame in frames for frame in masks.frames), digest)
            bar.advance()
    tell(notes)


def _scored(model: TrainedSegmenter, job: _Job, steps: int, bar: Bar) -> VideoScores:
    with job.footage.open() as video:
        masks, frames = masks_of(job.footage, video), job.frames
        with_objects = (frame for frame in masks.frames if frame in frames and objects_in(masks.read(frame)))
        if steps and (first := next(with_objects, None)) is not None:
            (frame,) = frames_at_size(video, range(first, first + 1), masks.size)
            model = model.adapted_to(frame, masks.read(first), steps)
        with model.explaining_failures():
            scores = score_frames(
                model.network, job.name, video, masks, model.hardware.autocast, frames.start, frames.stop, bar.advance
            )
    return replace(scores, pictures={})


def require_sound(problems: Sequence[Problem], sound: int, skip_bad: bool) -> None:
    if problems and not sound:
        raise BadVideosError.for_all(problems)
    if problems and not skip_bad:
        raise BadVideosError(problems, sound + len(problems), "Mend or remove them, or give --skip-bad.")
    tell(problems)


def concluded(
    name: str,
    scores: Sequence[VideoScores],
    trained_on: int,
    skipped: Sequence[Problem],
    how: str,
    target: OutputFile | None,
) -> Evaluation:
    metrics = metrics_of(scores)
    if not metrics["objects"]:
        reasons = "".join(f"\n  {unscored_text(entry)}" for entry in metrics["unscored"][:_MOST_NAMED])
        raise ReelwrightError(
            f"{name}: has nothing to score:{reasons}\nAn object needs masks in three frames. For data with only first "
            "masks, `predict` writes the others. --split chooses other videos."
        )
    if target and not team.rank():
        write_objects(target, metrics)
        say(f"Wrote {count_text(metrics['objects'], 'row')} to {target}.")
    videos = sum(bool(video.scored) for video in scores)
    return Evaluation("segment", videos, metrics, trained_on, tuple(skipped), PROTOCOL + how, [])
