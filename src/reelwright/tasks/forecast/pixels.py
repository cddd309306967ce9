"""Captions and tiles clips of RGB pixels, and encodes them as a GIF."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reelwright.media.conversion import Pixels
from reelwright.media.drawing.sheets import Canvas

MAX_CHANNELS = 4
_CAPTION_HEIGHT = 18


Values = NDArray[Any]
"""Frames (T, H, W, C), in the data's units, with NaN in the gaps."""


def encode_gif(images: Sequence[Image.Image], milliseconds: int | list[int], colour_bars: bool) -> bytes:
    if colour_bars:  # the default palette would spend few colours on their rare ends
        images = [image.quantize(method=Image.Quantize.MAXCOVERAGE) for image in images]
    buffer = io.BytesIO()
    images[0].save(buffer, "GIF", save_all=True, append_images=images[1:], duration=milliseconds, loop=0)
    return buffer.getvalue()


def tile_clips(clips: list[Pixels], across: int, blank: int) -> Pixels:
    """Tile clips of one shape into one clip. The shade `blank` fills the last row."""
    cells = clips + [np.full_like(clips[0], blank)] * (-len(clips) % across)
    return np.concatenate([np.concatenate(cells[at : at + across], 2) for at in range(0, len(cells), across)], 1)


def with_caption(clip: Pixels, text: str) -> Pixels:
    canvas = Canvas(clip.shape[2], _CAPTION_HEIGHT)
    canvas.text(2, 1, text, clip.shape[2])
    return np.concatenate([np.asarray(canvas.image)[None].repeat(len(clip), 0), clip], 1)
