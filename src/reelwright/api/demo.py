"""A first run that needs no data."""

from pathlib import Path
from typing import Any

from reelwright.data.sources.moving_shapes import DIRECTIONS, draw_annotated_shapes, draw_moving_shapes
from reelwright.io import cache_entries
from reelwright.io.machine import cache_folder
from reelwright.io.progress import command_text, say

_DRAWINGS = {
    "classify": ("moving-shapes", f"that move {', '.join(DIRECTIONS)}"),
    "forecast": ("moving-shapes-to-forecast", "that move steadily"),
    "segment": ("shapes-with-masks", "with their masks"),
}


def demo(data: Path | None, out: Path | None, **options: Any) -> Path:
    """Trains on `data`, or on drawn videos. Without `out` it takes a new folder, so that no earlier run is lost."""
    task, unseen = options.get("task") or "classify", None
    if data is None:
        data, unseen = _drawn(task)
        options["minutes"] = options.get("minutes") or 1
    if out is None:
        out, number = Path("runs/demo" if task == "classify" else f"runs/demo-{task}"), 1
        stem = out.name
        while out.exists():
            number += 1
            out = out.with_name(f"{stem}-{number}")
    from reelwright.api.training import train  # after the first message, as torch takes seconds to import

    train(data, out, **options)
    if unseen:
        say(f"To try the model on video that it has not seen:\n  {_prediction(task, out, unseen)}")
    return out


def _drawn(task: str) -> tuple[Path, Path]:
    """The folder to train on, and one with a few other videos."""
    name, what = _DRAWINGS[task]
    data, unseen = cache_folder() / name, cache_folder() / f"{name}-unseen"
    for folder in (data, unseen):
        cache_entries.use(folder, "the demo's videos", ("*.mp4", "*.png", "*.partial"))
    say(f"Drawing videos of shapes {what} into {data}.")
    if task == "segment":
        draw_annotated_shapes(data)
        draw_annotated_shapes(unseen, videos=1, seed=1)
    else:
        count, size = (60, 64) if task == "forecast" else (30, 96)
        draw_moving_shapes(data, videos_a_class=count, size=size)
        draw_moving_shapes(unseen, videos_a_class=1, size=size, seed=1)
    return data, unseen


def _prediction(task: str, run: Path, unseen: Path) -> str:
    inputs: list[Path | str] = [unseen]
    if task == "forecast":
        inputs += ["--out", "futures"]
    elif task == "segment":
        video = min(unseen.glob("*.mp4"))
        inputs = [video, "--mask", video.with_suffix("") / "00000.png", "--out", "masks"]
    return command_text(map(str, ("predict", run, *inputs)))
