"""Names the masks that a model has made for a video, and that nobody has accepted yet."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from reelwright.data.labelling.rows import Item
from reelwright.media.video_source import hash_parts

PROMPTS = "prompts"
"""This column holds a video's boxes and clicks, as --box and --click take them, with spaces between."""


class Draft:
    def __init__(self, folder: Path, item: Item) -> None:
        self._folder = folder / "drafts" / hash_parts(item.key)[:16]
        self.tracked = self._folder / "tracked"
        self.prompts = self.tracked / "prompts.txt"
        """It has the prompts that were tracked."""
        self.unfinished = self._folder / "unfinished"

    def keyframe(self, prompts: Sequence[str]) -> Path:
        """Return the file of the mask that one frame's prompts give."""
        return self._folder / f"{hash_parts(' '.join(prompts))[:16]}.png"

    @staticmethod
    def by_frame(prompts: Sequence[str]) -> dict[int, list[str]]:
        found = defaultdict(list)
        for prompt in prompts:
            if match := re.match(r"(\d{1,9}):\d{1,3}=", prompt):
                found[int(match[1])].append(prompt)
        return dict(found)
