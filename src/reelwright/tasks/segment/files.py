"""Where each video's masks go, and writing them as they come."""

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


def folder_names(ids: Sequence[str]) -> list[str]:
    """The last part of each id with no suffix. Where two are alike they take the whole id, and then a number."""
    paths = [
        os.path.splitext(one)[0] if is_video_name(one) or one.lower().endswith((".npy", *ANIMATED_SUFFIXES)) else one
        for one in ids
    ]
    short = [_safe(re.split(r"[/\\]", path.rstrip("/\\"))[-1]) for path in paths]
    counts, taken, names = Counter(name.casefold() for name in short), set[str](), []
    for path, name in zip(paths, short, strict=True):
        name = plain = name if counts[name.casefold()] == 1 else _safe("-".join(re.split(r"[/\\]", path)[-2:]))
        number = 1
        while name.casefold() in taken:
            name = f"{plain}-{(number := number + 1)}"
        taken.add(name.casefold())
        names.append(name)
    return names


def _safe(name: str) -> str:
    return re.sub(r'[<>:"/\\|?*\x00-\x1f]+', "-", name).strip(". ")[-60:].lstrip(".") or "video"


def mask_names(frame_names: Sequence[str] | None, length: int) -> list[str]:
    """With no suffix."""
    return list(frame_names) if frame_names else [f"{number:05}" for number in range(length)]


def output_folder(out: os.PathLike[str] | str) -> Path:
    folder = Path(out).expanduser()
    if not folder.is_dir() and (folder.exists() or folder.suffix.lower() in (".png", ".mp4", ".gif", ".npy", ".csv")):
        raise UsageError(f"--out is {folder}, and there is a mask for every frame. Give a folder.")
    return folder


@dataclass(frozen=True)
class Destination:
    """Of one video."""

    folder: OutputFolder
    video_file: Path
    overlay: OutputFile | None

    @classmethod
    def of(cls, outputs: Outputs, out: Path, name: str | None, frames: Sequence[str], draws: bool) -> Self:
        """A video that is the only input has no `name`, and its masks go straight into `out`."""
        folder = outputs.folder(out / (name or ""), out, (f"{frame}.png" for frame in frames), "*.png")
        video_file = out / f"{name or 'overlay'}.mp4"
        return cls(folder, video_file, outputs.file(video_file) if draws else None)

    @contextmanager
    def writer(self, video: Video, palette: bytes | None) -> Iterator[Callable[[Pixels, NDArray[np.uint8]], None]]:
        """The function takes each frame in turn, with its ids."""
        targets, paints = iter(self.folder.files), colours(palette)
        with ExitStack() as stack:
            stack.enter_context(self.folder.locked())
            add = stack.enter_context(mp4_writer(self.overlay, video.fps, "veryfast")) if self.overlay else None

            def write(frame: Pixels, ids: NDArray[np.uint8]) -> None:
                if (target := next(targets)) is self.folder.files[0]:
                    self.folder.remove_earlier(self.video_file)
                write_mask(target, ids, palette)
                if add:
                    drawn = VideoFrame.from_ndarray(overlay(frame, ids, paints), "rgb24")
                    square = video.shown_size == video.size
                    add(drawn if square else drawn.reformat(*video.shown_size[::-1]), None)

            yield write
