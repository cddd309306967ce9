"""Loads a classifier's training batches, either of its inputs or of their features from a frozen backbone."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from reelwright.data.loader.augmentation import Augmentation
from reelwright.data.loader.batches import ClipLoader, batched, endless_batches
from reelwright.data.loader.clips import ClipKey
from reelwright.data.loader.preprocessing import InputLoader, InputSpec, Sequences
from reelwright.data.loader.views import SHORT_VIDEO_CLIPS
from reelwright.data.packs.reader import Pack
from reelwright.encoders.weights.tensor_files import read_tensors, write_tensors
from reelwright.engine.batches import in_pieces
from reelwright.engine.partition import FINAL
from reelwright.engine.train_step import Batches, training_mode
from reelwright.io.progress import ProgressBar
from reelwright.runtime import distributed
from reelwright.runtime.hardware import Hardware
from reelwright.runtime.inference import run_inference
from reelwright.runtime.run_record import Plan
from reelwright.tasks.classify.config import ClassifyTrainConfig
from reelwright.tasks.classify.data import ClassifierData
from reelwright.tasks.classify.familiarity import recorded_features
from reelwright.tasks.classify.inference import Uint8Input
from reelwright.tasks.classify.models.base import Classifier
from reelwright.tasks.classify.network import NetworkSetup
from reelwright.tasks.classify.unrolling import UnrolledClassifier

CALIBRATION_CLIPS = 48
"""How many clips are read at the start of a fit, to standardise the head's input."""
_BATCHES_PER_CHUNK = 16
_CALIBRATION_SEQUENCES = 512


def few_view_keys(spec: InputSpec, pack: Pack, rows: Iterable[int]) -> list[ClipKey]:
    """Return the fixed views of these videos, but of a long one only as many clips as a short one has."""
    few = []
    for _, views in itertools.groupby(spec.view_keys(pack, rows), key=lambda key: key.row):
        clips = batched(list(views), spec.views.crops or 1)
        count = len(clips) if spec.views.placed_by_user else min(len(clips), SHORT_VIDEO_CLIPS)
        few += [key for place in np.linspace(0, len(clips) - 1, count).round() for key in clips[int(place)]]
    return few


class InputFeed:
    """Feeds clips or sequences to the whole network."""

    def __init__(
        self,
        setup: NetworkSetup,
        dataset: ClassifierData,
        spec: InputSpec,
        config: ClassifyTrainConfig,
        hardware: Hardware,
        batch_size: int,
    ) -> None:
        self.dataset = dataset
        self.spec = spec
        self.config = config
        self.hardware = hardware
        self.uncalibrated = setup.uncalibrated
        self.uint8_network = Uint8Input(setup.network).to(hardware.device)
        self.module = UnrolledClassifier(setup.network, config.unroll) if config.unroll else self.uint8_network
        pin = hardware.device == "cuda"
        augmentation = replace(Augmentation.of(config), on_device=pin and not config.unroll)
        options = {"augmentation": augmentation, "seed": config.seed, "backwards_from": dataset.data.backwards_from}
        self.loader = spec.loader(dataset.data.pack, batch_size, hardware.workers, pin, **options)
        # Validation needs its own loader, since it comes in the middle of the other's work.
        self.held_loader = spec.loader(
            dataset.held.pack, batch_size, hardware.workers // 2, pin, backwards_from=dataset.held.backwards_from
        )

    def close(self) -> None:
        self.loader.close()
        self.held_loader.close()

    def follow(self, plan: Plan) -> None:
        """Set the loader up for the plan's steps. The run may have begun on other hardware."""
        self.loader.batch_size = plan.batch_size
        if isinstance(self.loader, ClipLoader):
            clips = sum(plan.steps.values()) * plan.batch_size * self.config.accumulate
            self.loader.plan_sampled_pack(
                self.config.sampled_pack, clips / len(self.dataset.partition.fits[FINAL].train)
            )

    def apply(self, function: Callable[..., Tensor], loader: InputLoader, keys: Sequence[ClipKey]) -> Tensor:
        """Return the outputs of a function that takes float inputs, for these clips."""
        return run_inference(lambda *inputs: function(*self.uint8_network.floats(*inputs)), loader, keys, self.hardware)

    def calibrate(self, rows: list[int]) -> None:
        """Standardise a new head's input on some of these training rows."""
        if (network := self.uncalibrated) is not None:
            torch.manual_seed(self.config.seed)
            training_mode(network, bool(self.config.freeze_norm))
            count = _CALIBRATION_SEQUENCES if isinstance(self.spec, Sequences) else CALIBRATION_CLIPS
            keys = next(endless_batches(rows, count, self.config.seed, 0, self.dataset.data.pack.remote_pieces()))
            full_batches = max(1, count // self.loader.batch_size)  # BatchNorm cannot take a batch of one
            keys = keys[: full_batches * self.loader.batch_size]
            network.calibrate(self.apply(network.calibration_features, self.loader, keys))

    def batches(self, rows: list[int], batch_size: int, first: int) -> Batches:
        whole = self._whole_batches(rows, first)
        return in_pieces(whole, self.module.pieces) if isinstance(self.module, UnrolledClassifier) else whole

    def _whole_batches(self, rows: list[int], first: int) -> Batches:
        seed = self.config.seed
        to_load, to_label = itertools.tee(
            self.dataset.batch_keys(rows, lambda part, start: self.loader.training_jobs(part, seed, start), seed, first)
        )
        with closing(self.loader.load(to_load)) as batches:
            for batch, keys in zip(batches, to_label, strict=False):
                yield batch.inputs, self.dataset.data.targets(keys)

    def logits(self, rows: list[int], quick: bool) -> tuple[Tensor, list[ClipKey]]:
        """Return the logits and the keys of these validation rows' fixed views. If `quick`, each has one clip."""
        keys = list(map(ClipKey, rows)) if quick else self.spec.view_keys(self.dataset.held.pack, rows)
        function = self.uint8_network.for_pool(self.spec.views.pool)
        return run_inference(function, self.held_loader, keys, self.hardware, "" if quick else "Scoring"), keys

    def familiar_features(self, rows: list[int]) -> Tensor:
        """Return what familiarity is judged by, for these training rows. A network that has none gives width 0."""
        function = self.uint8_network.for_pool(self.spec.views.pool)
        keys = list(map(ClipKey, rows))
        return run_inference(partial(_familiar, self.uint8_network.network, function), self.loader, keys, self.hardware)


def _familiar(network: nn.Module, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    with recorded_features(network, len(inputs[0])) as found:
        function(*inputs)
    return found[0] if found else torch.empty(len(inputs[0]), 0)


class FrozenFeed:
    """Computes the backbone's features once, and feeds them to the head. Its methods match those of `InputFeed`."""

    def __init__(self, clips: InputFeed, views: int, folder: Path) -> None:
        network = clips.uint8_network.network.eval()
        assert isinstance(network, Classifier)
        self.module: nn.Module = network.head
        self.hardware = replace(clips.hardware, precision="fp32")
        self._clips = clips
        self._network = network
        dataset = clips.dataset
        # A long video is scored by all its clips. A few of them are enough to learn from.
        few = keys = few_view_keys(clips.spec, dataset.data.pack, range(len(dataset.data.pack)))
        if dataset.held is dataset.data:
            validated = [row for fold in dataset.partition.fits.values() for row in fold.val]
            keys = self._held_keys = sorted({*few, *clips.spec.view_keys(dataset.data.pack, validated)})
        else:
            self._held_keys = clips.spec.view_keys(dataset.held.pack, range(len(dataset.held.pack)))
        keys = keys + [ClipKey(row, epoch) for epoch in range(views) for row in dataset.partition.fits[FINAL].train]
        self._features = self._held_features = self._cached_features(folder, "data", clips.loader, keys)
        if dataset.held is not dataset.data:
            self._held_features = self._cached_features(folder, "held", clips.held_loader, self._held_keys)
        self._places: dict[int, list[int]] = {}
        trained = set(few)
        for place, key in enumerate(keys):
            if key.epoch is not None or key in trained:
                self._places.setdefault(key.row, []).append(place)

    def _cached_features(self, folder: Path, name: str, loader: InputLoader, keys: list[ClipKey]) -> Tensor:
        """Compute features in stored chunks, so that an interruption loses little. Stored chunks may have any size."""
        chunks = []
        done = 0
        size = loader.batch_size * _BATCHES_PER_CHUNK * distributed.world_size()
        with ProgressBar("Features", len(keys)) as bar:
            while done < len(keys):
                file = folder / f"{name}-features-from-{done}.safetensors"
                if not distributed.run_on_rank0(file.exists):
                    features = self._clips.apply(self._network.forward_features, loader, keys[done : done + size])
                    distributed.run_on_rank0(partial(write_tensors, file, {"features": features}))
                chunks.append(distributed.run_on_rank0(partial(read_tensors, file))[0]["features"])
                done += len(chunks[-1])
                bar.advance(len(chunks[-1]))
        return torch.cat(chunks)

    def calibrate(self, rows: list[int]) -> None:
        if self._clips.uncalibrated is not None:
            self._network.calibrate(self._features[[place for row in rows for place in self._places[row]]])

    def batches(self, rows: list[int], batch_size: int, first: int) -> Batches:
        dataset = self._clips.dataset
        seed = self._clips.config.seed
        batches = dataset.batch_keys(
            rows, lambda part, start: endless_batches(part, batch_size, seed, start), seed, first
        )
        for keys in batches:
            places = [self._places[row][(row + (epoch or 0)) % len(self._places[row])] for row, epoch, _ in keys]
            yield (self._features[places],), dataset.data.targets(keys)

    def logits(self, rows: list[int], quick: bool) -> tuple[Tensor, list[ClipKey]]:
        places = np.flatnonzero(np.isin([key.row for key in self._held_keys], rows)).tolist()
        return self._head_logits(self._held_features[places]), [self._held_keys[place] for place in places]

    def familiar_features(self, rows: list[int]) -> Tensor:
        places = [self._places[row][0] for row in rows]
        return _familiar(self._network, self._head_logits, self._features[places]).cpu()

    @torch.no_grad()
    def _head_logits(self, features: Tensor) -> Tensor:
        head = self._network.eval().last_step_logits if self._clips.spec.views.pool == "last" else self.module.eval()
        return head(features.to(self.hardware.device)).cpu()
