"""Reads YouTube-VOS's meta.json, which names the videos and each one's objects and frames."""

import json
from pathlib import Path
from typing import Any

from reelwright.data.sources.annotated.video_source import VideoListing
from reelwright.io.errors import ReelwrightError
from reelwright.io.text_files import decode_text


def read_meta(path: Path) -> dict[str, VideoListing] | None:
    """Returns None for a file of that name that is about something else."""
    try:
        meta = json.loads(decode_text(path.read_bytes(), path, remedy="Save it as UTF-8."))
    except OSError as error:
        raise _damaged(path, f"cannot be read ({error.strerror})") from error
    except (ValueError, RecursionError) as error:
        raise _damaged(path, f"is not JSON ({error})") from error
    if not isinstance(meta, dict) or "videos" not in meta:
        return None
    if not isinstance(meta["videos"], dict):
        raise _damaged(path, "its videos are not listed by name")
    return {name: _listed(path, name, video) for name, video in meta["videos"].items()}


def _listed(path: Path, name: str, video: Any) -> VideoListing:
    objects = video.get("objects", {}) if isinstance(video, dict) else None
    if not isinstance(objects, dict):
        raise _damaged(path, f"the objects of {name!r} are not listed by id")
    frames: set[str] = set()
    for id_, described in objects.items():
        if not (id_.isdecimal() and len(id_) <= 3 and 0 < int(id_) <= 255):
            raise _damaged(path, f"{name!r} has the object {id_!r}, and an id is a number from 1 to 255")
        named = described.get("frames", []) if isinstance(described, dict) else None
        if not isinstance(named, list) or not all(isinstance(frame, str) for frame in named):
            raise _damaged(path, f"the frames of object {id_} in {name!r} are not a list of names")
        frames.update(named)
    return VideoListing(path.name, tuple(sorted(frames)), tuple(sorted(map(int, objects))))


def _damaged(path: Path, cause: str) -> ReelwrightError:
    return ReelwrightError(f"{path}: {cause}. Restore the file, or remove it: the folders are enough.")
