"""Splits of data with no labels: by video and group, or one recording by time with a gap."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from reelwright.checks.grouping import found_groups
from reelwright.checks.splits import Rows, deal, merged_groups
from reelwright.checks.survey import Survey
from reelwright.core.errors import ReelwrightError
from reelwright.packs.recordings import Packed, Recording

_PARTS_OF_A_HOLD_OUT = 5
_GAP_SHARE = 0.02


class Stretch(NamedTuple):
    recording: Recording
    first: int
    stop: int

    @classmethod
    def whole(cls, recording: Recording) -> "Stretch":
        return cls(recording, 0, recording.length)


class Sides(NamedTuple):
    train: list[Stretch]
    val: list[Stretch]


@dataclass(frozen=True)
class Division:
    folds: list[Sides]
    method: str
    caution: str | None = None


def fits_of(division: Division) -> dict[str, Sides]:
    """By name. The last one gives the model that is kept."""
    if len(folds := division.folds) == 1:
        return {"final": folds[0]}
    everything = dict.fromkeys(stretch.recording for fold in folds for stretch in fold.val)
    final = Sides(list(map(Stretch.whole, everything)), [])
    return {f"fold {number}": fold for number, fold in enumerate(folds, 1)} | {"final": final}


def used_in(fit: Sides) -> dict[str, Any]:
    """Each side's digests, and its frames where one recording was split by time."""
    sides = fit._asdict()
    frames = {side: [s.first, s.stop] for side, own in sides.items() for s in own if s != Stretch.whole(s.recording)}
    return {side: sorted({s.recording.digest for s in own}) for side, own in sides.items()} | {"frames": frames}


def by_video(items: Sequence[Recording], survey: Survey | None, folds: int | None, seed: int) -> Division:
    """`survey` is of the pack that holds them, if one does."""
    named, caution = [item.group for item in items], None
    groups = merged_groups(named, [item.digest for item in items])
    if survey is not None and len(rows := [item.row for item in items if isinstance(item, Packed)]) == len(items):
        copies, seen = (numbers[rows] for numbers in found_groups(survey.column("group"), survey.similar))
        without_scenes = merged_groups(named, copies.tolist())
        if _balanced(seen, folds) or _count(seen) == _count(groups):
            groups = seen
        elif _balanced(without_scenes, folds) or _count(without_scenes) == _count(groups):
            groups, caution = without_scenes, "Most videos share a scene, so expect less on footage from elsewhere."
        else:
            caution = "Most videos share footage or a scene, too many to keep apart. So the score may flatter."
    if _count(groups) == 1:
        groups = np.arange(len(items))
        caution = "All the videos are of one group, which therefore lies on both sides. So the score may flatter."
    if folds and folds > _count(groups):
        raise ReelwrightError(f"{folds} folds need as many groups, and there are {_count(groups)}. Lower --folds.")
    part_of = deal(np.zeros(len(items), np.int64), groups, folds or _PARTS_OF_A_HOLD_OUT, seed)
    held = list(range(folds or 0)) or [min(np.unique(part_of), key=lambda part: abs((part_of == part).mean() - 0.2))]
    sides = [
        Sides(
            *(
                [Stretch.whole(items[row]) for row in np.flatnonzero(side).tolist()]
                for side in (part_of != part, part_of == part)
            )
        )
        for part in held
    ]
    whole = f", with each of {_count(groups):,} groups kept whole" if _count(groups) < len(items) else ""
    return Division(sides, f"by video{whole}", caution)


def by_time(item: Recording, window: int, horizon: int, folds: int | None) -> Division:
    """The last fifth is held out, or each fold's part in turn. `window` and `horizon` are in the recording's frames."""
    length, gap = item.length, max(horizon, round(_GAP_SHARE * item.length))
    cuts = [length - max(window, length // _PARTS_OF_A_HOLD_OUT), length]
    cuts = np.linspace(0, length, folds + 1).astype(int).tolist() if folds else cuts
    sides = []
    for first, stop in itertools.pairwise(cuts):
        around = Stretch(item, 0, first - gap), Stretch(item, stop + gap, length)
        sides.append(Sides([s for s in around if s.stop - s.first >= window], [Stretch(item, first, stop)]))
        if stop - first < window or not sides[-1].train:
            raise ReelwrightError(
                f"{item.name}: its {length:,} frames are too few to split by time, as each side needs {window:,} and "
                f"the gap {gap:,}. Lower --context{', --folds' if folds else ''} or --horizon, or add videos."
            )
    caution = "Each fold also learns from later times, so the score may flatter a forecast." if folds else None
    return Division(sides, f"by time, with a gap of {gap:,} frames", caution)


def _count(groups: Rows) -> int:
    return len(np.unique(groups))


def _balanced(groups: Rows, folds: int | None) -> bool:
    return _count(groups) >= (folds or 3) and np.bincount(groups).max() <= len(groups) / 2
