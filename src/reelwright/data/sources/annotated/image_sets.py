"""Reads DAVIS's ImageSets: lists with a line for each video, or with a line for each frame and its mask."""

import re
from pathlib import Path
from unicodedata import normalize

from reelwright.config.data import DataConfig
from reelwright.data.sources.names import split_in_name, strip_invisible, subfolders, visible_entries
from reelwright.io.errors import ReelwrightError
from reelwright.io.progress import info
from reelwright.io.text_files import read_text

_FRAME = re.compile(r"(?:^|/)JPEGImages/(?:[^/]+/)??([^/]+)/([^/]+?)\.(?:jpe?g|png)(?:[\s,]|$)", re.IGNORECASE)


def is_image_set(path: Path) -> bool:
    return path.suffix.lower() == ".txt" and any(
        above.name.lower() == "imagesets" for above in path.absolute().parents[:2]
    )


def read_image_set(path: Path, encoding: str | None) -> dict[str, tuple[str, ...]]:
    """Returns the videos in their order, each with the frames that are named for it."""
    videos: dict[str, list[str]] = {}
    for number, raw_line in enumerate(read_text(path, encoding).split("\n"), 1):
        line = normalize("NFC", strip_invisible(raw_line)).replace("\\", "/")
        if not line or line.startswith("#"):
            continue
        frame = _FRAME.search(line)
        video = frame[1] if frame else line.strip("/")
        if "/" in video or not video.strip(".") or "\0" in video:
            raise ReelwrightError(
                f"{path}: line {number} is {raw_line[:80]!r}. Write the name of a video's folder, or the path of a "
                "frame, as in /JPEGImages/480p/NAME/00000.jpg."
            )
        videos.setdefault(video, []).extend([frame[2]] if frame else [])
    return {video: tuple(frames) for video, frames in videos.items()}


def choose_lists(image_sets: Path, resolution: str | None, settings: DataConfig) -> dict[Path, str | None]:
    """Returns each list that is to be read, with its split. One that joins splits, as trainval does, comes last."""
    folders = subfolders(image_sets)
    years = {int(name): folder for name, folder in folders.items() if re.fullmatch(r"20[0-9][0-9]", name)}
    if resolution in folders:  # as the download of 2016 has them
        years.setdefault(2016, folders[resolution])
    if not years:
        return next(filter(None, map(_lists_in, [image_sets, *folders.values()])), {})
    if settings.davis_year not in (None, *years):
        available = ", ".join(map(str, years))
        raise ReelwrightError(
            f"{image_sets}: has no lists for {settings.davis_year}. Give --davis-year one of {available}."
        )
    lists = {year: _lists_in(folder) for year, folder in years.items()}
    # The lists of 2019 add only test videos to those of 2017.
    year = settings.davis_year or max(lists, key=lambda y: ("train" in lists[y].values(), y))
    if len(years) > 1 and settings.davis_year is None:
        info(f"{image_sets}: using the lists of {year}. --davis-year chooses another year.")
    return lists[year]


def merges_objects(path: Path, settings: DataConfig) -> bool:
    """Tells whether a list is from DAVIS 2016, which has one object a video.

    The download of 2017 has those lists beside masks that tell the objects apart. A folder 2016 by itself may be a
    user's data, whose ids are to stay.
    """
    folder = path.absolute().parent
    return folder.name == "2016" and (settings.davis_year == 2016 or folder.with_name("2017").is_dir())


def _lists_in(folder: Path) -> dict[Path, str | None]:
    paths = [Path(e.path) for e in visible_entries(folder) if e.is_file() and e.name.lower().endswith(".txt")]
    splits = {path: "test" if path.stem.lower().startswith("test") else split_in_name(path.stem) for path in paths}
    return dict(sorted(splits.items(), key=lambda pair: ("train", "val", "test", None).index(pair[1])))
