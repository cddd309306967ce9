"""The two things that a classifier can learn from: its inputs, or their features from a frozen backbone."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from reelwright.data.loader.augmentation import Augmentation
from reelwright.data.loader.batches import batched, endless_batches
from reelwright.data.loader.clips import ClipKey
from reelwright.data.loader.preprocessing import InputSpec, Loader, Sequences
from reelwright.data.loader.views import SHORT_VIDEO_CLIPS
from reelwright.data.packs.reader import Pack
from reelwright.encoders.weights.tensor_files import read_tensors, write_tensors
from reelwright.engine.loop import Batches, in_pieces
from reelwright.engine.partition import FINAL
from reelwright.engine.train_step import training_mode
from reelwright.io.progress import ProgressBar
from reelwright.runtime import distributed
from reelwright.runtime.hardware import Hardware
from reelwright.runtime.inference import run_inference
from reelwright.tasks.classify.config import ClassifyTrainConfig
from reelwright.tasks.classify.data import ClassifierData
from reelwright.tasks.classify.inference import Uint8Input
from reelwright.tasks.classify.models.base import Classifier
from reelwright.tasks.classify.network import Learner
from reelwright.tasks.classify.unrolling import UnrolledClassifier

CALIBRATION_CLIPS = 48
"""So many are read at the start of a fit, to standardise the head's input."""
_BATCHES_A_PIECE = 16
_CALIBRATION_SEQUENCES = 512


def few_draws(reading: InputSpec, pack: Pack, rows: Iterable[int]) -> list[ClipKey]:
    """Return the fixed views of these videos, but of a long one only as many clips as a short one has."""
    crops = reading.views.crops or 1
    few = []
    for _, views in itertools.groupby(reading.draws(pack, rows), key=lambda draw: draw.row):
        clips = batched(list(views), crops)
        count = len(clips) if reading.views.placed else min(len(clips), SHORT_VIDEO_CLIPS)
        few += [draw for place in np.linspace(0, len(clips) - 1, count).round() for draw in clips[int(place)]]
    return few


class Feed(Protocol):
    hardware: Hardware

    @property
    def learner(self) -> nn.Module:
        """The part of the network that the loop trains."""

    def begin(self, rows: list[int]) -> None:
        """Ready the network for a fit on these training rows."""

    def batches(self, rows: list[int], batch_size: int, first: int) -> Batches: ...

    def logits(self, rows: list[int], quick: bool) -> tuple[Tensor, list[ClipKey]]:
        """For the fixed views of these validation rows. If `quick`, one clip a video will do."""


class InputFeed:
    def __init__(
        self,
        learner: Learner,
        dataset: ClassifierData,
        reading: InputSpec,
        settings: ClassifyTrainConfig,
        hardware: Hardware,
        batch_size: int,
    ) -> None:
        self.dataset, self.reading, self.settings, self.hardware = dataset, reading, settings, hardware
        self.on_bytes, self.to_calibrate = Uint8Input(learner.network).to(hardware.device), learner.to_calibrate
        self.learner = UnrolledClassifier(learner.network, settings.unroll) if settings.unroll else self.on_bytes
        data, held, pin = dataset.data, dataset.held, hardware.device == "cuda"
        augmentation = replace(Augmentation.of(settings), on_device=pin and not settings.unroll)
        how = {"augmentation": augmentation, "seed": settings.seed, "backwards_from": data.backwards_from}
        self.loader = reading.loader(data.pack, batch_size, hardware.workers, pin, **how)
        # A loader of its own, since validation comes in the middle of the other's work.
        self.held_loader = reading.loader(
            held.pack, batch_size, hardware.workers // 2, pin, backwards_from=held.backwards_from
        )

    def close(self) -> None:
        self.loader.close()
        self.held_loader.close()

    def through(self, function: Callable[..., Tensor], loader: Loader, draws: Sequence[ClipKey]) -> Tensor:
        return run_inference(lambda *inputs: function(*self.on_bytes.floats(*inputs)), loader, draws, self.hardware)

    def begin(self, rows: list[int]) -> None:
        if (network := self.to_calibrate) is not None:
            torch.manual_seed(self.settings.seed)
            training_mode(network, bool(self.settings.freeze_norm))
            count = _CALIBRATION_SEQUENCES if isinstance(self.reading, Sequences) else CALIBRATION_CLIPS
            draws = next(endless_batches(rows, count, self.settings.seed, 0, self.dataset.data.pack.pieces()))
            draws = draws[
                : max(1, count // self.loader.batch_size) * self.loader.batch_size
            ]  # BatchNorm wants no batch of one
            network.calibrate(self.through(network.to_calibrate, self.loader, draws))

    def batches(self, rows: list[int], batch_size: int, first: int) -> Batches:
        whole = self._whole_batches(rows, first)
        return in_pieces(whole, self.learner.pieces) if isinstance(self.learner, UnrolledClassifier) else whole

    def _whole_batches(self, rows: list[int], first: int) -> Batches:
        seed = self.settings.seed
        whole = self.dataset.jobs(rows, lambda own, start: self.loader.training_jobs(own, seed, start), seed, first)
        jobs, same_jobs = itertools.tee(map(distributed.local_batch, whole))
        with closing(self.loader.load(jobs)) as batches:
            for batch, draws in zip(batches, same_jobs, strict=False):
                yield batch.inputs, self.dataset.data.targets(np.array([draw.row for draw in draws]))

    def logits(self, rows: list[int], quick: bool) -> tuple[Tensor, list[ClipKey]]:
        draws = list(map(ClipKey, rows)) if quick else self.reading.draws(self.dataset.held.pack, rows)
        function = self.on_bytes.for_pool(self.reading.views.pool)
        return run_inference(function, self.held_loader, draws, self.hardware, "" if quick else "Scoring"), draws


class FrozenFeed:
    def __init__(self, clips: InputFeed, views: int, folder: Path) -> None:
        network, dataset, reading = clips.on_bytes.network.eval(), clips.dataset, clips.reading
        assert isinstance(network, Classifier)
        self.learner: nn.Module = network.head
        self.hardware = replace(clips.hardware, precision="fp32")
        self._clips, self._network = clips, network
        # A long video is judged by all its clips. To learn from it, a few of them do.
        few = draws = few_draws(reading, dataset.data.pack, range(len(dataset.data.pack)))
        if dataset.held is dataset.data:
            validated = [row for fold in dataset.partition.fits.values() for row in fold.val]
            draws = self._held_draws = sorted({*few, *reading.draws(dataset.data.pack, validated)})
        else:
            self._held_draws = reading.draws(dataset.held.pack, range(len(dataset.held.pack)))
        draws = draws + [ClipKey(row, epoch) for epoch in range(views) for row in dataset.partition.fits[FINAL].train]

        def features(name: str, loader: Loader, wanted: list[ClipKey]) -> Tensor:
            """Stored in pieces, so that an interruption loses little. On other hardware they have another size."""
            pieces, done, size = [], 0, loader.batch_size * _BATCHES_A_PIECE * distributed.world_size()
            with ProgressBar("Features", len(wanted)) as bar:
                while done < len(wanted):
                    if not distributed.run_on_rank0(
                        (file := folder / f"{name}-features-from-{done}.safetensors").exists
                    ):
                        made = {"features": clips.through(network.forward_features, loader, wanted[done : done + size])}
                        distributed.run_on_rank0(partial(write_tensors, file, made))
                    pieces.append(distributed.run_on_rank0(partial(read_tensors, file))[0]["features"])
                    done += len(pieces[-1])
                    bar.advance(len(pieces[-1]))
            return torch.cat(pieces)

        self._features = self._held_features = features("data", clips.loader, draws)
        if dataset.held is not dataset.data:
            self._held_features = features("held", clips.held_loader, self._held_draws)
        self._places: dict[int, list[int]] = {}
        learnt = set(few)
        for place, draw in enumerate(draws):
            if draw.epoch is not None or draw in learnt:
                self._places.setdefault(draw.row, []).append(place)

    def begin(self, rows: list[int]) -> None:
        if self._clips.to_calibrate is not None:
            self._network.calibrate(self._features[[place for row in rows for place in self._places[row]]])

    def batches(self, rows: list[int], batch_size: int, first: int) -> Batches:
        dataset, seed = self._clips.dataset, self._clips.settings.seed
        whole = dataset.jobs(rows, lambda own, start: endless_batches(own, batch_size, seed, start), seed, first)
        for draws in map(distributed.local_batch, whole):
            places = [self._places[row][(row + (epoch or 0)) % len(self._places[row])] for row, epoch, _ in draws]
            yield (self._features[places],), dataset.data.targets(np.array([draw.row for draw in draws]))

    def logits(self, rows: list[int], quick: bool) -> tuple[Tensor, list[ClipKey]]:
        places = np.flatnonzero(np.isin([draw.row for draw in self._held_draws], rows)).tolist()
        head = (
            self._network.eval().last_step_logits if self._clips.reading.views.pool == "last" else self.learner.eval()
        )
        with torch.no_grad():
            logits = head(self._held_features[places].to(self.hardware.device))
        return logits.cpu(), [self._held_draws[place] for place in places]
