"""Chooses what messages call examples: clips if they are cut from recordings, and otherwise videos."""

import re
from collections.abc import Iterable

_TIMES = re.compile(r"#[\d.e+-]+-[\d.e+-]*[sf]$")
"""The name of a clip ends like this, as in match.mp4#83.5-87s."""


def example_noun(names: Iterable[str]) -> str:
    """Return the noun for examples whose video sources have these names."""
    return "clip" if any(map(_TIMES.search, names)) else "video"
