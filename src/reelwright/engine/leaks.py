"""Which videos count in a score, for any task, in training and in `eval`: those that were not trained on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from reelwright.data.checks.overlap import find_overlaps, range_fingerprints
from reelwright.data.packs.recordings import FrameRange
from reelwright.data.sources.dataset import Dataset
from reelwright.data.splits.recordings import Sides
from reelwright.engine.init_weights import inherited_footage
from reelwright.io.errors import Problem, ReelwrightError
from reelwright.io.nouns import noun_for
from reelwright.io.progress import count_text
from reelwright.media.fingerprint import Fingerprint
from reelwright.runtime.seen_footage import SeenFootage

Item = TypeVar("Item")
"""How a task names a video: a row, or a range of frames."""
Metrics = dict[str, Any]

_REMEDY = "Score footage that the model was not trained on."
_HEADLINES = {"map": "mAP", "accuracy": "accuracy", "mse": "MSE", "jf": "J&F", "j": "J", "f": "F"}


@dataclass(frozen=True)
class Scores:
    metrics: Metrics
    official: dict[str, Any] | None
    """For a benchmark's own split: its `benchmark`, and the `metrics` of all its `videos`."""
    notes: list[str]
    """Sentences that must stand beside the score."""
    left_out: tuple[Problem, ...] = ()
    trained_on: int = 0
    noun: str = "video"

    def to_record(self) -> dict[str, Any]:
        counts = {"left_out": len(self.left_out), "trained_on": self.trained_on}
        return {"metrics": self.metrics, "official": self.official, "noun": self.noun, **counts}


@dataclass(frozen=True)
class LeakFilter(Generic[Item]):
    items: Sequence[Item]
    seen: Mapping[Item, Problem] = field(default_factory=dict)
    """Those that show footage that was trained on."""
    known_groups: Mapping[Item, str] = field(default_factory=dict)
    """The others that share a group with training videos."""
    benchmark: str | None = None
    """If the items are an official split, its published score is given too."""
    keeps_seen: bool = False
    notes: Sequence[str] = ()
    noun: str = "video"
    """What the items are called in messages."""

    @classmethod
    def of(cls, held: Mapping[Item, Fingerprint], trained: Sequence[Fingerprint], whose: str = "") -> Self:
        """`whose` follows the name of a trained video in a message."""
        items, fingerprints = list(held), list(held.values())
        causes = {
            place: "is a training video" + whose
            if overlap.known.name == fingerprints[place].name
            else f"{overlap.relation} {overlap.known.name}{whose}"
            for place, overlap in find_overlaps(fingerprints, trained).items()
        }
        for place, fingerprint in enumerate(fingerprints):
            if fingerprint.encoder_trained_on:
                causes.setdefault(place, "has features from a model that was trained on it")
        seen = {
            items[place]: Problem(fingerprints[place].name, "trained-on", cause, _REMEDY, "warning")
            for place, cause in sorted(causes.items())
        }
        groups = {fingerprint.group for fingerprint in trained}
        known_groups = {item: one.group for item, one in held.items() if one.group and one.group in groups}
        return cls(items, seen, known_groups, noun=noun_for(one.name for one in fingerprints))

    @classmethod
    def joined(cls, folds: Sequence[Self]) -> Self:
        return cls(
            [item for fold in folds for item in fold.items],
            {item: problem for fold in folds for item, problem in fold.seen.items()},
            {item: group for fold in folds for item, group in fold.known_groups.items()},
        )

    @property
    def counted(self) -> list[Item]:
        return [item for item in self.items if self.counts(item)]

    def counts(self, item: Item) -> bool:
        return self.keeps_seen or item not in self.seen

    def is_run(self, item: Item) -> bool:
        """Whether the model must be run on it, for either score."""
        return self.benchmark is not None or self.counts(item)

    @property
    def left_out(self) -> tuple[Problem, ...]:
        return () if self.keeps_seen else tuple(self.seen.values())

    @property
    def trained_on(self) -> int:
        """How many of those that count were trained on."""
        return len(self.seen) if self.keeps_seen else 0

    def example(self) -> str:
        first, *others = self.seen.values()
        return f"{first.path} {first.message}" + (f", and {len(others):,} more like it" if others else "")

    def leak_note(self) -> str | None:
        if not self.seen:
            return None
        share = f"{len(self.seen):,} of {count_text(len(self.items), self.noun)}"
        if self.keeps_seen:
            return f"This is not a held-out score: the model was trained on the footage of {share} ({self.example()})."
        return f"Left out of the score, as the model is trained on their footage: {share}. Leak: {self.example()}."

    def scores(self, metrics_of: Callable[[list[Item]], Metrics]) -> Scores:
        """`metrics_of` scores some of the items that the model was run on."""
        counted = self.counted
        metrics, official = metrics_of(counted), None
        notes = [*filter(None, [self.leak_note()]), *self.notes]
        if self.benchmark:
            published = metrics_of(list(self.items)) if self.left_out else metrics
            official = {"benchmark": self.benchmark, "videos": len(self.items), "metrics": published}
            if self.left_out:
                notes.append(
                    f"The official {self.benchmark} score, as it is published, counts all "
                    f"{count_text(len(self.items), self.noun)}: "
                    f"{_headline(published)}."
                )
        if not self.trained_on and (familiar := [item for item in counted if item in self.known_groups]):
            others = [item for item in counted if item not in self.known_groups]
            figures = _headline(metrics_of(others)) if others else ""
            notes.append(
                f"Groups that have training videos too, such as {self.known_groups[familiar[0]]!r}, give "
                f"{len(familiar):,} of the {len(counted):,} scored. "
                + (f"The other {len(others):,} alone get {figures}." if figures else "So new groups are not scored.")
            )
        return Scores(metrics, official, notes, self.left_out, self.trained_on, self.noun)


def _headline(metrics: Metrics) -> str:
    found = {title: metrics[name] for name, title in _HEADLINES.items() if metrics.get(name) is not None}
    return ", ".join(f"{title} {value:{'.4g' if title == 'MSE' else '.3f'}}" for title, value in found.items())


def official_benchmark(held: Dataset) -> str | None:
    """The benchmark of which these videos are the official validation or test split."""
    if held.provenance.benchmark and set(held.column("split")) in ({"val"}, {"test"}, {None}):
        return held.provenance.benchmark
    return None


def screen_fits(
    name: str, fits: Mapping[str, Sides], weights: Path | None, given: Dataset | None
) -> tuple[dict[str, Sides], LeakFilter[FrameRange], SeenFootage]:
    """For a task that splits recordings. The fits come back with only the validation videos that must be run."""
    fingerprints = range_fingerprints(stretch for sides in fits.values() for side in sides for stretch in side)
    inherited = inherited_footage(weights)
    folds = [
        ([fingerprints[one] for one in train], {one: fingerprints[one] for one in val}) for train, val in fits.values()
    ]
    screening = screen_validation(name, folds, inherited, given)
    train, val = ([fingerprints[one] for one in side] for side in fits["final"])
    screened = {fit: Sides(sides.train, list(filter(screening.is_run, sides.val))) for fit, sides in fits.items()}
    return screened, screening, SeenFootage.of(train, val, inherited)


def screen_validation(
    name: str,
    folds: Sequence[tuple[Sequence[Fingerprint], Mapping[Item, Fingerprint]]],
    inherited: Sequence[Fingerprint],
    given: Dataset | None,
) -> LeakFilter[Item]:
    """Each fold is its training and its validation videos. `given` is the validation data, if the user chose it.

    `inherited` is what the first weights were trained on.
    """
    held = {item: fingerprint for _, val in folds for item, fingerprint in val.items()}
    copies = LeakFilter.joined([LeakFilter.of(val, train) for train, val in folds])
    earlier = LeakFilter.of(held, inherited, ", which the --weights were trained on")
    screening = LeakFilter(copies.items, {**earlier.seen, **copies.seen}, noun=earlier.noun)
    if given is not None:  # a split of our own says by itself where it had to part a group
        screening = replace(screening, known_groups=copies.known_groups, benchmark=official_benchmark(given))
    if screening.counted or not held:
        return screening
    if given is None and not earlier.seen:  # the data repeats one piece of footage, so no split could do better
        return replace(screening, keeps_seen=True)
    remedy = "Give --val DATA with videos that the model has not seen"
    if given is not None and not earlier.seen:
        remedy = "Give other validation videos, or none, so that a part of the training data is held out"
    raise ReelwrightError(
        f"{name}: no validation video is left to score, as each shows footage that the model is trained on: "
        f"{screening.example()}. {remedy}."
    )
