"""Resolves --weights for any task, whether it names a run folder, a file, or another library's folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from reelwright.io.errors import ReelwrightError
from reelwright.io.remote import stat_object
from reelwright.io.remote_cache import local_copy
from reelwright.io.urls import as_path, storage_url
from reelwright.media.fingerprint import Fingerprint
from reelwright.runtime.run_folder import RunFolder
from reelwright.runtime.run_record import RunRecord
from reelwright.runtime.seen_footage import SeenFootage


@dataclass(frozen=True)
class InitialWeights:
    """The weights that a run starts from."""

    path: Path
    """The local file or folder, which for a URL is a copy in the cache."""
    record: RunRecord | None
    """The record, if `path` is a run folder."""

    @classmethod
    def at(cls, place: Path | None) -> Self | None:
        if place is None:
            return None
        path = _local(place)
        run = RunFolder(path)
        return cls(path, run.finished(RunRecord) if run.record_file.is_file() else None)

    @property
    def weights_file(self) -> Path:
        return RunFolder(self.path).weights if self.record else self.path

    def own_file(self) -> Path:
        """Return the weights file of a task that reads no other library's folders, so that a folder must be a run."""
        if self.path.is_dir():
            RunFolder(self.path).finished(RunRecord)
        return self.weights_file


def inherited_footage(weights: Path | None) -> Sequence[Fingerprint]:
    """Return the footage that the initial weights were trained on, if they are a run or lie in one."""
    if (initial := InitialWeights.at(weights)) is None:
        return ()
    run = RunFolder(initial.path if initial.record else initial.path.resolve().parent)
    if not initial.record and not (initial.path.is_file() and (run.videos.is_file() or run.is_finished())):
        return ()
    return SeenFootage.read(run, "give a copy of its model.safetensors from outside the run").trained


def _local(place: Path) -> Path:
    """Return a local path. For a URL that is a copy of a run, of a file within its run, or of a file alone."""
    if (url := storage_url(place)) is None:
        return place
    if (stored := stat_object(url)) is None:
        if not (run := RunFolder(place)).record_file.exists():
            raise ReelwrightError(f"{url}: is no file and no run folder. Correct --weights.")
        run.finished(RunRecord)
        return run.local
    above, _, name = url.rpartition("/")
    if stat_object(f"{above}/run.json") and (copy := RunFolder(as_path(above)).local / name).exists():
        return copy
    return local_copy(stored)
