"""Checks labels and classes."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from reelwright.data.checks.survey import Survey
from reelwright.data.sources.categorical import Categorical
from reelwright.data.sources.dataset import Dataset, class_counts
from reelwright.io.errors import Problem

_STRONG_IMBALANCE = 5


def _warning(path: str, code: str, message: str, remedy: str) -> Problem:
    return Problem(path, code, message, remedy, "warning")


def _quoted_names(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:10])) + (f" and {len(names) - 10:,} more" if len(names) > 10 else "")


def label_findings(data: Dataset, val: Dataset | None) -> Iterator[Problem]:
    """Yield what the labels alone show, so that it is also found for videos that cannot be read."""
    parts = [data] if val is None else [data, val]
    counts = class_counts(Categorical.joined([part.categorical("labels") for part in parts]))
    if counts:
        yield from _row_findings(parts, counts)
        yield from _absent_classes(data, val, counts)
        yield from _balance_findings(data, counts)


def _row_findings(parts: Sequence[Dataset], counts: dict[str, int]) -> Iterator[Problem]:
    """Yield the rows with no label, and those whose label is a rarer spelling of another."""
    spellings = defaultdict(list)
    for label in sorted(counts, key=lambda label: -counts[label]):
        spellings[re.sub(r"(?<=\w)-(?=\D)|[\s_]", "", label.casefold())].append(label)
    preferred = {label: same[0] for same in spellings.values() for label in same[1:]}
    remedy = "If they are one class, spell it one way."
    for part in parts:
        column = part.categorical("labels")
        for row in np.flatnonzero(column.where(lambda labels: not labels or preferred.keys() & labels)).tolist():
            labels = column[row]
            if not labels:
                yield _warning(part[row].footage.name, "no-label", "has no label", "Give it one, or leave it out.")
            for label in preferred.keys() & labels:
                message = f"its label {label!r} differs from {preferred[label]!r} only in case or spacing"
                yield _warning(part[row].footage.name, "label-spelling", message, remedy)


def _absent_classes(data: Dataset, val: Dataset | None, counts: dict[str, int]) -> Iterator[Problem]:
    by_split = defaultdict(set)
    splits = data.categorical("split")
    labels = data.categorical("labels")
    for row in Categorical.of((splits.codes + 1) * len(labels.firsts) + labels.codes).firsts.tolist():
        by_split[splits[row] or "train"].update(labels[row])
    if val is not None:
        by_split["val"] = set(val.classes)
    for split, present in by_split.items():
        absent = [label for label in counts if label not in present]
        if present and absent:
            cost = "the model cannot learn them" if split == "train" else "they are not scored there"
            message = f"the {split} split has no video of {_quoted_names(absent)}, so {cost}"
            yield _warning(data.name, "class-absent", message, "Put videos of each class in each split.")


def _balance_findings(data: Dataset, counts: dict[str, int]) -> Iterator[Problem]:
    if len(counts) == 1:
        message = f"has only the class {_quoted_names(list(counts))}"
        yield _warning(data.name, "one-class", message, "To train a classifier, add videos of another class.")
    elif max(counts.values()) >= _STRONG_IMBALANCE * min(counts.values()):
        large = max(counts, key=counts.__getitem__)
        small = min(counts, key=counts.__getitem__)
        message = f"the class {large!r} has {counts[large]:,} {data.noun}s, and {small!r} only {counts[small]:,}"
        remedy = "Add videos of the rare classes, and judge by balanced accuracy."
        yield _warning(data.name, "imbalance", message, remedy)


def copy_findings(survey: Survey) -> Iterator[Problem]:
    """Yield the videos that appear under two labels, or twice in one split."""
    reported = set()
    for match in survey.similar.duplicates:
        first, second = sorted((match.first, match.second))
        # A mirror may change the class, and people add mirrored copies on purpose.
        if not match.whole or match.mirrored or second in reported:
            continue
        name, other = survey.names[second], survey.names[first]
        what = "file" if match.same_file else "footage"
        same = "is listed before" if name == other else f"is the same {what} as {other}"
        if set(survey.labels[first]) != set(survey.labels[second]):
            labels = [", ".join(survey.labels[row]) for row in (second, first)]
            message = f"has the label {labels[0]!r}, and {same} with the label {labels[1]!r}"
            yield _warning(name, "label-conflict", message, "Keep the right label, or give one row both labels.")
            reported.add(second)
        elif survey.ranks[first] == survey.ranks[second]:
            remedy = "Remove one. A repeated row counts once; a copy stays with its original."
            yield _warning(name, "duplicate", same, remedy)
            reported.add(second)
