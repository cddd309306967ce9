"""Numbers the groups of rows that belong together."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

IndexArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]


def groups_from_columns(*columns: Sequence[Hashable | None]) -> IndexArray:
    """Return a group number for each row. Rows that share a value other than None in any column are one group."""
    count = len(columns[0])
    links = []
    for column in columns:
        first: dict[Hashable, int] = {}
        links += [(row, first.setdefault(value, row)) for row, value in enumerate(column) if value is not None]
    return groups_from_links(count, np.array(links, np.int64))


def groups_from_links(count: int, links: IndexArray) -> IndexArray:
    """Return a group number for each of `count` rows, given pairs of rows that belong together."""
    # Imported late, as `check` needs it only for data with splits.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends = links.reshape(-1, 2).T
    graph = coo_array((np.ones(ends.shape[1], bool), (ends[0], ends[1])), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1], np.int64)
