"""Chooses the id that each stored value stands for, once for all the masks of a video."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from reelwright.config.data import Mask255
from reelwright.io.errors import Problem, VideoError, video_error
from reelwright.io.limits import MAX_OBJECTS
from reelwright.media.mask_values import COLOUR_FLAG, ValueStats
from reelwright.media.masks import Masks
from reelwright.media.palettes import colour_codes, colours, davis_ids

_SMOOTHING_REMEDY = "Save masks as PNG with no anti-aliasing, and resize them only by nearest neighbour."
_GREY = 0x010101
_MANY_SHADES = 8
_IGNORE_REGION = 10_000
"""This marks regions to ignore in MOTS, whose objects are 1000 times their class plus their number."""
_SMALL_ID = 32
"""Values under this are counted objects, and not grey levels that were chosen to be seen."""
_JPEG_NOISE = 24
"""JPEG moves a flat black or white by up to this many levels."""


@dataclass
class IdTable:
    ids: dict[int, int]
    palette: bytes | None = None
    warnings: list[Problem] = field(default_factory=list)
    ignore_region: bool = False
    """Whether the id 255 stands for a value that can only be void."""


def build_id_table(
    name: str, stats: ValueStats, palette: bytes | None, jpeg: bool, like: Masks | None = None
) -> IdTable:
    values = sorted(stats.pixels)
    if _is_blurred_or_noisy(stats, palette) or (jpeg and len(values) > 2):
        return _threshold(name, stats, jpeg, palette)
    if len(set(values) - {0, 255}) > MAX_OBJECTS:
        raise too_many_objects(name, len(values))
    if values[-1] >= COLOUR_FLAG or (palette is None and _greys_are_colours(values, like)):
        table = _map_colours(name, stats, palette, like)
    else:
        table = _map_numbers(name, values)
        table.palette = palette
    if suspects := _edge_artefacts(stats, palette):
        listed = ", ".join(str(table.ids[value]) for value in suspects[:_MANY_SHADES])
        cause = f"its masks look smoothed: these ids lie along edges or in specks, and count as objects: {listed}"
        table.warnings.append(Problem(name, "smoothed-masks", cause, _SMOOTHING_REMEDY, "warning"))
    elif jpeg:
        cause = "its masks are JPEG files, which do not keep outlines exactly"
        table.warnings.append(Problem(name, "smoothed-masks", cause, _SMOOTHING_REMEDY, "warning"))
    return table


def _is_blurred_or_noisy(stats: ValueStats, palette: bytes | None) -> bool:
    values = set(stats.pixels)
    shades = stats.shades()
    if len(shades) >= _MANY_SHADES:
        return True
    if palette is not None or max(values) < _SMALL_ID:
        return False
    # Ids 1 and 2 beside a void of 255 can make a slope too, but a blur of so great a step leaves higher shades.
    blurred = any(shade >= _SMALL_ID for shade in shades)
    # JPEG's noise outlives a conversion to PNG: specks of the levels next to black, and next to each object's.
    specks = [value for value in stats.thin() if value >= _SMALL_ID and {value - 1, value + 1} & values]
    return blurred or ((len(specks) > 2 or 254 in specks) and max(values) > 2 * len(values))


def _edge_artefacts(stats: ValueStats, palette: bytes | None) -> list[int]:
    """Return the values that smoothing has probably made, though they may be real ids."""
    thin = stats.thin()
    only_white_is_solid = palette is None and set(stats.solid()) - {0} == {255}
    return stats.shades() or stats.rims() or (thin if len(thin) >= _MANY_SHADES or only_white_is_solid else [])


def too_many_objects(name: str, count: int) -> VideoError:
    cause = f"its masks hold {count:,} values or more, past the limit of {MAX_OBJECTS} objects"
    return video_error(name, "too-many-objects", cause, f"Check that they are masks. {_SMOOTHING_REMEDY}")


def guess_mask_255(ids: Iterable[int], has_palette: bool) -> Mask255:
    """Guess what 255 means: void beside ids such as 1, 2 and 3, but an object alone or beside greys such as 128."""
    others = set(ids) - {0, 255}
    return "void" if others and (has_palette or min(others) < _SMALL_ID) else "object"


def _threshold(name: str, stats: ValueStats, jpeg: bool, palette: bytes | None) -> IdTable:
    """Threshold smoothed white-on-black masks. With several objects it raises, as a shade may be an edge or an id."""
    values = sorted(stats.pixels)
    cause = f"its masks are {'JPEG files' if jpeg else 'smoothed'}, with {len(values):,} different values"
    if palette is not None or not _is_white_on_black(stats):
        raise video_error(name, "smoothed-masks", f"{cause}, so objects cannot be told from shades", _SMOOTHING_REMEDY)
    warning = Problem(
        name, "smoothed-masks", f"{cause}; those over 127 are read as one object", _SMOOTHING_REMEDY, "warning"
    )
    return IdTable({value: 255 * (value > 127) for value in values}, None, [warning])


def _is_white_on_black(stats: ValueStats) -> bool:
    bright = sum(count for value, count in stats.pixels.items() if value > 127)
    # Beside the background, dark areas may be JPEG's noise if they are small, and otherwise objects 1 and 2.
    dark = sorted(stats.pixels[value] for value in stats.solid() if value < _SMALL_ID)[:-1]
    white = 255 - _JPEG_NOISE <= max(stats.pixels) <= 255
    return white and stats.flat_greys <= bright / 50 and sum(dark) < bright / 4


def _map_numbers(name: str, values: list[int]) -> IdTable:
    ids = {value: value for value in values if value <= 255}
    # Beside higher values it is one of a series of ids.
    ignore_region = values[-1] == _IGNORE_REGION and 255 not in ids
    if ignore_region:
        ids[_IGNORE_REGION] = 255
    large = [value for value in values if value not in ids]
    table = IdTable(ids | dict(zip(large, _free_ids(ids.values()), strict=False)), ignore_region=ignore_region)
    if ignore_region:
        cause = f"{_IGNORE_REGION} in its masks is read as a region to ignore, as in MOTS"
        remedy = "If it is an object, give it another id."
        table.warnings.append(Problem(name, "ignore-region", cause, remedy, "warning"))
    if large:
        cause = f"its masks have ids over 255, which get free ones in rising order: {large[0]} is {table.ids[large[0]]}"
        table.warnings.append(Problem(name, "mask-ids", cause, "To keep your ids, use 1 to 254.", "warning"))
    return table


def _greys_are_colours(values: list[int], like: Masks | None) -> bool:
    """Return whether these greys are colours of `like`, as when an RGB mask shows only a white object."""
    if like is None or like.palette is None:
        return False
    like_codes = set(colour_codes(colours(like.palette))[list(like.first_seen)].tolist())
    return all(value * _GREY in like_codes and value not in like.first_seen for value in values if value)


def _map_colours(name: str, stats: ValueStats, indexed: bytes | None, like: Masks | None) -> IdTable:
    """Map colours to ids. Black is the background, and the rest follow `like`, DAVIS, or their order of appearance."""
    in_order = sorted(stats.pixels, key=lambda value: (stats.first_seen[value], value))
    index_codes = colour_codes(colours(indexed)).tolist() if indexed else [level * _GREY for level in range(256)]
    rgb = {value: value - COLOUR_FLAG if value >= COLOUR_FLAG else index_codes[min(value, 255)] for value in in_order}
    known = _known_colours(like)
    warnings = []
    if not any(known.get(code) == 0 for code in rgb.values()):
        background = rgb[stats.pixels.most_common(1)[0][0]]
        if background not in known:
            known[background] = 0
            cause = f"its masks have no black, so their commonest colour, #{background:06x}, is read as the background"
            warnings.append(
                Problem(name, "mask-ids", cause, "If that is wrong, paint the background black.", "warning")
            )
    free = iter(
        _free_ids([*(known[code] for code in rgb.values() if code in known), *(like.first_seen if like else ())])
    )
    palette = colours(None)
    for code in rgb.values():
        if code not in known:
            if (id_ := next(free, None)) is None:
                raise too_many_objects(name, len(rgb))
            known[code] = id_
        palette[known[code]] = tuple(code.to_bytes(3, "big"))
    return IdTable({value: known[code] for value, code in rgb.items()}, palette.tobytes(), warnings)


def _known_colours(like: Masks | None) -> dict[int, int]:
    """Return ids by colour code: those of `like`, and DAVIS's for the rest."""
    if like is None:
        return davis_ids()
    like_codes = colour_codes(colours(like.palette)).tolist()
    known = {code: id_ for code, id_ in davis_ids().items() if like.palette is None or id_ not in like.first_seen}
    return known | {like_codes[id_]: id_ for id_ in (0, *like.first_seen)}


def _free_ids(taken: Iterable[int]) -> list[int]:
    return sorted(set(range(1, MAX_OBJECTS + 1)) - set(taken))
