"""Scores a segmenter on annotated videos, which are read where they lie."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from reelwright.checks.findings import tell
from reelwright.core.errors import BadVideosError, Problem, ReelwrightError
from reelwright.core.outputs import OutputFile
from reelwright.core.progress import Bar, count_text, say, warn
from reelwright.media.footage import Footage
from reelwright.media.footprint import Footprint
from reelwright.packs.cache import tell_differences
from reelwright.packs.reader import Pack
from reelwright.serving.evaluating import Evaluation
from reelwright.serving.predicting import noting_faults
from reelwright.serving.segmenting.opening import Whole
from reelwright.serving.segmenting.trained import TrainedSegmenter
from reelwright.serving.selection import Selection, history_for_scoring
from reelwright.sources.dataset import Dataset
from reelwright.tasks.following import frames_at_size, masks_of, score_frames
from reelwright.tasks.mask_scores import PROTOCOL, VideoScores, metrics_of, objects_in
from reelwright.training import team
from reelwright.training.screening import Item, Screening
from reelwright.training.segmenting.outcome import write_objects
from reelwright.views.segment_report import unscored_text

_MOST_NAMED = 5


@dataclass(frozen=True, eq=False)
class _Job:
    name: str
    footage: Footage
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
    with Bar("Scoring", sum(job.annotated for job in team.dealt(jobs))) as bar:
        scores = team.collected([_scored(model, job, steps, bar) for job in team.dealt(jobs)])
    adapting = f", after {count_text(steps, 'step')} on its first mask" if steps else ""
    return concluded(source.name, dict(zip(jobs, scores, strict=True)), screening, problems, adapting, target)


def annotated_part(data: Dataset) -> Dataset:
    """Beside annotated videos, one with no masks is no fault."""
    bare = [example.id for example in data if not example.footage.has_masks]
    if len(bare) in (0, len(data)):
        return data
    warn(f"{count_text(len(bare), 'video')} with no masks will not be scored, such as {bare[0]}.")
    return data.filter(lambda example: example.footage.has_masks)


def _checked(
    model: TrainedSegmenter, selection: Selection, problems: list[Problem]
) -> Iterator[tuple[_Job, Footprint]]:
    """Opens every video, so that a bad one is named before the model spends time on any."""
    data = annotated_part(selection.data)
    notes = [*data.warnings]
    with Bar("Checking", len(data)) as bar:
        for name, example in {example.footage.name: example for example in data}.items():
            whole = Whole.of(example.footage, model.framing)
            with noting_faults(name, problems), (footage := whole.seen()).open() as video:
                if selection.history.trained:
                    footprint = whole.footprint(video, example.group, model.framing)
                else:  # there is nothing to recognise it by, so it need not be read
                    footprint = Footprint.of(name, "", len(video))
                if part := selection.part_of(footprint):
                    masks = masks_of(footage, video)
                    notes += [*video.warnings, *masks.warnings]
                    frames = range(part.first, part.stop)
                    yield _Job(example.id, footage, frames, sum(frame in frames for frame in masks.frames)), part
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
    scores: Mapping[Item, VideoScores],
    screening: Screening[Item],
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
    if target and not team.rank():
        write_objects(target, metrics)
        say(f"Wrote {count_text(metrics['objects'], 'row')} to {target}.")
    videos = sum(bool(scores[item].scored) for item in screening.counted)
    return Evaluation.of("segment", videos, result, skipped, PROTOCOL + how)
