"""The default backbones beside timm's, and in integers beside floats."""

import copy
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
import timm
import torch
from torch.nn import functional

from reelwright.encoders.features.backbones import Dinov2, ResNet18
from reelwright.encoders.int8.graph import INPUT, Graph
from reelwright.encoders.int8.weights import quantise
from reelwright.runtime.hardware import Hardware
from reelwright.runtime.onnx_runtime import onnx_runtime


def randomised(backbone):
    """Gives every norm and every branch a part in the result, which at first they lack."""
    torch.manual_seed(0)
    for name, values in backbone.network.state_dict().items():
        if values.ndim == 1:
            values.uniform_(*((-0.2, 0.2) if name.endswith(("bias", "mean")) else (0.5, 1)))
    return backbone.eval().requires_grad_(False)


@pytest.fixture(scope="module")
def resnet():
    return randomised(ResNet18())


@pytest.fixture(scope="module")
def dino():
    backbone = Dinov2()
    del backbone.network.blocks[2:]
    return randomised(backbone)


@pytest.fixture(params=["resnet", "dino"])
def backbone(request):
    return request.getfixturevalue(request.param)


def pictures(height=42, width=70):
    coarse = torch.randn(3, 3, 6, 6, generator=torch.Generator().manual_seed(1))
    return functional.interpolate(coarse, (height, width), mode="bicubic")[None]


def patches(backbone, clips, precision="auto"):
    with Hardware.detect("cpu", precision).autocast():
        return backbone(clips)[1]


def test_the_networks_are_timms(resnet, dino):
    theirs = timm.create_model("resnet18", num_classes=0).eval()
    theirs.load_state_dict(resnet.network.state_dict())
    torch.testing.assert_close(resnet(pictures())[0][0], theirs(pictures()[0]))
    theirs = timm.create_model("vit_small_patch14_dinov2", depth=2).eval()
    theirs.load_state_dict(dino.network.state_dict())
    tokens = dino.network.embed(pictures()[0])
    torch.testing.assert_close(dino(pictures())[0][0], theirs.norm(theirs.blocks(tokens))[:, 0])


def test_integers_come_close_to_floats_whatever_else_is_in_the_batch(backbone):
    for clips in (pictures(), pictures(56, 28) / 30):
        exact, rounded = patches(backbone, clips, "fp32"), patches(backbone, clips)
        assert 0 < (rounded - exact).norm() / exact.norm() < 0.05
        louder = torch.cat([clips[:, :1], 10 * clips[:, 1:]], 1)
        assert torch.equal(patches(backbone, louder)[:, 0], rounded[:, 0])


def test_changed_weights_take_effect_and_learning_is_in_floats(dino):
    before = patches(dino, pictures())
    changed = copy.deepcopy(dino)
    assert torch.equal(patches(changed, pictures()), before)
    changed.network.norm.bias += 1
    torch.testing.assert_close(patches(changed, pictures()), before + 1)
    patches(changed.requires_grad_(), pictures()).square().sum().backward()
    torch.optim.AdamW(changed.network.blocks.parameters(), 0.01, fused=True).step()
    with torch.no_grad():
        exact, rounded = (patches(changed, pictures(), precision) for precision in ("fp32", "auto"))
    assert (rounded - exact).norm() < 0.2 * (before + 1 - exact).norm()


def test_products_are_exact_at_their_largest():
    weights = torch.randn(40, 96, generator=torch.Generator().manual_seed(0))
    weights[:20] = weights[:20].sign()
    integers = quantise(weights)[0].numpy()
    assert np.abs(integers[:, 1:].astype(int) + integers[:, :-1]).max() <= 128
    graph = Graph()
    levels = graph.add("Cast", INPUT, to=onnx.TensorProto.UINT8)
    model = graph.model([graph.add("Cast", graph.add("MatMulInteger", levels, integers.T), to=onnx.TensorProto.FLOAT)])
    assert np.array_equal(onnx.numpy_helper.to_array(onnx.load_from_string(model).graph.initializer[0]), integers.T)
    (found,) = onnx_runtime().InferenceSession(model).run(None, {INPUT: np.full((7, 96), 255, np.float32)})
    assert found[0].tolist() == (255 * integers.sum(1, dtype=int)).tolist()


def test_onnx_runtime_starts_with_its_telemetry_off():
    script = (
        "import os, sys; from reelwright.runtime.onnx_runtime import onnx_runtime\n"
        "def refuse(event, arguments):\n"
        "    if event == 'import' and arguments[0] == 'onnxruntime':\n"
        "        print(os.environ.get('ORT_DISABLE_TELEMETRY'), flush=True), os._exit(0)\n"
        "sys.addaudithook(refuse); onnx_runtime()"
    )
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True).stdout.split() == [b"1"]
