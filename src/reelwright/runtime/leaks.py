"""Keeps footage that was trained on out of a score, for any task, in training and in `eval`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, Self, TypeVar

from reelwright.data.checks.overlap import find_overlaps
from reelwright.data.sources.dataset import Dataset
from reelwright.io.errors import Problem
from reelwright.io.nouns import example_noun
from reelwright.io.progress import format_count
from reelwright.media.fingerprint import Fingerprint

Item = TypeVar("Item")
"""How a task names a video: a row, or a range of frames."""

_REMEDY = "Score footage that the model was not trained on."


@dataclass(frozen=True)
class LeakFilter(Generic[Item]):
    """Tells which videos count in a score, and why the others are left out."""

    items: Sequence[Item]
    seen: Mapping[Item, Problem] = field(default_factory=dict)
    """The items that show footage that was trained on."""
    known_groups: Mapping[Item, str] = field(default_factory=dict)
    """The items that share a group with training videos, each with that group."""
    benchmark: str | None = None
    """The benchmark whose official split the items are. Its published score is then given too."""
    keeps_seen: bool = False
    notes: Sequence[str] = ()
    noun: str = "video"
    """What the items are called in messages."""

    @classmethod
    def of(cls, held: Mapping[Item, Fingerprint], trained: Sequence[Fingerprint], suffix: str = "") -> Self:
        """Compare held-out videos with those trained on. `suffix` follows a training video's name in a message."""
        items = list(held)
        fingerprints = list(held.values())
        causes = {
            place: "is a training video" + suffix
            if overlap.known.name == fingerprints[place].name
            else f"{overlap.relation} {overlap.known.name}{suffix}"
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
        known_groups = {
            item: fingerprint.group
            for item, fingerprint in held.items()
            if fingerprint.group and fingerprint.group in groups
        }
        return cls(items, seen, known_groups, noun=example_noun(fingerprint.name for fingerprint in fingerprints))

    @classmethod
    def joined(cls, folds: Sequence[Self]) -> Self:
        return cls(
            [item for fold in folds for item in fold.items],
            {item: problem for fold in folds for item, problem in fold.seen.items()},
            {item: group for fold in folds for item, group in fold.known_groups.items()},
        )

    @property
    def counted(self) -> list[Item]:
        return self.counted_of(self.items)

    def counted_of(self, items: Iterable[Item]) -> list[Item]:
        return list(filter(self.counts, items) if self.left_out else items)

    def counts(self, item: Item) -> bool:
        return self.keeps_seen or item not in self.seen

    def needs_inference(self, item: Item) -> bool:
        """Tell whether the model must be run on this item, for the held-out score or the official one."""
        return self.benchmark is not None or self.counts(item)

    @property
    def left_out(self) -> tuple[Problem, ...]:
        return () if self.keeps_seen else tuple(self.seen.values())

    @property
    def trained_on(self) -> int:
        """The number of items that count although they were trained on."""
        return len(self.seen) if self.keeps_seen else 0

    def example(self) -> str:
        first, *others = self.seen.values()
        return f"{first.path} {first.message}" + (f", and {len(others):,} more like it" if others else "")

    def leak_note(self) -> str | None:
        if not self.seen:
            return None
        share = f"{len(self.seen):,} of {format_count(len(self.items), self.noun)}"
        if self.keeps_seen:
            return f"This is not a held-out score: the model was trained on the footage of {share} ({self.example()})."
        return f"Left out of the score, as the model is trained on their footage: {share}. Leak: {self.example()}."


def official_benchmark(held: Dataset) -> str | None:
    """Return the benchmark of which these videos are the official validation or test split."""
    if held.benchmark and set(held.categorical("split")) in ({"val"}, {"test"}, {None}):
        return held.benchmark
    return None
