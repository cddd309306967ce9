"""The two things that a classifier can learn from: clips, or features of clips that were computed once."""

from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from reelwright.checks.splits import Rows
from reelwright.core.progress import Bar
from reelwright.core.settings import TrainSettings
from reelwright.loading.batches import ClipLoader, endless_batches, in_batches
from reelwright.loading.clips import Draw
from reelwright.loading.preprocessing import Preprocessing
from reelwright.models.two_stream import TwoStream
from reelwright.tasks.classify import OnBytes, as_float
from reelwright.training.budget import CALIBRATION_CLIPS
from reelwright.training.checkpoints import read_tensors, write_tensors
from reelwright.training.hardware import Hardware
from reelwright.training.loop import Pairs, training_mode
from reelwright.training.partition import Partition

_BATCHES_A_PIECE = 16


def outputs_for(
    function: Callable[[Tensor], Tensor], loader: ClipLoader, draws: Sequence[Draw], hardware: Hardware, title: str = ""
) -> Tensor:
    """A row for each draw. With a title, progress is shown."""
    outputs, done = torch.empty(0), 0
    with (
        torch.no_grad(),
        hardware.autocast(),
        Bar(title, len(draws)) if title else nullcontext() as bar,
        closing(loader.load(in_batches(draws, loader.batch_size))) as batches,
    ):
        for batch in batches:
            output = function(batch.frames.to(hardware.device))
            if not done:  # one block, as small ones that outlive each batch would splinter the heap
                outputs = torch.empty(len(draws), *output.shape[1:])
            outputs[done : done + len(output)] = output
            done += len(output)
            if bar:
                bar.advance(len(output))
    return outputs


class Feed(Protocol):
    learner: nn.Module
    """The part of the network that the loop trains."""
    hardware: Hardware

    def begin(self, rows: Rows) -> None:
        """Ready the network for a fit on these training rows."""

    def batches(self, rows: Rows, batch_size: int, first_step: int) -> Pairs: ...

    def logits(self, rows: Rows, quick: bool) -> tuple[Tensor, list[Draw]]:
        """For the fixed clips of these validation rows. If `quick`, one clip a video will do."""


class ClipFeed:
    def __init__(
        self,
        network: nn.Module,
        parts: Partition,
        preprocessing: Preprocessing,
        settings: TrainSettings,
        hardware: Hardware,
        batch_size: int,
    ) -> None:
        self.network, self.parts, self.preprocessing, self.settings = network, parts, preprocessing, settings
        self.learner: nn.Module = OnBytes(network).to(hardware.device)
        self.hardware, pin = hardware, hardware.device == "cuda"
        clips = preprocessing.dataset(parts.data.pack, settings.seed, settings.flip)
        self.loader = ClipLoader(clips, batch_size, hardware.workers, pin, shielded=True)
        # A loader of its own, since validation comes in the middle of the other's work.
        self.held_loader = ClipLoader(
            preprocessing.dataset(parts.held.pack), batch_size, hardware.workers // 2, pin, shielded=True
        )

    def close(self) -> None:
        self.loader.close()
        self.held_loader.close()

    def begin(self, rows: Rows) -> None:
        if isinstance(network := self.network, TwoStream):
            torch.manual_seed(self.settings.seed)
            training_mode(network, self.settings.freeze_norm)
            draws = next(endless_batches(rows.tolist(), CALIBRATION_CLIPS, self.settings.seed, 0))
            features = outputs_for(lambda clips: network.features(as_float(clips)), self.loader, draws, self.hardware)
            network.head.calibrate(features)

    def batches(self, rows: Rows, batch_size: int, first_step: int) -> Pairs:
        jobs = endless_batches(rows.tolist(), batch_size, self.settings.seed, first_step)
        with closing(self.loader.load(jobs)) as batches:
            for batch in batches:
                yield batch.frames, batch.labels

    def logits(self, rows: Rows, quick: bool) -> tuple[Tensor, list[Draw]]:
        draws = (
            list(map(Draw, rows.tolist())) if quick else self.preprocessing.draws(self.parts.held.pack, rows.tolist())
        )
        return outputs_for(
            self.learner.eval(), self.held_loader, draws, self.hardware, "" if quick else "Scoring"
        ), draws


class FeatureFeed:
    def __init__(self, clips: ClipFeed, views: int, folder: Path) -> None:
        network, parts = clips.network.eval(), clips.parts
        assert isinstance(network, TwoStream)
        self.learner: nn.Module = network.head
        self.hardware = replace(clips.hardware, precision="fp32")
        self._head, self._seed, self._labels = network.head, clips.settings.seed, torch.from_numpy(parts.data.labels)
        self._held_draws = clips.preprocessing.draws(parts.held.pack, range(len(parts.held.pack)))
        rows = range(len(parts.data.pack))
        draws = self._held_draws if parts.held is parts.data else clips.preprocessing.draws(parts.data.pack, rows)
        draws = draws + [Draw(row, epoch) for epoch in range(views) for row in parts.fits["final"].train.tolist()]

        def features(name: str, loader: ClipLoader, wanted: list[Draw]) -> Tensor:
            """Stored in pieces, so that an interruption loses little."""
            pieces, size = [], loader.batch_size * _BATCHES_A_PIECE
            with Bar("Features", len(wanted)) as bar:
                for number, piece in enumerate(in_batches(wanted, size)):
                    if not (file := folder / f"{name}-features-{number}.safetensors").exists():
                        found = outputs_for(lambda c: network.features(as_float(c)), loader, piece, clips.hardware)
                        write_tensors(file, {"features": found})
                    pieces.append(read_tensors(file)[0]["features"])
                    bar.advance(len(piece))
            return torch.cat(pieces)

        self._features = self._held_features = features("data", clips.loader, draws)
        if parts.held is not parts.data:
            self._held_features = features("held", clips.held_loader, self._held_draws)
        self._places: dict[int, list[int]] = {}
        for place, draw in enumerate(draws):
            self._places.setdefault(draw.row, []).append(place)

    def begin(self, rows: Rows) -> None:
        self._head.calibrate(self._features[[place for row in rows.tolist() for place in self._places[row]]])

    def batches(self, rows: Rows, batch_size: int, first_step: int) -> Pairs:
        for draws in endless_batches(rows.tolist(), batch_size, self._seed, first_step):
            places = [self._places[row][(row + (epoch or 0)) % len(self._places[row])] for row, epoch, *_ in draws]
            yield self._features[places], self._labels[[draw.row for draw in draws]]

    def logits(self, rows: Rows, quick: bool) -> tuple[Tensor, list[Draw]]:
        places = np.flatnonzero(np.isin([draw.row for draw in self._held_draws], rows)).tolist()
        with torch.no_grad():
            logits = self._head.eval()(self._held_features[places].to(self.hardware.device))
        return logits.cpu(), [self._held_draws[place] for place in places]
