import torch
from torch import nn

QUICK = {"frames": 4, "size": 24, "precision": "fp32"}


class Tiny(nn.Module):
    """A user's module. Its dropout and BatchNorm make an inexact resume show."""

    def __init__(self, classes=4):
        super().__init__()
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.body = nn.Sequential(nn.Conv3d(3, 16, (2, 3, 3)), nn.BatchNorm3d(16), nn.ReLU(), nn.Conv3d(16, 32, 3))
            self.head = nn.Sequential(nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, classes))

    def forward(self, clips):
        return self.head(self.body(clips.transpose(1, 2)).amax((2, 3, 4)))


def same_weights(one, other):
    one, other = one.state_dict(), other.state_dict()
    return one.keys() == other.keys() and all(torch.equal(one[name], other[name]) for name in one)
