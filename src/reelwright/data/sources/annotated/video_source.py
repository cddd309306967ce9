"""Pairs a video with the files that hold its masks."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from reelwright.config.data import Deinterlace
from reelwright.data.sources.dataset import ExampleTable
from reelwright.data.sources.frames import Still, file_states
from reelwright.io.errors import Problem
from reelwright.io.progress import format_count
from reelwright.media.container import fingerprint
from reelwright.media.image_masks import UNDECIDED, ImageMasks, Reading
from reelwright.media.mask_files import list_mask_files, match_masks_to_frames
from reelwright.media.mask_values import MaskImage
from reelwright.media.masks import Masks, require_size
from reelwright.media.scan import DecodePass
from reelwright.media.subclip import Subclip
from reelwright.media.video import OriginalVideo
from reelwright.media.video_source import OriginalSource, VideoSource, hash_parts


@dataclass(frozen=True)
class VideoListing:
    """Records what a list says that a video has."""

    where: str = ""
    frames: tuple[str, ...] = ()
    objects: tuple[int, ...] = ()
    merged: bool = False
    """If true, all its objects count as one."""


@dataclass(frozen=True)
class Annotated(OriginalSource):
    video: OriginalSource
    mask_path: Path
    """This is the folder of masks, or the one mask of a still."""
    listed: VideoListing = field(default_factory=VideoListing)
    reading: Reading = UNDECIDED

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.video.name

    @property
    def has_masks(self) -> bool:
        return True

    def open(self, deinterlace: Deinterlace = "auto") -> OriginalVideo:
        return self.video.open(deinterlace)

    def open_shared(self, deinterlace: Deinterlace) -> OriginalVideo:
        return self.video.open_shared(deinterlace)

    def scan(self) -> DecodePass:
        return self.video.scan()

    def frame_names(self) -> tuple[str, ...] | None:
        return self.video.frame_names()

    def mask_images(self) -> dict[int, MaskImage]:
        """Returns the masks in the order of their names, not yet paired with frames."""
        files = [self.mask_path] if isinstance(self.video, Still) else list_mask_files(self.mask_path)
        return dict(enumerate(map(MaskImage.at, files)))

    def masks(self) -> Masks | None:
        with self.open() as video:
            return self.masks_for(len(video), video.size)

    def masks_for(self, length: int, size: tuple[int, int]) -> Masks | None:
        names = self.frame_names()
        if isinstance(self.video, Still):
            files = {0: self.mask_path}
            notes: list[Problem] = []
        else:
            files, notes = match_masks_to_frames(self.name, list_mask_files(self.mask_path), names, length)
        if not files:
            return None
        images = {frame: MaskImage.at(path) for frame, path in files.items()}
        masks = ImageMasks(self.name, images, self.reading, merged=self.listed.merged)
        require_size(masks, self.name, size)
        masks.warnings += (*notes, *self._listing_warnings(masks, names))
        return masks

    def _listing_warnings(self, masks: Masks, names: tuple[str, ...] | None) -> list[Problem]:
        found = []
        where = self.listed.where
        remedy = "Restore the files, or correct the list."
        if names and (lost := sorted(set(self.listed.frames) - set(names))):
            cause = f"lacks {format_count(len(lost), 'frame')} that {where} names, such as {lost[0]}"
            found.append(Problem(self.name, "missing-frames", cause, remedy, "warning"))
        if unseen := sorted(set(self.listed.objects) - set(masks.first_seen)):
            cause = f"no mask shows object {', '.join(map(str, unseen))}, which {where} names"
            found.append(Problem(self.name, "missing-masks", cause, remedy, "warning"))
        return found

    def fingerprint(self) -> str:
        path = str(self.mask_path)
        states = fingerprint(path) if isinstance(self.video, Still) else file_states(path)
        listed = self.listed.frames, self.listed.objects, self.listed.merged
        return hash_parts(self.video.fingerprint(), ascii((os.path.realpath(path), states, listed, self.reading)))

    def content_digest(self) -> str:
        """Hashes the frames alone, so that a copy with other masks is still recognised as a leak."""
        return self.video.content_digest()


def unwrap_subclip(source: VideoSource) -> VideoSource:
    return source.original if isinstance(source, Subclip) else source


def base_source(source: VideoSource) -> Any:
    """Returns the source that holds the frames, beneath any cut and any masks."""
    recording = unwrap_subclip(source)
    return recording.video if isinstance(recording, Annotated) else recording


def map_base_sources(table: ExampleTable, change: Callable[[Any], Any]) -> None:
    """Changes the sources that hold the frames, and keeps any cut and any masks around them."""
    table.map_recordings(
        lambda source: replace(source, video=change(source.video)) if isinstance(source, Annotated) else change(source)
    )
