"""Records the footage that a model and its initial weights were trained on, and that which its run held out."""

import json
import sys
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from reelwright.io.errors import ReelwrightError
from reelwright.io.files import atomic_path, write_json
from reelwright.media.fingerprint import Fingerprint, from_arrays, to_arrays
from reelwright.runtime.run_folder import RunFolder

_DAMAGE = (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class SeenFootage:
    trained: Sequence[Fingerprint] = ()
    digests: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """The digests of the examples, under `train` and `val`."""
    frames: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """Each side's first frame and stop, for a recording that lies on both because it was split by time."""

    @classmethod
    def of(cls, train: Sequence[Fingerprint], val: Sequence[Fingerprint], inherited: Sequence[Fingerprint]) -> Self:
        trained: dict[object, Fingerprint] = {}
        for fingerprint in (*train, *inherited):
            trained.setdefault(
                (fingerprint.digest, fingerprint.first, fingerprint.stop, fingerprint.region), fingerprint
            )
        by_digest = {fingerprint.digest: fingerprint for fingerprint in train}
        frames = {}
        for held in val:
            if (earlier := by_digest.get(held.digest)) and earlier.stop <= held.first:
                frames = {"train": [earlier.first, earlier.stop], "val": [held.first, held.stop]}
        digests = {"train": _digests(trained.values()), "val": _digests(val)}
        return cls(list(trained.values()), digests, frames)

    @classmethod
    def read(cls, run: RunFolder | None, remedy: str) -> Self:
        """Read a run's record of its footage. Published weights have no run, so their record is empty."""
        if run is None:
            return cls()
        file = run.videos
        try:
            used = json.loads(file.read_text(encoding="utf-8"))
            digests = {side: frozenset(used[side]) for side in ("train", "val")}
            frames = dict(used.get("frames", {}))
            if "footage" not in used:
                return cls(_from_digests(digests, frames), digests, frames)
            file = run.trained_on
            with np.load(file, allow_pickle=False) as arrays:
                return cls(from_arrays(arrays), digests, frames)
        except _DAMAGE as error:
            raise ReelwrightError(
                f"{run.path}: its {file.name} is missing or damaged, so what the model was trained on cannot be kept "
                f"out of a score. Restore the file, or {remedy}."
            ) from error

    def write(self, run: RunFolder) -> None:
        arrays: dict[str, Any] = to_arrays(self.trained)
        with atomic_path(run.trained_on) as partial, partial.open("wb") as file:
            np.savez_compressed(file, **arrays)
        used: dict[str, Any] = {side: sorted(digests) for side, digests in self.digests.items()}
        write_json(run.videos, used | {"frames": self.frames, "footage": run.trained_on.name})

    def used_as(self, side: str, fingerprint: Fingerprint) -> Fingerprint | None:
        """Return the part of this whole example that the run had on that side, if any."""
        if fingerprint.digest not in self.digests.get(side, ()):
            return None
        return fingerprint.part(*self.frames[side]) if self.split_by_time(fingerprint) else fingerprint

    def split_by_time(self, fingerprint: Fingerprint) -> bool:
        return bool(self.frames) and all(fingerprint.digest in digests for digests in self.digests.values())


def _digests(fingerprints: Iterable[Fingerprint]) -> frozenset[str]:
    return frozenset(fingerprint.digest for fingerprint in fingerprints)


def _from_digests(digests: Mapping[str, frozenset[str]], frames: Mapping[str, Sequence[int]]) -> list[Fingerprint]:
    """Make fingerprints for a run that kept no signatures. They recognise the same file, and intervals of it."""
    fingerprints = []
    for digest in sorted(digests["train"]):
        first, stop = frames["train"] if frames and digest in digests["val"] else (0, sys.maxsize)
        fingerprints.append(Fingerprint("a training video", digest, first, stop, digest))
    return fingerprints
