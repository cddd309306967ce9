import hashlib
import json
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
import time
from contextlib import suppress
from pathlib import Path

import av
import cv2
import numpy as np
import psutil
import pytest
from drawn import numbers_of, write_video
from hypothesis import given
from hypothesis import strategies as st

import reelwright as rw
from reelwright.config.data import PackSettings
from reelwright.data.packs.layout import KEYFRAME, REFERENCE
from reelwright.data.packs.packets import packets_needed
from reelwright.data.packs.recordings import open_recordings
from reelwright.io.errors import BadVideosError
from reelwright.io.processes import ProcessFailure, map_in_processes


def shard_times(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("*.tar")}


def test_a_pack_keeps_the_order_and_needs_no_originals(numbered, tmp_path):
    (numbered / "list.csv").write_text("path,label,group\nb/1.mp4,y,g\na/1.mp4,x,\nb/1.mp4,y,h\n")
    rw.pack(numbered / "list.csv", tmp_path / "pack")
    shutil.rmtree(numbered)
    pack = rw.open_dataset((tmp_path / "pack").rename(tmp_path / "moved"))
    assert [(e.id, e.labels, e.group, len(e.video)) for e in pack] == [
        ("b/1.mp4", ("y",), "g", 40),
        ("a/1.mp4", ("x",), None, 9),
        ("b/1.mp4", ("y",), "h", 40),
    ]


@pytest.fixture(scope="module", params=[(64, 96), (130, 170)], ids=["h264", "mpeg4"])
def long_video(tmp_path_factory, request):
    """A packed video, and its MP4 as a plain tar reader and decoder see it."""
    folder = tmp_path_factory.mktemp("long")
    source = write_video(folder / "a.mp4", size=request.param, stamps=[*range(90), *range(90, 150, 3)])
    pack = rw.pack(source, folder / "pack")
    with tarfile.open(folder / "pack" / "shard-000000.tar") as archive:
        (member,) = archive.getmembers()
        with av.open(archive.extractfile(member)) as container:
            container.streams.video[0].codec_context.options = {"flags": "+bitexact"}
            frames = list(container.decode(video=0))
    return pack[0].video, frames


@given(st.lists(st.integers(0, 109), min_size=1, max_size=20))
def test_skipping_packets_gives_the_pictures_of_a_full_decode(long_video, wanted):
    video, frames = long_video
    assert np.array_equal(video.frames(wanted), [frames[number].to_ndarray(format="rgb24") for number in wanted])


def test_the_mp4_plays_at_the_sources_times_with_tagged_colour(long_video):
    video, frames = long_video
    assert [frame.time for frame in frames] == pytest.approx(video.timestamps)
    assert (frames[0].colorspace, frames[0].color_range, frames[0].rotation) == (6, 1, 0)
    assert np.mean(video.packets.flags & REFERENCE == 0) > 0.8


def test_videos_of_any_length_share_a_decoder_and_may_be_read_at_once(tmp_path):
    counts = [1, 2, 3, 8, 9, 10, 57, 58, 59, 66]
    paths = [write_video(tmp_path / f"{count}.mp4", count, size=(128, 136)) for count in counts]
    pack = rw.pack(paths, tmp_path / "pack")
    for example, count in zip(pack, counts, strict=True):
        assert numbers_of(example.video.frames([count - 1, count // 2])) == [count - 1, count // 2]
        assert numbers_of(example.video) == list(range(count))
    together = zip(pack[-1].video, pack[-2].video, strict=False)
    assert [numbers_of(pair) for pair in together] == [[number] * 2 for number in range(59)]


@pytest.mark.parametrize("size", [(128, 128), (256, 272), (128, 8200)])
def test_noise_flashes_and_very_wide_pictures_stay_faithful(tmp_path, size):
    def draw(number, size):
        noise = cv2.blur(np.random.default_rng(number).integers(0, 256, size, np.uint8), (3, 3))
        return np.dstack([noise if number % 3 else np.full(size, 255 * (number % 2), np.uint8)] * 3)

    path = write_video(tmp_path / "a.mkv", 4 if size[1] > 1000 else 12, "ffv1", size=size, draw=draw)
    packed, original = rw.pack(path, tmp_path / "pack")[0].video, rw.open_video(path)
    assert min(cv2.PSNR(ours, wanted) for ours, wanted in zip(packed, original, strict=True)) > 31


def test_only_the_needed_packets_are_read():
    numbers = np.array([0, 3, 1, 2, 6, 4, 5, 7, 9, 8])
    flags = np.array([KEYFRAME | REFERENCE, REFERENCE, 0, 0, REFERENCE, 0, 0, KEYFRAME | REFERENCE, REFERENCE, 0])
    assert numbers[packets_needed(numbers, flags, [2])].tolist() == [0, 3, 2]
    assert numbers[packets_needed(numbers, flags, [0, 8])].tolist() == [0, 7, 9, 8]


def test_a_large_video_is_scaled_and_stays_faithful(tmp_path):
    path = write_video(tmp_path / "a.mp4", 10, size=(512, 768))
    video = rw.pack(path, tmp_path / "pack")[0].video
    assert video.size == (256, 384)
    ours, wanted = (cv2.cvtColor(v.frames([5])[0], cv2.COLOR_RGB2GRAY) for v in (video, rw.open_video(path)))
    assert cv2.PSNR(ours, cv2.resize(wanted, (384, 256), interpolation=cv2.INTER_AREA)) > 36
    assert rw.pack(path, tmp_path / "larger", size=336)[0].video.size == (384, 576)


@pytest.mark.slow
@pytest.mark.parametrize("size", [(256, 454), (126, 454)], ids=["mpeg4", "h264"])
def test_the_bytes_do_not_depend_on_what_memory_held_before(tmp_path, monkeypatch, size):
    path, shards = write_video(tmp_path / "a.mp4", 60, size=size), set()
    for filler in ("0", "85"):
        monkeypatch.setenv("MALLOC_PERTURB_", filler)  # glibc fills new blocks with it
        shards.add((rw.pack(path, tmp_path / filler).path / "shard-000000.tar").read_bytes())
    assert len(shards) == 1


def test_a_lossless_pack_is_exact(tmp_path):
    path = write_video(tmp_path / "a.mkv", 12, codec="ffv1", pix_fmt="bgr0", size=(33, 51))
    pack, original = rw.pack(path, tmp_path / "pack", lossless=True), rw.open_video(path)
    assert np.array_equal(pack[0].video.frames([11, 2]), original.frames([11, 2]))
    clip = rw.ClipDataset(pack, 4, size=(33, 51))[0]
    assert np.array_equal(clip.frames.permute(0, 2, 3, 1), original.frames(clip.indices))


@pytest.mark.slow
def test_only_new_and_changed_videos_are_packed_again(numbered, tmp_path, capsys):
    rw.pack(numbered, tmp_path / "pack")
    before = shard_times(tmp_path / "pack")
    rw.pack(numbered, tmp_path / "pack")
    assert shard_times(tmp_path / "pack") == before
    write_video(numbered / "a" / "1.mp4", 21)
    write_video(numbered / "c" / "0.mp4", 5)
    capsys.readouterr()
    assert [len(example.video) for example in rw.pack(numbered, tmp_path / "pack")] == [70, 21, 33, 40, 5]
    assert "packing 2 videos" in capsys.readouterr().err
    assert before.items() < shard_times(tmp_path / "pack").items()


def test_a_change_is_noticed_though_size_and_date_stay(tmp_path):
    how = {"frames": 2, "codec": "rawvideo", "pix_fmt": "bgr24"}
    path = write_video(tmp_path / "a.avi", **how)
    rw.pack(path, tmp_path / "pack")
    status = path.stat()
    write_video(path, draw=lambda number, size: np.full((*size, 3), 255, np.uint8), **how)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    assert rw.pack(path, tmp_path / "pack")[0].video.frames([0]).min() > 240


def test_every_bad_video_is_listed_or_skipped_on_record(numbered, tmp_path):
    (numbered / "a" / "1.mp4").write_bytes(b"junk" * 99)
    (numbered / "list.csv").write_text("path,label\na/0.mp4,x\na/1.mp4,x\ngone.mp4,y\nb/0.mp4,y\n")
    with pytest.raises(BadVideosError, match="--skip-bad") as caught:
        rw.pack(numbered / "list.csv", tmp_path / "pack")
    assert [problem.code for problem in caught.value.problems] == ["unreadable", "missing"]
    with pytest.raises(rw.ReelwrightError, match="did not finish"):
        rw.open_dataset(tmp_path / "pack")
    rw.pack(numbered / "list.csv", tmp_path / "pack", skip_bad=True)
    pack = rw.open_dataset(tmp_path / "pack")
    assert [example.id for example in pack] == ["a/0.mp4", "b/0.mp4"]
    assert [problem.code for problem in pack.skipped] == ["unreadable", "missing"]


@pytest.mark.slow
def test_packing_resumes_after_a_kill_and_leaves_no_process(tmp_path):
    first = write_video(tmp_path / "data" / "a" / "0.mp4", 60, size=(240, 320))
    for index in range(1, 64):
        shutil.copy(first, first.with_stem(str(index)))
    out = tmp_path / "pack"
    with subprocess.Popen([sys.executable, "-m", "reelwright", "pack", tmp_path / "data", "--out", out]) as process:
        while not (out / "shard-000000.arrow").exists():
            assert process.poll() is None
            time.sleep(0.005)
        helpers = psutil.Process(process.pid).children()
        process.kill()
    assert helpers
    for helper in psutil.wait_procs(helpers, timeout=20)[1]:
        with suppress(psutil.NoSuchProcess):
            assert helper.status() == psutil.STATUS_ZOMBIE
    with pytest.raises(rw.ReelwrightError, match="did not finish"):
        rw.open_dataset(out)
    kept = shard_times(out)["shard-000000.tar"]
    assert [len(example.video) for example in rw.pack(tmp_path / "data", out)] == [60] * 64
    assert shard_times(out)["shard-000000.tar"] == kept


@pytest.mark.slow
def test_a_flipped_byte_is_never_a_wrong_picture(numbered, tmp_path):
    pack = rw.pack(numbered, tmp_path / "pack")
    (shard,) = json.loads((pack.path / "manifest.json").read_text())["shards"]
    data = bytearray((pack.path / shard["name"]).read_bytes())
    assert hashlib.sha256(data).hexdigest() == shard["sha256"]
    data[pack.column("offset")[2] + 900] ^= 1
    (pack.path / shard["name"]).write_bytes(data)
    with pytest.raises(rw.ReelwrightError, match=r"b.0\.mp4.*checksum"):
        list(pack[2].video)
    (pack.path / shard["name"]).unlink()
    assert numbers_of(rw.pack(numbered, tmp_path / "pack")[2].video) == list(range(33))


def test_a_folder_of_the_users_is_not_written_into(numbered):
    with pytest.raises(rw.ReelwrightError, match="not a pack"):
        rw.pack(numbered, numbered)
    assert sorted(path.name for path in numbered.iterdir()) == ["a", "b"]


@pytest.mark.slow
def test_a_script_needs_no_main_guard_and_packing_no_torch(numbered, tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import sys, reelwright as rw\nprint(len(rw.pack(*sys.argv[1:])), 'torch' in sys.modules)")
    done = subprocess.run([sys.executable, script, numbered, tmp_path / "pack"], capture_output=True, text=True)
    assert done.stdout == "4 False\n"


def misbehave(job):
    if job == "crash":
        os._exit(7)
    return job.upper()


@pytest.mark.slow
def test_a_job_that_crashes_costs_only_itself():
    results = list(map_in_processes(misbehave, ["a", "crash", "b"], 2, silence_seconds=120))
    assert results == ["A", ProcessFailure("crashed with exit status 7"), "B"]


def test_a_job_that_hangs_is_stopped():
    assert list(map_in_processes(time.sleep, [600], 1, silence_seconds=0.5)) == [
        ProcessFailure("gave no frame for 0.5 seconds")
    ]


def test_a_pack_drops_no_video_unasked_and_can_be_cut_down(numbered, tmp_path):
    whole = rw.pack(numbered, tmp_path / "pack")
    with pytest.raises(rw.ReelwrightError, match=r"2 videos that this data does not give.*--overwrite"):
        rw.pack(numbered / "a", tmp_path / "pack")
    assert numbers_of(rw.pack(whole[2:], tmp_path / "part")[0].video) == list(range(33))
    assert len(rw.pack(numbered / "a", tmp_path / "pack", overwrite=True)) == 2


@pytest.mark.slow
def test_parts_of_a_source_share_its_cache_and_spare_its_readers(numbered, capsys):
    clips = rw.ClipDataset(numbered, 2, size=16)
    capsys.readouterr()
    assert len(rw.ClipDataset(rw.open_dataset(numbered, limit=2))) == 2
    assert "Reusing" in capsys.readouterr().err
    for path in numbered.rglob("*.mp4"):
        write_video(path, 3)
    assert len(rw.ClipDataset(numbered).pack[0].video) == 3
    assert len(pickle.loads(pickle.dumps(clips.pack))[0].video.frames([69])) == 1


def test_clips_name_the_videos_that_skip_bad_left_out(numbered, capsys):
    (numbered / "a" / "1.mp4").write_bytes(b"junk" * 99)
    assert len(rw.ClipDataset(rw.open_dataset(numbered, skip_bad=True))) == 3
    assert "1.mp4" in capsys.readouterr().err


def test_recordings_honour_the_skip_bad_of_their_data(numbered):
    (numbered / "a" / "1.mp4").write_bytes(b"junk" * 99)
    exact = PackSettings(lossless=True)
    with pytest.raises(BadVideosError, match=r"(?s)1 of 4 videos.*give --skip-bad"):
        open_recordings(rw.open_dataset(numbered), exact, skip_bad=False)
    recordings = open_recordings(rw.open_dataset(numbered, skip_bad=True), exact, skip_bad=False)
    assert len(recordings.items) == 3
    assert [Path(problem.path).name for problem in recordings.skipped] == ["1.mp4"]
