"""Checks the name that a person gives to a class."""

import unicodedata
from collections.abc import Sequence

from reelwright.data.labelling.rows import BACKGROUND
from reelwright.data.sources.interval_lists import is_unreviewed
from reelwright.data.sources.names import as_name
from reelwright.data.sources.spelling import match_spelling, spelling_key
from reelwright.io.errors import UsageError

_MAX_LENGTH = 200


def class_name(typed: str, task: str, known: Sequence[str]) -> str:
    """Return the name as a list would give it back: in the spelling of a known class, if it is one."""
    name = as_name(typed)
    if not 0 < len(name) <= _MAX_LENGTH or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
        raise UsageError(f"A class needs a name of 1 to {_MAX_LENGTH} characters, on one line.")
    if is_unreviewed(name):
        raise UsageError(f"{name!r} marks what nobody has looked at. Give the class another name.")
    if task == "events" and spelling_key(name) == BACKGROUND:
        raise UsageError("Reviewed time with no event is the background already, and needs no class.")
    return match_spelling(name, known)
