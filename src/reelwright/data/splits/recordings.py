"""Splits data that has no labels: by video and group, or one recording by time with a gap."""

import itertools
from collections.abc import Sequence

import numpy as np

from reelwright.data.checks.groups import BoolArray, IndexArray, groups_from_columns, groups_from_links
from reelwright.data.checks.shared_steps import NO_KEYS, shares_held_steps, step_digests, step_keys, step_links
from reelwright.data.checks.survey import Survey
from reelwright.data.packs.recordings import FrameRange, PackedRecording, Recording
from reelwright.data.splits.grouping import detect_groups, groups_for_scoring
from reelwright.data.splits.split import Fold, Split
from reelwright.data.splits.stratified import GAP_SHARE, HOLD_OUT_PARTS, assign_to_parts, is_balanced
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import format_count
from reelwright.media.fingerprint import Fingerprint

_LARGEST_GROUP_SHARE = 0.8


def split_by_video(
    items: Sequence[Recording], survey: Survey | None, folds: int | None, seed: int
) -> Split[list[FrameRange]]:
    """Split by video, so that the sides share no footage or steps. `survey` describes their pack, if they have one."""
    overlaps = Overlaps(items, survey)
    named = groups_from_columns([item.group for item in items], [item.digest for item in items])
    groups = groups_from_columns(named.tolist(), groups_from_links(len(items), overlaps.links).tolist())
    caution = None
    if survey is not None and overlaps.rows:
        seen = detect_groups(survey.column("group"), survey.similar)[1][overlaps.rows]
        if is_balanced(seen, folds) or _count(seen) == _count(groups):
            groups = seen
        else:
            caution = "Most videos share a scene, so expect less on footage from elsewhere."
    parts = folds or HOLD_OUT_PARTS
    enough = _count(groups) >= (folds or 2) and np.bincount(groups).max() <= _LARGEST_GROUP_SHARE * len(items)
    if enough or 1 < _count(groups) == _count(named):
        if folds and folds > _count(groups):
            raise ReelwrightError(f"{folds} folds need as many groups, and there are {_count(groups)}. Lower --folds.")
        part_of = assign_to_parts(np.zeros(len(items), np.int64), groups, parts, seed)
        fifth = min(np.unique(part_of), key=lambda part: abs((part_of == part).mean() - 0.2))
        sides = [whole_sides(items, part_of != part, part_of == part) for part in (range(folds) if folds else [fifth])]
        whole = f", with each of {_count(groups):,} groups kept whole" if _count(groups) < len(items) else ""
        return Split(sides, f"by video{whole}", caution)
    return _by_order(items, overlaps, folds)


def recording_groups(
    items: Sequence[Recording], fingerprints: Sequence[Fingerprint], survey: Survey | None
) -> IndexArray:
    """Return the groups of held-out recordings that may fail together: by name, recording, steps, footage or scene."""
    links = step_links([NO_KEYS if one.steps is None else one.steps for one in fingerprints])
    similar: dict[tuple[str, str], int] = {}
    if survey is not None:
        rows = zip(survey.names, survey.column("source_digest"), strict=True)
        similar = dict(zip(rows, groups_for_scoring(survey).tolist(), strict=True))
    return groups_from_columns(
        [one.group or one.recording for one in fingerprints],
        groups_from_links(len(items), links).tolist(),
        [similar.get((item.name, item.digest)) for item in items],
    )


class Overlaps:
    """Finds which recordings share footage or steps."""

    def __init__(self, items: Sequence[Recording], survey: Survey | None) -> None:
        rows = [item.row for item in items if isinstance(item, PackedRecording)]
        self.rows = rows if len(rows) == len(items) else []
        """The recordings' rows in their pack, or nothing if some are not packed."""
        self._items = items
        self._survey = survey if self.rows else None
        self._digests = np.array([item.digest for item in items])
        self._keys = [step_keys(item) for item in items]
        self.links = step_links(self._keys)
        if self._survey is not None:
            places = {row: place for place, row in enumerate(rows)}
            pairs = [(places.get(match.first), places.get(match.second)) for match in self._survey.similar.duplicates]
            self.links = np.array([pair for pair in pairs if None not in pair], np.int64).reshape(-1, 2)

    def order(self) -> IndexArray:
        """Return an order in which those that overlap are neighbours, even if the data was shuffled."""
        count = len(self._keys)
        if not len(self.links):
            return np.arange(count)
        from scipy.sparse import csgraph, csr_array  # late, as it is slow to load

        graph = csr_array((np.ones(len(self.links), bool), tuple(self.links.T)), shape=(count, count))
        order = csgraph.reverse_cuthill_mckee(graph).astype(np.int64)
        # Windows that were given in the order of time keep it, so that the latest are held out.
        return max(order, order[::-1], key=lambda rows: float(rows @ np.arange(count, dtype=np.float64)))

    def overlapping_held(self, held: BoolArray) -> BoolArray:
        if self._survey is not None:
            return self._survey.overlapping_held(self.rows, held)
        found = shares_held_steps(self._keys, held)
        # The next windows along may share too few steps for a key. There a single one is no accident.
        if len(beyond := np.flatnonzero(shares_held_steps(self._keys, held | found))):
            edge = np.flatnonzero(shares_held_steps(self._keys, found) & held)
            steps = set[bytes]().union(*(step_digests(self._items[place]) for place in edge.tolist()))
            found[beyond] = [not steps.isdisjoint(step_digests(self._items[place])) for place in beyond.tolist()]
        return found | np.isin(self._digests, self._digests[held])


def _by_order(items: Sequence[Recording], overlaps: Overlaps, folds: int | None) -> Split[list[FrameRange]]:
    """Split videos that all belong together. The last fifth is held out, or each fold's part in turn."""
    if folds and folds > len(items):
        raise ReelwrightError(f"{folds} folds need as many videos, and there are {len(items)}. Lower --folds.")
    order = overlaps.order()
    parts = np.array_split(order, folds) if folds else [order[-max(1, len(items) // HOLD_OUT_PARTS) :]]
    sides = []
    for part in parts:
        held = np.isin(np.arange(len(items)), part)
        sides.append(whole_sides(items, ~held & ~overlaps.overlapping_held(held), held))
        if not sides[-1].train:
            raise ReelwrightError(
                f"{items[0].name}: all {len(items):,} videos share footage or steps with those that would be held "
                "out, so none is left to train on. Give the uncut recording, more videos, or --val DATA."
            )
    left_out = len(items) - min(len(side.train) + len(side.val) for side in sides)
    caution = "The videos are of one group or overlap one another, so expect less on footage from elsewhere."
    if left_out:
        caution += f" {format_count(left_out, 'video')} with steps of the held-out ones will not be trained on."
    return Split(sides, "by order, with no steps on both sides", caution)


def whole_sides(items: Sequence[Recording], train: BoolArray, val: BoolArray) -> Fold[list[FrameRange]]:
    return Fold(*([FrameRange.whole(items[row]) for row in np.flatnonzero(side).tolist()] for side in (train, val)))


def split_by_time(item: Recording, window: int, horizon: int, folds: int | None) -> Split[list[FrameRange]]:
    """Split one recording by time. The last fifth is held out, or each part but the first in turn.

    Only earlier times are trained on. `window` and `horizon` are in the recording's frames.
    """
    length = item.length
    gap = max(horizon, round(GAP_SHARE * length))
    if folds:
        cuts = np.linspace(0, length, folds + 2).astype(int).tolist()[1:]
    else:
        last_start = max((run.stop - window for run in item.runs() if len(run) >= window), default=0)
        cuts = [min(last_start, length - length // HOLD_OUT_PARTS), length]
    sides = []
    for first, stop in itertools.pairwise(cuts):
        sides.append(Fold([FrameRange(item, 0, first - gap)], [FrameRange(item, first, stop)]))
        if min(item.longest_run(first, stop), item.longest_run(0, first - gap)) < window:
            unbroken = " with no hole in their times," if item.holes else ""
            raise ReelwrightError(
                f"{item.name}: its {length:,} frames are too few to split by time, as each side needs {window:,}"
                f"{unbroken} and the gap {gap:,}. Lower --context{', --folds' if folds else ''} or --horizon, or add "
                "videos."
            )
    return Split(sides, f"by time, with a gap of {gap:,} frames", one_recording=True)


def _count(groups: IndexArray) -> int:
    return len(np.unique(groups))
