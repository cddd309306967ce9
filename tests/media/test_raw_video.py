"""Files that leave something out of each frame: a palette that only the header has, or the frame rate."""

import pickle

import av
import numpy as np
import pytest
from drawn import numbers_of, write_video

import reelwright as rw
from reelwright.media import scan_index

RAW = {
    "a.mjpeg": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "a.hevc": {"codec": "libx265", "options": {"x265-params": "vui-timing-info=0:log-level=none:pools=none"}},
}
PALETTE = np.random.default_rng(0).integers(0, 256, (256, 4), np.uint8) | np.array([255, 0, 0, 0], np.uint8)


def write_palette_video(path, ffmpeg_codec, palette_of):
    def draw(number, size):
        return av.VideoFrame.from_ndarray((np.full(size, number, np.uint8), palette_of(number)), "pal8")

    return write_video(path, 20, codec=ffmpeg_codec, pix_fmt="pal8", draw=draw)


@pytest.mark.parametrize("name", ["a.avi", "a.mov"])
def test_a_seek_keeps_the_palette_of_the_header(tmp_path, monkeypatch, name):
    video = rw.open_video(write_palette_video(tmp_path / name, "rawvideo", lambda _: PALETTE))
    monkeypatch.setattr(scan_index, "_frames_from_start", None)
    for number in (15, 4, 19):
        assert (video.frames([number]) == PALETTE[number, 1:]).all()


def test_a_palette_that_changes_is_the_right_one_after_a_seek(tmp_path):
    path = write_palette_video(tmp_path / "a.avi", "rawvideo", lambda number: np.roll(PALETTE, number // 8, axis=0))
    video = rw.open_video(path)
    for number in (18, 3, 12):
        assert (video.frames([number]) == PALETTE[number - number // 8, 1:]).all()


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    folder = tmp_path_factory.mktemp("raw")
    for name, how in RAW.items():
        write_video(folder / name, 40, **how)
    (folder / "list.csv").write_text("path,start,end,label\n" + "".join(f"{name},1,2,move\n" for name in RAW))
    return folder


@pytest.mark.parametrize("name", RAW)
def test_a_raw_stream_says_that_it_has_no_rate_or_takes_the_given_one(raw, name):
    video = rw.open_video(raw / name)
    assert not video.timed
    assert [(warning.code, warning.remedy) for warning in video.warnings] == [("no-rate", "Give --source-fps.")]
    video = pickle.loads(pickle.dumps(rw.open_video(raw / name, source_fps=10)))
    assert (video.timed, video.fps, video.warnings) == (True, 10, ())
    assert video.timestamps == pytest.approx(np.arange(40) / 10)
    assert numbers_of(video.frames([30])) + numbers_of(video.frames([7])) == [30, 7]


def test_a_stated_rate_stands(tmp_path):
    assert rw.open_video(write_video(tmp_path / "a.h264", 5, rate=25), source_fps=10).fps == 25


def test_times_in_a_list_need_the_rate(raw):
    for example in rw.open_dataset(raw / "list.csv"):
        with pytest.raises(rw.ReelwrightError, match=r"has no frame rate. Give --source-fps"):
            _ = example.video


def test_clips_and_background_are_cut_and_packed_by_the_given_rate(raw, tmp_path):
    pack = rw.pack(raw / "list.csv", tmp_path / "pack", source_fps=10, background="rest")
    found = sorted((numbers_of(example.video), example.labels) for example in pack)
    seconds = [(list(range(10 * n, 10 * n + 10)), ("move" if n == 1 else "rest",)) for n in range(4)]
    assert found == sorted(seconds * len(RAW))


@pytest.mark.slow
def test_a_timeline_is_timed_by_the_given_rate_in_a_file_and_a_stream(trained, raw, served):
    folder, address = served
    (folder / "a.mjpeg").write_bytes((raw / "a.mjpeg").read_bytes())
    for source, rate in ((raw / "a.hevc", 10), (f"{address}/a.mjpeg", 20)):
        events = trained.timeline(source, source_fps=rate, threshold=0.01)
        assert max(event.end for event in events) == pytest.approx(40 / rate, abs=0.01)
        with pytest.raises(rw.ReelwrightError, match=r"has no frame rate.*--source-fps"):
            trained.timeline(source)
