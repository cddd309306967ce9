"""`pack`, `check` and a probe's features on a Ray cluster give what one machine gives."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from drawn import write_video
from many_videos import recordings
from masked_videos import sequences
from paths import TESTS
from ray_cluster import ON_LOOPBACK, running_cluster

import reelwright as rw

COMMAND = [sys.executable, "-m", "reelwright"]


def new_cluster():
    pytest.importorskip("ray", reason="needs the extra ray")
    with running_cluster() as running:
        yield running


cluster = pytest.fixture(new_cluster, name="cluster", scope="module")
own_cluster = pytest.fixture(new_cluster, name="own_cluster")


def start(cluster, *arguments, command=COMMAND, **more):
    words = [*command, *map(str, arguments), "--ray", cluster.address]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(words, env=os.environ | cluster.env, **pipes, **more)


def finish(process, status=0):
    try:
        out, err = process.communicate(timeout=180)
    finally:
        process.kill()
    assert process.returncode == status, err
    return out, err


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")}


def busy_worker(cluster):
    """One whose decoder has started."""
    for process in cluster.head.children(recursive=True):
        with suppress(psutil.Error):
            if "ray::_encode_shard" in process.cmdline()[:1] and process.children():
                return process
    return None


@pytest.mark.slow
def test_long_videos_with_masks_and_relative_names_fill_shards_as_here(cluster, tmp_path, monkeypatch):
    sequences(tmp_path / "data", "abcde")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("reelwright.data.packs.shards.SHARD_BYTES", 4000)
    small = "import sys, reelwright.data.packs.shards as s, reelwright.cli.main as m;"
    small += "s.SHARD_BYTES = 4000; sys.exit(m.main())"
    finish(start(cluster, "pack", "data", "--out", "there", command=[sys.executable, "-c", small]))
    assert rw.pack("data", "here").has_masks()
    assert len(list((tmp_path / "here").glob("*.tar"))) > 1
    assert files_of(tmp_path / "there") == files_of(tmp_path / "here")


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classify", "forecast"])
def test_check_finds_the_same(cluster, numbered, tmp_path, cli, monkeypatch, task):
    (numbered / "a" / "junk.mp4").write_bytes(b"junk" * 99)
    shutil.copy(numbered / "a" / "0.mp4", numbered / "b" / "copy.mp4")
    arguments = ["check", numbered, "--task", task, "--json"]
    out, err = finish(start(cluster, *arguments), status=1)
    assert "Ray at" in err
    monkeypatch.setenv("REELWRIGHT_CACHE", str(tmp_path / "another cache"))
    assert json.loads(out) == cli(*arguments).json
    assert "unreadable" in [problem["code"] for problem in json.loads(out)["problems"]]


@pytest.mark.slow
def test_check_of_a_pack_finds_the_same_damage(cluster, shapes, tmp_path, cli):
    rw.pack(shapes, tmp_path / "pack", limit=16)
    (tmp_path / "pack" / "shard-000001.tar").unlink()
    out, err = finish(start(cluster, "check", tmp_path / "pack", "--json"), status=1)
    assert ("for 2 tasks" in err, "could not read" in err) == (True, False)
    assert json.loads(out) == cli("check", tmp_path / "pack", "--json").json
    assert [problem["code"] for problem in json.loads(out)["problems"]].count("damaged") == 8


@pytest.mark.slow
def test_a_source_that_the_nodes_cannot_see_is_not_skipped_as_bad(cluster, numbered, tmp_path):
    # Only the command itself has this file open, so only there does the name lead to it.
    with (numbered / "a" / "0.mp4").open("rb") as file:
        descriptor = os.dup2(file.fileno(), 900)
    try:
        (tmp_path / "own.mp4").symlink_to(f"/dev/fd/{descriptor}")
        arguments = ["pack", tmp_path / "own.mp4", "--out", tmp_path / "pack", "--skip-bad"]
        _, err = finish(start(cluster, *arguments, pass_fds=[descriptor]), status=1)
    finally:
        os.close(descriptor)
    assert "cannot read the sources as this machine does" in err
    assert "own.mp4" in err
    assert not (tmp_path / "pack" / "manifest.json").exists()


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["worker", "node"])
def test_the_pack_is_the_same_byte_for_byte_though_one_is_killed(request, tmp_path, victim):
    # Ray replaces a worker, but a node would be missing from every later test.
    cluster = request.getfixturevalue("cluster" if victim == "worker" else "own_cluster")
    for number in range(40):
        write_video(tmp_path / "data" / "ab"[number % 2] / f"{number}.mp4", 5 + number)
    process = start(cluster, "pack", tmp_path / "data", "--out", tmp_path / "there", "--json")
    while not ((tmp_path / "there" / "shard-000000.arrow").exists() and (busy := busy_worker(cluster))):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    # The command itself has joined the first node.
    (busy if victim == "worker" else [one for one in cluster.head.children() if one.name() == "raylet"][1]).kill()
    out, err = finish(process)
    assert (json.loads(out)["videos"], "for 5 tasks" in err) == (40, True)
    rw.pack(tmp_path / "data", tmp_path / "here")
    assert len(list((tmp_path / "here").glob("*.tar"))) == 5
    assert files_of(tmp_path / "there") == files_of(tmp_path / "here")


@pytest.mark.slow
def test_an_address_with_no_cluster_is_named(numbered, tmp_path):
    pytest.importorskip("ray", reason="needs the extra ray")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        command = [*COMMAND, "pack", numbered, "--out", tmp_path / "pack", "--ray", address]
        done = subprocess.run(command, env=os.environ | ON_LOOPBACK, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert f"{address}: no Ray cluster can be joined there" in done.stderr


def test_no_cluster_is_started_unasked_and_the_extra_is_named(numbered, tmp_path, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert cli("check", numbered, "--ray", "local").status == 2
    result = cli("pack", numbered, "--out", tmp_path / "pack", "--ray", "auto")
    assert (result.status, '".[ray]"' in result.err) == (1, True)


@pytest.mark.slow
def test_a_probes_features_from_the_cluster_give_the_model_that_one_machine_gives(
    cluster, shapes, tmp_path, monkeypatch
):
    flags = ["--encoders", "kinematics", "--limit", 8, "--minutes", 60]
    monkeypatch.setenv("REELWRIGHT_CACHE", str(tmp_path / "cache"))
    _, err = finish(start(cluster, "train", shapes, *flags, "--out", tmp_path / "ray"))
    assert "has 2 cores on 2 nodes, for 24 tasks" in err
    monkeypatch.setenv("REELWRIGHT_CACHE", str(tmp_path / "other cache"))
    here = rw.train(shapes, tmp_path / "here", encoders="kinematics", limit=8, minutes=60)
    video = next(shapes.glob("up/*.mp4"))
    assert rw.load(tmp_path / "ray").predict(video).probabilities == pytest.approx(
        here.predict(video).probabilities, abs=1e-3
    )


@pytest.mark.slow
def test_the_nodes_find_the_events_that_one_machine_finds(cluster, tmp_path):
    run = shutil.copytree(TESTS / "formats/events-run-v2", tmp_path / "run")
    recordings(tmp_path / "videos", 3)
    (tmp_path / "videos/bad.mp4").write_bytes(b"no video")
    here = rw.load(run).predict_all(tmp_path / "videos", out=tmp_path / "here")
    process = start(cluster, "predict", run, tmp_path / "videos", "--out", tmp_path / "there", "--json")
    assert "for 4 tasks" in process.stderr.readline()
    shutil.rmtree(run)  # which the nodes never read
    assert json.loads(finish(process, status=1)[0]) == here.to_dict()
    assert files_of(tmp_path / "there") == files_of(tmp_path / "here")
