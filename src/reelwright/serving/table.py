"""The CSV that predict and eval write."""

from collections.abc import Sequence
from pathlib import Path

from reelwright.core.errors import UsageError
from reelwright.core.files import PathLike
from reelwright.core.progress import count_text, say
from reelwright.packs.cache import Data
from reelwright.tasks.predictions import Prediction, is_predictions_file, write_predictions
from reelwright.training.run_folder import RunFolder

_HEADERS_OF_SCORES = (b"path,first_frame,windows,mse,", b"path,object,first_frame,frames,")


def table_path(out: PathLike | None, data: Data, run: RunFolder | None) -> Path | None:
    """Only an earlier table of predictions is replaced, and not the run's own or one that is being read."""
    if out is None:
        return None
    path = Path(out).expanduser()
    target = path if path.suffix.lower() == ".csv" else path / "predictions.csv"
    if target.is_file():
        given = data if isinstance(data, list | tuple) else [data]
        spared = [
            *([run.predictions] if run else []),
            *(Path(one).expanduser() for one in given if isinstance(one, str | Path)),
        ]
        if not _is_ours(target) or target.resolve() in [file.resolve() for file in spared]:
            raise UsageError(f"{target}: is there already, and would be lost. Give another --out.")
    return target


def _is_ours(table: Path) -> bool:
    with table.open("rb") as file:
        return is_predictions_file(table) or file.read(64).startswith(_HEADERS_OF_SCORES)


def write_table(
    target: Path, predictions: Sequence[Prediction], multi_label: bool, truth: Sequence[tuple[str, ...]] | None = None
) -> None:
    write_predictions(target, predictions, multi_label, truth)
    say(f"Wrote {count_text(len(predictions), 'row')} to {target}.")
