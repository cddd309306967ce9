"""The graph that is built for a MoViNet's stream, against the network in PyTorch."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from reelwright.tasks.classify.models import movinet_graph
from reelwright.tasks.classify.models.movinet import MoViNet
from reelwright.tasks.classify.models.movinet_graph import StepGraph

SIZE = (34, 45)


@pytest.mark.parametrize(
    ("variant", "memory", "multi_label", "processor"),
    [
        ("a0", 4, False, "AVX512"),
        pytest.param("a0", None, True, "AVX2", marks=pytest.mark.slow),
        pytest.param("a3", 4, False, "AVX512", marks=pytest.mark.slow),
    ],
)
@torch.no_grad()
def test_a_step_gives_what_the_network_does(variant, memory, multi_label, processor, monkeypatch):
    monkeypatch.setattr(movinet_graph, "get_cpu_capability", lambda: processor)
    torch.manual_seed(0)
    network = MoViNet(variant, True, 5)
    for parameter in network.parameters():
        if parameter.ndim < 2:
            parameter.uniform_(0.2, 0.5)
    frames = (torch.rand(2, 8, *SIZE, 3) * torch.rand(2, 8, 1, 1, 3) * 255).to(torch.uint8)
    clips = frames.movedim(-1, 2) / 255
    for module in network.modules():
        module.momentum = 1.0  # so that one pass gives each BatchNorm statistics that fit
    network.train()(clips)
    network.eval().head.linear.weight.normal_(0, 0.1)
    graph = StepGraph(network, SIZE, memory, multi_label)
    onnx.checker.check_model(graph.model, full_check=True)
    session = onnxruntime.InferenceSession(graph.model.SerializeToString())
    state = {}
    flat = np.zeros((2, graph.state_size), np.float32)
    answers = []
    for step in range(8):
        logits = network.advance(clips[:, step : step + 1], state, memory)
        found, flat = session.run(None, {"frames": frames[:, step : step + 1].numpy(), "state": flat})
        assert found == pytest.approx((logits.sigmoid() if multi_label else logits.softmax(1)).numpy(), abs=1e-4)
        answers.append(found)
    assert np.ptp(answers, axis=0).max() > 0.01
