"""Finds the groups that an automatic split keeps whole: those that the data names, and those that its pictures show."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from reelwright.data.checks.groups import IndexArray, groups_from_columns, groups_from_links
from reelwright.data.checks.similarity import Similarity
from reelwright.data.checks.survey import Survey
from reelwright.data.splits.stratified import Copies, groups_suffice, is_balanced


@dataclass(frozen=True)
class Grouping:
    groups: IndexArray
    copies: Copies
    note: str | None = None


def detect_groups(named: Sequence[str | None], similar: Similarity) -> tuple[IndexArray, IndexArray]:
    """Group the videos twice: by shared footage alone, and by named groups, footage and scenes together.

    A shared scene joins only videos that name no group.
    """
    duplicates = [(match.first, match.second) for match in similar.duplicates]
    scenes = [(a, b) for a, b in similar.scenes if named[a] is None and named[b] is None]
    by_footage = groups_from_links(len(named), np.array(duplicates, np.int64))
    by_scene = groups_from_links(len(named), np.array(duplicates + scenes, np.int64))
    return by_footage, groups_from_columns(named, by_scene)


def groups_for_scoring(survey: Survey) -> IndexArray:
    """Return the groups whose videos may fail together. Where one scene is most of the data, it is no group."""
    named = survey.categorical("group")
    duplicates, groups = detect_groups(named, survey.similar)
    return groups if is_balanced(groups) else groups_from_columns(named, duplicates)


def groups_for_split(
    survey: Survey, rows: Sequence[int] | IndexArray, labels: IndexArray, folds: int | None
) -> Grouping:
    """Return the groups that a split of these rows of the survey keeps whole. `labels` has a class for each row."""
    named = survey.categorical("group")
    rows = np.asarray(rows, np.int64)
    duplicates, groups = (numbers[rows] for numbers in detect_groups(named, survey.similar))
    copies = partial(survey.overlapping_held, rows)
    given = named.take(rows)
    count = np.count_nonzero(np.bincount(groups))
    if not given.missing.any() or count == len(given.firsts) + given.missing.sum():
        return Grouping(groups, copies)
    if is_balanced(groups, folds) and groups_suffice(labels, groups):
        return Grouping(groups, copies, f"Videos that share footage or a scene are kept together: {count:,} groups.")
    note = f"Most videos share footage or a scene, which leaves too few groups ({count:,}) to keep them together."
    if any(given.values):
        return Grouping(groups_from_columns(given, duplicates), copies, note)
    return Grouping(np.zeros(len(rows), np.int64), copies, note)
