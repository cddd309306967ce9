"""Logs a fit's metrics to TensorBoard."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from reelwright.io.extras import import_extra
from reelwright.runtime.run_folder import RunFolder


def require_tensorboard() -> None:
    import_extra("tensorboard", "tensorboard", "--tensorboard")


@contextmanager
def tensorboard_writer(run: RunFolder, fit: str) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Yield a function that writes a log record. The records so far are written again, so each step appears once."""
    from torch.utils.tensorboard import SummaryWriter

    folder = run.events / fit.replace(" ", "-")
    for earlier in folder.glob("events.out.tfevents.*"):
        earlier.unlink()
    with closing(SummaryWriter(str(folder), flush_secs=10)) as writer:

        def add(record: Mapping[str, Any]) -> None:
            for name in record.keys() - {"fit", "step"}:
                writer.add_scalar(name, record[name], record["step"])

        for record in run.records():
            if record["fit"] == fit:
                add(record)
        yield add
