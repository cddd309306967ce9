"""Keeps what reelwright wrote into a folder of data from becoming data."""

import os
from collections.abc import Sequence
from pathlib import Path

from reelwright.data.sources.names import is_media_name, is_zarr_name
from reelwright.io.output_manifest import MANIFEST_NAME, OutputManifest
from reelwright.io.progress import format_count, info


def find_outputs(folder: Path, files: Sequence[Path], even_alone: bool = False) -> set[Path]:
    """Finds the outputs below a folder. Unless `even_alone`, none count if it has no other videos or images."""
    parents = {Path(name) for name in set(map(os.path.dirname, files))}
    folders = {path for parent in parents for path in (parent, *parent.parents) if path.is_relative_to(folder)}
    manifests = (OutputManifest(path) for path in folders if os.path.isfile(path / MANIFEST_NAME))
    outputs = {file for manifest in manifests for file in manifest.files()}
    in_stores = (file for file in outputs if ".zarr" in str(file).lower())
    outputs |= {parent for file in in_stores for parent in file.parents if is_zarr_name(parent.name)}
    if outputs and (even_alone or any(is_media_name(file.name) and file not in outputs for file in files)):
        return outputs
    return set()


def exclude_outputs(folder: Path, files: list[Path], outputs: set[Path]) -> list[Path]:
    """Drops the outputs from the files, and says so where one of them could have been data."""
    if not outputs:
        return files
    if skipped := [file for file in files if file in outputs and is_media_name(file.name)]:
        info(
            f"{folder}: passed over {format_count(len(skipped), 'file')} that reelwright wrote, such as {skipped[0]}. "
            f"To use them as data, delete the hidden {MANIFEST_NAME} in their --out folder."
        )
    return [file for file in files if file not in outputs]
