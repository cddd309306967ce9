"""Checks which frames and objects are annotated. Faults in the masks themselves are found in packing."""

import itertools
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence

from reelwright.data.checks.survey import Survey
from reelwright.io.errors import Problem
from reelwright.io.progress import format_count
from reelwright.media.masks import Masks

_MAX_MISSING_SHARE = 0.3
"""If more of the expected masks are missing, the video was annotated here and there on purpose."""


def mask_findings(survey: Survey) -> Iterator[Problem]:
    rows = [(pack, row) for pack in survey.packs for row in range(len(pack))]
    for (pack, row), name, length in zip(rows, survey.names, survey.column("frames"), strict=True):
        for code, message, remedy in _findings(pack.masks(row), length, pack.frame_names(row)):
            yield Problem(name, code, message, remedy, "warning")


def _findings(masks: Masks | None, length: int, names: Sequence[str] | None) -> Iterator[tuple[str, str, str]]:
    if masks is None:
        yield "no-masks", "has no masks, so it is neither learnt from nor scored", "Add its masks, or leave it out."
        return
    if not masks.first_seen:
        if masks.mask_255 == "void":
            remedy = "If 255 is its object, give --mask-255 object."
            yield "no-object", "its masks hold only background and void", remedy
        else:
            yield "no-object", "its masks hold only background", "Draw its objects, or leave it out."
        return
    if missing := _missing_frames(masks.frames, length):
        example = names[missing[0]] if names else missing[0]
        message = f"has no mask for {format_count(len(missing), 'frame')} among annotated ones, such as {example}"
        yield "missing-masks", message, "Restore them. A frame with no object in it needs a mask of zeros."
    if length > 1 and not masks.scored_frames:
        message = f"has {format_count(len(masks.frames), 'annotated frame')}, too few to score"
        remedy = "To score it, annotate more frames: an object's first mask and the video's last do not count."
        yield "too-few-masks", message, remedy


def _missing_frames(frames: Sequence[int], length: int) -> list[int]:
    """Return the frames that lack a mask, going by the most common step between masks."""
    if len(frames) < 3:
        return []
    step = min(statistics.multimode(after - before for before, after in itertools.pairwise(frames)))
    expected = range(frames[0] % step, length, step)
    missing = sorted(set(expected) - set(frames))
    return missing if len(missing) <= _MAX_MISSING_SHARE * len(expected) else []


def mask_summary(survey: Survey) -> dict[str, int | str | None]:
    """Count the objects and the frames of the annotated videos."""
    totals = Counter[str]()
    meanings = set()
    for pack in survey.packs:
        for row, length in enumerate(pack.column("frames")):
            if (masks := pack.masks(row)) is not None:
                late = sum(frame > masks.frames[0] for frame in masks.first_seen.values())
                totals.update(videos=1, objects=len(masks.first_seen), late_objects=late)
                totals.update(annotated_frames=len(masks.frames), frames=length)
                totals["most_objects"] = max(totals["most_objects"], len(masks.first_seen))
                meanings |= {masks.mask_255} if masks.mask_255 else set()
    return {**totals, "mask_255": " or ".join(sorted(meanings)) or None}
