"""Scores a folder of masks, whichever tool made them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from reelwright.checks.findings import tell
from reelwright.core.applicable import WRITING, refuse_unused
from reelwright.core.clip_settings import ViewSettings
from reelwright.core.errors import ReelwrightError, UsageError, fault
from reelwright.core.files import PathLike
from reelwright.core.outputs import OutputFile
from reelwright.core.progress import Bar, count_text, warn
from reelwright.core.settings import PackSettings
from reelwright.media.mask_files import open_mask_files, pair_masks
from reelwright.packs.cache import Data, open_data
from reelwright.serving.evaluating import Evaluation
from reelwright.serving.examples import refuse_data_flags
from reelwright.serving.inputs import files_read
from reelwright.serving.predicting import noting_faults
from reelwright.serving.segmenting.evaluating import annotated_part, concluded, require_sound
from reelwright.serving.segmenting.files import folder_names, mask_names
from reelwright.serving.segmenting.opening import Whole
from reelwright.serving.segmenting.schedule import require_size
from reelwright.serving.segmenting.tracking import Area
from reelwright.serving.segmenting.trained import for_segmenting
from reelwright.serving.selection import named_split, split_name
from reelwright.serving.table import holding, table_file
from reelwright.sources.dataset import Dataset, Example
from reelwright.tasks.following import masks_of
from reelwright.tasks.mask_scores import Scorer, VideoScores, objects_in
from reelwright.training import team
from reelwright.training.launching import together
from reelwright.training.screening import Screening, official_benchmark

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
        once = partial(team.by_first, work)  # under a launcher too
        return together(partial(holding, target, once), devices, "cpu")

    def _evaluate(self, source: Dataset, split: str | None, skip_bad: bool, target: OutputFile | None) -> Evaluation:
        wanted, split = named_split(source, split)
        if split:
            raise ReelwrightError(f"{source.name}: names no {split} split. Leave out --split.")
        every = {example.footage.name: example.id for example in source}
        names = dict(zip(every, folder_names(list(every.values())), strict=True))
        examples, problems, scores = {one.footage.name: one for one in annotated_part(wanted)}, [*source.skipped], []
        with Bar("Scoring", len(examples)) as bar:
            for name, example in examples.items():
                with noting_faults(name, problems):
                    scores.append(_scored(self._folder_of(example, names[name], len(examples) == 1), example))
                bar.advance()
        require_sound(problems, len(scores), skip_bad)
        screening = Screening(range(len(scores)), benchmark=official_benchmark(wanted))
        return concluded(source.name, dict(enumerate(scores)), screening, problems, "", target)

    def _folder_of(self, example: Example, name: str, alone: bool) -> Path:
        if (self.path / name).is_dir():
            return self.path / name
        if alone and any(self.path.glob("*.[pP][nN][gG]")):
            return self.path
        remedy = "Put its masks there, or choose the videos with --split."
        raise fault(example.footage.name, "no-masks", f"there is no {self.path / name}", remedy)

    def refuse(self) -> NoReturn:
        raise ReelwrightError(
            f"{self.path}: is not a run folder. It holds pictures, which `eval` can score as masks. "
            "Give the folder that train's --out named, or a pretrained model's name."
        )

    def predict(self, *arguments: Any, **options: Any) -> NoReturn:
        self.refuse()

    stream = features = export = timeline = predict


def _scored(folder: Path, example: Example) -> VideoScores:
    whole = Whole.of(example.footage, PackSettings())
    with whole.footage.open() as video:
        truth, length = masks_of(whole.footage, video), len(video)
    tell(truth.warnings)
    area, frame_names = Area(example.footage.name, truth.size, whole.region), whole.footage.frame_names()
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
