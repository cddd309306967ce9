"""Videos with masks that show their frame's number, so that a test can tell which mask it was given."""

import numpy as np
from drawn import picture
from PIL import Image

SIZE = (32, 48)
OWN_COLOURS = bytes([0, 0, 0, *(level for id_ in range(1, 256) for level in (id_, 255 - id_, 9))])


def squares(number, ids=(1,)):
    """Each object is 6 by 6 in a row of its own, and starts at the column `number`."""
    mask = np.zeros(SIZE, np.uint8)
    for row, id_ in enumerate(ids):
        mask[1 + 8 * row : 7 + 8 * row, number : number + 6] = id_
    return mask


def shown_numbers(masks):
    return {frame: int(np.flatnonzero(masks.read(frame).any(0))[0]) for frame in masks.frames}


def save(path, values, palette=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(values)
    if palette:
        image.putpalette(palette)
    image.save(path, **options)
    return path


def save_masks(folder, numbers, ids=(1,), name="{:05d}.png", palette=None):
    for number in numbers:
        save(folder / name.format(number), squares(number, ids), palette)
    return folder


def save_frames(folder, numbers, name="{:05d}.jpg"):
    for number in numbers:
        save(folder / name.format(number), picture(number, SIZE))
    return folder


def sequences(root, names, numbers=range(4), ids=(1,), frames="JPEGImages/480p", masks="Annotations/480p"):
    for name in names:
        save_frames(root / frames / name, numbers)
        save_masks(root / masks / name, numbers, ids)
    return root


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="")
    return path
