"""Walks the tree of an LMDB file, read-only.

LMDB's own library trusts every offset in the file, so a damaged one ends the process. Here each is checked.
"""

import struct
from collections.abc import Iterator

from reelwright.data.sources.records.wire import Buffer, Extent, Malformed
from reelwright.io.limits import MAX_RECORD_BYTES

_MAGIC, _DATA_VERSION = 0xBEEFC0DE, 1
_PAGE = struct.Struct("<Q2xHH2x")  # its number, its flags, and where its table of nodes ends
_META = struct.Struct("<II16xI44x32xQQ8xQ")  # magic, version, page size; entries, root page; transaction
_NODE = struct.Struct("<IHH")  # the value's size or the child's page, flags, the key's size
_BRANCH, _LEAF = 1, 2
_ON_PAGES_OF_ITS_OWN = 1


def starts_like_lmdb(head: bytes) -> bool:
    return _MAGIC.to_bytes(4, "little") in head[:32]


def entries(data: Buffer) -> Iterator[tuple[bytes, Extent | Malformed]]:
    """Each key of the unnamed database, and where its value lies or why it cannot be had."""
    try:
        page_size, stated, root = _newest_meta(data)
        waiting, seen, count = [root] if stated else [], set(), 0
        while waiting:
            if (page := waiting.pop()) in seen:
                raise Malformed(f"page {page} is reached twice")
            seen.add(page)
            is_leaf, nodes = _nodes(data, page, page_size)
            if is_leaf:
                count += len(nodes)
                yield from (_entry(data, node, page_size) for node in nodes)
            else:
                waiting += [int.from_bytes(data[node : node + 6], "little") for node in reversed(nodes)]
        if count != stated:
            raise Malformed(f"it states {stated:,} records and holds {count:,}")
    except struct.error as error:
        raise Malformed("it is truncated") from error


def _newest_meta(data: Buffer) -> tuple[int, int, int]:
    magic, version, page_size, *first = _META.unpack_from(data, _PAGE.size)
    if magic != _MAGIC or version != _DATA_VERSION:
        raise Malformed("it does not start as a database of LMDB 0.9 for 64 bits does")
    if not 512 <= page_size <= 2**16:
        raise Malformed(f"its page size is {page_size}")
    magic, _, _, *second = _META.unpack_from(data, page_size + _PAGE.size)
    if magic != _MAGIC:
        raise Malformed("its second header is lost")
    stated, root, _ = max(first, second, key=lambda meta: meta[2])
    return page_size, stated, root


def _nodes(data: Buffer, page: int, page_size: int) -> tuple[bool, list[int]]:
    if (start := page * page_size) + page_size > len(data):
        raise Malformed(f"it is truncated: page {page} lies past its end")
    number, flags, table_end = _PAGE.unpack_from(data, start)
    if number != page or flags & 7 not in (_BRANCH, _LEAF) or not _PAGE.size <= table_end <= page_size:
        raise Malformed(f"page {page} is overwritten")
    places = struct.unpack_from(f"<{(table_end - _PAGE.size) // 2}H", data, start + _PAGE.size)
    if not all(table_end <= place <= page_size - _NODE.size for place in places):
        raise Malformed(f"page {page} is overwritten")
    return bool(flags & _LEAF), [start + place for place in places]


def _entry(data: Buffer, node: int, page_size: int) -> tuple[bytes, Extent | Malformed]:
    length, flags, key_size = _NODE.unpack_from(data, node)
    start = node + _NODE.size + key_size
    key, room_end = data[node + _NODE.size : start][:512], (node // page_size + 1) * page_size
    if flags == _ON_PAGES_OF_ITS_OWN:
        start, room_end = struct.unpack_from("<Q", data, start)[0] * page_size + _PAGE.size, len(data)
    elif flags:
        return key, Malformed("it is a named database or has several values")
    if length > MAX_RECORD_BYTES or start + length > room_end:
        return key, Malformed(f"it is truncated: it claims {length:,} bytes, and {max(0, room_end - start):,} are left")
    return key, (start, start + length)
