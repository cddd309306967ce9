"""bfloat16 on a CPU beside float32. The faults that this guards against need a processor with bf16 instructions."""

import copy

import pytest
import torch
from torch import nn

import reelwright as rw
from reelwright.encoders.depthwise import DepthwiseConv3d
from reelwright.runtime.hardware import Hardware

BF16 = Hardware("cpu", "bf16", 0)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv3d(32, 32, 3, 1, 1), (2, 7, 7)),
        (nn.Conv3d(32, 32, 3, 2, 1), (8, 1, 1)),
        (nn.Conv3d(32, 32, (5, 1, 1), (2, 1, 1), (2, 0, 0)), (4, 3, 3)),
        (nn.Conv3d(32, 32, (5, 1, 1), 1, "same"), (4, 7, 7)),
        (nn.Conv3d(32, 32, 3, 1, 1), (3, 7, 7)),
        (nn.Conv2d(32, 32, 7, 2, 3), (4, 1)),
        (nn.Conv2d(32, 32, 2), (2, 2)),
        (DepthwiseConv3d(32, (5, 3, 3)), (2, 7, 7)),
        (DepthwiseConv3d(32, (3, 3, 3), 2), (4, 2, 2)),
    ],
    ids=str,
)
def test_convolutions_of_small_inputs_have_the_gradients_of_float32(layer, shape):
    inputs = torch.randn(3, 32, *shape, generator=torch.Generator().manual_seed(0))

    def results(hardware):
        module, given = copy.deepcopy(layer), inputs.clone().requires_grad_()
        with hardware.autocast():
            output = module(given)
        output.float().square().sum().backward()
        return output.detach(), given.grad, module.weight.grad

    found = results(BF16)
    assert found[0].dtype == torch.bfloat16
    for half, full in zip(found, results(Hardware("cpu", "fp32", 0)), strict=True):
        assert (half - full).norm() < 0.02 * full.norm()


@pytest.mark.parametrize("channels", [12, 24, 40])
def test_so_has_a_dilated_convolution(channels):
    inputs = torch.randn(2, channels, 32, 32).contiguous(memory_format=torch.channels_last)
    layer, gradients = nn.Conv2d(channels, channels, 3, padding=2, dilation=2), []
    for hardware in (BF16, Hardware("cpu", "fp32", 0)):
        with hardware.autocast():
            output = layer(inputs)
        gradients += torch.autograd.grad(output.float().square().sum(), layer.weight)
    assert (gradients[0] - gradients[1]).norm() < 0.02 * gradients[1].norm()


class TwoFrames(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv3d(3, 32, 1, (1, 4, 4)), nn.Conv3d(32, 32, 3, padding=1)
        self.head = nn.Linear(32, 4)

    def forward(self, clips):
        return self.head(self.second(self.first(clips.transpose(1, 2))).mean((2, 3, 4)))


def test_a_run_in_bfloat16_takes_the_steps_of_one_in_float32(shapes, tmp_path):
    start, moves = TwoFrames(), []
    for precision in ("fp32", "bf16"):
        options = {"frames": 2, "size": 16, "steps": 1, "optimizer": "sgd", "lr": 0.1, "precision": precision}
        rw.train(shapes, tmp_path / precision, model=(module := copy.deepcopy(start)), **options)
        moves.append((module.second.weight - start.second.weight).detach())
    assert (moves[1] - moves[0]).norm() < 0.05 * moves[0].norm()
