"""Pairs the videos that two runs were both scored on."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from reelwright.api.comparing.stored_run import StoredRun
from reelwright.runtime.video_scores import ScoredVideo

Pair = tuple[ScoredVideo, ScoredVideo]
Key = Callable[[ScoredVideo], Hashable]


@dataclass(frozen=True)
class Pairing:
    pairs: list[Pair]
    changed: list[Pair]
    """The same videos, but scored against other labels."""
    by_name: bool
    """Whether the content of a run's videos is unknown, so that their names had to do."""

    def changes(self) -> list[str]:
        """Return what differs in the `changed` videos, such as "labels"."""
        truths = ((first.score.truth, second.score.truth) for first, second in self.changed)
        return sorted({name for one, other in truths for name in one if other.get(name, one[name]) != one[name]})


def pair_videos(first: StoredRun, second: StoredRun) -> Pairing:
    videos = [*first.videos, *second.videos]
    by_name = not all(video.digest for video in videos)
    if by_name and first.digests.isdisjoint(second.digests):  # equal names are then those of other videos
        return Pairing([], [], by_name=False)
    key: Key = attrgetter("footage" if all(video.footage for video in videos) else "digest")
    if by_name:
        key = _name_key(first, second)
    known = sorted(set.intersection(*(set(video.score.truth) for video in videos))) if videos else []
    # One file may be listed twice with different labels, so those that agree are paired first.
    pairs, *others = _match(first.videos, second.videos, lambda v: (key(v), *(v.score.truth[name] for name in known)))
    return Pairing(pairs, _match(others[0], others[1], key)[0], by_name)


def _name_key(first: StoredRun, second: StoredRun) -> Key:
    """Return whole names, or if both runs scored the same content, the shortest ends that tell it apart."""

    def parts(video: ScoredVideo) -> tuple[str, ...]:
        return tuple(re.split(r"[/\\]", video.name.removeprefix("'")))  # predictions.csv may add the apostrophe

    if first.digests == second.digests:  # the data may have moved
        names = [set(map(parts, run.videos)) for run in (first, second)]
        for depth in range(1, max(map(len, names[0]), default=0) + 1):
            ends = [{name[-depth:] for name in side} for side in names]
            if ends[0] == ends[1] and len(ends[0]) == len(names[0]) == len(names[1]):
                return lambda video: parts(video)[-depth:]
    return parts


def _match(
    first: Sequence[ScoredVideo], second: Sequence[ScoredVideo], key: Key
) -> tuple[list[Pair], list[ScoredVideo], list[ScoredVideo]]:
    """Return the pairs with equal keys, and what is left of each side."""
    waiting: defaultdict[Hashable, deque[ScoredVideo]] = defaultdict(deque)
    for video in second:
        waiting[key(video)].append(video)
    pairs = []
    unpaired = []
    for video in first:
        if partners := waiting.get(key(video)):
            pairs.append((video, partners.popleft()))
        else:
            unpaired.append(video)
    return pairs, unpaired, [video for partners in waiting.values() for video in partners]
