import os
import random
import subprocess
import threading

import av
import numpy as np
import pytest
from coded_videos import KINDS, count_packets, random_video, scramble_packet
from drawn import numbers_of, picture, write_video

import reelwright as rw
from reelwright.io import cache_entries
from reelwright.io.errors import UsageError, VideoError
from reelwright.media import file_video, hardware_decoding, index_cache, packet_index, parallel_decoding
from reelwright.media.container import Location
from reelwright.media.sparse_reading import SparseReader

CLOSED_GOPS = {"x264-params": "keyint=12:bframes=3:b-adapt=0:scenecut=0"}


@pytest.fixture(autouse=True)
def _as_if_long(monkeypatch, tmp_path):
    monkeypatch.setattr(file_video, "_BRIEF_PIXELS", 0)
    monkeypatch.setattr(parallel_decoding, "decoding_threads", lambda: 3)
    monkeypatch.setenv("REELWRIGHT_CACHE", str(tmp_path / "cache"))


def plain_decode(path):
    with av.open(str(path)) as container:
        return list(container.decode(video=0))


@pytest.mark.parametrize(
    "seed", [*range(KINDS), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(KINDS, 5 * KINDS))]
)
def test_any_frames_equal_a_decode_from_the_start_with_no_scan(tmp_path, monkeypatch, seed):
    path = random_video(tmp_path, seed)
    expected = plain_decode(path)
    monkeypatch.setattr(file_video, "index_by_scan", None)
    video = rw.open_video(path)
    assert video.timestamps == pytest.approx([frame.time - expected[0].time for frame in expected])
    rng = random.Random(seed)
    near = [min(len(video) - 1, 40 + step) for step in (0, 1, 3, 2, 9, 9, 20)]
    single = [[number] for number in [*near, *rng.sample(range(len(video)), 8), 0, len(video) - 1]]
    for numbers in [*single, *(sorted(rng.sample(range(len(video)), count)) for count in (3, 8, 25, len(video)))]:
        for number, frame in zip(numbers, video._decode(numbers), strict=True):
            assert np.array_equal(frame.to_ndarray(), expected[number].to_ndarray()), (numbers, number)


def test_only_what_a_frame_needs_is_decoded(tmp_path, monkeypatch):
    video = rw.open_video(write_video(tmp_path / "a.mp4", 60, options=CLOSED_GOPS))
    decoded = count_packets(monkeypatch)
    assert numbers_of(video.frames([20, 49])) == [20, 49]
    # Each GOP is I b B b P b B b P, and nothing refers to a b.
    assert sorted(round(25 * seconds) for seconds in decoded) == [12, 14, 16, 20, 48, 49, 50, 52]


def test_a_clip_with_a_stride_skips_the_frames_between(tmp_path, monkeypatch):
    video = rw.open_video(write_video(tmp_path / "a.mp4", 12, options=CLOSED_GOPS))
    decoded = count_packets(monkeypatch)
    assert numbers_of(video.frames([0, 3, 6, 8])) == [0, 3, 6, 8]
    assert [number for number in range(9) if number / 25 in decoded] == [0, 2, 3, 4, 6, 8]


def test_reading_on_frame_by_frame_decodes_each_once(tmp_path, monkeypatch):
    video = rw.open_video(write_video(tmp_path / "a.mp4", 40, options=CLOSED_GOPS))
    decoded = count_packets(monkeypatch)
    assert [numbers_of(video.frames([number]))[0] for number in range(40)] == list(range(40))
    assert len(decoded) == 40


def test_b_frames_that_are_stamped_in_the_order_of_decoding(tmp_path):
    raw = write_video(tmp_path / "a.mp4", options={"x264-params": "bframes=2:b-adapt=0:b-pyramid=none"})
    with av.open(str(raw)) as source, av.open(str(tmp_path / "b.mp4"), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for number, packet in enumerate(packet for packet in source.demux() if packet.size):
            packet.pts = packet.dts = number * packet.duration
            packet.stream = stream
            target.mux(packet)
    assert numbers_of(rw.open_video(tmp_path / "b.mp4").frames([31])) == [31]


def test_recordings_of_two_sizes_that_were_joined(tmp_path, ffmpeg):
    write_video(tmp_path / "a.mp4", 20)
    write_video(tmp_path / "b.mp4", 20, size=(48, 64))
    (tmp_path / "list.txt").write_text("file a.mp4\nfile b.mp4\nfile a.mp4\n")
    joining = ["-f", "concat", "-i", tmp_path / "list.txt", "-c", "copy", tmp_path / "joined.mp4"]
    subprocess.run([ffmpeg, "-v", "error", *joining], check=True)
    video = rw.open_video(tmp_path / "joined.mp4")
    assert ["at frame 20" in warning.message for warning in video.warnings] == [True]
    assert [numbers_of(video.frames([number]))[0] for number in (55, 35, 15)] == [15, 15, 15]


def test_damage_inside_a_frame_is_an_error_where_it_is_read(tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.mp4", 60, options=CLOSED_GOPS)
    sound = rw.open_video(path).frames(range(60))
    scramble_packet(path, 25)  # frame 28, which the three before it refer to
    video = rw.open_video(path)
    for numbers in ([25], [27], [28], [35], [5, 30, 50]):
        with pytest.raises(VideoError, match=r"a\.mp4: is damaged near frame 28"):
            video.frames(numbers)
    assert np.array_equal(video.frames([5, 36, 59]), sound[[5, 36, 59]])
    assert [warning.code for warning in rw.open_video(path, allow_damage=True).warnings] == ["damaged"]
    monkeypatch.setattr(file_video, "_BRIEF_PIXELS", 10**7)
    with pytest.raises(VideoError, match="damaged near frame"):
        rw.open_video(path)


@pytest.mark.slow
def test_check_finds_damage_inside_a_frame(tmp_path):
    scramble_packet(write_video(tmp_path / "videos" / "a.mp4", 60, options=CLOSED_GOPS), 25)
    assert "damaged" in [problem.code for problem in rw.check(tmp_path / "videos").problems]


def test_a_keyframe_that_is_none_costs_a_scan_and_no_wrong_frame(tmp_path):
    video = rw.open_video(write_video(tmp_path / "a.mp4", options={"g": "250", "bf": "0", "sc_threshold": "0"}))
    video._index.flags[20] |= packet_index.ENTRY | packet_index.OPEN_GOP
    assert numbers_of(video.frames([25])) == [25]


@pytest.mark.parametrize("allow_damage", [False, True])
def test_the_cache_keeps_an_index_until_the_file_changes(tmp_path, monkeypatch, allow_damage):
    monkeypatch.setattr(index_cache, "MIN_FRAMES", 20)
    path = write_video(tmp_path / "videos" / "a.mp4", 30, pix_fmt="yuv420p10le")
    first = rw.open_video(path, allow_damage=allow_damage)
    assert [entry.source for entry in cache_entries.entries()] == [str(path.parent)]
    with monkeypatch.context() as patch:
        patch.setattr(index_cache, "index_packets", None)
        patch.setattr(file_video, "index_by_scan", None)
        again = rw.open_video(path, allow_damage=allow_damage)
    assert (again.warnings, again.geometry, again.fps) == (first.warnings, first.geometry, first.fps)
    assert np.array_equal(again.timestamps, first.timestamps)
    assert numbers_of(again.frames([17])) == [17]

    (stored,) = tmp_path.glob("cache/indexes/*/*")
    stored.write_bytes(stored.read_bytes()[:-40])
    assert len(rw.open_video(path, allow_damage=allow_damage)) == 30
    dates = path.stat().st_atime_ns, path.stat().st_mtime_ns
    os.utime(write_video(path, 25, draw=lambda number, size: picture(number + 1, size)), ns=dates)
    assert numbers_of(rw.open_video(path, allow_damage=allow_damage).frames([-1])) == [25]


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path, monkeypatch):
    monkeypatch.setattr(index_cache, "MIN_FRAMES", 2)
    (tmp_path / "cache").touch()
    assert len(rw.open_video(write_video(tmp_path / "a.mp4", 5))) == 5


def test_a_read_that_is_given_up_leaves_no_thread(tmp_path, monkeypatch):
    monkeypatch.setattr(parallel_decoding, "_BYTES_AHEAD", 1)
    reader = SparseReader.of(Location(str(write_video(tmp_path / "a.mp4", 90, options=CLOSED_GOPS))))
    before = set(threading.enumerate())
    frames = reader.frames(np.arange(90))
    next(frames)
    assert len(set(threading.enumerate()) - before) == 3
    frames.close()
    assert set(threading.enumerate()) <= before


def test_without_its_device_a_hardware_decoder_gives_way(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(hardware_decoding, "_MIN_PIXELS", 0)
    reader = SparseReader.of(Location(str(write_video(tmp_path / "a.mp4", 20))))
    monkeypatch.setenv("REELWRIGHT_HWACCEL", "abacus")
    with pytest.raises(UsageError, match="REELWRIGHT_HWACCEL"):
        reader.frames(np.array([7]))
    if "cuda" in av.codec.hwaccel.hwdevices_available():
        monkeypatch.setenv("REELWRIGHT_HWACCEL", "cuda:99")
        assert numbers_of(frame.to_ndarray(format="rgb24") for frame in reader.frames(np.array([7]))) == [7]
        assert "the processor decodes" in " ".join(capsys.readouterr().err.split())
