"""Finds where a list's title ends, and whether a header follows."""

import re

from reelwright.config.data import DataConfig
from reelwright.data.sources.lists.headings import header_roles, heading_key
from reelwright.data.sources.names import is_media_name

_CERTAIN_HEADINGS = ("id", "name", "label", "labels", "class")
_PATH_LIKE = re.compile(r"^\S*[/\\]\S*$|\w\.\w{1,4}$")


def find_header(rows: list[list[str]], settings: DataConfig, space_separated: bool) -> tuple[list[str] | None, int]:
    """Return the header, if there is one, and the index of the first row of data."""
    requested = {heading_key(pair.partition("=")[2]) for pair in (settings.columns or "").split(",")} - {""}
    first_file = _first_row_with_file(rows)
    if first_file is None:
        header = _header_without_files(rows, requested)
        if header is None or (space_separated and rows[header][-1].isdigit()):
            return None, 0
        return rows[header], header + 1
    header = _header_above(rows, first_file, requested, space_separated)
    if header is None or not _header_score(rows[header], requested):
        first_data = _first_data_row(rows, first_file)
        if header is None or first_data < first_file:
            return None, first_data
    return rows[header], header + 1


def _header_score(row: list[str], requested: set[str]) -> int:
    """Count the row's known headings. Those that --columns asks for count double."""
    return len(header_roles(row)) + 2 * len(requested & set(map(heading_key, row)))


def _first_row_with_file(rows: list[list[str]]) -> int | None:
    # A title may name a video, so the search starts at an obvious header if there is one near the top.
    top = next((n for n, row in enumerate(rows[:5]) if len(row) > 1 and all(header_roles([cell]) for cell in row)), 0)
    return next((n for n in range(top, len(rows)) if any(map(is_media_name, rows[n]))), None)


def _header_without_files(rows: list[list[str]], requested: set[str]) -> int | None:
    """Find the header of a list that names folders of frames, or ids. The first of equally good rows wins."""
    candidates = [
        n
        for n, row in enumerate(rows)
        if header_roles(row) & {"path", "youtube_id"}
        or requested & set(map(heading_key, row))
        or _is_header_of_ids(row, rows[n + 1 :])
    ]
    return max(candidates, key=lambda n: _header_score(rows[n], requested), default=None)


def _header_above(rows: list[list[str]], first_file: int, requested: set[str], space_separated: bool) -> int | None:
    """Find the most likely header above the first row that names a file. The last of equally good rows wins."""
    data = rows[first_file]
    min_cells = min(2, sum(map(bool, data)))
    candidates = [
        n
        for n, row in enumerate(rows[:first_file])
        if sum(map(bool, row)) >= min_cells or (len(row) == len(data) and _header_score(row, requested))
    ]
    if space_separated and not requested:
        candidates = [n for n in candidates if 2 * len(header_roles(rows[n])) > len(rows[n])]
    return max(reversed(candidates), key=lambda n: _header_score(rows[n], requested), default=None)


def _first_data_row(rows: list[list[str]], first_file: int) -> int:
    """Find where the data starts. Rows above the first file may name folders, or files of an unknown kind."""
    above = rows[:first_file]
    full_rows = [n for n, row in enumerate(above) if len(row) == len(rows[first_file]) > 1 and all(row)]
    if len(full_rows) > 1:  # one could be a header, and no title looks like two
        return full_rows[0]
    column = list(map(is_media_name, rows[first_file])).index(True)
    values = {(n, cell) for row in rows[first_file:] for n, cell in enumerate(row) if cell and not cell.isdigit()}

    def is_data(row: list[str]) -> bool:
        return len(row) > max(1, column) and bool(_PATH_LIKE.search(row[column]) or values & set(enumerate(row)))

    return next((n for n, row in enumerate(above) if is_data(row)), first_file)


def _is_header_of_ids(row: list[str], below: list[list[str]]) -> bool:
    """Return whether the row is a header such as `id,label`. One word such as "action" may be a label beside an id."""
    roles = header_roles(row)
    is_certain = len(roles) > 1 or (bool(roles) and any(heading_key(cell) in _CERTAIN_HEADINGS for cell in row))
    return is_certain and not any(cell and cell in other for other in below for cell in row if other != row)
