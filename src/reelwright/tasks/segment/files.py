"""Chooses where each video's masks go, and writes them as they come."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from av.video.frame import VideoFrame
from numpy.typing import NDArray

from reelwright.data.sources.names import is_video_name
from reelwright.io.errors import UsageError
from reelwright.io.outputs import OutputFile, OutputFolder, Outputs
from reelwright.media.conversion import Pixels
from reelwright.media.drawing.overlays import overlay
from reelwright.media.mask_files import write_mask
from reelwright.media.palettes import colours
from reelwright.media.stacks import ANIMATED_SUFFIXES
from reelwright.media.video import Video
from reelwright.media.writing import mp4_writer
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


def mask_names(frame_names: Sequence[str] | None, length: int) -> list[str]:
    """Return the name of each frame's mask, with no suffix."""
    return list(frame_names) if frame_names else [f"{number:05}" for number in range(length)]


def output_folder(out: os.PathLike[str] | str) -> Path:
    folder = Path(out).expanduser()
    if not folder.is_dir() and (folder.exists() or folder.suffix.lower() in (".png", ".mp4", ".gif", ".npy", ".csv")):
        raise UsageError(f"--out is {folder}, and there is a mask for every frame. Give a folder.")
    return folder


@dataclass(frozen=True)
class Destination:
    """The folder of masks and the overlay that are written for one video."""

    folder: OutputFolder
    video_file: Path
    overlay: OutputFile | None

    @classmethod
    def of(cls, outputs: Outputs, out: Path, name: str | None, frames: Sequence[str], draws: bool) -> Self:
        """Reserve the outputs. A video that is the only input has no `name`, and its masks go straight into `out`."""
        folder = outputs.folder(out / (name or ""), out, (f"{frame}.png" for frame in frames), "*.png")
        video_file = out / f"{name or 'overlay'}.mp4"
        return cls(folder, video_file, outputs.file(video_file) if draws else None)

    @contextmanager
    def writer(self, video: Video, palette: bytes | None) -> Iterator[Callable[[Pixels, NDArray[np.uint8]], None]]:
        """Yield a function that takes each frame in turn, with its ids."""
        targets = iter(self.folder.files)
        object_colours = colours(palette)
        with ExitStack() as stack:
            stack.enter_context(self.folder.locked())
            add = stack.enter_context(mp4_writer(self.overlay, video.fps, "veryfast")) if self.overlay else None

            def write(frame: Pixels, ids: NDArray[np.uint8]) -> None:
                target = next(targets)
                if target is self.folder.files[0]:
                    self.folder.remove_earlier(self.video_file)
                write_mask(target, ids, palette)
                if add:
                    drawn = VideoFrame.from_ndarray(overlay(frame, ids, object_colours), "rgb24")
                    square = video.shown_size == video.size
                    add(drawn if square else drawn.reformat(*video.shown_size[::-1]), None)

            yield write
