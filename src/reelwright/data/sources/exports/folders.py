"""Reads the annotations that are spread over many files: one for each recording, or one for each class."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from reelwright.config.data import DataConfig
from reelwright.data.sources.dataset import ExampleTable
from reelwright.data.sources.exports import deepethogram, frame_labels, thumos
from reelwright.data.sources.exports.examples import examples_from_export
from reelwright.data.sources.exports.intervals import Export, ExportFile
from reelwright.data.sources.exports.reading import explicit_columns, finish_export, read_exports
from reelwright.data.sources.exports.table import separator_candidates
from reelwright.data.sources.exports.video_finder import VideoFinder
from reelwright.data.sources.lists.examples import list_root
from reelwright.data.sources.lists.sheet import read_list_text
from reelwright.io.errors import ReelwrightError


def open_label_files(given: Path, files: Sequence[Path], settings: DataConfig) -> ExampleTable | None:
    """Return the examples of the label files among these, if there are any. `given` is one, or their folder."""
    explicit = explicit_columns(given, settings.columns)
    if explicit is None or settings.needs.masks == "required" or settings.needs.raw_arrays:
        return None

    def with_root(folder: Path) -> ExportFile:
        return ExportFile(given, settings, VideoFinder(list_root(given, settings, folder), settings), explicit)

    per_frame = [path for path in files if frame_labels.is_labels_file(path) and given in (path, *path.parents[:2])]
    if per_frame and frame_labels.recognises(_text(per_frame[0], settings)):
        file = with_root(Path(os.path.normpath(per_frame[0].parent / "..")))
        return _examples([frame_labels.read(per_frame, file)], file).using("official_split")
    if not given.is_dir() or not any(deepethogram.is_labels_file(one) or thumos.is_class_file(one) for one in files):
        return None
    file = with_root(given)
    members = [replace(file, path=path) for path in files if deepethogram.is_labels_file(path)]
    if not any(map(_is_deepethogram, members[:3])):
        members = [replace(file, path=path) for path in files if thumos.is_class_file(path)]
        if not any(thumos.recognises(_text(member.path, settings), member) for member in members[:3]):
            return None
    exports = []
    for member in members:
        if not (found := list(read_exports(member))):
            file.skip(
                str(member.path), "unreadable", "is not laid out as the other label files are", "Mend or remove it."
            )
        exports += found
    return _examples(exports, file)


def _text(path: Path, settings: DataConfig) -> str:
    """Return a file's text, or none if it has none, since a folder of videos may hold any other files."""
    with suppress(ReelwrightError):
        return read_list_text(path, settings)
    return ""


def _is_deepethogram(file: ExportFile) -> bool:
    candidates = separator_candidates(file.path, _text(file.path, file.settings))
    return any(deepethogram.recognises(head, file) for head, _ in candidates)


def _examples(exports: Sequence[Export], file: ExportFile) -> ExampleTable:
    export = finish_export(exports, file)
    return examples_from_export(str(file.path), export, file.settings, file.videos.root).using("encoding")
