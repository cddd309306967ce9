"""A secret in a URL reaches no file, name or message. Each test plants a marker, and searches all that comes out."""

import json
import logging
import subprocess
import sys
import traceback
from pathlib import Path

import av.logging
import pytest
from commands import PATIENCE
from drawn import write_video
from hypothesis import given
from hypothesis import strategies as st

import reelwright as rw
from reelwright.io.redaction import redact_text, redact_url, redact_urls

MARKER = "s3cr3t"
SIGNED = f"https://bob:{MARKER}@host.invalid/a.mp4?X-Amz-Signature={MARKER}"
STORED = f"s3://KEY:{MARKER}/{MARKER}@bucket/a"
WITH_A_SPACE = f"rtsp://bob:my {MARKER}@cam.invalid/live"


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The working folder, which also holds the cache."""
    (folder := tmp_path / "home").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("REELWRIGHT_CACHE", str(folder / "cache"))
    return folder


def assert_clean(home, *results):
    for path in home.rglob("*"):
        assert MARKER not in path.name
        assert path.is_dir() or MARKER.encode() not in path.read_bytes(), path
    assert MARKER not in repr(results)


@pytest.mark.parametrize(
    ("url", "name"),
    [
        (SIGNED, "https://host.invalid/a.mp4"),
        ("https:/bob:X@host/a.mp4", "https://host/a.mp4"),
        ("https:\\bob:X@host\\a.mp4", "https://host\\a.mp4"),
        ("https://TOKEN@host/a.mp4#access_token=X", "https://host/a.mp4"),
        ("rtsp://bob:1/2@cam/real?channel=2&subtype=0&pwd=Admin#123", "rtsp://cam/real?channel=2&subtype=0"),
        (
            "rtsp://cam/user=admin_password=A_b_channel=1_stream=0.sdp",
            "rtsp://cam/user=***_password=***_channel=1_stream=0.sdp",
        ),
        ("rtsp://10.0.0.1/user=a&password=A@b&channel=2", "rtsp://10.0.0.1/user=***&password=***&channel=2"),
        ("rtsps://cam:7441/5nPr7RCmueGTKMP7?enableSrtp", "rtsps://cam:7441/***"),
        ("rtmp://host/live2/abcd-efgh", "rtmp://host/live2/***"),
        ("https://cdn/token=X/a.mp4", "https://cdn/token=***/a.mp4"),
        ("https://cdn/key/X/a.mp4", "https://cdn/key/***/a.mp4"),
        ("https://a.example/@me/a.mp4?mail=a@b.example&sig=X#1-2.5s", "https://a.example/@me/a.mp4#1-2.5s"),
        ("http://bob:X@cam/a?pwd=Y@Z", "http://***"),
        (STORED, "s3://bucket/a"),
        ("gs://bucket/a.mp4?X-Goog-Signature=X", "gs://bucket/a.mp4"),
    ],
)
def test_a_public_name_has_no_secret_and_keeps_the_rest(url, name):
    assert redact_url(url) == redact_url(name) == name
    assert redact_text(f"It says '{url}': no.") == f"It says '{name}': no."


@pytest.mark.parametrize(
    "text",
    [
        "rtsp://[::1]:554/Streaming/Channels/101",
        "rtmp://host/live/cam2",
        "https://host/MyHolidayVideo2024/20240101120000123.mp4?v=dQw4w9WgXcQ",
        "s3://bucket/year=2024/train@10",
        "s3://bucket/train-?????-of-00010",
        "C:\\Users\\a@b\\x=1.mp4",
        "file:///home/a@b/x=1.mp4",
        "clips/a@b?x=1.mp4",
    ],
)
def test_what_has_no_secret_stays_as_it_is(text):
    assert redact_url(text) == redact_text(text) == text


@given(st.lists(st.text("a1@/:?#=&%. ", max_size=3), min_size=2, max_size=4), st.sampled_from(["cam", "10.0.0.1:554"]))
def test_no_part_of_any_password_is_left(pieces, host):
    url = f"rtsp://bob:{MARKER.join(pieces)}@{host}/live?channel=1"
    assert MARKER not in redact_url(url) + redact_url(str(Path(url)))


def test_urls_that_differ_only_in_a_secret_stay_apart():
    urls = ["rtmp://host/live/one", "rtmp://host/live/two", "rtmp://host/live/one", "rtsp://a:b@cam/?channel=1"]
    names = ["rtmp://host/live/***#url1", "rtmp://host/live/***#url2", "rtmp://host/live/***#url1"]
    assert redact_urls(urls) == [*names, "rtsp://cam/?channel=1"]


@pytest.mark.parametrize(
    "url", [SIGNED, *(pytest.param(url, marks=pytest.mark.slow) for url in (STORED, WITH_A_SPACE))]
)
def test_no_argument_lets_a_secret_out(url, trained, home, numbered, cli, tmp_path):
    (config := tmp_path / "settings.toml").write_text(f"val = {json.dumps(url)}")
    video = numbered / "a" / "1.mp4"
    train = ("train", numbered, "--out", "run")
    commands = [
        ("check", url),
        ("check", numbered, "--ray", url),
        ("check", numbered, "--ray", url.partition("://")[2]),
        ("check", numbered, f"--limit={url}"),
        ("models", url),
        (url,),
        ("cache", url),
        ("pack", numbered, "--out", url),
        ("show", numbered, "--out", f"{url}.png"),
        ("train", numbered, "--out", url),
        *((*train, flag, url) for flag in ("--val", "--weights", "--root", "--masks", "--config", "--model")),
        (*train, "--config", config),
        ("predict", url, video),
        ("predict", trained.run, url),
        ("predict", trained.run, video, "--out", url),
        ("predict", trained.run, video, "--timeline", "--draw", url),
        ("predict", trained.run, video, "--mask", url, "--out", "masks"),
    ]
    for command in commands:
        result = cli(*command, "--json")
        assert result.status in (1, 2), command
        assert "--debug" not in result.err, command  # the mark of an error that nothing foresaw
        assert_clean(home, result)


@pytest.mark.parametrize("url", [SIGNED, STORED, Path(SIGNED)])
def test_no_exception_carries_a_secret(url, trained, home, numbered):
    calls = [rw.open_video, rw.open_dataset, rw.check, rw.load, rw.ClipDataset, trained.predict]
    calls += [lambda url: rw.pack(numbered, url), lambda url: rw.open_dataset([numbered, url])]
    for call in calls:
        with pytest.raises(rw.ReelwrightError) as raised:
            call(url)
        assert_clean(home, raised.value, raised.value.__context__, traceback.format_exception(raised.value))


def listed(folder, videos, suffix=".csv"):
    """Three rows are URLs, of which two differ only in a secret."""
    rows = [{"path": str(path), "label": path.parent.name} for path in videos]
    rows += [{"path": url, "label": rows[0]["label"]} for url in (SIGNED, f"{SIGNED}2", f"{STORED}.mp4")]
    text = {
        ".csv": "path,label\n" + "".join(f"{row['path']},{row['label']}\n" for row in rows),
        ".txt": "".join(f"{row['path']} {row['label']}\n" for row in rows),
        ".json": json.dumps(rows),
    }[suffix]
    (path := folder / f"list{suffix}").write_text(text)
    return path


@pytest.mark.parametrize("suffix", [".csv", ".txt", ".json"])
def test_a_row_that_is_a_url_goes_by_its_public_name(suffix, trained, home, numbered, cli, tmp_path):
    data = listed(tmp_path, [numbered / "a" / "1.mp4"], suffix)
    examples = list(rw.open_dataset(data))
    names = ["https://host.invalid/a.mp4#url1", "https://host.invalid/a.mp4#url2", "s3://bucket/a.mp4"]
    assert [example.id for example in examples[1:]] == names
    result = cli("predict", trained.run, data, "--skip-bad", "--out", "found", "--json")
    assert "A URL in a list is never requested" in result.out + result.err
    assert_clean(home, result, examples, [example.footage for example in examples])


def test_a_password_is_no_class_folder(tmp_path):
    (path := tmp_path / "trainlist01.txt").write_text(f"{SIGNED} 1\n")
    (example,) = rw.open_dataset(path)
    assert (example.id, example.labels) == ("https://host.invalid/a.mp4", ("host.invalid",))


@pytest.mark.slow
def test_a_run_and_all_that_is_made_from_it_hold_no_secret(home, shapes, cli, tmp_path):
    data = listed(tmp_path, sorted(shapes.rglob("*.mp4"))[::2])
    # A column of links may also be taken for the labels.
    data.write_text(data.read_text().replace(",left", f",https://host.invalid/left?token={MARKER}"))
    small = ("--no-pretrained", "--steps=2", "--frames=3", "--size=32", "--precision=fp32")
    results = [
        cli("pack", data, "--skip-bad", "--out", "pack", "--json"),
        cli("train", data, "--skip-bad", "--out", "run", "--json", *small),
        cli("eval", "run", data, "--skip-bad", "--split=all", "--out", "scored", "--json"),
        cli("features", "run", data, "--skip-bad", "--out", "features.h5", "--json"),
        cli("show", data, "--skip-bad", "--out", "sheet.png"),
        cli("cache", "--json"),
    ]
    assert [result.status for result in results] == [0] * 6, results
    assert "https://host.invalid/left" in rw.load("run").classes
    assert "https://host.invalid/a.mp4" in (home / "run" / "run.json").read_text()
    assert_clean(home, results, cli("check", data, "--all", "--json"))


def test_cameras_keep_their_secrets_and_stay_apart(trained, home, served, cli, caplog):
    folder, address = served
    paths = [f"user=admin_password={MARKER}_channel={channel}.ts" for channel in (1, 2)]
    for path in paths:
        write_video(folder / path, frames=12)
    urls = [f"{address}/{path}?sig={MARKER}".replace("//", f"//bob:{MARKER}/@") for path in (*paths, "gone.ts")]
    files = [write_video(home / f"{name}.mp4", frames=12) for name in "ab"]
    # A command that fails keeps what it has done of files, under the name of its first input.
    cli("predict", trained.run, urls[-1], *files, "--timeline")
    caplog.set_level(logging.DEBUG, "libav")
    av.logging.set_level(av.logging.DEBUG)
    try:
        result = cli(
            "predict", trained.run, *urls, "--timeline", "--threshold=0.01", "--out", "found", "--draw", "drawn"
        )
    finally:
        av.logging.set_level(None)
    events = map(json.loads, (home / "found" / "events.jsonl").read_text().splitlines())
    assert {e["path"] for e in events} == {f"{address}/user=***_password=***_channel={n}.ts" for n in (1, 2)}
    assert len(list(home.glob("drawn/*.mp4"))) == 2
    assert f"{address}/gone.ts: cannot be opened" in result.err
    # The server's own log is on the same stream.
    assert_clean(home, result.out, [line for line in result.err.splitlines() if '"GET ' not in line], caplog.text)


@pytest.mark.slow
def test_a_traceback_holds_no_secret_that_another_library_quotes():
    program = (
        "import sys; from reelwright.api import cache; from reelwright.cli.main import main;"
        "cache.cache = lambda sources, clear: open(sources[0]); main()"
    )
    command = [sys.executable, "-c", program, "cache", SIGNED, "--debug"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.stderr.startswith("Traceback")
    assert result.stderr.endswith("No such file or directory: 'https://host.invalid/a.mp4'\n")
