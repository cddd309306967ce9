"""Writes lines, tables and JSON to stdout."""

import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from reelwright.io.progress import discard_stream, escape_control_characters
from reelwright.io.tables import format_table


def print_line(text: str = "") -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(escape_control_characters(text).encode(encoding, "backslashreplace").decode(encoding))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    print_line(format_table(rows))


def echo(line: str) -> None:
    """Print a line at once. If the reader has gone, as after `| head`, raise and print nothing more."""
    try:
        print(line, flush=True)
    except BrokenPipeError:
        discard_stream(sys.stdout)
        raise


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result, allow_nan=False))
