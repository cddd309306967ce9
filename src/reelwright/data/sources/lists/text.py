"""Splits a text list into rows, whatever its separator."""

import csv
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from reelwright.data.sources.lists.headings import header_roles
from reelwright.data.sources.names import VIDEO_SUFFIXES, is_media_name, strip_invisible
from reelwright.data.sources.paths import resolve
from reelwright.io.errors import ReelwrightError

Rows = Iterator[tuple[int, list[str]]]
"""Each row comes with its line number."""

SPACE = " "
_ONE_QUOTED_CELL = re.compile(r'(?:"((?:[^"]|"")*)")?\s*')
_SEPARATOR_AT_A_FILE = re.compile(rf"\.(?:{'|'.join(s[1:] for s in VIDEO_SUFFIXES)})[,;\t]", re.IGNORECASE)
_SAMPLE_LINES = 200
_UP_TO_A_SUFFIX = re.compile(rf"(.+?\.(?:{'|'.join(s[1:] for s in VIDEO_SUFFIXES)}))(?:\s+|$)", re.IGNORECASE)


def iter_lines(text: str) -> Iterator[str]:
    """Yield the lines with their ends. A StringIO would hold four bytes a character."""
    return (found[0] for found in re.finditer(r".*\n|.+", text))


def text_rows(path: Path, text: str, root: str, columns: str | None) -> tuple[Rows, str]:
    """Return the rows, and the separator that they were found to have."""
    lines = iter_lines(text)
    head = list(itertools.islice(lines, _SAMPLE_LINES))
    # A spreadsheet that took each line for one cell saves it in quotes.
    if all(_ONE_QUOTED_CELL.fullmatch(line) for line in head) and any(
        _SEPARATOR_AT_A_FILE.search(line) for line in head
    ):
        head = list(map(_unquote, head))
        lines = map(_unquote, lines)
    separator: str | None
    if head and (declared := re.fullmatch(r'"?sep=(.)"?[,;\s]*', head[0], re.IGNORECASE)):  # Excel's own hint
        separator = declared[1]
        head[0] = "\n"
    else:
        separator = _sniff_separator(head)
    leading = _path_position(head, root, columns) if separator in (SPACE, None) else None
    separator = separator or ("," if leading is None else SPACE)
    all_lines = itertools.chain(head, lines)
    if separator == SPACE:
        return _space_separated_rows(all_lines, leading or 0), separator
    return _csv_rows(path, all_lines, separator), separator


def _unquote(line: str) -> str:
    found = _ONE_QUOTED_CELL.fullmatch(line)
    return found[1].replace('""', '"') + "\n" if found and found[1] else line


def _path_position(head: list[str], root: str, columns: str | None) -> int | None:
    """Count the cells before the path in a space-separated list, by --columns, the header or the files on disk."""
    names = (columns or "").split(",")
    if "path" in names:
        return names.index("path")
    lines = list(filter(str.strip, head[:20]))
    for line in lines:
        roles = [role for word in line.split() for role in header_roles([word])]
        if "path" in roles and len(roles) == len(line.split()) > 1:
            return roles.index("path") + line.startswith(SPACE)  # pandas leaves the heading of its index empty
    if any(os.path.exists(resolve(root, line.strip())) for line in lines):
        return None  # each line is one path
    return _path_position_on_disk([line.split() for line in lines], root)


def _path_position_on_disk(rows: list[list[str]], root: str) -> int | None:
    """Find the position at which a run of words names something that exists."""
    for first in (1, 2, 0) if all(is_media_name(words[-1]) for words in rows) else (0, 1, 2):
        candidates = (
            " ".join(words[first:last])
            for words in rows
            for last in range(first + 1, min(len(words), 12) + 1)
            if len(words) > 1
        )
        if any(os.path.exists(resolve(root, path)) for path in candidates):
            return first
    return None


def _sniff_separator(head: list[str]) -> str | None:
    def score(separator: str) -> tuple[int, int, int]:
        try:
            parsed = (
                _space_separated_rows(head) if separator == SPACE else enumerate(csv.reader(head, delimiter=separator))
            )
            rows = [[strip_invisible(cell).strip("\"'") for cell in cells] for _, cells in parsed if len(cells) > 1]
        except csv.Error:
            return -1, 0, 0
        # A title may have spaces and a word such as "video" in it, and is no header for that.
        headers = [row for row in rows[:30] if separator != SPACE or all(header_roles([cell]) for cell in row)]
        named = max((len(header_roles(row)) for row in headers), default=0)
        widths = Counter(map(len, rows))
        consistent_rows = max(widths.values(), default=0) if separator != SPACE else 0
        return (
            named if named > 1 else 0,
            sum(any(map(is_media_name, row)) for row in rows),
            2 * consistent_rows // max(1, len(head)),
        )

    best = max((",", ";", "\t", "|", SPACE), key=score)
    if any(score(best)):
        return best
    return SPACE if any(re.search(r"\S\s+-?\d+\s*$", line) for line in head) else None


def _csv_rows(path: Path, lines: Iterable[str], separator: str) -> Rows:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if reader.line_num > line:
                parts = re.split(rf"[\r\n{re.escape(separator)}]", "\n".join(cells))
                if sum(map(is_media_name, parts)) > 1:
                    raise csv.Error("a quote is never closed")
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ReelwrightError(f"{path}, line {line}: {error}. Check the quotes on that line.") from error


def _space_separated_rows(lines: Iterable[str], leading: int = 0) -> Rows:
    """Split lines at spaces. A path may hold spaces, and ends at its extension or before the line's last numbers."""
    for number, line in enumerate(lines, 1):
        *before, text = strip_invisible(line).split(None, 0 if '"' in line else leading) or [""]
        if leading and line.startswith(SPACE) and header_roles(line.split()):
            yield number, ["", *line.split()]
            continue
        if '"' in text:
            cells = [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|(\S+)', text)]
        elif found := _UP_TO_A_SUFFIX.match(text):
            cells = [found[1], *text[found.end() :].split()]
        else:
            cells = text.split()
            words = len(cells) - sum(1 for _ in itertools.takewhile(str.isdecimal, reversed(cells[1:])))
            if words < len(cells):
                cells = [text.rsplit(None, len(cells) - words)[0], *cells[words:]]
        yield number, before + cells
