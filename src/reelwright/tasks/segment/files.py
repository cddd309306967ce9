"""Names the folders of videos' masks, and the masks in them."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from reelwright.data.sources.names import is_video_name
from reelwright.io.errors import UsageError
from reelwright.media.stacks import ANIMATED_SUFFIXES
from reelwright.tasks.inputs import deduplicate_names, sanitise_name


def folder_names(ids: Sequence[str]) -> list[str]:
    """Name each video by its id's last part, with no suffix. Names that clash take the parent too, then a number."""
    paths = [
        os.path.splitext(name)[0]
        if is_video_name(name) or name.lower().endswith((".npy", *ANIMATED_SUFFIXES))
        else name
        for name in ids
    ]
    short = [_folder_name(re.split(r"[/\\]", path.rstrip("/\\"))[-1]) for path in paths]
    counts = Counter(name.casefold() for name in short)
    return deduplicate_names(
        name if counts[name.casefold()] == 1 else _folder_name("-".join(re.split(r"[/\\]", path)[-2:]))
        for path, name in zip(paths, short, strict=True)
    )


def _folder_name(name: str) -> str:
    return sanitise_name(name).strip(". ")[-60:].lstrip(".") or "video"


def mask_name(frame_names: Sequence[str] | None, number: int) -> str:
    """Return the name of a frame's mask, with no suffix."""
    return frame_names[number] if frame_names else f"{number:05}"


def mask_names(frame_names: Sequence[str] | None, length: int) -> list[str]:
    return [mask_name(frame_names, number) for number in range(length)]


def output_folder(out: os.PathLike[str] | str) -> Path:
    folder = Path(out).expanduser()
    if not folder.is_dir() and (folder.exists() or folder.suffix.lower() in (".png", ".mp4", ".gif", ".npy", ".csv")):
        raise UsageError(f"--out is {folder}, and there is a mask for every frame. Give a folder.")
    return folder
