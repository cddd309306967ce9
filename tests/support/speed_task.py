"""A whole task in one file: it regresses one number from a clip. Each video's label is its number."""

from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from reelwright.config.clips import ClipConfig
from reelwright.config.data import PackSettings
from reelwright.config.training import TrainConfig
from reelwright.data.checks.overlap import range_fingerprints
from reelwright.data.checks.survey import Survey
from reelwright.data.loader.clips import ClipKey
from reelwright.data.loader.preprocessing import Preprocessing
from reelwright.data.packs.cache import cached_pack
from reelwright.data.packs.recordings import FrameRange, packed_recordings
from reelwright.data.splits.split import Fold
from reelwright.engine.evaluator import Evaluator, Scorer
from reelwright.engine.job import TrainingJob
from reelwright.engine.optimisers import Optimisation
from reelwright.engine.partition import partition_recordings
from reelwright.runtime import distributed
from reelwright.runtime.inference import run_inference
from reelwright.runtime.onnx import OnnxExport
from reelwright.runtime.run_record import RunRecord
from reelwright.runtime.video_scores import HeadlineMetric, VideoScore
from reelwright.tasks.base import SHARED_CONFIGS, Task
from reelwright.tasks.trained_model import TrainedModel


class SpeedConfig(ClipConfig, TrainConfig):
    width: int = 8
    """The channels of the network's hidden layer."""


class SpeedRecord(RunRecord):
    preprocessing: Preprocessing


class SpeedNet(nn.Module):
    """Goes from uint8 clips (B, T, C, H, W) to one number each."""

    def __init__(self, width):
        super().__init__()
        self.conv = nn.Conv2d(3, width, 3)
        self.head = nn.Linear(width, 1)

    def forward(self, clips):
        change = clips.float().diff(dim=1).abs().mean(1) / 16
        return self.head(self.conv(change).relu().mean((2, 3)))[:, 0]


class Estimate(NamedTuple):
    value: np.ndarray
    truth: np.ndarray


class SpeedScorer(Scorer):
    result_type = Estimate

    def metrics(self, results):
        values, truth = np.array(list(results.values())).T
        return {
            "mae": float(np.abs(values - truth).mean()),
            "median_mae": float(np.abs(np.median(truth) - truth).mean()),
        }

    def headline(self, metrics):
        return f"MAE {metrics['mae']:.3f}"

    def protocol(self, metrics):
        return "each by its middle clip"

    def table(self, results):
        return ["path", "value", "truth"], [[video.recording.name, *result] for video, result in results.items()]

    def video_score(self, item, result):
        return VideoScore(abs(result.value - result.truth), truth={"labels": str(result.truth)})


def labels(pack, rows):
    return torch.tensor([float(pack[row].labels[0]) for row in rows])


def estimate(network, spec, hardware, videos):
    pack = videos[0].recording.pack
    rows = [video.recording.row for video in videos]
    with closing(spec.loader(pack, spec.batch_size)) as loader:
        values = run_inference(network.eval(), loader, list(map(ClipKey, rows)), hardware)
    return list(map(Estimate, values.numpy(), labels(pack, rows).numpy()))


class SpeedJob(TrainingJob):
    record_type = SpeedRecord
    name = "speed-net"
    scorer = SpeedScorer()

    def __init__(self, inputs):
        super().__init__(inputs)
        self.videos, val = self.pack(PackSettings())
        recordings = Fold(list(packed_recordings(self.videos)), list(packed_recordings(val)) if val else [])
        self.partition = partition_recordings(self.videos.name, recordings, self.config, [], Survey(self.videos), val)
        self.spec = Preprocessing.choose(self.config, self.videos)
        torch.manual_seed(self.config.seed)
        self.network = SpeedNet(self.config.width)
        self.optimisation = Optimisation.of(self.config, 0.05)
        self.batch_size = self.config.batch_size or 8

    def record_fields(self):
        return {"architecture": {"width": self.config.width}, "preprocessing": self.spec}

    def batches(self, fit, batch_size, steps, first):
        rows = [video.recording.row for video in self.partition.fits[fit].train]
        with closing(self.spec.loader(self.videos, batch_size, seed=self.config.seed)) as loader:
            for keys in map(distributed.local_batch, loader.training_jobs(rows, self.config.seed, first)):
                (batch,) = loader.load([keys])
                yield batch.inputs, labels(self.videos, [key.row for key in keys])

    def objective(self, fit):
        return lambda values, truth: {"loss": (self.inputs.loss or nn.functional.mse_loss)(values.float(), truth)}

    def infer(self, fit, items):
        return estimate(self.network, self.spec, self.hardware, items)

    def validate(self, fit):
        videos = self.partition.fits[fit].val
        return {"val_loss": self.scorer.metrics(dict(zip(videos, self.infer(fit, videos), strict=True)))["mae"]}


class SpeedModel(TrainedModel):
    record_type = SpeedRecord

    @classmethod
    def build(cls, record):
        return SpeedNet(**record.architecture)

    def _onnx(self, config):
        spec = self.record.preprocessing

        def clips(batch):
            return torch.randint(256, (batch, spec.sampling.frames, 3, *spec.size), dtype=torch.uint8)

        def cases(batch):
            frames = clips(batch)
            yield {"frames": frames.numpy()}, self.call(self.module, frames).numpy()

        return OnnxExport(
            module=self.module,
            inputs={"frames": clips(2)},
            outputs=["value"],
            metadata={"size": spec.size},
            cases=cases,
            compare=lambda ours, theirs: (np.abs(ours - theirs).max(), np.allclose(ours, theirs, atol=1e-3)),
            unit="in the value",
        )


class Speed(Task):
    name = "speed"
    configs = SHARED_CONFIGS | {"train": SpeedConfig}

    def training(self, inputs):
        return SpeedJob(inputs)

    def model_class(self):
        return SpeedModel

    def headline_metric(self, record):
        return HeadlineMetric("mae", baseline="median_mae", lower_is_better=True)

    def evaluate(self, model, selection, config, target):
        spec = model.record.preprocessing
        pack = cached_pack(selection.data, spec.pack, config.skip_bad)
        videos = range_fingerprints(map(FrameRange.whole, packed_recordings(pack)))
        leaks = selection.screen({video: whole for video, whole in videos.items() if selection.part_of(whole)})
        evaluator = Evaluator(self.name, SpeedScorer(), leaks, pack.skipped)
        return evaluator.run(lambda items: estimate(model.module, spec, model.hardware, items), target)


TASK = Speed()
