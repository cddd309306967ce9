"""Finds the settings in which runs differ: those that were given, and those that each run resolved."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from reelwright.api.comparing.stored_run import StoredRun
from reelwright.config.settings_file import placeholders
from reelwright.runtime.run_record import RunRecord

Differences = dict[str, list[Any]]
"""For each setting that differs, its value in each run."""

_NO_EFFECT_ON_THE_MODEL = {"overwrite", "workers", "checkpoint_steps", "keep_checkpoints", "tensorboard", "ray"}
_RESOLVED = "model data split steps architecture preprocessing optimisation head_lr value_range hardware".split()
# These are no choices: the file's own format, statistics of the training videos, and lists of loaded tensors.
_NO_SETTINGS = {"format", "format_version", "units", "pace", "weights", "backbones", "sampled_by_frame_number"}


def differing_settings(runs: Sequence[StoredRun]) -> tuple[Differences, Differences]:
    """Return the given settings that differ, and the resolved ones that do not merely repeat those."""
    given = _differences([_given(run) for run in runs])
    if len({run.fields["format_version"] for run in runs}) > 1:  # format 1 has false and 0 where later ones have none
        given = {name: values for name, values in given.items() if any(values) or None not in values}
    same_model = len({run.record.model for run in runs}) == 1
    resolved = _differences([dict(_flatten(_resolved(run, same_model))) for run in runs])

    def repeats(name: str, values: list[Any]) -> bool:
        asked = given.get(name.rpartition(".")[2])
        return asked is not None and list(map(setting_text, asked)) == list(map(setting_text, values))

    return given, {name: values for name, values in resolved.items() if not repeats(name, values)}


def setting_text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ",".join(map(setting_text, value))
    return "-" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def _given(run: StoredRun) -> dict[str, Any]:
    """Return every option of the task. One that the run's version lacked, or stored unasked, has its default."""
    stored = run.task.config("train", run.record.settings)
    unmeant = placeholders(run.record.settings, stored)
    defaults = type(stored).model_construct().to_dict()
    return {
        name: defaults[name] if name in unmeant else value
        for name, value in stored.to_dict().items()
        if name not in _NO_EFFECT_ON_THE_MODEL
    }


def _resolved(run: StoredRun, same_model: bool) -> dict[str, Any]:
    fields = {name: run.fields[name] for name in _RESOLVED if name in run.fields}
    if run.record.plan.solved:
        fields.pop("optimisation", None)
    if not same_model:  # then all of it differs
        fields.pop("architecture", None)
    plan = run.record.plan
    fields |= {"batch_size": plan.batch_size, "head_only": plan.frozen, "random_clips": plan.views}
    return fields | {name: value for name, value in run.fields.items() if name not in RunRecord.model_fields}


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if name in _NO_SETTINGS:
            continue
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _differences(tables: Sequence[Mapping[str, Any]]) -> Differences:
    """Return the values that differ, of the names that all tables have. Another version may not know the others."""
    columns = {name: [table[name] for table in tables] for name in tables[0] if all(name in table for table in tables)}
    return {name: values for name, values in columns.items() if any(value != values[0] for value in values)}
