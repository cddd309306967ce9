"""Scores a segmenter on annotated videos, which are read where they lie."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from reelwright.data.checks.findings import tell
from reelwright.data.packs.cache import tell_differences
from reelwright.data.packs.reader import Pack
from reelwright.data.sources.dataset import Dataset
from reelwright.engine.leaks import Item, LeakFilter
from reelwright.engine.selection import Selection, history_for_scoring
from reelwright.io.errors import BadVideosError, Problem, ReelwrightError
from reelwright.io.outputs import OutputFile
from reelwright.io.progress import ProgressBar, count_text, say, warn
from reelwright.media.fingerprint import Fingerprint
from reelwright.media.video_source import VideoSource
from reelwright.runtime import distributed
from reelwright.tasks.classify.evaluating import Evaluation
from reelwright.tasks.classify.predicting import noting_faults
from reelwright.tasks.segment.metrics import PROTOCOL, VideoScores, metrics_of, objects_in
from reelwright.tasks.segment.opening import Whole
from reelwright.tasks.segment.outcome import write_objects
from reelwright.tasks.segment.report import unscored_text
from reelwright.tasks.segment.scoring import frames_at_size, masks_of, score_frames
from reelwright.tasks.segment.trained import TrainedSegmenter

_MOST_NAMED = 5


@dataclass(frozen=True, eq=False)
class _Job:
    name: str
    video_source: VideoSource
    frames: range
    """The annotated ones among these are scored."""
    annotated: int


def evaluate(
    model: TrainedSegmenter, source: Dataset, split: str | None, steps: int, skip_bad: bool, target: OutputFile | None
) -> Evaluation:
    selection = Selection.of(source, split, history_for_scoring(model.folder, split))
    problems = [*source.skipped]
    if isinstance(selection.data, Pack):
        tell_differences(selection.data, model.framing)
    wanted = dict(_checked(model, selection, problems))
    require_sound(problems, len(wanted), skip_bad)
    screening = selection.screen(wanted)
    jobs = list(filter(screening.is_run, wanted))
    model.network.to(model.hardware.device)  # each process has its own
    with ProgressBar("Scoring", sum(job.annotated for job in distributed.shard(jobs))) as bar:
        scores = distributed.gather_shards([_scored(model, job, steps, bar) for job in distributed.shard(jobs)])
    adapting = f", after {count_text(steps, 'step')} on its first mask" if steps else ""
    return concluded(source.name, dict(zip(jobs, scores, strict=True)), screening, problems, adapting, target)


def annotated_part(data: Dataset) -> Dataset:
    """Beside annotated videos, one with no masks is no fault."""
    bare = [example.id for example in data if not example.video_source.has_masks]
    if len(bare) in (0, len(data)):
        return data
    warn(f"{count_text(len(bare), 'video')} with no masks will not be scored, such as {bare[0]}.")
    return data.filter(lambda example: example.video_source.has_masks)


def _checked(
    model: TrainedSegmenter, selection: Selection, problems: list[Problem]
) -> Iterator[tuple[_Job, Fingerprint]]:
    """Opens every video, so that a bad one is named before the model spends time on any."""
    data = annotated_part(selection.data)
    notes = [*data.warnings]
    with ProgressBar("Checking", len(data)) as bar:
        for name, example in {example.video_source.name: example for example in data}.items():
            whole = Whole.of(example.video_source, model.framing)
            with noting_faults(name, problems), (video_source := whole.seen()).open() as video:
                if selection.history.trained:
                    fingerprint = whole.fingerprint(video, example.group, model.framing)
                else:  # there is nothing to recognise it by, so it need not be read
                    fingerprint = Fingerprint.of(name, "", len(video))
                if part := selection.part_of(fingerprint):
                    masks = masks_of(video_source, video)
                    notes += [*video.warnings, *masks.warnings]
                    frames = range(part.first, part.stop)
                    yield _Job(example.id, video_source, frames, sum(frame in frames for frame in masks.frames)), part
            bar.advance()
    tell(notes)


def _scored(model: TrainedSegmenter, job: _Job, steps: int, bar: ProgressBar) -> VideoScores:
    with job.video_source.open() as video:
        masks, frames = masks_of(job.video_source, video), job.frames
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
    scores: Mapping[Item, VideoScores],
    screening: LeakFilter[Item],
    skipped: Sequence[Problem],
    how: str,
    target: OutputFile | None,
) -> Evaluation:
    result = screening.scores(lambda items: metrics_of([scores[item] for item in items]))
    metrics = result.metrics
    if not metrics["objects"]:
        reasons = "".join(f"\n  {unscored_text(entry)}" for entry in metrics["unscored"][:_MOST_NAMED])
        raise ReelwrightError(
            f"{name}: has nothing to score:{reasons}\nAn object needs masks in three frames. For data with only first "
            "masks, `predict` writes the others. --split chooses other videos."
        )
    if target and not distributed.rank():
        write_objects(target, metrics)
        say(f"Wrote {count_text(metrics['objects'], 'row')} to {target}.")
    videos = sum(bool(scores[item].scored) for item in screening.counted)
    return Evaluation.of("segment", videos, result, skipped, PROTOCOL + how)
