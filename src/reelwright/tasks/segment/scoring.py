"""Follows the objects of an annotated video from their first masks, and scores the result."""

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
_SPREAD_PICTURES, _PICTURE_SIDE, _FRAMES_A_READ = 4, 320, 8


def masks_of(footage: VideoSource, video: Video) -> Masks:
    """`video` is the footage, opened. That spares decoding it again."""
    masks = footage.masks_for(len(video), video.size) if isinstance(footage, OriginalSource) else footage.masks()
    if masks is None:
        raise video_error(
            footage.name, "no-masks", "has no masks", "Give its folder of masks with --masks, or leave it out."
        )
    return masks


def score_video(
    network: Segmenter, example: Example, autocast: Autocast, first: int = 0, stop: int | None = None
) -> VideoScores:
    """Only the frames from `first` up to `stop` are seen. The caller puts the network in evaluation mode."""
    with example.video as video:
        return score_frames(network, example.id, video, masks_of(example.footage, video), autocast, first, stop)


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
    """`advance` is called for each annotated frame."""
    scorer, tracker = MaskMeter(name), network.tracker()
    if not (annotated := [frame for frame in masks.frames if first <= frame < (len(video) if stop is None else stop)]):
        return scorer.result()
    followed = [] if masks.only_first else annotated[:-1]
    shown, pictures = {followed[at] for at in evenly_spaced(len(followed), _SPREAD_PICTURES)}, dict[int, Pixels]()
    has_truth, lowest, worst = set(followed), 1.0, dict[int, Pixels]()
    numbers = range(followed[0], followed[-1] + 1) if followed else range(0)
    for number, frame in zip(numbers, frames_at_size(video, numbers, masks.size), strict=True):
        truth = masks.read(number) if number in has_truth else None
        newcomers = [] if truth is None else scorer.newcomers(truth)
        with torch.no_grad(), autocast():
            predicted = tracker.step(frame, {one: Prompt(np.asarray(truth == one)) for one in newcomers})
        if truth is None:
            continue
        if (j := scorer.score(number, predicted, truth)) is not None and j < lowest:
            lowest, worst = j, {number: comparison_overlay(frame, predicted, truth, _PICTURE_SIDE)}
        if number in shown:
            pictures[number] = comparison_overlay(frame, predicted, truth, _PICTURE_SIDE)
        scorer.admit(number, truth, newcomers)
        advance()
    for number in annotated[len(followed) :]:
        scorer.admit(number, truth := masks.read(number), scorer.newcomers(truth))  # to be named as not scored
        advance()
    return replace(scorer.result(), pictures={at: _jpeg(one) for at, one in sorted((pictures | worst).items())})


def frames_at_size(video: Video, numbers: range, size: tuple[int, int]) -> Iterator[Pixels]:
    """A pack's frames may be smaller than its masks. The tracker gets the size that it would get from the original."""
    for start in range(0, len(numbers), _FRAMES_A_READ):
        for frame in video.frames(numbers[start : start + _FRAMES_A_READ]):
            yield frame if frame.shape[:2] == size else np.asarray(cv2.resize(frame, size[::-1]), np.uint8)


def _jpeg(picture: Pixels) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "JPEG", quality=85, subsampling=0)
    return buffer.getvalue()


def with_few_pictures(scores: Iterable[VideoScores]) -> list[VideoScores]:
    """Only the worst videos keep theirs. Given a generator, it never holds more than those."""
    kept, pictured = list[VideoScores](), dict[int, float]()
    for place, video in enumerate(scores):
        kept.append(video)
        pictured[place] = video.jf
        if len(pictured) > PICTURED_VIDEOS:
            del pictured[best := max(pictured, key=pictured.__getitem__)]
            kept[best] = replace(kept[best], pictures={})
    return kept
