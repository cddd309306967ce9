import json
import shutil
from functools import partial

import numpy as np
import pytest
from drawn import difference, ffmpeg_frames, picture, write_video
from paths import TESTS

import reelwright as rw
from reelwright.config.data import PackSettings

FORMATS = TESTS / "formats"
TOP_FIRST = {"options": {"qp": "1", "x264-params": "tff=1"}}
FLAGS = {
    "top_first.mp4": TOP_FIRST,
    "bottom_first.ts": {"options": {"qp": "1", "x264-params": "bff=1"}},
    "in_the_stream.mov": {"codec": "mjpeg", "pix_fmt": "yuvj422p", "field_order": 2},
}
LOSSLESS = {"codec": "rawvideo", "pix_fmt": "rgb24"}


def combed(number, size):
    """The top field is 200, and the bottom one 40."""
    return np.where(np.arange(size[0])[:, None, None] % 2, 40, np.full((*size, 3), 200)).astype(np.uint8)


def is_combed(video):
    frame = video.frames([2])
    assert frame.std() > 70 or difference(frame, 200) < 4
    return frame.std() > 70


@pytest.fixture(scope="module")
def flagged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("interlaced")
    for name, how in (FLAGS | {"unflagged.mp4": {"options": {"qp": "1"}}}).items():
        write_video(folder / name, 6, draw=combed, **how)
    return folder


@pytest.mark.parametrize(
    ("flag", "left_combed"), [(None, {"unflagged.mp4"}), (True, set()), (False, {*FLAGS, "unflagged.mp4"})]
)
def test_examples_and_their_pack_are_deinterlaced_alike(flagged, tmp_path, flag, left_combed):
    for data in (rw.open_dataset(flagged, deinterlace=flag), rw.pack(flagged, tmp_path / "pack", deinterlace=flag)):
        assert {example.id for example in data if is_combed(example.video)} == left_combed
        assert {len(example.video) for example in data} == {6}


@pytest.mark.parametrize("name", FLAGS)
def test_open_video_gives_the_frames_as_they_are_stored(flagged, ffmpeg, name):
    video = rw.open_video(flagged / name)
    assert np.array_equal(list(video), list(ffmpeg_frames(ffmpeg, flagged / name, video.size)))


def pair(folder, **flags):
    """Two videos that differ only in their bottom fields."""

    def draw(bottom, number, size):
        frame = picture(3 * number, size)
        frame[1::2] = bottom
        return frame

    how = LOSSLESS | flags
    return [write_video(folder / f"{level}.mov", 12, draw=partial(draw, level), **how) for level in (0, 255)]


def agree(model, paths, **options):
    first, second = (model.predict(path, **options).probabilities for path in paths)
    return first == second


def test_a_prediction_sees_one_field_unless_told_otherwise(trained, tmp_path):
    videos = pair(tmp_path, field_order=2)
    assert agree(trained, videos)
    assert not agree(trained, videos, deinterlace=False)


def test_a_timeline_sees_one_field_of_a_file_and_of_a_clip(trained, tmp_path):
    def scores(source, name):
        trained.timeline(source, out=tmp_path / name)
        return [line.partition(",")[2] for line in (tmp_path / name / "scores.csv").read_text().splitlines()]

    videos = pair(tmp_path, field_order=2)
    assert scores(videos[0], "a") == scores(videos[1], "b")
    for video in videos:
        video.with_suffix(".csv").write_text(f"path,start,end,label\n{video.name},0.04,0.44,x\n")
    assert scores(videos[0].with_suffix(".csv"), "c") == scores(videos[1].with_suffix(".csv"), "d")


def with_stored(run, folder, value):
    record = json.loads((shutil.copytree(run, folder) / "run.json").read_text())
    record["preprocessing"]["pack"]["deinterlace"] = value
    (folder / "run.json").write_text(json.dumps(record))
    return rw.load(folder, precision="fp32")


def test_a_flag_outranks_the_setting_of_the_run(trained, tmp_path):
    unflagged = pair(tmp_path)
    forced = with_stored(trained.run, tmp_path / "run", "always")
    assert agree(forced, unflagged)
    assert not agree(forced, unflagged, deinterlace=False)


@pytest.mark.parametrize("stored", [False, True])
def test_an_older_run_deinterlaces_flagged_video_only(trained, tmp_path, stored):
    model = with_stored(trained.run, tmp_path / "run", stored)
    assert agree(model, pair(tmp_path / "flagged", field_order=2))
    assert not agree(model, pair(tmp_path / "unflagged"))


@pytest.mark.slow
def test_a_segmenter_sees_one_field_unless_told_otherwise(tmp_path):
    model = rw.load(FORMATS / "segment-run-v1", precision="fp32")
    mask = np.zeros((64, 96), np.uint8)
    mask[36:56, 30:60] = 1
    videos = pair(tmp_path, field_order=2)
    assert np.array_equal(*(model.predict(video, mask=mask).masks for video in videos))
    assert not np.array_equal(*(model.predict(video, mask=mask, deinterlace=False).masks for video in videos))


@pytest.mark.slow
def test_the_combed_pictures_of_an_older_pack_are_not_reused(tmp_path, monkeypatch):
    write_video(tmp_path / "videos" / "a.mp4", 6, draw=combed, **TOP_FIRST)
    with monkeypatch.context() as older:
        older.setattr(PackSettings, "__post_init__", lambda self: object.__setattr__(self, "deinterlace", False))
        older.chdir(tmp_path)  # so that the pack names its videos otherwise than the next command does
        assert rw.ClipDataset("videos", 1, size=(64, 96))[0].frames.float().std() > 70
        rw.pack("videos", tmp_path / "pack")
    assert rw.ClipDataset(tmp_path / "videos", 1, size=(64, 96))[0].frames.float().std() < 4
    assert is_combed(rw.open_dataset(tmp_path / "pack")[0].video)
    write_video(tmp_path / "videos" / "b.mp4", 6, draw=combed, **TOP_FIRST)
    assert [is_combed(example.video) for example in rw.pack(tmp_path / "videos", tmp_path / "pack")] == [False, False]
