import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from small_sam2 import small_architecture, small_sam2
from torch.nn import functional

from reelwright.encoders.weights.tensor_files import read_tensors, write_tensors
from reelwright.io.errors import ReelwrightError, UsageError
from reelwright.tasks.segment.models.base import ABSENT, Prompt
from reelwright.tasks.segment.models.sam2 import SAM2_NAMES, Sam2, sam2_architecture
from reelwright.tasks.segment.models.sam2_encoder import ImageEncoder
from reelwright.tasks.segment.models.sam2_memory import MAX_PROMPTED_FRAMES, TRACKED, CellSample, Memory, sample_cells
from reelwright.tasks.segment.models.sam2_steps import Sam2Steps

transformers = pytest.importorskip("transformers")

SAM2_PARAMETERS = {
    "sam2.1-tiny": 38_962_498,
    "sam2.1-small": 46_060_354,
    "sam2.1-base-plus": 80_850_178,
    "sam2.1-large": 224_446_642,
}
SIZE = (48, 80)


def square(left, top=10, side=20):
    mask = np.zeros(SIZE, bool)
    mask[top : top + side, left : left + side] = True
    return mask


def video(count):
    """Draws a red square that moves to the right over noise."""
    frames = np.random.default_rng(0).integers(0, 128, (count, *SIZE, 3), np.uint8)
    for index, frame in enumerate(frames):
        frame[square(5 + 2 * index)] = (255, 40, 40)
    return frames


def track(model, frames, prompts):
    tracker = model.tracker()
    return np.stack([tracker.step(frame, prompts.get(index, {})) for index, frame in enumerate(frames)])


def processor_for(model):
    side = model.network.config.image_size
    size = {"height": side, "width": side}
    return transformers.Sam2VideoProcessor(
        transformers.Sam2ImageProcessor(size=size), transformers.Sam2VideoVideoProcessor(size=size), target_size=side
    )


def their_logits(model, frames, prompts, amended=()):
    """Tracks one object with transformers' predictor. The `amended` frames are tracked before their prompt."""
    processor, size = processor_for(model), frames.shape[1:3]
    state = processor.init_video_session(video=list(frames))
    logits = torch.full((len(frames), *size), -torch.inf)
    for index in range(min(prompts), len(frames)):
        if index in amended:
            model.network(state, frame_idx=index)
        if prompt := prompts.get(index):
            inputs = {} if prompt.mask is None else {"input_masks": prompt.mask}
            if prompt.box:
                x, y, width, height = prompt.box
                inputs["input_boxes"] = [[[x, y, x + width, y + height]]]
            if prompt.clicks:
                inputs["input_points"] = [[[[x, y] for x, y, _ in prompt.clicks]]]
                inputs["input_labels"] = [[[int(on) for _, _, on in prompt.clicks]]]
            processor.add_inputs_to_inference_session(state, index, 1, **inputs)
        masks = model.network(state, frame_idx=index).pred_masks
        logits[index] = processor.post_process_masks([masks], [size], binarize=False)[0][0, 0]
        if prompt and prompt.mask is not None:
            logits[index] = torch.from_numpy(np.where(prompt.mask, np.inf, -np.inf))
    return logits


def overlap(one, other):
    return (one & other).sum() / (one | other).sum()


@pytest.fixture(scope="module")
def model():
    return small_sam2(exact=True)


@pytest.fixture
def decoded(model):
    """Collects the mask logits of each call of the decoder."""
    calls = []
    with model.network.mask_decoder.register_forward_hook(lambda _, __, output: calls.append(output[0])):
        yield calls


@pytest.mark.parametrize(
    "prompts",
    [
        {0: Prompt(square(5))},
        {0: Prompt(box=(5, 10, 20, 20))},
        {1: Prompt(clicks=((15, 20, True),))},
        {0: Prompt(box=(5, 10, 20, 20), clicks=((15, 20, True), (60, 5, False)))},
        {0: Prompt(square(5)), 3: Prompt(np.zeros(SIZE, bool)), 5: Prompt(square(15)), 9: Prompt(box=(23, 10, 20, 20))},
    ],
    ids=["mask", "box", "click", "box and clicks", "corrections"],
)
def test_exact_mode_tracks_an_object_as_transformers_does(model, decoded, prompts):
    frames = video(18)  # longer than memories and pointers are kept
    ids = track(model, frames, {index: {7: prompt} for index, prompt in prompts.items()})
    ours = torch.cat(decoded, 2)
    decoded.clear()
    expected = their_logits(model, frames, prompts).numpy() > 0
    torch.testing.assert_close(ours, torch.cat(decoded, 2), atol=1e-3, rtol=0)
    assert 0.05 < expected.mean() < 0.95
    assert (ids != 7 * expected).mean() < 1e-3


def test_clicks_on_a_known_object_amend_what_the_memory_finds(model):
    frames, prompts = video(16), {12: Prompt(square(29)), 15: Prompt(clicks=((40, 20, False),))}
    ids = track(model, frames, {index: {1: prompt} for index, prompt in prompts.items()})
    assert (ids[15] != (their_logits(model, frames, prompts, amended=[15])[15].numpy() > 0)).mean() < 1e-3


def test_a_late_object_joins_and_the_highest_logit_wins(model):
    frames, first, late = video(16), {9: Prompt(square(23))}, {12: Prompt(square(50, 25))}
    ids = track(model, frames, {9: {200: first[9]}, 12: {3: late[12]}})
    logits = torch.stack(
        [torch.zeros(ids.shape), their_logits(model, frames, first), their_logits(model, frames, late)]
    )
    assert ((logits[1] > 0) & (logits[2] > 0))[13:].float().mean() > 0.05
    assert (ids != np.array([0, 200, 3])[logits.argmax(0)]).mean() < 1e-3
    assert ids.dtype == np.uint8
    assert not ids[:9].any()
    assert np.array_equal(ids[12] == 3, late[12].mask)


def test_a_hidden_object_is_remembered_as_transformers_does():
    model, frames, calls = small_sam2(exact=True, presence=-9.0), video(16), []
    model.network.mask_decoder.register_forward_hook(lambda _, __, output: calls.append(output[0]))
    ids = track(model, frames, {12: {1: Prompt(square(29))}})
    their_logits(model, frames, {12: Prompt(square(29))})
    assert not ids[13:].any()
    torch.testing.assert_close(calls[:4], calls[4:], atol=1e-3, rtol=0)


def test_the_image_encoder_agrees_with_transformers_when_it_works_in_bands():
    model, frames = small_sam2(side=384), video(1)
    pixels = processor_for(model).video_processor(videos=list(frames), return_tensors="pt").pixel_values_videos[0]
    steps = Sam2Steps(model.network, exact=True)
    features = steps.condition_on_memory(steps.encode(torch.from_numpy(frames[0]).permute(2, 0, 1)), None, 0)
    torch.testing.assert_close(list(features), model.network.get_image_embeddings(pixels), atol=1e-4, rtol=1e-4)


def test_a_frame_is_encoded_once_for_all_objects_and_not_before_one_is_seen(model, monkeypatch):
    calls, encode = [], ImageEncoder.__call__
    monkeypatch.setattr(ImageEncoder, "__call__", lambda *inputs: calls.append(1) or encode(*inputs))
    track(model, video(5), {0: {1: Prompt(np.zeros(SIZE, bool))}, 2: {n: Prompt(square(20 * n)) for n in (1, 2, 3)}})
    assert len(calls) == 3


def test_the_state_is_bounded_however_many_frames_and_corrections(model):
    tracker, frame = model.tracker(), video(1)[0]
    for index in range(40):
        tracker.step(frame, {} if index % 4 else {1: Prompt(square(index))})
    bank = tracker.memory_banks[1]
    assert list(bank.prompted_frames) == [0, *range(0, 40, 4)[1 - MAX_PROMPTED_FRAMES :]]
    assert list(bank.recent) == [34, 35, 37, 38, 39]
    assert min(bank.pointers) == 25


def test_a_sample_keeps_the_outline_and_counts_every_cell_once():
    coverage = torch.zeros(30, 30)
    coverage[4:20, 4:20] = 1
    coverage[27, 27] = 0.01
    samples = [sample_cells(coverage, TRACKED, frame) for frame in range(40)]
    for sample in samples:
        counts = torch.zeros(900).index_add(0, sample.cells, sample.log_counts.exp()).view(30, 30)
        assert counts.sum() == pytest.approx(900)
        assert counts[coverage == 1].sum() == pytest.approx(256)
        assert (counts[2:6, 2:22] == 1).all()
        assert (counts[25:, 25:] == 1).all()
        assert len(sample.cells) < 350
    assert len(torch.cat([sample.cells for sample in samples]).unique()) == 900


def test_sampled_attention_gives_each_cell_its_place_and_its_count(model):
    random = torch.Generator().manual_seed(0)
    coarse, tokens, pointer = (torch.randn(shape, generator=random) for shape in [(1, 128, 4, 4), (16, 64), (128,)])
    # Backwards, and with five cells twice at half the weight, it is still the whole frame.
    cells = torch.cat([torch.arange(16).flip(0), torch.arange(5)])
    sample = CellSample(cells, torch.where(cells < 5, 0.5, 1).log())
    attend, coverage = Sam2Steps(model.network, exact=True).attend, torch.zeros(4, 4)
    torch.testing.assert_close(
        attend(coarse, [(1, Memory(tokens[cells], sample, coverage))], [(1, pointer)], sample),
        attend(coarse, [(1, Memory(tokens, None, coverage))], [(1, pointer)]),
    )


def test_sampled_attention_stays_near_the_exact_one():
    frames, prompts = video(2), {0: {1: Prompt(square(5, side=8))}}
    exact, sampled = (track(small_sam2(side=384, exact=exact), frames, prompts)[1] > 0 for exact in (True, False))
    assert 0.9 < overlap(exact, sampled) < 1


def test_tracking_in_bfloat16_gives_nearly_the_same_masks():
    model, frames, prompts = small_sam2(), video(3), {0: {1: Prompt(square(5))}, 1: {2: Prompt(box=(40, 5, 20, 20))}}
    with torch.autocast("cpu", torch.bfloat16):
        half = track(model, frames, prompts)
    assert overlap(half[2] > 0, track(model, frames, prompts)[2] > 0) > 0.9


def batch(count=3):
    masks = np.stack([square(5 + 2 * index) for index in range(count)])
    return torch.from_numpy(video(count)).permute(0, 3, 1, 2)[None], torch.from_numpy(masks).long()[None]


def loss_of(model, frames, masks):
    logits = model(frames, masks[:, :2]).flatten(0, 1)
    return functional.cross_entropy(functional.interpolate(logits, SIZE, mode="bilinear"), masks[:, 2:].flatten(0, 1))


def test_it_learns_to_track_an_object_that_it_took_for_hidden():
    model, (frames, masks) = small_sam2(presence=-4.0).train(), batch()
    prompts = {index: {1: Prompt(masks[0, index].bool().numpy())} for index in range(2)}
    assert not track(model, video(3), prompts)[2].any()
    optimiser, losses = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 1e-3), []
    for _ in range(25):
        optimiser.zero_grad()
        losses.append(loss_of(model, frames, masks))
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0] / 4
    assert overlap(track(model, video(3), prompts)[2] > 0, square(9)) > 0.7


@pytest.mark.parametrize(("count", "half"), [(3, False), (3, True), (4, True)])
def test_all_but_the_frozen_weights_get_a_gradient(count, half):
    model = small_sam2().train()
    with torch.autocast("cpu", torch.bfloat16, enabled=half):
        loss = loss_of(model, *batch(count))
    loss.backward()
    assert all((weight.grad is not None) == weight.requires_grad for weight in model.parameters())
    assert not any(weight.requires_grad for weight in model.network.vision_encoder.parameters())
    decoder = model.network.mask_decoder
    for part in (model.network.memory_attention, decoder.iou_prediction_head, decoder.pred_obj_score_head):
        assert next(part.parameters()).grad.abs().sum() > 0


def test_samples_may_have_fewer_objects_or_none(model):
    frames, masks = batch(4)
    given = torch.cat([masks, masks, 0 * masks - 1])[:, :2]
    given[1, :, 35:, 60:] = 2
    logits = model(frames.expand(3, -1, -1, -1, -1), given)
    assert logits.shape == (3, 2, 3, 16, 16)
    assert not logits[:, :, 0].any()
    assert (logits[:, 0, 1:, 0, 0] == ABSENT).tolist() == [[False, True], [False, False], [True, True]]
    torch.testing.assert_close(logits[0, :, 1], logits[1, :, 1])
    empty = model(frames, given[2:])
    assert empty.shape == (1, 2, 1, 16, 16)
    assert empty.requires_grad


def test_it_is_built_again_from_its_architecture_and_weights(model, tmp_path):
    write_tensors(tmp_path / "model.safetensors", model.state_dict())
    again = Sam2(json.loads(json.dumps(model.architecture())), exact=True)
    again.load_state_dict(read_tensors(tmp_path / "model.safetensors")[0])
    assert again.architecture() == small_architecture()
    prompts = {0: {1: Prompt(box=(5, 10, 20, 20))}}
    assert np.array_equal(track(again, video(3), prompts), track(model, video(3), prompts))


def test_a_folder_is_loaded_and_its_faults_are_named(model, tmp_path, capsys):
    with pytest.raises(ReelwrightError, match=r"config\.json"):
        Sam2.published(tmp_path)
    model.network.save_pretrained(tmp_path)
    capsys.readouterr()
    torch.testing.assert_close(Sam2.published(tmp_path).state_dict(), model.state_dict())
    assert not capsys.readouterr().err
    weights, settings = tmp_path / "model.safetensors", tmp_path / "config.json"
    write_tensors(weights, {name: t for name, t in read_tensors(weights)[0].items() if name != "no_object_pointer"})
    with pytest.raises(ReelwrightError, match="such as no_object_pointer"):
        Sam2.published(tmp_path)
    weights.write_bytes(b"cut short")
    with pytest.raises(ReelwrightError, match="cannot be read"):
        Sam2.published(tmp_path)
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"enable_occlusion_spatial_embedding": False}))
    with pytest.raises(UsageError, match=r"is not a SAM 2\.1"):
        Sam2.published(tmp_path)


def test_a_failed_download_gives_the_usual_message(monkeypatch):
    def fail(place):
        raise OSError(place)

    monkeypatch.setattr(transformers.Sam2VideoConfig, "get_config_dict", fail)
    with pytest.raises(ReelwrightError, match=r"sam2\.1-hiera-large on huggingface\.co could not be downloaded"):
        Sam2.published("sam2.1-large")


@pytest.mark.parametrize("name", SAM2_NAMES)
def test_the_listed_sizes_are_true(name):
    with torch.device("meta"):
        assert sum(weight.numel() for weight in Sam2(sam2_architecture(name)).parameters()) == SAM2_PARAMETERS[name]


@pytest.mark.slow
def test_importing_needs_no_transformers():
    code = (
        "import sys; sys.modules['transformers'] = None; import reelwright.tasks.segment.models.sam2 as m; m.Sam2({})"
    )
    assert "needs transformers" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


@pytest.mark.slow
def test_the_published_model_tracks_a_car_from_a_box(real_data):
    def read(kind, suffix):
        folder = real_data / "davis" / kind / "480p" / "car-roundabout"
        return np.stack([Image.open(folder / f"{index:05}.{suffix}").convert("RGB") for index in (0, 4, 8)])

    frames, truth = read("JPEGImages", "jpg"), read("Annotations", "png").any(-1)
    rows, columns = truth[0].nonzero()
    box = (columns.min(), rows.min(), np.ptp(columns), np.ptp(rows))
    model = Sam2.published("sam2.1-tiny")
    assert sum(weight.numel() for weight in model.parameters()) == SAM2_PARAMETERS["sam2.1-tiny"]
    assert min(map(overlap, track(model, frames, {0: {1: Prompt(box=box)}}) > 0, truth)) > 0.95
