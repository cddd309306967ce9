"""Reads TensorFlow's Example and SequenceExample messages."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.data.sources.names import label_names
from reelwright.data.sources.records.protos import MalformedError, locate_field, parse

StoredValue = bytes | str
"""A label or a name is stored as bytes or as a number, which is kept here as its digits."""


class Feature:
    """Holds a list of one `kind`: bytes, floats or integers."""

    def __init__(self, message: Any) -> None:
        fields = message.ListFields()
        self.kind: str = fields[0][0].name if fields else "bytes"
        self._list = getattr(message, self.kind)

    def blobs(self) -> list[bytes]:
        self._require("bytes")
        return list(self._list.value)

    def numbers(self) -> NDArray[Any]:
        if self.kind == "integers":
            return np.array(self._list.value, np.int64)
        self._require("floats")
        return np.frombuffer(self.raw_bytes(), "<f4")

    def stored(self) -> list[StoredValue]:
        return list(self.blobs() if self.kind == "bytes" else map(str, self.numbers()))

    def raw_bytes(self) -> bytes:
        """Returns the values back to back, as a file encodes them."""
        if self.kind == "bytes":
            return b"".join(self.blobs())
        packed = self._list.SerializeToString()
        start, end = next(locate_field(packed, (0, len(packed)), 1)) if self._list.value else (0, 0)
        return packed[start:end]

    def _require(self, kind: str) -> None:
        if self.kind != kind and self._list.value:
            raise MalformedError(f"it has {self.kind} where {kind} belong")


def decode_names(rows: Sequence[tuple[StoredValue, ...]]) -> list[tuple[str, ...]]:
    """Converts one key's values in each record to text.

    Some writers store an integer's own bytes. The byte 65 alone might be "A", so all the records decide together.
    """
    distinct = set(rows)
    blobs = {value for row in distinct for value in row if isinstance(value, bytes) and value}
    numbers: dict[StoredValue, int] = {}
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
    """Parses a SequenceExample, or an Example, which is one that has only a context."""

    def __init__(self, payload: bytes) -> None:
        self.payload = payload
        message = parse("SequenceExample", payload)
        self._context = {entry.key.decode(errors="replace"): entry.value for entry in message.context.entries}
        self._lists = {entry.key.decode(errors="replace"): entry.value for entry in message.feature_lists.entries}
        self.keys = sorted({*self._context, *self._lists})
        self._spellings = {key.lower(): key for key in self.keys}

    def find_keys(self, names: Iterable[str]) -> list[str]:
        """Returns the keys that have these lower-case names, in any letter case."""
        return [self._spellings[name] for name in names if name in self._spellings]

    def is_sequence(self, key: str) -> bool:
        return key in self._lists

    def steps(self, key: str) -> list[Feature]:
        """Returns a feature for each time step. A feature of the context is a single step."""
        if key not in self.keys:
            raise MalformedError(f"it has no key {key!r}")
        return list(map(Feature, self._lists[key].steps if key in self._lists else [self._context[key]]))

    def blobs(self, key: str) -> list[bytes]:
        return [blob for step in self.steps(key) for blob in step.blobs()]

    def numbers(self, key: str) -> NDArray[Any]:
        parts = [step.numbers() for step in self.steps(key)]
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.float32), *parts])

    def stored(self, key: str | None) -> tuple[StoredValue, ...]:
        """Returns the values that `decode_names` takes, or none if the record lacks the key."""
        steps = self.steps(key) if key is not None and key in self.keys else []
        return tuple(value for step in steps for value in step.stored())
