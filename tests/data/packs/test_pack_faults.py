"""Whatever happens to a pack or to its packing, no wrong value comes out of it in silence."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from drawn import numbers_of, write_video
from masked_videos import sequences
from paths import TESTS

import reelwright as rw
from reelwright.data.packs import layout
from reelwright.io.errors import BadVideosError

KINDS = ["frames", "masks", "features"]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    for number in range(10):
        write_video(folder / "frames" / "ab"[number // 5] / f"{number}.mp4", 3 + number, size=(32, 48))
    sequences(folder / "masks", "abc")
    features = np.random.default_rng(0).normal(size=(3, 5, 4)).astype(np.float32)
    np.savez(folder / "features.npz", features=features, label=["a", "b", "a"])
    return {"frames": folder / "frames", "masks": folder / "masks", "features": folder / "features.npz"}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return tmp_path_factory.mktemp("packs")


@pytest.fixture
def packed(sources, originals, tmp_path):
    """Makes a copy to damage."""

    def copy(kind="frames"):
        if not (originals / kind).exists():
            rw.pack(sources[kind], originals / kind)
        return shutil.copytree(originals / kind, tmp_path / kind)

    return copy


def flip(path, place, bits=1):
    with path.open("r+b") as file:
        file.seek(place)
        value = file.read(1)[0]
        file.seek(place)
        file.write(bytes([value ^ bits]))


def member_of(folder, row, last=True):
    """Its shard and its place there, as a plain tar reader finds them."""
    key = rw.open_dataset(folder).key(row)
    for shard in folder.glob("*.tar"):
        with tarfile.open(shard) as archive:
            if found := [member for member in archive if member.name.startswith(key)]:
                member = found[-1 if last else 0]
                return shard, range(member.offset_data, member.offset_data + member.size)
    raise AssertionError(key)


def content(folder, rows=None):
    """All that training can take from it."""
    pack = rw.open_dataset(folder)
    found = [pack.classes, asdict(pack.settings), pack.has_masks(), len(pack)]
    for example in pack if rows is None else pack.select(rows):
        found += [example.id, example.labels, example.group, example.split]
        if (features := example.footage.arrays().get("features")) is not None:
            found.append(features.tolist())
            continue
        video = example.video
        found += [video.frames(range(len(video))).tobytes(), video.timestamps.tolist(), video.fps, video.size]
        found += [example.masks.tobytes(), example.mask_frames] if example.footage.has_masks else []
    return found + [pack.column(name) for name in ("frames", "fps", "height", "source_digest")]


def refusals(folder, path, places, rows=None):
    """Flips each byte in turn, and counts the errors. Without one, the content must be as it was."""
    sound, count = content(folder, rows), 0
    for place in places:
        flip(path, place, bits := 1 << place % 8)
        try:
            assert content(folder, rows) == sound, f"byte {place} of {path.name}"
        except rw.ReelwrightError:
            count += 1
        flip(path, place, bits)
    return count


def errors_of(result):
    return [problem for problem in result.json["problems"] if problem["severity"] == "error"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_no_flipped_byte_of_a_video_gives_a_wrong_value(packed, kind):
    shard, places = member_of(folder := packed(kind), 1)
    places = places[:: 1 + len(places) // 200]
    assert refusals(folder, shard, places, rows=[1]) > len(places) / 4


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["index-*.arrow", "manifest.json"])
def test_no_flipped_byte_of_the_index_or_manifest_gives_a_wrong_value(packed, pattern):
    (path,) = (folder := packed("masks")).glob(pattern)
    places = range(0, size := path.stat().st_size, size // 400 | 1)
    assert refusals(folder, path, places) > len(places) / 4


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_check_names_just_the_video_with_the_flipped_byte(packed, cli, kind):
    folder = packed(kind)
    assert errors_of(cli("check", folder, "--json")) == []
    shard, places = member_of(folder, 1)
    flip(shard, places[len(places) // 2])
    result = cli("check", folder, "--json")
    assert result.status == 1
    assert [(one["path"], one["code"]) for one in errors_of(result)] == [
        (rw.open_dataset(folder)[1].footage.name, "damaged")
    ]
    assert shard.name in errors_of(result)[0]["message"]


@pytest.mark.slow
@pytest.mark.parametrize("harm", [Path.unlink, lambda path: os.truncate(path, 700)], ids=["missing", "cut"])
def test_the_videos_of_a_lost_shard_are_named_and_only_they_are_packed_again(packed, sources, cli, harm):
    sound = content(folder := packed())
    harm(folder / "shard-000001.tar")
    assert [Path(one["path"]).name for one in errors_of(cli("check", folder, "--json"))] == ["8.mp4", "9.mp4"]
    with pytest.raises(rw.ReelwrightError, match=r"9\.mp4.*shard-000001"):
        rw.ClipDataset(folder, 2, size=16)[9]
    assert "packing 2 videos" in cli("pack", sources["frames"], "--out", folder).err
    assert content(folder) == sound


@pytest.mark.slow
def test_training_stops_at_a_flipped_byte_and_names_the_video(packed, tmp_path):
    from small_models import Tiny

    folder = packed()
    for row in range(10):
        shard, places = member_of(folder, row)
        flip(shard, places[100])  # in the first keyframe
    with pytest.raises(rw.ReelwrightError, match=r"\d\.mp4.*checksum"):
        rw.train(folder, tmp_path / "run", model=Tiny(2), steps=2, frames=2, size=16, workers=0)


@pytest.mark.parametrize("pattern", ["index-*.arrow", "manifest.json"])
def test_a_changed_label_is_found_and_mended_without_packing(packed, sources, cli, pattern):
    sound = content(folder := packed())
    (path,) = folder.glob(pattern)
    flip(path, path.read_bytes().index(b'"b"') + 1 if pattern == "manifest.json" else path.read_bytes().index(b"aab"))
    assert [(one["path"], one["code"]) for one in errors_of(cli("check", folder, "--json"))] == [(str(path), "damaged")]
    with pytest.raises(rw.ReelwrightError, match="checksum"):
        content(folder)
    assert "Reusing" in cli("pack", sources["frames"], "--out", folder).err
    assert content(folder) == sound


def test_check_names_the_video_whose_frame_times_changed(packed, cli):
    (index,) = (folder := packed()).glob("index-*.arrow")
    flip(index, index.read_bytes().index(np.float64(11 / 25).tobytes()))  # only the last has twelve frames
    assert [Path(one["path"]).name for one in errors_of(cli("check", folder, "--json"))] == [index.name, "9.mp4"]


@pytest.mark.slow
def test_a_damaged_table_of_a_shard_does_not_pass_into_a_new_index(packed, sources, cli):
    sound = content(folder := packed())
    flip(table := folder / "shard-000001.arrow", table.read_bytes().index(np.float64(11 / 25).tobytes()))
    assert [one["path"] for one in errors_of(cli("check", folder, "--json"))] == [str(table)]
    assert "packing 2 videos" in cli("pack", sources["frames"], "--out", folder).err
    assert content(folder) == sound


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_damage_is_not_copied_into_another_pack(packed, tmp_path, kind):
    shard, places = member_of(folder := packed(kind), 1)
    flip(shard, places[min(100, len(places) // 2)])
    with pytest.raises(BadVideosError, match="fails its checksum") as caught:
        rw.pack(folder, tmp_path / "copy")
    assert [problem.path for problem in caught.value.problems] == [rw.open_dataset(folder)[1].footage.name]


def test_a_pack_with_no_checksums_of_its_index_is_checked_too(tmp_path, cli):
    folder = shutil.copytree(TESTS / "formats" / "pack-v1", tmp_path / "pack")
    assert "damaged" not in [one["code"] for one in cli("check", folder, "--json").json["problems"]]
    flip(folder / "shard-000000.tar", 700)
    assert [one["code"] for one in errors_of(cli("check", folder, "--json"))].count("damaged") == 4


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full, which acts as a full disk")
@pytest.mark.parametrize("name", ["shard-000001.tar", "shard-000001.arrow", "manifest.json"])
def test_a_full_disk_is_named_and_the_finished_shards_are_kept(sources, tmp_path, cli, name):
    (out := tmp_path / "pack").mkdir()
    (out / layout.MARKER).touch()
    (out / f"{name}.{os.getpid()}.partial").symlink_to("/dev/full")
    result = cli("pack", sources["frames"], "--out", out)
    assert result.status == 1
    assert f"{out / name}: cannot be written (No space left on device). Free some space" in result.err
    with pytest.raises(rw.ReelwrightError, match="did not finish"):
        rw.open_dataset(out)
    again = cli("pack", sources["frames"], "--out", out).err
    assert ("Reusing" if name == "manifest.json" else "packing 2 videos") in again
    assert [numbers_of(example.video) for example in rw.open_dataset(out)] == [list(range(n)) for n in range(3, 13)]


_KILLED_AT_A_RENAME = """
import os, pathlib, signal, sys, reelwright as rw
replace = pathlib.Path.replace
def dying(path, target):
    return os.kill(os.getpid(), signal.SIGKILL) if target.name.startswith(sys.argv[3]) else replace(path, target)
pathlib.Path.replace = dying
rw.pack(*sys.argv[1:3])
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["shard-000001.tar", "shard-000001.arrow", "manifest"])
def test_a_kill_while_a_file_is_written_leaves_no_pack_and_loses_no_shard(packed, sources, tmp_path, cli, name):
    out = tmp_path / "pack"
    assert subprocess.run([sys.executable, "-c", _KILLED_AT_A_RENAME, sources["frames"], out, name]).returncode == -9
    assert list(out.glob("*.partial"))
    assert "did not finish" in cli("check", out).err
    again = cli("pack", sources["frames"], "--out", out).err
    assert ("Reusing" if name == "manifest" else "packing 2 videos") in again
    assert content(out) == content(packed())
    assert (len(list(out.glob("*.tar"))), list(out.glob("*.partial"))) == (2, [])


@pytest.mark.slow
def test_a_kill_during_an_update_leaves_the_earlier_pack(sources, tmp_path):
    data, out = shutil.copytree(sources["frames"] / "a", tmp_path / "data" / "a").parent, tmp_path / "pack"
    sound = content(rw.pack(data, out).path)
    write_video(data / "b" / "new.mp4", 4)
    assert subprocess.run([sys.executable, "-c", _KILLED_AT_A_RENAME, data, out, "manifest"]).returncode == -9
    assert content(out) == sound


def test_a_pack_of_a_newer_format_is_neither_read_nor_written(packed, sources, cli):
    manifest = (folder := packed()) / "manifest.json"
    manifest.write_text(json.dumps({"format": "reelwright-pack", "format_version": layout.FORMAT_VERSION + 1}))
    before = {path: path.read_bytes() for path in folder.iterdir()}
    for result in (cli("check", folder), cli("pack", sources["frames"], "--out", folder, "--overwrite")):
        assert (result.status, "Upgrade reelwright" in result.err) == (1, True)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
