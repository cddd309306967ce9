"""Tracks the objects of an annotated video from their first masks, and scores the result."""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace

import cv2
import numpy as np
import torch
from PIL import Image

from reelwright.data.sources.dataset import Example
from reelwright.io.errors import video_error
from reelwright.media.conversion import Pixels
from reelwright.media.drawing.overlays import comparison_overlay
from reelwright.media.drawing.sheets import evenly_spaced
from reelwright.media.masks import Masks
from reelwright.media.video import Video
from reelwright.media.video_source import OriginalSource, VideoSource
from reelwright.tasks.segment.metrics import MaskMeter, VideoScores
from reelwright.tasks.segment.models.base import Prompt, Segmenter

Autocast = Callable[[], AbstractContextManager[object]]

PICTURED_VIDEOS = 6
_SPREAD_PICTURES = 4
_PICTURE_SIDE = 320
_FRAMES_PER_READ = 8


def require_masks(footage: VideoSource, video: Video) -> Masks:
    """Return the footage's masks. `video` is the same footage, opened, which spares decoding it again."""
    masks = footage.masks_for(len(video), video.size) if isinstance(footage, OriginalSource) else footage.masks()
    if masks is None:
        remedy = "Give its folder of masks with --masks, or leave it out."
        raise video_error(footage.name, "no-masks", "has no masks", remedy)
    return masks


def score_video(
    network: Segmenter, example: Example, autocast: Autocast, first: int = 0, stop: int | None = None
) -> VideoScores:
    """Score the frames from `first` up to `stop`. The caller puts the network in evaluation mode."""
    with example.video as video:
        return score_frames(network, example.id, video, require_masks(example.footage, video), autocast, first, stop)


def score_frames(
    network: Segmenter,
    name: str,
    video: Video,
    masks: Masks,
    autocast: Autocast,
    first: int = 0,
    stop: int | None = None,
    advance: Callable[[], None] = lambda: None,
) -> VideoScores:
    """Track and score an open video. `advance` is called for each annotated frame."""
    meter = MaskMeter(name)
    tracker = network.tracker()
    stop = len(video) if stop is None else stop
    annotated = [frame for frame in masks.frames if first <= frame < stop]
    tracked = [] if masks.only_first else annotated[:-1]
    shown = {tracked[at] for at in evenly_spaced(len(tracked), _SPREAD_PICTURES)}
    pictures = dict[int, Pixels]()
    has_truth = set(tracked)
    lowest = 1.0
    worst = dict[int, Pixels]()
    numbers = range(tracked[0], tracked[-1] + 1) if tracked else range(0)
    for number, frame in zip(numbers, frames_at_size(video, numbers, masks.size), strict=True):
        truth = masks.read(number) if number in has_truth else None
        new_objects = [] if truth is None else meter.new_objects(truth)
        with torch.no_grad(), autocast():
            predicted = tracker.step(frame, {new: Prompt(np.asarray(truth == new)) for new in new_objects})
        if truth is None:
            continue
        j = meter.score(number, predicted, truth)
        if j is not None and j < lowest:
            lowest = j
            worst = {number: comparison_overlay(frame, predicted, truth, _PICTURE_SIDE)}
        if number in shown:
            pictures[number] = comparison_overlay(frame, predicted, truth, _PICTURE_SIDE)
        meter.add_objects(number, truth, new_objects)
        advance()
    for number in annotated[len(tracked) :]:
        truth = masks.read(number)
        meter.add_objects(number, truth, meter.new_objects(truth))  # to be named as not scored
        advance()
    return replace(meter.result(), pictures={at: _jpeg(image) for at, image in sorted((pictures | worst).items())})


def frames_at_size(video: Video, numbers: range, size: tuple[int, int]) -> Iterator[Pixels]:
    """Yield frames at the original's size, as a pack's frames may be smaller than its masks."""
    for start in range(0, len(numbers), _FRAMES_PER_READ):
        for frame in video.frames(numbers[start : start + _FRAMES_PER_READ]):
            yield frame if frame.shape[:2] == size else np.asarray(cv2.resize(frame, size[::-1]), np.uint8)


def _jpeg(picture: Pixels) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "JPEG", quality=85, subsampling=0)
    return buffer.getvalue()


def drop_extra_pictures(scores: Iterable[VideoScores]) -> list[VideoScores]:
    """Drop the pictures of all but the worst videos. Given a generator, it never holds more than theirs."""
    kept = list[VideoScores]()
    pictured = dict[int, float]()
    for place, video in enumerate(scores):
        kept.append(video)
        pictured[place] = video.jf
        if len(pictured) > PICTURED_VIDEOS:
            best = max(pictured, key=pictured.__getitem__)
            del pictured[best]
            kept[best] = replace(kept[best], pictures={})
    return kept
