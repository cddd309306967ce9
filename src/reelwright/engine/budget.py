"""Turns a budget in minutes, epochs or steps into a plan."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace

import torch

from reelwright.config.training import TrainConfig
from reelwright.engine.loop import Batches
from reelwright.engine.train_step import TrainStep
from reelwright.runtime import distributed
from reelwright.runtime.run_record import Plan

WATCHED_VIDEOS = 200
"""Validated along the way, by one clip each. Early stopping watches them all."""

_SHARE_PLANNED = 0.93
_REPORT_SECONDS = 3.0
_FIT_OVERHEAD_SECONDS = 0.7
_FEWEST_STEPS = 10
_LEAST_TIMED_SECONDS = 1.0
# With less than this, tuning the backbone does worse than a head on its frozen features.
_EPOCHS_TO_TUNE, _STEPS_TO_TUNE = 5, 100
_HEAD_STEPS, _HEAD_EPOCHS, HEAD_BATCH, _HEAD_STEP_SECONDS = 300, 30, 64, 0.004
_MOST_VIEWS, _MOST_HELD_CLIPS, _MOST_HELD_BYTES = 16, 60_000, 2**30
_MOST_LENGTHENED_MINUTES = 10
_CPU_ACTIVATION_BYTES = 3 * 2**30


@dataclass(frozen=True)
class Speed:
    """Measured on this machine, with loading."""

    step_seconds: float
    clip_seconds: float
    """For a forward pass alone."""
    head_seconds: float = 0.0
    """For a step of the head alone, for each clip of its batch."""
    feature_bytes: int = 1


@dataclass(frozen=True)
class Workload:
    train_videos: Mapping[str, int]
    """For each fit."""
    val_videos: Mapping[str, int]
    clips_a_video: float = 1
    distinct_videos: int = 1
    """The videos that a frozen backbone would compute features of."""
    freeze: bool | None = False
    """Whether only the head learns, on features that are computed once. With None the budget decides."""
    min_steps: int = 0
    """With no budget given, the run is lengthened for these, and shortened to `most_steps`."""
    most_steps: float = math.inf
    usual_minutes: float | None = None
    """With no budget given. By default they follow from the number of videos."""
    watched_videos: int = WATCHED_VIDEOS
    calibration_clips: int = 0


def default_minutes(videos: int, fits: int) -> float:
    return math.ceil(min(120, max(1, videos / 50)) * math.sqrt(fits))


def default_batch_size(videos: int, device: str, clip_bytes: int) -> int:
    """Small data sets need many steps more than they need large ones. `clip_bytes` is what a backward pass holds."""
    room = torch.cuda.get_device_properties(None).total_memory // 2 if device == "cuda" else _CPU_ACTIVATION_BYTES
    usual = 8 if device == "cpu" or videos < 1000 else 32 if videos < 20_000 else 64
    return max(2, min(videos, usual, room // max(1, clip_bytes)))


def make_plan(
    settings: TrainConfig,
    work: Workload,
    batch_size: int,
    measure: Callable[[float], Speed],
    spent: Callable[[], float],
) -> Plan:
    """`measure` takes the seconds that it may use, and `spent` gives those used since packing."""
    clips_a_step = batch_size * settings.accumulate
    if settings.steps or settings.epochs:
        frozen = bool(work.freeze)
        steps = {
            fit: settings.steps or math.ceil((settings.epochs or 1) * videos / clips_a_step)
            for fit, videos in work.train_videos.items()
        }
        every = {
            fit: math.ceil(min(videos / clips_a_step, steps[fit] / 5) if settings.early_stop else steps[fit] / 5)
            for fit, videos in work.train_videos.items()
        }
        return Plan(steps, every, batch_size, frozen, min(4, _most_views(work, 1)) if frozen else 0)

    minutes = (
        settings.minutes or work.usual_minutes or default_minutes(work.train_videos["final"], len(work.train_videos))
    )
    speed = measure(min(20, minutes * 60 * 0.02))
    if not settings.minutes and work.freeze is False:
        needed = work.min_steps * speed.step_seconds * len(work.train_videos) / _SHARE_PLANNED + spent()
        minutes = max(minutes, min(_MOST_LENGTHENED_MINUTES, math.ceil(needed / 60)))
    seconds = (minutes * 60 - spent() - _REPORT_SECONDS) * _SHARE_PLANNED
    tuning, tuning_seconds = _tuning_plan(settings, work, batch_size, speed, seconds)
    freezing, freezing_seconds = _freezing_plan(settings, work, speed, seconds)
    frozen = bool(work.freeze)
    if work.freeze is None:
        steps_made = tuning.steps["final"]
        enough = steps_made >= max(_STEPS_TO_TUNE, _EPOCHS_TO_TUNE * work.train_videos["final"] / clips_a_step)
        # On a huge data set, part of an epoch is all that there is time for.
        frozen = not enough and (freezing_seconds <= seconds or steps_made < _STEPS_TO_TUNE)
    plan, expected = (freezing, freezing_seconds) if frozen else (tuning, tuning_seconds)
    return replace(plan, minutes=minutes, expected_seconds=round(spent() + expected + _REPORT_SECONDS, 1))


def _tuning_plan(
    settings: TrainConfig, work: Workload, batch_size: int, speed: Speed, seconds: float
) -> tuple[Plan, float]:
    fits, validations = list(work.train_videos), 12 if settings.early_stop else 4
    watched = sum(
        videos if settings.early_stop else min(videos, work.watched_videos) for videos in work.val_videos.values()
    )
    clips = (
        validations * watched + sum(work.val_videos.values()) * work.clips_a_video + len(fits) * work.calibration_clips
    )
    fixed = clips * speed.clip_seconds + len(fits) * _FIT_OVERHEAD_SECONDS
    steps = max(_FEWEST_STEPS, int((seconds - fixed) / len(fits) / speed.step_seconds))
    steps = steps if settings.minutes else int(min(steps, work.most_steps))
    plan = Plan(dict.fromkeys(fits, steps), dict.fromkeys(fits, math.ceil(steps / validations)), batch_size)
    return plan, fixed + len(fits) * steps * speed.step_seconds


def _freezing_plan(settings: TrainConfig, work: Workload, speed: Speed, seconds: float) -> tuple[Plan, float]:
    fits, videos = list(work.train_videos), work.train_videos["final"]
    batch_size = settings.batch_size or HEAD_BATCH
    steps = max(_HEAD_STEPS, math.ceil(_HEAD_EPOCHS * videos / batch_size))
    step_seconds = settings.accumulate * max(_HEAD_STEP_SECONDS, speed.head_seconds * batch_size)
    fixed = work.distinct_videos * work.clips_a_video * speed.clip_seconds
    if step_seconds > 2 * _HEAD_STEP_SECONDS:  # a large head gets half of the time that is left
        steps = max(_FEWEST_STEPS, min(steps, int((seconds - fixed) / 2 / len(fits) / step_seconds)))
    fixed += len(fits) * steps * step_seconds
    view_seconds = videos * speed.clip_seconds
    views = max(0, min(_most_views(work, speed.feature_bytes), int((seconds - fixed) / view_seconds)))
    plan = Plan(dict.fromkeys(fits, steps), dict.fromkeys(fits, math.ceil(steps / 12)), batch_size, True, views)
    return plan, fixed + views * view_seconds


def _most_views(work: Workload, feature_bytes: int) -> int:
    return min(_MOST_VIEWS, min(_MOST_HELD_CLIPS, _MOST_HELD_BYTES // feature_bytes) // work.distinct_videos)


def time_steps(step: TrainStep, batches: Batches, accumulate: int, seconds: float) -> tuple[float, int]:
    """Return the seconds of a real step at a learning rate of 0, and how many were made. Two warm it up."""
    times: list[float] = []

    def wants_more() -> bool:
        wanted = max(seconds, _LEAST_TIMED_SECONDS) if len(times) < 5 else seconds
        return bool(distributed.all_reduce_sum([times[-1] - times[1] < wanted])[0])

    with closing(batches):
        while len(times) < 3 or wants_more():
            step.step([next(batches) for _ in range(accumulate)], rate=0.0)
            times.append(time.monotonic())
    return (times[-1] - times[1]) / (len(times) - 2), len(times)
