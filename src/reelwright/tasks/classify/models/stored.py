"""Serves the model that a run names. The default one needs none of the catalogue, which takes seconds to import."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from reelwright.data.loader.preprocessing import ClipShape
from reelwright.io.errors import UsageError
from reelwright.io.machine import is_out_of_memory
from reelwright.tasks.classify.models import probe
from reelwright.tasks.classify.models.base import Entry


def stored_entry(name: str, architecture: Mapping[str, Any] | None) -> Entry:
    if name == probe.NAME:
        return probe.entry(architecture)
    from reelwright.tasks.classify.models.catalogue import find_model

    return find_model(name, architecture=architecture)


@contextmanager
def explain_shape_errors(name: str, shape: ClipShape, given: object) -> Iterator[None]:
    """Turn any library's failure on an input of the wrong fixed shape into one clear error."""
    try:
        yield
    except (AssertionError, RuntimeError, ValueError) as error:
        if not (shape.fixed_frames or shape.fixed_side) or isinstance(error, UsageError) or is_out_of_memory(error):
            raise
        frames = f"{shape.frames} frames of " if shape.fixed_frames else ""
        made_for = f"{frames}{shape.side}x{shape.side}"
        raise UsageError(
            f"{name} cannot take {given}: it is made for {made_for}. Leave out --frames and --size."
        ) from error
