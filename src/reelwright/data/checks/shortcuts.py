"""Classes that can be told without looking at what the videos show."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.data.checks.survey import Survey
from reelwright.io.errors import Problem

_LEAST_RECALL = _LEAST_PRECISION = 0.8
_LEAST_BALANCED_ACCURACY = 0.85
_MOST_CHANCE = 0.05
_TOO_MANY_FOR_CHANCE = 200
_REMEDY = "Add videos of other classes that are alike in this, or the model may learn it in place of the content."


@dataclass(frozen=True)
class _Rule:
    words: str
    members: int
    others: int
    """How many videos it takes in, of the class and not of it."""


def shortcut_findings(survey: Survey) -> Iterator[Problem]:
    rows_of = defaultdict(list)
    for row, labels in enumerate(survey.labels):
        for label in labels:
            rows_of[label].append(row)
    if len(rows_of) < 2:
        return
    for what, (values, names, ordered) in _properties(survey).items():
        distinct, first, places, totals = np.unique(values, return_index=True, return_inverse=True, return_counts=True)
        told = []
        for label, rows in rows_of.items() if len(distinct) > 1 else ():
            own = np.bincount(places[rows], minlength=len(distinct))
            rules = [
                rule
                for rule in _rules(own, totals, names[first], ordered)
                if _tells(rule, len(rows), len(survey), len(rows_of))
            ]
            if rules:
                best = max(rules, key=lambda rule: rule.members - rule.others)
                told.append(
                    f"{label!r} ({best.words}: {best.members:,} of its {len(rows):,} {survey.packs[0].noun}s, "
                    f"and {best.others:,} of the {len(survey) - len(rows):,} others)"
                )
        if told:
            more = f" and {len(told) - 3:,} more classes" if len(told) > 3 else ""
            yield Problem(
                survey.name, "shortcut", f"the {what} alone tells {', '.join(told[:3])}{more}", _REMEDY, "warning"
            )


def _properties(survey: Survey) -> dict[str, tuple[NDArray[Any], NDArray[np.str_], bool]]:
    """Each video's value, its name, and whether a threshold makes sense."""
    heights, widths, frames, rates = (
        np.array(survey.column(n)) for n in ("source_height", "source_width", "frames", "fps")
    )
    codecs, seconds = np.array(survey.column("source_codec")), (frames / rates).round(2)
    length = (
        (seconds, np.char.mod("%g s", seconds))
        if all(survey.column("timed"))
        else (frames, np.char.mod("%d frames", frames))
    )
    return {
        "resolution": (
            heights * widths + widths / 2**20,
            np.char.add(np.char.mod("%dx", widths), heights.astype(str)),
            True,
        ),
        "frame rate": (rates.round(1), np.char.mod("%g fps", rates.round(1)), True),
        "length": (*length, True),
        "codec": (codecs, codecs, False),
    }


def _rules(own: NDArray[Any], totals: NDArray[Any], names: NDArray[np.str_], ordered: bool) -> Iterator[_Rule]:
    others = totals - own
    # A value that a single video has would tell any class.
    if (typical := own > others + 1).any():
        listed = names[typical][np.argsort(-own[typical])].tolist()
        yield _Rule(
            " or ".join(listed[:3]) + " and such" * (len(listed) > 3), own[typical].sum(), others[typical].sum()
        )
    for side, words in ((slice(None), "or less"), (slice(None, None, -1), "or more")) if ordered else ():
        members, strangers = own[side].cumsum(), others[side].cumsum()
        at = int((members - strangers).argmax())
        yield _Rule(f"{names[side][at]} {words}", members[at], strangers[at])


def _tells(rule: _Rule, size: int, total: int, classes: int) -> bool:
    taken, recall = int(rule.members + rule.others), rule.members / size
    if size == total or recall < _LEAST_RECALL or rule.members < _LEAST_PRECISION * taken:
        return False
    if (recall + 1 - rule.others / (total - size)) / 2 < _LEAST_BALANCED_ACCURACY:
        return False
    if min(size, total - size) >= _TOO_MANY_FOR_CHANCE:
        return True
    # Fisher's exact test, so that a handful of videos raises no alarm.
    ways = sum(
        math.comb(taken, k) * math.comb(total - taken, size - k) for k in range(rule.members, min(size, taken) + 1)
    )
    return ways / math.comb(total, size) * classes <= _MOST_CHANCE
