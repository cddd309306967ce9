"""Scores a folder of masks, whichever tool made them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from reelwright.config.applicable import WRITING, refuse_unused
from reelwright.config.clip_settings import ViewSettings
from reelwright.config.settings import PackSettings
from reelwright.data.checks.findings import tell
from reelwright.data.packs.cache import Data, open_data
from reelwright.data.sources.dataset import Dataset, Example
from reelwright.engine.leaks import LeakFilter, official_benchmark
from reelwright.engine.selection import named_split, split_name
from reelwright.io.errors import ReelwrightError, UsageError, fault
from reelwright.io.files import PathLike
from reelwright.io.outputs import OutputFile
from reelwright.io.progress import ProgressBar, count_text, warn
from reelwright.media.mask_files import open_mask_files, pair_masks
from reelwright.runtime import distributed
from reelwright.runtime.launch import launch
from reelwright.tasks.classify.evaluating import Evaluation
from reelwright.tasks.classify.predicting import noting_faults
from reelwright.tasks.examples import refuse_data_flags
from reelwright.tasks.inputs import files_read
from reelwright.tasks.segment.evaluating import annotated_part, concluded, require_sound
from reelwright.tasks.segment.files import folder_names, mask_names
from reelwright.tasks.segment.metrics import Scorer, VideoScores, objects_in
from reelwright.tasks.segment.opening import Whole
from reelwright.tasks.segment.schedule import require_size
from reelwright.tasks.segment.scoring import masks_of
from reelwright.tasks.segment.tracking import Area
from reelwright.tasks.segment.trained import for_segmenting
from reelwright.tasks.table import holding, table_file

_MOST_NAMED = 8


def holds_masks(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in ("[!.]*.[pP][nN][gG]", "*/[!.]*.[pP][nN][gG]"))


class MaskFolder:
    """It has NAME/*.png for each video, or the PNGs of one video."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __repr__(self) -> str:
        return f"<MaskFolder {str(self.path)!r}>"

    def evaluate(
        self, data: Data, *, split: str | None = None, out: PathLike | None = None, **options: Any
    ) -> Evaluation:
        """Score these masks against the true ones of `data`. The arguments are those of a model's `evaluate`."""
        if options.pop("finetune_steps", 0):
            raise UsageError(f"{self.path}: is a folder of masks, which cannot learn. Leave out --finetune-steps.")
        if (devices := options.pop("devices", None)) not in (None, 1):
            raise UsageError(f"{self.path}: is a folder of masks, which one process scores. Leave out --devices.")
        given = ViewSettings.of(options)
        refuse_unused(given, WRITING, out=out)
        settings, split = for_segmenting(given), split_name(split)
        source = open_data(data, settings)
        refuse_data_flags(settings, [source], {})
        target = table_file(out, files_read(None, data, settings, source), given.overwrite)
        work = partial(self._evaluate, source, split, settings.skip_bad, target)
        once = partial(distributed.run_on_rank0, work)  # under a launcher too
        return launch(partial(holding, target, once), devices, "cpu")

    def _evaluate(self, source: Dataset, split: str | None, skip_bad: bool, target: OutputFile | None) -> Evaluation:
        wanted, split = named_split(source, split)
        if split:
            raise ReelwrightError(f"{source.name}: names no {split} split. Leave out --split.")
        every = {example.video_source.name: example.id for example in source}
        names = dict(zip(every, folder_names(list(every.values())), strict=True))
        examples, problems, scores = (
            {one.video_source.name: one for one in annotated_part(wanted)},
            [*source.skipped],
            [],
        )
        with ProgressBar("Scoring", len(examples)) as bar:
            for name, example in examples.items():
                with noting_faults(name, problems):
                    scores.append(_scored(self._folder_of(example, names[name], len(examples) == 1), example))
                bar.advance()
        require_sound(problems, len(scores), skip_bad)
        screening = LeakFilter(range(len(scores)), benchmark=official_benchmark(wanted))
        return concluded(source.name, dict(enumerate(scores)), screening, problems, "", target)

    def _folder_of(self, example: Example, name: str, alone: bool) -> Path:
        if (self.path / name).is_dir():
            return self.path / name
        if alone and any(self.path.glob("*.[pP][nN][gG]")):
            return self.path
        remedy = "Put its masks there, or choose the videos with --split."
        raise fault(example.video_source.name, "no-masks", f"there is no {self.path / name}", remedy)

    def refuse(self) -> NoReturn:
        raise ReelwrightError(
            f"{self.path}: is not a run folder. It holds pictures, which `eval` can score as masks. "
            "Give the folder that train's --out named, or a pretrained model's name."
        )

    def predict(self, *arguments: Any, **options: Any) -> NoReturn:
        self.refuse()

    stream = features = export = timeline = predict


def _scored(folder: Path, example: Example) -> VideoScores:
    whole = Whole.of(example.video_source, PackSettings())
    with whole.video_source.open() as video:
        truth, length = masks_of(whole.video_source, video), len(video)
    tell(truth.warnings)
    area, frame_names = Area(example.video_source.name, truth.size, whole.region), whole.video_source.frame_names()
    files, needed = pair_masks(folder, frame_names, length), truth.scored_frames
    if missing := [frame for frame in needed if frame not in files]:
        names = mask_names(frame_names, length)
        cause = f"{folder} lacks {count_text(len(missing), 'mask')}: {_listed([f'{names[at]}.png' for at in missing])}"
        raise fault(area.name, "missing-masks", cause, "Write one for every annotated frame, even if it is empty.")
    theirs = open_mask_files({frame: files[frame] for frame in needed}, like=truth) if needed else None
    if theirs:
        require_size(f"the masks in {folder} have", theirs.size, area)
    scorer, seen = Scorer(example.id), set[int]()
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
