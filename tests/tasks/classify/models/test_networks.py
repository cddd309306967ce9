"""The networks are what their references define."""

import numpy as np
import pytest
import timm
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from small_models import tiny_transformer
from torch.nn import functional

import reelwright as rw
from reelwright.encoders.batch_norm import NarrowBatchNorm2d
from reelwright.encoders.depthwise import depthwise_3d
from reelwright.encoders.transfer import load_weights
from reelwright.encoders.weights.stored import StoredWeights
from reelwright.tasks.classify.models import catalogue, torchvision_video, transformers_video, tsm
from reelwright.tasks.listing import count_models

LISTED = {model["name"]: model["parameters"] for model in rw.list_models()}


def perturbed_model(name, classes=5, **options):
    """Builds a model with no weight at 0 and no statistic at its start, so that every layer counts."""
    torch.manual_seed(0)
    network = rw.create_model(name, num_classes=classes, **{"pretrained": False} | options)
    return perturb(network)


def perturb(network):
    for name, tensor in network.state_dict().items():
        if tensor.is_floating_point() and tensor.ndim < 2 and "normalise" not in name:
            tensor.uniform_(0.5, 1) if "var" in name or "weight" in name or tensor.ndim == 0 else tensor.add_(0.05)
    return network.eval().requires_grad_(False)


@pytest.mark.slow
def test_the_listing_is_what_the_built_networks_have():
    assert rw.list_models() == count_models()


def test_parameter_totals_are_the_published_ones():
    base = [3_126_071, 4_717_912, 5_280_922, 7_443_289, 11_422_727, 18_763_355]
    stream = [3_765_983, 6_481_560, 7_366_050, 11_043_146, 18_228_326, 31_636_734]
    assert [LISTED[f"movinet-a{size}{form}"] for form in ("", "-stream") for size in range(6)] == base + stream
    millions = {"r2plus1d-18": 33.3, "r2plus1d-34": 63.6, "ir-csn-152": 29.6, "ip-csn-152": 32.8}
    for name, published in millions.items():
        weights = catalogue.build_on_meta(catalogue.find_model(name)).parameters()
        assert sum(tensor.numel() for tensor in weights) / 1e6 == pytest.approx(published, rel=0.008)


@given(st.data())
def test_depthwise_gradients_are_pytorchs(data):
    kernel = [data.draw(st.sampled_from([1, 3, 5])) for _ in range(3)]
    stride = [data.draw(st.integers(1, 2)) for _ in range(3)]
    padding = [data.draw(st.sampled_from([0, side // 2])) for side in kernel]
    torch.manual_seed(0)
    volumes = torch.randn(
        2,
        4,
        *(side - 2 * pad + data.draw(st.integers(0, 5)) for side, pad in zip(kernel, padding, strict=True)),
        requires_grad=True,
    )
    weights = torch.randn(4, 1, *kernel, requires_grad=True)
    ours, theirs = (
        depthwise_3d(volumes, weights, stride, padding),
        functional.conv3d(volumes, weights, None, stride, padding, groups=4),
    )
    gradient = torch.randn_like(theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, (volumes, weights), gradient) for y in (ours, theirs)), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize(
    "name", ["movinet-a0-stream", "lstm-resnet18", pytest.param("movinet-a3-stream", marks=pytest.mark.slow)]
)
def test_any_chunks_give_the_logits_of_the_whole(name):
    network, clips = perturbed_model(name), torch.rand(2, 9, 3, 32, 40) * torch.rand(2, 9, 1, 1, 1)
    whole = network(clips)
    assert (whole - network(clips[:, :5])).abs().max() > 1e-3
    for sizes in ([1] * 9, [2, 1, 6], [4, 5]):
        state = {}
        last = [network.advance(chunk, state) for chunk in clips.split(sizes, 1)][-1]
        torch.testing.assert_close(last, whole, atol=1e-4, rtol=0)


def test_the_narrow_norm_is_pytorchs():
    pictures, gradient = torch.randn(2, 6, 53, 53, 5, generator=torch.Generator().manual_seed(0)).movedim(-1, 2)
    pictures, gradient, found = (3 + 2 * pictures).requires_grad_(), gradient + 0.1 * pictures + 0.02, []
    for norm in (NarrowBatchNorm2d(5), torch.nn.BatchNorm2d(5)):
        norm.weight.data = torch.arange(1.0, 6)
        output = norm(pictures)
        found.append([output, norm.state_dict(), torch.autograd.grad(output, [pictures, *norm.parameters()], gradient)])
    assert "Wide" in found[0][0].grad_fn.name()
    torch.testing.assert_close(*found, atol=2e-3, rtol=1e-4)


def test_forgetting_lets_go_of_old_frames():
    network, clips, state = (
        perturbed_model("lstm-resnet18"),
        torch.rand(1, 7, 3, 32, 32) * torch.rand(1, 7, 1, 1, 1),
        {},
    )
    for end in range(1, 8):
        found = network.advance(clips[:, end - 1 : end], state, memory=3)
        torch.testing.assert_close(found, network(clips[:, max(0, end - 3) : end]), atol=1e-4, rtol=0)
    torch.testing.assert_close(network.advance(clips, {}, 3, last=True), network.forward_last_step(clips[:, -3:]))
    torch.testing.assert_close(network.advance(clips, {}, last=True), network.forward_last_step(clips))


@pytest.mark.slow
@torch.no_grad()
def test_a_movinet_that_forgets_answers_for_a_recent_clip_of_about_its_own_length():
    network, clips = perturbed_model("movinet-a0-stream"), torch.rand(2, 13, 3, 32, 32) * torch.rand(2, 13, 1, 1, 1)
    starts = [0] * 8 + [4] * 4 + [8]  # for clips of 6, a state starts anew every 4 frames
    wanted = [network(clips[:, start : end + 1]) for end, start in enumerate(starts)]
    assert (wanted[-1] - network(clips)).abs().max() > 1e-3
    for sizes in ([1] * 13, [3, 6, 4], [13]):
        state = {}
        for chunk, end in zip(clips.split(sizes, 1), np.cumsum(sizes), strict=True):
            torch.testing.assert_close(network.advance(chunk, state, memory=6), wanted[end - 1], atol=1e-4, rtol=0)


def test_the_temporal_shift_worked_out_by_hand():
    clips = torch.tensor([1.0, 2, 3]).view(1, 3, 1, 1, 1).expand(1, 3, 1, 1, 8)
    assert tsm.temporal_shift(clips)[0, :, 0, 0, :3].tolist() == [[2, 0, 1], [3, 1, 2], [0, 2, 3]]


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["resnet18", "mobilenetv3_small_050", "regnetx_002", "convnext_atto"])
def test_tsm_and_the_lstm_see_the_order_of_frames_and_tsn_does_not(backbone):
    clips = torch.rand(2, 4, 3, 64, 64) * torch.rand(2, 4, 3, 1, 1)
    for family, sees in {"tsn": False, "tsm": True, "lstm": True}.items():
        network = perturbed_model(f"{family}-{backbone}").double()
        logits = network(clips.double())
        assert ((logits - network(clips.flip(1).double())).abs().max() > 1e-10 * logits.abs().max()) == sees
        torch.testing.assert_close(network(clips[1:].double()), logits[1:])
        assert sum(map(len, network.stages())) == len([*network.backbone.parameters()])


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("tsm-test_vit", "has none"),
        ("tsn-resnet81", "resnet18"),
        ("r2plus1d_18", "r2plus1d"),
        ("https://tfhub.dev/tensorflow/movinet/a2/stream/kinetics-600/classification/3", "--model movinet-a2-stream,"),
        (
            "https://www.kaggle.com/models/google/movinet/TensorFlow2/a0-base-kinetics-600-classification/3",
            "--model movinet-a0,",
        ),
    ],
)
def test_a_wrong_name_is_answered_with_a_right_one(name, advice):
    with pytest.raises(rw.ReelwrightError, match=advice):
        rw.create_model(name, num_classes=2, pretrained=False)


def test_an_inflated_network_begins_as_its_2d_twin(stand_in_weights):
    network, twin = (
        rw.create_model("r3d-18", num_classes=2).eval(),
        timm.create_model("resnet18", pretrained=True, num_classes=0),
    )
    twin.maxpool, pictures = torch.nn.Identity(), torch.rand(1, 3, 32, 32)
    for module in twin.eval().modules():
        module.eps = 1e-3
    normal = torchvision.transforms.functional.normalize(
        pictures, twin.pretrained_cfg["mean"], twin.pretrained_cfg["std"]
    )
    torch.testing.assert_close(
        network.forward_features(pictures[:, None].expand(-1, 4, -1, -1, -1)), twin(normal), atol=1e-3, rtol=1e-3
    )


@pytest.mark.slow
def test_googlenet_fills_i3d():
    twin = torchvision.models.googlenet(weights=None, aux_logits=False, init_weights=False)
    transfer = load_weights(
        rw.create_model("i3d", num_classes=2, pretrained=False), StoredWeights("twin", twin.state_dict())
    )
    assert (transfer.share, transfer.unused, transfer.inflated) == (1, ["fc.weight", "fc.bias"], True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["r2plus1d_18", "s3d", "mvit_v2_s", "swin3d_t"])
def test_torchvisions_models_give_its_logits_after_its_preprocessing(name, tmp_path):
    theirs, transform = (
        perturb(torchvision.models.get_model(name)),
        torchvision_video._default_weights(name).transforms(),
    )
    torch.save(theirs.state_dict(), tmp_path / "weights.pth")
    ours = rw.create_model(f"torchvision-{name}", num_classes=400, weights=tmp_path / "weights.pth").eval()
    transform.resize_size = transform.crop_size
    clips = torch.rand(1, 16, 3, *transform.crop_size)
    with torch.no_grad():
        torch.testing.assert_close(ours(clips), theirs(transform(clips)), atol=1e-3, rtol=1e-3)
    assert 4 < len(ours.stages()) < 20
    assert sum(map(len, ours.stages())) == len([*ours.backbone.parameters()])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["videomae", "timesformer", "vivit", "vjepa2"])
def test_a_transformers_folder_gives_its_logits_after_its_preprocessing(kind, tmp_path):
    import transformers

    folder = tiny_transformer(kind, tmp_path, image_mean=[0.2, 0.4, 0.7], image_std=[0.3, 0.1, 0.2])
    frames = torch.randint(0, 256, (6, 32, 32, 3), dtype=torch.uint8)
    processor = (
        transformers.AutoVideoProcessor if kind == "vjepa2" else transformers.AutoImageProcessor
    ).from_pretrained(folder)
    theirs = transformers.AutoModelForVideoClassification.from_pretrained(folder)
    # V-JEPA 2's processor always enlarges before it crops. With us that is the reader's work, and not the module's.
    wanted = theirs(**processor(list(frames.numpy()), do_resize=False, return_tensors="pt")).logits.detach()
    share = transformers_video.entry(str(folder), True, None).defaults.clip.crop_share
    assert share == 32 / processor.size["shortest_edge"]
    model = rw.load(folder, precision="fp32")
    assert model.classes == ("a", "b", "c")
    torch.testing.assert_close(model.module(frames.movedim(-1, 1)[None] / 255), wanted, atol=1e-5, rtol=1e-4)
