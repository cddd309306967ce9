"""Reserves the places of one video's outputs, and writes them all in one pass over its frames."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from reelwright.io.outputs import OutputFile, OutputFolder, Outputs
from reelwright.media.conversion import Pixels
from reelwright.media.drawing.overlays import overlay
from reelwright.media.mask_files import PATHS_PICTURE, write_mask
from reelwright.media.palettes import colours
from reelwright.media.writing import edited_video_writer
from reelwright.tasks.segment.config import SegmentPredictConfig
from reelwright.tasks.segment.files import mask_name
from reelwright.tasks.segment.outputs.coco import coco_writer
from reelwright.tasks.segment.outputs.paths import PathPicture
from reelwright.tasks.segment.outputs.regions import find_regions
from reelwright.tasks.segment.outputs.tracks import tracks_writer
from reelwright.tasks.segment.part import Part
from reelwright.tasks.segment.passes import Tracked
from reelwright.tasks.segment.schedule import PromptSchedule


@dataclass(frozen=True)
class Destination:
    """The folder of masks and the other files that are written for one video."""

    folder: OutputFolder
    files: dict[str, OutputFile]
    """Those that were asked for, by their names in the result."""
    places: tuple[Path, ...]
    """Where an earlier command may have left such files, asked for now or not."""

    @classmethod
    def of(cls, outputs: Outputs, out: Path, name: str | None, part: Part, config: SegmentPredictConfig) -> Self:
        """Reserve the outputs. A video that is the only input has no `name`, and its files go straight into `out`."""
        masks = (f"{mask_name(part.frame_names, number)}.png" for number in part.frames)
        folder = outputs.folder(out / (name or ""), out, masks, "*.png")
        prefix = f"{name}." if name else ""  # beside the folder, since a benchmark's submission has only masks in it
        places = {
            "overlay": out / f"{name or 'overlay'}.mp4",
            "tracks": out / f"{prefix}tracks.csv",
            "paths": out / f"{prefix}{PATHS_PICTURE}",
            "coco": out / f"{prefix}coco.json",
            "cutout": out / f"{prefix}cutout.mov",
        }
        wanted = {"overlay": config.overlay, "coco": config.coco, "cutout": config.cutout}
        files = {kind: outputs.file(path, out) for kind, path in places.items() if wanted.get(kind, True)}
        return cls(folder, files, tuple(places.values()))

    def write(self, part: Part, schedule: PromptSchedule, tracked: Iterable[Tracked]) -> None:
        """Write the frames as they come. The earlier outputs stay until the first is there."""
        object_colours = colours(schedule.palette)
        paths = PathPicture(part, schedule.objects, object_colours, min(schedule.first_prompts.values()))
        with ExitStack() as stack:
            stack.enter_context(self.folder.locked())
            tables = [stack.enter_context(tracks_writer(self.files["tracks"], part.video))]
            if "coco" in self.files:
                tables.append(stack.enter_context(coco_writer(self.files["coco"], part)))
            videos = self._open_videos(stack, part)
            for target, (number, frame, ids) in zip(self.folder.files, tracked, strict=True):
                if number == part.frames.start:
                    self.folder.remove_earlier(*self.places)
                write_mask(target, ids, schedule.palette)
                regions = find_regions(ids)
                paths.add(number, frame, regions)
                for add_rows in tables:
                    add_rows(number, regions)
                for kind, add_picture in videos.items():
                    add_picture(_cut_out(frame, ids) if kind == "cutout" else overlay(frame, ids, object_colours))
            paths.save(self.files["paths"])

    def _open_videos(self, stack: ExitStack, part: Part) -> dict[str, Callable[[Pixels], None]]:
        kinds = [kind for kind in ("overlay", "cutout") if kind in self.files]
        video = part.video
        sound = part.sound() if kinds else None
        shown = part.size if video.shown_size == video.size else video.shown_size
        times = part.timestamps()
        return {
            kind: stack.enter_context(
                edited_video_writer(self.files[kind], part.size, shown, times, video.fps, sound, alpha=kind == "cutout")
            )
            for kind in kinds
        }


def _cut_out(frame: Pixels, ids: NDArray[np.uint8]) -> Pixels:
    """Return RGBA. What is transparent is also black, so that it is right as straight and as premultiplied alpha."""
    opaque = cv2.cvtColor(frame, cv2.COLOR_RGB2RGBA)
    return np.asarray(cv2.copyTo(opaque, ids, np.zeros_like(opaque)), np.uint8)
