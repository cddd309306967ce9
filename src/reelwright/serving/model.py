"""A trained classifier, loaded from its run folder and nothing else."""

import json
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import av
import torch
from torch import Tensor, nn

from reelwright.checks.findings import reading_findings, tell
from reelwright.core.errors import BadVideosError, Problem, ReelwrightError, UsageError, VideoError
from reelwright.core.files import PathLike
from reelwright.core.machine import usable_cores
from reelwright.core.processes import map_ahead
from reelwright.core.progress import Bar, say, warn
from reelwright.core.settings import DataSettings, Device, Precision, flag
from reelwright.loading.batches import ClipLoader
from reelwright.loading.preprocessing import Preprocessing, untimed_note
from reelwright.media.container import unreadable
from reelwright.media.excerpt import framed
from reelwright.media.footage import Footage
from reelwright.models.catalogue import create_model
from reelwright.packs.cache import Data, cached_pack, open_data, tell_differences, with_labels
from reelwright.packs.reader import Pack
from reelwright.serving.inputs import is_one_video, open_inputs
from reelwright.serving.table import table_path, write_table
from reelwright.sources.dataset import SPLIT_NAMES, Dataset
from reelwright.tasks.classify import (
    Labelled,
    OnBytes,
    Prediction,
    distinct_rows,
    require_known_classes,
    require_labels,
    video_probabilities,
)
from reelwright.tasks.scores import classifier_scores
from reelwright.training.checkpoints import read_tensors
from reelwright.training.feeds import outputs_for
from reelwright.training.hardware import Hardware
from reelwright.training.partition import rows_of
from reelwright.training.run_folder import RunFolder
from reelwright.views.notebook import page_html, table_html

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

    def _repr_html_(self) -> str:
        figures = {name.replace("_", " "): f"{v:.3f}" for name, v in self.metrics.items() if isinstance(v, float)}
        return table_html({"videos": f"{self.videos:,}", "of them trained on": f"{self.trained_on:,}", **figures})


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
        self._data_defaults = {name: record["settings"].get(name) for name in ("shape", "axes", "source_fps")}
        self._data_defaults["value_range"] = ",".join(map(str, record["value_range"] or ()))
        self._leaks = [Problem(**found) for found in record["findings"] if found["code"] == "leak"]

    def __repr__(self) -> str:
        return f"<Model {str(self.run)!r}: {len(self.classes)} classes; {self._preprocessing}>"

    def _repr_html_(self) -> str | None:
        report = self._folder.report
        return page_html(report.read_text(encoding="utf-8")) if report.exists() else None

    def _as_in_training(self, settings: DataSettings) -> DataSettings:
        kept = {name: v for name, v in self._data_defaults.items() if v and getattr(settings, name) is None}
        if kept:
            say(f"As in training: {' '.join(f'{flag(name)} {value}' for name, value in kept.items())}.")
        return replace(settings, **kept)

    def predict(self, inputs: Data, *, out: PathLike | None = None, **options: Any) -> Prediction | list[Prediction]:
        """One prediction for one video; a list for any other data, or for several paths.

        `out` is a CSV file, or a folder for predictions.csv. The options are those of `open_dataset`, and `skip_bad`.
        Without it, bad videos raise an error at the end, after the others were written to `out`.
        """
        settings = DataSettings.of(options)
        predictions, problems = self._predict_all(inputs, out, settings)
        judge_predictions(predictions, problems, settings.skip_bad)
        return predictions[0] if is_one_video(inputs, predictions) else predictions

    def _predict_all(
        self, inputs: Data, out: PathLike | None, settings: DataSettings
    ) -> tuple[list[Prediction], list[Problem]]:
        target, sources = table_path(out, inputs, self._folder), open_inputs(inputs, self._as_in_training(settings))
        jobs, notes, predictions = [], [], []
        for source in sources:
            if isinstance(source, Pack):
                tell_differences(source, self._preprocessing.pack)
            else:
                notes += [*source.skipped, *source.warnings]
            how = replace(self._preprocessing, pack=self._preprocessing.pack.framed_as(source.opened_with))
            jobs += [(example.footage, how) for example in source]
        jobs, threads, untimed = jobs[: settings.limit], min(usable_cores(), _MOST_READING_THREADS), 0
        with closing(map_ahead(_read, jobs, threads, threads)) as read, Bar("Predicting", len(jobs)) as bar:
            for (footage, _), (clips, timed, found) in zip(jobs, read, strict=True):
                notes += found
                untimed += not timed
                if clips is not None:
                    with torch.no_grad(), self._hardware.autocast():
                        logits = self._network.eval()(clips.to(self._hardware.device))
                    probabilities = logits.cpu().double().softmax(1).mean(0).numpy()
                    predictions.append(Prediction.of(footage.name, probabilities, self.classes))
                bar.advance()
        self._tell_untimed(untimed)
        tell(note for note in dict.fromkeys(notes) if note.severity == "warning")
        if target and predictions:
            write_table(target, predictions)
        return predictions, [note for note in dict.fromkeys(notes) if note.severity == "error"]

    def _tell_untimed(self, count: int) -> None:
        if count and self._preprocessing.sampling.fps:
            warn(f"the model takes {self._preprocessing.sampling}. {untimed_note(count)}")

    def evaluate(
        self, data: Data, *, split: str | None = None, out: PathLike | None = None, **options: Any
    ) -> Evaluation:
        """Score labelled data, each video once. `out` and the options are as for `predict`.

        `split` is train, val, test or all. By default it is the data's test split, else its val split, else all of it.
        For data that names no splits, train and val are the videos that this run used for each.
        """
        data = with_labels(data, options)
        settings, target = self._as_in_training(DataSettings.of(options)), table_path(out, data, self._folder)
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
        pack = pack.select(distinct_rows(pack, range(len(pack))))
        scored = set(pack.column("source"))
        tell([*reading_findings(pack), *(leak for leak in self._leaks if leak.path in scored)])
        self._tell_untimed(pack.column("timed").count(False))
        if trained_on := _rows_among(pack, used["train"]):
            advice = "--split val scores those that it held out." if _rows_among(pack, used["val"]) else ""
            warn(
                f"the model was trained on {len(trained_on):,} of these {len(pack):,} videos, "
                f"so the score flatters. {advice}"
            )
        return self._score(pack, len(trained_on), target)

    def _score(self, pack: Pack, trained_on: int, target: Path | None) -> Evaluation:
        labelled, draws = Labelled.of(pack, self.classes), self._preprocessing.draws(pack, range(len(pack)))
        loader = ClipLoader(self._preprocessing.dataset(pack), _CLIPS_A_BATCH, self._hardware.workers)
        logits = outputs_for(self._network.eval(), loader, draws, self._hardware, "Scoring")
        probabilities = video_probabilities(logits, draws)
        found = [
            Prediction.of(path, p, self.classes) for path, p in zip(pack.column("source"), probabilities, strict=True)
        ]
        if target:
            write_table(target, found, [self.classes[label] for label in labelled.labels])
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
    tell(problems)


def _some(rows: list[int], data: Dataset, split: str | None) -> list[int]:
    if not rows:
        raise ReelwrightError(f"{data.name}: has no videos in the {split} split. Give another --split, or all.")
    return rows


def _rows_among(pack: Pack, digests: list[str]) -> list[int]:
    known = set(digests)
    return [row for row, digest in enumerate(pack.column("source_digest")) if digest in known]


def _read(job: tuple[Footage, Preprocessing]) -> tuple[Tensor | None, bool, tuple[Problem, ...]]:
    """The clips, whether the video has a frame rate, and what is wrong with it."""
    footage, preprocessing = job
    try:
        with framed(footage, preprocessing.pack.region, preprocessing.pack.deinterlace).open() as video:
            return preprocessing.read(video), video.timed, video.warnings
    except VideoError as error:
        return None, True, (error.problem,)
    except (av.FFmpegError, OSError) as error:
        return None, True, (unreadable(footage.name, f"its frames cannot be converted ({error.strerror})").problem,)
