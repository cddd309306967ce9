"""Draws a validation split that holds something which the first weights were not trained on."""

from collections.abc import Callable, Iterable, Sequence, Set
from typing import TypeVar

from reelwright.config.train_settings import TrainSettings
from reelwright.data.checks.overlap import find_overlaps, pack_fingerprints, range_fingerprints
from reelwright.data.checks.survey import Survey
from reelwright.data.packs.reader import Pack
from reelwright.data.packs.recordings import FrameRange, Recording
from reelwright.data.splits.recordings import Division, by_video
from reelwright.data.splits.stratified import Split
from reelwright.engine.init_weights import inherited_footage
from reelwright.media.fingerprint import Fingerprint

Drawn = TypeVar("Drawn")

_MOST_DRAWS = 50


def unseen_split(pool: Pack, draw: Callable[[int], Split], seed: int, inherited: Sequence[Fingerprint]) -> Split:
    """`draw` splits the pool's rows with a seed."""
    if not inherited:
        return draw(seed)
    unseen = set(range(len(pool))).difference(find_overlaps(pack_fingerprints(pool), inherited))
    return _first_with(unseen, draw, lambda split: split.folds[0].val.tolist(), seed)


def unseen_division(items: Sequence[Recording], survey: Survey | None, settings: TrainSettings) -> Division:
    """Split recordings by video."""

    def draw(seed: int) -> Division:
        return by_video(items, survey, settings.folds, seed)

    if settings.folds or not (inherited := inherited_footage(settings.weights)):
        return draw(settings.seed)
    fingerprints = range_fingerprints(map(FrameRange.whole, items))
    seen = find_overlaps(list(fingerprints.values()), inherited)
    unseen = {stretch for place, stretch in enumerate(fingerprints) if place not in seen}
    return _first_with(unseen, draw, lambda division: division.folds[0].val, settings.seed)


def _first_with(
    unseen: Set[object], draw: Callable[[int], Drawn], held: Callable[[Drawn], Iterable[object]], seed: int
) -> Drawn:
    """Whole splits are drawn again, so that each keeps its groups and classes. If none will do, return the first."""
    for attempt in range(_MOST_DRAWS if unseen else 0):
        if not unseen.isdisjoint(held(drawn := draw(seed + attempt))):
            return drawn
    return draw(seed)
