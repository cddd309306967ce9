"""Gives a mask for every frame of each input."""

import functools
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reelwright.config.applicable import WRITING, refuse_unused
from reelwright.config.clip_settings import ViewSettings
from reelwright.config.settings import DataSettings, require_within_bounds
from reelwright.data.checks.findings import tell
from reelwright.data.packs.cache import Data, is_several_sources, open_data, tell_differences
from reelwright.data.packs.reader import Pack
from reelwright.data.sources.arrays.objects import is_one_array, stacked_if_frames
from reelwright.data.sources.dataset import Example
from reelwright.engine.selection import named_split
from reelwright.io.errors import Problem, ReelwrightError, UsageError, fault
from reelwright.io.files import PathLike
from reelwright.io.limits import MAX_READ_BYTES
from reelwright.io.outputs import Outputs
from reelwright.io.progress import ProgressBar, bytes_text, count_text, say
from reelwright.media.playing import is_live
from reelwright.media.video import Video
from reelwright.tasks.classify.predicting import noting_faults
from reelwright.tasks.examples import refuse_data_flags
from reelwright.tasks.inputs import files_read, open_inputs
from reelwright.tasks.segment.files import Destination, folder_names, mask_names, output_folder
from reelwright.tasks.segment.opening import Whole
from reelwright.tasks.segment.prompts import UserPrompts
from reelwright.tasks.segment.schedule import Schedule
from reelwright.tasks.segment.scoring import frames_at_size, masks_of
from reelwright.tasks.segment.tracking import Area, Tracking
from reelwright.tasks.segment.trained import TrainedSegmenter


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


@dataclass(frozen=True)
class Request:
    prompts: UserPrompts
    settings: ViewSettings
    out: PathLike | None = None
    split: str | None = None
    finetune_steps: int = 0
    overlay: bool = True


@dataclass
class Segmented:
    found: list[Segmentation] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    one_video: bool = False
    """The input is itself the video, and does not just hold one."""


def segment_all(model: TrainedSegmenter, inputs: Data, request: Request) -> Segmented:
    """Of several videos, a bad one does not cost the others."""
    require_within_bounds(finetune_steps=request.finetune_steps)
    refuse_unused(request.settings, WRITING, out=request.out)
    request.prompts.require_taken_by(model)
    out = None if request.out is None else output_folder(request.out)
    model, settings = model.viewed(request.settings)
    if request.prompts and settings.masks:
        raise UsageError("--masks gives true masks, of which each object's first is used. Give either it or --mask.")
    result = Segmented()
    jobs = _jobs(model, inputs, settings, request, result)
    if len(jobs) > 1 and not request.prompts.only_folders:
        raise UsageError(
            f"There are {len(jobs):,} videos, and one mask, box or click is for one of them. "
            "Give them one at a time, or give --mask a folder that has a subfolder of masks for each."
        )
    if not request.prompts and any(example.video_source.has_masks for _, example in jobs):
        say("With no --mask, each object is followed from its first mask in the data.")
    read = files_read(model.folder, inputs, settings, [example for _, example in jobs])
    read.add(request.prompts.paths)
    outputs = Outputs("mask", read, request.settings.overwrite)
    for place, (name, example) in enumerate(jobs):
        with ExitStack() as stack:
            if not result.one_video:
                stack.enter_context(noting_faults(example.video_source.name, result.problems))
            whole = Whole.of(example.video_source, model.framing)
            video = stack.enter_context(whole.video_source.open())
            tell(video.warnings)
            area, frame_names = Area(video.name, whole.size(video), whole.region), whole.video_source.frame_names()
            if prompts := _prompts_for(request.prompts, name, example, len(jobs) > 1):
                schedule = Schedule.given(prompts, area, frame_names, len(video), settings.mask_255)
            elif whole.video_source.has_masks:
                schedule = Schedule.from_truth(masks_of(whole.video_source, video), area)
            else:
                remedy = "Give --mask first.png" + (", --box or --click." if model.network.takes_points else ".")
                if result.one_video:
                    raise UsageError(f"{video.name}: nothing says which objects to follow. {remedy}")
                raise fault(example.video_source.name, "no-masks", "has no mask to start from", remedy)
            destination = None
            if out:
                read.add(schedule.files)
                names = mask_names(frame_names, len(video))
                destination = Destination.of(outputs, out, None if result.one_video else name, names, request.overlay)
            title = "Following" if len(jobs) == 1 else f"{name} ({place + 1:,} of {len(jobs):,})"
            own = _adapted(model, video, area, schedule, request.finetune_steps)
            result.found.append(_follow(Tracking(own, area), video, schedule, destination, title))
    return result


def _jobs(
    model: TrainedSegmenter, inputs: Data, settings: DataSettings, request: Request, result: Segmented
) -> list[tuple[str, Example]]:
    """Each video with its name among the others. The names do not depend on the split."""
    sources: Sequence[Any] = inputs if is_several_sources(inputs) else [stacked_if_frames(inputs)]
    examples, wanted = dict[str, Example](), set[str]()
    if any(is_live(source) and not os.path.exists(source) for source in sources):
        raise UsageError("A camera or a stream is segmented from Python, with model.stream().")
    # Only the second looks for masks beside a video.
    opened = [open_inputs(one, settings)[0] if request.prompts else open_data(one, settings) for one in sources]
    refuse_data_flags(settings, opened, model.record, ["mask_255"])  # which also applies to --mask
    for data in opened:
        if isinstance(data, Pack):
            tell_differences(data, model.framing)
        chosen, split = named_split(data, request.split or "all")
        if split:
            raise ReelwrightError(f"{data.name}: names no {split} split. Leave out --split.")
        result.problems += data.skipped
        examples |= {example.video_source.name: example for example in data}
        wanted.update(example.video_source.name for example in chosen)
    result.one_video = len(sources) == len(examples) == 1 and _is_the_video(sources[0], *examples)
    names = folder_names([example.id for example in examples.values()])
    return [(name, one) for name, one in zip(names, examples.values(), strict=True) if one.video_source.name in wanted]


def _is_the_video(source: Any, name: str) -> bool:
    return Path(source).expanduser() == Path(name) if isinstance(source, str | os.PathLike) else is_one_array(source)


def _prompts_for(prompts: UserPrompts, name: str, example: Example, several: bool) -> UserPrompts:
    """A folder of masks stands for its subfolder of this name."""
    masks = []
    for frame, source in prompts.masks:
        if isinstance(source, Path) and source.is_dir():
            if (source / name).is_dir():
                source = source / name
            elif several:
                raise fault(
                    example.video_source.name, "no-masks", f"there is no {source / name}", "Put its masks there."
                )
        masks.append((frame, source))
    return replace(prompts, masks=masks)


def _adapted(model: TrainedSegmenter, video: Video, area: Area, schedule: Schedule, steps: int) -> TrainedSegmenter:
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
            f"{video.name}: the masks of its {count_text(len(video), 'frame')} would take {bytes_text(needed)}, past "
            f"the limit of {bytes_text(MAX_READ_BYTES)}. Give out=, or use stream()."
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
