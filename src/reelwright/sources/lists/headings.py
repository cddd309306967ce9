"""The names that people give a list's columns."""

import re

from reelwright.sources.names import IMAGE_SUFFIXES, is_video_name

_NAMES = {
    "path": "path filepath videopath clippath fullpath relativepath relpath orgvideo videofile videofilename filename "
    "file fname video videoname clip clipname videos files paths framedir framesdir folder directory dir recording "
    "videoid",
    "label": "label labels classname labelname class classes classlabel category categories action activity "
    "behaviour behavior event target tag tags annotation gesture labelid classid classindex categoryid y",
    "group": "group groups groupid groupname subject subjectid person personid participant participantid patient "
    "patientid actor session sessionid scene camera cameraid source recordingid",
    "split": "split subset set partition phase",
    "start": "start begin onset from in",
    "end": "end stop finish offset to out",
    "duration": "duration durations length",
    "start_ms": "startms",
    "end_ms": "endms",
    "duration_ms": "durationms",
    "start_frame": "startframe startfrm firstframe",
    "end_frame": "endframe",
    "youtube_id": "youtubeid",
}
_RANKED = {name: (role, rank) for role, names in _NAMES.items() for rank, name in enumerate(names.split())}

_A_TIME = re.compile(
    r"(clip|segment|event|action|time|timestamp|frame|t)?(?P<edge>start|begin|onset|end|stop|finish|offset|duration|length)"
    r"(ing)?(time|timestamp|timecode|tc|frame)?(in)?(?P<unit>s|sec|secs|seconds|ms|msec|milliseconds|h?h?mmss)?"
)

ROLES = (*_NAMES, "offset", "frames")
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
        return (role + unit, rank) if role + unit in _NAMES else None
    return _RANKED.get(name)


def looks_like_a_file(cell: str) -> bool:
    return is_video_name(cell) or cell.lower().endswith((".npy", *IMAGE_SUFFIXES))


def header_roles(row: list[str]) -> set[str]:
    """Empty unless the row could be a header."""
    if any(map(looks_like_a_file, row)):
        return set()
    return {found[0] for cell in row if (found := role_of(cell))}
