"""Gives a forecast the coordinates, times and units of its input, and writes it as NetCDF or Zarr."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from reelwright.data.packs.recordings import ArrayRecording, Frames, Recording
from reelwright.data.sources.arrays.gaps import float_type
from reelwright.data.sources.arrays.gridded.fields import Field, is_position, pointed_at
from reelwright.data.sources.arrays.gridded.files import opened, using_xarray
from reelwright.data.sources.arrays.gridded.store import GridStore
from reelwright.data.sources.arrays.gridded.times import EPOCH, holds_dates
from reelwright.io.errors import UsageError
from reelwright.io.files import explain_write_errors
from reelwright.io.outputs import OutputFile, Outputs

if TYPE_CHECKING:
    import xarray

_REFERENCE_TIME = "forecast_reference_time"
_LEAD_TIME = "lead_time"
_STALE_ATTRIBUTES = (
    "valid_range valid_min valid_max actual_range ancillary_variables cell_measures coordinates time_coverage_start "
    "time_coverage_end time_coverage_duration"
).split()
"""These describe the input's packing, its period, or variables that a forecast does not have."""


def forecast_dataset(
    item: Recording,
    frames: Frames,
    step: int,
    members: Frames | None = None,
    quantiles: Mapping[float, Frames] | None = None,
) -> xarray.Dataset | None:
    """Return the frames (T, H, W, C) as a CF dataset, or None if the recording did not come through xarray.

    Each frame lies `step` of the recording's time steps after the one before. `members` is (M, T, H, W, C).
    """
    if not isinstance(item, ArrayRecording) or (grid := item.grid) is None:
        return None
    last = item.first + item.length - 1
    number, place = grid.places[last].tolist()
    part = grid.parts[number]
    first = part.fields[0]
    time = first.time or first.clock or "time"
    with opened(part.name, part.source, part.group) as source:
        layouts = {one.name: (source[one.name].dims, _attributes(source[one.name])) for one in part.fields}
        past_times = [dim for dim in source.dims if dim in source.variables and holds_dates(source.variables[dim])]
        (top, left), (height, width) = item.corner, item.size
        picks = {first.time: place, first.member: grid.member}
        crop = {first.y: slice(top, top + height), first.x: slice(left, left + width)}
        dataset = _surroundings(source, part.fields, {dim: at for dim, at in (picks | crop).items() if dim})
    if item.size != part.shape[1:]:
        for variable in dataset.variables.values():
            variable.attrs.pop("GeoTransform", None)  # GDAL would trust it over the coordinates
    dataset = dataset.assign_coords(_time_coordinates(grid, last, step * np.arange(1, len(frames) + 1), time))
    stacks: list[tuple[str, list[str], Frames]] = [("", [], frames)]
    dropped = {first.member, *past_times}
    if members is not None:
        dropped.add("member")
        if "member" in dataset.variables:
            dataset = dataset.isel(member=0, missing_dims="ignore").rename(member="input_member")
        dataset.coords["member"] = ("member", np.arange(len(members)), {"standard_name": "realization"})
        stacks.append(("_members", ["member"], members))
    if quantiles:
        dataset.coords["quantile"] = sorted(quantiles)
        stacks.append(("_quantiles", ["quantile"], np.stack([quantiles[share] for share in sorted(quantiles)])))
    edges = np.cumsum([len(one.channels) for one in part.fields])[:-1]
    for suffix, leading, values in stacks:
        for one, channels in zip(part.fields, np.split(values, edges, axis=-1), strict=True):
            dims, attributes = layouts[one.name]
            kept = [dim for dim in dims if dim in one.frame_dims or dim not in dropped]
            order = [*leading, *([] if one.time else [time]), *kept]
            dataset[one.name + suffix] = (order, _arranged(channels, leading, one, time, order), attributes)
    return dataset


def _arranged(values: Frames, leading: list[str], field: Field, time: str, order: list[str]) -> Frames:
    """Return (..., T, H, W, C) as floats with the axes in this order."""
    have = [*leading, time, *field.frame_dims[1:]]
    values = values.squeeze(tuple(axis for axis, dim in enumerate(have) if dim is None))
    have = [*filter(None, have), *(dim for dim in order if dim not in have)]
    values = values[(..., *[None] * (len(have) - values.ndim))]
    return values.transpose([have.index(dim) for dim in order]).astype(np.result_type("f4", float_type(values.dtype)))


def _attributes(item: Any) -> dict[str, Any]:
    """Return the attributes that still hold, in types that both formats can store."""
    moved = {key: item.encoding[key] for key in ("grid_mapping", "bounds") if key in item.encoding}
    kept = {key: value for key, value in (moved | item.attrs).items() if key not in _STALE_ATTRIBUTES}
    return {key: _storable(value) for key, value in kept.items()}


def _storable(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    is_flat = not isinstance(value, list | tuple) or all(map(np.isscalar, value))
    if isinstance(value, str) or (is_flat and np.ndim(value) < 2 and np.asarray(value).dtype.kind in "uifU"):
        return value
    return json.dumps(value.tolist() if hasattr(value, "tolist") else value, default=str)


def _surroundings(source: Any, fields: Sequence[Field], picks: Mapping[str, Any]) -> Any:
    """Return the coordinates of these fields but for their times, with the grid mapping and the bounds."""
    first = fields[0]
    dims = {dim for one in fields for dim in source[one.name].dims}

    def is_about_time(name: str, variable: Any) -> bool:
        along_time = first.time in variable.dims and not {first.y, first.x} & set(variable.dims)
        is_lead = variable.attrs.get("standard_name") == "forecast_period" or variable.dtype.kind == "m"
        return along_time or is_lead or holds_dates(variable) or name in (first.clock, _REFERENCE_TIME, _LEAD_TIME)

    coordinates = [
        name
        for name, variable in source.variables.items()
        if name in source.coords or is_position(name, variable)
        if set(variable.dims) <= dims and not is_about_time(name, variable)
        if name not in (one.name for one in fields)
    ]
    described = [name for one in fields for name in pointed_at(source[one.name], ["grid_mapping"])]
    described += [name for one in coordinates for name in pointed_at(source[one], ["bounds"])]
    described += [name for name, variable in source.variables.items() if "grid_mapping_name" in variable.attrs]
    wanted = {*coordinates, *described}
    dataset = source.drop_vars([name for name in source.variables if name not in wanted]).set_coords(coordinates)
    dataset = dataset.isel(picks, missing_dims="ignore").compute().copy(deep=True)
    for one in (dataset, *dataset.variables.values()):
        one.attrs = _attributes(one)
        one.encoding = {}
    dataset.attrs = {"Conventions": "CF-1.8"} | dataset.attrs
    dataset.attrs["history"] = f"{dataset.attrs.get('history', '')}\nForecast by reelwright".lstrip()
    return dataset


def _time_coordinates(grid: GridStore, last: int, steps: Frames, dim: str) -> dict[str, Any]:
    times = grid.times
    if times is None:
        return {_LEAD_TIME: (dim, steps, {"long_name": "time steps after the last one of the input"})}
    now = times.values[last]
    valid = times.after(last, steps)
    clock = grid.fields[0].clock or dim
    units = {"units": times.units} if times.units else {}
    lead = valid - now
    if times.calendar:
        units = {"units": EPOCH, "calendar": times.calendar}
        now, valid, lead = _whole_if_close(now), _whole_if_close(valid), _whole_if_close(lead)
    lead_units = {"units": "seconds"} if times.calendar else units
    coordinates = {
        _LEAD_TIME: (dim, lead, lead_units | {"standard_name": "forecast_period"}),
        _REFERENCE_TIME: ((), now, units | {"standard_name": _REFERENCE_TIME}),
        clock: (dim, valid, units | {"standard_name": "time"}),
    }
    with using_xarray("A forecast's dataset") as library:
        dataset = library.decode_cf(library.Dataset(coords=coordinates), decode_timedelta=bool(times.calendar))
    return {name: dataset.variables[name] for name in coordinates}


def _whole_if_close(seconds: Any) -> Any:
    """Undo the rounding errors of times that were stored as fractions of a day."""
    whole = np.round(seconds)
    return whole.astype(np.int64) if (abs(whole - seconds) < 1e-4).all() else seconds


def join_members(items: Sequence[Recording], datasets: Sequence[xarray.Dataset]) -> xarray.Dataset:
    """Join the forecasts for the members of an ensemble, along the dimension that they had in the input."""
    grid = items[0].grid if isinstance(items[0], ArrayRecording) else None
    if grid is None or (dim := grid.fields[0].member) is None:
        return datasets[0]
    part = grid.parts[0]
    with opened(part.name, part.source, part.group) as source:
        orders = {one.name: source[one.name].dims for one in part.fields}
    names = [name + suffix for name in orders for suffix in ("", "_members", "_quantiles")]
    names = [name for name in names if name in datasets[0]]
    joined_dim = "input_member" if dim in datasets[0].dims else dim
    with using_xarray("A forecast's dataset") as library:
        joined = library.concat(datasets, joined_dim, data_vars=names, coords="different", compat="equals")
    for name, order in orders.items():
        joined[name] = joined[name].transpose(
            ..., *(joined_dim if one == dim else one for one in order), missing_dims="ignore"
        )
    return joined


def native_format(item: Recording) -> str | None:
    """Return the format that the forecast of this recording takes by default, if it came through xarray."""
    if not isinstance(item, ArrayRecording) or item.grid is None:
        return None
    return "zarr" if any(map(os.path.isdir, item.grid.paths[-1:])) else "nc"


def write_netcdf(target: OutputFile, dataset: xarray.Dataset) -> None:
    encoding = {name: {"zlib": True, "complevel": 1} for name, one in dataset.data_vars.items() if one.ndim > 1}
    with target.writing() as partial, using_xarray(f"{target}: writing it", "netCDF4"):
        try:
            dataset.to_netcdf(partial, engine="netcdf4", encoding=encoding)
        except RuntimeError as error:  # as the library reports a full disk
            raise OSError(str(error)) from error


def write_zarr(outputs: Outputs, path: Path, dataset: xarray.Dataset) -> None:
    """Write Zarr of format 2, which every version of the library reads."""
    with explain_write_errors(path), tempfile.TemporaryDirectory() as scratch:
        with using_xarray(f"{path}: writing it", "zarr"):
            dataset.to_zarr(scratch, mode="w", zarr_format=2, consolidated=True)
        names = sorted(file.relative_to(scratch).as_posix() for file in Path(scratch).rglob("*") if file.is_file())
        with outputs.folder(path, path.parent, names, "**/*").locked() as folder:
            _require_only_outputs(outputs, path, {file.path for file in folder.files})
            folder.remove_earlier()
            for empty in sorted((one for one in path.rglob("*") if one.is_dir()), reverse=True):
                if not any(empty.iterdir()):
                    empty.rmdir()
            for name, file in zip(names, folder.files, strict=True):
                with file.writing() as partial:
                    shutil.copyfile(Path(scratch, name), partial)


def _require_only_outputs(outputs: Outputs, path: Path, replaced: set[Path]) -> None:
    """Refuse a store with other files, which would pass for part of the forecast."""
    manifest = outputs.manifest(path.parent)
    for file in path.rglob("*"):
        is_ours = file in replaced or file.name.startswith((".reelwright", ".DS_Store"))
        if file.is_file() and not (is_ours or manifest.is_unchanged(file, outputs.kind)):
            raise UsageError(f"{path}: holds other data, such as {file.name}. Move it, or give another place.")
