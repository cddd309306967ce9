"""Long sequences in consecutive segments."""

import numpy as np
import pytest
import torch
from drawn import gliding
from small_models import QUICK, Tiny

import reelwright as rw
from reelwright.data.loader.sequences import SequenceBatch
from reelwright.tasks.classify.models import catalogue
from reelwright.tasks.classify.unrolling import UnrolledClassifier
from reelwright.tasks.forecast.models.base import Shape
from reelwright.tasks.forecast.models.convlstm import ConvLSTM
from reelwright.tasks.forecast.unrolling import UnrolledForecaster


def outputs_of(unrolled, inputs, targets):
    pieces = list(unrolled.pieces(inputs, targets))
    assert sum(piece.weight for piece in pieces) == pytest.approx(1)
    return [unrolled(*piece.inputs) for piece in pieces], pieces


def lively(network, *inputs):
    """With an output layer and statistics that let every frame show in the logits."""
    torch.nn.init.normal_(network.head.linear.weight)
    for module in network.modules():
        module.momentum = 1.0
    with torch.no_grad():
        network.train()(*inputs)
    return network.eval()


def causal(name, clips):
    torch.manual_seed(0)
    return lively(rw.create_model(name, num_classes=3, pretrained=False), clips)


@pytest.mark.parametrize("name", ["lstm-test_resnet", "movinet-a0-stream"])
def test_each_segment_gives_the_logits_of_the_clip_so_far(name):
    clips = torch.rand(2, 7, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    unrolled = UnrolledClassifier(network := causal(name, clips), 3)
    outputs_of(unrolled, [clips.flip(1)], None)  # an earlier batch must leave nothing behind
    outputs, _ = outputs_of(unrolled, [clips], None)
    for stop, logits in zip((3, 6, 7), outputs, strict=True):
        torch.testing.assert_close(logits, network(clips[:, :stop]), atol=1e-3, rtol=1e-3)
        logits.sum().backward()  # it fails if a graph reaches into the segment before
    assert not torch.allclose(outputs[1], network(clips[:, 3:6]), atol=0.01, rtol=0.01)


@pytest.mark.parametrize("name", ["lstm-test_resnet", "movinet-a0-stream"])
def test_a_long_clip_is_scored_a_segment_at_a_time(name):
    clips, counts = torch.rand(1, 70, 3, 32, 32, generator=torch.Generator().manual_seed(0)), []
    network = causal(name, clips)
    whole, first = network(clips), network.stem if "movinet" in name else network.backbone
    first.register_forward_pre_hook(lambda _, inputs: counts.append(len(inputs[0])))
    with torch.no_grad():
        torch.testing.assert_close(network(clips), whole, atol=1e-3, rtol=1e-3)
    assert counts == [64, 6]


def test_sequences_of_features_end_where_they_end():
    torch.manual_seed(0)
    inputs = SequenceBatch.of([torch.randn(length, 6) for length in (9, 1, 4)]).inputs
    network = lively(catalogue.find_model("features-lstm", architecture={"width": 6}).build(3), *inputs)
    outputs, pieces = outputs_of(UnrolledClassifier(network, 3), inputs, None)
    assert [piece.inputs[2].tolist() for piece in pieces] == [[3, 1, 3], [3, 0, 1], [3, 0, 0]]
    torch.testing.assert_close(outputs[-1], network(*inputs))


@pytest.mark.parametrize("chance", [(), (torch.tensor(1.0),)], ids=["own frames", "true frames"])
def test_a_forecast_in_segments_is_the_whole_one(chance):
    torch.manual_seed(0)
    network, frames = ConvLSTM(Shape(7, 5), width=8).eval(), torch.rand(2, 12, 1, 10, 14)
    for parameter in network.parameters():
        parameter.data *= 3  # or it forgets within a frame or two
    past, future = frames[:, :7], frames[:, 7:]
    teaching = (future, *chance) if chance else ()
    outputs, pieces = outputs_of(UnrolledForecaster(network, 3), (past, *teaching), future)
    torch.testing.assert_close(torch.cat(outputs[2:], 1), network(past, *teaching))
    torch.testing.assert_close(outputs[1], network(past[:, :4], *(chance and (frames[:, 4:9], *chance)))[:, :3])
    for piece, (start, stop) in zip(pieces, [(1, 4), (4, 7), (7, 10), (10, 12)], strict=True):
        assert torch.equal(piece.targets, frames[:, start:stop])
    for output in outputs:
        output.sum().backward()


def test_a_model_with_no_state_is_refused(shapes, tmp_path):
    for model in (Tiny(), "movinet-a0"):
        with pytest.raises(rw.ReelwrightError, match="carries a state"):
            rw.train(shapes, tmp_path / "run", model=model, pretrained=False, unroll=2, steps=1, **QUICK)
    np.save(tmp_path / "blobs.npy", gliding(10))
    with pytest.raises(rw.ReelwrightError, match="--model convlstm"):
        rw.train(tmp_path / "blobs.npy", tmp_path / "run", context=4, horizon=2, unroll=2, steps=1)


@pytest.mark.slow
def test_an_lstm_learns_from_features_in_segments(tmp_path):
    rng, rows = np.random.default_rng(0), []
    for index in range(120):
        ramp = np.linspace(-1, 1, rng.integers(20, 60))[:: 1 if index % 2 else -1]
        np.save(tmp_path / f"{index}.npy", (rng.normal(0, 0.3, (len(ramp), 8)) + ramp[:, None]).astype(np.float32))
        rows.append(f"{index}.npy,{'rising' if index % 2 else 'falling'}\n")
    (tmp_path / "list.csv").write_text("path,label\n" + "".join(rows))
    model = rw.train(tmp_path / "list.csv", tmp_path / "run", model="features-lstm", unroll=8, steps=80)
    assert model.metrics["accuracy"] > 0.9


@pytest.mark.slow
def test_a_streaming_movinet_learns_motion_in_segments(shapes, tmp_path):
    how = {"frames": 8, "stride": 1, "size": 32, "precision": "fp32", "pretrained": False, "steps": 120}
    model = rw.train(shapes, tmp_path / "run", model="movinet-a0-stream", unroll=4, **how)
    assert model.evaluate(shapes, split="all").metrics["accuracy"] > 0.6


@pytest.mark.slow
def test_a_convlstm_learns_in_segments(tmp_path):
    np.save(tmp_path / "blobs.npy", gliding(60, frames=12, size=(24, 24)))
    how = {"context": 6, "horizon": 4, "precision": "fp32", "batch_size": 6, "steps": 150}
    model = rw.train(tmp_path / "blobs.npy", tmp_path / "run", model="convlstm", unroll=3, **how)
    assert model.metrics["skill"] > 0.2
