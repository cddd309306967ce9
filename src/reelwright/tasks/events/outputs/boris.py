"""Writes found events as a BORIS project, in version 7 of its format. BORIS does not import the tables it exports."""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from reelwright.data.sources.names import is_video_name
from reelwright.io.errors import VideoError
from reelwright.media.container import Location, open_stream
from reelwright.tasks.events.classes import EventClasses
from reelwright.tasks.events.layout import class_colours
from reelwright.tasks.events.outputs.found import FoundEvents, milliseconds

_PLAYERS = 8


def boris_text(recordings: Mapping[str, FoundEvents], classes: EventClasses) -> str:
    """Return a project with the classes as its ethogram, and an observation under each of these ids."""
    date = datetime.now().isoformat(timespec="seconds")
    behaviours: list[dict[str, Any]] = [
        {
            "type": "Point event" if label in classes.points else "State event",
            "code": label,
            "color": colour,
            "modifiers": {},
            **dict.fromkeys(("key", "description", "category", "excluded", "coding map"), ""),
        }
        for label, colour in class_colours(classes.names).items()
    ]
    project = {
        "project_format_version": "7.0",
        "project_name": "Found events",
        "project_description": "A model that was trained with reelwright found these events.",
        "project_date": date,
        "time_format": "hh:mm:ss",
        "behaviors_conf": dict(enumerate(behaviours)),
        "observations": {key: _observation(found, classes, date) for key, found in recordings.items()},
        **{key: {} for key in ("subjects_conf", "independent_variables", "coding_map", "converters")},
        **{key: [] for key in ("behavioral_categories", "behaviors_coding_map")},
    }
    return json.dumps(project) + "\n"  # as ASCII, since BORIS reads it in the system's encoding


def _observation(found: FoundEvents, classes: EventClasses, date: str) -> dict[str, Any]:
    rows = []
    for label, segments in found.segments.items():
        latest = -1
        for segment in segments:
            for seconds in (segment.start,) if label in classes.points else (segment.start, segment.end):
                latest = max(latest + 1, milliseconds(seconds))  # starts and stops are told apart by their order alone
                rows.append([latest / 1000, "", label, "", f"confidence {segment.confidence:.2f}"])
    observation = {"date": date, "description": "", "time offset": 0.0, "independent_variables": {}}
    observation |= {"events": sorted(rows)}
    file = found.file
    if file is None or not (media := _media_info(file, found.seconds)):
        return observation | {"type": "LIVE", "file": {}}
    players: dict[str, list[str]] = {str(player): [] for player in range(2, _PLAYERS + 1)}
    return observation | {"type": "MEDIA", "file": {"1": [str(file)], **players}, "media_info": media}


def _media_info(file: Path, seconds: float) -> dict[str, Any] | None:
    """Return what BORIS keeps of a video, or None for a file that it cannot play."""
    if is_video_name(file.name):
        with suppress(VideoError):
            container, stream = open_stream(Location(str(file)))
            with container:
                facts = {
                    "length": container.duration / 1e6 if container.duration else seconds,
                    "fps": float(stream.guessed_rate or 0),
                    "hasVideo": True,
                    "hasAudio": bool(container.streams.audio),
                }
            return {key: {str(file): value} for key, value in facts.items()} | {"offset": {"1": 0.0}}
    return None
