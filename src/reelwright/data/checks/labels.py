"""Findings about labels and classes."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from reelwright.data.checks.survey import Survey
from reelwright.data.sources.dataset import Dataset, class_counts
from reelwright.io.errors import Problem

_STRONG_IMBALANCE = 5


def _warning(path: str, code: str, message: str, remedy: str) -> Problem:
    return Problem(path, code, message, remedy, "warning")


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:10])) + (f" and {len(names) - 10:,} more" if len(names) > 10 else "")


def label_findings(data: Dataset, val: Dataset | None) -> Iterator[Problem]:
    """What the labels alone show, so that it is found for videos that cannot be read too."""
    parts = [data] if val is None else [data, val]
    counts = class_counts([labels for part in parts for labels in part.column("labels")])
    spellings = defaultdict(list)
    for label in sorted(counts, key=lambda label: -counts[label]):
        spellings[re.sub(r"(?<=\w)-(?=\D)|[\s_]", "", label.casefold())].append(label)
    usual = {label: same[0] for same in spellings.values() for label in same[1:]}
    for part in parts if counts else []:
        for row, labels in enumerate(part.column("labels")):
            if not labels:
                yield _warning(part[row].video_source.name, "no-label", "has no label", "Give it one, or leave it out.")
            for label in usual.keys() & labels if usual else ():
                message = f"its label {label!r} differs from {usual[label]!r} only in case or spacing"
                yield _warning(
                    part[row].video_source.name, "label-spelling", message, "If they are one class, spell it one way."
                )
    by_split = defaultdict(set)
    for split, labels in zip(data.column("split"), data.column("labels"), strict=True):
        by_split[split or "train"].update(labels)
    if val is not None:
        by_split["val"] = set(val.classes)
    for split, present in by_split.items():
        if present and (absent := [label for label in counts if label not in present]):
            cost = "the model cannot learn them" if split == "train" else "they are not scored there"
            message = f"the {split} split has no video of {_some(absent)}, so {cost}"
            yield _warning(data.name, "class-absent", message, "Put videos of each class in each split.")
    if len(counts) == 1:
        message = f"has only the class {_some(list(counts))}"
        yield _warning(data.name, "one-class", message, "To train a classifier, add videos of another class.")
    elif counts and max(counts.values()) >= _STRONG_IMBALANCE * min(counts.values()):
        large, small = max(counts, key=counts.__getitem__), min(counts, key=counts.__getitem__)
        message = f"the class {large!r} has {counts[large]:,} {data.noun}s, and {small!r} only {counts[small]:,}"
        yield _warning(
            data.name, "imbalance", message, "Add videos of the rare classes, and judge by balanced accuracy."
        )


def copy_findings(survey: Survey) -> Iterator[Problem]:
    """One video under two labels, or twice in one split."""
    told = set()
    for match in survey.similar.duplicates:
        first, second = sorted((match.one, match.other))
        # A mirror may change the class, and people add mirrored copies on purpose.
        if not match.whole or match.mirrored or second in told:
            continue
        name, other = survey.names[second], survey.names[first]
        same = (
            "is listed before"
            if name == other
            else f"is the same {'file' if match.same_file else 'footage'} as {other}"
        )
        if set(survey.labels[first]) != set(survey.labels[second]):
            labels = [", ".join(survey.labels[row]) for row in (second, first)]
            message = f"has the label {labels[0]!r}, and {same} with the label {labels[1]!r}"
            yield _warning(name, "label-conflict", message, "Keep the right label, or give one row both labels.")
            told.add(second)
        elif survey.splits[first] == survey.splits[second]:
            yield _warning(
                name, "duplicate", same, "Remove one. A repeated row counts once; a copy stays with its original."
            )
            told.add(second)
