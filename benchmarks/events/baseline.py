"""A plain recipe for events, on the folds of `train --task events`. It suits classes that exclude each other.

python benchmarks/events/baseline.py LIST [SEEDS]

Every 0.24 s, at 168x126: DINOv2-S's class token and the maximum over its patches, and ResNet-18 on three frame
differences. Then two stages of six dilated convolutions, 1,200 steps of one recording each, and Viterbi at a cost of 4.
"""

import sys

import cv2
import numpy as np
import torch
from folds import open_job, print_scores
from torch import nn
from torch.nn import functional

from reelwright.data.packs.recordings import FrameRange
from reelwright.encoders.layers import Standardise
from reelwright.io.machine import reuse_freed_memory
from reelwright.io.processes import prefetch_map
from reelwright.tasks.events.targets import Stretch
from reelwright.tasks.timelines.decoder import ClassRule, Decoding, EventDecoder

STEP = 0.24


@torch.no_grad()
def features_of(item, backbones):
    with item.footage.open() as video:
        frames = np.stack([cv2.resize(frame, (168, 126), interpolation=cv2.INTER_AREA) for frame in video])
        times = (np.arange(np.ceil(item.seconds / STEP))[:, None] + np.arange(4) / 3) * STEP
        numbers = video.timestamps.searchsorted(times - 1e-3).clip(max=len(video) - 1)
    dino, resnet = backbones["dinov2_small"], backbones["resnet18"]
    rows = []
    for batch in np.array_split(numbers, len(numbers) // 8 + 1):
        runs = torch.from_numpy(frames[batch]).movedim(4, 2).float() / 255
        token, patches = dino(dino.normalise(runs[:, 1:2]))
        motion, _ = resnet(2.5 * (8 * runs.mean(2).diff(dim=1)[:, None]).tanh())
        rows.append(torch.cat([token, patches.amax((2, 3)), motion], 2)[:, 0])
    return torch.cat(rows)


class Stage(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.first, self.last = nn.Conv1d(inputs, 64, 1), nn.Conv1d(64, outputs, 1)
        self.layers = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(64, 64, 3, padding=2**n, dilation=2**n), nn.ReLU(), nn.Conv1d(64, 64, 1), nn.Dropout(0.5)
            )
            for n in range(6)
        )

    def forward(self, values):
        values = self.first(values)
        for layer in self.layers:
            values = values + layer(values)
        return self.last(values).log_softmax(1)


def fit(examples, outputs):
    """Returns the function from a recording's features to its probabilities."""
    standardise = Standardise(examples[0][0].shape[1])
    everything = torch.cat([features for features, _ in examples])
    standardise.mean, standardise.scale = everything.mean(0), 1 / (everything.std(0) + 1e-5)
    stages = nn.ModuleList([Stage(everything.shape[1], outputs), Stage(outputs, outputs)])

    def run(features):
        first = stages[0](functional.dropout1d(standardise(features).T[None], 0.4, stages.training))
        return first, stages[1](first.exp())

    optimiser = torch.optim.AdamW(stages.parameters(), 1e-3, fused=True)
    for choice in torch.randint(len(examples), (1200,)).tolist():
        features, labels = examples[choice]
        loss = sum(
            functional.nll_loss(one, labels[None])
            + 0.15 * (one[..., 1:] - one[..., :-1].detach()).square().clamp(max=16).mean()
            for one in run(features)
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    stages.eval().requires_grad_(False)
    return lambda features: run(features)[1][0].T.exp().double().numpy()


def main(path, seeds=1):
    reuse_freed_memory()
    job = open_job(path)
    items, classes, cores = job.data.annotated, job.classes, torch.get_num_threads()
    torch.set_num_threads(1)
    encoded = prefetch_map(lambda item: features_of(item, job.network.encoders.backbones), items.values(), cores, cores)
    examples = {}
    for (recording, item), features in zip(items.items(), encoded, strict=True):
        shares = Stretch.of(item, (0, item.seconds), range(len(features)), STEP, classes).targets
        labels = np.concatenate([shares, 1 - shares.sum(1, keepdims=True)], 1).argmax(1)
        examples[FrameRange.whole(recording)] = features[: len(labels)], torch.from_numpy(labels)
    torch.set_num_threads(cores)
    decoding = Decoding(tuple(ClassRule(name, "exclusive", switch_cost=4) for name in classes.names))
    for seed in range(int(seeds)):
        torch.manual_seed(seed)
        found = {}
        for fold in job.partition.split.folds:
            model = fit([examples[item] for item in fold.train], len(classes.names) + 1)
            for item in fold.val:
                probabilities, decoder = model(examples[item][0])[:, :-1], EventDecoder(item.recording.name, decoding)
                found[item] = decoder.add((np.arange(len(probabilities)) + 1) * STEP, probabilities) + decoder.finish()
        print_scores(job, f"baseline, seed {seed}", found)


if __name__ == "__main__":
    main(*sys.argv[1:])
