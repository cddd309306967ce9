"""Walks the tree of an LMDB file, read-only, and checks every offset."""

# The lmdb library (3.0) is not used. It ended the process on 330 of 1,500 damaged files; its `verify` catches those,
# but refuses a truncated file whole, where this still reads the intact records. It also gives no file offsets, and
# reads every video just to list the labels: all 500 MB of a database of 250 videos, against 2 MB here.

import struct
from collections.abc import Iterator

from reelwright.data.sources.records.protos import Buffer, ByteRange, MalformedError
from reelwright.io.limits import MAX_RECORD_BYTES

_MAGIC = 0xBEEFC0DE
_DATA_VERSION = 1
_PAGE = struct.Struct("<Q2xHH2x")  # its number, its flags, and where its table of nodes ends
_META = struct.Struct("<II16xI44x32xQQ8xQ")  # magic, version, page size; entries, root page; transaction
_NODE = struct.Struct("<IHH")  # the value's size or the child's page, flags, the key's size
_BRANCH = 1
_LEAF = 2
_OVERFLOW = 1


def starts_like_lmdb(head: bytes) -> bool:
    return _MAGIC.to_bytes(4, "little") in head[:32]


def read_entries(data: Buffer) -> Iterator[tuple[bytes, ByteRange | MalformedError]]:
    """Yields each key of the unnamed database, and where its value lies or why it cannot be read."""
    try:
        page_size, stated, root = _newest_meta(data)
        stack = [root] if stated else []
        seen = set()
        count = 0
        while stack:
            if (page := stack.pop()) in seen:
                raise MalformedError(f"page {page} is reached twice")
            seen.add(page)
            is_leaf, nodes = _nodes(data, page, page_size)
            if is_leaf:
                count += len(nodes)
                yield from (_entry(data, node, page_size) for node in nodes)
            else:
                stack += [int.from_bytes(data[node : node + 6], "little") for node in reversed(nodes)]
        if count != stated:
            raise MalformedError(f"it states {stated:,} records and holds {count:,}")
    except struct.error as error:
        raise MalformedError("it is truncated") from error


def _newest_meta(data: Buffer) -> tuple[int, int, int]:
    magic, version, page_size, *first = _META.unpack_from(data, _PAGE.size)
    if magic != _MAGIC or version != _DATA_VERSION:
        raise MalformedError("it does not start as a database of LMDB 0.9 for 64 bits does")
    if not 512 <= page_size <= 2**16:
        raise MalformedError(f"its page size is {page_size}")
    magic, _, _, *second = _META.unpack_from(data, page_size + _PAGE.size)
    if magic != _MAGIC:
        raise MalformedError("its second header is lost")
    stated, root, _ = max(first, second, key=lambda meta: meta[2])
    return page_size, stated, root


def _nodes(data: Buffer, page: int, page_size: int) -> tuple[bool, list[int]]:
    if (start := page * page_size) + page_size > len(data):
        raise MalformedError(f"it is truncated: page {page} lies past its end")
    number, flags, table_end = _PAGE.unpack_from(data, start)
    if number != page or flags & 7 not in (_BRANCH, _LEAF) or not _PAGE.size <= table_end <= page_size:
        raise MalformedError(f"page {page} is overwritten")
    offsets = struct.unpack_from(f"<{(table_end - _PAGE.size) // 2}H", data, start + _PAGE.size)
    if not all(table_end <= offset <= page_size - _NODE.size for offset in offsets):
        raise MalformedError(f"page {page} is overwritten")
    return bool(flags & _LEAF), [start + offset for offset in offsets]


def _entry(data: Buffer, node: int, page_size: int) -> tuple[bytes, ByteRange | MalformedError]:
    length, flags, key_size = _NODE.unpack_from(data, node)
    start = node + _NODE.size + key_size
    key = data[node + _NODE.size : start][:512]
    limit = (node // page_size + 1) * page_size
    if flags == _OVERFLOW:
        start = struct.unpack_from("<Q", data, start)[0] * page_size + _PAGE.size
        limit = len(data)
    elif flags:
        return key, MalformedError("it is a named database or has several values")
    if length > MAX_RECORD_BYTES or start + length > limit:
        return key, MalformedError(
            f"it is truncated: it claims {length:,} bytes, and {max(0, limit - start):,} are left"
        )
    return key, (start, start + length)
