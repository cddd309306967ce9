"""Keeps each finished video's results in the cache, so that the same command goes on after a kill.

A command has one file, with a line of JSON for each video. A line that a kill cut short does not parse, and its video
is done again.
"""

from __future__ import annotations

import base64
import hashlib
import io
import json
import threading
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import av
import numpy as np
import torch

import reelwright
from reelwright.io import cache_entries
from reelwright.io.errors import Problem
from reelwright.io.progress import warn
from reelwright.io.remote_cache import entry_folder
from reelwright.media.video_source import hash_parts
from reelwright.tasks.parallel.jobs import VideoJob, WrittenFiles

if TYPE_CHECKING:
    from reelwright.tasks.trained_model import TrainedModel


def model_identity(model: TrainedModel[Any]) -> str:
    """Return a hash of all that a built-in model's answers depend on. The weights are those in memory."""
    versions = reelwright.__version__, torch.__version__, av.__version__
    hardware = model.hardware.device, model.hardware.arithmetic
    digest = hashlib.sha256(ascii((versions, hardware, model.name, vars(model.record))).encode())
    for name, tensor in model.tensors():
        digest.update(ascii((name, tensor.shape, tensor.dtype)).encode())
        values = tensor.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
        digest.update(values.view(torch.uint8).numpy().data)
    return digest.hexdigest()


class Journal:
    def __init__(self, command: str, source: str, jobs: Sequence[VideoJob], types: Sequence[type]) -> None:
        """`command` stands for the model and the options, and `types` are the dataclasses among the results."""
        self._path = entry_folder("results", command).with_suffix(".jsonl")
        self._types = {kind.__name__: kind for kind in (Problem, WrittenFiles, *types)}
        self._keys = [(version := job.version()) and hash_parts(version) for job in jobs]
        self._lock = threading.Lock()
        self._warned = False
        cache_entries.use(self._path, source)
        stored = self._read_lines()
        self.done = {place: stored[key] for place, key in enumerate(self._keys) if key in stored}
        """For each job that an earlier command finished, where its line begins."""
        self._file = self._path.open("rb") if self.done else None  # it stays readable if another command removes it

    def _read_lines(self) -> dict[str, int]:
        offsets = {}
        offset = 0
        with suppress(OSError), self._path.open("rb") as file:
            for line in file:
                with suppress(ValueError, KeyError, TypeError):
                    key, results = self._parse(line)
                    if all(result.are_untouched() for result in results if isinstance(result, WrittenFiles)):
                        offsets[key] = offset
                offset += len(line)
        return offsets

    def _parse(self, line: bytes) -> tuple[str, Sequence[Any]]:
        checksum, _, text = line.rstrip().partition(b" ")
        if int(checksum, 16) != zlib.crc32(text):
            raise ValueError("the line is damaged")
        key, results = json.loads(text)
        return key, self._decode(results)

    def results(self, place: int) -> Sequence[Any]:
        assert self._file
        self._file.seek(self.done[place])
        return self._parse(self._file.readline())[1]

    def can_keep(self, place: int) -> bool:
        return self._keys[place] is not None

    def keep(self, place: int, results: Sequence[Any]) -> None:
        """Add a video's results. A cache that is full or read-only does not stop the command."""
        if not self.can_keep(place):
            return
        text = json.dumps([self._keys[place], _encode(tuple(results))]).encode()
        with self._lock:
            try:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with self._path.open("ab") as file:
                    # The line break comes first, so that a line that was cut short does not spoil this one.
                    file.write(b"\n%08x %s" % (zlib.crc32(text), text))
            except OSError as error:
                if not self._warned:
                    warn(f"{self._path}: cannot be written ({error.strerror}), so this command could not be resumed.")
                self._warned = True

    def close(self, remove: bool) -> None:
        if self._file:
            self._file.close()
        if remove:
            with suppress(OSError):
                self._path.unlink()
        elif self._path.exists():
            cache_entries.trim()

    def _decode(self, value: Any) -> Any:
        match value:
            case ["tuple", items]:
                return tuple(map(self._decode, items))
            case ["dict", items]:
                return dict(self._decode(items))
            case ["path", text]:
                return Path(text)
            case ["array", text]:
                return np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False)
            case [name, items]:
                return self._types[name](*self._decode(items))
        return value


def _encode(value: Any) -> Any:
    """Return a value for JSON: a scalar as it is, and anything else beside the name of its kind."""
    if isinstance(value, tuple):
        return ["tuple", list(map(_encode, value))]
    if isinstance(value, dict):
        return ["dict", _encode(tuple(value.items()))]
    if isinstance(value, Path):
        return ["path", str(value)]
    if isinstance(value, np.ndarray):
        buffer = io.BytesIO()
        np.save(buffer, value)
        return ["array", base64.b64encode(buffer.getvalue()).decode()]
    if is_dataclass(value):
        return [type(value).__name__, _encode(tuple(getattr(value, field.name) for field in fields(value)))]
    assert not isinstance(value, list), "a list would be read back as a pair of a kind and a value"
    return value.item() if isinstance(value, np.generic) else value
