"""Tells which kind of data a path holds, and reads it."""

from pathlib import Path

from reelwright.core.errors import ReelwrightError
from reelwright.core.settings import DataSettings
from reelwright.media.footage import VideoFile
from reelwright.sources.dataset import Example, ExampleList
from reelwright.sources.folders import is_video_name, read_class_folders
from reelwright.sources.label_list import read_label_list


def is_list_name(name: str) -> bool:
    return name.lower().endswith((".csv", ".tsv", ".txt"))


def open_source(path: Path, settings: DataSettings) -> ExampleList:
    if not path.exists():
        raise ReelwrightError(f"{path}: there is no such file or folder. Check the path.")
    if path.is_dir():
        examples = read_class_folders(path, settings)
    elif is_video_name(path.name):
        examples = [Example(path.name, (), None, None, VideoFile(str(path), settings.deinterlace))]
    else:
        examples = read_label_list(path, settings)
    return ExampleList(str(path), examples)
