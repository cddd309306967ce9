"""Where a list's title ends, and whether a header follows."""

import re

from reelwright.config.settings import DataSettings
from reelwright.data.sources.lists.headings import header_roles, looks_like_a_file, plain

_SURE_HEADINGS = ("id", "name", "label", "labels", "class")


def find_header(rows: list[list[str]], settings: DataSettings, spaced: bool) -> tuple[list[str] | None, int]:
    """The header, and the number of the first row of data."""
    # A title may name a video, so the search starts at a plain header if there is one near the top.
    top = next((n for n, row in enumerate(rows[:5]) if len(row) > 1 and all(header_roles([cell]) for cell in row)), 0)
    first_file = next((n for n, row in enumerate(rows) if n >= top and any(map(looks_like_a_file, row))), None)
    wanted = {plain(pair.partition("=")[2]) for pair in (settings.columns or "").split(",") if "=" in pair} - {""}

    def fitness(number: int) -> tuple[int, int]:
        row = rows[number]
        return len(header_roles(row)) + 2 * len(wanted & set(map(plain, row))), number

    if first_file is None:  # folders of frames, or ids
        found = [
            n
            for n in range(len(rows))
            if header_roles(rows[n]) & {"path", "youtube_id"}
            or wanted & set(map(plain, rows[n]))
            or _heads_ids(rows[n], rows[n + 1 :])
        ]
        best = max(found, key=lambda n: (fitness(n)[0], -n), default=None)
        if best is None or (spaced and rows[best][-1].isdigit()):
            return None, 0
        return rows[best], best + 1
    width = sum(map(bool, rows[first_file]))
    wide = [
        n
        for n in range(first_file)
        if sum(map(bool, rows[n])) >= min(2, width) or (len(rows[n]) == len(rows[first_file]) and fitness(n)[0])
    ]
    if spaced:
        wide = [n for n in wide if 2 * len(header_roles(rows[n])) > len(rows[n]) or wanted]
    best = max(wide, key=fitness, default=None)
    if best is not None and fitness(best)[0]:
        return rows[best], best + 1
    column = next(n for n, cell in enumerate(rows[first_file]) if looks_like_a_file(cell))
    below = {pair for row in rows[first_file:] for pair in enumerate(row) if pair[1] and not pair[1].isdigit()}
    alike = [n for n in range(first_file) if len(rows[n]) == len(rows[first_file]) > 1 and all(rows[n])]
    if len(alike) > 1:  # one could be a header, and no title looks like two
        return None, alike[0]
    for number, row in enumerate(rows[:first_file]):
        # Such a row names a folder, or a file of an unknown kind.
        if len(row) > max(1, column) and (
            re.search(r"^\S*[/\\]\S*$|\w\.\w{1,4}$", row[column]) or below & set(enumerate(row))
        ):
            return None, number
    return (rows[best], best + 1) if best is not None else (None, first_file)


def _heads_ids(row: list[str], below: list[list[str]]) -> bool:
    """As `id,label` does. One word such as "action" may be a label itself, but then an id stands beside it."""
    roles = header_roles(row)
    is_sure = len(roles) > 1 or (bool(roles) and any(plain(cell) in _SURE_HEADINGS for cell in row))
    return is_sure and not any(cell and cell in other for other in below for cell in row if other != row)
