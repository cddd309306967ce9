"""Writes tracks.csv, which has a row for each object in each frame where it is seen."""

import csv
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from reelwright.io.files import WriteTarget, atomic_path
from reelwright.media.video import Video
from reelwright.tasks.segment.outputs.regions import Region

_COLUMNS = ("frame", "time", "id", "x", "y", "width", "height", "centre_x", "centre_y", "area")


@contextmanager
def tracks_writer(target: WriteTarget, video: Video) -> Iterator[Callable[[int, Sequence[Region]], None]]:
    """Yield a function that takes each frame's number and regions in turn."""
    with atomic_path(target) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(_COLUMNS)

        def write(number: int, regions: Sequence[Region]) -> None:
            time = f"{video.timestamps[number]:.6f}" if video.timed else "NaN"
            for region in regions:
                x, y = region.centre
                table.writerow((number, time, region.id, *region.box, f"{x:.3f}", f"{y:.3f}", region.area))

        yield write
