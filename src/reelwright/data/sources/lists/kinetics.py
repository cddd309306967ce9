"""Kinetics lists give a YouTube id and times in place of a path."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from reelwright.data.sources.names import files_below, is_video_name
from reelwright.data.sources.skeleton import outline_of
from reelwright.io.errors import VideoError
from reelwright.io.progress import warn
from reelwright.media.excerpt import Span
from reelwright.media.video_source import VideoFile

_TRIMMING_SLACK_SECONDS = 1.5


def match_downloads(
    name: str, root: str, ids: Sequence[str], spans: Sequence[Span | None] | None, labels: Sequence[tuple[str, ...]]
) -> tuple[list[str], list[Span | None]]:
    """Each row's file, anywhere below the root, and what is still to be cut from it."""
    files = {path.stem: os.path.relpath(path, root) for path in files_below(Path(root)) if is_video_name(path.name)}
    paths, cuts = [], []
    missing: Counter[str] = Counter()
    for id_, span, classes in zip(ids, spans or [None] * len(ids), labels, strict=True):
        times = (int(span.start), int(span.end)) if span and span.end < math.inf else (0, 0)
        stems = ["{}_{:06d}_{:06d}".format(id_, *times), "{}_{}_{}".format(id_, *times)]
        trimmed = next((files[stem] for stem in stems if stem in files), None)
        whole = None if trimmed else files.get(id_)
        paths.append(trimmed or whole or f"{stems[0]}.mp4")
        cuts.append(span if whole and span and _is_untrimmed(os.path.join(root, whole), span) else None)
        if not (trimmed or whole):
            missing.update(classes or ["unlabelled"])
    if missing:
        counts = ", ".join(f"{label} {count:,}" for label, count in missing.most_common(10))
        others = f", and {len(missing) - 10} more classes" if len(missing) > 10 else ""
        warn(f"{name}: {missing.total():,} of {len(ids):,} videos are not below {root}: {counts}{others}.")
    return paths, cuts


def _is_untrimmed(path: str, span: Span) -> bool:
    try:
        seconds = outline_of(VideoFile(path))[0]
    except VideoError:  # reported when it is read
        return False
    return seconds > span.end - span.start + _TRIMMING_SLACK_SECONDS and seconds > span.start
