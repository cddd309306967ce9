"""The rows of a text list, whatever its separator."""

import csv
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from reelwright.data.sources.lists.headings import header_roles, looks_like_a_file
from reelwright.data.sources.names import VIDEO_SUFFIXES, trimmed
from reelwright.data.sources.paths import resolve
from reelwright.io.errors import ReelwrightError

Rows = Iterator[tuple[int, list[str]]]
"""Each with its line number."""

SPACE = " "
_ONE_QUOTED_CELL = re.compile(r'(?:"((?:[^"]|"")*)")?\s*')
_SEPARATOR_AT_A_FILE = re.compile(rf"\.(?:{'|'.join(s[1:] for s in VIDEO_SUFFIXES)})[,;\t]", re.IGNORECASE)
_LINES_TO_JUDGE = 200
_UP_TO_A_SUFFIX = re.compile(rf"(.+?\.(?:{'|'.join(s[1:] for s in VIDEO_SUFFIXES)}))(?:\s+|$)", re.IGNORECASE)


def text_rows(path: Path, file: Iterable[str], root: str, columns: str | None) -> tuple[Rows, str]:
    """The rows, and the separator that they were found to have."""
    lines = iter(file)
    head = list(itertools.islice(lines, _LINES_TO_JUDGE))
    # A spreadsheet that took each line for one cell saves it in quotes.
    if all(_ONE_QUOTED_CELL.fullmatch(line) for line in head) and any(
        _SEPARATOR_AT_A_FILE.search(line) for line in head
    ):
        head, lines = list(map(_unquoted, head)), map(_unquoted, lines)
    separator: str | None
    if head and (declared := re.fullmatch(r'"?sep=(.)"?[,;\s]*', head[0], re.IGNORECASE)):  # Excel's own hint
        head[0], separator = "\n", declared[1]
    else:
        separator = _separator(head)
    leading = _cells_before_the_path(head, root, columns) if separator in (SPACE, None) else None
    separator = separator or ("," if leading is None else SPACE)
    whole = itertools.chain(head, lines)
    return _spaced(whole, leading or 0) if separator == SPACE else _separated(path, whole, separator), separator


def _unquoted(line: str) -> str:
    return found[1].replace('""', '"') + "\n" if (found := _ONE_QUOTED_CELL.fullmatch(line)) and found[1] else line


def _cells_before_the_path(head: list[str], root: str, columns: str | None) -> int | None:
    """In a list separated by spaces, by the option, the header or the disk. None if nothing tells."""
    rows = [words for line in head[:20] if (words := line.split())]
    if columns and "path" in (names := columns.split(",")):
        return names.index("path")
    for words, line in zip(rows, filter(str.strip, head), strict=False):
        roles = [role for word in words for role in header_roles([word])]
        if "path" in roles and len(roles) == len(words) > 1:
            return roles.index("path") + line.startswith(SPACE)  # pandas leaves the heading of its index empty
    if any(os.path.exists(resolve(root, line.strip())) for line in head[:20] if line.strip()):
        return None  # each line is one path
    for first in (1, 2, 0) if all(looks_like_a_file(words[-1]) for words in rows) else (0, 1, 2):
        candidates = (
            " ".join(words[first:last])
            for words in rows
            for last in range(first + 1, min(len(words), 12) + 1)
            if len(words) > 1
        )
        if any(os.path.exists(resolve(root, path)) for path in candidates):
            return first
    return None


def _separator(head: list[str]) -> str | None:
    def fitness(separator: str) -> tuple[int, int, int]:
        try:
            parsed = _spaced(head) if separator == SPACE else enumerate(csv.reader(head, delimiter=separator))
            rows = [[trimmed(cell).strip("\"'") for cell in cells] for _, cells in parsed if len(cells) > 1]
        except csv.Error:
            return -1, 0, 0
        # A title may have spaces and a word such as "video" in it, and is no header for that.
        headers = [row for row in rows[:30] if separator != SPACE or all(header_roles([cell]) for cell in row)]
        named = max((len(header_roles(row)) for row in headers), default=0)
        widths = Counter(map(len, rows))
        steady = max(widths.values(), default=0) if separator != SPACE else 0
        return (
            named if named > 1 else 0,
            sum(any(map(looks_like_a_file, row)) for row in rows),
            2 * steady // max(1, len(head)),
        )

    best = max((",", ";", "\t", "|", SPACE), key=fitness)
    if any(fitness(best)):
        return best
    return SPACE if any(re.search(r"\S\s+-?\d+\s*$", line) for line in head) else None


def _separated(path: Path, lines: Iterable[str], separator: str) -> Rows:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if (
                reader.line_num > line
                and sum(
                    looks_like_a_file(part)
                    for cell in cells
                    for part in re.split(rf"[\r\n{re.escape(separator)}]", cell)
                )
                > 1
            ):
                raise csv.Error("a quote is never closed")
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ReelwrightError(f"{path}, line {line}: {error}. Check the quotes on that line.") from error


def _spaced(lines: Iterable[str], leading: int = 0) -> Rows:
    """A path may hold spaces too. It ends with its extension, or else before the numbers at the line's end."""
    for number, line in enumerate(lines, 1):
        *before, text = trimmed(line).split(None, 0 if '"' in line else leading) or [""]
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
