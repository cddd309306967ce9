"""Finds what lies on both sides of a split that the data gives."""

from collections.abc import Iterable, Iterator

import numpy as np

from reelwright.data.checks.groups import groups_from_links
from reelwright.data.checks.survey import Survey
from reelwright.data.sources.categorical import Categorical
from reelwright.io.errors import Problem

LEAK_REMEDY = "Move them into one split, or remove one. A score leaves out copies of training videos."
_GROUP_REMEDY = "If the model must work on new groups, keep each group in one split."
_SCENE_REMEDY = "If the model must work in new places, keep each scene in one split."


def leak_findings(survey: Survey) -> Iterator[Problem]:
    """Yield at most one finding for each held-out video, which names a video that it is too close to."""
    ranks = survey.ranks
    if not len(survey) or not np.ptp(ranks):
        return
    reported = set()

    def across_splits(pairs: Iterable[tuple[int, int]]) -> Iterator[tuple[int, str]]:
        ordered = ((a, b) if ranks[a] > ranks[b] else (b, a) for a, b in pairs if ranks[a] != ranks[b])
        for held, other in sorted(ordered, key=lambda pair: (pair[0], ranks[pair[1]])):
            if held not in reported:
                reported.add(held)
                yield held, f"{survey.names[other]} in {survey.split(other)}"

    def equal_pairs(column: Categorical) -> list[tuple[int, int]]:
        """Pair each row with the first that has its value in the earliest split, where that is another split."""
        rows = np.flatnonzero(column.repeated())
        earliest = np.full(len(column.firsts), np.iinfo(np.int64).max)
        np.minimum.at(earliest, column.codes[rows], ranks[rows] * len(survey) + rows)
        firsts = earliest[column.codes[rows]] % len(survey)
        apart = ranks[rows] != ranks[firsts]
        return list(zip(rows[apart].tolist(), firsts[apart].tolist(), strict=True))

    def finding(row: int, code: str, message: str, remedy: str) -> Problem:
        name = survey.names[row]
        return Problem(name, code, f"{name} in {survey.split(row)} {message}", remedy, "warning")

    groups = survey.categorical("group")
    for row, other in across_splits(equal_pairs(survey.categorical("source_digest"))):
        yield finding(row, "leak", f"is the same file as {other}", LEAK_REMEDY)
    for row, other in across_splits((match.first, match.second) for match in survey.similar.duplicates):
        yield finding(row, "leak", f"shows the same footage as {other}", LEAK_REMEDY)
    for row, other in across_splits(equal_pairs(groups)):
        yield finding(row, "leak", f"shares the group {groups[row]!r} with {other}", _GROUP_REMEDY)
    scenes = groups_from_links(len(survey), np.array(survey.similar.scenes, np.int64))
    for pairs in (survey.similar.scenes, equal_pairs(Categorical.of(scenes))):
        for row, other in across_splits(pairs):
            yield finding(row, "shared-scene", f"shows the same scene as {other}", _SCENE_REMEDY)
