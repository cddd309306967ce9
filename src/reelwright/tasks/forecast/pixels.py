"""Turns frames of any kind into RGB pixels."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reelwright.media.conversion import Pixels

MAX_CHANNELS = 4


Values = NDArray[Any]
"""Frames (T, H, W, C), with the data's range at 0 to 1."""


def as_pixels(values: Values, pictures: bool) -> Pixels:
    """Return the frames as RGB. The first channels of measurements are tiled in rows of two."""
    if not pictures:
        return apply_colormap(values, "viridis")
    return np.broadcast_to((values.clip(0, 1) * 255).round().astype(np.uint8), (*values.shape[:3], 3)).copy()


def apply_colormap(values: Values, colours: str) -> Pixels:
    import matplotlib  # late, as only measurements and errors need it

    channels = np.moveaxis(values[..., :MAX_CHANNELS], -1, 0).clip(0, 1)
    tiles = matplotlib.colormaps[colours](channels, bytes=True)[..., :3]
    if len(tiles) == 1:
        return np.ascontiguousarray(tiles[0])
    return tile_clips([np.pad(tile, ((0, 0), (0, 1), (0, 1), (0, 0)), constant_values=255) for tile in tiles], 2, 255)


def encode_gif(images: Sequence[Image.Image], milliseconds: int | list[int]) -> bytes:
    buffer = io.BytesIO()
    images[0].save(buffer, "GIF", save_all=True, append_images=images[1:], duration=milliseconds, loop=0)
    return buffer.getvalue()


def tile_clips(clips: list[Pixels], across: int, blank: int) -> Pixels:
    """Tile clips of one shape into one clip. The shade `blank` fills the last row."""
    cells = clips + [np.full_like(clips[0], blank)] * (-len(clips) % across)
    return np.concatenate([np.concatenate(cells[at : at + across], 2) for at in range(0, len(cells), across)], 1)
