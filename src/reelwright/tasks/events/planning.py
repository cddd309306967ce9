"""Plans the steps of a finder of events, once its features are there."""

import math
from collections.abc import Callable, Mapping

from reelwright.engine import budget
from reelwright.runtime.run_record import Plan
from reelwright.tasks.events.config import EventsTrainConfig
from reelwright.tasks.events.windows import WINDOW_STEPS

_USEFUL_STEPS = (250, 4000)
_STEPS_PER_ROOT = 6
_MIN_STEPS = 60
_SHARE_PLANNED = 0.9
_REPORT_SECONDS = 5.0
_DECODING_SECONDS_PER_STEP = 4e-4
_MONITORING_WINDOWS = 60
"""A fit's validations take about as long as training on this many windows."""
_VALIDATIONS = 4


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
        fixed += sum(footage.values()) * (_DECODING_SECONDS_PER_STEP + window_seconds / WINDOW_STEPS)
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
