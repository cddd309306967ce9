"""Batches of clips, in an order that depends on the seed and the epoch alone."""

import functools
import gc
import itertools
import math
import shutil
import signal
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate, get_worker_info

from reelwright.config.input_size import require_frames_fit
from reelwright.config.settings import require_within_bounds
from reelwright.data.loader.clips import ClipDataset, ClipKey
from reelwright.data.loader.order import epoch_order
from reelwright.data.loader.workers import lack_of_memory, share, watched
from reelwright.io.errors import ReelwrightError
from reelwright.io.processes import map_ahead
from reelwright.io.progress import bytes_text, warn
from reelwright.io.ranks import neighbours

Item = TypeVar("Item")
Job = TypeVar("Job")
Made = TypeVar("Made")

_BATCHES_AHEAD = 2
_SHARED_MEMORY = Path("/dev/shm")


@dataclass(frozen=True)
class Batch:
    frames: Tensor
    """uint8 RGB (B, T, C, H, W), with the channels last in memory."""
    indices: Tensor
    """(B, T) frame numbers."""
    labels: Tensor
    ids: list[str]
    _colours: Tensor | None = None

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (self.frames,) if self._colours is None else (self.frames, self._colours)

    def pin_memory(self) -> Self:
        return replace(self, frames=self.frames.pin_memory())


def endless_batches(
    rows: Sequence[int], batch_size: int, seed: int, first_step: int, pieces: NDArray[np.int64] | None = None
) -> Iterator[list[ClipKey]]:
    """Epoch after epoch with no seam, so that every batch is full and depends only on its step.

    `pieces` are those of the pack that the rows belong to.
    """
    first_epoch, skipped = divmod(first_step * batch_size, len(rows))
    own = None if pieces is None else pieces[np.asarray(rows)]
    draws = (
        ClipKey(rows[at], epoch)
        for epoch in itertools.count(first_epoch)
        for at in epoch_order(len(rows), seed, epoch, own)[skipped if epoch == first_epoch else 0 :]
    )
    while True:
        yield list(itertools.islice(draws, batch_size))


def clip_loader(clips: ClipDataset, batch_size: int = 8, workers: int = 0) -> "ClipLoader":
    """Batches that hold every clip once: shuffled by seed and epoch for training, and otherwise in order.

    They are the same for any number of `workers`. With 0, a thread loads ahead in this process.
    """
    require_within_bounds(batch_size=batch_size, workers=workers)
    require_frames_fit(min(batch_size, len(clips)) * clips.sampling.frames, clips.size, "batch_size")
    return ClipLoader(clips, batch_size, workers)


class Loader(Generic[Job, Made]):
    """Makes batches ahead of their use: in worker processes, or with none in a thread."""

    def __init__(self, make: Callable[[Job], Made], batch_bytes: int, workers: int, pin: bool, shielded: bool) -> None:
        """`shielded` workers outlast a SIGTERM, which leaves time for a checkpoint. They must be closed."""
        self._batches, self._jobs = _Batches(make), _Jobs()
        workers = _workers_that_fit(workers, batch_bytes)
        self._processes: DataLoader[Made | ReelwrightError] | None = None
        if workers:
            self._processes = DataLoader(
                self._batches,
                batch_size=None,
                sampler=self._jobs,
                num_workers=workers,
                prefetch_factor=_BATCHES_AHEAD,
                persistent_workers=True,
                worker_init_fn=_shielded if shielded else _set_up,
                pin_memory=pin,
                generator=torch.Generator(),  # or starting workers would draw from the model's random numbers
            )

    def close(self) -> None:
        if (running := getattr(self._processes, "_iterator", None)) is not None:
            running._shutdown_workers()

    def load(self, jobs: Iterable[Job]) -> Generator[Made, None, None]:
        """One batch for each job, in order."""
        self._jobs.current = jobs
        # Decoding and scaling release the interpreter's lock, so one thread overlaps them with the model.
        processes = self._processes
        for result in map_ahead(self._batches.__getitem__, jobs, 1) if processes is None else watched(processes):
            if isinstance(result, ReelwrightError):
                raise result
            yield result


class ClipLoader(Loader[Sequence[ClipKey], Batch]):
    def __init__(
        self, clips: ClipDataset, batch_size: int, workers: int, pin: bool = False, shielded: bool = False
    ) -> None:
        self._clips, self.batch_size = clips, batch_size
        batch_bytes = batch_size * clips.sampling.frames * math.prod(clips.size) * 3
        super().__init__(functools.partial(_batch_of, clips), batch_bytes, workers, pin, shielded)

    def __len__(self) -> int:
        return math.ceil(len(self._clips) / self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        clips, epoch = self._clips, self._clips.epoch
        count, size = len(clips), self.batch_size
        rows = epoch_order(count, clips.seed, epoch, clips.pack.pieces()) if clips.train else np.arange(count)
        return self.load(
            [clips.draw(row, epoch) for row in rows[at : at + size].tolist()] for at in range(0, count, size)
        )

    def training_jobs(self, rows: Sequence[int], seed: int, first: int) -> Iterator[list[ClipKey]]:
        return endless_batches(rows, self.batch_size, seed, first, self._clips.pack.pieces())

    def best_order(self, draws: Sequence[ClipKey]) -> list[int]:
        return list(range(len(draws)))


def in_batches(items: Sequence[Item], batch_size: int) -> list[Sequence[Item]]:
    return [items[start : start + batch_size] for start in range(0, len(items), batch_size)]


class _Jobs:
    """Lets workers that stay alive be given new work."""

    current: Iterable[Any] = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.current)


class _Batches(Dataset[Made | ReelwrightError], Generic[Job, Made]):
    def __init__(self, make: Callable[[Job], Made]) -> None:
        self._make = make

    def __getitem__(self, job: Job) -> Made | ReelwrightError:
        try:
            made = self._make(job)
            if get_worker_info() is not None:
                share(made)
            return made
        except ReelwrightError as error:
            return error  # raised in a worker, it would come back wrapped in a traceback
        except (RuntimeError, MemoryError) as error:
            if lack := lack_of_memory(error):
                return lack
            raise


def _batch_of(dataset: ClipDataset, draws: Sequence[ClipKey]) -> Batch:
    clips = [dataset.load(draw) for draw in draws]
    # In a worker, default_collate stacks straight into shared memory.
    frames = default_collate([clip.frames.permute(0, 2, 3, 1) for clip in clips])
    colours = dataset.colours_left(draws, frames.numpy())
    indices, labels = torch.tensor([c.indices for c in clips]), torch.tensor([c.label for c in clips])
    return Batch(frames.permute(0, 1, 4, 2, 3), indices, labels, [clip.id for clip in clips], colours)


def _set_up(worker: int) -> None:
    cv2.setNumThreads(0)
    gc.freeze()  # a collection would write to every object of the parent, and so copy them all


def _shielded(worker: int) -> None:
    _set_up(worker)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


def _workers_that_fit(workers: int, batch_bytes: int) -> int:
    """Workers hand batches over in shared memory. Containers have little, and a worker dies when it runs out."""
    if not workers or not _SHARED_MEMORY.is_dir():
        return workers
    free = shutil.disk_usage(_SHARED_MEMORY).free // neighbours()
    fit = min(workers, max(0, (free // batch_bytes - 2) // _BATCHES_AHEAD))
    if fit < workers:
        warn(
            f"{workers} loader workers need {bytes_text((workers * _BATCHES_AHEAD + 2) * batch_bytes)} of shared "
            f"memory, and {_SHARED_MEMORY} has {bytes_text(free)} free, so {fit} are used. "
            "Enlarge it (docker run --shm-size) or lower the batch size."
        )
    return fit
