"""What examples are called where they are counted: clips if they are cut from recordings, and otherwise videos."""

import re
from collections.abc import Iterable

_TIMES = re.compile(r"#[\d.e+-]+-[\d.e+-]*[sf]$")
"""How the name of a clip ends, as in match.mp4#83.5-87s."""


def noun_for(names: Iterable[str]) -> str:
    """`names` are those of the examples' footage, which a pack keeps too."""
    return "clip" if any(map(_TIMES.search, names)) else "video"
