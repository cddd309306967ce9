"""Gives a mask for every frame of each input."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reelwright.data.checks.findings import print_findings
from reelwright.data.opening import Data, is_several_sources, open_data
from reelwright.data.packs.cache import tell_differences
from reelwright.data.packs.reader import Pack
from reelwright.data.sources.arrays.objects import is_numeric_array, stack_if_frames
from reelwright.data.sources.dataset import Example
from reelwright.data.splits.split import named_split, split_name
from reelwright.io.errors import ReelwrightError, UsageError, VideoError, video_error
from reelwright.io.files import PathLike
from reelwright.io.limits import MAX_READ_BYTES
from reelwright.io.outputs import Outputs
from reelwright.io.progress import ProgressBar, format_bytes, format_count, info
from reelwright.media.streaming import is_live
from reelwright.media.video import Video
from reelwright.tasks.as_trained import refuse_data_flags
from reelwright.tasks.inputs import files_read, is_the_video, open_inputs
from reelwright.tasks.predictions import Predictions, collect_problems
from reelwright.tasks.segment.config import SegmentPredictConfig
from reelwright.tasks.segment.files import Destination, folder_names, mask_names, output_folder
from reelwright.tasks.segment.opening import Whole
from reelwright.tasks.segment.prompts import UserPrompts
from reelwright.tasks.segment.schedule import Schedule
from reelwright.tasks.segment.scoring import frames_at_size, masks_of
from reelwright.tasks.segment.tracking import Area, Tracking

if TYPE_CHECKING:
    from reelwright.tasks.segment.model import SegmentModel


@dataclass(frozen=True)
class Segmentation:
    path: str
    objects: tuple[int, ...]
    """The ids that were followed."""
    frames: int
    output: Path | None = None
    """The folder of PNGs."""
    overlay: Path | None = None
    _held: NDArray[np.uint8] | Sequence[str] = field(default=(), repr=False, compare=False)
    """The ids, or the names of their files."""

    @functools.cached_property
    def masks(self) -> NDArray[np.uint8]:
        """Ids (T, H, W). If they were written to a folder, they are read from there when first asked for."""
        if isinstance(self._held, np.ndarray) or self.output is None:
            return np.asarray(self._held)
        return np.stack([np.asarray(Image.open(self.output / f"{name}.png")) for name in self._held])

    def to_dict(self) -> dict[str, Any]:
        files = {"output": str(self.output), "overlay": self.overlay and str(self.overlay)}
        return {"path": self.path, **files, "frames": self.frames, "objects": self.objects}

    def cells(self) -> list[str]:
        masks = f"{format_count(self.frames, 'mask')} of {format_count(len(self.objects), 'object')} in {self.output}"
        return [self.path, masks, str(self.overlay or "")]


def segment_all(model: SegmentModel, inputs: Data, out: PathLike | None, config: SegmentPredictConfig) -> Predictions:
    """Track the objects of each video. Of several videos, a bad one does not cost the others."""
    prompts = UserPrompts.of(config.mask, config.box, config.click)
    prompts.require_taken_by(model)
    folder = None if out is None else output_folder(out)
    if prompts and config.masks:
        raise UsageError("--masks gives true masks, of which each object's first is used. Give either it or --mask.")
    found = Predictions()
    jobs = _jobs(model, inputs, config, bool(prompts), found)
    _require_prompts_for_each(prompts, [example for _, example in jobs])
    read = files_read(model.folder, inputs, config, [example for _, example in jobs])
    read.add(prompts.paths)
    outputs = Outputs("mask", read, config.overwrite)
    for place, (name, example) in enumerate(jobs):
        with ExitStack() as stack:
            if not found.single:
                stack.enter_context(collect_problems(example.footage.name, found.problems))
            whole = Whole.of(example.footage, model.framing)
            video = stack.enter_context(whole.footage.open())
            print_findings(video.warnings)
            area = Area(video.name, whole.size(video), whole.region)
            frame_names = whole.footage.frame_names()
            if own := _prompts_for(prompts, name, example, len(jobs) > 1):
                schedule = Schedule.given(own, area, frame_names, len(video), config.mask_255)
            elif whole.footage.has_masks:
                schedule = Schedule.from_truth(masks_of(whole.footage, video), area)
            else:
                raise _no_prompt(model, example.footage.name, found.single)
            destination = None
            if folder:
                read.add(schedule.files)
                names = mask_names(frame_names, len(video))
                destination = Destination.of(outputs, folder, None if found.single else name, names, config.overlay)
            title = "Tracking" if len(jobs) == 1 else f"{name} ({place + 1:,} of {len(jobs):,})"
            tracking = Tracking(_adapted(model, video, area, schedule, config.finetune_steps), area)
            found.results.append(_follow(tracking, video, schedule, destination, title))
    return found


def _require_prompts_for_each(prompts: UserPrompts, examples: list[Example]) -> None:
    if len(examples) > 1 and not prompts.only_folders:
        raise UsageError(
            f"There are {len(examples):,} videos, and one mask, box or click is for one of them. "
            "Give them one at a time, or give --mask a folder that has a subfolder of masks for each."
        )
    if not prompts and any(example.footage.has_masks for example in examples):
        info("With no --mask, each object is followed from its first mask in the data.")


def _no_prompt(model: SegmentModel, name: str, single: bool) -> UsageError | VideoError:
    remedy = "Give --mask first.png" + (", --box or --click." if model.module.takes_points else ".")
    if single:
        return UsageError(f"{name}: nothing says which objects to follow. {remedy}")
    return video_error(name, "no-masks", "has no mask to start from", remedy)


def _jobs(
    model: SegmentModel, inputs: Data, settings: SegmentPredictConfig, prompted: bool, result: Predictions
) -> list[tuple[str, Example]]:
    """Each video with its name among the others. The names do not depend on the split."""
    sources: Sequence[Any] = inputs if is_several_sources(inputs) else [stack_if_frames(inputs)]
    examples, wanted = dict[str, Example](), set[str]()
    if any(is_live(source) and not os.path.exists(source) for source in sources):
        raise UsageError("A camera or a stream is segmented from Python, with model.stream().")
    # Only the second looks for masks beside a video.
    opened = [open_inputs(one, settings)[0] if prompted else open_data(one, settings) for one in sources]
    refuse_data_flags(settings, opened, model.record, ["mask_255"])  # which also applies to --mask
    for data in opened:
        if isinstance(data, Pack):
            tell_differences(data, model.framing)
        chosen, split = named_split(data, split_name(settings.split) or "all")
        if split:
            raise ReelwrightError(f"{data.name}: names no {split} split. Leave out --split.")
        result.problems += data.skipped
        examples |= {example.footage.name: example for example in data}
        wanted.update(example.footage.name for example in chosen)
    result.single = len(sources) == len(examples) == 1 and (
        is_numeric_array(sources[0]) or is_the_video(sources[0], [*examples])
    )
    names = folder_names([example.id for example in examples.values()])
    return [(name, one) for name, one in zip(names, examples.values(), strict=True) if one.footage.name in wanted]


def _prompts_for(prompts: UserPrompts, name: str, example: Example, several: bool) -> UserPrompts:
    """A folder of masks stands for its subfolder of this name."""
    masks = []
    for frame, source in prompts.masks:
        if isinstance(source, Path) and source.is_dir():
            if (source / name).is_dir():
                source = source / name
            elif several:
                raise video_error(
                    example.footage.name, "no-masks", f"there is no {source / name}", "Put its masks there."
                )
        masks.append((frame, source))
    return replace(prompts, masks=masks)


def _adapted(model: SegmentModel, video: Video, area: Area, schedule: Schedule, steps: int) -> SegmentModel:
    if not steps:
        return model
    if not schedule.masks:
        raise UsageError("--finetune-steps learns from a mask, and not from a box or a click. Give --mask.")
    first = min(schedule.masks)
    (frame,) = frames_at_size(video, range(first, first + 1), area.size)
    return model.adapted_to(area.of(frame).copy(), area.of(schedule.masks[first].read()).copy(), steps)


def _follow(
    tracking: Tracking, video: Video, schedule: Schedule, destination: Destination | None, title: str
) -> Segmentation:
    size, found = tracking.area.size, Segmentation(video.name, schedule.objects, len(video))
    if destination is None and (needed := len(video) * size[0] * size[1]) > MAX_READ_BYTES:
        raise ReelwrightError(
            f"{video.name}: the masks of its {format_count(len(video), 'frame')} would take "
            f"{format_bytes(needed)}, past "
            f"the limit of {format_bytes(MAX_READ_BYTES)}. Give out=, or use stream()."
        )
    held = np.empty((0 if destination else len(video), *size), np.uint8)
    with ExitStack() as stack:
        write = stack.enter_context(destination.writer(video, schedule.palette)) if destination else None
        bar = stack.enter_context(ProgressBar(title, len(video)))
        for number, frame in enumerate(frames_at_size(video, range(len(video)), size)):
            ids = tracking.step(frame, schedule.at(number))
            if write:
                write(frame, ids)
            else:
                held[number] = ids
            bar.advance()
    if destination is None:
        return replace(found, _held=held)
    drawn = destination.overlay.path if destination.overlay else None
    names = [file.path.stem for file in destination.folder.files]
    return replace(found, output=destination.folder.path, overlay=drawn, _held=names)
