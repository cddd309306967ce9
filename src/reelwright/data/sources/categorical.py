"""Holds a column as a number for each row, so that work on a million rows is done by NumPy, or once for each value."""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.int64]


class Categorical(Sequence[Any]):
    """A column whose distinct values are numbered in the order in which they first appear. None has the code -1."""

    def __init__(self, numbers: NDArray[np.integer[Any]], read: Callable[[Codes], list[Any]]) -> None:
        """Take small numbers that are equal where the values are, or -1, and a function from rows to their values."""
        rows = np.arange(len(numbers))
        first = np.full(numbers.max(initial=-1) + 2, len(numbers))
        np.minimum.at(first, numbers, rows)
        first[-1] = -1
        self.firsts: Codes = np.flatnonzero(first[numbers] == rows)
        """The first row of each value."""
        renumbered = np.full(len(first), -1)
        renumbered[numbers[self.firsts]] = rows[: len(self.firsts)]
        self.codes: Codes = renumbered[numbers]
        self._read = read

    @classmethod
    def of(cls, column: "Sequence[Hashable] | Codes") -> "Categorical":
        """Encode a column of values, or an array of group numbers."""
        if isinstance(column, Categorical):
            return column
        if isinstance(column, np.ndarray):
            return cls(column, lambda rows: column[rows].tolist())
        numbers: dict[Hashable, int] = {None: -1}
        codes = np.array([numbers.setdefault(value, len(numbers) - 1) for value in column], np.int64)
        return cls(codes, lambda rows: [column[row] for row in rows.tolist()])

    @classmethod
    def joined(cls, parts: Sequence["Categorical"]) -> "Categorical":
        if len(parts) == 1:
            return parts[0]
        distinct = cls.of([value for part in parts for value in part.values])
        tables = np.split(distinct.codes, np.cumsum([len(part.firsts) for part in parts])[:-1])
        codes = np.concatenate([np.r_[table, -1][part.codes] for table, part in zip(tables, parts, strict=True)])
        return cls(codes, lambda rows: [distinct.values[code] for code in codes[rows].tolist()])

    @functools.cached_property
    def values(self) -> list[Any]:
        """The distinct values other than None, by their codes."""
        return self._read(self.firsts)

    @functools.cached_property
    def counts(self) -> Codes:
        """The number of rows that have each of the `values`."""
        return np.bincount(self.codes + 1, minlength=1)[1:]

    @property
    def missing(self) -> NDArray[np.bool_]:
        return self.codes < 0

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, row: Any) -> Any:
        return None if (code := self.codes[row]) < 0 else self.values[code]

    def __iter__(self) -> Iterator[Any]:
        return map([*self.values, None].__getitem__, self.codes.tolist())

    def take(self, rows: "Sequence[int] | Codes") -> "Categorical":
        chosen = np.asarray(rows, np.int64)
        return Categorical(self.codes[chosen], lambda places: self._read(chosen[places]))

    def where(self, test: Callable[[Any], object]) -> NDArray[np.bool_]:
        """Return which rows have a value that passes the test. It is not given None, which fails."""
        return np.array([*(bool(test(value)) for value in self.values), False])[self.codes]

    def repeated(self) -> NDArray[np.bool_]:
        """Return which rows have a value that another row has too."""
        return np.asarray(np.r_[self.counts > 1, False][self.codes])

    def rows_by_value(self) -> list[Codes]:
        """Return the rows of each of the `values`."""
        narrow = (self.codes + 1).astype(np.min_scalar_type(len(self.firsts)))  # NumPy has a radix sort for these
        rows = np.argsort(narrow, kind="stable")[np.count_nonzero(self.missing) :]
        return np.split(rows, np.cumsum(self.counts))[:-1]
