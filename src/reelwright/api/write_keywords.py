"""Writes `reelwright/keywords.py` from the tasks' configs: `python -m reelwright.api.write_keywords`.

Type checkers and editors read only what is spelt out in a file. A test holds that file to the configs.
"""

import typing
from pathlib import Path
from typing import Any, Literal

from reelwright.api.options import Option, list_options
from reelwright.config.types import alternatives

FILE = Path(__file__).parents[1] / "keywords.py"

_HEAD = '''"""The keywords of the public functions, for type checkers and editors.

`python -m reelwright.api.write_keywords` writes this file from the tasks' configs. Do not edit it.
"""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict
'''
_OWN_PARAMETERS = {"train": ("model", "loss", "val")}
_OTHER_FORMS = {
    "task": "str",
    "labels": "Any",
    "columns": "str | Sequence[str] | Mapping[str, str]",
    "classes": "str | Sequence[str] | Mapping[str, str]",
}


def keywords_source() -> str:
    shared = _fields("pack")
    classes = [_class("DataKeywords", "TypedDict", shared)]
    for command in ("check", "show", "train", "predict", "eval", "features", "export"):
        fields = _fields(command)
        base = "DataKeywords" if fields.keys() >= shared.keys() else "TypedDict"
        own = {name: kind for name, kind in fields.items() if base == "TypedDict" or name not in shared}
        classes.append(_class(f"{command.capitalize()}Keywords", base, own))
    return "\n\n".join([_HEAD, *classes])


def _class(name: str, base: str, fields: dict[str, str]) -> str:
    return f"class {name}({base}, total=False):\n" + "".join(f"    {key}: {kind}\n" for key, kind in fields.items())


def _fields(command: str) -> dict[str, str]:
    options = (option for option in list_options(command) if option.name not in _OWN_PARAMETERS.get(command, ()))
    return {option.name: _annotation(option) for option in options}


def _annotation(option: Option) -> str:
    spelt = [part for kind in option.kinds for base, _ in alternatives(kind) for part in _spell(base)]
    text = _OTHER_FORMS.get(option.name) or " | ".join(dict.fromkeys(spelt))
    return text if text == "Any" or option.default not in (None, {}) else f"{text} | None"


def _spell(base: Any) -> list[str]:
    """Return the forms in which a value of this type may be given."""
    origin = typing.get_origin(base)
    if origin is Literal:
        return [f"Literal{list(typing.get_args(base))}".replace("'", '"')]
    if origin is tuple:
        item = next(alternatives(typing.get_args(base)[0]))[0]
        name = item.__name__ if item in (int, float) else "str"
        return ["str", name, f"Sequence[{name}]"]
    if origin is dict:
        return ["str", "Mapping[str, Any]"]
    return ["str", "PathLike[str]"] if base is Path else [base.__name__]


if __name__ == "__main__":
    FILE.write_text(keywords_source(), encoding="utf-8")
