"""Cuts each found event out as a video of its own, in a folder for its label."""

import re
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from av.video.frame import VideoFrame

from reelwright.io.errors import UsageError
from reelwright.io.files import WriteTarget, require_local
from reelwright.io.outputs import OutputFile, Outputs
from reelwright.media.video_source import VideoSource
from reelwright.media.writing import mp4_writer
from reelwright.tasks.events.outputs.found import file_names
from reelwright.tasks.events.outputs.frames import PassingFrame, passing_frames
from reelwright.tasks.timelines.events import Event

POINT_MARGIN_SECONDS = 1.0
"""A point's clip begins this long before it, and ends as long after."""
_CLIP_NAME = re.compile(r"(.*)_\d{5,}\.\d{3}s\.mp4")


class ClipFolder:
    """Names the clips of some recordings. It refuses at once if a file of the user's has such a name."""

    def __init__(self, path: Path, outputs: Outputs, labels: Sequence[str], stems: Collection[str]) -> None:
        require_local(path)
        self.path = path
        self._outputs = outputs
        self._stems = set(stems)
        self._folders = {label: path / name for label, name in zip(labels, file_names(labels), strict=True)}
        for folder in (path, *self._folders.values()):
            if folder.exists() and not folder.is_dir():
                raise UsageError(f"{folder}: is a file, where --cut needs a folder. Move it, or give another place.")
        for file in self._earlier():
            if file.parent in self._folders.values():
                outputs.file(file, path)

    def _earlier(self) -> Iterator[Path]:
        for file in self.path.glob("*/*.mp4"):
            if (name := _CLIP_NAME.fullmatch(file.name)) and name[1] in self._stems:
                yield file

    def remove_earlier(self) -> None:
        """Remove an earlier command's clips of these recordings, whatever its classes were."""
        earlier = list(self._earlier())
        self._outputs.remove_earlier(earlier, self.path)
        for folder in {file.parent for file in earlier}:
            if not folder.is_symlink() and not any(folder.iterdir()):
                folder.rmdir()

    def file(self, stem: str, event: Event) -> OutputFile:
        return self._outputs.file(self._folders[event.label] / f"{stem}_{event.start:09.3f}s.mp4", self.path)


class _Clip(NamedTuple):
    start: float
    end: float
    event: Event


class _OpenClip(NamedTuple):
    first_seconds: float
    end: float
    write: Callable[[VideoFrame, float | None], None]
    files: ExitStack


def cut_events(footage: VideoSource, events: Sequence[Event], target: Callable[[Event], WriteTarget]) -> int:
    """Write a clip of each event in one pass, and return their number. It has the frames whose middles lie in it."""
    waiting = deque(sorted(map(_clip, events), key=lambda clip: clip.start))
    if not waiting:
        return 0
    running: list[_OpenClip] = []
    last = max(clip.end for clip in waiting)
    with ExitStack() as all_files, closing(passing_frames(footage, last + 1, "Cutting", False)) as frames:

        def start_next(frame: PassingFrame) -> _OpenClip:
            clip = waiting.popleft()
            files = all_files.enter_context(ExitStack())
            write = files.enter_context(mp4_writer(target(clip.event), frame.fps, "veryfast"))
            return _OpenClip(frame.seconds, clip.end, write, files)

        for frame in frames:
            for over in [clip for clip in running if clip.end <= frame.middle]:
                over.files.close()
                running.remove(over)
            # An event that holds no frame's middle gets the frame that it lies in.
            while waiting and (waiting[0].start <= frame.middle or waiting[0].end <= frame.seconds + 1.001 / frame.fps):
                running.append(start_next(frame))
            if running:
                picture = frame.convert()
                for clip in running:
                    clip.write(picture, frame.seconds - clip.first_seconds)
    return len(events) - len(waiting)


def _clip(event: Event) -> _Clip:
    margin = POINT_MARGIN_SECONDS if event.start == event.end else 0
    return _Clip(event.start - margin, event.end + margin, event)
