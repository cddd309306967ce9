"""The built manual has the whole reference, and needs no other host."""

import re
import runpy
import subprocess
import sys

import pytest
from paths import ROOT
from test_docs import app

import reelwright as rw
from reelwright.cli.commands import COMMANDS


@pytest.fixture(scope="module")
def sections():
    """The generated Markdown under each command's heading."""
    reference = runpy.run_path(str(ROOT / "docs/theme/flags.py"))["reference"]()
    return dict(re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", reference, re.MULTILINE | re.DOTALL))


@pytest.mark.parametrize("command", COMMANDS)
def test_the_reference_has_a_commands_flags_and_no_others(command, sections):
    text = sections[command]
    if "(#data-flags)" in text:
        text += sections["Data flags"]
    listed = set(re.findall(r'<code class="flag">(.*?)</code>', text))
    arguments = app[command].assemble_argument_collection()
    assert {argument.name for argument in arguments} <= listed
    assert listed <= {name for argument in arguments for name in argument.names}


def test_a_row_has_the_bounds_the_default_and_the_tasks(sections):
    assert "--hard-pixels</code> | a number: 1e-06 to 1 | 0.15 | segment |" in sections["train"]
    assert "--accumulate</code> | a whole number: 1 to 65,536 | 1 | all |" in sections["train"]


def test_the_reference_has_every_public_name():
    assert set(re.findall(r"^::: reelwright\.(\w+)$", (ROOT / "docs/api.md").read_text(), re.MULTILINE)) == set(
        rw.__all__
    )


@pytest.mark.slow
def test_the_site_loads_nothing_from_other_hosts(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path], cwd=ROOT, check=True)
    assert "--hard-pixels" in (tmp_path / "cli.html").read_text()
    for page in tmp_path.glob("*.html"):
        assert re.findall(r'<(?:script|link|img|iframe)\b[^>]*"(?:https?:)?//[^>]*', page.read_text()) == [], page.name
    for sheet in tmp_path.rglob("*.css"):
        assert re.findall(r"""url\(["']?(?:https?:)?//""", sheet.read_text()) == [], sheet.name
