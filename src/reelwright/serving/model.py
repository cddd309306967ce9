"""A trained classifier, loaded from its run folder and nothing else."""

import json
import os
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from reelwright.core.errors import BadVideosError, Problem, ReelwrightError, UsageError, VideoError
from reelwright.core.files import PathLike
from reelwright.core.machine import usable_cores
from reelwright.core.processes import map_ahead
from reelwright.core.progress import Bar, count_text, say, warn
from reelwright.core.settings import DataSettings, Device, Precision
from reelwright.loading.batches import ClipLoader
from reelwright.loading.preprocessing import Preprocessing
from reelwright.media.footage import Footage, VideoFile
from reelwright.models.catalogue import create_model
from reelwright.packs.cache import Data, cached_pack, open_data, tell_warnings
from reelwright.packs.reader import Pack, is_pack
from reelwright.sources.dataset import SPLIT_NAMES, Dataset
from reelwright.sources.detect import is_list_name
from reelwright.sources.folders import videos_below
from reelwright.tasks.classify import (
    Labelled,
    OnBytes,
    Prediction,
    require_known_classes,
    require_labels,
    video_probabilities,
    write_predictions,
)
from reelwright.tasks.scores import classifier_scores
from reelwright.training.checkpoints import read_tensors
from reelwright.training.feeds import outputs_for
from reelwright.training.hardware import Hardware
from reelwright.training.partition import rows_of
from reelwright.training.run_folder import RunFolder

_CLIPS_A_BATCH = 8
_MOST_READING_THREADS = 8


@dataclass(frozen=True)
class Evaluation:
    task: str
    videos: int
    metrics: dict[str, Any]
    trained_on: int
    """How many of the videos the model was trained on. With any, the scores flatter."""
    skipped: tuple[Problem, ...]
    predictions: list[Prediction] = field(repr=False)


def load(
    run: PathLike, *, module: nn.Module | None = None, device: Device = "auto", precision: Precision = "auto"
) -> "Model":
    """Load a run folder. A run of your own module needs an instance of it, which receives the weights."""
    return Model(RunFolder(Path(run).expanduser()), module, Hardware.detect(device, precision))


class Model:
    """`classes` are in the order of the logits, `metrics` are from validation, and `module` is the network itself."""

    def __init__(self, run: RunFolder, module: nn.Module | None, hardware: Hardware) -> None:
        if not run.description.exists():
            raise ReelwrightError(f"{run.path}: is not a run folder. Give the folder that train's --out named.")
        record = run.read()
        if not record["finished"]:
            raise ReelwrightError(f"{run.path}: its training did not finish. Run the same train command to resume.")
        self.run, self.classes, self.metrics = run.path, tuple(record["classes"]), dict(record["metrics"])
        if module is None:
            if record["model"] is None:
                raise ReelwrightError(
                    f"{run.path}: was trained with your own module. Load it from Python: rw.load(run, module=...)."
                )
            module = create_model(record["model"], num_classes=len(self.classes), pretrained=False)
        try:
            module.load_state_dict(read_tensors(run.weights)[0])
        except RuntimeError as error:
            raise ReelwrightError(
                f"{run.weights}: does not fit the module. Give the one it came from. {error}"
            ) from error
        self.module = module
        self._folder, self._hardware = run, hardware
        self._network = OnBytes(module).to(hardware.device).eval()
        self._preprocessing = Preprocessing.from_plain(record["preprocessing"])

    def __repr__(self) -> str:
        return f"<Model {str(self.run)!r}: {len(self.classes)} classes; {self._preprocessing}>"

    def predict(
        self, inputs: Data | Iterable[Data], *, out: PathLike | None = None, **options: Any
    ) -> Prediction | list[Prediction]:
        """One prediction for one video file; a list for a folder, a label list, a data set or several of these.

        `out` is a CSV file, or a folder for predictions.csv. The options are those of `open_dataset`, and `skip_bad`.
        Without it, bad videos raise an error at the end, after the others were written to `out`.
        """
        single = isinstance(inputs, str | os.PathLike | Dataset)
        settings = DataSettings.of(options)
        predictions, problems = self._predict_all([inputs] if single else inputs, out, settings)  # type: ignore[list-item,arg-type]
        judge_predictions(predictions, problems, settings.skip_bad)
        return predictions[0] if isinstance(inputs, str | os.PathLike) and _is_one_video(inputs) else predictions

    def _predict_all(
        self, inputs: Iterable[Data], out: PathLike | None, settings: DataSettings
    ) -> tuple[list[Prediction], list[Problem]]:
        videos = [footage for source in inputs for footage in _footage_in(source, settings)][: settings.limit]
        predictions, problems, told = [], [], set()
        threads = min(usable_cores(), _MOST_READING_THREADS)
        with closing(map_ahead(self._read, videos, threads, threads)) as read, Bar("Predicting", len(videos)) as bar:
            for footage, (clips, notes) in zip(videos, read, strict=True):
                for note in notes:
                    if note.severity == "error":
                        problems.append(note)
                    elif note.code not in told:
                        told.add(note.code)
                        warn(str(note))
                if clips is not None:
                    with torch.no_grad(), self._hardware.autocast():
                        logits = self._network.eval()(clips.to(self._hardware.device))
                    probabilities = logits.cpu().double().softmax(1).mean(0).numpy()
                    predictions.append(Prediction.of(footage.name, probabilities, self.classes))
                bar.advance()
        if out is not None and predictions:
            _write(out, predictions)
        return predictions, problems

    def _read(self, footage: Footage) -> tuple[Tensor | None, tuple[Problem, ...]]:
        if isinstance(footage, VideoFile):
            footage = VideoFile(footage.name, self._preprocessing.pack.deinterlace)
        try:
            with footage.open() as video:
                return self._preprocessing.read(video), video.warnings
        except VideoError as error:
            return None, (error.problem,)

    def evaluate(
        self, data: Data, *, split: str | None = None, out: PathLike | None = None, **options: Any
    ) -> Evaluation:
        """Score labelled data, each video once. `out` and the options are as for `predict`.

        `split` is train, val, test or all. By default it is the data's test split, else its val split, else all of it.
        For data that names no splits, train and val are the videos that this run used for each.
        """
        settings = DataSettings.of(options)
        if split not in (None, "all", *SPLIT_NAMES):
            raise UsageError(f"--split is {split!r}. Give train, val, test or all.")
        split = SPLIT_NAMES.get(split or "", split)
        source = open_data(data, settings)
        named = set(source.column("split")) - {None}
        if split is None and named:
            split = next((name for name in ("test", "val") if name in named), "all")
            say(f"Scoring {'all the videos' if split == 'all' else f'the {split} split'}. --split chooses another.")
        wanted = (
            source
            if split in (None, "all") or not named
            else source.select(_some(rows_of(source, split), source, split))
        )
        require_labels(wanted)
        require_known_classes(wanted, self.classes)
        pack = cached_pack(wanted, self._preprocessing.pack, settings.skip_bad)
        used = self._videos_used()
        if split not in (None, "all") and not named:
            pack = pack.select(_some(_rows_among(pack, used.get(split or "", [])), pack, split))
        tell_warnings(pack)
        if trained_on := _rows_among(pack, used["train"]):
            advice = "--split val scores those that it held out." if _rows_among(pack, used["val"]) else ""
            warn(
                f"the model was trained on {len(trained_on):,} of these {len(pack):,} videos, "
                f"so the score flatters. {advice}"
            )
        return self._score(pack, len(trained_on), out)

    def _score(self, pack: Pack, trained_on: int, out: PathLike | None) -> Evaluation:
        labelled, draws = Labelled.of(pack, self.classes), self._preprocessing.draws(pack, range(len(pack)))
        loader = ClipLoader(self._preprocessing.dataset(pack), _CLIPS_A_BATCH, self._hardware.workers)
        logits = outputs_for(self._network.eval(), loader, draws, self._hardware, "Scoring")
        probabilities = video_probabilities(logits, draws)
        found = [
            Prediction.of(path, p, self.classes) for path, p in zip(pack.column("source"), probabilities, strict=True)
        ]
        if out is not None:
            _write(out, found, [self.classes[label] for label in labelled.labels])
        scores = classifier_scores(probabilities, labelled.labels, labelled.groups, self.classes)
        return Evaluation("classify", len(pack), scores, trained_on, pack.skipped, found)

    def _videos_used(self) -> dict[str, list[str]]:
        try:
            return dict(json.loads(self._folder.videos.read_text(encoding="utf-8")))
        except (OSError, ValueError):
            warn(f"{self._folder.videos} cannot be read, so videos that the model was trained on will go unnoticed.")
            return {"train": [], "val": []}


def judge_predictions(predictions: list[Prediction], problems: list[Problem], skip_bad: bool) -> None:
    if problems and not (skip_bad and predictions):
        advice = "Mend or remove them, or give --skip-bad." if predictions else "Nothing was predicted."
        raise BadVideosError(problems, len(predictions) + len(problems), advice)
    for problem in problems:
        warn(f"left out {problem.path}: {problem.message}.")


def _some(rows: list[int], data: Dataset, split: str | None) -> list[int]:
    if not rows:
        raise ReelwrightError(f"{data.name}: has no videos in the {split} split. Give another --split, or all.")
    return rows


def _rows_among(pack: Pack, digests: list[str]) -> list[int]:
    known = set(digests)
    return [row for row, digest in enumerate(pack.column("source_digest")) if digest in known]


def _is_one_video(path: PathLike) -> bool:
    return not Path(path).expanduser().is_dir() and not is_list_name(os.fspath(path))


def _footage_in(source: Data, settings: DataSettings) -> list[Footage]:
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if _is_one_video(path):
            return [VideoFile(os.path.expanduser(source))]
        if path.is_dir() and not is_pack(path):  # how its subfolders are named does not matter here
            return [VideoFile(str(video)) for video in videos_below(path)]
    return [example.footage for example in open_data(source, settings)]


def _write(out: PathLike, predictions: list[Prediction], truth: list[str] | None = None) -> None:
    path = Path(out).expanduser()
    target = path if path.suffix.lower() == ".csv" else path / "predictions.csv"
    write_predictions(target, predictions, truth)
    say(f"Wrote {count_text(len(predictions), 'row')} to {target}.")
