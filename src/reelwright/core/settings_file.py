"""Training settings as one flat TOML file."""

import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reelwright.core.errors import UsageError
from reelwright.core.remote import read_bytes
from reelwright.core.train_settings import TrainSettings
from reelwright.core.urls import as_path, url_of

RECIPES = Path(__file__).parents[1] / "recipes"
_RIVALS = (
    {"minutes", "epochs", "steps"},
    {"stride", "fps", "segments"},
    {"folds", "val"},
    {"freeze_backbone", "freeze_stages"},
)


def read_settings_file(path: Path) -> dict[str, Any]:
    """One flat TOML file, or the name of a recipe that comes with reelwright. Paths start from the file's folder."""
    recipes = {file.stem: file for file in sorted(RECIPES.glob("*.toml"))}
    path = path if path.is_file() else recipes.get(str(path), path)
    try:
        values = tomllib.loads(read_bytes(path).decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(
            f"{path}: cannot be read ({error.strerror}). Give a file, or one of {', '.join(recipes)}."
        ) from error
    except ValueError as error:
        raise UsageError(f"{path}: is not TOML in UTF-8 ({error}). Write one name = value on each line.") from error
    values = {name.replace("-", "_"): value for name, value in values.items()}
    for name in ("root", "val", "labels", "weights", "masks"):
        if isinstance(values.get(name), str):
            values[name] = url_of(values[name]) or path.parent / Path(values[name]).expanduser()
    try:
        TrainSettings.of(values)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error
    return values


def with_settings_file(path: str | os.PathLike[str] | None, given: Mapping[str, Any]) -> TrainSettings:
    """What is given outranks the file, also where it is another way to say the same thing."""
    values = {} if path is None else read_settings_file(as_path(path))
    for rivals in _RIVALS:
        if any(given.get(name) is not None and given[name] is not False for name in rivals):
            values = {name: value for name, value in values.items() if name not in rivals}
    if given.get("schedule", values.get("schedule")) != values.get("schedule"):
        values = {name: value for name, value in values.items() if not name.startswith("decay")}
    if given.get("crops") in (0, 3):
        values.pop("crop_share", None)
    return TrainSettings.of(values | dict(given))


def settings_file_text(values: Mapping[str, Any]) -> str:
    """JSON spells flat values as TOML does, but for the delete character."""
    lines = (
        f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in values.items() if value is not None
    )
    return "".join(lines).replace("\x7f", r"\u007f")
