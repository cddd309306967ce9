"""Pairs the mask files in a folder with frames, and reads and writes them."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reelwright.config.data import Mask255
from reelwright.io.errors import Problem, ReelwrightError, VideoError, video_error
from reelwright.io.files import WriteTarget, atomic_path
from reelwright.io.progress import format_count, warn
from reelwright.media.image_masks import ImageMasks, Reading
from reelwright.media.mask_values import MaskImage
from reelwright.media.masks import Masks
from reelwright.media.palettes import colours
from reelwright.media.pictures import IMAGE_SUFFIXES

PATHS_PICTURE = "paths.jpg"
"""`predict` writes this among its masks. It is no PNG, so that programs which take every PNG there get only masks."""


def open_mask_files(files: Mapping[int, Path], mask_255: Mask255 | None = None, like: Masks | None = None) -> Masks:
    """Open masks by frame number. They follow `like` in colours, in reading 255 and, if binary, in its only id."""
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


def list_mask_files(folder: Path) -> list[Path]:
    """List the mask files. An image beside a PNG of the same name is that mask's frame, and is left out."""
    try:
        names = sorted(n for n in os.listdir(folder) if n.lower().endswith(IMAGE_SUFFIXES) and not n.startswith("."))
    except OSError as error:
        cause = f"cannot be listed ({error.strerror})"
        raise video_error(str(folder), "missing", cause, "Give the folder that holds the masks.") from error
    names = [name for name in names if not f".{name}".endswith(f".{PATHS_PICTURE}")]
    pngs = {name[:-4] for name in names if name.lower().endswith(".png")}
    return [folder / name for name in names if name.lower().endswith(".png") or os.path.splitext(name)[0] not in pngs]


def pair_masks(folder: Path, frame_names: Sequence[str] | None, length: int) -> dict[int, Path]:
    """Return each mask's path by its frame number. Frames with no names are counted from 0."""
    files, warnings = match_masks_to_frames(str(folder), list_mask_files(folder), frame_names, length)
    for problem in warnings:
        warn(str(problem))
    return files


def match_masks_to_frames(
    name: str, files: Sequence[Path], frame_names: Sequence[str] | None, length: int
) -> tuple[dict[int, Path], list[Problem]]:
    """Return each mask's path by its frame number, and warnings about what had to be assumed."""
    if not files:
        return {}, []
    if frame_names is None:
        frames, warnings = _match_by_number(name, files, length)
    else:
        frames = _match_by_name(name, files, frame_names)
        warnings = []
    found: dict[int, Path] = {}
    for frame, path in zip(frames, files, strict=True):
        if found.setdefault(frame, path) != path:
            cause = f"the masks {found[frame]} and {path.name} are for the same frame"
            raise video_error(name, "mask-names", cause, "Keep one mask a frame, with all its objects in it.")
    return dict(sorted(found.items())), warnings


def _frame_numbers(stems: Sequence[str]) -> list[int | None]:
    """Return the last number in each name that is not the same in all names: 7 in cam2_0007_v1."""
    found = [list(map(int, re.findall(r"[0-9]{1,18}", stem))) for stem in stems]
    shared = range(1, min(map(len, found)) + 1)
    position = next((back for back in shared if len({numbers[-back] for numbers in found}) > 1), 1)
    return [numbers[-position] if numbers else None for numbers in found]


def _match_by_name(name: str, files: Sequence[Path], frame_names: Sequence[str]) -> list[int]:
    frame_by_stem = {stem: frame for frame, stem in enumerate(frame_names)}
    frames = [frame_by_stem.get(path.stem) for path in files]
    if set(frames) == {None}:  # such as mask_7 for frame_0007
        numbered = {number: frame for frame, number in enumerate(_frame_numbers(frame_names)) if number is not None}
        if len(numbered) == len(frame_names):
            frames = [None if n is None else numbered.get(n) for n in _frame_numbers([path.stem for path in files])]
    if unmatched := [path for path, frame in zip(files, frames, strict=True) if frame is None]:
        raise _unmatched_error(name, unmatched, f"its frames are {frame_names[0]} to {frame_names[-1]}")
    return [frame for frame in frames if frame is not None]


def _match_by_number(name: str, files: Sequence[Path], length: int) -> tuple[list[int], list[Problem]]:
    found = _frame_numbers([path.stem for path in files])
    if None in found:
        cause = f"the mask {files[found.index(None)]} has no frame number in its name"
        raise video_error(name, "mask-names", cause, "Name each mask by its frame, from 00000.png.")
    numbers = [number for number in found if number is not None]
    first = int(min(numbers) > 0 and max(numbers) == length)
    if unmatched := [path for path, number in zip(files, numbers, strict=True) if number - first >= length]:
        raise _unmatched_error(name, unmatched, f"the video has {format_count(length, 'frame')}, counted from 0")
    warnings = []
    if min(numbers) > 0:
        earliest = files[numbers.index(min(numbers))].name
        offset = min(numbers) - first
        position = f"{format_count(offset, 'frame')} after the first" if offset else "the first frame"
        cause = f"its masks are taken to count frames from {first}, so {earliest} is for {position}"
        remedy = "If that is wrong, rename them so that the first frame's would be 00000.png."
        warnings.append(Problem(name, "mask-numbers", cause, remedy, "warning"))
    return [number - first for number in numbers], warnings


def _unmatched_error(name: str, unmatched: Sequence[Path], frames: str) -> VideoError:
    cause = f"has no frame for {format_count(len(unmatched), 'mask')}, such as {unmatched[0]}; {frames}"
    return video_error(name, "missing-frames", cause, "Restore the frames, or remove or rename those masks.")


def write_mask(target: WriteTarget, ids: NDArray[np.uint8], palette: bytes | None) -> None:
    """Write a palette PNG whose indices are the ids."""
    image = Image.fromarray(np.ascontiguousarray(ids, np.uint8))
    image.putpalette(colours(palette).tobytes())
    with atomic_path(target) as partial:
        image.save(partial, "PNG", compress_level=3)
