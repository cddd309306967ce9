"""Finds the videos that repeat known footage: the same file, an overlapping interval, or the same pictures."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reelwright.checks import survey
from reelwright.checks.similar import copies_among, pauses
from reelwright.checks.steps import feature_keys, step_keys
from reelwright.checks.stretches import Stretch
from reelwright.media.footprint import Footprint
from reelwright.packs.reader import Pack
from reelwright.packs.recordings import InArray, Packed

Matcher = Callable[[Sequence[Footprint], Sequence[Footprint]], dict[int, int]]
"""For each new footprint that matches, the place of a known one."""


class Overlap(NamedTuple):
    known: Footprint
    relation: str
    """The words that stand between the two names."""


def pack_footprints(pack: Pack) -> list[Footprint]:
    """One for each row. Features that came from a features file are known by the videos behind them."""
    signatures = pack.signatures() if len(pack) <= survey.MOST_COMPARED_QUICKLY else [None] * len(pack)
    columns = map(pack.column, ("source", "source_digest", "frames", "fps", "group"))
    sources = {name: source for read in pack.provenance.feature_sources for name, source in read().items()}
    footprints = []
    steps = feature_keys(pack, quick=True)
    for name, digest, frames, fps, group, signature, keys in zip(*columns, signatures, steps, strict=True):
        if source := sources.get(name):
            footprints.append(replace(source, name=name, digest=digest, group=group))
        else:
            region = pack.settings.region
            footprints.append(
                Footprint.of(name, digest, frames, fps=fps, group=group, region=region, signature=signature, steps=keys)
            )
    return footprints


def stretch_footprints(stretches: Iterable[Stretch]) -> dict[Stretch, Footprint]:
    """Arrays are read once more for this."""
    footprints = {}
    of_packs: dict[int, list[Footprint]] = {}
    for stretch in dict.fromkeys(stretches):
        item, first, stop = stretch
        if isinstance(item, Packed):
            if id(item.pack) not in of_packs:
                of_packs[id(item.pack)] = pack_footprints(item.pack)
            footprints[stretch] = of_packs[id(item.pack)][item.row].part(first, stop)
        else:
            steps = step_keys(item, first, stop) if isinstance(item, InArray) else None
            footprints[stretch] = Footprint(
                item.name, item.digest, first, stop, item.digest, group=item.group, steps=steps
            )
    return footprints


def find_overlaps(new: Sequence[Footprint], known: Sequence[Footprint]) -> dict[int, Overlap]:
    """For the place of each new footprint that repeats known footage, what it repeats."""
    found = {}
    by_interval = _by_interval(new, known)
    for place, other in by_interval.items():
        same = (new[place].digest, new[place].first, new[place].stop) == (other.digest, other.first, other.stop)
        found[place] = Overlap(other, "is the same file as" if same else "overlaps")
    for matcher, relation in ((_by_pictures, "shows the same footage as"), (_by_steps, "shares steps with")):
        rest = [place for place in range(len(new)) if place not in found]
        matches = _in_other_recordings(matcher, [new[place] for place in rest], known)
        found |= {rest[at]: Overlap(other, relation) for at, other in matches.items()}
    # A pause that only looks like a known one counts where the rest of its recording shows that it is a copy.
    paused = pauses([one.signature for one in new], [one.recording for one in new]) - by_interval.keys()
    copied = {new[place].recording for place in found.keys() - by_interval.keys() - paused}
    return {place: found[place] for place in sorted(found) if place not in paused or new[place].recording in copied}


def _by_interval(new: Sequence[Footprint], known: Sequence[Footprint]) -> dict[int, Footprint]:
    wanted = {digest for footprint in new for digest, _, _ in footprint.intervals()}
    listed = defaultdict(list)
    for place, footprint in enumerate(known):
        for digest, first, stop in footprint.intervals():
            if digest in wanted:
                listed[digest].append((place, first, stop))
    tables = {digest: np.array(rows).T for digest, rows in listed.items()}
    found: dict[int, Footprint] = {}
    for place, footprint in enumerate(new):
        for digest, first, stop in footprint.intervals():
            if digest in tables and place not in found:
                places, firsts, stops = tables[digest]
                others = (known[at] for at in places[(firsts < stop) & (stops > first)])
                if other := next(filter(footprint.shares_pixels, others), None):
                    found[place] = other
    return found


def _in_other_recordings(
    matcher: Matcher, new: Sequence[Footprint], known: Sequence[Footprint]
) -> dict[int, Footprint]:
    """Within one recording the intervals are exact, so a motion that merely recurs there is no copy."""
    found = {place: known[other] for place, other in matcher(new, known).items()}
    recurring = defaultdict(list)
    for place in [place for place in found if found[place].recording == new[place].recording]:
        recurring[found.pop(place).recording].append(place)
    for recording, places in recurring.items():
        others = [footprint for footprint in known if footprint.recording != recording]
        found |= {places[at]: others[other] for at, other in matcher([new[at] for at in places], others).items()}
    return found


def _by_pictures(new: Sequence[Footprint], known: Sequence[Footprint]) -> dict[int, int]:
    ours, theirs = ([footprint.signature for footprint in side] for side in (new, known))
    if not any(ours) or not any(theirs):
        return {}
    return copies_among(ours, [one.fps for one in new], theirs, [one.fps for one in known])


def _by_steps(new: Sequence[Footprint], known: Sequence[Footprint]) -> dict[int, int]:
    keyed = {place: one.steps for place, one in enumerate(known) if one.steps is not None and len(one.steps)}
    if not keyed:
        return {}
    keys, places = np.unique(np.concatenate(list(keyed.values())), return_index=True)
    owners = np.repeat(list(keyed), list(map(len, keyed.values())))[places]
    found = {}
    for place, footprint in enumerate(new):
        if footprint.steps is not None:
            at = np.searchsorted(keys, footprint.steps).clip(max=len(keys) - 1)
            if len(shared := at[keys[at] == footprint.steps]):
                found[place] = int(owners[shared[0]])
    return found
