"""Chooses the videos that each fit of a run trains on and is scored on, once leaks are taken out."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from reelwright.config.training import TrainConfig
from reelwright.data.checks.overlap import find_overlaps, range_fingerprints
from reelwright.data.checks.survey import Survey
from reelwright.data.packs.recordings import FrameRange, Recording
from reelwright.data.sources.dataset import Dataset
from reelwright.data.splits.recordings import recording_groups, split_by_video
from reelwright.data.splits.split import AS_GIVEN, Fold, Split
from reelwright.engine.init_weights import inherited_footage
from reelwright.io.errors import Problem, ReelwrightError
from reelwright.media.fingerprint import Fingerprint
from reelwright.runtime.leaks import Item, LeakFilter, official_benchmark
from reelwright.runtime.seen_footage import SeenFootage

Side = TypeVar("Side", bound=Iterable[object])

FINAL = "final"
"""The name of the fit that gives the model which is kept."""
_MAX_SPLIT_ATTEMPTS = 50


@dataclass(frozen=True)
class Partition(Generic[Item]):
    split: Split[list[Item]]
    fits: dict[str, Fold[list[Item]]]
    """The fits by name, in their order. Their validation videos are those that the model must be run on."""
    leaks: LeakFilter[Item]
    """Tells which of the validation videos count in the score."""
    findings: list[Problem]
    """The warnings about the data, and as errors the videos that were skipped."""
    fingerprints: Fold[Mapping[Item, Fingerprint]]
    inherited: Sequence[Fingerprint]
    groups: Mapping[Item, int] = field(default_factory=dict)
    """Numbers the validation videos that may fail together. Without it, the groups that the data names do."""

    @classmethod
    def of(
        cls,
        name: str,
        split: Split[list[Item]],
        all_items: list[Item],
        fingerprints: Fold[Mapping[Item, Fingerprint]],
        inherited: Sequence[Fingerprint],
        given: Dataset | None,
        findings: list[Problem],
        suspects: Callable[[Fold[list[Item]]], Fold[list[Item]]] = lambda fold: fold,
        noun: str | None = None,
    ) -> "Partition[Item]":
        """Take the validation videos out of the score that show footage which the model is trained on.

        After several folds, the last fit trains on `all_items`. `inherited` is what the initial weights were trained
        on, and `given` is the validation data if the user chose it. `suspects` narrows a fold to the videos that may
        leak, whose fingerprints are then the only ones that are read. With that, give the `noun` of the videos.
        """
        fits = {FINAL: split.folds[0]}
        if len(split.folds) > 1:
            fits = {f"fold {number}": fold for number, fold in enumerate(split.folds, 1)}
            fits[FINAL] = Fold(all_items, [])

        def leaks_in(fold: Fold[list[Item]]) -> LeakFilter[Item]:
            train, val = suspects(fold)
            leaks = LeakFilter.of({item: fingerprints.val[item] for item in val}, _known(fingerprints.train, train))
            return replace(leaks, items=fold.val)

        copies = LeakFilter.joined(list(map(leaks_in, split.folds)))
        held = {item: fingerprints.val[item] for item in copies.items} if inherited or not noun else {}
        earlier = LeakFilter.of(held, inherited, ", which the --weights were trained on")
        leaks = _join_leaks(name, copies, replace(earlier, noun=noun or earlier.noun), given)
        if leaks.benchmark is None:  # whose official score needs every video
            fits = {fit: Fold(fold.train, leaks.counted_of(fold.val)) for fit, fold in fits.items()}
        return cls(split, fits, leaks, findings, fingerprints, inherited)

    @functools.cached_property
    def held(self) -> dict[Item, Fingerprint]:
        """The fingerprint of each validation video."""
        return {item: self.fingerprints.val[item] for item in self.leaks.items}

    @functools.cached_property
    def seen(self) -> SeenFootage:
        val = self.split.folds[0].val if len(self.split.folds) == 1 and self.leaks.items else []
        trained = _known(self.fingerprints.train, self.fits[FINAL].train)
        return SeenFootage.of(trained, [self.held[item] for item in val], self.inherited)

    def without_folds(self) -> "Partition[Item]":
        """Keep only the fit that gives the model. Nothing is then scored."""
        return replace(self, fits={FINAL: Fold(self.fits[FINAL].train, [])}, leaks=replace(self.leaks, items=[]))

    def counted(self, items: Iterable[Item]) -> list[Item]:
        return self.leaks.counted_of(items)


def _known(fingerprints: Mapping[Item, Fingerprint], items: list[Item]) -> list[Fingerprint]:
    return [fingerprints[item] for item in items if item in fingerprints]


def _join_leaks(
    name: str, copies: LeakFilter[Item], inherited: LeakFilter[Item], given: Dataset | None
) -> LeakFilter[Item]:
    """Join the leaks from the training data to those from the initial weights, and stop if nothing is left."""
    leaks = LeakFilter(copies.items, {**inherited.seen, **copies.seen}, noun=inherited.noun)
    if given is not None:  # a split of our own says by itself where it had to part a group
        leaks = replace(leaks, known_groups=copies.known_groups, benchmark=official_benchmark(given))
    if leaks.counted or not leaks.items:
        return leaks
    if given is None and not inherited.seen:  # the data repeats one piece of footage, so no split could do better
        return replace(leaks, keeps_seen=True)
    remedy = "Give --val DATA with videos that the model has not seen"
    if given is not None and not inherited.seen:
        remedy = "Give other validation videos, or none, so that a part of the training data is held out"
    raise ReelwrightError(
        f"{name}: no validation video is left to score, as each shows footage that the model is trained on: "
        f"{leaks.example()}. {remedy}."
    )


def split_with_unseen(
    make_split: Callable[[int], Split[Side]],
    seed: int,
    fingerprints: Mapping[Item, Fingerprint],
    inherited: Sequence[Fingerprint],
) -> Split[Side]:
    """Draw splits with rising seeds, until one holds out something that the initial weights were not trained on.

    Whole splits are drawn again, so that each keeps its groups and classes. If none will do, the first is returned.
    """
    if not inherited:
        return make_split(seed)
    seen = find_overlaps(list(fingerprints.values()), inherited)
    unseen = {item for place, item in enumerate(fingerprints) if place not in seen}
    for attempt in range(_MAX_SPLIT_ATTEMPTS if unseen else 0):
        split = make_split(seed + attempt)
        if len(split.folds) > 1 or not unseen.isdisjoint(split.folds[0].val):
            return split
    return make_split(seed)


def partition_recordings(
    name: str,
    recordings: Fold[Sequence[Recording]],
    config: TrainConfig,
    findings: list[Problem],
    survey: Survey | None = None,
    given: Dataset | None = None,
    split: Split[list[FrameRange]] | None = None,
    train_only: Sequence[Recording] = (),
) -> Partition[FrameRange]:
    """Partition recordings that have no classes to stratify by.

    `recordings` are those to train on, and those of the `given` validation data. With none of the latter, the former
    are split by video, unless the task brings its own `split`. `train_only` are added to every fit.
    """
    pool, held, extra = (list(map(FrameRange.whole, side)) for side in (*recordings, train_only))
    inherited = inherited_footage(config.weights)
    ranges = [item for fold in (split.folds if split else ()) for side in fold for item in side]
    fingerprints = range_fingerprints([*pool, *held, *extra, *ranges])
    if held:
        split = Split([Fold(pool, held)], AS_GIVEN)
    elif split is None:
        split = split_with_unseen(
            lambda seed: split_by_video(recordings.train, survey, config.folds, seed),
            config.seed,
            {item: fingerprints[item] for item in pool},
            inherited,
        )
    validated = dict.fromkeys(FrameRange.whole(item.recording) for fold in split.folds for item in fold.val)
    split = replace(split, folds=[Fold(fold.train + extra, fold.val) for fold in split.folds])
    both = Fold[Mapping[FrameRange, Fingerprint]](fingerprints, fingerprints)
    partition = Partition.of(name, split, [*validated, *extra], both, inherited, given if held else None, findings)
    scored = list(partition.held)
    if split.one_recording:  # the score is for that recording, and each fold holds out another time of it
        return replace(partition, groups={item: number for number, item in enumerate(scored)})
    groups = recording_groups([item.recording for item in scored], list(partition.held.values()), survey)
    return replace(partition, groups=dict(zip(scored, groups.tolist(), strict=True)))
