"""Training and using models on a GPU, through the public interface. The CPU's answers are the reference."""

import gc
import signal
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
import torch
from commands import Command, free_port, on_linux
from drawn import bar, bars, gliding, showers, waves, write_video
from masked_videos import SIZE, save, save_masks, squares
from runs import Crash, crash, log_of, loss_that, record_of
from safetensors.torch import load_file
from small_models import Tiny, tiny_transformer
from small_sam2 import small_sam2, small_track

import reelwright as rw
from reelwright.data.sources.drawn_events import draw_event_recordings

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

GPU = "cuda"
PRECISIONS = ("bf16", "fp16", "fp32")
CLIPS = {"frames": 4, "size": 32, "clips": 2}
WINDOWS = {"task": "forecast", "context": 4, "horizon": 4}
FEELVOS = {"backbone": "test_resnet", "size": 48, "frames": 3}
CLASSIFIERS = {
    "motion-resnet18": {},
    "movinet-a0": {"size": 48},
    "movinet-a0-stream": {"size": 48},
    "r2plus1d-10": {},
    "r3d-10": {},
    "ir-csn-26": {"size": 48},
    "c3d": {},
    "i3d": {},
    "tsn-resnet18": {},
    "tsn-diff-resnet18": {},
    "tsm-resnet18": {},
    "lstm-resnet18": {},
    "torchvision-s3d": {"frames": 13},
    "videomae": {"frames": 6},
}
FORECASTERS = ("layered", "drift", "series", "conv-baseline", "convlstm", "simvp")
SEGMENTERS = ("feelvos", "feelvos-paper", "sam2.1-tiny")


def train(data, out, **options):
    return rw.train(data, out, **{"steps": 8, "pretrained": False, "workers": 0, "device": GPU} | options)


def on_both(model):
    """Loads the model's run in fp32, on the GPU and on the CPU."""
    return [rw.load(model.run, device=device, precision="fp32") for device in (GPU, "cpu")]


def devices_of(model):
    return {tensor.device.type for tensor in model.module.state_dict().values()}


def probabilities(prediction):
    return np.array(list(prediction.probabilities.values()))


def largest_difference(one_run, other_run):
    one, other = (load_file(run / "model.safetensors") for run in (one_run, other_run))
    return max(float((one[name] - other[name]).abs().max()) for name in one)


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    return bars(tmp_path_factory.mktemp("labelled"), 10, seed=0)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    write_video(path := tmp_path_factory.mktemp("video") / "video.mp4", frames=20)
    return path


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory):
    np.save(path := tmp_path_factory.mktemp("unlabelled") / "blobs.npy", gliding(20))
    return path


def moving_squares(seed):
    """Returns six frames, in which two squares move over a texture as their masks do."""
    rng = np.random.default_rng(seed)
    ground, colours = rng.integers(0, 120, (*SIZE, 3), np.uint8), rng.integers(130, 256, (3, 3), np.uint8)
    masks = np.stack([squares(number, (1, 2)) for number in range(6)])
    return np.where(masks[..., None] > 0, colours[masks], ground)


@pytest.fixture(scope="module")
def annotated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("annotated")
    for seed in range(5):
        save_masks(folder / "Annotations" / f"video{seed}", range(6), (1, 2))
        for number, frame in enumerate(moving_squares(seed)):
            save(folder / "JPEGImages" / f"video{seed}" / f"{number:05d}.jpg", frame)
    return folder


def train_classifier(name, data, folder, **options):
    options = CLIPS | CLASSIFIERS.get(name, {}) | options
    model = str(tiny_transformer(name, folder / name)) if name == "videomae" else name
    return train(data, folder / "run", model=model, **options)


def train_segmenter(name, data, folder, **options):
    if name.startswith("sam"):
        small_sam2().network.save_pretrained(folder / "sam")
        return train(data, folder / "run", model=name, weights=folder / "sam", **options)
    return train(data, folder / "run", model=name, **FEELVOS | options)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_trains_and_answers_as_on_the_cpu(name, precision, labelled, video, tmp_path):
    model = train_classifier(name, labelled, tmp_path, precision=precision)
    assert devices_of(model) == {GPU}
    assert model.evaluate(labelled).metrics["accuracy"] == model.metrics["accuracy"]
    assert np.isfinite(model.features(labelled).features).all()
    assert model.timeline(video, threshold=0.1)

    frames = bar(np.random.default_rng(1), 1, 6)
    gpu, cpu = on_both(model)
    expected, exact, rounded = (
        np.array([probabilities(one.predict(video)), probabilities(one.stream().step(frames))])
        for one in (cpu, gpu, model)
    )
    assert exact == pytest.approx(expected, abs=2e-3)
    if name == "movinet-a0-stream" and precision != "fp32" and rounded != pytest.approx(expected, abs=0.1):
        pytest.xfail("From random weights it amplifies the rounding of half precision, on a CPU too.")
    assert rounded == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", FORECASTERS)
def test_a_forecaster_trains_and_answers_as_on_the_cpu(name, precision, unlabelled, tmp_path):
    model = train(unlabelled, tmp_path / "run", model=name, precision=precision, **WINDOWS)
    assert devices_of(model) == {GPU}
    assert model.evaluate(unlabelled).metrics["mse"] == pytest.approx(model.metrics["mse"], rel=0.01)

    frames = gliding(1, seed=1)[0]
    gpu, cpu = on_both(model)
    for answer in (lambda one: one.predict(frames), lambda one: list(map(one.stream().step, frames))[-1]):
        expected = answer(cpu).frames.astype(int)
        assert np.abs(answer(gpu).frames - expected).max() <= 1
        assert np.abs(answer(model).frames - expected).mean() <= 2


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", SEGMENTERS)
def test_a_segmenter_trains_and_answers_as_on_the_cpu(name, precision, annotated, tmp_path, monkeypatch):
    # Until it has learnt, the objects are nearly tied everywhere, and rounding decides.
    model = train_segmenter(name, annotated, tmp_path, precision=precision, steps=40 if name == "feelvos" else 8)
    assert devices_of(model) == {GPU}
    assert 0 <= model.evaluate(annotated).metrics["jf"] <= 1

    frames, mask = moving_squares(9), squares(0, (1, 2))
    gpu, cpu = on_both(model)
    expected = cpu.predict(frames, mask=mask).masks
    assert (gpu.predict(frames, mask=mask).masks == expected).mean() >= 0.99
    assert (model.predict(frames, mask=mask).masks == expected).mean() >= 0.9
    stream = gpu.stream()
    streamed = [stream.step(frames[0], mask), *map(stream.step, frames[1:])]
    assert (streamed == expected).mean() >= 0.99
    assert model.predict(frames, mask=mask, finetune_steps=2).masks.shape == expected.shape
    loaded = "reelwright.tasks.segment.models.feelvos_tracker.prompting_network"
    monkeypatch.setattr(loaded, lambda device: small_sam2().network.to(device))
    assert model.predict(frames, box=(0, 1, 6, 6), click=(3, 12)).masks.shape == expected.shape


@pytest.mark.parametrize("precision", PRECISIONS)
def test_track_answers_as_on_the_cpu(precision, monkeypatch):
    monkeypatch.setattr("reelwright.tasks.segment.model.published_segmenter", lambda name: small_track())
    monkeypatch.setattr("reelwright.tasks.segment.models.follower._CONTINUES", -1)  # random masks never do
    frames, mask = moving_squares(9), squares(0, (1, 2))
    gpu, cpu = rw.load("track", device=GPU, precision=precision), rw.load("track", device="cpu", precision="fp32")
    assert devices_of(gpu) == {GPU}
    for prompts in {"mask": mask}, {"box": (0, 1, 6, 6), "click": {0: (3, 12), 4: {1: (3, 3)}}}:
        found, expected = (model.predict(frames, **prompts).masks for model in (gpu, cpu))
        assert expected[1].any()
        # With random weights, a pixel that rounds the other way moves the windows of all later frames.
        assert (found[:2] == expected[:2]).mean() >= (0.99 if precision == "fp32" else 0.9)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_default_classifier_learns_with_workers(precision, shapes, tmp_path):
    model = train(shapes, tmp_path / "run", steps=60, frames=7, size=48, workers=2, jitter=0.2, precision=precision)
    assert model.metrics["accuracy"] >= 0.75


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_default_forecaster_learns_with_workers(precision, unlabelled, tmp_path):
    model = train(unlabelled, tmp_path / "run", steps=60, workers=2, precision=precision, **WINDOWS)
    assert model.metrics["skill"] > 0.3


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_default_segmenter_learns_with_workers(precision, annotated, tmp_path):
    model = train_segmenter("feelvos", annotated, tmp_path, steps=40, workers=2, precision=precision)
    assert model.metrics["jf"] > model.metrics["repeat_first"]["jf"]


def test_workers_and_the_device_do_not_change_what_is_learnt(labelled, tmp_path):
    options = CLIPS | {"optimizer": "sgd", "precision": "fp32", "jitter": 0.2}
    for name, more in {"cpu": {"device": "cpu"}, "thread": {}, "workers": {"workers": 3}}.items():
        module = Tiny(2)
        module.head[1].p = 0  # each device draws its own dropout
        train(labelled, tmp_path / name, model=module, **options | more)
    assert largest_difference(tmp_path / "thread", tmp_path / "workers") < 1e-5
    assert largest_difference(tmp_path / "thread", tmp_path / "cpu") < 1e-2


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_probe_is_fitted_to_features_from_the_gpu(precision, labelled, video, tmp_path):
    encoders = "motion,dinov2-small,dinov2-small@spot"
    model = train(labelled, tmp_path / "run", steps=None, encoders=encoders, precision=precision)
    assert model.metrics["accuracy"] == 1
    assert devices_of(model) == {GPU}
    on_gpu, on_cpu = (probabilities(one.predict(video)) for one in on_both(model))
    assert on_gpu == pytest.approx(on_cpu, abs=1e-2)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", ["motion-resnet18", "lstm-resnet18"])
@pytest.mark.usefixtures("stand_in_weights")
def test_a_head_trains_on_frozen_features(name, precision, labelled, tmp_path):
    options = {"pretrained": True, "freeze_backbone": True, "workers": 2, "precision": precision}
    model = train_classifier(name, labelled, tmp_path, **options)
    assert record_of(model.run)["plan"]["frozen"]
    assert model.evaluate(labelled, method="svm", split="all").videos == 20


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(
    ("name", "unroll"), [("features-pool", None), ("features-lstm", None), ("features-lstm", 3)], ids=str
)
def test_sequences_of_features_train(name, unroll, precision, tmp_path):
    rng = np.random.default_rng(0)
    for number in range(20):
        (folder := tmp_path / "data" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{number}.npy", rng.normal(number % 2, 1, (5 + number % 7, 32)).astype(np.float32))
    options = {"model": name, "unroll": unroll, "steps": 40, "workers": 2, "precision": precision}
    model = train(tmp_path / "data", tmp_path / "run", **options)
    assert model.evaluate(tmp_path / "data").metrics["accuracy"] >= 0.75


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", ["movinet-a0-stream", "lstm-resnet18", "convlstm"])
def test_unrolled_sequences_train(name, precision, labelled, unlabelled, tmp_path):
    data, options = (unlabelled, WINDOWS) if name == "convlstm" else (labelled, {"frames": 8, "size": 48})
    model = train(data, tmp_path / "run", model=name, unroll=2, steps=3, workers=2, precision=precision, **options)
    assert np.isfinite([row["loss"] for row in log_of(model.run)]).all()


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    return draw_event_recordings(tmp_path_factory.mktemp("recordings"), recordings=4, seconds=40)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("frozen", [True, False], ids=["frozen", "tuned"])
def test_events_are_found_as_on_the_cpu(frozen, precision, recordings, tmp_path):
    options = {"encoders": "motion,dinov2-small", "freeze_backbone": frozen, "causal": frozen, "folds": 2}
    model = train(recordings, tmp_path / "run", task="events", steps=100, workers=None, precision=precision, **options)
    assert model.metrics["f1_at_50"] > 0.7
    assert devices_of(model) == {GPU}
    video = recordings.with_name("recording1.mp4")
    on_gpu, on_cpu = (one.timeline(video, duration=12) for one in on_both(model))
    assert [event.label for event in on_gpu] == [event.label for event in on_cpu] != []
    assert [event.end for event in on_gpu] == pytest.approx([event.end for event in on_cpu], abs=0.02)
    stream = model.stream(fps=15)
    assert stream.step(rw.open_video(video).frames(range(120))) + stream.finish()


def test_measurements_are_forecast_in_fp32(tmp_path):
    np.save(tmp_path / "tides.npy", waves(400))
    model = train(tmp_path / "tides.npy", tmp_path / "run", **WINDOWS)
    gpu, cpu = (one.predict(waves(20, seed=1)).frames for one in (model, on_both(model)[1]))
    assert (np.abs(gpu - cpu) / waves(400).std(0)).max() < 1e-3


@pytest.mark.parametrize("steps", [100, 1400], ids=["scarce", "plenty"])
def test_rain_with_gaps_is_forecast_and_scored_as_on_the_cpu(steps, tmp_path):
    rain = showers(steps)
    rain[:, :6, :10] = np.nan
    options = {"members": 4, "quantiles": (0.1, 0.9), "thresholds": 1}
    model = train(rain, tmp_path / "run", steps=40, **options, **WINDOWS)
    gpu, cpu = (one.predict(rain[:4]) for one in on_both(model))
    for name in ("frames", "members", "quantiles"):
        assert getattr(gpu, name) == pytest.approx(getattr(cpu, name), abs=0.02, nan_ok=True)
    gpu, cpu = (one.evaluate(rain).metrics for one in on_both(model))
    for name in ("mse", "crps", "coverage", "csi", "ssim", "skill_over_flow"):
        assert gpu[name] == pytest.approx(cpu[name], abs=0.005)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_run_resumes(precision, labelled, tmp_path):
    options = CLIPS | {"precision": precision, "checkpoint_steps": 2, "average": 0.9, "early_stop": 9, "workers": 2}
    train(labelled, tmp_path / "whole", model=Tiny(2), loss=loss_that(crash, 0), **options)
    with pytest.raises(Crash):
        train(labelled, tmp_path / "resumed", model=Tiny(2), loss=loss_that(crash, 6), **options)
    train(labelled, tmp_path / "resumed", model=Tiny(2), loss=loss_that(crash, 6), **options)
    assert largest_difference(tmp_path / "whole", tmp_path / "resumed") < 5e-3


@pytest.mark.parametrize("task", ["classify", "forecast", "segment"])
def test_a_budget_in_minutes_is_planned(task, labelled, unlabelled, annotated, tmp_path):
    tasks = {"classify": (labelled, CLIPS), "forecast": (unlabelled, WINDOWS), "segment": (annotated, FEELVOS)}
    data, options = tasks[task]
    model = train(data, tmp_path / "run", steps=None, minutes=0.15, workers=2, **options)
    assert record_of(model.run)["steps"] >= 10


@pytest.mark.parametrize(
    ("name", "stateful"),
    [("motion-resnet18", False), ("lstm-resnet18", True), ("layered", False), ("convlstm", True)],
    ids=str,
)
def test_a_model_exports_and_stays_on_the_gpu(name, stateful, labelled, unlabelled, video, tmp_path):
    data, options = (unlabelled, WINDOWS) if name in FORECASTERS else (labelled, CLIPS)
    model = train(data, tmp_path / "run", model=name, **options)
    model.predict(video)
    assert model.export(tmp_path / "model.onnx", stateful=stateful).exists()
    assert devices_of(model) == {GPU}
    model.predict(video)


@contextmanager
def gpu_memory_limit(megabytes):
    """Lets this process allocate only so much more."""
    gc.collect()
    torch.cuda.empty_cache()
    limit = torch.cuda.memory_reserved() + megabytes * 2**20
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.get_device_properties().total_memory)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize("megabytes", [0, 300, 600, 1200])
def test_training_with_too_little_memory_names_the_remedy(megabytes, labelled, tmp_path):
    options = {"model": "r3d-10", "frames": 16, "size": 448, "batch_size": 16}
    with gpu_memory_limit(megabytes), pytest.raises(rw.ReelwrightError, match=r"memory ran out.*--batch-size"):
        train(labelled, tmp_path / "run", **options)


def test_using_a_model_with_too_little_memory_names_the_remedy(labelled, video, tmp_path):
    model = train_classifier("r3d-10", labelled, tmp_path, steps=1)
    large = {"frames": 32, "size": 448}
    for use in (
        lambda: model.predict(video, **large),
        lambda: model.evaluate(labelled, **large),
        lambda: model.features(labelled, **large),
    ):
        with gpu_memory_limit(20), pytest.raises(rw.ReelwrightError, match=r"memory ran out.*--device cpu"):
            use()


def test_loading_a_model_with_too_little_memory_names_the_remedy(labelled, tmp_path):
    run = train_classifier("r3d-10", labelled, tmp_path, steps=1).run
    with gpu_memory_limit(0), pytest.raises(rw.ReelwrightError, match=r"memory ran out.*--device cpu"):
        _ = [rw.load(run) for _ in range(40)]  # the first few may fit into blocks that are partly used


def test_training_leaves_the_random_state_of_the_gpu(labelled, tmp_path):
    module, state = Tiny(2), torch.cuda.get_rng_state()
    train(labelled, tmp_path / "run", model=module, **CLIPS)
    assert torch.equal(torch.cuda.get_rng_state(), state)


def test_more_devices_than_gpus_are_refused(labelled, tmp_path):
    with pytest.raises(rw.ReelwrightError, match="there are only"):
        train(labelled, tmp_path / "run", devices=torch.cuda.device_count() + 1, **CLIPS)


@contextmanager
def two_processes(*arguments):
    """Runs a command as two machines would. NCCL lets processes share a GPU only if their host ids differ."""
    shared = {"WORLD_SIZE": 2, "LOCAL_RANK": 0, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    shared |= {"NCCL_SOCKET_IFNAME": "lo", "NCCL_NET": "Socket"}
    with ExitStack() as stack:
        yield [stack.enter_context(Command(*arguments, RANK=rank, NCCL_HOSTID=rank, **shared)) for rank in range(2)]


SHARED_FLAGS = "--model tsn-resnet18 --no-pretrained --frames 4 --size 32 --batch-size 8 --workers 1".split()


@on_linux
def test_two_processes_learn_over_nccl_what_one_does(labelled, cli, tmp_path):
    flags = [*SHARED_FLAGS, *"--steps 3 --freeze-norm --optimizer sgd --precision fp32 --dropout 0".split()]
    with two_processes("train", labelled, "--out", tmp_path / "two", *flags) as commands:
        assert cli("train", labelled, "--out", tmp_path / "one", *flags).status == 0
        assert [command.status() for command in commands] == [0, 0], [command.err for command in commands]
    assert "2 processes" in record_of(tmp_path / "two")["hardware"]
    assert largest_difference(tmp_path / "one", tmp_path / "two") < 1e-4


@on_linux
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "terminated"])
def test_when_one_process_ends_the_other_stops_waiting_in_nccl(ending, labelled, tmp_path):
    flags = [*SHARED_FLAGS, "--steps", 100_000]
    with two_processes("train", labelled, "--out", tmp_path / "run", *flags) as (first, second):
        first.wait_until(lambda: any(tmp_path.glob("run/checkpoints/*.last.safetensors")))
        second.process.send_signal(ending)
        assert first.process.wait(60) == (1 if ending == signal.SIGKILL else 130), first.err
        assert "Traceback" not in first.err
        assert "same command" in first.err or "reelwright train" in first.err
