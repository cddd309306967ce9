"""Any backbone becomes an encoder, whose features are those of its own library."""

import shutil

import numpy as np
import pytest
import timm
import torch
from small_models import tiny_transformer, tiny_xclip

import reelwright as rw
from reelwright.encoders.features import catalogue
from reelwright.encoders.features.correlations import weighted_correlations
from reelwright.encoders.transfer import load_weights


def loaded(*names):
    architecture = catalogue.describe([str(name) for name in names])
    encoders = catalogue.EncoderSet(architecture).eval()
    report = load_weights(encoders, catalogue.download(architecture))
    assert (report.missing, report.unused) == ([], [])
    return encoders


def clips(frames, side):
    return torch.rand(2, frames, 3, side, side, generator=torch.Generator().manual_seed(0))


def scene_means(encoders, given):
    """The first part of a scene's features is the mean of its patches."""
    ((name, encoder),) = encoders.encoders.items()
    with torch.no_grad():
        features = encoders(given)[name]["features"]
    assert features.shape[2] == encoder.blocks[0].width
    return features[..., : encoder.scene_width]


SEEN = [0, 2, 3, 5]
"""The middle frames of four equal parts of six."""


def normalised(encoders, given):
    return next(iter(encoders.backbones.values())).normalise(given)


def test_weighted_correlations_are_those_of_numpy():
    rng = np.random.default_rng(0)
    values, weights = 100 * rng.normal(size=(4, 4)) @ rng.normal(size=(4, 50)), rng.random(50)
    covariance = np.cov(values, aweights=weights)
    found = weighted_correlations(torch.tensor(values)[None], torch.tensor(weights)[None, None])[0]
    assert found.numpy() == pytest.approx(covariance / np.outer(*[covariance.diagonal() ** 0.5] * 2), abs=1e-4)


@pytest.mark.parametrize("frames", [1, 12])
def test_correlations_ignore_a_mirror_and_are_zero_where_nothing_moves(frames):
    encoders = loaded("correlations")
    moving = clips(12, 32)[:1]
    batch = torch.cat([moving, moving.flip(-1), moving[:, :1].expand_as(moving)])[:, :frames]
    plain, mirrored, still = encoders(batch)["correlations"]["pairs"]
    torch.testing.assert_close(plain, mirrored, atol=0.01, rtol=0)
    assert still.abs().max() < 1e-6
    assert frames == 1 or plain.abs().max() > 0.5


def test_names_are_read_as_people_type_them():
    typed = [" Motion", "timm/resnet18.a1_in1k", "facebook/dinov2-small @ Subject", "DINOv2-small@scene", "kinematics"]
    assert catalogue.describe(typed)["encoders"] == [
        *("kinematics", "correlations", "differences@subject", "differences"),
        *("resnet18", "dinov2-small@subject", "dinov2-small"),
    ]


def test_a_folder_replaces_no_known_encoder(tmp_path, monkeypatch):
    names = ["dinov2-small", "resnet18", "test_vit", "Kinematics"]
    expected = catalogue.describe(names)
    monkeypatch.chdir(tmp_path)
    for name in names:
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text("{}")
    assert catalogue.describe(names) == expected
    with pytest.raises(rw.ReelwrightError, match="is not an image or video model"):
        catalogue.describe(["./resnet18"])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("dino", "There is no encoder 'dino'"),
        ("resnet18.nothing", "There is no encoder"),
        ("resnet18@crop", "are scene, subject, spot"),
        ("differences@spot", "are scene, subject"),
    ],
)
def test_a_wrong_name_is_refused(name, message):
    with pytest.raises(rw.ReelwrightError, match=message):
        catalogue.describe([name])


@pytest.mark.parametrize(("name", "axes"), [("test_resnet", (2, 3)), ("test_vit", 1)])
def test_a_timm_network_gives_its_own_features(stand_in_weights, name, axes):
    encoders = loaded(name)
    given = clips(6, 160)
    with torch.no_grad():
        expected = (
            timm.create_model(name, pretrained=True, num_classes=0)
            .eval()
            .forward_features(normalised(encoders, given[:, SEEN]).flatten(0, 1))
        )
    expected = (expected[:, 1:] if axes == 1 else expected).mean(axes)
    torch.testing.assert_close(scene_means(encoders, given).flatten(0, 1), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["siglip", "xclip", "vjepa2"])
def test_a_transformers_network_gives_its_own_features(kind, tmp_path):
    import transformers

    if kind == "siglip":
        tower = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
        config = transformers.SiglipConfig(text_config=tower, vision_config=tower | {"image_size": 32, "patch_size": 8})
        transformers.SiglipModel(config).save_pretrained(tmp_path)
        transformers.SiglipImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    else:
        tiny_xclip(tmp_path) if kind == "xclip" else tiny_transformer(kind, tmp_path)
    encoders = loaded(tmp_path)
    with torch.no_grad():
        if kind == "vjepa2":  # at another size than its own
            given = clips(16, 112)
            theirs = transformers.AutoModel.from_pretrained(tmp_path, crop_size=112)
            expected = theirs.get_vision_features(normalised(encoders, given)).unflatten(1, (8, -1)).mean(2)
        else:
            given = clips(6, 32)
            tower = transformers.AutoModel.from_pretrained(tmp_path).vision_model
            tokens = tower(normalised(encoders, given[:, SEEN]).flatten(0, 1)).last_hidden_state
            expected = tokens[:, -16:].mean(1).unflatten(0, (2, -1))
    torch.testing.assert_close(scene_means(encoders, given), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.slow
def test_vjepa_may_see_another_size_while_it_is_at_work(tmp_path):
    """Threads share it, and the scene and the subject have different sizes."""
    tiny_transformer("vjepa2", tmp_path)
    (backbone,) = loaded(tmp_path).backbones.values()
    given = clips(4, 4 * backbone.side_multiple)
    others = [clips(4, 2 * backbone.side_multiple)]
    expected = backbone(given)

    def interrupt(*_):
        if others:
            backbone(others.pop())

    backbone.network.encoder.layer[0].register_forward_pre_hook(interrupt)
    torch.testing.assert_close(backbone(given), expected)
    assert not others


@pytest.mark.slow
def test_a_folders_encoder_is_built_again_without_the_folder(tmp_path, monkeypatch):
    tiny_xclip(tmp_path / "MyModel")
    monkeypatch.chdir(tmp_path)
    encoders = loaded("MyModel@Subject")
    shutil.rmtree(tmp_path / "MyModel")
    assert catalogue.EncoderSet(encoders.architecture).state_dict().keys() == encoders.state_dict().keys()


@pytest.mark.slow
def test_a_network_that_is_no_encoder_is_refused(tmp_path):
    import transformers

    transformers.ViTMAEConfig().save_pretrained(tmp_path / "mae")
    transformers.ViTImageProcessor().save_pretrained(tmp_path / "mae")
    with pytest.raises(rw.ReelwrightError, match="hides random patches"):
        loaded(tmp_path / "mae")
    with pytest.raises(rw.ReelwrightError, match="Other video models go in --model"):
        loaded(tiny_transformer("videomae", tmp_path / "videomae"))
    with pytest.raises(rw.ReelwrightError, match="crossvit_tiny_240: does not turn a picture"):
        catalogue.EncoderSet(catalogue.describe(["crossvit_tiny_240"]))


@pytest.mark.slow
def test_our_dinov2_is_that_of_transformers():
    import transformers

    encoders = loaded("dinov2-small")
    given = clips(6, 112)[:1]
    with torch.no_grad():
        tokens = transformers.AutoModel.from_pretrained("facebook/dinov2-small")(
            normalised(encoders, given[:, SEEN])[0]
        )[0]
    torch.testing.assert_close(scene_means(encoders, given)[0], tokens[:, 1:].mean(1), atol=1e-3, rtol=1e-3)
