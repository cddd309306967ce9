"""Replaces uninformative groups with the recordings that the clips were cut from."""

import re

from reelwright.data.sources.dataset import Dataset
from reelwright.data.sources.interval_lists import CLIP_ID
from reelwright.data.sources.names import ucf_group
from reelwright.io.progress import format_count, info

_PLACEHOLDER = re.compile(
    r"no focal subject|no subject|n/?a|#n/a|<na>|nan|none|null|unknown|undefined|unspecified|not specified|[-?.]*",
    re.IGNORECASE,
)


def is_placeholder(group: str) -> bool:
    """Return whether this is what a tool or a person writes where the group is not known."""
    return bool(_PLACEHOLDER.fullmatch(group))


def drop_uninformative_groups(data: Dataset) -> Dataset:
    """Drop placeholders, and a single group that would hide several recordings. Print what was dropped."""
    groups = data.categorical("group")
    named = set(groups.values)
    placeholders = set(filter(is_placeholder, named))
    if not placeholders and len(named) != 1:
        return data
    recordings = _recording_ids(data.column("id"))
    pairs = list(zip(recordings, groups, strict=True))
    real = named - placeholders
    if len(real) == 1 and not real & set(recordings) and len({r for r, group in pairs if r and group}) > 1:
        info(f"{data.name}: has only the group {min(real)!r}, so each recording is a group instead.")
        return data.with_column("group", [group and (recording or min(real)) for recording, group in pairs])
    return _drop_placeholders(data, pairs, placeholders) if placeholders else data


def _drop_placeholders(data: Dataset, pairs: list[tuple[str | None, str | None]], placeholders: set[str]) -> Dataset:
    """Give each row with a placeholder the group of its recording. `pairs` are the rows' recordings and groups."""
    rows = format_count(sum(group in placeholders for _, group in pairs), "row")
    info(f"{data.name}: the group {min(placeholders)!r}, in {rows}, is a placeholder and is not used.")
    known: dict[str | None, str] = {
        recording: group for recording, group in pairs if recording and group is not None and group not in placeholders
    }
    return data.with_column("group", [known.get(r, r) if group in placeholders else group for r, group in pairs])


def _recording_ids(ids: list[str]) -> list[str | None]:
    clips = list(map(CLIP_ID.fullmatch, ids))
    if any(clips):
        return [clip[1] if clip else id_ for clip, id_ in zip(clips, ids, strict=True)]
    return list(map(ucf_group, ids))
