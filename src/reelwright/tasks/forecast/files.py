"""Writes forecasts as video, GIF, PNGs, .npy, NetCDF or Zarr."""

import functools
import math
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from reelwright.data.sources.arrays.gaps import Missing, with_fill
from reelwright.data.sources.names import is_zarr_name
from reelwright.io.errors import UsageError, video_error
from reelwright.io.files import PathLike
from reelwright.io.outputs import OutputFile, OutputFolder, Outputs
from reelwright.io.progress import info
from reelwright.media.conversion import Pixels
from reelwright.media.writing import gif_frame_milliseconds, write_mp4
from reelwright.tasks.forecast.colours import Colouring
from reelwright.tasks.forecast.gridded import write_netcdf, write_zarr
from reelwright.tasks.forecast.pixels import encode_gif, tile_clips, with_caption
from reelwright.tasks.inputs import deduplicate_names, sanitise_name

_FORMATS = ("mp4", "gif", "png", "npy", "nc", "zarr")
_PICTURE_FORMATS = {"mp4", "gif", "png"}
_STACKS = ("members", "quantiles")
_STACK_FORMATS = ("npy", "mp4", "gif")
_DEFAULT_FPS = 5.0
_MAX_GRID_CELLS = 16
_BAR_HEIGHT = 256
_MIN_SIDE_WITH_TEXT = 192

Stack = NDArray[Any] | None
"""The members or the quantiles, where a file holds them in place of the forecast."""


@dataclass(frozen=True)
class StoredAs:
    """How an input that was read as floats stores its values and its gaps."""

    dtype: np.dtype[Any]
    missing: Missing
    masked: bool


@dataclass(frozen=True)
class ForecastFrames:
    """The forecast frames of one input, with what is needed to write them."""

    frames: NDArray[Any]
    """(N, T, H, W, C), with NaN in the gaps."""
    axes: str | None
    """The input's axes, if it is an array."""
    fps: float | None
    colouring: Colouring
    members: NDArray[Any] | None = None
    """(members, N, T, H, W, C)."""
    quantiles: NDArray[Any] | None = None
    """(shares, N, T, H, W, C)."""
    shares: Sequence[float] = ()
    stored_as: StoredAs | None = None
    dataset: Any = None
    """The forecast as a Dataset of xarray, if the input came through it."""
    dataset_format: str | None = None

    @property
    def is_series(self) -> bool:
        return self.frames.shape[2:4] == (1, 1)

    def as_input(self, may_mask: bool = True) -> NDArray[Any]:
        """Return the frames with the input's axes, dtype and way of marking gaps."""
        axes = (self.axes or "THWC").replace("F", "C")
        kept = self.frames[tuple(slice(None) if axis in axes else 0 for axis in "NTHWC")]
        order = [axis for axis in "NTHWC" if axis in axes]
        values = np.ascontiguousarray(kept.transpose([order.index(axis) for axis in axes]))
        if (stored := self.stored_as) is None:
            return values
        return with_fill(values, stored.dtype, stored.missing, stored.masked and may_mask)

    def stacks(self) -> dict[str, NDArray[Any]]:
        """Return the members and the quantiles by name, as far as there are any."""
        return {name: stack for name in _STACKS if (stack := getattr(self, name)) is not None}

    def stack_as_input(self, stack: NDArray[Any], may_mask: bool = True) -> NDArray[Any]:
        layers = [replace(self, frames=frames).as_input(may_mask) for frames in stack]
        return (np.ma.stack if np.ma.isMaskedArray(layers[0]) else np.stack)(layers)

    def pixels(self, frames: NDArray[Any]) -> Pixels:
        if self.colouring.colormap is None and frames.dtype == np.uint8:
            return frames if frames.shape[3] == 3 else frames.repeat(3, 3)
        return self.colouring.pixels(frames)

    def grid(self, forecasts: NDArray[Any], captions: Sequence[str] = ()) -> Pixels:
        """Return forecasts (N, T, H, W, C) as a grid with a line between them, and a field's colour bars."""
        cells = list(map(self.pixels, forecasts[:_MAX_GRID_CELLS]))
        is_field = self.colouring.colormap is not None
        if is_field or captions:  # large enough for text beside them
            zoom = math.ceil(_MIN_SIDE_WITH_TEXT / (max(cells[0].shape[1:3]) * math.sqrt(len(cells))))
            cells = [cell.repeat(zoom, 1).repeat(zoom, 2) for cell in cells]
        if captions:
            cells = list(map(with_caption, cells, captions))
        if cells[1:]:
            cells = [
                np.pad(cell, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=255 if is_field else 128)
                for cell in cells
            ]
        return self.colouring.with_bars(tile_clips(cells, math.ceil(math.sqrt(len(cells))), 255 if is_field else 0))


@dataclass(frozen=True)
class Destination:
    stems: dict[str, Path]
    """Where each input's files go, without their suffix."""
    formats: Sequence[str] | None
    outputs: Outputs

    @classmethod
    def of(cls, out: PathLike | None, formats: str | None, names: Sequence[str], outputs: Outputs) -> Self | None:
        wanted = [name.strip().lower().lstrip(".") for name in formats.split(",")] if formats else None
        if wanted and (out is None or not set(wanted) <= set(_FORMATS)):
            raise UsageError(f"--format is {formats!r}. Give --out DIR, and one or more of {', '.join(_FORMATS)}.")
        if out is None:
            return None
        target = Path(out).expanduser()
        suffix = target.suffix.lower().lstrip(".")
        if suffix in (*_FORMATS, "csv") and (suffix == "zarr" or not target.is_dir()):
            if suffix in ("png", "csv") or len(names) > 1 or wanted not in (None, [suffix]):
                raise UsageError(
                    f"--out is {target}. One forecast goes to a .mp4, .gif, .npy, .nc or .zarr, and others to a folder."
                )
            if suffix != "zarr":
                outputs.file(target)  # to be refused before the work
            return cls({name: target.with_suffix("") for name in names}, [target.suffix[1:]], outputs)
        distinct = dict.fromkeys(names)
        stems = deduplicate_names(map(_stem, distinct))
        return cls({name: target / stem for name, stem in zip(distinct, stems, strict=True)}, wanted, outputs)

    def write(self, name: str, future: ForecastFrames) -> tuple[Path, ...]:
        stem = self.stems[name]
        values = [future.dataset_format or "npy"] if future.axes or future.is_series else []
        formats = self.formats or (values if future.is_series else [*values, "mp4"])
        targets = {kind.lower(): stem if kind == "png" else stem.with_name(f"{stem.name}.{kind}") for kind in formats}
        if future.is_series and _PICTURE_FORMATS & set(targets):
            raise video_error(name, "wrong-kind", "is a series, which has no pictures", f"Give --format {values[0]}.")
        if future.dataset is None and {"nc", "zarr"} & set(targets):
            raise video_error(name, "wrong-kind", "has no coordinates for NetCDF or Zarr", "Give --format npy.")
        if future.stacks() and set(targets) == {"png"}:
            raise UsageError(
                "PNGs hold neither members nor quantiles. Add npy, mp4 or gif to --format, or give --members 0."
            )
        if len(future.frames) > _MAX_GRID_CELLS and {"mp4", "gif"} & set(targets):
            info(f"{name}: its video shows the first {_MAX_GRID_CELLS} of {len(future.frames):,} forecasts.")
        writers = {
            path: functools.partial(_WRITERS[kind], future, None) for kind, path in targets.items() if kind in _WRITERS
        }
        beside = {
            stem.with_name(f"{stem.name}.{name}.{kind}"): functools.partial(_WRITERS[kind], future, stack)
            for name, stack in future.stacks().items()
            for kind in targets
            if kind in _STACK_FORMATS
        }
        if "png" in targets and future.colouring.colormap:
            beside[stem.with_name(f"{stem.name}.colours.png")] = functools.partial(_write_bars, future)
        with ExitStack() as locks:  # all the places are free before any is written
            files = {path: locks.enter_context(self.outputs.file(path).locked()) for path in writers | beside}
            if "zarr" in targets:
                write_zarr(self.outputs, targets["zarr"], future.dataset)
            if "png" in targets:
                folder = self.outputs.folder(stem, stem.parent, _png_names(future), "**/*.png")
                _write_pngs(locks.enter_context(folder.locked()), future)
            # What an earlier forecast had beside it would pass for part of this one.
            earlier = (stem.with_name(f"{stem.name}.{one}.{kind}") for one in _STACKS for kind in _STACK_FORMATS)
            self.outputs.remove_earlier((path for path in earlier if path not in beside), stem.parent)
            for path, write in (writers | beside).items():
                write(files[path])
        return *targets.values(), *beside


def _stem(name: str) -> str:
    path, mark, part = name.rpartition("#") if not os.path.exists(name) else ("", "", name)
    file = Path(os.path.abspath(path if mark else part))
    stem = (file.name if file.is_dir() and not is_zarr_name(file.name) else file.stem) + (f"-{part}" if mark else "")
    return sanitise_name(stem).strip("-. ")[:200] or "forecast"


def _write_npy(future: ForecastFrames, stack: Stack, target: OutputFile) -> None:
    with target.writing() as partial, partial.open("wb") as file:
        np.save(file, future.as_input(False) if stack is None else future.stack_as_input(stack, False))


def _write_netcdf(future: ForecastFrames, stack: Stack, target: OutputFile) -> None:
    write_netcdf(target, future.dataset)


def _video(future: ForecastFrames, stack: Stack) -> Pixels:
    """Return the forecasts of a batch side by side, or the members or quantiles of its first."""
    if stack is None:
        return future.grid(future.frames)
    captions = [f"{100 * share:g}%" for share in future.shares] if stack is future.quantiles else []
    return future.grid(stack[:, 0], captions)


def _write_video(future: ForecastFrames, stack: Stack, target: OutputFile) -> None:
    write_mp4(target, _video(future, stack), future.fps or _DEFAULT_FPS)


def _write_gif(future: ForecastFrames, stack: Stack, target: OutputFile) -> None:
    images = list(map(Image.fromarray, _video(future, stack)))
    pause = gif_frame_milliseconds(future.fps or _DEFAULT_FPS)
    with target.writing() as partial:
        partial.write_bytes(encode_gif(images, pause, bool(future.colouring.colormap)))


_WRITERS = {"npy": _write_npy, "mp4": _write_video, "gif": _write_gif, "nc": _write_netcdf}


def _write_bars(future: ForecastFrames, target: OutputFile) -> None:
    with target.writing() as partial:
        future.colouring.bars(_BAR_HEIGHT).save(partial, "PNG")


def _png_names(future: ForecastFrames) -> list[str]:
    """Return the PNGs' paths. A batch gets a folder for each of its videos."""
    videos, steps = future.frames.shape[:2]
    folders = [f"{number:05}/" for number in range(videos)] if "N" in (future.axes or "") else [""]
    return [f"{folder}{step:05}.png" for folder in folders for step in range(steps)]


def _write_pngs(folder: OutputFolder, future: ForecastFrames) -> None:
    folder.remove_earlier()
    frames = (frame for forecast in future.frames for frame in future.pixels(forecast))
    for file, frame in zip(folder.files, frames, strict=True):
        with file.writing() as partial:
            Image.fromarray(frame).save(partial, "PNG")
