"""Brings the tables and settings of an older pack into today's form, in memory."""

import copy
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from reelwright.config.data import PackSettings
from reelwright.io.errors import Problem, ReelwrightError

_MASK_COLUMNS = ("frame_names", "masks")
_FIXED_BY_REPACKING = ("hdr", "interlaced")
"""Only an older pack has these warnings."""


def add_mask_columns(table: pa.Table, schema: pa.Schema, pack: str) -> pa.Table:
    """Add the mask columns to a table of version 1 that lacks them, and return any other table as it is."""
    if table.column_names != [name for name in schema.names if name not in _MASK_COLUMNS]:
        return table
    # Arrays beside pictures were masks, and null columns would pass those videos off as unannotated.
    if pc.max(table["arrays_length"].filter(pc.equal(table["track"], "video"))).as_py():
        raise ReelwrightError(
            f"{pack}: holds masks in an early form, with no list of their objects. "
            "Pack the original records into a new folder."
        )
    for field in map(schema.field, _MASK_COLUMNS):
        table = table.add_column(schema.get_field_index(field.name), field, pa.nulls(len(table), field.type))
    return table


def legacy_settings(settings: PackSettings, deinterlace: bool) -> PackSettings:
    """Return the settings as they went into the keys of an older pack, where `deinterlace` was true or false."""
    earlier = copy.copy(settings)
    object.__setattr__(earlier, "deinterlace", deinterlace)
    return earlier


def stored_warning(source: str, stored: Mapping[str, str]) -> Problem:
    remedy = "Pack the original video again." if stored["code"] in _FIXED_BY_REPACKING else stored["remedy"]
    return Problem(source, stored["code"], stored["message"], remedy, "warning")
