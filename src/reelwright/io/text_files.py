"""Decodes a user's text file, by its byte-order mark, as UTF-8, or as --encoding says."""

import json
import re
from pathlib import Path

from reelwright.io.errors import ReelwrightError

_NEWLINE = re.compile(r"\r\n?")
_NAME_THE_ENCODING = (
    "Save it as UTF-8, or name its encoding: --encoding cp1252 reads what Excel saves in Western Europe and the "
    "Americas."
)


def decode_text(raw: bytes, name: object, encoding: str | None = None, remedy: str = _NAME_THE_ENCODING) -> str:
    """Decode by the byte-order mark, or else as `encoding`, which is UTF-8 by default."""
    marked = json.detect_encoding(raw)  # the standard library's reader of byte-order marks, which fits any text
    encoding = encoding if encoding and marked == "utf-8" else marked
    try:
        return raw.decode(encoding)
    except UnicodeError as error:
        before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
        line = _NEWLINE.sub("\n", before.decode(encoding, "replace")).count("\n") + 1
        kind = encoding.removesuffix("-sig").replace("utf", "UTF")
        raise ReelwrightError(f"{name}, line {line}: is not {kind} text. {remedy}") from error


def read_text(path: Path, encoding: str | None = None) -> str:
    """Read a whole file with `decode_text`. Its lines end in a line feed, however they were saved."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise ReelwrightError(f"{path}: cannot be read ({error.strerror}). Check its path and permissions.") from error
    return _NEWLINE.sub("\n", decode_text(raw, path, encoding))
