"""Finds the videos that repeat known footage: the same file, an overlapping interval, or the same pictures."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from reelwright.data.checks import survey
from reelwright.data.checks.shared_steps import NO_KEYS, feature_keys, has_feature_keys, step_keys, step_links
from reelwright.data.checks.similarity import find_pauses, match_known_videos
from reelwright.data.packs.reader import Pack
from reelwright.data.packs.recordings import ArrayRecording, FrameRange, PackedRecording
from reelwright.data.sources.categorical import Categorical
from reelwright.media.fingerprint import Fingerprint, recording_digest

Matcher = Callable[[Sequence[Fingerprint], Sequence[Fingerprint]], dict[int, int]]
"""A matcher maps the index of each new fingerprint that matches to the index of a known one."""


class Overlap(NamedTuple):
    known: Fingerprint
    relation: str
    """A message puts these words between the two names."""


class PackFingerprints(Mapping[int, Fingerprint]):
    """Makes the fingerprint of a row when it is asked for.

    Features from a features file are known by the videos behind them.
    """

    def __init__(self, pack: Pack) -> None:
        self.pack = pack
        self._has_signatures = len(pack) <= survey.MAX_QUICK_VIDEOS
        self._sources = {name: source for read in pack.feature_sources for name, source in read().items()}

    def __len__(self) -> int:
        return len(self.pack)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __contains__(self, row: object) -> bool:
        return row in range(len(self))

    @functools.cached_property
    def _columns(self) -> list[list[Any]]:
        pack = self.pack
        signatures = list(pack.signatures()) if self._has_signatures else [None] * len(pack)
        columns = map(pack.column, ("source", "source_digest", "frames", "fps", "group"))
        return [*columns, signatures, feature_keys(pack, quick=True)]

    def __getitem__(self, row: int) -> Fingerprint:
        name, digest, frames, fps, group, signature, keys = (column[row] for column in self._columns)
        if name in self._sources:
            return replace(self._sources[name], name=name, digest=digest, group=group)
        region = self.pack.settings.region
        return Fingerprint.of(
            name, digest, frames, fps=fps, group=group, region=region, signature=signature, steps=keys
        )

    def suspects(self, rows: list[int], other: Self, other_rows: list[int]) -> tuple[list[int], list[int]]:
        """Narrow these rows, and those of the `other`, to the ones that may share footage or a group across the two.

        Of a very large pack only the files and the groups are compared, which needs no fingerprint to be made.
        """
        sides = [self] if other is self else [self, other]
        packs = [side.pack for side in sides]
        clips = [len(pack.rows_containing("source_digest", "#")) for pack in packs]
        if (
            all(side._has_signatures for side in sides)
            or any(side._sources or has_feature_keys(side.pack, quick=True) for side in sides)
            or 0 < sum(clips) < sum(map(len, packs))  # an older pack knows a clip by a digest that hides its recording
        ):
            return rows, other_rows
        recordings = Categorical.joined([pack.categorical("source_digest") for pack in packs])
        if any(clips):
            of_digest = Categorical.of(list(map(recording_digest, recordings.values)))
            recordings = of_digest.take(recordings.codes)
        mine, theirs = np.array(rows, np.int64), np.array(other_rows, np.int64)
        shift = 0 if other is self else len(self)
        shared = np.zeros(len(recordings), bool)
        for column in (recordings, Categorical.joined([pack.categorical("group") for pack in packs])):
            mine_have, theirs_have = (
                np.bincount(column.codes[side] + 1, minlength=len(column.firsts) + 1) > 0
                for side in (mine, theirs + shift)
            )
            shared |= (mine_have & theirs_have)[column.codes + 1] & ~column.missing
        return mine[shared[mine]].tolist(), theirs[shared[theirs + shift]].tolist()


def pack_fingerprints(pack: Pack) -> list[Fingerprint]:
    return list(PackFingerprints(pack).values())


def range_fingerprints(ranges: Iterable[FrameRange]) -> dict[FrameRange, Fingerprint]:
    """Return a fingerprint for each range of frames. Arrays are read once more for this."""
    fingerprints = {}
    of_pack = functools.cache(pack_fingerprints)
    for frame_range in dict.fromkeys(ranges):
        item, first, stop = frame_range
        if isinstance(item, PackedRecording):
            fingerprints[frame_range] = of_pack(item.pack)[item.row].part(first, stop)
        else:
            steps = step_keys(item, first, stop) if isinstance(item, ArrayRecording) else None
            fingerprints[frame_range] = Fingerprint(
                item.name, item.digest, first, stop, item.digest, group=item.group, steps=steps
            )
    return fingerprints


def find_overlaps(new: Sequence[Fingerprint], known: Sequence[Fingerprint]) -> dict[int, Overlap]:
    """Map the index of each new fingerprint that repeats known footage to what it repeats."""
    if not known:
        return {}
    found = {}
    by_interval = _match_intervals(new, known)
    for index, other in by_interval.items():
        same = (new[index].digest, new[index].first, new[index].stop) == (other.digest, other.first, other.stop)
        found[index] = Overlap(other, "is the same file as" if same else "overlaps")
    for matcher, relation in ((_match_pictures, "shows the same footage as"), (_match_steps, "shares steps with")):
        rest = [index for index in range(len(new)) if index not in found]
        matches = _match_other_recordings(matcher, [new[index] for index in rest], known)
        found |= {rest[n]: Overlap(other, relation) for n, other in matches.items()}
    # A pause that only looks like a known one counts where the rest of its recording shows that it is a copy.
    paused = find_pauses([item.signature for item in new], [item.recording for item in new]) - by_interval.keys()
    copied = {new[index].recording for index in found.keys() - by_interval.keys() - paused}
    return {index: found[index] for index in sorted(found) if index not in paused or new[index].recording in copied}


def _match_intervals(new: Sequence[Fingerprint], known: Sequence[Fingerprint]) -> dict[int, Fingerprint]:
    wanted = {digest for fingerprint in new for digest, _, _ in fingerprint.intervals()}
    listed = defaultdict(list)
    for index, fingerprint in enumerate(known):
        for digest, first, stop in fingerprint.intervals():
            if digest in wanted:
                listed[digest].append((index, first, stop))
    tables = {digest: np.array(rows).T for digest, rows in listed.items()}
    found: dict[int, Fingerprint] = {}
    for index, fingerprint in enumerate(new):
        for digest, first, stop in fingerprint.intervals():
            if digest in tables and index not in found:
                indices, firsts, stops = tables[digest]
                others = (known[n] for n in indices[(firsts < stop) & (stops > first)])
                if other := next(filter(fingerprint.shares_pixels, others), None):
                    found[index] = other
    return found


def _match_other_recordings(
    matcher: Matcher, new: Sequence[Fingerprint], known: Sequence[Fingerprint]
) -> dict[int, Fingerprint]:
    """Match across recordings only. Within one the intervals are exact, so a motion that recurs is no copy."""
    found = {index: known[other] for index, other in matcher(new, known).items()}
    recurring = defaultdict(list)
    for index in [index for index in found if found[index].recording == new[index].recording]:
        recurring[found.pop(index).recording].append(index)
    for recording, indices in recurring.items():
        others = [fingerprint for fingerprint in known if fingerprint.recording != recording]
        found |= {indices[n]: others[other] for n, other in matcher([new[n] for n in indices], others).items()}
    return found


def _match_pictures(new: Sequence[Fingerprint], known: Sequence[Fingerprint]) -> dict[int, int]:
    new_signatures = [item.signature for item in new]
    known_signatures = [item.signature for item in known]
    if not any(new_signatures) or not any(known_signatures):
        return {}
    return match_known_videos(
        new_signatures, [item.fps for item in new], known_signatures, [item.fps for item in known]
    )


def _match_steps(new: Sequence[Fingerprint], known: Sequence[Fingerprint]) -> dict[int, int]:
    if all(item.steps is None for item in known):
        return {}
    pairs = step_links([NO_KEYS if item.steps is None else item.steps for item in (*known, *new)]).tolist()
    return {second - len(known): first for first, second in reversed(pairs) if first < len(known) <= second}
