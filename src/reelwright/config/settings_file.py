"""Training settings as one flat TOML file."""

import json
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reelwright.config.applicable import TRAINING, refuse_unused, unused
from reelwright.config.train_settings import TrainSettings
from reelwright.io.errors import UsageError
from reelwright.io.remote import read_bytes
from reelwright.io.text_files import decode_text
from reelwright.io.urls import as_path, url_of

RECIPES = Path(__file__).parents[1] / "recipes"
_RIVALS = (
    {"minutes", "epochs", "steps"},
    {"stride", "fps", "segments"},
    {"folds", "val"},
    {"freeze_backbone", "freeze_stages"},
)
_SWITCHES = ("segments", "loop", "deinterlace")
_ESCAPED = re.compile(r"[\b\t\n\f\r\x1b]")
_BACKSLASH = r"In double quotes a backslash starts an escape. Put the path in single quotes, as in 'C:\Users\me'."
_MISTAKES = (
    (r'[^=]+=\s*"[^"]*\\', _BACKSLASH),
    (r"[^=]+=\s*(True|False|TRUE|FALSE)\b", "Write true and false in lower case."),
    (r"[^=]+=\s*(?i:yes|no|on|off)\s*(#|$)", "Write true or false."),
    (r"[^=]+=\s*(None|null|)\s*(#|$)", "TOML has no empty value. Leave the line out to get the default."),
    (r"[^=]+=\s*[\u2018-\u201e]", "Its quotes are curly. Type straight ones."),
    (r"[^=]+=\s*-?\d+,\s*\d", 'Write a number with a decimal point, as in 0.5, and a pair in quotes, as in "180,320".'),
    (r"[^=]+=\s*-?\.\d", "Write a zero before the decimal point."),
    (r"[^=]+=\s*(?!true\b|false\b)([^\W\d]|[./~\\])", "Put text in quotes, as in model = 'tsm'."),
    (r"[\w-]+\s*:", "Write = between the name and the value."),
)
"""How people mistype a line, each with its remedy. The first that fits is given."""


def read_settings_file(path: Path) -> dict[str, Any]:
    """One flat TOML file, or the name of a recipe that comes with reelwright. Paths start from the file's folder."""
    recipes = {file.stem: file for file in sorted(RECIPES.glob("*.toml"))}
    path = path if path.is_file() else recipes.get(str(path), path)
    try:
        text = decode_text(read_bytes(path), path, remedy="Save it as UTF-8.")
    except OSError as error:
        raise UsageError(
            f"{path}: cannot be read ({error.strerror}). Give a file, or one of {', '.join(recipes)}."
        ) from error
    values = {name.replace("-", "_"): value for name, value in _parsed(path, text).items()}
    for name in ("root", "val", "labels", "weights", "masks"):
        if isinstance(values.get(name), str):
            if _ESCAPED.search(values[name]):  # "C:\new\train" is valid TOML, with a line feed and a tab
                raise UsageError(f"{path}: {name} is read as {values[name]!r}. {_BACKSLASH}")
            values[name] = url_of(values[name]) or path.parent / as_path(values[name])
    try:
        TrainSettings.of(values)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error
    return as_meant(values)


def as_meant(values: Mapping[str, Any]) -> dict[str, Any]:
    """A run of format 1 stored false for a switch that was not given, split 1 for no split, and what it ignored."""
    if not all(isinstance(values.get(name), bool) for name in (*_SWITCHES, "nesterov", "skip_bad")):
        return dict(values)
    unset = {name for name in _SWITCHES if not values[name]} | _unused(values)
    if values.get("official_split") == 1:
        unset.add("official_split")
    return {name: value for name, value in values.items() if name not in unset}


def _unused(values: Mapping[str, Any], own_loss: bool = False) -> set[str]:
    every = vars(TrainSettings()) | dict(values) | {"own_loss": own_loss}
    return {name for _, names in unused(every, TRAINING) for name in names}


def _parsed(path: Path, text: str) -> dict[str, Any]:
    lines = re.split(r"\r\n?|\n", text)
    try:
        return tomllib.loads("\n".join(lines))
    except (ValueError, RecursionError) as error:
        found = re.search(r"at line (\d+)", str(error))
        number = int(found[1]) if found else max(n for n, line in enumerate(lines, 1) if line.strip())
        line = lines[number - 1].strip()
        usual = f"{str(error).partition(' (at ')[0]}. Write one name = value on each line, and each name once."
        advice = next((advice for pattern, advice in _MISTAKES if re.match(pattern, line)), usual)
        raise UsageError(f"{path}, line {number}: {line[:100]} is not TOML. {advice}") from error


def with_settings_file(
    path: str | os.PathLike[str] | None, given: Mapping[str, Any], own_loss: bool = False
) -> TrainSettings:
    """What is given outranks the file, also where it is another way to say the same thing, or leaves it no use."""
    values = {} if path is None else read_settings_file(as_path(path))
    for rivals in _RIVALS:
        if any(given.get(name) is not None and given[name] is not False for name in rivals):
            values = {name: value for name, value in values.items() if name not in rivals}
    if given.get("schedule", values.get("schedule")) != values.get("schedule"):
        values = {name: value for name, value in values.items() if not name.startswith("decay")}
    if given.get("crops") in (0, 3):
        values.pop("crop_share", None)
    outranked = _unused(values | dict(given), own_loss) - _unused(values)
    settings = TrainSettings.of({name: value for name, value in values.items() if name not in outranked} | dict(given))
    refuse_unused(settings, TRAINING, own_loss=own_loss)
    return settings


def settings_file_text(values: Mapping[str, Any]) -> str:
    """JSON spells flat values as TOML does, but for the delete character."""
    lines = (
        f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in values.items() if value is not None
    )
    return "".join(lines).replace("\x7f", r"\u007f")
