"""Defines the colours that stand for object ids."""

import numpy as np
from numpy.typing import NDArray


def _davis_colours() -> NDArray[np.uint8]:
    """Build DAVIS's palette: an id's bits go to red, green and blue in turn, from the top bit of each down."""
    ids = np.arange(256)
    table = np.zeros((256, 3), np.int64)
    for bit in range(8):
        table[:, bit % 3] |= (ids >> bit & 1) << (7 - bit // 3)
    return table.astype(np.uint8)


_DAVIS = _davis_colours()


def davis_ids() -> dict[int, int]:
    """Return DAVIS's ids by colour, as 0xRRGGBB. Its own files have 191 where the rule gives 192."""
    variants = (np.where(_DAVIS == 192, 191, _DAVIS), _DAVIS)
    return {code: id_ for table in variants for id_, code in enumerate(colour_codes(table).tolist())}


def colour_codes(rgb: NDArray[np.uint8]) -> NDArray[np.int32]:
    red, green, blue = (rgb[..., channel].astype(np.int32) for channel in range(3))
    return red << 16 | green << 8 | blue


def colours(palette: bytes | None) -> NDArray[np.uint8]:
    """Return a (256, 3) table. An object that is absent or black in the palette gets DAVIS's colour, and 255 white."""
    table = _DAVIS.copy()
    table[255] = 255
    given = np.frombuffer(palette or b"", np.uint8)[:768]
    given = given[: len(given) // 3 * 3].reshape(-1, 3)
    visible = np.flatnonzero(given.any(1))
    table[visible] = given[visible]
    return table
