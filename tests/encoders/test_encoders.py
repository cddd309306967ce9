"""Any backbone becomes an encoder, whose features are those of its own library."""

import pytest
import timm
import torch
from small_models import tiny_transformer, tiny_xclip

import reelwright as rw
from reelwright.encoders.features import catalogue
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


def normalised(encoders, given):
    return next(iter(encoders.backbones.values())).normalise(given)


def test_names_are_read_as_people_type_them():
    typed = [" Motion", "timm/resnet18.a1_in1k", "facebook/dinov2-small @ Subject", "DINOv2-small@scene", "kinematics"]
    assert catalogue.describe(typed)["encoders"] == [
        *("kinematics", "differences@subject", "differences", "resnet18", "dinov2-small@subject", "dinov2-small")
    ]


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
            .forward_features(normalised(encoders, given).flatten(0, 1))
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
            frames = given[:, [0, 2, 3, 5]] if kind == "xclip" else given
            tower = transformers.AutoModel.from_pretrained(tmp_path).vision_model
            tokens = tower(normalised(encoders, frames).flatten(0, 1)).last_hidden_state
            expected = tokens[:, -16:].mean(1).unflatten(0, (2, -1))
    torch.testing.assert_close(scene_means(encoders, given), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.slow
def test_a_video_model_that_is_no_encoder_is_refused(tmp_path):
    with pytest.raises(rw.ReelwrightError, match="Other video models go in --model"):
        loaded(tiny_transformer("videomae", tmp_path))


@pytest.mark.slow
def test_our_dinov2_is_that_of_transformers():
    import transformers

    encoders = loaded("dinov2-small")
    given = clips(6, 112)[:1]
    with torch.no_grad():
        tokens = transformers.AutoModel.from_pretrained("facebook/dinov2-small")(normalised(encoders, given)[0])[0]
    torch.testing.assert_close(scene_means(encoders, given)[0], tokens[:, 1:].mean(1), atol=1e-3, rtol=1e-3)
