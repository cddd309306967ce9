"""Scores a folder of masks, whichever tool made them."""

from pathlib import Path

from reelwright.config.data import PackSettings
from reelwright.data.checks.findings import print_findings
from reelwright.data.sources.dataset import Example
from reelwright.engine.evaluator import Evaluation, Evaluator
from reelwright.io.errors import ReelwrightError, refuse_bad_videos, video_error
from reelwright.io.files import WriteTarget
from reelwright.io.progress import format_count, format_list, warn
from reelwright.media.mask_files import open_mask_files, pair_masks
from reelwright.runtime.leaks import LeakFilter, official_benchmark
from reelwright.runtime.selection import Selection
from reelwright.tasks.inputs import distinct_videos, unreported_problems
from reelwright.tasks.predictions import map_videos
from reelwright.tasks.segment.config import SegmentEvalConfig
from reelwright.tasks.segment.evaluating import keep_annotated
from reelwright.tasks.segment.files import folder_names, mask_names
from reelwright.tasks.segment.framing import FramedSource
from reelwright.tasks.segment.metrics import MaskMeter, VideoScores, objects_in
from reelwright.tasks.segment.schedule import require_size
from reelwright.tasks.segment.scorer import MaskScorer
from reelwright.tasks.segment.scoring import require_masks
from reelwright.tasks.segment.tracking import Viewport

_MAX_NAMED = 8


def evaluate_masks(
    folder: Path, selection: Selection, config: SegmentEvalConfig, target: WriteTarget | None
) -> Evaluation:
    source = selection.source
    if selection.run_split:
        raise ReelwrightError(f"{source.name}: names no {selection.run_split} split. Leave out --split.")
    every = distinct_videos(source)
    names = dict(zip(every, folder_names([example.id for example in every.values()]), strict=True))
    examples = distinct_videos(keep_annotated(selection.data))

    def score(name: str, example: Example) -> VideoScores:
        return _score_folder(_subfolder(folder, example, names[name], len(examples) == 1), example)

    problems = unreported_problems(source)
    scores = map_videos("Scoring", score, examples.items(), problems)
    refuse_bad_videos(problems, len(scores), config.skip_bad)
    print_findings(problems)
    leaks = LeakFilter(range(len(scores)), benchmark=official_benchmark(selection.data))
    evaluator = Evaluator("segment", MaskScorer(source.name), leaks, [*source.skipped, *problems])
    return evaluator.run(lambda _: scores, target)


def _subfolder(folder: Path, example: Example, name: str, alone: bool) -> Path:
    if (folder / name).is_dir():
        return folder / name
    if alone and any(folder.glob("*.[pP][nN][gG]")):
        return folder
    remedy = "Put its masks there, or choose the videos with --split."
    raise video_error(example.footage.name, "no-masks", f"there is no {folder / name}", remedy)


def _score_folder(folder: Path, example: Example) -> VideoScores:
    framed = FramedSource.of(example.footage, PackSettings())
    with framed.footage.open() as video:
        truth = require_masks(framed.footage, video)
        length = len(video)
    print_findings(truth.warnings)
    viewport = Viewport(example.footage.name, truth.size, framed.region)
    frame_names = framed.footage.frame_names()
    files = pair_masks(folder, frame_names, length)
    needed = truth.scored_frames
    if missing := [frame for frame in needed if frame not in files]:
        names = mask_names(frame_names, length)
        lacking = format_list([f"{names[frame]}.png" for frame in missing], _MAX_NAMED)
        cause = f"{folder} lacks {format_count(len(missing), 'mask')}: {lacking}"
        remedy = "Write one for every annotated frame, even if it is empty."
        raise video_error(viewport.name, "missing-masks", cause, remedy)
    predictions = open_mask_files({frame: files[frame] for frame in needed}, like=truth) if needed else None
    if predictions:
        require_size(f"the masks in {folder} have", predictions.size, viewport)
    meter = MaskMeter(example.id)
    seen = set[int]()
    for frame in truth.frames:
        true = viewport.crop(truth.read(frame))
        if predictions and frame in predictions.frames:
            predicted = viewport.crop(predictions.read(frame))
            meter.score(frame, predicted, true)
            seen.update(objects_in(predicted))
        meter.add_objects(frame, true, meter.new_objects(true))
    if unknown := sorted(seen - {*truth.first_seen}):
        warn(
            f"{folder}: has ids that no true mask has, which count as background: {format_list(unknown, _MAX_NAMED)}. "
            f"The true ones are {format_list(sorted(truth.first_seen), _MAX_NAMED)}."
        )
    return meter.result()
