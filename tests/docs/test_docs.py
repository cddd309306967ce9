"""The docs say what the product does."""

import json
import re
import shlex

import pytest
from paths import ROOT

from reelwright.cli.commands import build_app

app = build_app(everything=True)

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands_in(text):
    """The words after `reelwright`, from code blocks and from tables."""
    blocks = "".join(re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL)).replace("\\\n", "")
    lines = blocks.splitlines() + re.findall(r"\|[^|\n]*?`(reelwright \w+ [^`]*)`", text)
    split = (shlex.split(line, comments=True) for line in lines)
    return [words[words.index("reelwright") + 1 :] for words in split if "reelwright" in words]


@pytest.mark.parametrize("page", [page for page in PAGES if commands_in(page.read_text())], ids=lambda page: page.name)
def test_every_command_is_accepted(page, cli):
    for words in commands_in(page.read_text()):
        if words[-1].startswith("--help"):
            assert "Usage: reelwright" in cli(*words).out, words
        else:
            command, *_ = app.parse_args(words, exit_on_error=False, print_error=False)
            assert command.__module__ == "reelwright.cli.commands", words


def test_every_flag_exists():
    commands = [app[name] for name in app if not name.startswith("-")]
    known = {name for command in commands for one in command.assemble_argument_collection() for name in one.names}
    of_other_programs = {"--help", "--help-all", "--debug", "--signal", "--max-restarts"}
    for page in PAGES:
        assert set(re.findall(r"`(--[a-z-]*[a-z])[ `=]", page.read_text())) - known - of_other_programs == set(), (
            page.name
        )


def test_every_link_outside_the_manual_leads_somewhere():
    """`make docs` checks the links of the manual."""
    for page in ROOT.glob("*.md"):
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles], (page, anchor)


def test_every_page_that_the_code_names_exists():
    files = [file for folder in ("src", "tests", "benchmarks", "examples") for file in (ROOT / folder).rglob("*.py")]
    named = {name for file in files for name in re.findall(r"\bdocs/([\w-]+\.md)", file.read_text())}
    assert named
    assert named <= {page.name for page in PAGES}


def test_the_readme_lists_every_page():
    assert set(re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", PAGES[0].read_text(), re.MULTILINE)) == {
        p.name for p in PAGES[1:]
    }


@pytest.mark.slow
def test_the_notebook_runs_and_its_model_learns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for cell in json.loads((ROOT / "examples" / "first_model.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    assert names["model"].metrics["accuracy"] > 0.8
    assert names["prediction"].label == "rises"
