"""The CSV that predict and eval write."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from reelwright.data.packs.input_files import InputFiles
from reelwright.io.errors import UsageError
from reelwright.io.files import PathLike
from reelwright.io.outputs import OutputFile, Outputs
from reelwright.io.progress import count_text, say
from reelwright.runtime import distributed
from reelwright.tasks.classify.predictions import Prediction, write_predictions

Result = TypeVar("Result")


def table_file(out: PathLike | None, inputs: InputFiles, overwrite: bool) -> OutputFile | None:
    """`out` is a .csv, or a folder for predictions.csv."""
    if out is None:
        return None
    path = Path(out).expanduser()
    if path.suffix.lower() != ".csv":
        if path.is_file():
            raise UsageError(f"--out is {path}, which is a file of another kind. Give a .csv or a folder.")
        path /= "predictions.csv"
    return Outputs("table of predictions", inputs, overwrite).file(path)


def holding(target: OutputFile | None, work: Callable[[], Result]) -> Result:
    """Calls `work`, while the process that will write the table keeps other commands from it."""
    if target is None or distributed.rank():
        return work()
    with target.locked():
        return work()


def write_table(
    target: OutputFile,
    predictions: Sequence[Prediction],
    multi_label: bool,
    truth: Sequence[tuple[str, ...]] | None = None,
) -> None:
    write_predictions(target, predictions, multi_label, truth)
    say(f"Wrote {count_text(len(predictions), 'row')} to {target}.")
