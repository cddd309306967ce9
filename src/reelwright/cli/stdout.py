"""Lines, tables and JSON on stdout."""

import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from reelwright.io.progress import printable


def print_line(text: str = "") -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(len(row[column]) for row in rows if column < len(row)) for column in range(max(map(len, rows)))]
    for row in rows:
        print_line("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=False)).rstrip())


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result, allow_nan=False))


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
