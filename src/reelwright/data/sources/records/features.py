"""TensorFlow's Example and SequenceExample messages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.data.sources.names import label_names
from reelwright.data.sources.records.wire import SIZED, Extent, Malformed, fields, integers, values

Stored = bytes | str
"""A label or a name as it lies in a record. A number is its digits."""

BYTES, FLOATS, INTEGERS = 1, 2, 3
_KIND_NAMES = {BYTES: "bytes", FLOATS: "floats", INTEGERS: "integers"}


@dataclass(frozen=True)
class Feature:
    data: bytes
    kind: int
    parts: list[Extent]

    def blobs(self) -> list[memoryview]:
        self._require(BYTES)
        return [memoryview(self.data)[start:end] for start, end in self.parts]

    def numbers(self) -> NDArray[Any]:
        if self.kind == INTEGERS:
            return np.array(integers(self.data, self.parts), np.int64)
        self._require(FLOATS)
        pieces = [memoryview(self.data)[start:end] for start, end in self.parts]
        if any(len(piece) % 4 for piece in pieces):
            raise Malformed("a list of floats is cut short")
        return np.frombuffer(pieces[0] if len(pieces) == 1 else b"".join(pieces), "<f4")

    def stored(self) -> list[Stored]:
        return list(map(bytes, self.blobs()) if self.kind == BYTES else map(str, self.numbers()))

    def _require(self, kind: int) -> None:
        if self.kind != kind and self.parts:
            raise Malformed(f"it has {_KIND_NAMES[self.kind]} where {_KIND_NAMES[kind]} belong")


def as_names(rows: Sequence[tuple[Stored, ...]]) -> list[tuple[str, ...]]:
    """One key's values in each record, as text.

    Some writers store an integer's own bytes. The byte 65 alone might be "A", so all the records decide together.
    """
    distinct = set(rows)
    blobs = {value for row in distinct for value in row if isinstance(value, bytes) and value}
    numbers: dict[Stored, int] = {}
    if _are_integers(blobs):
        numbers = {blob: int.from_bytes(blob, "little", signed=len(blob) > 1) for blob in blobs}
    names = {row: label_names([numbers.get(value, value) for value in row]) for row in distinct}
    return list(map(names.__getitem__, rows))


def _are_integers(blobs: set[bytes]) -> bool:
    lengths = set(map(len, blobs))
    if lengths == {1}:  # as text, these would be letters and digits, or a pair such as + and -
        return not all(map(bytes.isalnum, blobs)) and (len(blobs) > 2 or not all(32 < blob[0] < 127 for blob in blobs))
    return lengths <= {1, 2, 4, 8} and any(min(blob.rstrip(b"\r\n") or blob) < 32 for blob in blobs)


class Record:
    """An Example is a SequenceExample that has only a context."""

    def __init__(self, payload: bytes) -> None:
        self._data = payload
        self._context, self._lists = self._entries(1), self._entries(2)

    def _entries(self, number: int) -> dict[str, Extent]:
        data, found = self._data, {}
        for section in values(data, (0, len(data)), number):
            for entry in values(data, section, 1):
                parts = {part: extent for part, _, extent in fields(data, entry)}
                found[data[slice(*parts.get(1, (0, 0)))].decode(errors="replace")] = parts.get(2, (0, 0))
        return found

    def _feature(self, extent: Extent) -> Feature:
        for kind, wire_type, inner in fields(self._data, extent):
            if kind in _KIND_NAMES and wire_type == SIZED:
                return Feature(self._data, kind, values(self._data, inner, 1))
        return Feature(self._data, BYTES, [])

    def keys(self) -> list[str]:
        return sorted({*self._context, *self._lists})

    def __contains__(self, key: str) -> bool:
        return key in self._context or key in self._lists

    def is_sequence(self, key: str) -> bool:
        return key in self._lists

    def steps(self, key: str) -> list[Feature]:
        """One for each time step; a feature of the context is a single step."""
        if key not in self:
            raise Malformed(f"it has no key {key!r}")
        extents = values(self._data, self._lists[key], 1) if key in self._lists else [self._context[key]]
        return list(map(self._feature, extents))

    def blobs(self, key: str) -> list[memoryview]:
        return [blob for step in self.steps(key) for blob in step.blobs()]

    def numbers(self, key: str) -> NDArray[Any]:
        parts = [step.numbers() for step in self.steps(key)]
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.float32), *parts])

    def stored(self, key: str | None) -> tuple[Stored, ...]:
        """For `as_names`. Empty if the record lacks the key."""
        steps = self.steps(key) if key is not None and key in self else []
        return tuple(value for step in steps for value in step.stored())
