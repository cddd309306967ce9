"""Training clips come from copies that hold only the frames and the pixels that they need."""

import math
import pickle
import shutil

import av
import cv2
import numpy as np
import pytest
import torch
from drawn import difference, numbers_of, picture, write_video
from hypothesis import given
from hypothesis import strategies as st
from runs import Crash, crash, loss_that
from small_models import Tiny, same_weights
from torch.nn.functional import cross_entropy

import reelwright as rw
from reelwright.data.loader.clips import ClipKey
from reelwright.data.loader.sampling import Sampling
from reelwright.io import cache_entries
from reelwright.io.errors import UsageError

SIZE = (160, 320)
STRIDED = {"frames": 8, "stride": 4, "size": 64}


def smooth(number, size):
    return cv2.resize(picture(number, (32, 64)), size[::-1])


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    for name, count in {"a/0": 70, "a/1": 9, "b/0": 41, "b/1": 34}.items():
        write_video(folder / "videos" / f"{name}.mp4", count, options={"preset": "ultrafast"}, size=SIZE, draw=smooth)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("reelwright.data.packs.jobs.map_in_processes", lambda run, jobs, *_: (run(job) for job in jobs))
        return rw.pack(folder / "videos", folder / "pack")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REELWRIGHT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def copies_in(cache):
    return sorted(cache.glob("sampled/*/*/*.mp4"))


def sampled(pack, **options):
    return rw.ClipDataset(pack, train=True, sampled_pack=True, **STRIDED | options)


def frames_of(clips):
    return torch.stack([clip.frames for clip in clips])


@given(st.integers(1, 9), st.integers(1, 6), st.integers(1, 70), st.booleans())
def test_the_grid_has_the_usual_clips_that_start_at_a_multiple_of_the_stride(frames, stride, count, loop):
    times = np.arange(count) / 25
    by_stride = Sampling(frames, stride, loop=loop)
    usual = [by_stride.at(start, times).tolist() for start in range(0, by_stride.last_start(times) + 1, stride)]
    for sampling in (by_stride, Sampling(frames, fps=25 / stride, loop=loop)):
        grid = sampling.grid(times).tolist()
        assert [grid[start : start + frames] for start in range(len(grid) - frames + 1)] == usual


@pytest.mark.parametrize(("count", "choices"), [(24, 6), (100, 8), (4000, 250)])
def test_each_segment_keeps_a_choice_of_its_own_frames(count, choices):
    sampling = Sampling(4, segments=True)
    grid = sampling.grid(np.arange(count) / 25)
    rng = np.random.default_rng(0)
    clips = np.array([sampling.random_on_grid(grid, rng) for _ in range(20 * choices)])
    assert np.abs(clips - (np.arange(4) + 0.5) * count / 4).max() <= count / 8 + 2
    assert min(len(set(column)) for column in clips.T) >= choices


@pytest.mark.parametrize("how", [{}, {"stride": None, "fps": 10}, {"stride": None, "segments": True}, {"size": 90}])
def test_a_clip_shows_the_frames_and_the_crop_that_it_names(pack, how):
    clips = sampled(pack, flip=True, **how)
    for key in (ClipKey(row, epoch) for row in range(len(pack)) for epoch in range(2)):
        clip = clips.load(key)
        _, crop = clips.choose(key, pack.video(key.row))
        for frame, number in zip(clip.frames.permute(0, 2, 3, 1), clip.indices, strict=True):
            part = smooth(number, SIZE)[crop.top : crop.top + crop.height, crop.left : crop.left + crop.width]
            wanted = cv2.resize(part, clips.size, interpolation=cv2.INTER_AREA)
            assert difference(frame, wanted[:, :: -1 if crop.flipped else 1]) < 5


def test_a_copy_is_an_mp4_of_every_fourth_frame_at_the_models_size(pack, cache):
    sampled(pack)[0]
    (path,) = copies_in(cache)
    with av.open(path) as container:
        pictures = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    assert numbers_of(pictures) == list(range(0, 70, 4))
    assert pictures[0].shape == (80, 80, 3)
    assert path.stat().st_size < pack.column("length")[0] / 2


def test_clips_are_the_same_from_a_cold_a_warm_and_a_damaged_cache(pack, cache):
    cold = frames_of(clips := sampled(pack))
    whole = {path: path.read_bytes() for path in copies_in(cache)}
    assert torch.equal(frames_of(pickle.loads(pickle.dumps(clips))), cold)
    damages = [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:-20] + bytes(20),
        lambda content: content[:50] + bytes(content.index(b"moov") - 50) + content[content.index(b"moov") :],
    ]
    for (path, content), damage in zip(whole.items(), damages, strict=True):
        path.write_bytes(damage(content))
    assert torch.equal(frames_of(sampled(pack)), cold)
    assert {path: path.read_bytes() for path in copies_in(cache)} == whole
    shutil.rmtree(cache)
    assert torch.equal(torch.cat([batch.frames for batch in rw.clip_loader(clips, 1, workers=1)]).sum(0), cold.sum(0))


def test_a_copy_that_cannot_be_written_changes_no_clip(pack, cache, capsys):
    wanted = frames_of(sampled(pack))
    clips = sampled(pack)
    shutil.rmtree(cache / "sampled")
    (cache / "sampled").touch()
    assert torch.equal(frames_of(clips), wanted)
    assert capsys.readouterr().err.count("is not being kept") == 1


def test_it_makes_room_in_the_cache_and_without_room_the_draws_stay_the_same(pack, cache, monkeypatch, capsys):
    cache_entries.use(other := cache / "other", "other")
    other.write_bytes(bytes(needed := sum(pack.column("length"))))
    cache_entries._sessions.clear()
    for lock in (cache / ".entries").glob("*.uses"):
        lock.unlink()
    monkeypatch.setenv("REELWRIGHT_CACHE_LIMIT", f"{needed // 2}B")
    without = list(sampled(pack))
    assert "cannot take a sampled pack" in capsys.readouterr().err
    assert not copies_in(cache)
    monkeypatch.setenv("REELWRIGHT_CACHE_LIMIT", f"{needed + 100}B")
    for clip, from_pack in zip(sampled(pack), without, strict=True):
        assert clip.indices == from_pack.indices
        assert difference(clip.frames, from_pack.frames) < 4
    (entry,) = cache_entries.entries()
    assert sorted(entry.files) == copies_in(cache)


def test_a_loop_changes_to_it_at_the_epoch_by_which_it_would_have_paid(pack, cache):
    clips = rw.ClipDataset(pack, train=True, **STRIDED)
    first = math.ceil(clips.sampled.break_even)
    assert 2 < first < 30
    for epoch, same in [(first - 1, rw.ClipDataset(pack, train=True, sampled_pack=False, **STRIDED)), (first, None)]:
        assert not copies_in(cache)
        same = same or sampled(pack)
        clips.set_epoch(epoch)
        same.set_epoch(epoch)
        assert torch.equal(frames_of(clips), frames_of(same))
    assert len(copies_in(cache)) == len(pack)


def test_it_is_not_made_where_it_cannot_pay(pack, shapes):
    assert rw.ClipDataset(pack, 8, size=160, train=True).sampled is None
    assert rw.ClipDataset(shapes, 4, stride=2, size=16, train=True).sampled is None
    assert rw.ClipDataset(pack, train=True, cache=True, **STRIDED).sampled is None
    with pytest.raises(UsageError, match="Give train=True"):
        rw.ClipDataset(pack, sampled_pack=True)


def train(pack, run, loss=cross_entropy, **options):
    if not (val := run.with_name("val")).exists():
        noise = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
        write_video(val / "a" / "0.mp4", 4, draw=lambda *_: noise)
    options = STRIDED | {"size": 16, "batch_size": 6, "precision": "fp32"} | options
    return rw.train(pack, run, val=val, model=Tiny(2), loss=loss, **options)


@pytest.mark.slow
def test_a_short_run_does_not_make_it(pack, cache, tmp_path):
    train(pack, tmp_path / "run", steps=2)
    assert not copies_in(cache)


@pytest.mark.slow
def test_a_long_run_makes_it_and_resumes_exactly_with_another_cache_and_other_workers(pack, cache, tmp_path):
    options = {"steps": 12, "checkpoint_steps": 4}
    whole = train(pack, tmp_path / "whole", workers=0, **options)
    assert len(copies_in(cache)) == len(pack)  # and none of the validation video
    with pytest.raises(Crash):
        train(pack, tmp_path / "run", loss_that(crash, 6), workers=0, **options)
    shutil.rmtree(cache)
    assert same_weights(train(pack, tmp_path / "run", workers=2, **options).module, whole.module)
    assert len(copies_in(cache)) == len(pack)
