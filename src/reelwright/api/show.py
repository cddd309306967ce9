"""Draws the samples that a model will be given."""

from pathlib import Path
from typing import Annotated, Unpack

import numpy as np
from annotated_types import Interval

from reelwright.api.resolving import configure, task_for
from reelwright.config.base import require_valid
from reelwright.data.input_files import InputFiles, given_paths
from reelwright.data.opening import Data, open_data, with_labels
from reelwright.data.sources.dataset import limit_examples
from reelwright.data.sources.unused_settings import refuse_unused_settings
from reelwright.io.errors import UsageError
from reelwright.io.files import PathLike
from reelwright.io.outputs import Outputs
from reelwright.io.progress import format_count, info
from reelwright.keywords import ShowKeywords
from reelwright.media.drawing import sheets
from reelwright.media.writing import gif_frame_milliseconds

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".gif": "GIF"}


def show(
    data: Data,
    out: PathLike,
    *,
    count: int = 12,
    timeline: bool = False,
    augment: bool = True,
    **options: Unpack[ShowKeywords],
) -> Path:
    """Draw training clips with their labels. Only the videos that are shown are read.

    Args:
        data: Any data that `train` takes.
        out: A .png or .jpg for a contact sheet, or a .gif for an animation.
        count: The number of clips, from 1 to 200, taken from each class in turn.
        timeline: Draw each clip's frames in a row, with their times.
        augment: Without it, the clips are those of evaluation.
        **options: The flags of `reelwright show`, which describe the data and the clips.

    Example:
        ```python
        rw.show("videos/", "sheet.png", count=24)
        ```
    """
    target = Path(out).expanduser()
    given = dict(options)
    data = with_labels(data, given)
    kind = _FORMATS.get(target.suffix.lower())
    if kind is None or (timeline and kind == "GIF"):
        raise UsageError(
            f"--out is {target}. End it in .png or .jpg for a sheet or a timeline, or in .gif for an animation."
        )
    require_valid(Annotated[int, Interval(ge=1, le=200)], count=count)
    stated, config = configure("show", given, data)
    config.refuse_unused(out=out, augment=augment)
    source = open_data(data, config)
    task = task_for(source, stated, given)
    config = task.config("show", given)
    refuse_unused_settings(config, [source])
    chosen = limit_examples(source.select(np.random.default_rng(config.seed).permutation(len(source)).tolist()), count)
    output = Outputs("picture", InputFiles(given_paths(data, config), source), config.overwrite).file(target)
    chosen = chosen.select(sorted(range(len(chosen)), key=chosen.column("labels").__getitem__))
    clips, fps, description, legend = task.preview(chosen, config, augment)
    legends = [legend] if legend else []
    with output.writing() as partial:
        if kind == "GIF":
            first, *rest = (sheets.side_by_side(frame, *legends) for frame in sheets.animation(clips))
            first.save(
                partial, kind, save_all=True, append_images=rest, duration=gif_frame_milliseconds(fps or 10), loop=0
            )
        else:
            sheet = (sheets.timeline if timeline else sheets.contact_sheet)(clips)
            sheets.side_by_side(sheet, *legends).save(partial, kind, quality=92)
    info(f"Drew {format_count(len(clips), 'clip')} of {description}.")
    return target
