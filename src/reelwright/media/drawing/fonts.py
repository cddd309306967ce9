"""Finds fonts for names in any script. DejaVu Sans comes with Matplotlib, and the system's fonts fill its gaps.

Matplotlib is imported when text is first drawn, since using a model must not load it.
"""

import functools
import itertools
import unicodedata
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ImageFont

from reelwright.io.progress import warn

_PREFERRED_WORDS = ("sans", "gothic", "hei", "regular")
_AVOIDED_WORDS = ("bold", "italic", "oblique", "light", "thin", "black", "mono", "condensed", "serif")
_PLACEHOLDER_FONTS = ("lastresort", "adobeblank")
"""These fonts claim every character, and draw none."""
_font = functools.cache(ImageFont.truetype)


def spell_out_missing(text: str) -> str:
    """Spell out each character that no font has, since a row of empty boxes would not tell two names apart."""
    text = unicodedata.normalize("NFC", text)  # macOS stores file names with their accents apart
    missing = [letter for letter in text if letter.isprintable() and not _font_file(letter)]
    if missing:
        _warn_missing(unicodedata.name(missing[0], "these").split()[0])
    return "".join(letter if _font_file(letter) else _spell(letter) for letter in text)


def font_runs(text: str, size: int) -> list[tuple[str, ImageFont.FreeTypeFont]]:
    """Split the result of `spell_out_missing` into pieces that each have one font, in the order of the text."""
    files = [_font_file(letter) or _bundled_font() for letter in text]
    # One font for all is the more even, and keeps a word's letters joined.
    for file in sorted(set(files), key=lambda file: (file != _bundled_font(), file)):
        if all(ord(letter) in _characters(file) for letter in text):
            return [(text, _font(file, size))]
    pairs = itertools.groupby(zip(text, files, strict=True), key=lambda pair: pair[1])
    return [("".join(letter for letter, _ in group), _font(file, size)) for file, group in pairs]


@functools.cache
def _warn_missing(script: str) -> None:
    """Warn once for each script."""
    warn(f"no font here has {script} characters, so pictures spell them out. Install one, such as Noto Sans.")


def _spell(letter: str) -> str:
    """Spell a kana or a Hangul syllable by its sound, as Unicode names it, and anything else by its code point."""
    words = unicodedata.name(letter, "").split()
    if words[:2] in (["HIRAGANA", "LETTER"], ["KATAKANA", "LETTER"], ["HANGUL", "SYLLABLE"]):
        return words[-1].lower()
    return f"[U+{ord(letter):04X}]"


@functools.cache
def _font_file(letter: str) -> str | None:
    if unicodedata.category(letter) in ("Cc", "Cs", "Cn", "Co"):
        return None
    if ord(letter) in _characters(_bundled_font()):
        return _bundled_font()
    return next((file for file in _system_fonts() if ord(letter) in _characters(file)), None)


@functools.cache
def _bundled_font() -> str:
    import matplotlib

    return str(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))


@functools.cache
def _system_fonts() -> list[str]:
    """List the system's fonts. Regular sans-serif ones come first, as they read best when small."""
    from matplotlib.font_manager import findSystemFonts

    def rank(file: str) -> tuple[int, int, str]:
        name = Path(file).stem.lower()
        return sum(word in name for word in _AVOIDED_WORDS), -sum(word in name for word in _PREFERRED_WORDS), file

    usable = (file for file in findSystemFonts() if not Path(file).stem.lower().startswith(_PLACEHOLDER_FONTS))
    return sorted(usable, key=rank)


@functools.cache
def _characters(file: str) -> NDArray[np.uint32]:
    """Return a font's code points, or none if it is damaged or has only bitmaps, as colour emoji do."""
    from matplotlib.ft2font import FT2Font

    with suppress(OSError, RuntimeError):
        if (font := FT2Font(file)).scalable:
            return np.fromiter(font.get_charmap(), np.uint32)
    return np.empty(0, np.uint32)
