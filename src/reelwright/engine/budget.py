"""Turns a budget in minutes, epochs or steps into a plan."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace

import torch

from reelwright.config.training import TrainConfig
from reelwright.engine.train_step import Batches, TrainStep
from reelwright.runtime import distributed
from reelwright.runtime.run_record import Plan

MONITORED_VIDEOS = 200
"""How many videos are validated during a fit, by one clip each. Early stopping uses all of them."""

_SHARE_PLANNED = 0.93
_REPORT_SECONDS = 3.0
_FIT_OVERHEAD_SECONDS = 0.7
_MIN_STEPS = 10
_MIN_TIMED_SECONDS = 1.0
# With less than this, tuning the backbone does worse than a head on its frozen features.
_EPOCHS_TO_TUNE = 5
_STEPS_TO_TUNE = 100
HEAD_BATCH = 64
_HEAD_STEPS = 300
_HEAD_EPOCHS = 30
_HEAD_STEP_SECONDS = 0.004
_MAX_VIEWS = 16
_MAX_CACHED_CLIPS = 60_000
_MAX_CACHED_BYTES = 2**30
_MAX_LENGTHENED_MINUTES = 10
_CPU_ACTIVATION_BYTES = 3 * 2**30


@dataclass(frozen=True)
class Speed:
    """Timings from this machine, which include loading the data."""

    step_seconds: float
    clip_seconds: float
    """The time of one clip's forward pass."""
    head_seconds: float = 0.0
    """The time of a step that trains only the head, divided by its batch size."""
    feature_bytes: int = 1


@dataclass(frozen=True)
class Workload:
    """The amount of work in a run. The video counts are by the fit's name."""

    train_videos: Mapping[str, int]
    val_videos: Mapping[str, int]
    clips_per_video: float = 1
    distinct_videos: int = 1
    """The videos that a frozen backbone would compute features of."""
    freeze: bool | None = False
    """Whether only the head learns, on features that are computed once. With None the budget decides."""
    min_steps: int = 0
    """With no budget given, the run is lengthened for these, and shortened to `max_steps`."""
    max_steps: float = math.inf
    default_minutes: float | None = None
    """The budget if none is given. By default it follows from the number of videos."""
    monitored_videos: int = MONITORED_VIDEOS
    calibration_clips: int = 0


def _minutes_for(videos: int, fits: int) -> float:
    return math.ceil(min(120, max(1, videos / 50)) * math.sqrt(fits))


def _lengthened(minutes: float, needed_seconds: float) -> float:
    return max(minutes, min(_MAX_LENGTHENED_MINUTES, math.ceil(needed_seconds / 60)))


def lengthened_minutes(videos: int, needed_seconds: float) -> float:
    """Return the budget of a run that was given none and whose fits share their work, lengthened for what it needs."""
    return _lengthened(_minutes_for(videos, 1), needed_seconds)


def default_batch_size(videos: int, device: str, clip_bytes: int) -> int:
    """Choose a batch size that fits in memory, if each clip holds `clip_bytes` for the backward pass."""
    memory = torch.cuda.get_device_properties(None).total_memory // 2 if device == "cuda" else _CPU_ACTIVATION_BYTES
    # Small data sets need many steps more than they need large ones.
    preferred = 8 if device == "cpu" or videos < 1000 else 32 if videos < 20_000 else 64
    return max(2, min(videos, preferred, memory // max(1, clip_bytes)))


def make_plan(
    config: TrainConfig,
    work: Workload,
    batch_size: int,
    measure: Callable[[float], Speed],
    elapsed: Callable[[], float],
) -> Plan:
    """Plan the steps. `measure` takes the seconds that it may use, and `elapsed` returns those used since packing."""
    clips_per_step = batch_size * config.accumulate
    if config.steps or config.epochs:
        frozen = bool(work.freeze)
        steps = {
            fit: config.steps or math.ceil((config.epochs or 1) * videos / clips_per_step)
            for fit, videos in work.train_videos.items()
        }
        every = {
            fit: math.ceil(min(videos / clips_per_step, steps[fit] / 5) if config.early_stop else steps[fit] / 5)
            for fit, videos in work.train_videos.items()
        }
        return Plan(steps, every, batch_size, frozen, min(4, _max_views(work, 1)) if frozen else 0)

    minutes = config.minutes or work.default_minutes or _minutes_for(work.train_videos["final"], len(work.train_videos))
    speed = measure(min(20, minutes * 60 * 0.02))
    if not config.minutes and work.freeze is False:
        needed = work.min_steps * speed.step_seconds * len(work.train_videos) / _SHARE_PLANNED + elapsed()
        minutes = _lengthened(minutes, needed)
    seconds = (minutes * 60 - elapsed() - _REPORT_SECONDS) * _SHARE_PLANNED
    tuning, tuning_seconds = _fine_tuning_plan(config, work, batch_size, speed, seconds)
    freezing, freezing_seconds = _frozen_plan(config, work, speed, seconds)
    frozen = bool(work.freeze)
    if work.freeze is None:
        steps_made = tuning.steps["final"]
        enough = steps_made >= max(_STEPS_TO_TUNE, _EPOCHS_TO_TUNE * work.train_videos["final"] / clips_per_step)
        # On a huge data set, part of an epoch is all that there is time for.
        frozen = not enough and (freezing_seconds <= seconds or steps_made < _STEPS_TO_TUNE)
    plan, expected = (freezing, freezing_seconds) if frozen else (tuning, tuning_seconds)
    return replace(plan, minutes=minutes, expected_seconds=round(elapsed() + expected + _REPORT_SECONDS, 1))


def _fine_tuning_plan(
    config: TrainConfig, work: Workload, batch_size: int, speed: Speed, seconds: float
) -> tuple[Plan, float]:
    fits = list(work.train_videos)
    validations = 12 if config.early_stop else 4
    monitored = sum(
        videos if config.early_stop else min(videos, work.monitored_videos) for videos in work.val_videos.values()
    )
    clips = (
        validations * monitored
        + sum(work.val_videos.values()) * work.clips_per_video
        + len(fits) * work.calibration_clips
    )
    fixed = clips * speed.clip_seconds + len(fits) * _FIT_OVERHEAD_SECONDS
    steps = max(_MIN_STEPS, int((seconds - fixed) / len(fits) / speed.step_seconds))
    steps = steps if config.minutes else int(min(steps, work.max_steps))
    plan = Plan(dict.fromkeys(fits, steps), dict.fromkeys(fits, math.ceil(steps / validations)), batch_size)
    return plan, fixed + len(fits) * steps * speed.step_seconds


def _frozen_plan(config: TrainConfig, work: Workload, speed: Speed, seconds: float) -> tuple[Plan, float]:
    fits = list(work.train_videos)
    videos = work.train_videos["final"]
    batch_size = config.batch_size or HEAD_BATCH
    steps = max(_HEAD_STEPS, math.ceil(_HEAD_EPOCHS * videos / batch_size))
    step_seconds = config.accumulate * max(_HEAD_STEP_SECONDS, speed.head_seconds * batch_size)
    fixed = work.distinct_videos * work.clips_per_video * speed.clip_seconds
    if step_seconds > 2 * _HEAD_STEP_SECONDS:
        # A slow head gets half of the time that is left. With none left, too few steps would waste the features.
        head_seconds = max((seconds - fixed) / 2, fixed / 10)
        steps = max(_MIN_STEPS, min(steps, int(head_seconds / len(fits) / step_seconds)))
    fixed += len(fits) * steps * step_seconds
    view_seconds = videos * speed.clip_seconds
    views = max(0, min(_max_views(work, speed.feature_bytes), int((seconds - fixed) / view_seconds)))
    plan = Plan(dict.fromkeys(fits, steps), dict.fromkeys(fits, math.ceil(steps / 12)), batch_size, True, views)
    return plan, fixed + views * view_seconds


def _max_views(work: Workload, feature_bytes: int) -> int:
    return min(_MAX_VIEWS, min(_MAX_CACHED_CLIPS, _MAX_CACHED_BYTES // feature_bytes) // work.distinct_videos)


def time_steps(step: TrainStep, batches: Batches, accumulate: int, seconds: float) -> tuple[float, int]:
    """Return the seconds of a real step at a learning rate of 0, and how many were made. Two warm it up."""
    times: list[float] = []

    def wants_more() -> bool:
        wanted = max(seconds, _MIN_TIMED_SECONDS) if len(times) < 5 else seconds
        return bool(distributed.all_reduce_sum([times[-1] - times[1] < wanted])[0])

    with closing(batches):
        while len(times) < 3 or wants_more():
            step.step([next(batches) for _ in range(accumulate)], rate=0.0)
            times.append(time.monotonic())
    return (times[-1] - times[1]) / (len(times) - 2), len(times)
