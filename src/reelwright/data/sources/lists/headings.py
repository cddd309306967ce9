"""Tells a column's role from its heading."""

import re

from reelwright.data.sources.names import is_video_name
from reelwright.data.sources.usual_names import IN_LISTS
from reelwright.media.pictures import IMAGE_SUFFIXES

_RANKED = {name: (role, rank) for role, names in IN_LISTS.items() for rank, name in enumerate(names.split())}

_UNITS = {
    "": "s|secs?|seconds?|ss(?:msec|ms)|(?:h?h)?m?mss(?:msec|ms|f+)?|hms|minsec|tc|timecode",
    "_ms": "ms|msecs?|millis|milliseconds?",
    "_min": "mins?|minutes?",
    "_frame": "f|fr|frm|frames?",
}
"""What each unit adds to a role's name, and how headings spell it. Seconds add nothing."""

_A_TIME = re.compile(
    r"(clip|segment|event|action|bout|time|timestamp|frame|t)?"
    r"(?P<edge>start|begin|onset|end|stop|finish|offset|duration|length)(n?ing)?(time|timestamp|timecode|frame)?"
    rf"(?:in|(?P<counted>idx|index|no|num|number))?(?P<unit>{'|'.join(_UNITS.values())})?"
)
_A_GROUP = re.compile(r"(.+?)(?:id|name|no|nr|num|number|code)")

EDGES = ("start", "end", "duration")
TIME_ROLES = tuple(edge + unit for edge in EDGES for unit in _UNITS)
ROLES = tuple(dict.fromkeys((*IN_LISTS, *TIME_ROLES, "offset", "frames")))
"""`offset` and `frames` are the first frame and the count of MMAction2's lists, and are never taken from a header."""


def plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.lower())


def words_of(heading: str) -> list[str]:
    """Split `startTime2 (ms)` into start, time, 2 and ms."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower())


def role_of(heading: str) -> tuple[str, int] | None:
    """The role, and its rank among the names for that role: lower is surer."""
    if re.fullmatch(r"(label|class|tag)\d+", name := plain(heading)):
        return "label", 0
    if name in _RANKED:
        return _RANKED[name]
    if found := _A_TIME.fullmatch(name):
        role, rank = _RANKED[found["edge"]]
        in_frames = "frame" in name or (found["counted"] and not found["unit"])
        return role + ("_frame" if in_frames else _unit_named(found["unit"] or "")), rank
    if (found := _A_GROUP.fullmatch(name)) and _RANKED.get(found[1], ("",))[0] == "group":
        return _RANKED[found[1]]
    return None


def unit_of(heading: str) -> str:
    """What the unit in a heading of any language adds to a role's name, as `_min` for "Anfang (min)"."""
    if known := role_of(heading):
        return "".join(known[0].partition("_")[1:]) if known[0] in TIME_ROLES else ""
    words = words_of(heading)
    return _unit_named(words[-1]) if len(words) > 1 and words[-2] != "ss" else ""


def names_a_unit(heading: str) -> bool:
    """Whether it ends in a unit of time, as "End (s)" does and "End" does not."""
    found = _A_TIME.fullmatch(plain(heading))
    return bool(found and found["unit"])


def _unit_named(word: str) -> str:
    return next((unit for unit, spellings in _UNITS.items() if re.fullmatch(spellings, word)), "")


def edge_of(role: str) -> str:
    """`start` for `start_ms`. Any other role is itself."""
    return role.partition("_")[0] if role in TIME_ROLES else role


def looks_like_a_file(cell: str) -> bool:
    return is_video_name(cell) or cell.lower().endswith((".npy", *IMAGE_SUFFIXES))


def header_roles(row: list[str]) -> set[str]:
    """Empty unless the row could be a header."""
    if any(map(looks_like_a_file, row)):
        return set()
    return {found[0] for cell in row if (found := role_of(cell))}
