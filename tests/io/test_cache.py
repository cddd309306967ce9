"""The cache keeps to its limit, and removes only what is ours and not in use."""

import gzip
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
from drawn import write_video
from record_files import example, framed

import reelwright as rw
from reelwright.io import cache_entries

_WRITE = """
import sys
from reelwright.io import cache_entries, machine
for name in sys.argv[1:]:
    cache_entries.use(path := machine.cache_folder() / name, f"source of {name}")
    path.write_bytes(bytes(1000))
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("REELWRIGHT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("REELWRIGHT_CACHE_LIMIT", raising=False)
    (tmp_path / "cache").mkdir()
    return tmp_path / "cache"


@contextmanager
def another_command(script, *arguments):
    """It runs until the block ends, and is then killed, so that it tidies nothing."""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            yield
        finally:
            process.kill()


def left_by_a_command(*names):
    with another_command(_WRITE, *names):
        pass


def files_in(root):
    names = (path.relative_to(root).as_posix() for path in root.rglob("*") if not path.is_dir())
    return sorted(name for name in names if not name.startswith(".entries"))


def test_the_entries_used_longest_ago_make_room(root, monkeypatch, capsys):
    for names in ("a", "b", "c", "a"):
        left_by_a_command(*names)
    monkeypatch.setenv("REELWRIGHT_CACHE_LIMIT", "2.5kB")
    cache_entries.trim()
    assert files_in(root) == ["a", "c"]
    assert "source of b" in capsys.readouterr().err


def test_an_entry_in_use_outlasts_the_limit_and_clearing(root, monkeypatch, cli, capsys):
    monkeypatch.setenv("REELWRIGHT_CACHE_LIMIT", "0")
    with another_command(_WRITE, "used"):
        left_by_a_command("unused")
        cache_entries.trim()
        assert "past its limit" in capsys.readouterr().err
        assert "What a running command uses is kept" in cli("cache", "--clear").out
        assert files_in(root) == ["used"]
    assert [entry["source"] for entry in cli("cache", "--clear", "--json").json["removed"]] == ["source of used"]
    assert files_in(root) == []


def test_clearing_one_source_keeps_the_others(root, cli):
    left_by_a_command("a", "b")
    assert "has no entry" in cli("cache", "source of b", "source of c", "--clear").err
    assert files_in(root) == ["a", "b"]
    assert "Removed source of b (1 kB)" in cli("cache", "source of b", "--clear").out
    assert files_in(root) == ["a"]


@pytest.mark.parametrize(("text", "limit"), [("50GB", 5e10), ("1.5 t", 1.5e12), ("2MiB", 2**21), ("None", None)])
def test_the_limit_is_a_size_with_its_unit(cli, monkeypatch, text, limit):
    monkeypatch.setenv("REELWRIGHT_CACHE_LIMIT", text)
    assert cli("cache", "--json").json["limit"] == limit


@pytest.mark.parametrize("text", ["50", "-1GB", "plenty"])
def test_a_limit_that_is_no_size_is_refused_before_the_work(root, cli, numbered, monkeypatch, text):
    monkeypatch.setenv("REELWRIGHT_CACHE_LIMIT", text)
    result = cli("check", numbered)
    assert (result.status, "such as 50GB" in result.err, files_in(root)) == (2, True, [])


def test_looking_makes_no_cache(root, cli):
    root.rmdir()
    assert "no entries" in cli("cache").out
    assert not root.exists()


@pytest.mark.slow
def test_all_that_commands_leave_is_listed_and_nothing_else_is_cleared(root, tmp_path, numbered, cli):
    records = tmp_path / "a.tfrecord.gz"
    records.write_bytes(gzip.compress(framed(example({"video": bytes(2 * 8 * 8 * 3), "label": "a"}))))
    script = """
import sys, numpy as np, reelwright as rw
rw.check(sys.argv[1]), rw.open_dataset(sys.argv[2], shape=(2, 8, 8, 3))
kept = rw.open_dataset(np.zeros((4, 8, 8, 3), np.uint8) for _ in range(2))
print(flush=True), sys.stdin.read()
"""
    with another_command(script, os.path.relpath(numbered), records):
        assert [entry["in_use"] for entry in cli("cache", "--json").json["entries"]] == [True] * 3
    shown = cli("cache", "--json").json
    assert {entry["source"] for entry in shown["entries"]} == {str(numbered), str(records), "a generator's videos"}
    assert shown["bytes"] == sum((root / name).stat().st_size for name in files_in(root))
    assert str(numbered) in cli("cache").out

    (entry,), ours = root.glob("packs/*"), set(files_in(root))
    for path in (root / "notes.txt", root / "unzipped" / "notes.txt", entry / "notes.txt"):
        path.write_text("mine")
    (entry / "link").symlink_to(rw.pack(numbered, tmp_path / "elsewhere").path)
    rw.pack(numbered, root / "packs" / "mine")
    rw.pack(numbered, entry / "inside")
    theirs = sorted(set(files_in(root)) - ours)
    assert cli("cache", "--clear", "--json").json["entries"] == []
    assert files_in(root) == theirs
    assert len(rw.open_dataset(tmp_path / "elsewhere")[0].video.frames([0])) == 1


def test_a_file_that_was_there_first_does_not_become_ours(root, cli):
    (root / "a").write_text("mine")
    left_by_a_command("a")
    assert cli("cache", "--clear", "--json").json["removed"] == []
    assert files_in(root) == ["a"]


@pytest.mark.slow
def test_packing_makes_room_for_itself(root, numbered, monkeypatch):
    left_by_a_command("old")
    monkeypatch.setenv("REELWRIGHT_CACHE_LIMIT", "5kB")
    assert rw.check(numbered).videos == 4
    assert {name.partition("/")[0] for name in files_in(root)} == {"packs"}


@pytest.mark.slow
def test_two_commands_on_one_entry_pack_each_video_once(root, tmp_path):
    for number in range(24):
        write_video(tmp_path / "data" / "ab"[number % 2] / f"{number:02d}.mp4", 5 + number)
    script = """
import sys, reelwright as rw
from reelwright.data.packs.cache import PackSettings, cached_pack
data = rw.open_dataset(sys.argv[1])
print(flush=True), sys.stdin.readline()
print(sorted(len(list(example.video)) for example in cached_pack(data, PackSettings(), False)))
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    both = [subprocess.Popen([sys.executable, "-c", script, tmp_path / "data"], **pipes) for _ in range(2)]
    for process in both:
        process.stdout.readline()
    for process in both:  # at the same moment
        print(file=process.stdin, flush=True)
    outs, errs = zip(*(process.communicate(timeout=120) for process in both), strict=True)
    assert outs == (f"{list(range(5, 29))}\n",) * 2
    assert sorted(("packing 24 videos" in err, "Reusing" in err) for err in errs) == [(False, True), (True, False)]
    assert len(list(root.glob("packs/*/*.tar"))) == 3
