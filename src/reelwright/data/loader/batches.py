"""Loads batches of clips, in an order that depends on the seed and the epoch alone."""

import functools
import gc
import itertools
import math
import shutil
import signal
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, Self, TypeVar, cast

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate

from reelwright.config.base import require_valid
from reelwright.config.input_size import require_frames_fit
from reelwright.config.types import BatchSize, Workers
from reelwright.data.loader.clips import ClipDataset, ClipKey
from reelwright.data.loader.shared_buffers import BATCHES_KEPT, BufferPool
from reelwright.data.loader.shuffling import epoch_order
from reelwright.data.loader.workers import explain_memory_error, iterate_checked
from reelwright.io.errors import ReelwrightError
from reelwright.io.processes import prefetch_map
from reelwright.io.progress import format_bytes, warn
from reelwright.io.ranks import local_world_size

Item = TypeVar("Item")
Job = TypeVar("Job")
Result = TypeVar("Result")

_BATCHES_AHEAD = 2
_SHARED_MEMORY = Path("/dev/shm")
_buffers: BufferPool | None = None
"""Only a worker has these."""


@dataclass(frozen=True)
class Batch:
    """A batch of clips.

    Attributes:
        frames: uint8 RGB (B, T, C, H, W) with the channels last in memory, or the stacked results of the `transform`.
        indices: The (B, T) frame numbers.
        labels: The (B,) indices in the data set's `classes`.
        ids: The B videos' names.
    """

    frames: Tensor
    indices: Tensor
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
    """Yield batches that run on from epoch to epoch, so that each is full and depends only on its step.

    `pieces` are those of the pack that the rows belong to.
    """
    first_epoch, skipped = divmod(first_step * batch_size, len(rows))
    row_pieces = None if pieces is None else pieces[np.asarray(rows)]
    keys = (
        ClipKey(rows[at], epoch)
        for epoch in itertools.count(first_epoch)
        for at in epoch_order(len(rows), seed, epoch, row_pieces)[skipped if epoch == first_epoch else 0 :]
    )
    while True:
        yield list(itertools.islice(keys, batch_size))


def clip_loader(clips: ClipDataset, batch_size: int = 8, workers: int = 0) -> "ClipLoader":
    """Return an iterable of batches that hold every clip once. They are the same for any number of workers.

    Training clips are shuffled by the seed and the epoch, and others come in order. A batch has `frames`, which is
    uint8 (B, T, C, H, W) unless the clips have a transform, `indices` (B, T), `labels` (B,) and `ids`.

    Args:
        clips: The data set. Call its `set_epoch` before each pass.
        batch_size: The number of clips in a batch. The last batch may have fewer.
        workers: The number of loader processes. With 0, a thread loads ahead, unless the clips have a transform.

    Example:
        ```python
        for batch in rw.clip_loader(rw.ClipDataset("my/videos", train=True), batch_size=8, workers=2):
            loss = cross_entropy(network(batch.frames / 255), batch.labels)
        ```
    """
    require_valid(BatchSize, batch_size=batch_size)
    require_valid(Workers, workers=workers)
    require_frames_fit(min(batch_size, len(clips)) * clips.sampling.frames, clips.size, "batch_size")
    return ClipLoader(clips, batch_size, workers)


class Loader(Generic[Job, Result]):
    """Makes batches ahead of their use: in worker processes, or with none in a thread."""

    def __init__(
        self, make: Callable[[Job], Result], batch_bytes: int, workers: int, pin: bool, ignore_signals: bool
    ) -> None:
        """Set up the workers. With `ignore_signals` they outlast SIGTERM for a checkpoint, and must be closed."""
        self._batches = _BatchDataset(make)
        self._jobs = _JobSampler()
        self._prefetch = True
        workers = _workers_that_fit(workers, batch_bytes)
        self._processes: DataLoader[Result | ReelwrightError] | None = None
        if workers:
            batches_kept = BATCHES_KEPT if _free_shared_memory() >= 2 * workers * BATCHES_KEPT * batch_bytes else 0
            self._processes = DataLoader(
                self._batches,
                batch_size=None,
                sampler=self._jobs,
                num_workers=workers,
                prefetch_factor=_BATCHES_AHEAD,
                persistent_workers=True,
                worker_init_fn=functools.partial(_init_worker, ignore_signals, batches_kept),
                pin_memory=pin,
                generator=torch.Generator(),  # or starting workers would draw from the model's random numbers
            )

    def close(self) -> None:
        """Stop the workers. A later load starts new ones."""
        if self._processes is not None and (iterator := self._processes._iterator) is not None:
            iterator._shutdown_workers()  # type: ignore[attr-defined]
            self._processes._iterator = None

    def load(self, jobs: Iterable[Job]) -> Generator[Result, None, None]:
        """Yield one batch for each job, in order."""
        self._jobs.current = jobs
        if self._processes is not None:
            results = iterate_checked(self._processes)
        elif self._prefetch:  # decoding and scaling release the GIL, so one thread overlaps them with the model
            results = prefetch_map(self._batches.__getitem__, jobs, 1)
        else:
            results = map(self._batches.__getitem__, jobs)
        for result in results:
            if isinstance(result, ReelwrightError):
                raise result
            yield result


class ClipLoader(Loader[Sequence[ClipKey], Batch]):
    def __init__(
        self, clips: ClipDataset, batch_size: int, workers: int, pin: bool = False, ignore_signals: bool = False
    ) -> None:
        self._clips = clips
        self.batch_size = batch_size
        clip_bytes = clips.sampling.frames * math.prod(clips.size) * 3
        if workers and clips.transform is not None and len(clips):
            clip_bytes = getattr(clips[0].frames, "nbytes", 0) or clip_bytes
        super().__init__(functools.partial(_load_batch, clips), batch_size * clip_bytes, workers, pin, ignore_signals)
        # In a thread, a transform and the caller's model would draw from torch's one generator at the same time.
        self._prefetch = clips.transform is None

    def __len__(self) -> int:
        return math.ceil(len(self._clips) / self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        clips = self._clips
        epoch = clips.epoch
        rows = (
            epoch_order(len(clips), clips.seed, epoch, clips.pack.remote_pieces())
            if clips.train
            else np.arange(len(clips))
        )
        return self.load([clips.draw(row, epoch) for row in batch] for batch in batched(rows.tolist(), self.batch_size))

    def plan_sampled_pack(self, wanted: bool | None, epochs: float) -> None:
        """Decide whether a run of this many epochs reads a sampled pack."""
        self._clips.plan_sampled_pack(wanted, epochs)
        if self._clips.sampled:
            self.close()  # workers that timed some steps hold the data set as it was

    def training_jobs(self, rows: Sequence[int], seed: int, first: int) -> Iterator[Sequence[ClipKey]]:
        """Yield the keys of each training batch, without end, from the batch `first` on."""
        return endless_batches(rows, self.batch_size, seed, first, self._clips.pack.remote_pieces())

    def batching_order(self, keys: Sequence[ClipKey]) -> list[int]:
        return list(range(len(keys)))


def batched(items: Sequence[Item], batch_size: int) -> list[Sequence[Item]]:
    return [items[start : start + batch_size] for start in range(0, len(items), batch_size)]


class _JobSampler:
    """Lets workers that stay alive be given new work."""

    current: Iterable[Any] = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.current)


class _BatchDataset(Dataset[Result | ReelwrightError], Generic[Job, Result]):
    def __init__(self, make: Callable[[Job], Result]) -> None:
        self._make = make

    def __getitem__(self, job: Job) -> Result | ReelwrightError:
        try:
            batch = self._make(job)
            return batch if _buffers is None else cast(Result, _buffers.send(batch))
        except ReelwrightError as error:
            return error  # raised in a worker, it would come back wrapped in a traceback
        except (RuntimeError, MemoryError) as error:
            if explained := explain_memory_error(error):
                return explained
            raise


def _load_batch(dataset: ClipDataset, keys: Sequence[ClipKey]) -> Batch:
    colours = None
    if dataset.transform is None:
        shape = (len(keys), dataset.sampling.frames, *dataset.size, 3)
        pictures = np.empty(shape, np.uint8) if _buffers is None else _buffers.empty(shape, torch.uint8).numpy()
        clips = [dataset.load(key, out) for key, out in zip(keys, pictures, strict=True)]
        colours = dataset.deferred_colour_changes(keys, pictures)
        frames = torch.from_numpy(pictures).permute(0, 1, 4, 2, 3)
    else:
        clips = [dataset.load(key) for key in keys]
        frames = _collate([clip.frames for clip in clips])
    indices = torch.tensor([clip.indices for clip in clips])
    labels = torch.tensor([clip.label for clip in clips])
    return Batch(frames, indices, labels, [clip.id for clip in clips], colours)


def _collate(results: list[Any]) -> Any:
    """Stack the results of a transform. In a worker, `default_collate` would take fresh shared memory for them."""
    if _buffers is None or type(first := results[0]) is not Tensor:
        return default_collate(results)
    return torch.stack(results, out=_buffers.empty((len(results), *first.shape), first.dtype))


def _init_worker(ignore_signals: bool, batches_kept: int, worker: int) -> None:
    global _buffers
    _buffers = BufferPool(batches_kept)
    cv2.setNumThreads(0)
    gc.freeze()  # a collection would write to every object of the parent, and so copy them all
    if ignore_signals:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _free_shared_memory() -> int:
    """Return this process's share. Only Linux has a limit apart from the memory's."""
    return shutil.disk_usage(_SHARED_MEMORY).free // local_world_size() if _SHARED_MEMORY.is_dir() else sys.maxsize


def _workers_that_fit(workers: int, batch_bytes: int) -> int:
    """Limit the workers to the shared memory that their batches need. A worker dies when that runs out."""
    if not workers:
        return 0
    free = _free_shared_memory()
    fit = min(workers, max(0, (free // batch_bytes - 2) // _BATCHES_AHEAD))
    if fit < workers:
        warn(
            f"{workers} loader workers need {format_bytes((workers * _BATCHES_AHEAD + 2) * batch_bytes)} of shared "
            f"memory, and {_SHARED_MEMORY} has {format_bytes(free)} free, so {fit} are used. "
            "Enlarge it (docker run --shm-size) or lower the batch size."
        )
    return fit
