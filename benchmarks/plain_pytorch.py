"""A classifier as one would write it without reelwright: TorchCodec, a DataLoader and a fine-tuned timm backbone.

Run: python benchmarks/plain_pytorch.py fight.csv

Five folds keep groups together. They advance an epoch at a time, and after each the accuracy over all held-out videos
is printed as JSON. The rate is constant, so any epoch may be the last. Stopping by that score favours this script.
"""

import argparse
import csv
import json
import os
import time
from pathlib import Path

import numpy as np
import timm
import torch
from sklearn.model_selection import StratifiedGroupKFold
from torch.utils.data import DataLoader, Dataset
from torchcodec.decoders import VideoDecoder
from torchcodec.transforms import Resize

FRAMES, DECODED, SIDE, BATCH, RATE = 8, 256, 224, 8, 3e-4
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HALF = DEVICE == "cuda" or torch.cpu._is_avx512_bf16_supported()


class Clips(Dataset):
    """A frame from each of eight segments."""

    def __init__(self, paths, labels, train):
        self.paths, self.labels, self.train = paths, labels, train

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        side = DECODED if self.train else SIDE
        decoder = VideoDecoder(self.paths[index], seek_mode="approximate", transforms=[Resize((side, side))])
        within = torch.rand(FRAMES) if self.train else 0.5
        # A header's count may be too high by a frame or two.
        numbers = ((torch.arange(FRAMES) + within) * max(1, len(decoder) - 2) / FRAMES).long()
        clip = decoder.get_frames_at(numbers.tolist()).data
        if self.train:
            top, left = torch.randint(DECODED - SIDE + 1, (2,)).tolist()
            clip = clip[..., top : top + SIDE, left : left + SIDE]
            clip = clip.flip(-1) if torch.rand(()) < 0.5 else clip
        return clip, self.labels[index]


class Network(torch.nn.Module):
    """Features are pooled over time by their mean and their spread, so that the head sees change."""

    def __init__(self, classes):
        super().__init__()
        self.backbone = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0)
        self.head = torch.nn.Linear(2 * self.backbone.num_features, classes)
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(self.backbone.pretrained_cfg[name]).view(3, 1, 1))

    def forward(self, clips):
        frames = (clips.to(DEVICE).flatten(0, 1) - self.mean) / self.std
        with torch.autocast(DEVICE, torch.bfloat16, enabled=HALF):
            features = self.backbone(frames.contiguous(memory_format=torch.channels_last))
        spread, mean = torch.var_mean(features.float().unflatten(0, clips.shape[:2]), 1)
        return self.head(torch.cat([mean, (spread + 1e-5).sqrt()], 1))


class Fold:
    def __init__(self, paths, labels, train, held):
        self.network = Network(labels.max() + 1).to(DEVICE, memory_format=torch.channels_last)
        groups = [
            {"params": self.network.backbone.parameters()},
            {"params": self.network.head.parameters(), "lr": 1e-3},
        ]
        self.optimizer = torch.optim.AdamW(groups, RATE, fused=True)
        how = {"batch_size": BATCH, "num_workers": min(8, os.cpu_count() // 2), "pin_memory": DEVICE == "cuda"}
        self.train = DataLoader(Clips(paths[train], labels[train], True), shuffle=True, drop_last=True, **how)
        self.held = DataLoader(Clips(paths[held], labels[held], False), **how)

    def learn_an_epoch(self):
        self.network.train()
        for clips, labels in self.train:
            torch.nn.functional.cross_entropy(self.network(clips), labels.to(DEVICE)).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()

    @torch.no_grad()
    def count_right(self):
        self.network.eval()
        return sum(int((self.network(clips).argmax(1).cpu() == labels).sum()) for clips, labels in self.held)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("list", type=Path, help="a CSV of path, label and group")
    parser.add_argument("--until", type=float, default=0.78, help="the accuracy at which to stop")
    parser.add_argument("--minutes", type=float, default=20, help="after which no epoch is begun")
    given, started = parser.parse_args(), time.monotonic()
    torch.manual_seed(0)
    with given.list.open(newline="") as file:
        rows = list(csv.DictReader(file))
    paths = np.array([str(given.list.parent / row["path"]) for row in rows], object)
    labels = np.unique([row["label"] for row in rows], return_inverse=True)[1]
    splits = StratifiedGroupKFold(5, shuffle=True, random_state=0).split(paths, labels, [row["group"] for row in rows])
    folds, epoch, accuracy, training = [Fold(paths, labels, *split) for split in splits], 0, 0, 0
    while accuracy < given.until and time.monotonic() - started < given.minutes * 60:
        before, epoch = time.monotonic(), epoch + 1
        for fold in folds:
            fold.learn_an_epoch()
        training += time.monotonic() - before
        accuracy = sum(fold.count_right() for fold in folds) / len(rows)
        times = {"training_seconds": round(training), "seconds": round(time.monotonic() - started)}
        print(json.dumps({"epoch": epoch, "accuracy": accuracy, **times}), flush=True)


if __name__ == "__main__":
    main()
