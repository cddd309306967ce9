"""Reads and writes training settings as one flat TOML file."""

import json
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeVar

from reelwright.config.base import Config
from reelwright.io.errors import UsageError
from reelwright.io.remote import read_bytes
from reelwright.io.text_files import decode_text
from reelwright.io.urls import as_path, storage_url

Parsed = TypeVar("Parsed", bound=Config)

RECIPES = Path(__file__).parents[1] / "recipes"
_EXCLUSIVE = (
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


@dataclass(frozen=True)
class SettingsFile:
    path: Path | None = None
    values: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a file, or a recipe that comes with reelwright by its name. Paths start from the file's folder."""
        recipes = {file.stem: file for file in sorted(RECIPES.glob("*.toml"))}
        path = path if path.is_file() else recipes.get(str(path), path)
        try:
            text = decode_text(read_bytes(path), path, remedy="Save it as UTF-8.")
        except OSError as error:
            raise UsageError(
                f"{path}: cannot be read ({error.strerror}). Give a file, or one of {', '.join(recipes)}."
            ) from error
        values = {name.replace("-", "_"): value for name, value in _parse_toml(path, text).items()}
        for name in ("root", "val", "labels", "weights", "masks"):
            if isinstance(values.get(name), str):
                if _ESCAPED.search(values[name]):  # "C:\new\train" is valid TOML, with a line feed and a tab
                    raise UsageError(f"{path}: {name} is read as {values[name]!r}. {_BACKSLASH}")
                values[name] = storage_url(values[name]) or path.parent / as_path(values[name])
        return cls(path, values)

    def merge(self, given: Mapping[str, Any], parse: Callable[[Mapping[str, Any]], Parsed], own_loss: bool) -> Parsed:
        """Return the config of both. What is given overrides the file, also by saying the same in another way."""
        values = {name: value for name, value in self.values.items() if name != "task"}
        try:
            stored = parse(values)
        except UsageError as error:
            raise UsageError(f"{self.path}: {error}") from error
        dropped = placeholders(values, stored)
        for names in _EXCLUSIVE:
            if any(given.get(name) is not None and given[name] is not False for name in names):
                dropped |= names
        if given.get("schedule", values.get("schedule")) != values.get("schedule"):
            dropped |= {"decay", "decay_every"}
        if str(given.get("crops")) in ("0", "3"):
            dropped.add("crop_share")

        def parse_both() -> Parsed:
            return parse({name: value for name, value in values.items() if name not in dropped} | dict(given))

        dropped |= _unused(parse_both(), own_loss) - _unused(stored)
        config = parse_both()
        config.refuse_unused(own_loss=own_loss)
        return config


def placeholders(values: Mapping[str, Any], config: Config) -> set[str]:
    """Return the settings that a run of format 1 stored without meaning them. `config` is `values`, parsed.

    It stored false for a switch that was not given, split 1 for no split, and whatever it ignored.
    """
    if not all(isinstance(values.get(name), bool) for name in (*_SWITCHES, "nesterov", "skip_bad")):
        return set()
    names = {name for name in _SWITCHES if not values[name]} | _unused(config)
    return names | {"official_split"} if values.get("official_split") == 1 else names


def _unused(config: Config, own_loss: bool = False) -> set[str]:
    return {name for rule in config.unused(own_loss=own_loss) for name in rule.names.split()}


def _parse_toml(path: Path, text: str) -> dict[str, Any]:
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


def settings_file_text(values: Mapping[str, Any]) -> str:
    """Return the values as TOML, which spells flat ones as JSON does, but for the delete character."""
    lines = (
        f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in values.items() if value is not None
    )
    return "".join(lines).replace("\x7f", r"\u007f")
