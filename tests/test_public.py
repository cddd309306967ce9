"""What was released stays. `public.txt` may gain lines, and never loses one."""

import inspect
from pathlib import Path

import reelwright as rw
from reelwright.cli.commands import app

PROMISED = Path(__file__).with_name("public.txt")


def offered():
    """Each exported name with its keywords, and each command with its flags."""
    for name in rw.__all__:
        yield f"rw.{name}"
        if name != "ReelwrightError":
            parameters = inspect.signature(getattr(rw, name)).parameters.values()
            yield from (f"rw.{name} {one.name}=" for one in parameters if one.kind != one.VAR_KEYWORD)
    for command in (name for name in app if not name.startswith("-")):
        yield command
        for argument in app[command].assemble_argument_collection():
            if argument.parse and not argument.children:
                yield from (f"{command} {flag}" for flag in argument.names if flag.startswith("--"))


def test_nothing_public_is_lost_or_added_unnoticed():
    promised, found = set(PROMISED.read_text().splitlines()), set(offered())
    assert not promised - found, "Users rely on these. Keep them working."
    assert not found - promised, f"These would be public for good. If that is meant, add them to {PROMISED.name}."
