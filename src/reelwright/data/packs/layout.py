"""Defines the names and tables of the pack format. docs/pack-format.md describes them."""

import re

import pyarrow as pa

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
MARKER = ".reelwright-pack"
"""This file is written first, so that an unfinished pack is recognised as one."""
LOCK = ".lock"
DATA_FILE = re.compile(r"shard-\d{6,}\.(tar|arrow)|index-[0-9a-f]{16}\.arrow")
"""Only files with exactly these names are ever removed, so that a user's own, such as a backup, stay."""
ROWS_PER_BATCH = 4096

# These are the bits of `packet_flags`.
KEYFRAME = 1
REFERENCE = 2

_PROBLEM = pa.struct([(name, pa.string()) for name in ("code", "message", "remedy")])
_MASKS = pa.struct(
    [
        ("frames", pa.list_(pa.uint32())),
        ("ends", pa.list_(pa.uint64())),
        ("height", pa.uint32()),
        ("width", pa.uint32()),
        ("objects", pa.list_(pa.uint8())),
        ("first_seen", pa.list_(pa.uint32())),
        ("palette", pa.binary()),
        ("mask_255", pa.string()),
        ("digest", pa.string()),
    ]
)

TRACK_SCHEMA = pa.schema(
    [
        ("key", pa.string()),
        ("track", pa.string()),
        ("shard", pa.string()),
        ("offset", pa.uint64()),
        ("length", pa.uint64()),
        ("arrays_offset", pa.uint64()),
        ("arrays_length", pa.uint64()),
        ("height", pa.uint32()),
        ("width", pa.uint32()),
        ("frames", pa.uint32()),
        ("fps", pa.float64()),
        ("times", pa.large_list(pa.float64())),
        ("timed", pa.bool_()),
        ("extradata", pa.binary()),
        ("packet_offset", pa.large_list(pa.uint64())),
        ("packet_length", pa.large_list(pa.uint32())),
        ("packet_frame", pa.large_list(pa.uint32())),
        ("packet_flags", pa.large_list(pa.uint8())),
        ("packet_crc32", pa.large_list(pa.uint32())),
        ("source_digest", pa.string()),
        ("source_codec", pa.string()),
        ("source_height", pa.uint32()),
        ("source_width", pa.uint32()),
        ("source_variable_rate", pa.bool_()),
        ("hashes", pa.large_binary()),
        ("scene", pa.binary()),
        ("frame_names", pa.large_list(pa.large_string())),
        ("masks", _MASKS),
        ("warnings", pa.list_(_PROBLEM)),
    ]
)
"""These columns follow from a source file alone. Each shard has a table of them beside it."""

EXAMPLE_SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("labels", pa.list_(pa.string())),
        ("group", pa.string()),
        ("split", pa.string()),
        ("source", pa.string()),
    ]
)
"""These columns come from the list or folder. Only the index has them, so relabelling packs nothing again."""

INDEX_SCHEMA = pa.schema([*EXAMPLE_SCHEMA, *TRACK_SCHEMA])


def to_valid_utf8(name: str) -> str:
    """Escape what is not valid UTF-8, which a file name may hold and Arrow may not."""
    return name.encode(errors="backslashreplace").decode()
