"""Keeps what reelwright wrote into a folder of data from becoming data."""

import os
from collections.abc import Sequence
from pathlib import Path

from reelwright.data.sources.names import VIDEO_SUFFIXES
from reelwright.io.output_manifest import MANIFEST_NAME, OutputManifest
from reelwright.io.progress import count_text, say
from reelwright.media.pictures import IMAGE_SUFFIXES

_FOOTAGE_SUFFIXES = (*VIDEO_SUFFIXES, *IMAGE_SUFFIXES, ".npy")


def outputs_among(folder: Path, files: Sequence[Path]) -> set[Path]:
    """Finds the outputs below a folder. If it has no other footage they are the data, and none count."""
    parents = {Path(name) for name in set(map(os.path.dirname, files))}
    places = {place for parent in parents for place in (parent, *parent.parents) if place.is_relative_to(folder)}
    manifests = (OutputManifest(place) for place in places if os.path.isfile(place / MANIFEST_NAME))
    outputs = {file for manifest in manifests for file in manifest.files()}
    if outputs and any(_is_footage(file) and file not in outputs for file in files):
        return outputs
    return set()


def without_outputs(folder: Path, files: list[Path], outputs: set[Path]) -> list[Path]:
    """Says so where one of them could have been data."""
    if not outputs:
        return files
    if passed := [file for file in files if file in outputs and _is_footage(file)]:
        say(
            f"{folder}: passed over {count_text(len(passed), 'file')} that reelwright wrote, such as {passed[0]}. "
            f"To use them as data, delete the hidden {MANIFEST_NAME} in their --out folder."
        )
    return [file for file in files if file not in outputs]


def _is_footage(file: Path) -> bool:
    return file.name.lower().endswith(_FOOTAGE_SUFFIXES)
