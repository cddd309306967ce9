"""Manages the run folder: what it holds, when it may be resumed, and when it may be replaced."""

import copy
import json
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any, Self, TypeVar

from reelwright.config.base import flag
from reelwright.config.settings_file import settings_file_text
from reelwright.io.errors import ReelwrightError
from reelwright.io.files import (
    atomic_path,
    explain_write_errors,
    read_versioned_json,
    strip_partial_suffix,
    write_json,
    write_text,
)
from reelwright.io.locks import acquire_lock
from reelwright.io.output_manifest import MANIFEST_NAME
from reelwright.io.progress import info
from reelwright.io.remote import show_as_url
from reelwright.io.urls import as_path, storage_url
from reelwright.runtime.run_mirror import REPLACEMENT, RunMirror
from reelwright.runtime.run_record import RunRecord

RecordT = TypeVar("RecordT", bound=RunRecord)
Changes = Callable[[RunRecord], list[str]]
"""A function from an unfinished run's record to the settings in which a command differs from it."""

FORMAT_VERSION = 2

# These change how a run is carried out, and not what it is.
_FREE_TO_CHANGE = {
    "workers",
    "ray",
    "device",
    "devices",
    "tensorboard",
    "precision",
    "checkpoint_steps",
    "keep_checkpoints",
    "overwrite",
    "root",
    "val",
    "labels",
}
_HARMLESS = {".lock", ".lease", ".DS_Store", "Thumbs.db", "desktop.ini", ".gitkeep", ".gitignore", MANIFEST_NAME}
_CHECKPOINT = re.compile(
    r"((final|fold-\d+|all-fits)\.(first|last|done|staged)|(data|held)-features-from-\d+)\.safetensors"
)
_UNFINISHED_TENSORS = re.compile(r"\.tmp\w{6}")  # safetensors leaves this if it is killed
_LIBRARIES = ("reelwright", "torch", "timm", "av", "lightning-fabric", "torchvision", "transformers")


class RunFolder:
    """The files of one run. For a URL, `path` is only its name, and the files are those of a copy in the cache."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._mirror = RunMirror(url) if (url := storage_url(path)) else None
        if self._mirror:
            self._mirror.refresh()
            self.path = as_path(path)
            path = self._mirror.folder
        self._home = path
        self._point_at(path)
        if (replacement := self._replacement()).is_finished():  # its command was killed while moving it in
            self._point_at(replacement.local)

    def _point_at(self, path: Path) -> None:
        self.local = path
        self.record_file = path / "run.json"
        self.weights = path / "model.safetensors"
        self.log_file = path / "metrics.jsonl"
        self.report = path / "report.html"
        self.predictions = path / "predictions.csv"
        self.scores = path / "scores.npz"
        self.label_issues = path / "label_issues.csv"
        self.familiar = path / "familiar.safetensors"
        self.videos = path / "videos.json"
        self.trained_on = path / "trained_on.npz"
        self.settings = path / "settings.toml"
        self.checkpoints = path / "checkpoints"
        self.events = path / "tensorboard"

    def _replacement(self) -> Self:
        replacement = copy.copy(self)
        replacement._point_at(self._home / REPLACEMENT)
        return replacement

    def is_finished(self) -> bool:
        with suppress(ReelwrightError):
            return self.record_file.is_file() and self.read(RunRecord).finished
        return False

    def read(self, kind: type[RecordT]) -> RecordT:
        with show_as_url(str(self.path), self.local):
            return kind.parse(self.record_file, read_versioned_json(self.record_file, "run", FORMAT_VERSION))

    def finished(self, kind: type[RecordT]) -> RecordT:
        """Return the record of a finished run, or raise."""
        if not self.record_file.exists():
            raise ReelwrightError(f"{self.path}: is not a run folder. Give the folder that train's --out named.")
        if not (record := self.read(kind)).finished:
            raise ReelwrightError(f"{self.path}: its training did not finish. Run the same train command to resume.")
        return record

    def unfinished(self) -> RunRecord | None:
        """Return the record of the run that a command without --overwrite would resume."""
        replacement = self._replacement()
        with suppress(ReelwrightError):
            record = (replacement if replacement.record_file.exists() else self).read(RunRecord)
            return None if record.finished else record
        return None

    def kept_file(self, step: int) -> Path:
        return self.local / f"step-{step}.safetensors"

    def kept_steps(self) -> list[int]:
        numbers = (path.stem.removeprefix("step-") for path in self.local.glob("step-*.safetensors"))
        return sorted(int(number) for number in numbers if number.isdecimal())

    def own_files(self) -> list[Path]:
        """List the files that the run has written, except its checkpoints. run.json comes last."""
        charts = self.events.glob("*/events.out.tfevents.*")
        files = [*self._named_files(), *map(self.kept_file, self.kept_steps()), *charts, self.record_file]
        return [file for file in files if file.is_file()]

    def _named_files(self) -> list[Path]:
        results = [self.report, self.predictions, self.scores, self.label_issues, self.familiar]
        return [self.weights, self.log_file, *results, self.videos, self.trained_on, self.settings]

    def write(self, record: RunRecord) -> None:
        versions = {}
        for name in _LIBRARIES:
            with suppress(metadata.PackageNotFoundError):
                versions[name] = metadata.version(name)
        head = {"format": "reelwright-run", "format_version": FORMAT_VERSION}
        write_json(self.record_file, head | record.model_dump(mode="json") | {"versions": versions})
        self.upload_if_remote()

    def write_settings(self, settings: dict[str, Any]) -> None:
        """Write settings.toml, unless a resumed run has it already: the user may have edited it for another run."""
        if not self.settings.exists():
            # Reusing the file must not replace another run unasked.
            write_text(self.settings, settings_file_text(settings | {"overwrite": None}))

    def refuse_unless_free(self, changes: Changes, overwrite: bool) -> None:
        """Raise unless the folder is new, resumable or to be overwritten. This is cheap, and reads no video."""
        if not (self.record_file.is_file() and b"reelwright-run" in self.record_file.read_bytes()):
            names = self._mirror.names if self._mirror else [path.name for path in self.path.glob("*")]
            leftovers = {name for name in names if name != strip_partial_suffix(name) == self.record_file.name}
            if self.local.is_file() or set(names) - _HARMLESS - leftovers:
                raise ReelwrightError(f"{self.path}: is there already and is not a run. Give a new or empty folder.")
        elif not overwrite:
            replacement = self._replacement()
            (replacement if replacement.record_file.exists() else self)._require_resumable(changes)

    def _require_resumable(self, changes: Changes) -> None:
        record = self.read(RunRecord)
        if record.finished:
            raise self.occupied_error("a finished run")
        if changed := [name for name in changes(record) if name not in _FREE_TO_CHANGE]:
            model = "a model, and " if self.local != self._home else ""
            raise self.occupied_error(f"{model}an unfinished run with other settings ({', '.join(map(flag, changed))})")
        for file in (self.report, self.predictions, self.scores, self.label_issues):
            if file.exists() and not self.weights.exists():  # a run writes its weights first
                raise ReelwrightError(f"{file}: was not written by this run, and would be lost. Move it elsewhere.")

    def occupied_error(self, what: str) -> ReelwrightError:
        return ReelwrightError(f"{self.path}: holds {what}. Give another --out, or --overwrite to replace it.")

    @contextmanager
    def training(self, changes: Changes, overwrite: bool) -> Iterator[None]:
        """Lock the folder for one run. If it holds a model, that stays until the new run is complete."""
        with self.locked():
            self._point_at(self._home)
            self._move_replacement_in()
            self.refuse_unless_free(changes, overwrite)  # another command may have come first
            replacement = self._replacement()
            if replacement.record_file.exists() or (overwrite and self.weights.exists()):
                info(f"The model in {self.path} stays as it is until this run is complete.")
                self._point_at(replacement.local)
            try:
                yield
            finally:
                self._point_at(self._home)
            self._move_replacement_in()

    def _move_replacement_in(self) -> None:
        """Move a finished replacement in. It is copied first, so after a kill one of the two places holds it whole."""
        if not (new := self._replacement()).is_finished():
            return
        self.clear()
        for file in new.own_files():
            with atomic_path(self._home / file.relative_to(new.local)) as partial:
                shutil.copyfile(file, partial)
        self.upload_if_remote()
        new.record_file.unlink()
        self.upload_if_remote()
        new.clear()
        with suppress(OSError):
            new.local.rmdir()

    def locked(self) -> AbstractContextManager[object]:
        refusal = f"{self.path}: another command is training here. Give another --out."
        return self._mirror.claimed(refusal) if self._mirror else acquire_lock(self._home / ".lock", refusal)

    def clear(self) -> None:
        """Remove what a run writes, and nothing that the user put here. run.json is left to be replaced."""
        self.clear_checkpoints()
        for file in self.own_files():
            if file != self.record_file:
                file.unlink()
        for folder in (*self.events.glob("*/"), self.events):
            with suppress(OSError):  # it stays if the user has something in it
                folder.rmdir()

    def clear_checkpoints(self) -> None:
        """Remove the run's own checkpoints and half-written files. The folder stays if the user has files in it."""
        for path in self.checkpoints.glob("*"):
            if _CHECKPOINT.fullmatch(strip_partial_suffix(path.name)) or _UNFINISHED_TENSORS.fullmatch(path.name):
                path.unlink()
        with suppress(OSError):
            self.checkpoints.rmdir()
        run_files = {file.name for file in (*self._named_files(), self.record_file)}
        for path in self.local.glob("*"):
            name = strip_partial_suffix(path.name)
            if name != path.name and (name in run_files or name.startswith("step-")):
                path.unlink()

    def upload_if_remote(self) -> None:
        """Upload a run that lies on object storage. Call this whenever there is a new state to resume from."""
        if self._mirror:
            self._mirror.push()

    def log(self, record: Mapping[str, Any]) -> None:
        with explain_write_errors(self.log_file), self.log_file.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")

    def records(self) -> list[dict[str, Any]]:
        lines = self.log_file.read_text(encoding="utf-8").split("\n") if self.log_file.exists() else []
        return [json.loads(line) for line in lines[:-1]]  # the last is empty, or was cut by a kill

    def rewind_log(self, fit: str, step: int) -> None:
        """Drop what a fit logged after its checkpoint, since those steps are made again."""
        kept = [record for record in self.records() if record["fit"] != fit or record["step"] <= step]
        write_text(self.log_file, "".join(json.dumps(record) + "\n" for record in kept))
