"""Merges labels, and groups, that differ only in letter case or surrounding space."""

import itertools
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeVar

from reelwright.data.sources.dataset import Dataset
from reelwright.data.sources.names import strip_invisible
from reelwright.io.progress import info

Data = TypeVar("Data", bound=Dataset)

_MAX_LISTED = 5


def spelling_key(name: str) -> str:
    """Return the key that all spellings of one name share."""
    return unicodedata.normalize("NFC", strip_invisible(name).casefold())


def match_spelling(name: str, known: Sequence[str]) -> str:
    """Return the spelling that `known` has for the name, or else the name itself."""
    return (
        name if name in known else next((other for other in known if spelling_key(other) == spelling_key(name)), name)
    )


def unify_label_spellings(data: Data, classes: Sequence[str] = ()) -> Data:
    """Spell each label in one way, and say so: as `classes` does, or else as most rows do."""
    if not (changes := _respellings(data, "label", data.classes, classes)):
        return data
    rows = list(map(tuple, data.column("labels")))
    changed = {row: tuple(dict.fromkeys(changes.get(name, name) for name in row)) for row in set(rows)}
    return data.with_column("labels", [changed[row] for row in rows])


def unify_group_spellings(data: Data, groups: Iterable[str | None] = ()) -> Data:
    """Spell each group in one way, and say so: as `groups` does, or else as most rows do."""
    column = data.categorical("group")
    changes = _respellings(data, "group", list(filter(None, column.values)), list(filter(None, groups)))
    return data.with_column("group", [changes.get(name, name) for name in column]) if changes else data


def _respellings(data: Dataset, kind: str, names: Sequence[str], known: Sequence[str]) -> dict[str, str]:
    """Map each name that needs a new spelling to that spelling, and print the changes."""
    keys = {name: spelling_key(name) for name in names}
    if len(set(keys.values())) < len(keys):
        column = itertools.chain.from_iterable(data.column("labels")) if kind == "label" else data.column("group")
        names = [name for name, _ in Counter(column).most_common() if name]
    preferred = {keys[name]: strip_invisible(name) or name for name in reversed(names)}
    preferred |= {spelling_key(name): name for name in reversed(known)}
    changes = {name: preferred[key] for name, key in keys.items() if preferred[key] != name}
    if changes:
        pairs = ", ".join(f"{old!r} is read as {new!r}" for old, new in itertools.islice(changes.items(), _MAX_LISTED))
        more = f", and {len(changes) - _MAX_LISTED:,} more likewise" if len(changes) > _MAX_LISTED else ""
        info(f"{data.name}: {kind}s that differ only in letter case or surrounding space are one: {pairs}{more}.")
    return changes
