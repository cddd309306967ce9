"""The two things that a classifier can learn from: its inputs, or their features from a frozen backbone."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from reelwright.config.train_settings import TrainSettings
from reelwright.data.checks.groups import Rows
from reelwright.data.loader.augmentation import Augmentation
from reelwright.data.loader.batches import endless_batches, in_batches
from reelwright.data.loader.clips import ClipKey
from reelwright.data.loader.preprocessing import InputSpec, Loader, Sequences
from reelwright.data.loader.views import SHORT_VIDEO_CLIPS
from reelwright.data.packs.reader import Pack
from reelwright.engine.budget import CALIBRATION_CLIPS
from reelwright.engine.checkpoints import read_tensors, write_tensors
from reelwright.engine.loop import Pairs
from reelwright.engine.train_step import training_mode
from reelwright.io.progress import ProgressBar
from reelwright.runtime import distributed
from reelwright.runtime.hardware import Hardware
from reelwright.tasks.classify.data import Partition
from reelwright.tasks.classify.loss import Uint8Input
from reelwright.tasks.classify.models.base import Classifier
from reelwright.tasks.classify.network import Learner
from reelwright.tasks.classify.unrolling import UnrolledClassifier, in_pieces

_BATCHES_A_PIECE = 16
_CALIBRATION_SEQUENCES = 512


def outputs_for(
    function: Callable[..., Tensor], loader: Loader, draws: Sequence[ClipKey], hardware: Hardware, title: str = ""
) -> Tensor:
    """A row for each draw. With a title, progress is shown."""
    batches_of_all = in_batches(loader.best_order(draws), loader.batch_size)
    outputs, places = torch.empty(0), distributed.shard(batches_of_all)
    with (
        torch.no_grad(),
        hardware.autocast(),
        ProgressBar(title, sum(map(len, places))) if title else nullcontext() as bar,
        closing(loader.load([[draws[place] for place in job] for job in places])) as batches,
    ):
        for job, batch in zip(places, batches, strict=True):
            output = function(*(tensor.to(hardware.device) for tensor in batch.inputs))
            if job is places[0]:  # one block, as small ones that outlive each batch would splinter the heap
                outputs = torch.empty(len(draws), *output.shape[1:])
            outputs[job] = output.to(outputs)
            if bar:
                bar.advance(len(output))
    if distributed.world_size() > 1:
        rows = torch.cat(distributed.gather_shards([outputs[job] for job in places]))
        return rows[torch.tensor([place for job in batches_of_all for place in job]).argsort()]
    return outputs


def few_draws(reading: InputSpec, pack: Pack, rows: Iterable[int]) -> list[ClipKey]:
    """Return the fixed views of these videos, but of a long one only as many clips as a short one has."""
    crops = reading.views.crops or 1
    few = []
    for _, views in itertools.groupby(reading.draws(pack, rows), key=lambda draw: draw.row):
        clips = in_batches(list(views), crops)
        count = len(clips) if reading.views.placed else min(len(clips), SHORT_VIDEO_CLIPS)
        few += [draw for place in np.linspace(0, len(clips) - 1, count).round() for draw in clips[int(place)]]
    return few


class Feed(Protocol):
    hardware: Hardware

    @property
    def learner(self) -> nn.Module:
        """The part of the network that the loop trains."""

    def begin(self, rows: Rows) -> None:
        """Ready the network for a fit on these training rows."""

    def batches(self, rows: Rows, batch_size: int, first: int) -> Pairs: ...

    def logits(self, rows: Rows, quick: bool) -> tuple[Tensor, list[ClipKey]]:
        """For the fixed views of these validation rows. If `quick`, one clip a video will do."""


class InputFeed:
    def __init__(
        self,
        learner: Learner,
        parts: Partition,
        reading: InputSpec,
        settings: TrainSettings,
        hardware: Hardware,
        batch_size: int,
    ) -> None:
        self.parts, self.reading, self.settings, self.hardware = parts, reading, settings, hardware
        self.on_bytes, self.to_calibrate = Uint8Input(learner.network).to(hardware.device), learner.to_calibrate
        self.learner = UnrolledClassifier(learner.network, settings.unroll) if settings.unroll else self.on_bytes
        data, held, pin = parts.data, parts.held, hardware.device == "cuda"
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
        return outputs_for(lambda *inputs: function(*self.on_bytes.floats(*inputs)), loader, draws, self.hardware)

    def begin(self, rows: Rows) -> None:
        if (network := self.to_calibrate) is not None:
            torch.manual_seed(self.settings.seed)
            training_mode(network, bool(self.settings.freeze_norm))
            count = _CALIBRATION_SEQUENCES if isinstance(self.reading, Sequences) else CALIBRATION_CLIPS
            draws = next(endless_batches(rows.tolist(), count, self.settings.seed, 0, self.parts.data.pack.pieces()))
            draws = draws[
                : max(1, count // self.loader.batch_size) * self.loader.batch_size
            ]  # BatchNorm wants no batch of one
            network.calibrate(self.through(network.to_calibrate, self.loader, draws))

    def batches(self, rows: Rows, batch_size: int, first: int) -> Pairs:
        whole = self._whole_batches(rows, first)
        return in_pieces(whole, self.learner.pieces) if isinstance(self.learner, UnrolledClassifier) else whole

    def _whole_batches(self, rows: Rows, first: int) -> Pairs:
        seed = self.settings.seed
        whole = self.parts.jobs(rows, lambda own, start: self.loader.training_jobs(own, seed, start), seed, first)
        jobs, same_jobs = itertools.tee(map(distributed.local_batch, whole))
        with closing(self.loader.load(jobs)) as batches:
            for batch, draws in zip(batches, same_jobs, strict=False):
                yield batch.inputs, self.parts.data.targets(np.array([draw.row for draw in draws]))

    def logits(self, rows: Rows, quick: bool) -> tuple[Tensor, list[ClipKey]]:
        draws = list(map(ClipKey, rows.tolist())) if quick else self.reading.draws(self.parts.held.pack, rows.tolist())
        function = self.on_bytes.for_pool(self.reading.views.pool)
        return outputs_for(function, self.held_loader, draws, self.hardware, "" if quick else "Scoring"), draws


class FrozenFeed:
    def __init__(self, clips: InputFeed, views: int, folder: Path) -> None:
        network, parts, reading = clips.on_bytes.network.eval(), clips.parts, clips.reading
        assert isinstance(network, Classifier)
        self.learner: nn.Module = network.head
        self.hardware = replace(clips.hardware, precision="fp32")
        self._clips, self._network = clips, network
        # A long video is judged by all its clips. To learn from it, a few of them do.
        few = draws = few_draws(reading, parts.data.pack, range(len(parts.data.pack)))
        if parts.held is parts.data:
            validated = np.concatenate([fold.val for fold in parts.split.folds]).tolist()
            draws = self._held_draws = sorted({*few, *reading.draws(parts.data.pack, validated)})
        else:
            self._held_draws = reading.draws(parts.held.pack, range(len(parts.held.pack)))
        draws = draws + [ClipKey(row, epoch) for epoch in range(views) for row in parts.fits["final"].train.tolist()]

        def features(name: str, loader: Loader, wanted: list[ClipKey]) -> Tensor:
            """Stored in pieces, so that an interruption loses little. On other hardware they have another size."""
            pieces, done, size = [], 0, loader.batch_size * _BATCHES_A_PIECE * distributed.world_size()
            with ProgressBar("Features", len(wanted)) as bar:
                while done < len(wanted):
                    if not distributed.run_on_rank0(
                        (file := folder / f"{name}-features-from-{done}.safetensors").exists
                    ):
                        made = {"features": clips.through(network.features, loader, wanted[done : done + size])}
                        distributed.run_on_rank0(partial(write_tensors, file, made))
                    pieces.append(distributed.run_on_rank0(partial(read_tensors, file))[0]["features"])
                    done += len(pieces[-1])
                    bar.advance(len(pieces[-1]))
            return torch.cat(pieces)

        self._features = self._held_features = features("data", clips.loader, draws)
        if parts.held is not parts.data:
            self._held_features = features("held", clips.held_loader, self._held_draws)
        self._places: dict[int, list[int]] = {}
        learnt = set(few)
        for place, draw in enumerate(draws):
            if draw.epoch is not None or draw in learnt:
                self._places.setdefault(draw.row, []).append(place)

    def begin(self, rows: Rows) -> None:
        if self._clips.to_calibrate is not None:
            self._network.calibrate(self._features[[place for row in rows.tolist() for place in self._places[row]]])

    def batches(self, rows: Rows, batch_size: int, first: int) -> Pairs:
        parts, seed = self._clips.parts, self._clips.settings.seed
        whole = parts.jobs(rows, lambda own, start: endless_batches(own, batch_size, seed, start), seed, first)
        for draws in map(distributed.local_batch, whole):
            places = [self._places[row][(row + (epoch or 0)) % len(self._places[row])] for row, epoch, _ in draws]
            yield (self._features[places],), parts.data.targets(np.array([draw.row for draw in draws]))

    def logits(self, rows: Rows, quick: bool) -> tuple[Tensor, list[ClipKey]]:
        places = np.flatnonzero(np.isin([draw.row for draw in self._held_draws], rows)).tolist()
        head = self._network.eval().last_of if self._clips.reading.views.pool == "last" else self.learner.eval()
        with torch.no_grad():
            logits = head(self._held_features[places].to(self.hardware.device))
        return logits.cpu(), [self._held_draws[place] for place in places]
