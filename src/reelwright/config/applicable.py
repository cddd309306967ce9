"""Which settings cannot apply: to a task, to a command, or beside other settings. Those that are given are refused."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from reelwright.config.settings import Settings
from reelwright.io.errors import UsageError

_OFF_UNLESS_GIVEN = ("segments", "loop", "flip")
"""To turn off one of these where it cannot apply asks for what is so already."""


@dataclass(frozen=True)
class Rule:
    names: str
    """The settings that have no effect, with spaces between them."""
    reason: str
    when: Callable[[Any], Any] = lambda values: True
    """It is given every setting as an attribute, and whatever else the command passes."""


_ONLY_FOR_TASKS = {
    ("classify",): (
        "segments loop clips overlap offset crops crop_share pool speed min_crop "
        "multi_label label_smoothing balance dropout drop_path freeze_stages"
    ),
    ("forecast",): "context horizon windows grey motion scheduled_sampling",
    ("segment",): (
        "scale reference damage synthetic paste hard_pixels hard_pixels_after upsample_logits "
        "backbone output_stride atrous_rates neighbours window without reset_head"
    ),
    ("classify", "forecast"): "fps unroll",
    ("classify", "segment"): "frames head_lr freeze_backbone",
    ("forecast", "segment"): "crop loss",
}


def _switched_off(values: Any, *cues: str) -> bool:
    return any(cue in str(values.without) for cue in cues)


CLIPS = (
    Rule(
        "loop",
        "Without --speed, segments never run past the end of a video",
        lambda values: values.segments and not getattr(values, "speed", None),
    ),
)
WRITING = (Rule("overwrite", "Without --out nothing is written", lambda values: not values.out),)
TRAINING = (
    *CLIPS,
    Rule("nesterov", "Only --optimizer sgd has Nesterov momentum", lambda values: values.optimizer != "sgd"),
    Rule("epsilon", "SGD has no epsilon", lambda values: values.optimizer == "sgd"),
    Rule(
        "decay decay_every",
        "The cosine and the constant --schedule have no --decay or --decay-every",
        lambda values: values.schedule in ("cosine", "constant"),
    ),
    Rule("decay_every", "The polynomial schedule falls at every step", lambda values: values.schedule == "polynomial"),
    Rule("slow_start", "With --warmup 0 there is no warm-up to hold a rate in", lambda values: not values.warmup),
    Rule("clip_each", "With --clip-grad 0 nothing is clipped", lambda values: not values.clip_grad),
    Rule("balance", "With --multi-label the classes are never balanced", lambda values: values.multi_label),
    Rule("drop_path", "With --freeze-backbone the backbone does not learn", lambda values: values.freeze_backbone),
    Rule("reset_head", "There are no --weights to take a backbone from", lambda values: not values.weights),
    Rule("window", "--without switches off the window", lambda values: _switched_off(values, "window", "previous")),
    Rule("neighbours", "--without switches off global matching", lambda values: _switched_off(values, "global")),
    Rule("hard_pixels_after", "With --hard-pixels 1 all pixels are kept", lambda values: values.hard_pixels == 1),
    Rule(
        "label_smoothing balance hard_pixels hard_pixels_after",
        "Your own loss takes the place of cross-entropy",
        lambda values: values.own_loss,
    ),
)
ON_FEATURES = (
    Rule(
        "frames stride fps segments loop size clips overlap offset crops crop_share flip jitter speed reverse min_crop",
        "Features are taken whole and as they are",
    ),
)
SHOW = (
    *CLIPS,
    Rule("clips overlap offset pool windows", "show draws one clip of each video, and scores none"),
    Rule(
        "flip jitter speed reverse min_crop crop motion scale reference damage synthetic paste",
        "With --no-augment nothing is varied",
        lambda values: not values.augment,
    ),
)
TIMELINE = (
    *WRITING,
    Rule("clips overlap offset segments loop", "A timeline slides one clip along the video, by --every"),
)
EVALUATION = (
    *WRITING,
    Rule(
        "pool",
        "The SVM's features are pooled by their mean",
        lambda values: values.method == "svm" and values.pool != "mean",
    ),
)
FEATURES = (
    *WRITING,
    Rule("pool", "Features are pooled by their mean", lambda values: values.pool != "mean"),
    Rule(
        "frames clips overlap offset segments loop",
        "--per frame takes each sampled frame by itself",
        lambda values: values.per == "frame",
    ),
    Rule(
        "segments",
        "Without --clips, the clips of --per clip follow one another",
        lambda values: values.per == "clip" and not values.clips,
    ),
)
FORECASTS = (
    *WRITING,
    Rule("windows", "A forecast follows the last frames of each input"),
)
MEASUREMENTS = (Rule("value_range", "This model takes measurements in the units of its training"),)
MASKS = (Rule("frames stride size", "Masks are for every frame, at the video's own size"),)


def unused(values: Mapping[str, Any], rules: Sequence[Rule]) -> Iterator[tuple[Rule, list[str]]]:
    """Gives each rule that holds for these values, with the names of its settings."""
    for rule in rules:
        if rule.when(SimpleNamespace(**values)):
            yield rule, rule.names.split()


def refuse_unused(settings: Settings, rules: Sequence[Rule], **context: Any) -> None:
    """`context` is what the rules need to know beside the settings, such as a command's own keywords."""
    for rule, names in unused(vars(settings) | context, rules):
        if given := _given(settings, names):
            raise UsageError(f"{rule.reason}, so leave out {', '.join(given)}.")


def refuse_for_other_tasks(settings: Settings, task: str) -> None:
    for tasks, names in _ONLY_FOR_TASKS.items():
        if task not in tasks and (given := _given(settings, names.split())):
            others = " or ".join(tasks)
            raise UsageError(f"The task is {task}, so leave out what is for --task {others}: {', '.join(given)}.")


def _given(settings: Settings, names: Iterable[str]) -> list[str]:
    return settings.changed(*(name for name in names if name not in _OFF_UNLESS_GIVEN or getattr(settings, name, None)))
