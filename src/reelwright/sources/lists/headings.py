"""Tells a column's role from its heading."""

import re

from reelwright.media.pictures import IMAGE_SUFFIXES
from reelwright.sources.names import is_video_name
from reelwright.sources.usual_names import IN_LISTS

_RANKED = {name: (role, rank) for role, names in IN_LISTS.items() for rank, name in enumerate(names.split())}

_A_TIME = re.compile(
    r"(clip|segment|event|action|time|timestamp|frame|t)?(?P<edge>start|begin|onset|end|stop|finish|offset|duration|length)"
    r"(ing)?(time|timestamp|timecode|tc|frame)?(in)?(?P<unit>s|sec|secs|seconds|ms|msec|milliseconds|h?h?mmss)?"
)

ROLES = (*IN_LISTS, "offset", "frames")
"""`offset` and `frames` are the first frame and the count of MMAction2's lists, and are never taken from a header."""


def plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.lower())


def role_of(heading: str) -> tuple[str, int] | None:
    """The role, and its rank among the names for that role: lower is surer."""
    if re.fullmatch(r"(label|class|tag)\d+", name := plain(heading)):
        return "label", 0
    if name not in _RANKED and (found := _A_TIME.fullmatch(name)):
        unit = "_frame" if "frame" in name else "_ms" if found["unit"] in ("ms", "msec", "milliseconds") else ""
        role, rank = _RANKED[found["edge"]]
        return (role + unit, rank) if role + unit in IN_LISTS else None
    return _RANKED.get(name)


def looks_like_a_file(cell: str) -> bool:
    return is_video_name(cell) or cell.lower().endswith((".npy", *IMAGE_SUFFIXES))


def header_roles(row: list[str]) -> set[str]:
    """Empty unless the row could be a header."""
    if any(map(looks_like_a_file, row)):
        return set()
    return {found[0] for cell in row if (found := role_of(cell))}
