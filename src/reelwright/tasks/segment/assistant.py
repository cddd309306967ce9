"""Helps to mask objects: it turns boxes and clicks into a frame's mask, and tracks those masks."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reelwright.data.labelling.drafts import Draft
from reelwright.data.sources.annotated.video_source import base_source
from reelwright.data.sources.dataset import Example, ExampleTable
from reelwright.io.errors import ReelwrightError
from reelwright.io.files import explain_write_errors
from reelwright.media.mask_files import open_mask_files, write_mask
from reelwright.tasks.assistant import Assistant
from reelwright.tasks.segment.prompts import Point, UserPrompts

DEFAULT_MODEL = "track"


class ObjectAssistant(Assistant):
    def prepare(self) -> None:
        self._model: Any = self.load(self.assignment.model or DEFAULT_MODEL)
        self.ready_share = 1

    def segment(self, item: int, prompts: Sequence[str]) -> None:
        """Make the mask of each frame that has prompts, unless it is there."""
        self._keyframes(item, prompts)

    def _keyframes(self, item: int, prompts: Sequence[str]) -> dict[int, NDArray[np.uint8]]:
        chosen = self.assignment.items[item]
        draft = Draft(self.assignment.run.parent, chosen)
        masks = {}
        for frame, texts in Draft.by_frame(prompts).items():
            if not (file := draft.keyframe(texts)).exists():
                self.announce(f"Masking frame {frame:,}")
                with base_source(chosen.footage).open(self.config.deinterlacing) as video:
                    (picture,) = video.frames([frame])
                write_mask(file, self._mask(picture, texts), None)
                self.version += 1
            masks[frame] = open_mask_files({frame: file}, "object").read(frame).astype(np.uint8)
        return masks

    def _mask(self, picture: NDArray[np.uint8], texts: Sequence[str]) -> NDArray[np.uint8]:
        boxes = [text for text in texts if text.count(",") == 3]
        points: Sequence[Point] = UserPrompts.of(None, boxes, [text for text in texts if text not in boxes]).points
        given: dict[str, Any] = {"box": defaultdict(list), "click": defaultdict(list)}
        for point in points:
            given[point.kind][point.object].append(point.values)
        return self._model.stream().step(picture, **{kind: values for kind, values in given.items() if values})

    def track(self, item: int, prompts: Sequence[str], first: int, stop: int) -> None:
        """Track the masks that the user has seen through these frames. The last draft stays until this one is whole."""
        chosen = self.assignment.items[item]
        masks = {at: ids for at, ids in self._keyframes(item, prompts).items() if first <= at < stop and ids.any()}
        if not masks:
            raise ReelwrightError("There is no mask to track. Click on an object, or drag a box around it.")
        draft = Draft(self.assignment.run.parent, chosen)
        self.announce("Tracking")
        with chosen.footage.open() as video:
            start = float(video.timestamps[first]) or None
            end = float(video.timestamps[stop]) if stop < len(video) else None
        shutil.rmtree(draft.unfinished, ignore_errors=True)
        data = ExampleTable.of(chosen.name, [Example(chosen.name, (), None, None, chosen.footage)])
        found = self._model.predict_all(data, out=draft.unfinished, mask=masks, start=start, end=end, overlay=False)
        found.raise_for_problems()
        (result,) = found.results
        with explain_write_errors(draft.tracked):
            for file in (result.tracks, result.paths):
                file.rename(result.output / file.name.removeprefix(f"{result.output.name}."))
            (result.output / draft.prompts.name).write_text(" ".join(prompts), encoding="utf-8")
            shutil.rmtree(draft.tracked, ignore_errors=True)
            result.output.rename(draft.tracked)
        shutil.rmtree(draft.unfinished, ignore_errors=True)
        self.version += 1
