"""Writes every file that users ask for, and never replaces an input or, unasked, a file of their own.

It writes under a temporary name and renames, and holds a lock meanwhile. It replaces only what it wrote itself and
nobody has changed since, unless `overwrite` is given. It never replaces an input.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, Self

import filelock

from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.io.files import PARTIAL_SUFFIX, atomic_replace, explain_write_errors, make_folder, require_local
from reelwright.io.locks import temporary_lock
from reelwright.io.output_manifest import FileDigest, OutputManifest


class Inputs(Protocol):
    """Holds the paths that a command reads."""

    def includes(self, path: Path) -> bool:
        """Tell whether the file is read."""

    def surrounds(self, path: Path) -> bool:
        """Tell whether a file of this name would be taken for a frame or a mask of an input."""

    def may_include(self, path: Path) -> bool:
        """Tell whether the file looks like part of the data, even if this command passes over it."""


@dataclass
class Outputs:
    """The outputs of one kind that a command writes."""

    kind: str
    """An example is `export`. An earlier output of another kind counts as the user's own file."""
    inputs: Inputs
    overwrite: bool
    _manifests: dict[Path, OutputManifest] = field(default_factory=dict)

    def file(self, path: Path, root: Path | None = None) -> "OutputFile":
        """Refuse at once a place that is not free. The manifest lies in `root`, by default the file's own folder."""
        key = hashlib.sha256(os.fsencode(path.name.casefold())).hexdigest()[:12]
        target = OutputFile(self, path, root or path.parent, _Lock(path, path.parent, f".reelwright-{key}"))
        target.require_free()
        return target

    def folder(self, path: Path, root: Path, names: Iterable[str], pattern: str) -> "OutputFolder":
        """Return a set of files that belong together, such as a video's masks. `pattern` finds an earlier set's."""
        lock = _Lock(path, path, ".reelwright")
        target = OutputFolder(self, path, root, lock, [OutputFile(self, path / n, root, lock) for n in names], pattern)
        target.require_free()
        return target

    def remove_earlier(self, files: Iterable[Path], root: Path) -> None:
        """Remove those of the files that are unchanged outputs of this kind, and no inputs."""
        manifest = self.manifest(root)
        for file in files:
            if manifest.is_unchanged(file, self.kind) and not self.inputs.includes(file):
                with explain_write_errors(file):
                    file.unlink()

    def manifest(self, root: Path) -> OutputManifest:
        return self._manifests.get(root) or self._manifests.setdefault(root, OutputManifest(root))


@dataclass
class _Lock:
    """A lock whose holder alone uses `partial`, so that what a killed command left there can go."""

    output: Path
    folder: Path
    stem: str
    held: bool = False

    @property
    def partial(self) -> Path:
        return self.folder / f"{self.stem}{PARTIAL_SUFFIX}"

    @contextmanager
    def hold(self) -> Iterator[None]:
        if self.held:
            yield
            return
        new_folders = [folder for folder in (self.folder, *self.folder.parents) if not folder.exists()]
        with ExitStack() as stack:
            stack.callback(_remove_if_empty, new_folders)
            make_folder(self.folder)
            with explain_write_errors(self.output):
                try:
                    stack.enter_context(temporary_lock(self.folder / f"{self.stem}.lock", wait=False))
                except filelock.Timeout:
                    raise ReelwrightError(
                        f"{self.output}: another command is writing it. Wait for that one, or give another place."
                    ) from None
                self.partial.unlink(missing_ok=True)
            self.held = True
            stack.callback(setattr, self, "held", False)
            yield


def _remove_if_empty(folders: Iterable[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()


@dataclass
class _Output:
    outputs: Outputs
    path: Path
    root: Path
    lock: _Lock

    def require_free(self) -> None:
        raise NotImplementedError

    @contextmanager
    def locked(self) -> Iterator[Self]:
        """Keep other commands away during the work that leads to this output."""
        with self.lock.hold():
            self.require_free()
            yield self


@dataclass
class OutputFile(_Output):
    repeatable: bool = True
    """What cannot be made again, such as the record of a camera, counts as the user's own file."""

    def __str__(self) -> str:
        return str(self.path)

    def require_free(self) -> None:
        path = self.path
        outputs = self.outputs
        require_local(path)
        exists = os.path.lexists(path)
        if exists and outputs.inputs.includes(path):
            raise UsageError(f"{path}: is an input, and would be lost. Give another place.")
        if outputs.inputs.surrounds(path):
            raise UsageError(f"{path.parent}: holds the input's frames or masks. Give another place.")
        if not exists or outputs.manifest(self.root).is_unchanged(path, outputs.kind):
            return
        if path.exists() and not path.is_file():
            raise UsageError(f"{path}: is there already, and is not a plain file. Give another place.")
        if outputs.inputs.may_include(path):
            raise UsageError(f"{path}: lies in the data's folder, and would be lost. Move it, or give another place.")
        if not outputs.overwrite:
            raise UsageError(
                f"{path}: is there already, and would be lost: it is not an earlier {outputs.kind} that reelwright can "
                "make again, or it has been changed since. Give another place, or --overwrite to replace it."
            )

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a path to write, which takes the file's place once it is whole."""
        with self.lock.hold(), atomic_replace(self.path, self.lock.partial) as partial:
            yield partial
            self.require_free()  # the user may have saved something here meanwhile
            self._add_to_manifest(FileDigest.of(partial))

    @contextmanager
    def appending(self) -> Iterator[Callable[[bytes], None]]:
        """Start an empty file that other programs can follow. Each piece is added whole, or not at all."""
        digest = hashlib.sha256()
        size = 0

        def append(piece: bytes) -> None:
            nonlocal size
            digest.update(piece)
            with explain_write_errors(self.path):
                self._add_to_manifest(FileDigest(size + len(piece), digest.hexdigest()))
                try:
                    while piece:
                        piece = piece[file.write(piece) :]
                except OSError:
                    file.truncate(size)
                    raise
                size = file.tell()

        with self.lock.hold(), ExitStack() as stack:
            with self.writing() as partial:
                partial.touch()
            with explain_write_errors(self.path):
                file = stack.enter_context(self.path.open("ab", buffering=0))
            yield append
            with explain_write_errors(self.root):
                self.outputs.manifest(self.root).compact()

    def _add_to_manifest(self, content: FileDigest) -> None:
        if self.repeatable:
            self.outputs.manifest(self.root).add(self.path, self.outputs.kind, content)


@dataclass
class OutputFolder(_Output):
    files: list[OutputFile]
    pattern: str

    def require_free(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"{self.path}: is a file, where a folder is needed. Move it, or give another place.")
        for file in self.files:
            file.require_free()

    def remove_earlier(self, *related_files: Path) -> None:
        """Remove what is left of an earlier set, which would pass for part of this one. The user's files stay."""
        self.outputs.remove_earlier([*self.path.glob(self.pattern), *related_files], self.root)
