"""Draws a validation split that holds something which the first weights were not trained on."""

from collections.abc import Callable, Iterable, Sequence, Set
from typing import TypeVar

from reelwright.checks.overlap import find_overlaps, pack_footprints, stretch_footprints
from reelwright.checks.splits import Split
from reelwright.checks.stretches import Division, Stretch, by_video
from reelwright.checks.survey import Survey
from reelwright.core.train_settings import TrainSettings
from reelwright.media.footprint import Footprint
from reelwright.packs.reader import Pack
from reelwright.packs.recordings import Recording
from reelwright.training.first_weights import inherited_footage

Drawn = TypeVar("Drawn")

_MOST_DRAWS = 50


def unseen_split(pool: Pack, draw: Callable[[int], Split], seed: int, inherited: Sequence[Footprint]) -> Split:
    """`draw` splits the pool's rows with a seed."""
    if not inherited:
        return draw(seed)
    unseen = set(range(len(pool))).difference(find_overlaps(pack_footprints(pool), inherited))
    return _first_with(unseen, draw, lambda split: split.folds[0].val.tolist(), seed)


def unseen_division(items: Sequence[Recording], survey: Survey | None, settings: TrainSettings) -> Division:
    """Split recordings by video."""

    def draw(seed: int) -> Division:
        return by_video(items, survey, settings.folds, seed)

    if settings.folds or not (inherited := inherited_footage(settings.weights)):
        return draw(settings.seed)
    footprints = stretch_footprints(map(Stretch.whole, items))
    seen = find_overlaps(list(footprints.values()), inherited)
    unseen = {stretch for place, stretch in enumerate(footprints) if place not in seen}
    return _first_with(unseen, draw, lambda division: division.folds[0].val, settings.seed)


def _first_with(
    unseen: Set[object], draw: Callable[[int], Drawn], held: Callable[[Drawn], Iterable[object]], seed: int
) -> Drawn:
    """Whole splits are drawn again, so that each keeps its groups and classes. If none will do, return the first."""
    for attempt in range(_MOST_DRAWS if unseen else 0):
        if not unseen.isdisjoint(held(drawn := draw(seed + attempt))):
            return drawn
    return draw(seed)
