"""Finds the files of a Kinetics list, which gives a YouTube id and times in place of a path."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from reelwright.data.sources.names import is_video_name, list_files
from reelwright.data.sources.paths import duration_and_fps
from reelwright.io.progress import format_counts, warn
from reelwright.media.subclip import Span
from reelwright.media.video_source import VideoFile

_TRIMMING_SLACK_SECONDS = 1.5


def match_downloads(
    name: str, root: str, ids: Sequence[str], spans: Sequence[Span | None] | None, labels: Sequence[tuple[str, ...]]
) -> tuple[list[str], list[Span | None]]:
    """Return each row's file, anywhere below the root, and the span that is still to be cut from it."""
    files = {path.stem: os.path.relpath(path, root) for path in list_files(Path(root)) if is_video_name(path.name)}
    paths = []
    cuts = []
    missing: Counter[str] = Counter()
    for id_, span, classes in zip(ids, spans or [None] * len(ids), labels, strict=True):
        stems = _trimmed_stems(id_, span)
        trimmed = next((files[stem] for stem in stems if stem in files), None)
        untrimmed = None if trimmed else files.get(id_)
        paths.append(trimmed or untrimmed or f"{stems[0]}.mp4")
        cuts.append(span if untrimmed and span and _is_untrimmed(os.path.join(root, untrimmed), span) else None)
        if not (trimmed or untrimmed):
            missing.update(classes or ["unlabelled"])
    if missing:
        by_class = format_counts(dict(missing.most_common()), 10)
        warn(f"{name}: {missing.total():,} of {len(ids):,} videos are not below {root}. By class: {by_class}.")
    return paths, cuts


def _trimmed_stems(youtube_id: str, span: Span | None) -> tuple[str, str]:
    """Return the names that downloaders give to a clip that they have cut."""
    start, end = (int(span.start), int(span.end)) if span and span.end < math.inf else (0, 0)
    return f"{youtube_id}_{start:06d}_{end:06d}", f"{youtube_id}_{start}_{end}"


def _is_untrimmed(path: str, span: Span) -> bool:
    seconds, _ = duration_and_fps(VideoFile(path))
    return seconds > span.end - span.start + _TRIMMING_SLACK_SECONDS and seconds > span.start
