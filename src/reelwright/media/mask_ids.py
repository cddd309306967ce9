"""Chooses the id that each stored value stands for, once for all the masks of a video."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from reelwright.config.settings import Mask255
from reelwright.io.errors import Problem, VideoError, fault
from reelwright.io.limits import MAX_OBJECTS
from reelwright.media.mask_values import COLOUR, Census
from reelwright.media.masks import Masks
from reelwright.media.palettes import colour_codes, colours, davis_ids

SAVE_EXACTLY = "Save masks as PNG with no anti-aliasing, and resize them only by nearest neighbour."
_GREY = 0x010101
_MANY = 8
_IGNORE_REGION = 10_000
"""In the masks of MOTS, whose objects are 1000 times their class plus their number."""
_SMALL_ID = 32
"""Values under this are counted objects, and not grey levels that were chosen to be seen."""
_NOISE = 24
"""How far JPEG moves a flat black or white."""


@dataclass
class IdTable:
    ids: dict[int, int]
    palette: bytes | None = None
    warnings: list[Problem] = field(default_factory=list)
    ignore_region: bool = False
    """Whether the id 255 stands for a value that can only be void."""


def id_table(name: str, census: Census, palette: bytes | None, jpeg: bool, like: Masks | None = None) -> IdTable:
    values, shades, solid = sorted(census.pixels), census.shades(), census.solid()
    counted = palette is not None or values[-1] < _SMALL_ID
    thin = [value for value in values if value and value not in solid]
    # Ids 1 and 2 beside a void of 255 can make a slope too, but a blur of so great a step leaves higher shades.
    blurred = len(shades) >= _MANY or (not counted and any(shade >= _SMALL_ID for shade in shades))
    # JPEG's noise outlives a conversion to PNG: specks of the levels next to black, and next to each object's.
    specks = [value for value in thin if value >= _SMALL_ID and {value - 1, value + 1} & set(values)]
    noisy = not counted and (len(specks) > 2 or 254 in specks) and values[-1] > 2 * len(values)
    if blurred or noisy or (jpeg and len(values) > 2):
        return _thresholded(name, census, jpeg, palette)
    if len(set(values) - {0, 255}) > MAX_OBJECTS:
        raise too_many(name, len(values))
    if values[-1] >= COLOUR or (palette is None and _greys_are_colours(values, like)):
        table = _by_colour(name, census, palette, like)
    else:
        table = _by_number(name, values)
        table.palette = palette
    only_white_is_solid = palette is None and set(solid) - {0} == {255}
    if suspects := shades or census.rims() or (thin if len(thin) >= _MANY or only_white_is_solid else []):
        listed = ", ".join(str(table.ids[value]) for value in suspects[:_MANY])
        cause = f"its masks look smoothed: these ids lie along edges or in specks, and count as objects: {listed}"
        table.warnings.append(Problem(name, "smoothed-masks", cause, SAVE_EXACTLY, "warning"))
    elif jpeg:
        cause = "its masks are JPEG files, which do not keep outlines exactly"
        table.warnings.append(Problem(name, "smoothed-masks", cause, SAVE_EXACTLY, "warning"))
    return table


def too_many(name: str, count: int) -> VideoError:
    cause = f"its masks hold {count:,} values or more, past the limit of {MAX_OBJECTS} objects"
    return fault(name, "too-many-objects", cause, f"Check that they are masks. {SAVE_EXACTLY}")


def likely_255(ids: Iterable[int], has_palette: bool) -> Mask255:
    """Beside objects that are counted 1, 2, 3 it is void. Alone, or beside grey levels such as 128, it is an object."""
    others = set(ids) - {0, 255}
    return "void" if others and (has_palette or min(others) < _SMALL_ID) else "object"


def _thresholded(name: str, census: Census, jpeg: bool, palette: bytes | None) -> IdTable:
    """White on black can be mended. Between several objects, a shade may be either's edge or a third object."""
    values = sorted(census.pixels)
    cause = f"its masks are {'JPEG files' if jpeg else 'smoothed'}, with {len(values):,} different values"
    if palette is not None or not _is_white_on_black(census):
        raise fault(name, "smoothed-masks", f"{cause}, so objects cannot be told from shades", SAVE_EXACTLY)
    note = Problem(name, "smoothed-masks", f"{cause}; those over 127 are read as one object", SAVE_EXACTLY, "warning")
    return IdTable({value: 255 * (value > 127) for value in values}, None, [note])


def _is_white_on_black(census: Census) -> bool:
    bright = sum(count for value, count in census.pixels.items() if value > 127)
    # Beside the background, dark areas may be JPEG's noise if they are small, and otherwise objects 1 and 2.
    dark = sorted(census.pixels[value] for value in census.solid() if value < _SMALL_ID)[:-1]
    white = 255 - _NOISE <= max(census.pixels) <= 255
    return white and census.level_greys <= bright / 50 and sum(dark) < bright / 4


def _by_number(name: str, values: list[int]) -> IdTable:
    ids = {value: value for value in values if value <= 255}
    # Beside higher values it is one of a series of ids.
    if ignore_region := values[-1] == _IGNORE_REGION and 255 not in ids:
        ids[_IGNORE_REGION] = 255
    large = [value for value in values if value not in ids]
    table = IdTable(ids | dict(zip(large, _free(ids.values()), strict=False)), ignore_region=ignore_region)
    if ignore_region:
        cause = f"{_IGNORE_REGION} in its masks is read as a region to ignore, as in MOTS"
        table.warnings.append(
            Problem(name, "ignore-region", cause, "If it is an object, give it another id.", "warning")
        )
    if large:
        cause = f"its masks have ids over 255, which get free ones in rising order: {large[0]} is {table.ids[large[0]]}"
        table.warnings.append(Problem(name, "mask-ids", cause, "To keep your ids, use 1 to 254.", "warning"))
    return table


def _greys_are_colours(values: list[int], like: Masks | None) -> bool:
    """Masks that show only a white object look like grey ones."""
    if like is None or like.palette is None:
        return False
    theirs = set(colour_codes(colours(like.palette))[list(like.first_seen)].tolist())
    return all(value * _GREY in theirs and value not in like.first_seen for value in values if value)


def _by_colour(name: str, census: Census, indexed: bytes | None, like: Masks | None) -> IdTable:
    """Black is the background. Other colours follow `like`, then DAVIS, and then the order in which they appear."""
    in_order = sorted(census.pixels, key=lambda value: (census.first_seen[value], value))
    plain = colour_codes(colours(indexed)).tolist() if indexed else [level * _GREY for level in range(256)]
    rgb = {value: value - COLOUR if value >= COLOUR else plain[min(value, 255)] for value in in_order}
    known, notes = davis_ids(), []
    if like is not None:
        theirs = colour_codes(colours(like.palette)).tolist()
        known = {code: id_ for code, id_ in known.items() if like.palette is None or id_ not in like.first_seen}
        known |= {theirs[id_]: id_ for id_ in (0, *like.first_seen)}
    if not any(known.get(code) == 0 for code in rgb.values()):
        background = rgb[census.pixels.most_common(1)[0][0]]
        if background not in known:
            known[background] = 0
            cause = f"its masks have no black, so their commonest colour, #{background:06x}, is read as the background"
            notes.append(Problem(name, "mask-ids", cause, "If that is wrong, paint the background black.", "warning"))
    free = iter(_free([*(known[code] for code in rgb.values() if code in known), *(like.first_seen if like else ())]))
    palette = colours(None)
    for code in rgb.values():
        if code not in known:
            if (id_ := next(free, None)) is None:
                raise too_many(name, len(rgb))
            known[code] = id_
        palette[known[code]] = tuple(code.to_bytes(3, "big"))
    return IdTable({value: known[code] for value, code in rgb.items()}, palette.tobytes(), notes)


def _free(taken: Iterable[int]) -> list[int]:
    return sorted(set(range(1, MAX_OBJECTS + 1)) - set(taken))
