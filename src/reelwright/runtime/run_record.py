"""Defines run.json as a typed record. A damaged or edited one is refused with the key that is wrong."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from reelwright.config.data import DataConfig
from reelwright.config.types import BatchSize
from reelwright.io.errors import Problem, ReelwrightError

_REMEDY = "Restore the file from a copy, or train again with --overwrite."
_DESCRIBING_DATA = (
    "shape axes source_fps value_range background label_separator official_split columns keys mask_255 davis_year "
    "davis_resolution missing variable"
).split()


@dataclass(frozen=True)
class Plan:
    """The steps of each fit. The plan is made once and stored, so that a resumed run is the same run."""

    steps: dict[str, int]
    validate_every: dict[str, int]
    batch_size: BatchSize
    frozen: bool = False
    """Only the head learns, from features that are computed once for all fits."""
    views: int = 0
    """The random clips of each video that those features include, beside its fixed ones."""
    minutes: float | None = None
    expected_seconds: float | None = None
    solved: bool = False
    """Each fit is solved in closed form, and has no steps."""


class FitRecord(BaseModel):
    """Records where one fit ended."""

    model_config = ConfigDict(extra="allow", defer_build=True)

    step: int
    best_step: int
    seconds: float
    waiting_seconds: float


class RunRecord(BaseModel):
    """Holds what every run stores. A task's record adds its own fields, and gives `preprocessing` its type."""

    model_config = ConfigDict(defer_build=True)

    finished: bool
    task: str
    model: str | None
    """The model's name, or None for a user's own module."""
    architecture: dict[str, Any] | None
    """What builds the network again, beside its name."""
    preprocessing: Any
    """How a video becomes the network's input."""
    data: str = ""
    value_range: tuple[float, float] | None = None
    skipped: list[Problem] = []
    findings: list[Problem] = []
    settings: dict[str, Any] = {}
    optimisation: dict[str, Any] = {}
    head_lr: float | None = None
    inputs: dict[str, str] = {}
    """Digests of the data and of the network's layout, which a command must share to resume the run."""
    plan: Plan = Plan({}, {}, 1)

    steps: int = 0
    fits: dict[str, FitRecord] = {}
    hardware: str = ""
    videos: int = 0
    noun: str = "video"
    metrics: dict[str, Any] = {}
    official: dict[str, Any] | None = None
    left_out: int = 0
    trained_on: int = 0
    split: str = ""
    cautions: list[str] = []

    @classmethod
    def parse(cls, path: Path, values: Mapping[str, Any]) -> Self:
        """Validate what the file at `path` holds."""
        try:
            record = cls.model_validate_json(_json_text(values), strict=True)
        except ValidationError as error:
            raise ReelwrightError(f"{path}: is damaged, as {_describe(error)}. {_REMEDY}") from None
        needed = {"settings", "metrics"} if record.finished else {"settings", "inputs", "plan"}
        if absent := needed - record.model_fields_set:
            raise ReelwrightError(f'{path}: is damaged, as it lacks "{min(absent)}". {_REMEDY}')
        record.settings = values["settings"]  # with its paths exactly as they are, for a command that resumes
        return record

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        _ = self.data_config
        return self

    @property
    def data_config(self) -> DataConfig:
        """The options that described the training data, and that new data may share."""
        return DataConfig.of({name: self.settings[name] for name in _DESCRIBING_DATA if name in self.settings})

    @property
    def black_and_white(self) -> tuple[float, float] | None:
        """The numbers that stood for black and white in training, whether they were detected or given."""
        return self.value_range or self.data_config.value_range


def _json_text(values: Mapping[str, Any]) -> str:
    """Return JSON that pydantic reads. It refuses the surrogates of a name that is not UTF-8, so they are spelt out."""
    text = json.dumps(values, ensure_ascii=False)
    return re.sub("[\ud800-\udfff]", lambda found: rf"\\u{ord(found[0]):04x}", text)


def _describe(error: ValidationError) -> str:
    first = error.errors()[0]
    keys = [key for key in first["loc"] if not str(key).startswith("<")]  # a union's tag is no key
    place = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).lstrip(".")
    if first["type"] == "missing":
        return f'it lacks "{place}"'
    if first["type"] == "value_error":
        return f'"{place or "settings"}" is wrong ({first["ctx"]["error"]})'
    value = json.dumps(first["input"], ensure_ascii=False, default=str)[:60]
    return f'"{place}" is {value} ({first["msg"][0].lower()}{first["msg"][1:]})'


@contextmanager
def building_from(path: Path) -> Iterator[None]:
    """Report a failure to build the network as a damaged record, since only building checks the architecture."""
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ReelwrightError(f"{path}: does not describe a model that can be built ({cause}). {_REMEDY}") from error
