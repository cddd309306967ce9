"""Names in pictures are drawn with the system's fonts, and spelled out where it has none."""

import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen

from reelwright.media.drawing import fonts
from reelwright.media.drawing.sheets import Canvas
from reelwright.tasks.forecast import pictures
from reelwright.tasks.timelines.banner import banner


def font_of_blocks(path, letters):
    """Each letter is a black square of one em."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for corner in ((0, 1000), (1000, 1000), (1000, 0)):
        pen.lineTo(corner)
    pen.closePath()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "block"])
    builder.setupCharacterMap(dict.fromkeys(map(ord, letters), "block"))
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "block": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (1000, 0), "block": (1000, 0)})
    builder.setupHorizontalHeader(ascent=1000, descent=0)
    builder.setupNameTable({"familyName": "Blocks", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return str(path)


@pytest.fixture
def system_fonts(monkeypatch):
    def forget():
        for cached in (fonts._system_fonts, fonts._font_file, fonts._warn_missing):
            cached.cache_clear()

    files = []
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", lambda: files)
    forget()
    yield files
    forget()


def test_a_name_is_drawn_with_the_system_font_that_has_its_script(system_fonts, tmp_path):
    (damaged := tmp_path / "a.ttf").write_bytes(b"no font")
    system_fonts += [str(damaged), font_of_blocks(tmp_path / "b.ttf", "走る")]
    canvas = Canvas(100, 30, font_size=20)
    assert canvas.text(0, 0, "走る", 100) == 40
    assert (np.asarray(canvas.image.convert("L")) < 128).sum() == 2 * 20 * 20
    assert [piece for piece, _ in fonts.font_runs("走る/a.mp4", 20)] == ["走る", "/a.mp4"]
    assert (banner([("走る", 0.0)], 0.5, 900)[10:28, 10:46] > 200).all()


def test_with_no_such_font_it_is_spelled_out_and_the_remedy_is_said_once(system_fonts, capsys):
    assert fonts.spell_out_missing("走る") == "[U+8D70]ru"
    assert fonts.spell_out_missing("歩く") == "[U+6B69]ku"
    assert capsys.readouterr().err.count("Install one") == 1
    assert fonts.spell_out_missing("cafe\u0301 жизнь\n") == "café жизнь[U+000A]"


@pytest.mark.filterwarnings("error")
def test_a_plot_keeps_its_titles_as_text():
    steps = np.zeros((3, 1, 1, 1), np.float32)
    example = pictures.Example(name="雨<b>.npy", past=steps, truth=steps, predicted=steps)
    svg = ElementTree.fromstring(pictures.lines([example]))
    assert "雨<b>.npy" in svg.itertext()


def test_importing_media_does_not_import_matplotlib():
    program = """
import importlib, pkgutil, sys
import reelwright.media
for module in pkgutil.walk_packages(reelwright.media.__path__, "reelwright.media."):
    importlib.import_module(module.name)
assert "reelwright.media.drawing.sheets" in sys.modules
assert "matplotlib" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
