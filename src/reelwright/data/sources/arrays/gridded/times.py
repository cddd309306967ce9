"""Reads times in any CF calendar, finds their usual step and their holes, and continues them."""

import datetime
import functools
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from reelwright.io.extras import import_extra

Seconds = NDArray[np.float64]

EPOCH = "seconds since 1970-01-01"
_DAY = 86_400
_MONTH = 365.2425 / 12 * _DAY
_UNITS = {
    "nanosecond nanosec ns": 1e-9,
    "microsecond microsec us": 1e-6,
    "millisecond millisec msec ms": 1e-3,
    "second sec s": 1,
    "minute min": 60,
    "hour hr h": 3600,
    "day d": _DAY,
    "week": 7 * _DAY,
}
_SECONDS_IN = {word + end: size for words, size in _UNITS.items() for word in words.split() for end in ("s", "")}
_MONTHS_IN = {"month": 1, "months": 1, "year": 12, "years": 12}
_STAMP = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_]?(\d\d)[-_]?(\d\d)(?:[-_T.]?(\d\d)(?:[-:]?(\d\d)(?:[-:]?(\d\d))?)?)?(?!\d)"
)
_HOLE_STEPS = 1.5
_MONTHS_EXAMINED = 24


def _cftime() -> Any:
    return import_extra("cftime", "xarray", "Reading times")


def holds_dates(variable: Any) -> bool:
    if variable.dtype.kind == "O":
        return variable.ndim <= 1 and variable.size > 0 and hasattr(variable.values.flat[0], "calendar")
    return variable.dtype.kind == "M" or " since " in str(variable.attrs.get("units", "")).lower()


@dataclass(frozen=True, eq=False)
class Times:
    values: Seconds
    """Seconds since 1970 if there is a `calendar`, and otherwise numbers of `units`."""
    calendar: str | None = None
    units: str = ""

    @classmethod
    def of(cls, variable: Any) -> Self:
        values = np.atleast_1d(variable.values).ravel()
        if values.dtype.kind == "M":
            return cls((values - np.datetime64(0, "s")) / np.timedelta64(1, "s"), "proleptic_gregorian")
        if values.dtype.kind == "m":
            return cls(values / np.timedelta64(1, "s"), None, "seconds")
        if values.dtype.kind == "O":
            return cls(_as_seconds(values, values[0].calendar), values[0].calendar)
        values = values.astype(np.float64)
        units = str(variable.attrs.get("units", "")).strip()
        if not (parts := re.fullmatch(r"(\w+)\s+since\s+(.+)", units, re.IGNORECASE)):
            return cls(values, None, units)
        unit = parts[1].lower()
        calendar = str(variable.attrs.get("calendar", "standard")).lower()
        with suppress(ValueError, KeyError, TypeError):  # such as "days since the start"
            origin = _cftime().num2date(0, f"seconds since {parts[2]}", calendar)
            start = _as_seconds([origin], calendar)[0]
            if unit not in _MONTHS_IN:
                return cls(start + values * _SECONDS_IN[unit], calendar)
            months, shares = np.divmod(_month_number(origin) + values * _MONTHS_IN[unit], 1)
            first, length = _month_spans(months, calendar)
            into_month = start - _month_spans([_month_number(origin)], calendar)[0]
            return cls(first + np.minimum(into_month + shares * length, length - 1), calendar)
        return cls(values, None, parts[1])

    @classmethod
    def in_name(cls, name: str) -> Self | None:
        """Reads a time such as 20160711_2045 from a file's name."""
        with suppress(ValueError, IndexError):
            year, month, day, hour, minute, second = (int(part or 0) for part in _STAMP.findall(name)[-1])
            moment = datetime.datetime(year, month, day, hour, minute, second, tzinfo=datetime.UTC)
            return cls(np.array([moment.timestamp()]), "standard")
        return None

    @functools.cached_property
    def step(self) -> float | None:
        """The usual step, in the units of `values`, which must rise."""
        steps = np.diff(self.values)
        if not len(steps):
            return None
        middle = np.quantile(steps, 0.5, method="lower")
        # A mean undoes jitter and the rounding of times that were stored as float32.
        usual = steps[abs(steps - middle) < middle * (_HOLE_STEPS - 1)].mean()
        rounded = (round(usual, digits) for digits in (-2, -1, 0, 3))
        tolerance = np.ptp(steps[abs(steps - usual) <= usual / 4], axis=0) if abs(usual - middle) <= usual / 4 else 0
        return float(next((one for one in rounded if abs(one - usual) <= tolerance / len(steps) + 1e-9 * usual), usual))

    @property
    def step_seconds(self) -> float | None:
        size = 1 if self.calendar else _SECONDS_IN.get(self.units.lower())
        if self._monthly:
            return self._monthly[0] * _MONTH
        return self.step * size if self.step and size else None

    def holes(self) -> list[int]:
        return (np.flatnonzero(np.diff(self.values) >= _HOLE_STEPS * (self.step or 0)) + 1).tolist()

    def short_steps(self) -> int:
        return int((np.diff(self.values) <= (self.step or 0) / _HOLE_STEPS).sum())

    def after(self, index: int, steps: NDArray[Any]) -> Seconds:
        """Returns the times that lie these numbers of steps after one of its own."""
        if not (self._monthly and self.calendar):
            return self.values[index] + steps * (self.step or 1)
        months, anchor = self._monthly
        last = _month_number(_cftime().num2date(self.values[index], EPOCH, self.calendar))
        first, length = _month_spans(last + months * np.r_[0, steps], self.calendar)
        anchors = first + anchor * length
        return anchors[1:] + self.values[index] - anchors[0]

    @functools.cached_property
    def _monthly(self) -> tuple[int, float] | None:
        """The months in a step, and whether times keep their distance from a month's start (0), middle or end (1)."""
        if not self.calendar or (self.step or 0) < 28 * _DAY:
            return None
        recent = self.values[-_MONTHS_EXAMINED:]
        first, length = _month_spans(
            list(map(_month_number, _cftime().num2date(recent, EPOCH, self.calendar))), self.calendar
        )
        spread, anchor = min((np.ptp(recent - first - anchor * length), anchor) for anchor in (0, 0.5, 1))
        is_monthly = spread < 1 or (spread <= 1.5 * _DAY and np.ptp(np.diff(recent)) > 0)
        return (round((self.step or 0) / _MONTH), anchor) if is_monthly else None


def _as_seconds(dates: Any, calendar: str) -> Seconds:
    return np.asarray(_cftime().date2num(dates, EPOCH, calendar), np.float64)


def _month_number(date: Any) -> int:
    return date.year * 12 + date.month - 1


def _month_spans(months: Any, calendar: str) -> tuple[Seconds, Seconds]:
    """Returns the start and the length of each month."""
    date = functools.partial(_cftime().datetime, day=1, calendar=calendar)
    first, end = (
        _as_seconds([date(int(month + later) // 12, int(month + later) % 12 + 1) for month in months], calendar)
        for later in (0, 1)
    )
    return first, end - first
