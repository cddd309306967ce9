"""Finds what lies on both sides of a split that the data gives."""

from collections.abc import Iterable, Iterator

import numpy as np

from reelwright.data.checks.groups import groups_from_links
from reelwright.data.checks.survey import SPLIT_RANKS, Survey
from reelwright.io.errors import Problem

LEAK_REMEDY = "Move them into one split, or remove one. A score leaves out copies of training videos."
_GROUP_REMEDY = "If the model must work on new groups, keep each group in one split."
_SCENE_REMEDY = "If the model must work in new places, keep each scene in one split."


def leak_findings(survey: Survey) -> Iterator[Problem]:
    """Yield at most one finding for each held-out video, which names a video that it is too close to."""
    if len(set(survey.splits)) < 2:
        return
    ranks = [SPLIT_RANKS[split] for split in survey.splits]
    reported = set()

    def across_splits(pairs: Iterable[tuple[int, int]]) -> Iterator[tuple[int, str]]:
        ordered = ((a, b) if ranks[a] > ranks[b] else (b, a) for a, b in pairs if ranks[a] != ranks[b])
        for held, other in sorted(ordered, key=lambda pair: (pair[0], ranks[pair[1]])):
            if held not in reported:
                reported.add(held)
                yield held, f"{survey.names[other]} in {survey.splits[other]}"

    def equal_pairs(values: Iterable[object]) -> list[tuple[int, int]]:
        rows = [(row, value) for row, value in enumerate(values) if value is not None]
        first = {value: row for row, value in sorted(rows, key=lambda pair: (-ranks[pair[0]], -pair[0]))}
        return [(row, first[value]) for row, value in rows]

    def finding(row: int, code: str, message: str, remedy: str) -> Problem:
        name = survey.names[row]
        return Problem(name, code, f"{name} in {survey.splits[row]} {message}", remedy, "warning")

    groups = survey.column("group")
    for row, other in across_splits(equal_pairs(survey.column("source_digest"))):
        yield finding(row, "leak", f"is the same file as {other}", LEAK_REMEDY)
    for row, other in across_splits((match.first, match.second) for match in survey.similar.duplicates):
        yield finding(row, "leak", f"shows the same footage as {other}", LEAK_REMEDY)
    for row, other in across_splits(equal_pairs(groups)):
        yield finding(row, "leak", f"shares the group {groups[row]!r} with {other}", _GROUP_REMEDY)
    scenes = groups_from_links(len(survey), np.array(survey.similar.scenes, np.int64))
    for pairs in (survey.similar.scenes, equal_pairs(scenes.tolist())):
        for row, other in across_splits(pairs):
            yield finding(row, "shared-scene", f"shows the same scene as {other}", _SCENE_REMEDY)
