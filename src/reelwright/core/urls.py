"""Tells a place on object storage from a local path."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    _SystemPath = Path
else:
    _SystemPath = type(Path())  # before Python 3.12, Path itself cannot be extended

_URL = re.compile(r"(s3|gs):[/\\]+([^/\\].*)", re.DOTALL)


def url_of(place: object) -> str | None:
    """The URL, if this is one. A Path has only one slash after the colon."""
    if not isinstance(place, str | os.PathLike) or not (found := _URL.fullmatch(str(os.fspath(place)))):
        return None
    return f"{found[1]}://{found[2].replace(os.sep, '/').rstrip('/')}"


class _UrlPath(_SystemPath):
    def __str__(self) -> str:
        return url_of(text := super().__str__()) or text


def as_path(place: str | os.PathLike[str]) -> Path:
    """A URL becomes a Path that still prints as one."""
    return _UrlPath(url) if (url := url_of(place)) else Path(place).expanduser()
