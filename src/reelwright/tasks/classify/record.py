"""Defines a classifier's run.json."""

from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, Tag, model_validator

from reelwright.data.loader.preprocessing import Preprocessing, Sequences
from reelwright.media.container import FALLBACK_FPS
from reelwright.runtime.run_record import RunRecord


def _input_kind(value: Any) -> str:
    takes_features = "width" in value if isinstance(value, dict) else isinstance(value, Sequences)
    return "<features>" if takes_features else "<clips>"


class ClassifierRecord(RunRecord):
    classes: tuple[str, ...] = Field(min_length=1)
    multi_label: bool
    preprocessing: Annotated[
        Annotated[Preprocessing, Tag("<clips>")] | Annotated[Sequences, Tag("<features>")], Discriminator(_input_kind)
    ]
    weights: dict[str, Any] | None = None
    """Which tensors were loaded, and from where."""
    frozen_stages: int = 0
    sampled_by_frame_number: int = 0

    @model_validator(mode="after")
    def _fill_window(self) -> Self:
        """Work out the median video's length for a run of format 1, which has only the pace of its segments."""
        spec = self.preprocessing
        if isinstance(spec, Preprocessing) and spec.sampling.segments and spec.sampling.window is None:
            step_seconds = 1 / spec.pace.fps if spec.pace.fps else (spec.pace.stride or 1) / FALLBACK_FPS
            self.preprocessing = replace(spec, sampling=replace(spec.sampling, window=spec.pace.frames * step_seconds))
        return self

    @property
    def black_and_white(self) -> tuple[float, float] | None:
        return self.value_range  # which is stored whenever it was used
