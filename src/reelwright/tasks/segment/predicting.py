"""Gives a mask for every frame of each input."""

from __future__ import annotations

import functools
import itertools
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reelwright.data.checks.findings import print_findings
from reelwright.data.input_files import InputFiles
from reelwright.data.opening import Data, each_source, is_several_sources, open_data
from reelwright.data.sources.arrays.objects import is_numeric_array, stack_if_frames
from reelwright.data.sources.dataset import Dataset, Example
from reelwright.data.sources.frames import file_states
from reelwright.data.splits.split import named_split, split_name
from reelwright.io.errors import Problem, ReelwrightError, UsageError, VideoError, video_error
from reelwright.io.files import PathLike
from reelwright.io.limits import MAX_READ_BYTES
from reelwright.io.outputs import Outputs
from reelwright.io.progress import format_bytes, format_count, info
from reelwright.media.streaming import is_live
from reelwright.media.video import Video
from reelwright.tasks.inputs import Inputs, distinct_videos, is_the_video, open_input
from reelwright.tasks.parallel.jobs import VideoJob, WrittenFiles, gather_results
from reelwright.tasks.parallel.video_map import Command, VideoMap
from reelwright.tasks.predictions import Predictions
from reelwright.tasks.segment.config import SegmentPredictConfig
from reelwright.tasks.segment.files import folder_names, output_folder
from reelwright.tasks.segment.framing import FramedSource
from reelwright.tasks.segment.outputs.destination import Destination
from reelwright.tasks.segment.part import Part
from reelwright.tasks.segment.passes import Tracked, track_part
from reelwright.tasks.segment.prompts import UserPrompts
from reelwright.tasks.segment.schedule import PromptSchedule
from reelwright.tasks.segment.scoring import frames_at_size, require_masks
from reelwright.tasks.segment.tracking import Viewport, ViewportTracker

if TYPE_CHECKING:
    from reelwright.tasks.segment.model import SegmentModel


@dataclass(frozen=True)
class Segmentation:
    """The masks of one video. A segmenter's `predict` returns it.

    Attributes:
        path: The video's name.
        objects: The ids of the objects that were tracked.
        frames: The number of frames that were tracked, each of which has a mask.
        output: The folder of PNGs, if `out` was given.
        overlay: The video with the masks drawn on it, if one was written.
        tracks: The table of each object's box, centre and area in each frame, if `out` was given.
        paths: The picture of the objects' paths, if `out` was given.
        coco: The file of run-length masks, with `coco=True`.
        cutout: The video of the objects on transparency, with `cutout=True`.
        first_frame: The number in the video of the frame that `masks[0]` is for. It is 0 without `start`.

    Example:
        ```python
        result = rw.load("sam2.1-tiny").predict("dog.mp4", box=(40, 30, 200, 120))
        areas = (result.masks == 1).sum((1, 2))  # pixels in each frame
        ```
    """

    path: str
    objects: tuple[int, ...]
    frames: int
    output: Path | None = None
    overlay: Path | None = None
    tracks: Path | None = None
    paths: Path | None = None
    coco: Path | None = None
    cutout: Path | None = None
    first_frame: int = 0
    _masks: NDArray[np.uint8] | Sequence[str] = field(default=(), repr=False, compare=False)
    """The ids, or the names of their files."""

    @functools.cached_property
    def masks(self) -> NDArray[np.uint8]:
        """The uint8 object ids (T, H, W), with 0 for the background. Written ones are read on first use."""
        if isinstance(self._masks, np.ndarray) or self.output is None:
            return np.asarray(self._masks)
        return np.stack([np.asarray(Image.open(self.output / f"{name}.png")) for name in self._masks])

    def to_dict(self) -> dict[str, Any]:
        files = {kind: file and str(file) for kind, file in ({"output": self.output} | self._files).items()}
        tracked = {"first_frame": self.first_frame, "frames": self.frames, "objects": self.objects}
        return {"path": self.path, **files, **tracked}

    def cells(self) -> list[str]:
        masks = f"{format_count(self.frames, 'mask')} of {format_count(len(self.objects), 'object')} in {self.output}"
        return [self.path, masks, ", ".join(str(file) for file in self._files.values() if file)]

    @property
    def _files(self) -> dict[str, Path | None]:
        return {kind: getattr(self, kind) for kind in ("overlay", "tracks", "paths", "coco", "cutout")}


def segment_all(model: SegmentModel, inputs: Data, out: PathLike | None, config: SegmentPredictConfig) -> Predictions:
    """Track the objects of each video. Of several videos, a bad one does not cost the others."""
    prompts = config.prompts
    model.require_supported(prompts)
    folder = None if out is None else output_folder(out)
    inputs = inputs if is_several_sources(inputs) else stack_if_frames(inputs)
    if any(is_live(source) and not os.path.exists(source) for source in each_source(inputs)):
        raise UsageError("A camera or a stream is segmented from Python, with model.stream().")
    # Only `open_data` looks for masks beside a video, and --mask-255 also applies to --mask.
    opened = Inputs(model, inputs, config, open_input if prompts else open_data, also_used=["mask_255"])
    examples = distinct_videos(itertools.chain(*opened.datasets))
    source, *others = each_source(inputs)
    single = not others and len(examples) == 1 and (is_numeric_array(source) or is_the_video(source, [*examples]))
    named = _named_examples(opened.datasets, examples, split_name(config.split) or "all")[: config.limit]
    _require_prompts_for_each(prompts, [example for _, example in named])
    opened.files.add(prompts.paths)
    jobs = [_TrackingJob(one.footage.name, one.footage, model.framing, name, prompts, folder) for name, one in named]
    track = functools.partial(_Tracking, config, opened.files.resolve(), single, len(jobs) > 1)
    command = Command(inputs, out, config, [Segmentation])
    # Adapting draws on the process's random numbers.
    with VideoMap(model, track, jobs, "Tracking", command, thread_safe=not config.finetune_steps).running() as videos:
        errors: list[Problem] = []
        results = gather_results(videos, errors)
    if single and errors:
        raise VideoError(errors[0])
    return Predictions(results, [*opened.problems, *errors], single)


@dataclass(frozen=True)
class _TrackingJob(VideoJob):
    folder_name: str
    prompts: UserPrompts
    out: Path | None

    def version(self) -> str | None:
        """Only masks that were written are found again. They depend on the video's own folders of prompts too."""
        if not (self.out and self.prompts.only_folders and (version := super().version())):
            return None
        folders = (path / self.folder_name for path in self.prompts.paths)
        return ascii((version, self.folder_name, [file_states(str(one)) for one in folders if one.is_dir()]))


class _Tracking:
    def __init__(
        self, config: SegmentPredictConfig, inputs: InputFiles, single: bool, several: bool, model: SegmentModel
    ) -> None:
        self._config = config
        self._inputs = inputs
        self._outputs = Outputs("mask", inputs, config.overwrite)
        self._single = single
        self._several = several
        self._model = model

    def __call__(self, job: _TrackingJob, stop: threading.Event) -> Iterator[Segmentation | WrittenFiles]:
        config = self._config
        framed = FramedSource.of(job.source, job.framing)
        with framed.footage.open() as video:
            print_findings(video.warnings)
            viewport = Viewport(video.name, framed.size(video), framed.region)
            part = Part.of(framed.footage, video, viewport.size, config.start, config.end)
            if prompts := _prompts_for(job, self._several):
                schedule = PromptSchedule.from_user(
                    prompts, viewport, part.frame_names, len(video), config.mask_255, part=part.frames
                )
            elif framed.footage.has_masks:
                schedule = PromptSchedule.from_truth(require_masks(framed.footage, video), viewport, part.frames)
            else:
                raise _no_prompt(job.name, self._single)
            destination = None
            if job.out:
                self._inputs.add(schedule.files)
                subfolder = None if self._single else job.folder_name
                destination = Destination.of(self._outputs, job.out, subfolder, part, config)
            model = _finetune(self._model, video, viewport, schedule, config.finetune_steps)
            # The benchmarks' protocols forbid using a true mask for the frames before it.
            backwards = config.backwards and bool(prompts)
            new_tracker = functools.partial(ViewportTracker, model, viewport)
            with closing(track_part(new_tracker, part, schedule, backwards, stop)) as tracked:
                if destination is None:
                    yield _in_memory(part, schedule.objects, tracked)
                    return
                destination.write(part, schedule, tracked)
        yield _written(part, schedule.objects, destination)
        yield WrittenFiles.of(file.path for file in (*destination.folder.files, *destination.files.values()))


def _require_prompts_for_each(prompts: UserPrompts, examples: list[Example]) -> None:
    if len(examples) > 1 and not prompts.only_folders:
        raise UsageError(
            f"There are {len(examples):,} videos, and one mask, box or click is for one of them. "
            "Give them one at a time, or give --mask a folder that has a subfolder of masks for each."
        )
    if not prompts and any(example.footage.has_masks for example in examples):
        info("With no --mask, each object is tracked from its first mask in the data.")


def _no_prompt(name: str, single: bool) -> UsageError | VideoError:
    remedy = "Give --mask first.png, --box or --click."
    if single:
        return UsageError(f"{name}: nothing says which objects to track. {remedy}")
    return video_error(name, "no-masks", "has no mask to start from", remedy)


def _named_examples(
    datasets: Sequence[Dataset], examples: Mapping[str, Example], split: str
) -> list[tuple[str, Example]]:
    """Return each video of the split with its name among all the `examples`, so that the split changes no name."""
    wanted = set[str]()
    for data in datasets:
        chosen, missing = named_split(data, split)
        if missing:
            raise ReelwrightError(f"{data.name}: names no {missing} split. Leave out --split.")
        wanted.update(distinct_videos(chosen))
    names = folder_names([example.id for example in examples.values()])
    named = zip(names, examples.values(), strict=True)
    return [(name, example) for name, example in named if example.footage.name in wanted]


def _prompts_for(job: _TrackingJob, several: bool) -> UserPrompts:
    """Return one video's prompts, in which a folder of masks stands for its subfolder of the video's name."""
    name = job.folder_name
    masks = []
    for frame, source in job.prompts.masks:
        if isinstance(source, Path) and source.is_dir():
            if (source / name).is_dir():
                source = source / name
            elif several:
                cause = f"there is no {source / name}"
                raise video_error(job.name, "no-masks", cause, "Put its masks there.")
        masks.append((frame, source))
    return replace(job.prompts, masks=masks)


def _finetune(
    model: SegmentModel, video: Video, viewport: Viewport, schedule: PromptSchedule, steps: int
) -> SegmentModel:
    if not steps:
        return model
    if not schedule.masks:
        raise UsageError("--finetune-steps learns from a mask, and not from a box or a click. Give --mask.")
    first = min(schedule.masks)
    (frame,) = frames_at_size(video, range(first, first + 1), viewport.size)
    return model.finetuned_on(viewport.crop(frame).copy(), viewport.crop(schedule.masks[first].read()).copy(), steps)


def _in_memory(part: Part, objects: tuple[int, ...], tracked: Iterable[Tracked]) -> Segmentation:
    count = len(part.frames)
    needed = count * part.size[0] * part.size[1]
    if needed > MAX_READ_BYTES:
        raise ReelwrightError(
            f"{part.video.name}: the masks of {format_count(count, 'frame')} would take {format_bytes(needed)}, "
            f"past the limit of {format_bytes(MAX_READ_BYTES)}. Give out=, take a part with start= and end=, "
            "or use stream()."
        )
    masks = np.empty((count, *part.size), np.uint8)
    for number, _, ids in tracked:
        masks[number - part.frames.start] = ids
    return Segmentation(part.video.name, objects, count, first_frame=part.frames.start, _masks=masks)


def _written(part: Part, objects: tuple[int, ...], destination: Destination) -> Segmentation:
    return Segmentation(
        part.video.name,
        objects,
        len(part.frames),
        destination.folder.path,
        first_frame=part.frames.start,
        _masks=tuple(file.path.stem for file in destination.folder.files),
        **{kind: file.path for kind, file in destination.files.items()},
    )
