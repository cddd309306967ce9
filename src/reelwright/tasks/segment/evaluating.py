"""Scores a segmenter on annotated videos, which are read where they lie."""

from dataclasses import dataclass, replace

from reelwright.data.checks.findings import print_findings
from reelwright.data.packs.cache import check_pack_settings
from reelwright.data.packs.reader import Pack
from reelwright.data.sources.dataset import Dataset, Example
from reelwright.engine.evaluator import Evaluation, Evaluator
from reelwright.io.errors import Problem, refuse_bad_videos
from reelwright.io.files import WriteTarget
from reelwright.io.progress import ProgressBar, format_count, warn
from reelwright.media.fingerprint import Fingerprint
from reelwright.media.video_source import VideoSource
from reelwright.runtime import distributed
from reelwright.runtime.selection import Selection
from reelwright.tasks.inputs import distinct_videos, unreported_problems
from reelwright.tasks.predictions import map_videos
from reelwright.tasks.segment.config import SegmentEvalConfig
from reelwright.tasks.segment.framing import FramedSource
from reelwright.tasks.segment.metrics import VideoScores, objects_in
from reelwright.tasks.segment.model import SegmentModel
from reelwright.tasks.segment.scorer import MaskScorer
from reelwright.tasks.segment.scoring import frames_at_size, require_masks, score_frames


@dataclass(frozen=True, eq=False)
class _Job:
    name: str
    footage: VideoSource
    frames: range
    """The frames whose annotations are scored."""
    annotated: int


def evaluate(
    model: SegmentModel, selection: Selection, config: SegmentEvalConfig, target: WriteTarget | None
) -> Evaluation:
    source = selection.source
    problems = unreported_problems(source)
    if isinstance(source, Pack):
        check_pack_settings(source, model.framing)
    wanted = _open_jobs(model, selection, problems)
    refuse_bad_videos(problems, len(wanted), config.skip_bad)
    print_findings(problems)
    steps = config.finetune_steps

    def infer(jobs: list[_Job]) -> list[VideoScores]:
        shard = distributed.shard(jobs)
        with ProgressBar("Scoring", sum(job.annotated for job in shard)) as bar:
            return distributed.gather_shards([_score_job(model, job, steps, bar) for job in shard])

    adaptation = f", after {format_count(steps, 'step')} on its first mask" if steps else ""
    scorer = MaskScorer(source.name, adaptation)
    return Evaluator("segment", scorer, selection.screen(wanted), [*source.skipped, *problems]).run(infer, target)


def keep_annotated(data: Dataset) -> Dataset:
    """Return the videos that have masks, and warn of the others. If none has any, return all."""
    unannotated = [example.id for example in data if not example.footage.has_masks]
    if len(unannotated) in (0, len(data)):
        return data
    warn(f"{format_count(len(unannotated), 'video')} with no masks will not be scored, such as {unannotated[0]}.")
    return data.filter(lambda example: example.footage.has_masks)


def _open_jobs(model: SegmentModel, selection: Selection, problems: list[Problem]) -> dict[_Job, Fingerprint]:
    """Open every video, so that a bad one is named before the model spends time on any."""
    data = keep_annotated(selection.data)
    notes = [*data.warnings]

    def open_job(name: str, example: Example) -> tuple[_Job, Fingerprint] | None:
        framed = FramedSource.of(example.footage, model.framing)
        footage = framed.cropped()
        with footage.open() as video:
            if selection.history.trained:
                fingerprint = framed.fingerprint(video, example.group, model.framing)
            else:  # there is nothing to recognise it by, so it need not be read
                fingerprint = Fingerprint.of(name, "", len(video))
            if not (part := selection.part_of(fingerprint)):
                return None
            masks = require_masks(footage, video)
            notes.extend([*video.warnings, *masks.warnings])
        frames = range(part.first, part.stop)
        return _Job(example.id, footage, frames, sum(frame in frames for frame in masks.frames)), part

    jobs = map_videos("Checking", open_job, distinct_videos(data).items(), problems)
    print_findings(notes)
    return dict(filter(None, jobs))


def _score_job(model: SegmentModel, job: _Job, steps: int, bar: ProgressBar) -> VideoScores:
    with job.footage.open() as video:
        masks = require_masks(job.footage, video)
        frames = job.frames
        with_objects = (frame for frame in masks.frames if frame in frames and objects_in(masks.read(frame)))
        first = next(with_objects, None) if steps else None
        if first is not None:
            (frame,) = frames_at_size(video, range(first, first + 1), masks.size)
            model = model.finetuned_on(frame, masks.read(first), steps)
        with model.explaining_failures():
            scores = score_frames(
                model.module, job.name, video, masks, model.hardware.autocast, frames.start, frames.stop, bar.advance
            )
    return replace(scores, pictures={})
