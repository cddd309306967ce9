"""Finds the fill values that nothing declares: exact values at either end of the data, apart from all the rest."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_KEPT_AT_EACH_END = 8
_MOST_FILLS_AT_AN_END = 3
_MOST_CHANNELS_APART = 16
_FEWEST_SAMPLED = 4096
_WIDEST_STRIDE = 31
_FREQUENT_SHARE = 0.001
_FREQUENT_COUNT = 8
_CUSTOMARY_DIGITS = re.compile("9{2,}|8{3,}|7{4,}|3276[678]|6553[345]|214748364[78]|429496729[56]")
"""These are matched without the decimal point, since a fill value is often scaled along with the data."""
_HUGE = 1e15


class Suspect(NamedTuple):
    value: float
    sure: bool
    low: float
    high: float
    """The other values run from `low` to `high`."""


@dataclass
class Tally:
    """Counts the missing values, and estimates how often the lowest and highest values of each channel occur."""

    values: int = 0
    missing: int = 0
    ends: defaultdict[int, Counter[float]] = field(default_factory=lambda: defaultdict(Counter))

    def add(self, frames: NDArray[Any]) -> None:
        self.values += frames.size
        apart = frames.shape[-1] <= _MOST_CHANNELS_APART
        for channel, plane in enumerate(np.moveaxis(frames, -1, 0) if apart else [frames]):
            values = plane.ravel()
            if values.dtype.kind == "f" and (gaps := np.isnan(values)).any():
                self.missing += int(gaps.sum())
                values = values[~gaps]
            if values.size and values.dtype.kind != "b":
                self._count(channel, _count_ends(values))

    def merge(self, other: "Tally") -> None:
        self.values += other.values
        self.missing += other.missing
        for channel, counts in other.ends.items():
            self._count(channel, counts)

    def _count(self, channel: int, counts: Counter[float]) -> None:
        self.ends[channel].update(counts)
        for value in sorted(self.ends[channel])[_KEPT_AT_EACH_END:-_KEPT_AT_EACH_END]:
            del self.ends[channel][value]

    def holds(self, value: float) -> bool:
        return any(value in counts for counts in self.ends.values())

    def suspects(self) -> list[Suspect]:
        frequent = max(_FREQUENT_COUNT, _FREQUENT_SHARE * self.values / max(1, len(self.ends)))
        found = [suspect for counts in self.ends.values() for suspect in _suspects(counts, frequent)]
        return list({suspect.value: suspect for suspect in sorted(found, key=lambda one: one.sure)}.values())


def _count_ends(values: NDArray[Any]) -> Counter[float]:
    """Counts the two extremes exactly, and their neighbours in a sample. Each is named by its shortest decimal."""
    stride = min(_WIDEST_STRIDE, values.size // _FEWEST_SAMPLED | 1)
    distinct, counts = np.unique(values[::stride], return_counts=True)
    ends = (slice(_KEPT_AT_EACH_END), slice(-_KEPT_AT_EACH_END, None))
    found = {
        value: int(count) * stride for end in ends for value, count in zip(distinct[end], counts[end], strict=True)
    }
    found |= {value: int(np.count_nonzero(values == value)) for value in (values.min(), values.max())}
    return Counter({float(str(value)): count for value, count in found.items()})


def _suspects(counts: Counter[float], frequent: float) -> Iterator[Suspect]:
    """Tries each way to take a few values off the two ends, and yields the most that all look like fill values."""
    values = sorted(counts)
    cuts = [(a, b) for a in range(_MOST_FILLS_AT_AN_END + 1) for b in range(_MOST_FILLS_AT_AN_END + 1)]
    for below, above in sorted(cuts, key=sum, reverse=True):
        if below + above < len(values):
            rest = values[below : len(values) - above]
            outer = [*values[:below], *values[len(values) - above :]]
            verdicts = [_judge(value, counts[value], frequent, rest) for value in outer]
            if None not in verdicts:
                yield from (Suspect(v, bool(sure), rest[0], rest[-1]) for v, sure in zip(outer, verdicts, strict=True))
                return


def _judge(value: float, count: int, frequent: float, rest: list[float]) -> bool | None:
    """Returns True for an unmistakable fill value, False for a doubtful one, and None for data."""
    low, high = rest[0], rest[-1]
    gap = max(low - value, value - high)
    span = high - low
    varied = len(rest) >= _KEPT_AT_EACH_END  # a few levels, as of a mask or a drawing, lie apart by nature
    customary = _CUSTOMARY_DIGITS.fullmatch(f"{abs(value):.{6 if value % 1 else 12}g}".replace(".", "").strip("0"))
    if abs(value) >= _HUGE and gap > 1000 * span and (varied or not span or count >= frequent):
        return True
    if customary and value <= -99 and (low >= 0 or gap > span):
        return (count > 1 or value <= -999) and (low >= 0 or gap > 3 * span or value <= -999)
    if customary and value >= 999 and gap > span / 4 and (count > 1 or gap > 10 * span):
        return gap > span and varied
    if not value or not varied or count < frequent:
        return None
    if (value in (-1, -9, -9.9, -9.99) and low >= 0) or (value in (255, 254, -128) and gap > max(8, span / 8)):
        return False
    if customary and value <= -999 and gap > span / 8:
        return False
    # A radar's floor for no echo, such as -32 dBZ, is no further from the echoes than a few times their range.
    return False if gap > 10 * span else None
