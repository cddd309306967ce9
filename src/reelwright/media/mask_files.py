"""Masks in a folder: pairing them with frames, reading them and writing them."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reelwright.config.settings import Mask255
from reelwright.io.errors import Problem, ReelwrightError, VideoError, fault
from reelwright.io.files import Target, atomic_path
from reelwright.io.progress import count_text, warn
from reelwright.media.image_masks import ImageMasks, Reading
from reelwright.media.mask_values import MaskImage
from reelwright.media.masks import Masks
from reelwright.media.palettes import colours
from reelwright.media.pictures import IMAGE_SUFFIXES

__all__ = ["colours", "mask_files_in", "open_mask_files", "pair_masks", "paired", "write_mask"]


def open_mask_files(files: Mapping[int, Path], mask_255: Mask255 | None = None, like: Masks | None = None) -> Masks:
    """By frame number. They follow the colours of `like` and its reading of 255, and if binary its only object."""
    if not files:
        raise ReelwrightError("There are no masks to read. Give at least one.")
    if like is not None and mask_255 is None:
        mask_255 = "object" if 255 in like.first_seen else like.mask_255
    first = files[min(files)]
    images = {frame: MaskImage.at(path) for frame, path in files.items()}
    name = str(first if len(files) == 1 else first.parent)
    masks = ImageMasks(name, images, Reading(mask_255, said=mask_255 is not None), like)
    for problem in masks.warnings:
        warn(str(problem))
    return masks


def mask_files_in(folder: Path) -> list[Path]:
    """A picture with a PNG of the same name is that mask's frame."""
    try:
        names = sorted(n for n in os.listdir(folder) if n.lower().endswith(IMAGE_SUFFIXES) and not n.startswith("."))
    except OSError as error:
        cause = f"cannot be listed ({error.strerror})"
        raise fault(str(folder), "missing", cause, "Give the folder that holds the masks.") from error
    pngs = {name[:-4] for name in names if name.lower().endswith(".png")}
    return [folder / name for name in names if name.lower().endswith(".png") or os.path.splitext(name)[0] not in pngs]


def pair_masks(folder: Path, frame_names: Sequence[str] | None, length: int) -> dict[int, Path]:
    """Each mask by its frame's number. Frames with no names are counted from 0."""
    files, notes = paired(str(folder), mask_files_in(folder), frame_names, length)
    for problem in notes:
        warn(str(problem))
    return files


def paired(
    name: str, files: Sequence[Path], frame_names: Sequence[str] | None, length: int
) -> tuple[dict[int, Path], list[Problem]]:
    """Also gives what had to be assumed."""
    if not files:
        return {}, []
    if frame_names is None:
        frames, notes = _by_count(name, files, length)
    else:
        frames, notes = _by_name(name, files, frame_names), []
    found: dict[int, Path] = {}
    for frame, path in zip(frames, files, strict=True):
        if found.setdefault(frame, path) != path:
            cause = f"the masks {found[frame]} and {path.name} are for the same frame"
            raise fault(name, "mask-names", cause, "Keep one mask a frame, with all its objects in it.")
    return dict(sorted(found.items())), notes


def _numbers(stems: Sequence[str]) -> list[int | None]:
    """Of the numbers in each name, the last that is not the same in all: 7 in cam2_0007_v1."""
    found = [list(map(int, re.findall(r"[0-9]{1,18}", stem))) for stem in stems]
    shared = range(1, min(map(len, found)) + 1)
    place = next((back for back in shared if len({numbers[-back] for numbers in found}) > 1), 1)
    return [numbers[-place] if numbers else None for numbers in found]


def _by_name(name: str, files: Sequence[Path], frame_names: Sequence[str]) -> list[int]:
    places = {stem: frame for frame, stem in enumerate(frame_names)}
    frames = [places.get(path.stem) for path in files]
    if set(frames) == {None}:  # such as mask_7 for frame_0007
        numbered = {number: frame for frame, number in enumerate(_numbers(frame_names)) if number is not None}
        if len(numbered) == len(frame_names):
            frames = [None if n is None else numbered.get(n) for n in _numbers([path.stem for path in files])]
    if strays := [path for path, frame in zip(files, frames, strict=True) if frame is None]:
        raise _no_frame(name, strays, f"its frames are {frame_names[0]} to {frame_names[-1]}")
    return [frame for frame in frames if frame is not None]


def _by_count(name: str, files: Sequence[Path], length: int) -> tuple[list[int], list[Problem]]:
    found = _numbers([path.stem for path in files])
    if None in found:
        cause = f"the mask {files[found.index(None)]} has no frame number in its name"
        raise fault(name, "mask-names", cause, "Name each mask by its frame, from 00000.png.")
    numbers = [number for number in found if number is not None]
    first = int(min(numbers) > 0 and max(numbers) == length)
    if strays := [path for path, number in zip(files, numbers, strict=True) if number - first >= length]:
        raise _no_frame(name, strays, f"the video has {count_text(length, 'frame')}, counted from 0")
    notes = []
    if min(numbers) > 0:
        earliest = files[numbers.index(min(numbers))].name
        later = min(numbers) - first
        place = f"{count_text(later, 'frame')} after the first" if later else "the first frame"
        cause = f"its masks are taken to count frames from {first}, so {earliest} is for {place}"
        remedy = "If that is wrong, rename them so that the first frame's would be 00000.png."
        notes.append(Problem(name, "mask-numbers", cause, remedy, "warning"))
    return [number - first for number in numbers], notes


def _no_frame(name: str, strays: Sequence[Path], frames: str) -> VideoError:
    cause = f"has no frame for {count_text(len(strays), 'mask')}, such as {strays[0]}; {frames}"
    return fault(name, "missing-frames", cause, "Restore the frames, or remove or rename those masks.")


def write_mask(target: Target, ids: NDArray[np.uint8], palette: bytes | None) -> None:
    """A palette PNG whose indices are the ids."""
    image = Image.fromarray(np.ascontiguousarray(ids, np.uint8))
    image.putpalette(colours(palette).tobytes())
    with atomic_path(target) as partial:
        image.save(partial, "PNG", compress_level=3)
