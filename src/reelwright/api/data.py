"""Opening and packing data. Nothing here needs torch."""

from pathlib import Path
from typing import Any

from reelwright.core.files import PathLike
from reelwright.core.settings import DataSettings, PackSettings, Size, height_and_width
from reelwright.packs.cache import Data, open_data, tell_warnings
from reelwright.packs.reader import Pack
from reelwright.packs.writer import write_pack
from reelwright.sources.dataset import Dataset


def open_dataset(data: Data, **options: Any) -> Dataset:
    """Open a folder of class folders, a label list or a pack. No video is read yet.

    The options are the flags that describe data: `root`, `limit` and `deinterlace`.
    """
    return open_data(data, DataSettings.of(options))


def pack(data: Data, out: PathLike, *, size: Size | None = None, lossless: bool = False, **options: Any) -> Pack:
    """Pack data, in its order, into the folder `out`. What that holds already is not packed again.

    `size` is the model's input, if it is over 224. `lossless` keeps the scaled RGB pixels exactly.
    The options are those of `open_dataset`, and `skip_bad`.
    """
    settings = DataSettings.of(options)
    source = open_data(data, settings)
    wanted = PackSettings.for_size(
        None if size is None else height_and_width(size), lossless=lossless, deinterlace=settings.deinterlace
    )
    packed = write_pack(source, Path(out).expanduser(), wanted, settings.skip_bad)
    tell_warnings(packed)
    return packed
