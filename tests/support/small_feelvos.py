"""FEELVOS on one of timm's tiny networks, with random weights."""

import torch

from reelwright.tasks.segment.models.catalogue import rebuilt_segmenter

SMALL = {"backbone": "test_resnet", "pretrained": False, "precision": "fp32", "size": 48}
"""For `train`."""


def small_feelvos(name="feelvos", **design):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return rebuilt_segmenter(name, {"backbone": "test_resnet"} | design).eval()
