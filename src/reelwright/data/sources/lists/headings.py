"""Infers a column's role from its heading."""

import re

from reelwright.data.sources.aliases import LIST_ALIASES
from reelwright.data.sources.names import is_media_name

_ROLE_AND_RANK = {name: (role, rank) for role, names in LIST_ALIASES.items() for rank, name in enumerate(names.split())}

_UNITS = {
    "": "s|secs?|seconds?|ss(?:msec|ms)|(?:h?h)?m?mss(?:msec|ms|f+)?|hms|minsec|tc|timecode",
    "_ms": "ms|msecs?|millis|milliseconds?",
    "_min": "mins?|minutes?",
    "_frame": "f|fr|frm|frames?",
}
"""This maps the suffix that each unit adds to a role's name to its spellings in headings. Seconds add none."""

_TIME_HEADING = re.compile(
    r"(clip|segment|event|action|bout|time|timestamp|frame|t)?"
    r"(?P<edge>start|begin|onset|end|stop|finish|offset|duration|length)(n?ing)?(time|timestamp|timecode|frame)?"
    rf"(?:in|(?P<counted>idx|index|no|num|number))?(?P<unit>{'|'.join(_UNITS.values())})?"
)
_GROUP_HEADING = re.compile(r"(.+?)(?:id|name|no|nr|num|number|code)")

EDGES = ("start", "end", "duration")
TIME_ROLES = tuple(edge + unit for edge in EDGES for unit in _UNITS)
ROLES = tuple(dict.fromkeys((*LIST_ALIASES, *TIME_ROLES, "offset", "frames")))
"""`offset` and `frames` are the first frame and the count of MMAction2's lists, and are never taken from a header."""


def heading_key(heading: str) -> str:
    """Return the heading in lower case and without punctuation."""
    return re.sub(r"[\W_]+", "", heading.lower())


def heading_words(heading: str) -> list[str]:
    """Split `startTime2 (ms)` into start, time, 2 and ms."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower())


def heading_role(heading: str) -> tuple[str, int] | None:
    """Return the heading's role, and its rank among the names for that role. A lower rank is more certain."""
    name = heading_key(heading)
    if re.fullmatch(r"(label|class|tag)\d+", name):
        return "label", 0
    if name in _ROLE_AND_RANK:
        return _ROLE_AND_RANK[name]
    if found := _TIME_HEADING.fullmatch(name):
        role, rank = _ROLE_AND_RANK[found["edge"]]
        in_frames = "frame" in name or (found["counted"] and not found["unit"])
        return role + ("_frame" if in_frames else _suffix_for_unit(found["unit"] or "")), rank
    if (found := _GROUP_HEADING.fullmatch(name)) and _ROLE_AND_RANK.get(found[1], ("",))[0] == "group":
        return _ROLE_AND_RANK[found[1]]
    return None


def unit_suffix(heading: str) -> str:
    """Return the role suffix for the unit in a heading of any language, such as `_min` for "Anfang (min)"."""
    if known := heading_role(heading):
        return "".join(known[0].partition("_")[1:]) if known[0] in TIME_ROLES else ""
    words = heading_words(heading)
    return _suffix_for_unit(words[-1]) if len(words) > 1 and words[-2] != "ss" else ""


def has_time_unit(heading: str) -> bool:
    """Return whether the heading ends in a unit of time, as "End (s)" does and "End" does not."""
    found = _TIME_HEADING.fullmatch(heading_key(heading))
    return bool(found and found["unit"])


def _suffix_for_unit(word: str) -> str:
    return next((unit for unit, spellings in _UNITS.items() if re.fullmatch(spellings, word)), "")


def strip_unit(role: str) -> str:
    """Turn `start_ms` into `start`. A role that is not a time stays as it is."""
    return role.partition("_")[0] if role in TIME_ROLES else role


def header_roles(row: list[str]) -> set[str]:
    """Return the roles that the row's cells name, or none if the row cannot be a header."""
    if any(map(is_media_name, row)):
        return set()
    return {found[0] for cell in row if (found := heading_role(cell))}
