import pickle
from types import SimpleNamespace

import av
import cv2
import numpy as np
import psutil
import pytest
import torch
from configs import train_config
from drawn import difference, numbers_of, picture, write_video
from hypothesis import given
from hypothesis import strategies as st

import reelwright as rw
from reelwright.data.loader import batches
from reelwright.data.loader.augmentation import Augmentation
from reelwright.data.loader.clips import ClipKey
from reelwright.data.loader.cropping import Crop, frame_planes, render
from reelwright.data.loader.preprocessing import Preprocessing
from reelwright.data.loader.sampling import Sampling
from reelwright.data.loader.views import Views
from reelwright.engine.batches import copied_ahead
from reelwright.tasks.classify.inference import Uint8Input


def pictures(clip):
    return clip.frames.permute(0, 2, 3, 1).numpy()


def even(count, fps=25):
    return np.arange(count) / fps


@pytest.mark.parametrize(
    ("sampling", "times", "wanted"),
    [
        (Sampling(3, stride=2), even(11), [3, 5, 7]),
        (Sampling(3, stride=2), even(5), [0, 2, 4]),
        (Sampling(4, stride=2), even(4), [0, 2, 3, 3]),
        (Sampling(3), even(1), [0, 0, 0]),
        (Sampling(4, segments=True), even(16), [2, 6, 10, 14]),
        (Sampling(3, fps=10), even(7, 30), [0, 3, 6]),
        (Sampling(3, fps=10), even(13, 60), [0, 6, 12]),
        (Sampling(25, fps=25), even(25), list(range(25))),
        (Sampling(4, fps=10), np.array([0, 0.02, 0.04, 0.11, 0.19, 0.3]), [0, 3, 4, 5]),
        (Sampling(4, fps=30), np.array([0, 0.033, 0.067, 0.1]), [0, 1, 2, 3]),
    ],
)
def test_fixed_clips_worked_out_by_hand(sampling, times, wanted):
    assert [sampling.at(start, times).tolist() for start in Views(clips=1).starts(sampling, times)] == [wanted]


samplings = st.builds(
    lambda frames, how: Sampling(frames, **how),
    st.integers(1, 20),
    st.fixed_dictionaries({"stride": st.integers(1, 8)})
    | st.fixed_dictionaries({"fps": st.floats(0.5, 60)})
    | st.just({"segments": True}),
)


@given(samplings, st.lists(st.floats(0.001, 0.3), max_size=120), st.integers(0, 99))
def test_a_clip_is_whole_ordered_and_inside_its_video(sampling, steps, seed):
    times = np.cumsum([0, *steps])
    fixed = [sampling.at(start, times) for start in Views().starts(sampling, times)]
    assert 1 <= len(fixed) <= (5 if times[-1] <= 10 else max(5, len(times)))
    for clip in [sampling.random(times, np.random.default_rng(seed)), *fixed]:
        assert len(clip) == sampling.frames
        assert (np.diff(clip) >= 0).all()
        assert 0 <= clip[0] <= clip[-1] < len(times)
        if sampling.stride and not sampling.pads(len(times), 25):
            assert (np.diff(clip) == sampling.stride).all()


def test_random_clips_reach_every_start():
    rng = np.random.default_rng(0)
    assert {Sampling(3, stride=2).random(even(8), rng)[0] for _ in range(99)} == {0, 1, 2, 3}


@given(st.integers(1, 300), st.integers(1, 300), st.integers(0, 999))
def test_a_crop_lies_inside_the_frame(height, width, seed):
    crop = Crop.random((height, width), np.random.default_rng(seed), may_flip=False)
    assert 0 <= crop.top < crop.top + crop.height <= height
    assert 0 <= crop.left < crop.left + crop.width <= width
    assert not crop.flipped


@pytest.mark.parametrize("how", [{"stride": 4}, {"fps": 10}, {"segments": True}])
@pytest.mark.parametrize("size", [(64, 96), (33, 47), (16, 24)])
def test_a_clip_shows_the_frames_that_it_names(numbered, how, size):
    clips = rw.ClipDataset(numbered, 8, size=size, **how)
    assert [(clips.classes[clip.label], clip.id) for clip in clips] == [(c, f"{c}/{n}.mp4") for c in "ab" for n in "01"]
    for clip in clips:
        assert (clip.frames.shape, clip.frames.dtype) == ((8, 3, *size), torch.uint8)
        assert numbers_of(pictures(clip)) == clip.indices


def test_crop_and_flip_match_opencv_and_hold_for_the_whole_clip(numbered):
    clips, flips = rw.ClipDataset(numbered, 6, stride=3, size=(80, 100), train=True, flip=True), set()
    for epoch in range(8):
        clips.set_epoch(epoch)
        clip, (_, crop) = clips[0], clips.choose(ClipKey(0, epoch), clips.pack.video(0))
        flips.add(crop.flipped)
        for frame, number in zip(pictures(clip), clip.indices, strict=True):
            part = picture(number)[crop.top : crop.top + crop.height, crop.left : crop.left + crop.width]
            assert difference(frame, cv2.resize(part, (100, 80))[:, :: -1 if crop.flipped else 1]) < 6
    assert flips == {False, True}


def test_shrinking_does_not_alias(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (256, 256, 1), np.uint8).repeat(3, axis=2)
    path = write_video(tmp_path / "a.mp4", 1, options={"qp": "0"}, size=(256, 256), draw=lambda *_: noise)
    wanted = cv2.resize(noise, (32, 32), interpolation=cv2.INTER_AREA)
    assert difference(pictures(rw.ClipDataset(path, 1, size=32)[0])[0], wanted) < 3


def test_draws_depend_on_seed_epoch_and_index_alone(numbered):
    def make(**how):
        return rw.ClipDataset(numbered, 4, size=32, train=True, **how)

    clips = make()
    first = clips[0].frames
    for same in (clips, make(cache=True), pickle.loads(pickle.dumps(clips))):
        assert not torch.equal(same[2].frames, first)
        assert torch.equal(same[0].frames, first)
        assert torch.equal(same[0].frames, first)
    assert not torch.equal(make(seed=1)[0].frames, first)
    clips.set_epoch(1)
    assert not torch.equal(clips[0].frames, first)


def test_the_frame_cache_is_bounded_and_says_so(numbered, monkeypatch, capsys):
    monkeypatch.setattr("reelwright.data.loader.frame_cache.usable_memory", lambda: 4 * 100 * 64 * 96 * 3 // 2)
    clips = rw.ClipDataset(numbered, 4, size=(64, 96), cache=True)
    assert "holds 2 of 4 videos" in capsys.readouterr().err
    assert all(numbers_of(pictures(clip)) == clip.indices for clip in clips)
    assert len(clips._cache._memory) == (70 + 9) * 64 * 96 * 3 // 2


@pytest.mark.parametrize(("start", "lossless"), [("fork", True), pytest.param("spawn", False, marks=pytest.mark.slow)])
def test_frames_that_a_worker_decoded_serve_every_process(numbered, tmp_path, start, lossless):
    pack = rw.pack(numbered, tmp_path / "pack", lossless=lossless)
    plain, cached = (rw.ClipDataset(pack, 4, size=32, train=True, cache=cache) for cache in (False, True))
    list(torch.utils.data.DataLoader(cached, num_workers=1, multiprocessing_context=start))
    wanted = [clip.frames for clip in plain]
    (pack.path / "shard-000000.tar").unlink()
    assert all(torch.equal(clip.frames, frames) for clip, frames in zip(cached, wanted, strict=True))


@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize("size", [(24, 40), (50, 72), (33, 47)])
def test_rendering_agrees_with_scaling_in_rgb(size, flipped):
    source = cv2.GaussianBlur(picture(5), (0, 0), 2)
    planes = frame_planes(av.VideoFrame.from_ndarray(source, "rgb24").reformat(format="yuv420p"))
    (ours,) = render([planes], [0], Crop(12, 8, 44, 76, flipped), size)
    wanted = cv2.resize(source[12:56, 8:84], size[::-1])[:, :: -1 if flipped else 1]
    assert difference(ours, wanted) < 5 < difference(ours, np.roll(wanted, 1, 1))


@pytest.mark.parametrize("size", [(64, 96), (70, 80), (55, 71)])
def test_frames_that_are_scaled_together_equal_those_scaled_alone(size):
    noise = np.random.default_rng(0).integers(0, 256, (6, 96, 96), np.uint8)
    frames = [frame_planes(av.VideoFrame.from_ndarray(planes, "yuv420p")) for planes in noise]
    crop = Crop(2, 6, 58, 84, True)
    positions = [5, 0, 1, 1, 2, 3, 4]
    alone = [render([frames[position]], [0], crop, size)[0] for position in positions]
    assert np.array_equal(render(frames, positions, crop, size), alone)


def test_colours_changed_on_the_device_are_those_of_the_loader(numbered, tmp_path):
    pack, found = rw.pack(numbered, tmp_path / "pack"), []
    preprocessing = Preprocessing.choose(train_config(frames=3, size=32), pack)
    for varied in (Augmentation(jitter=0.5), Augmentation(jitter=0.5, on_device=True), Augmentation()):
        (batch,) = preprocessing.loader(pack, 3, augmentation=varied).load([[ClipKey(0, 0), ClipKey(1, 2), ClipKey(2)]])
        found.append(Uint8Input(torch.nn.Identity())(*batch.inputs) * 255)
    in_loader, on_device, unchanged = found
    assert (in_loader - on_device).abs().max() <= 1
    assert (in_loader - unchanged).abs().mean() > 5


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_batches_that_are_copied_ahead_arrive_whole_and_in_order():
    made = [((torch.full((2**22,), number).pin_memory(),), torch.tensor(number)) for number in range(9)]
    found = [(int(one.max()), int(one.min()), int(target)) for (one,), target in copied_ahead(iter(made), "cuda")]
    assert found == [(number,) * 3 for number in range(9)]


def epochs_of(clips, workers):
    loader, seen = rw.clip_loader(clips, batch_size=16, workers=workers), []
    for epoch in range(2):
        clips.set_epoch(epoch)
        loaded = list(loader)
        assert [len(batch.ids) for batch in loaded] == [16, 16, 8]
        seen.append(([id_ for batch in loaded for id_ in batch.ids], torch.cat([batch.frames for batch in loaded])))
    return seen


@pytest.fixture(params=["fork", "spawn"])
def start_method(request):
    if request.param not in torch.multiprocessing.get_all_start_methods():
        pytest.skip(f"this system has no {request.param}")
    earlier = torch.multiprocessing.get_start_method(allow_none=True)
    torch.multiprocessing.set_start_method(request.param, force=True)
    yield
    torch.multiprocessing.set_start_method(earlier, force=True)


@pytest.mark.slow
def test_batches_are_the_same_for_any_workers(shapes, start_method):
    clips = rw.ClipDataset(shapes, 4, size=32, train=True)
    alone, shared = epochs_of(clips, 0), epochs_of(clips, 2)
    for (ids, frames), (other_ids, other_frames) in zip(alone, shared, strict=True):
        assert ids == other_ids
        assert sorted(ids) == sorted(example.id for example in clips.pack)
        assert frames.shape == (40, 4, 3, 32, 32)
        assert torch.equal(frames, other_frames)
    assert alone[0][0] != alone[1][0]


def test_set_epoch_reaches_the_running_workers_of_a_users_loader(numbered):
    clips = rw.ClipDataset(numbered, 4, size=32, train=True)
    loader = torch.utils.data.DataLoader(clips, batch_size=None, num_workers=1, persistent_workers=True)
    for epoch in range(2):
        clips.set_epoch(epoch)
        assert torch.equal(next(iter(loader)).frames, clips[0].frames)


def test_torchs_own_batching_works(numbered):
    batch = next(iter(torch.utils.data.DataLoader(rw.ClipDataset(numbered, 4, size=32), batch_size=3)))
    assert (batch.frames.shape, batch.label.tolist()) == ((3, 4, 3, 32, 32), [0, 0, 1])


@given(st.integers(1, 9), st.integers(1, 12), st.integers(0, 9))
def test_a_batch_depends_only_on_its_step(count, batch_size, first):
    rows = [10 * row for row in range(count)]
    from_start = batches.endless_batches(rows, batch_size, 0, 0)
    steps = [next(from_start) for _ in range(10)]
    assert next(batches.endless_batches(rows, batch_size, 0, first)) == steps[first]
    assert sorted(draw.row for step in steps for draw in step if draw.epoch == 0) == rows


def test_a_failure_in_a_worker_names_the_video(numbered, tmp_path):
    clips = rw.ClipDataset(rw.pack(numbered, tmp_path / "pack"), 4, size=32)
    (tmp_path / "pack" / "shard-000000.tar").unlink()
    with pytest.raises(rw.ReelwrightError, match=r"^\S*a.0\.mp4"):
        list(rw.clip_loader(clips, 2, workers=1))


@pytest.mark.slow
def test_little_shared_memory_means_fewer_workers(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(batches, "_SHARED_MEMORY", tmp_path)
    monkeypatch.setattr(batches.shutil, "disk_usage", lambda path: SimpleNamespace(free=64_000_000))
    assert [batches._workers_that_fit(4, size) for size in (1_000_000, 10_000_000, 20_000_000)] == [4, 2, 0]
    assert "--shm-size" in capsys.readouterr().err


@pytest.mark.slow
def test_memory_and_open_files_stay_flat(shapes):
    clips, process, marks = rw.ClipDataset(shapes, 8, size=64, train=True), psutil.Process(), []
    for epoch in range(40):
        clips.set_epoch(epoch)
        assert sum(len(batch.ids) for batch in rw.clip_loader(clips, 8)) == 40
        marks.append((process.memory_info().rss, len(process.open_files())))
    assert marks[-1][0] - marks[4][0] < 20e6
    assert marks[-1][1] <= marks[4][1]


@pytest.mark.parametrize(
    ("frames", "rate", "wanted"),
    [(90, 30, (16, 15)), (16, 30, (16, 30)), (9, 25, (9, 25)), (40, 5, (16, 5)), (1, 25, (1, 25))],
)
def test_the_default_clip_fits_the_usual_video(tmp_path, frames, rate, wanted):
    pack = rw.pack(write_video(tmp_path / "a.mp4", frames, rate=rate), tmp_path / "pack")
    sampling = Preprocessing.choose(train_config(), pack).sampling
    assert (sampling.frames, sampling.fps) == pytest.approx(wanted)
    assert not sampling.pads(frames, rate)
