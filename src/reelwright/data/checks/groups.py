"""Numbers the groups of rows that belong together."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from reelwright.data.sources.categorical import Categorical

IndexArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]


def groups_from_columns(*columns: Sequence[Hashable | None] | IndexArray) -> IndexArray:
    """Return a group number for each row. Rows that share a value other than None in any column are one group."""
    links = []
    for column in map(Categorical.of, columns):
        rows = np.flatnonzero(column.repeated())
        links.append(np.stack([rows, column.firsts[column.codes[rows]]], axis=1))
    return groups_from_links(len(columns[0]), np.concatenate(links))


def groups_from_links(count: int, links: IndexArray) -> IndexArray:
    """Return a group number for each of `count` rows, given pairs of rows that belong together."""
    if not len(links):
        return np.arange(count)
    # Imported late, as it is slow to load.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ends = links.reshape(-1, 2).T
    graph = coo_array((np.ones(ends.shape[1], bool), (ends[0], ends[1])), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1], np.int64)
