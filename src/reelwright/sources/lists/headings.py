"""The names that people give a list's columns."""

import re

from reelwright.sources.names import IMAGE_SUFFIXES, is_video_name

_NAMES = {
    "path": "path filepath videopath clippath fullpath relativepath relpath orgvideo videofile videofilename filename "
    "file fname video videoname clip clipname videos files paths framedir framesdir folder directory dir recording",
    "label": "label labels classname labelname class classes classlabel category categories action activity "
    "behaviour behavior event target tag tags annotation gesture labelid classid classindex categoryid y",
    "group": "group groups groupid groupname subject subjectid person personid participant participantid patient "
    "patientid actor session sessionid scene camera cameraid source recordingid",
    "split": "split subset set partition phase",
    "start": "start starttime timestart startsec startseconds starts startsecs starttimestamp begin from onset tstart",
    "end": "end endtime timeend endsec endseconds ends endsecs endtimestamp stop stoptime stoptimestamp to tend",
    "duration": "duration durations durationsec durationseconds",
    "start_ms": "startms starttimems",
    "end_ms": "endms endtimems",
    "start_frame": "startframe framestart startfrm firstframe",
    "end_frame": "endframe frameend stopframe",
    "youtube_id": "youtubeid",
}
_RANKED = {name: (role, rank) for role, names in _NAMES.items() for rank, name in enumerate(names.split())}

ROLES = (*_NAMES, "offset", "frames")
"""`offset` and `frames` are the first frame and the count of MMAction2's lists, and are never taken from a header."""


def plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.lower())


def role_of(heading: str) -> tuple[str, int] | None:
    """The role, and its rank among the names for that role: lower is surer."""
    if re.fullmatch(r"(label|class|tag)\d+", name := plain(heading)):
        return "label", 0
    return _RANKED.get(name)


def looks_like_a_file(cell: str) -> bool:
    return is_video_name(cell) or cell.lower().endswith((".npy", *IMAGE_SUFFIXES))


def header_roles(row: list[str]) -> set[str]:
    """Empty unless the row could be a header."""
    if any(map(looks_like_a_file, row)):
        return set()
    return {found[0] for cell in row if (found := role_of(cell))}
