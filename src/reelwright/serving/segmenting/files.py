"""Where each video's masks go, and writing them as they come."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from av.video.frame import VideoFrame
from numpy.typing import NDArray

from reelwright.core.errors import UsageError
from reelwright.core.files import make_folder, unwritable
from reelwright.media.mask_files import colours, write_mask
from reelwright.media.picture import Pixels
from reelwright.media.video import Video
from reelwright.media.writing import mp4_writer
from reelwright.serving.ledger import Ledger
from reelwright.sources.names import is_video_name
from reelwright.views.overlays import overlay


def folder_names(ids: Sequence[str]) -> list[str]:
    """The last part of each id with no suffix. Where two are alike they take the whole id, and then a number."""
    paths = [os.path.splitext(one)[0] if is_video_name(one) or one.endswith(".npy") else one for one in ids]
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

    folder: Path
    names: Sequence[str]
    video_file: Path
    draws: bool
    ledger: Ledger

    @property
    def masks(self) -> Iterator[Path]:
        return (self.folder / f"{name}.png" for name in self.names)

    def _earlier(self) -> list[Path]:
        """A longer video's last masks, or an overlay of other masks, would pass for this one's."""
        files = [*self.folder.glob("*.png"), self.video_file]
        return [file for file in files if file.is_file() and self.ledger.is_ours(file)]

    def require_free(self, inputs: Iterable[Path | str]) -> None:
        spared = set(map(os.path.realpath, inputs))
        if os.path.realpath(self.folder) in spared:
            raise UsageError(f"{self.folder}: holds the input's frames or masks. Give another --out.")
        taken = [file for file in (*self.masks, *[self.video_file] * self.draws) if os.path.lexists(file)]
        if read := next((file for file in (*taken, *self._earlier()) if os.path.realpath(file) in spared), None):
            raise UsageError(f"{read}: is one of the inputs, and would be lost. Move it, or give another --out.")
        self.ledger.require_ours(taken)

    @contextmanager
    def writer(self, video: Video, palette: bytes | None) -> Iterator[Callable[[Pixels, NDArray[np.uint8]], None]]:
        """The function takes each frame in turn, with its ids."""
        make_folder(self.folder)
        for file in self._earlier():
            try:
                file.unlink()
            except OSError as error:
                raise unwritable(file, error) from error
        targets, paints = self.masks, colours(palette)
        with ExitStack() as stack:
            add = stack.enter_context(mp4_writer(self.video_file, video.fps, "veryfast")) if self.draws else None

            def write(frame: Pixels, ids: NDArray[np.uint8]) -> None:
                target = next(targets)
                try:
                    write_mask(target, ids, palette)
                finally:  # a file that Ctrl-C cut short must not stand in the way of the next run
                    self.ledger.note([target] * target.exists())
                if add:
                    drawn = VideoFrame.from_ndarray(overlay(frame, ids, paints), "rgb24")
                    square = video.shown_size == video.size
                    add(drawn if square else drawn.reformat(*video.shown_size[::-1]), None)

            yield write
        self.ledger.note([self.video_file] * self.draws)
