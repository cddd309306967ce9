"""Keeps what a label list has no place for: the order of the classes, and the scores so far."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from reelwright.io.errors import ReelwrightError
from reelwright.io.files import read_versioned_json, write_json

FORMAT_VERSION = 1


class Notes(BaseModel):
    classes: list[str] = []
    """In the order of their keys. Some may have no label yet."""
    imported: list[str] = []
    """The items that the list has had. If one has no row now, somebody removed it, and it does not come back."""
    renamed: dict[str, str] = {}
    """What each earlier name is now, for the predictions of a model that still uses it."""
    scores: list[dict[str, Any]] = []


def read_notes(file: Path) -> Notes:
    if not file.exists():
        return Notes()
    try:
        return Notes.model_validate(read_versioned_json(file, "review", FORMAT_VERSION))
    except ValidationError as error:
        raise ReelwrightError(f"{file}: is damaged. Restore or delete it: it holds no labels.") from error


def write_notes(file: Path, notes: Notes) -> None:
    write_json(file, {"format": "reelwright-review", "format_version": FORMAT_VERSION} | notes.model_dump())
