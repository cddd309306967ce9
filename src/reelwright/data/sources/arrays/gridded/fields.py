"""Chooses the variables of a dataset, and finds out what each of their dimensions is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reelwright.data.sources.arrays.gridded.times import holds_dates
from reelwright.io.errors import VideoError, video_error

_NAMES = {
    "time": "t time times valid_time date datetime step lead_time leadtime forecast_period frame",
    "y": "y lat latitude rlat yc ny j row rows south_north northing projection_y_coordinate grid_latitude "
    "degrees_north",
    "x": "x lon long longitude rlon xc nx i col cols column west_east easting projection_x_coordinate grid_longitude "
    "degrees_east",
    "level": "z lev level levels plev pressure pressure_level isobaricinhpa depth altitude band channel channels "
    "bottom_top air_pressure variable",
    "member": "e member members number realization realisation ensemble ens ens_number ensemble_member member_id run "
    "sample trajectory",
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}
_POINTING_ATTRIBUTES = ("bounds", "climatology", "grid_mapping", "ancillary_variables", "cell_measures")
_MOST_LISTED = 20


@dataclass(frozen=True)
class Field:
    """One variable, with the name of the dimension that has each role. Its other dimensions have the size 1."""

    name: str
    units: str
    channels: tuple[str, ...]
    dtype: np.dtype[Any]
    clock: str | None
    """The variable that holds its times."""
    time: str | None = None
    y: str | None = None
    x: str | None = None
    level: str | None = None
    member: str | None = None

    @property
    def frame_dims(self) -> list[str | None]:
        """The dimensions that become T, H, W and C."""
        return [self.time, self.y, self.x, self.level]


def choose_fields(name: str, dataset: Any, wanted: Sequence[str] | None) -> tuple[Field, ...]:
    candidates = _candidates(dataset)
    listing = ", ".join(candidates[:_MOST_LISTED])
    for absent in (variable for variable in wanted or () if variable not in dataset.variables):
        remedy = f"Give --variable with one of {listing}." if listing else "Leave the file out."
        raise video_error(name, "no-variable", f"has no variable {absent!r}", remedy)
    if not wanted and not candidates:
        remedy = "If it lies in a group, give --variable GROUP/NAME."
        raise video_error(name, "no-variable", "has no variable of numbers on a grid or along time", remedy)
    if not wanted and len(candidates) > 1:
        remedy = "Give --variable with one of them, or with several as channels."
        raise video_error(name, "no-variable", f"has several variables that could be forecast: {listing}", remedy)
    first, *others = fields = tuple(_field(name, dataset, variable) for variable in dict.fromkeys(wanted or candidates))
    for other in others:
        if (other.time, other.y, other.x, other.member) != (first.time, first.y, first.x, first.member):
            shapes = f"{first.name} has the dimensions {dataset[first.name].dims}, and {other.name} has"
            remedy = "Give --variable with those that share one grid and their times."
            raise video_error(name, "wrong-kind", f"{shapes} {dataset[other.name].dims}", remedy)
    return fields


def pointed_at(variable: Any, attributes: Sequence[str] = _POINTING_ATTRIBUTES) -> list[str]:
    """Returns the names of the variables that describe this one, such as its bounds."""
    known = variable.encoding | variable.attrs
    return [word.rstrip(":") for key in attributes for word in str(known.get(key, "")).split()]


def is_position(name: str, variable: Any) -> bool:
    words = (name, variable.attrs.get("standard_name"), variable.attrs.get("units"))
    return any(str(word).lower().startswith(("latitude", "longitude", "degrees_e", "degrees_n")) for word in words) or (
        name.lower() in ("lat", "lon", "lats", "lons")
    )


def _candidates(dataset: Any) -> list[str]:
    """Returns the variables that look most like frames: on a grid and along time, or failing that one of the two."""
    describing = {name for variable in dataset.variables.values() for name in pointed_at(variable)}
    ranks = {}
    for name, variable in dataset.data_vars.items():
        if variable.dtype.kind not in "buif" or name in describing or holds_dates(variable):
            continue
        if is_position(name, variable) or name.endswith(("_bnds", "_bounds")):
            continue
        times = [dim for dim in variable.dims if _role(dataset, dim) == "time"]
        others = sum(size > 1 for dim, size in variable.sizes.items() if dim not in times)
        if times or others >= 2:
            ranks[name] = (others >= 2, bool(times) or others > 2)
    return [name for name in ranks if ranks[name] == max(ranks.values())]


def _role(dataset: Any, dim: str) -> str | None:
    if any(variable.dims == (dim,) and holds_dates(variable) for variable in _coordinates(dataset, dim).values()):
        return "time"
    attributes = dataset.variables[dim].attrs if dim in dataset.variables else {}
    words = [attributes.get("axis"), attributes.get("standard_name"), attributes.get("units"), dim]
    found = next((_ROLES[word] for word in (str(word).lower() for word in words) if word in _ROLES), None)
    return found or ("level" if "positive" in attributes else None)


def _coordinates(dataset: Any, dim: str) -> dict[str, Any]:
    """Returns what may give a dimension its meaning. The times at which each row was scanned do not make it time."""
    if dim in dataset.variables and _ROLES.get(str(dim).lower(), "time") != "time":
        return {dim: dataset.variables[dim]}
    return dict(dataset.variables)


def _field(name: str, dataset: Any, key: str) -> Field:
    variable = dataset[key]

    def refusal(cause: str) -> VideoError:
        remedy = "Select a part of it with xarray, or name its dimensions time, y, x, level and member."
        return video_error(name, "wrong-kind", f"{key} has the dimensions {dict(variable.sizes)}, {cause}", remedy)

    if variable.dtype.kind not in "buif":
        raise video_error(name, "wrong-kind", f"{key} holds {variable.dtype}", "Give a --variable of real numbers.")
    if not variable.size:
        raise refusal("and so no values")
    dims: dict[str, Any] = {}
    unknown = []
    for dim in (dim for dim, size in variable.sizes.items() if size > 1):
        if (role := _role(dataset, dim)) is None:
            unknown.append(dim)
        elif dims.setdefault(role, dim) != dim:
            raise refusal(f"of which both {dims[role]} and {dim} stand for {role}")
    single = [dim for dim, size in variable.sizes.items() if size == 1 and _role(dataset, dim) == "time"]
    if single:
        dims.setdefault("time", single[0])
    spatial = [role for role in "xy" if role not in dims]
    spare = len(unknown) - len(spatial) - ("time" not in dims)
    if spare > 0 and "level" not in dims:  # there are fewer channels than rows or columns
        dims["level"] = min(unknown[-len(spatial) - 1 :], key=variable.sizes.get)
        unknown.remove(dims["level"])
    if len(unknown) >= len(spatial):
        dims |= {role: unknown.pop() for role in spatial}
    elif len(unknown) + (2 - len(spatial)) == 1 and "level" in dims:  # a vertical section
        dims |= {role: unknown.pop() if unknown else dims.pop("level") for role in spatial}
    if unknown and "time" not in dims and not _clock(dataset, None):
        dims["time"] = unknown.pop(0)
    if unknown and "level" not in dims:
        dims["level"] = unknown.pop()
    if unknown:
        raise refusal(f"and it is not clear what {unknown[0]} is")
    levels = dataset[dims["level"]].values.tolist() if "level" in dims else []
    channels = tuple(f"{key}[{level:g}]" if isinstance(level, float) else f"{key}[{level}]" for level in levels)
    units = str(variable.attrs.get("units", "")).strip()
    return Field(key, units, channels or (key,), variable.dtype, _clock(dataset, dims.get("time")), **dims)


def _clock(dataset: Any, dim: str | None) -> str | None:
    """Returns the variable with the valid times along this dimension, or with the one time of a single step."""

    def rank(name: str) -> tuple[bool, ...]:
        variable = dataset.variables[name]
        meaning = variable.attrs.get("standard_name")
        is_valid_time = meaning == "time" or name == "valid_time"
        return holds_dates(variable), meaning != "forecast_reference_time", is_valid_time, name == dim, name == "time"

    steps = dataset.sizes[dim] if dim else 1
    fitting = [
        name
        for name, variable in dataset.variables.items()
        if variable.size == steps and (steps == 1 or dim in variable.dims)
        if holds_dates(variable) or (name in (dim, "time", "t") and variable.dtype.kind in "uifm")
    ]
    return max(fitting, key=rank, default=None)


def has_time(array: Any) -> bool:
    """Tells whether a DataArray says which of its dimensions is time."""
    dataset = array.to_dataset(name="<array>")
    return any(_role(dataset, dim) == "time" for dim in array.dims)
