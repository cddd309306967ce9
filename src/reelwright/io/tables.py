"""Formats tables as text for a terminal."""

from collections.abc import Sequence


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Return the rows with their columns aligned. A row may have fewer cells than others."""
    columns = range(max(map(len, rows), default=0))
    widths = [max(len(row[column]) for row in rows if column < len(row)) for column in columns]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def format_score(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
