"""Scores a folder of masks, whichever tool made them."""

from collections.abc import Sequence
from pathlib import Path

from reelwright.config.data import PackSettings
from reelwright.data.checks.findings import print_findings
from reelwright.data.sources.dataset import Example
from reelwright.engine.evaluator import Evaluation, Evaluator
from reelwright.io.errors import ReelwrightError, refuse_bad_videos, video_error
from reelwright.io.files import WriteTarget
from reelwright.io.progress import ProgressBar, format_count, warn
from reelwright.media.mask_files import open_mask_files, pair_masks
from reelwright.runtime.leaks import LeakFilter, official_benchmark
from reelwright.runtime.selection import Selection
from reelwright.tasks.predictions import collect_problems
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
    every = {example.footage.name: example.id for example in source}
    names = dict(zip(every, folder_names(list(every.values())), strict=True))
    examples = {example.footage.name: example for example in keep_annotated(selection.data)}
    problems = [*source.skipped]
    scores = []
    with ProgressBar("Scoring", len(examples)) as bar:
        for name, example in examples.items():
            with collect_problems(name, problems):
                scores.append(_score_folder(_subfolder(folder, example, names[name], len(examples) == 1), example))
            bar.advance()
    refuse_bad_videos(problems, len(scores), config.skip_bad)
    print_findings(problems)
    leaks = LeakFilter(range(len(scores)), benchmark=official_benchmark(selection.data))
    return Evaluator("segment", MaskScorer(source.name), leaks, problems).run(lambda _: scores, target)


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
        lacking = _format_list([f"{names[frame]}.png" for frame in missing])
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
            f"{folder}: has ids that no true mask has, which count as background: {_format_list(unknown)}. "
            f"The true ones are {_format_list(sorted(truth.first_seen))}."
        )
    return meter.result()


def _format_list(items: Sequence[object]) -> str:
    return ", ".join(map(str, items[:_MAX_NAMED])) + (" and others" if len(items) > _MAX_NAMED else "")
