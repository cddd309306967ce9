"""Helps to mask objects: it turns boxes and clicks into a frame's mask, and tracks those masks."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from reelwright.data.labelling.drafts import DESCRIPTION, VOID, Draft, read_ids, redrawn
from reelwright.data.labelling.rows import Row
from reelwright.data.sources.annotated.video_source import base_source
from reelwright.data.sources.dataset import Example, ExampleTable
from reelwright.io.errors import ReelwrightError
from reelwright.io.files import explain_write_errors, write_json
from reelwright.media.mask_files import write_mask
from reelwright.media.subclip import apply_framing
from reelwright.media.video import Video
from reelwright.tasks.assistant import Assistant
from reelwright.tasks.segment.files import mask_name
from reelwright.tasks.segment.model import SegmentModel
from reelwright.tasks.segment.models.base import Prompt
from reelwright.tasks.segment.models.sam2 import Sam2, prompting_network
from reelwright.tasks.segment.models.sam2_prompts import MaskPrompter
from reelwright.tasks.segment.outputs.regions import find_regions
from reelwright.tasks.segment.outputs.tracks import tracks_writer
from reelwright.tasks.segment.prompts import UserPrompts

_DEFAULT_MODEL = "track"
_REMEMBERED_PICTURES = 8


class ObjectAssistant(Assistant):
    def prepare(self) -> None:
        self._model: SegmentModel = self.load(self.assignment.model or _DEFAULT_MODEL)
        module = self._model.module
        device = torch.device(self._model.hardware.device)
        network = module.network if isinstance(module, Sam2) else prompting_network(device)
        self._prompter = MaskPrompter(lambda: network, remembered=_REMEMBERED_PICTURES)

    def _open(self, item: int) -> Video:
        return base_source(self.assignment.items[item].footage).open(self.config.deinterlacing)

    def _draft(self, item: int, row: Row, video: Video) -> Draft:
        assignment = self.assignment
        return Draft(
            assignment.run.parent, assignment.out, assignment.items[item], row, len(video), self.config.mask_255
        )

    def segment(self, item: int, row: Row) -> None:
        """Make the mask of each frame that has prompts, unless it is there."""
        with self._open(item) as video:
            draft = self._draft(item, row, video)
            for frame in [frame for frame in draft.prompts if not draft.keyframe(frame).exists()]:
                self.announce(f"Masking frame {frame:,}")
                write_mask(draft.keyframe(frame), self._mask(video, frame, draft), None)
                self.version += 1

    def _mask(self, video: Video, frame: int, draft: Draft) -> NDArray[np.uint8]:
        """Return only the prompted objects. Clicks amend the mask that the frame has, and a box starts anew."""
        earlier = draft.ids(frame)
        ids = np.zeros(video.size, np.uint8) if earlier is None else earlier
        prompts = _parse(draft.prompts[frame])
        with self._model.inference(), torch.inference_mode():
            self._prompter.apply(video.frames([frame])[0], prompts, ids)
        return np.where(np.isin(ids, list(prompts)), ids, 0).astype(np.uint8)

    def track(self, item: int, row: Row, first: int, stop: int) -> None:
        """Track the masks that the user has seen through these frames. The last draft stays until this one is whole."""
        self.segment(item, row)
        chosen = self.assignment.items[item]
        with self._open(item) as video:
            draft = self._draft(item, row, video)
            keyframes = {frame: read_ids(draft.keyframe(frame)) for frame in draft.prompts if first <= frame < stop}
            if not (masks := {frame: ids for frame, ids in keyframes.items() if ids.any()}):
                raise ReelwrightError(
                    "These frames have no mask to track. Click on an object, or drag a box around it."
                )
            self.announce("Tracking")
            shutil.rmtree(draft.unfinished, ignore_errors=True)
            start = video.timestamps.item(first) or None
            end = video.timestamps.item(stop) if stop < len(video) else None
            source = base_source(chosen.footage)
            # A part is given in seconds, so frames with no rate get the one that their times stand in for.
            source = source if video.timed else replace(source, fps=video.fps)
            footage = apply_framing(source, self.config.kept_region, self.config.deinterlacing)
            data = ExampleTable.of(chosen.name, [Example(chosen.name, (), None, None, footage)])
            found = self._model.predict_all(data, out=draft.unfinished, mask=masks, overlay=False, start=start, end=end)
            found.raise_for_problems()
            (result,) = found.results
            folder = result.output
            _complete(draft, folder, result.objects, video)
        before = draft.description or {"objects": [], "ranges": []}
        tracked = {"objects": [*before["objects"], *result.objects], "ranges": [*before["ranges"], (first, stop)]}
        write_json(folder / DESCRIPTION, {"source": draft.source} | tracked)
        with explain_write_errors(draft.folder):
            shutil.rmtree(draft.folder, ignore_errors=True)
            folder.rename(draft.folder)
        shutil.rmtree(draft.unfinished, ignore_errors=True)
        self.version += 1


def _parse(texts: Sequence[str]) -> dict[int, Prompt]:
    boxes = [text for text in texts if text.count(",") == 3]
    prompts: dict[int, Prompt] = {}
    for point in UserPrompts.of(None, boxes, [text for text in texts if text not in boxes]).points:
        assert point.object
        prompt = prompts.get(point.object, Prompt())
        if point.kind == "box":
            x, y, width, height = point.values
            prompts[point.object] = replace(prompt, box=(x, y, width, height))
        else:
            x, y, on = point.values
            prompts[point.object] = replace(prompt, clicks=(*prompt.clicks, (x, y, bool(on))))
    return prompts


def _complete(draft: Draft, folder: Path, objects: Sequence[int], video: Video) -> None:
    """Add what the last draft or the saved masks have of other frames and objects, and write the tracks of all."""
    tracked = draft.files_in(folder)
    with tracks_writer(folder / "tracks.csv", video) as add_rows:
        for frame in sorted(tracked.keys() | draft.files.keys()):
            ids = read_ids(tracked[frame]) if frame in tracked else draft.read(frame)
            if frame in draft.files:
                ids = redrawn(draft.read(frame), ids, objects) if frame in tracked else ids
                write_mask(folder / f"{mask_name(draft.frame_names, frame)}.png", ids, None)
            add_rows(frame, find_regions(np.where(ids == VOID, 0, ids).astype(np.uint8)))
