import pickle
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
import unusual_videos
from drawn import difference, ffmpeg_frames, numbers_of, picture, write_video
from hypothesis import given
from hypothesis import strategies as st

import reelwright as rw
from reelwright.io.errors import VideoError
from reelwright.media import file_video, scan_index
from reelwright.media.timing import frame_timing


@pytest.fixture(autouse=True)
def _as_if_long(monkeypatch):
    """Videos as brief as these would be scanned in full."""
    monkeypatch.setattr(file_video, "_BRIEF_PIXELS", 0)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unusual")
    for name, (make, _) in unusual_videos.SOUND.items():
        make(folder / name)
    return folder


@pytest.mark.parametrize("name", unusual_videos.SOUND)
def test_random_access_equals_a_decode_from_the_start(sound, name):
    video = rw.open_video(sound / name)
    in_order = np.stack(list(video))
    assert numbers_of(in_order) == unusual_videos.SOUND[name][1]
    assert video.timestamps[0] == 0
    assert (np.diff(video.timestamps) > 0).all()
    for number in [*random.Random(0).sample(range(len(video)), min(len(video), 25)), -1, -1, 0]:
        assert np.array_equal(video.frames([number])[0], in_order[number]), number
    wanted = [len(video) - 1, len(video) // 3, len(video) // 3, 0]
    assert np.array_equal(video.frames(wanted), in_order[wanted])


@pytest.mark.parametrize("name", [name for name in unusual_videos.SOUND if name != "hlg.mp4"])  # FFmpeg maps no tones
def test_pictures_agree_with_ffmpeg(sound, ffmpeg, name):
    video = rw.open_video(sound / name)
    for ours, theirs in zip(video, ffmpeg_frames(ffmpeg, sound / name, video.size), strict=True):
        assert difference(ours, theirs) < 1


@pytest.mark.parametrize("name", unusual_videos.SOUND)
def test_every_sound_file_packs_with_all_its_frames(sound, packed_sound, name):
    video, original = packed_sound[name].video, rw.open_video(sound / name, deinterlace=None)
    assert numbers_of(video) == unusual_videos.SOUND[name][1]
    assert np.array_equal(video.timestamps, original.timestamps)
    if video.size == original.size and name != "palette.gif":  # its dithered colours do not survive 4:2:0
        assert difference(video.frames([0]), original.frames([0])) < (5 if name == "hlg.mp4" else 4)


@pytest.fixture(scope="module")
def packed_sound(sound, tmp_path_factory):
    return {example.id: example for example in rw.pack(sound, tmp_path_factory.mktemp("pack"))}


def test_a_scanned_file_is_read_by_seeking(sound, monkeypatch):
    video = rw.open_video(sound / "open_gop.mp4", allow_damage=True)
    monkeypatch.setattr(scan_index, "_frames_from_start", None)
    assert numbers_of(video.frames([46])) == [46]


def test_times_are_each_frames_own(sound):
    assert rw.open_video(sound / "variable.mp4").timestamps == pytest.approx(
        np.array(unusual_videos.VARIABLE_STAMPS) / 25
    )
    for name, count in {"offset.ts": 50, "raw.h264": 50, "b_frames.avi": 50, "clock_reset.ts": 100}.items():
        assert rw.open_video(sound / name).timestamps == pytest.approx(np.arange(count) / 25), name


def test_rounding_to_milliseconds_is_no_variable_rate():
    steady = frame_timing([round(number * 1000 / 30) for number in range(20)], 0.001, 30.0)
    assert (steady.variable, steady.fps) == (False, 30.0)
    assert frame_timing([0, 33, 67, 133], 0.001, 30.0).variable


@given(st.lists(st.integers(-500, 500) | st.none(), min_size=1, max_size=40))
def test_times_rise_whatever_the_stamps(stamps):
    seconds = frame_timing(stamps, 0.01, 25.0).seconds
    assert len(seconds) == len(stamps)
    assert seconds[0] == 0
    assert (np.diff(seconds) > 0).all()


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("base.mp4", []),
        ("b_frames.avi", []),
        ("clock_reset.ts", ["timestamps"]),
        ("resize.ts", ["size-changes"]),
        ("hlg.mp4", []),
        ("interlaced.mp4", []),
        ("grey16.mkv", ["bit-depth"]),
        ("alpha.mov", ["alpha"]),
        ("two_streams.mkv", ["several-streams"]),
    ],
)
def test_what_is_lost_or_decided_is_said(sound, packed_sound, name, codes):
    assert [warning.code for warning in rw.open_video(sound / name).warnings] == codes
    assert [warning.code for warning in packed_sound[name].video.warnings] == codes


def test_sizes(sound, packed_sound):
    anamorphic = rw.open_video(sound / "anamorphic.mp4")
    assert (anamorphic.size, anamorphic.shown_size) == ((64, 96), (64, 192))
    assert packed_sound["anamorphic.mp4"].video.size == (64, 192)
    assert rw.open_video(sound / "odd.webm").frames([0]).shape == (1, 65, 97, 3)
    assert packed_sound["odd.webm"].video.size == (64, 96)
    assert rw.open_video(sound / "two_streams.mkv").size == (64, 96)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_rotation_is_applied_on_every_path(tmp_path, degrees, mirrored):
    path = write_video(tmp_path / "a.mp4", 4, prepare=lambda s: s.set_display_rotation(degrees, hflip=mirrored))
    upright = np.rot90(picture(3), degrees // 90)[:, :: -1 if mirrored else 1]
    assert difference(rw.open_video(path).frames([3])[0], upright) < 6
    assert difference(rw.pack(path, tmp_path / "pack")[0].video.frames([3])[0], upright) < 6


@pytest.mark.parametrize(
    ("matrix", "colour_range", "red", "blue"),
    [
        (2, 0, 0.299, 0.114),
        (6, 2, 0.299, 0.114),
        (1, 1, 0.2126, 0.0722),
        (1, 2, 0.2126, 0.0722),
        (9, 1, 0.2627, 0.0593),
    ],
)
def test_colours_follow_the_tags(tmp_path, matrix, colour_range, red, blue):
    rgb = np.array([200, 60, 110]) / 255
    luma = rgb @ [red, 1 - red - blue, blue]
    chroma = np.array([(rgb[2] - luma) / (2 - 2 * blue), (rgb[0] - luma) / (2 - 2 * red)])
    yuv = [255 * luma, *(128 + 255 * chroma)] if colour_range == 2 else [16 + 219 * luma, *(128 + 224 * chroma)]

    def flat(number, size):
        planes = np.repeat(np.round(yuv).astype(np.uint8), np.array([4, 1, 1]) * size[0] * size[1] // 4)
        frame = av.VideoFrame.from_ndarray(planes.reshape(-1, size[1]), "yuv420p")
        frame.colorspace, frame.color_range = matrix, colour_range
        return frame

    path = write_video(
        tmp_path / "a.mp4", 2, options={"qp": "0"}, draw=flat, colorspace=matrix, color_range=colour_range
    )
    assert rw.open_video(path).frames([0])[0, 9, 9] == pytest.approx(rgb * 255, abs=3)
    clip = rw.ClipDataset(path, 1, size=32)[0]
    # Two of FFmpeg's conversions lie on the way, and each rounds down. A wrong matrix would be off by 10 or more.
    assert clip.frames[0, :, 9, 9].numpy() == pytest.approx(rgb * 255, abs=6)


def test_deinterlacing_removes_combing_and_keeps_the_count(tmp_path):
    def combed(number, size):
        return np.broadcast_to(
            np.where(np.arange(size[0]) % 2, 40, 200).astype(np.uint8)[:, None, None], (*size, 3)
        ).copy()

    path = write_video(tmp_path / "a.mp4", 6, options={"x264-params": "tff=1"}, draw=combed)
    assert rw.open_video(path).frames([2]).std() > 70
    video = rw.open_video(path, deinterlace=True)
    assert (len(video), video.warnings) == (6, ())
    assert difference(video.frames([2]), 200) < 4


def fault(path):
    with pytest.raises(VideoError) as caught:
        rw.open_video(path)
    assert str(path) in str(caught.value)
    return caught.value.problem


def test_files_that_hold_no_video(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("not a video\n" * 99)
    (tmp_path / "notes.txt").write_text("not a video\n" * 99)
    (tmp_path / "folder.mp4").mkdir()
    unusual_videos.audio(tmp_path / "audio.mp4")
    unusual_videos.audio(tmp_path / "cover.mp4", cover=True)
    (tmp_path / "no_index.mp4").write_bytes(write_video(tmp_path / "whole.mp4").read_bytes()[:3000])
    (tmp_path / "playlist.mp4").write_text("ffconcat version 1.0\nfile whole.mp4\n")
    causes = {
        "empty.mp4": "empty",
        "text.mp4": "not a video",
        "notes.txt": "not a video",
        "folder.mp4": "folder",
        "audio.mp4": "no video stream",
        "cover.mp4": "no video stream",
        "no_index.mp4": "moov",
        "playlist.mp4": "not a video",
    }
    for name, cause in causes.items():
        problem = fault(tmp_path / name)
        assert problem.code == "unreadable"
        assert cause in problem.message, name
    assert fault(tmp_path / "absent.mp4").code == "missing"


def packets_of(path):
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
@pytest.mark.parametrize("into_packet", [0, 0.5])
def test_a_truncated_file_is_damaged_even_if_cut_between_frames(tmp_path, suffix, into_packet):
    path = write_video(tmp_path / f"a.{suffix}", container_options={"movflags": "faststart"} if suffix == "mp4" else {})
    start, size = packets_of(path)[33]
    path.write_bytes(path.read_bytes()[: start + int(size * into_packet)])
    problem = fault(path)
    assert problem.code == "damaged"
    assert "truncated" in problem.message


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_damage_part_way_is_found_and_may_be_kept(tmp_path, suffix):
    path = write_video(tmp_path / f"a.{suffix}")
    data, start = bytearray(path.read_bytes()), packets_of(path)[15][0] - 3
    data[start : start + 300] = bytes(300)
    path.write_bytes(data)
    assert [fault(path).code for _ in range(2)] == ["damaged", "damaged"]
    video = rw.open_video(path, allow_damage=True)
    assert [warning.code for warning in video.warnings] == ["damaged"]
    assert 12 < len(video) < 50
    assert numbers_of(video.frames([5])) == [5]


@pytest.mark.parametrize(
    ("name", "how", "harms"),
    [
        ("a.avi", {"codec": "mjpeg", "pix_fmt": "yuvj420p"}, "cut hole tail"),
        ("a.avi", {"codec": "mpeg4"}, "cut hole tail"),
        ("a.flv", {}, "cut hole tail"),
        ("a.wmv", {"codec": "wmv2"}, "cut tail"),
        ("a.mxf", {"codec": "mpeg2video"}, "cut tail"),
        ("a.gif", {"codec": "gif", "pix_fmt": "rgb8"}, "cut hole tail"),
        ("a.ts", {}, "hole"),
        ("a.mp4", {"codec": "libx265", "options": {"x265-params": "log-level=none:pools=none:qp=4"}}, "hole"),
    ],
)
def test_a_download_that_stopped_or_has_a_hole_is_damaged(tmp_path, name, how, harms):
    path = write_video(tmp_path / name, **how)
    data = path.read_bytes()
    path.write_bytes(data + bytes(3000))
    assert len(rw.open_video(path)) == 50
    half, tenth = len(data) // 2, len(data) // 10
    harmed = {"cut": data[:half], "tail": data[:half].ljust(len(data), b"\0")}
    harmed["hole"] = data[:half] + bytes(tenth) + data[half + tenth :]
    for harm in harms.split():
        path.write_bytes(harmed[harm])
        assert fault(path).code == "damaged", harm


@pytest.mark.parametrize("name", ["a.flv", "a.ts"])
def test_a_hole_is_found_wherever_it_lies(tmp_path, name):
    data = (path := write_video(tmp_path / name)).read_bytes()
    for step in range(40):
        start, length = len(data) // 2 + 5 * step, 700 + step * len(data) // 200
        path.write_bytes(data[:start] + bytes(length) + data[start + length :])
        assert fault(path).code == "damaged", step


def test_zeros_before_a_transport_stream_are_no_hole(tmp_path):
    path = write_video(tmp_path / "a.ts")
    path.write_bytes(bytes(188 * 5) + path.read_bytes())
    assert len(rw.open_video(path)) == 50


def test_silence_in_an_flv_is_no_hole(tmp_path, ffmpeg):
    silence = ["-f", "lavfi", "-i", "anullsrc=r=44100:d=1", "-c:a", "pcm_s16le", "-c:v", "copy"]
    subprocess.run(
        [ffmpeg, "-v", "error", "-i", write_video(tmp_path / "a.flv"), *silence, tmp_path / "b.flv"], check=True
    )
    (path := tmp_path / "b.flv").write_bytes(path.read_bytes() + bytes(3000))
    assert len(rw.open_video(path)) == 50


@pytest.mark.parametrize("name", ["2024-05-01T12:30.mp4", "-a b [1] #&%03d.mp4", "concat:x.mp4", "vidéo 日本.MP4"])
def test_a_name_is_only_a_name(tmp_path, monkeypatch, name):
    write_video(tmp_path / "a.mp4", 3).rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert len(rw.open_video(name)) == 3


def test_an_index_past_the_end_raises_at_once(sound):
    video = rw.open_video(sound / "base.mp4")
    with pytest.raises(IndexError, match="from 0 to 49"):
        video.frames([50])
    assert video.frames([]).shape == (0, 64, 96, 3)


def test_limits(sound, monkeypatch):
    monkeypatch.setattr("reelwright.media.video.MAX_READ_BYTES", 64 * 96 * 3)
    with pytest.raises(rw.ReelwrightError, match="fewer at a time"):
        rw.open_video(sound / "base.mp4").frames([0, 1])
    monkeypatch.setattr("reelwright.media.container.MAX_FRAME_PIXELS", 1000)
    assert "96x64" in fault(sound / "base.mp4").message


@pytest.mark.parametrize("scanned", [False, True])
def test_a_file_that_changes_while_open_gives_no_wrong_frame(tmp_path, scanned):
    video = rw.open_video(write_video(tmp_path / "a.mp4"), allow_damage=scanned)
    write_video(tmp_path / "a.mp4", draw=lambda number, size: picture(number + 1, size))
    with pytest.raises(VideoError, match="not what it was"):
        video.frames([20])


def test_an_open_video_can_be_pickled_and_shared_by_threads(sound):
    video = rw.open_video(sound / "base.mp4")
    video.frames([30])
    assert numbers_of(pickle.loads(pickle.dumps(video)).frames([31, 2])) == [31, 2]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda n: numbers_of(video.frames([n]))[0], range(49, 0, -3))) == list(range(49, 0, -3))
