"""Plans a finder of events: its optimiser's steps once the features are there, and the use of its delay."""

import math
from collections.abc import Callable, Mapping

from reelwright.engine import budget
from reelwright.io.errors import UsageError
from reelwright.runtime.run_record import Plan
from reelwright.tasks.events.config import EventsTrainConfig
from reelwright.tasks.events.input_spec import StepSpec
from reelwright.tasks.events.windows import WINDOW_STEPS
from reelwright.tasks.timelines.decoder import PEAK_RADIUS

_USEFUL_STEPS = (200, 4000)
_STEPS_PER_ROOT = 4
_MIN_STEPS = 60
_SHARE_PLANNED = 0.9
_REPORT_SECONDS = 5.0
_DECODING_SECONDS_PER_STEP = {False: 4e-4, True: 2e-3}
"""Tuning the decoder, by whether it is causal and so decides each step by itself."""
_MONITORING_WINDOWS = 60
"""A fit's validations take about as long as training on this many windows."""
_VALIDATIONS = 4
_MAX_LOOKAHEAD = WINDOW_STEPS // 4


def plan(
    config: EventsTrainConfig,
    footage: Mapping[str, int],
    batch_size: int,
    measure: Callable[[float], budget.Speed],
    spent: Callable[[], float],
) -> Plan:
    """`footage` has the number of steps of video that each fit trains on. A budget is not used up for its own sake."""
    frozen = config.freeze_backbone
    if config.steps or config.epochs:
        windows = {fit: math.ceil(count / WINDOW_STEPS) for fit, count in footage.items()}
        return budget.make_plan(config, budget.Workload(windows, {}, freeze=False), batch_size, measure, spent)
    low, high = _USEFUL_STEPS
    steps = min(high, max(low, round(_STEPS_PER_ROOT * math.sqrt(max(footage.values())), -1)))
    expected = None
    if config.minutes:
        step_seconds = measure(min(3, config.minutes)).step_seconds
        window_seconds = step_seconds / batch_size / config.accumulate
        fixed = spent() + _REPORT_SECONDS + len(footage) * _MONITORING_WINDOWS * window_seconds
        fixed += sum(footage.values()) * (_DECODING_SECONDS_PER_STEP[config.causal] + window_seconds / WINDOW_STEPS)
        affordable = (60 * config.minutes - fixed) * _SHARE_PLANNED / len(footage) / step_seconds
        steps = min(steps, max(_MIN_STEPS if frozen else 10, affordable))
        expected = round(fixed + len(footage) * steps * step_seconds, 1)
    every = math.ceil(steps / (3 * _VALIDATIONS if config.early_stop else _VALIDATIONS))
    return Plan(
        dict.fromkeys(footage, int(steps)),
        dict.fromkeys(footage, every),
        batch_size,
        False,
        0,
        config.minutes,
        expected,
    )


def split_delay(config: EventsTrainConfig, spec: StepSpec, has_points: bool) -> tuple[int | None, int | None]:
    """Share a causal model's delay between the steps that the network looks ahead, and the decoder's lag."""
    if config.wanted_delay is None:
        return None, None
    least_lag = PEAK_RADIUS if has_points else 0
    steps = math.floor(config.wanted_delay / spec.seconds + 1e-6) - 1  # a step must first end
    if steps <= least_lag and config.delay:
        raise UsageError(
            f"--delay is {config.delay:g}, and steps of {spec.seconds:.3g} need {(2 + least_lag) * spec.seconds:.3g}. "
            "Give a longer --delay, or a shorter --step."
        )
    lag = max(steps // 2, steps - _MAX_LOOKAHEAD, least_lag)
    return max(1, steps - lag), lag
