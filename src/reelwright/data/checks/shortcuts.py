"""Finds the classes that can be predicted without looking at what the videos show."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.data.checks.survey import Survey
from reelwright.data.sources.categorical import Categorical
from reelwright.io.errors import Problem

_MIN_RECALL = 0.8
_MIN_PRECISION = 0.8
_MIN_BALANCED_ACCURACY = 0.85
_MAX_P_VALUE = 0.05
_ALWAYS_SIGNIFICANT_SIZE = 200
_REMEDY = "Add videos of other classes that are alike in this, or the model may learn it in place of the content."


@dataclass(frozen=True)
class _Rule:
    """Picks the videos of a class by one property, such as "25 fps or less"."""

    description: str
    true_positives: int
    false_positives: int


def shortcut_findings(survey: Survey) -> Iterator[Problem]:
    parts = defaultdict(list)
    for labels, rows in zip(survey.labels.values, survey.labels.rows_by_value(), strict=True):
        for label in labels:
            parts[label].append(rows)
    class_rows = {label: np.concatenate(rows) for label, rows in parts.items()}
    if len(class_rows) < 2:
        return
    for name, (values, describe, ordered) in _properties(survey).items():
        if (values == values[0]).all():
            continue
        inverse = np.searchsorted(np.unique(values), values)
        totals = np.bincount(inverse)
        firsts = Categorical.of(inverse).firsts
        names = np.array([describe(row) for row in firsts[np.argsort(inverse[firsts])].tolist()])
        predicted = []
        for label, rows in class_rows.items():
            candidates = _rules(np.bincount(inverse[rows], minlength=len(totals)), totals, names, ordered)
            rules = [rule for rule in candidates if _predicts_class(rule, len(rows), len(survey), len(class_rows))]
            if rules:
                best = max(rules, key=lambda rule: rule.true_positives - rule.false_positives)
                predicted.append(
                    f"{label!r} ({best.description}: {best.true_positives:,} of its {len(rows):,} "
                    f"{survey.packs[0].noun}s, and {best.false_positives:,} of the {len(survey) - len(rows):,} others)"
                )
        if predicted:
            more = f" and {len(predicted) - 3:,} more classes" if len(predicted) > 3 else ""
            message = f"the {name} alone predicts {', '.join(predicted[:3])}{more}"
            yield Problem(survey.name, "shortcut", message, _REMEDY, "warning")


def _properties(survey: Survey) -> dict[str, tuple[NDArray[Any], Callable[[int], str], bool]]:
    """Return for each property every video's value, a row's value as text, and whether a threshold makes sense."""
    heights, widths, frames, rates = map(survey.array, ("source_height", "source_width", "frames", "fps"))
    codecs = survey.categorical("source_codec")
    by_name = np.unique(codecs.values, return_inverse=True)[1]
    timed = survey.array("timed").all()
    lengths = (frames / rates).round(2) if timed else frames
    return {
        "resolution": (heights * widths + widths / 2**20, lambda row: f"{widths[row]}x{heights[row]}", True),
        "frame rate": (rates.round(1), lambda row: f"{rates[row].round(1):g} fps", True),
        "length": (lengths, lambda row: f"{lengths[row]:g} s" if timed else f"{lengths[row]} frames", True),
        "codec": (by_name[codecs.codes], codecs.__getitem__, False),
    }


def _rules(in_class: NDArray[Any], totals: NDArray[Any], names: NDArray[np.str_], ordered: bool) -> Iterator[_Rule]:
    others = totals - in_class
    typical = in_class > others + 1  # a value that a single video has would predict any class
    if typical.any():
        listed = names[typical][np.argsort(-in_class[typical])].tolist()
        more = " and such" if len(listed) > 3 else ""
        yield _Rule(" or ".join(listed[:3]) + more, in_class[typical].sum(), others[typical].sum())
    for side, description in ((slice(None), "or less"), (slice(None, None, -1), "or more")) if ordered else ():
        true_positives = in_class[side].cumsum()
        false_positives = others[side].cumsum()
        cut = int((true_positives - false_positives).argmax())
        yield _Rule(f"{names[side][cut]} {description}", true_positives[cut], false_positives[cut])


def _predicts_class(rule: _Rule, size: int, total: int, classes: int) -> bool:
    positives = int(rule.true_positives + rule.false_positives)
    recall = rule.true_positives / size
    if size == total or recall < _MIN_RECALL or rule.true_positives < _MIN_PRECISION * positives:
        return False
    if (recall + 1 - rule.false_positives / (total - size)) / 2 < _MIN_BALANCED_ACCURACY:
        return False
    if min(size, total - size) >= _ALWAYS_SIGNIFICANT_SIZE:
        return True
    # Fisher's exact test, so that a handful of videos raises no alarm. Importing scipy.stats would slow `check`.
    ways = sum(
        math.comb(positives, k) * math.comb(total - positives, size - k)
        for k in range(rule.true_positives, min(size, positives) + 1)
    )
    return ways / math.comb(total, size) * classes <= _MAX_P_VALUE
