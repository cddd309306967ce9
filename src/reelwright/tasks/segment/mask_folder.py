"""Scores a folder of masks, whichever tool made them."""

from collections.abc import Sequence
from pathlib import Path

from reelwright.config.data import PackSettings
from reelwright.data.checks.findings import print_findings
from reelwright.data.sources.dataset import Example
from reelwright.engine.evaluator import Evaluation, Evaluator
from reelwright.io.errors import ReelwrightError, video_error
from reelwright.io.files import WriteTarget
from reelwright.io.progress import ProgressBar, format_count, warn
from reelwright.media.mask_files import open_mask_files, pair_masks
from reelwright.runtime.leaks import LeakFilter, official_benchmark
from reelwright.runtime.selection import Selection
from reelwright.tasks.predictions import collect_problems
from reelwright.tasks.segment.config import SegmentEvalConfig
from reelwright.tasks.segment.evaluating import annotated_part, require_sound
from reelwright.tasks.segment.files import folder_names, mask_names
from reelwright.tasks.segment.metrics import MaskMeter, VideoScores, objects_in
from reelwright.tasks.segment.opening import Whole
from reelwright.tasks.segment.schedule import require_size
from reelwright.tasks.segment.scorer import MaskScorer
from reelwright.tasks.segment.scoring import masks_of
from reelwright.tasks.segment.tracking import Area

_MOST_NAMED = 8


def evaluate_masks(
    folder: Path, selection: Selection, config: SegmentEvalConfig, target: WriteTarget | None
) -> Evaluation:
    source = selection.source
    if selection.run_split:
        raise ReelwrightError(f"{source.name}: names no {selection.run_split} split. Leave out --split.")
    every = {example.footage.name: example.id for example in source}
    names = dict(zip(every, folder_names(list(every.values())), strict=True))
    examples = {example.footage.name: example for example in annotated_part(selection.data)}
    problems = [*source.skipped]
    scores = []
    with ProgressBar("Scoring", len(examples)) as bar:
        for name, example in examples.items():
            with collect_problems(name, problems):
                scores.append(_scored(_subfolder(folder, example, names[name], len(examples) == 1), example))
            bar.advance()
    require_sound(problems, len(scores), config.skip_bad)
    leaks = LeakFilter(range(len(scores)), benchmark=official_benchmark(selection.data))
    return Evaluator("segment", MaskScorer(source.name), leaks, problems).run(lambda _: scores, target)


def _subfolder(folder: Path, example: Example, name: str, alone: bool) -> Path:
    if (folder / name).is_dir():
        return folder / name
    if alone and any(folder.glob("*.[pP][nN][gG]")):
        return folder
    remedy = "Put its masks there, or choose the videos with --split."
    raise video_error(example.footage.name, "no-masks", f"there is no {folder / name}", remedy)


def _scored(folder: Path, example: Example) -> VideoScores:
    whole = Whole.of(example.footage, PackSettings())
    with whole.footage.open() as video:
        truth, length = masks_of(whole.footage, video), len(video)
    print_findings(truth.warnings)
    area, frame_names = Area(example.footage.name, truth.size, whole.region), whole.footage.frame_names()
    files, needed = pair_masks(folder, frame_names, length), truth.scored_frames
    if missing := [frame for frame in needed if frame not in files]:
        names = mask_names(frame_names, length)
        cause = (
            f"{folder} lacks {format_count(len(missing), 'mask')}: {_listed([f'{names[at]}.png' for at in missing])}"
        )
        raise video_error(
            area.name, "missing-masks", cause, "Write one for every annotated frame, even if it is empty."
        )
    theirs = open_mask_files({frame: files[frame] for frame in needed}, like=truth) if needed else None
    if theirs:
        require_size(f"the masks in {folder} have", theirs.size, area)
    scorer, seen = MaskMeter(example.id), set[int]()
    for frame in truth.frames:
        true = area.of(truth.read(frame))
        if theirs and frame in theirs.frames:
            scorer.score(frame, predicted := area.of(theirs.read(frame)), true)
            seen.update(objects_in(predicted))
        scorer.admit(frame, true, scorer.newcomers(true))
    if unknown := sorted(seen - {*truth.first_seen}):
        warn(
            f"{folder}: has ids that no true mask has, which count as background: {_listed(unknown)}. "
            f"The true ones are {_listed(sorted(truth.first_seen))}."
        )
    return scorer.result()


def _listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items[:_MOST_NAMED])) + " and others" * (len(items) > _MOST_NAMED)
