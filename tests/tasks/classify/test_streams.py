"""Frames that come one by one, and labels over time."""

import csv
import json
import socket
import subprocess
import sys
import time

import cv2
import numpy as np
import psutil
import pytest
import torch
from drawn import bar, bars, write_video
from hypothesis import given
from hypothesis import strategies as st
from small_models import QUICK

import reelwright as rw
from reelwright.data.loader.sampling import Sampling
from reelwright.media import streaming
from reelwright.tasks.streaming import FramePicker
from reelwright.tasks.timelines import files as timeline_files

COLOURS = {"blue": (20, 20, 220), "red": (220, 20, 20)}


class MeanColour(torch.nn.Module):
    """Its answer can be worked out by hand."""

    def __init__(self):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(()))

    def forward(self, clips):
        return 10 * clips.mean((1, 3, 4))[:, [2, 0]] + self.unused


def flat(colour, size=(32, 48)):
    return np.tile(np.uint8(COLOURS[colour]), (*size, 1))


def changing(path, seconds=6, rate=30, **options):
    """Red from the second 2 to the second 4."""
    write_video(
        path,
        seconds * rate,
        rate=rate,
        draw=lambda n, _: flat("red" if 2 <= n / rate < 4 else "blue"),
        size=(32, 48),
        **options,
    )
    return path


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    folder = tmp_path_factory.mktemp("colours")
    for index, colour in enumerate([*COLOURS] * 2):
        write_video(folder / "data" / colour / f"{index}.mp4", 12 + index, draw=lambda _, size, c=colour: flat(c, size))
    return rw.train(folder / "data", folder / "run", model=MeanColour(), steps=1, fps=10, **QUICK)


def assert_red_in_the_middle(events):
    assert [event.label for event in events] == ["blue", "red", "blue"]
    assert [time for event in events for time in (event.start, event.end)] == pytest.approx(
        [0, 2, 2, 4, 4, 6], abs=0.21
    )


@given(st.floats(1, 60), st.floats(1, 120), st.integers(2, 30))
def test_a_stream_picks_the_frames_that_a_clip_has(model_fps, fps, frames):
    sampling, times = Sampling(frames, fps=model_fps), np.arange(int(frames * fps / model_fps) + 2) / fps
    picker = FramePicker(sampling, fps)
    picked = [number for number, seconds in enumerate(times) for _ in range(picker.copies(seconds))]
    assert picked[:frames] == sampling.at(0, times).tolist()


@pytest.mark.parametrize(("fps", "frames_to_turn"), [(None, 3), (10, 3), (30, 7), (5, 2)])
def test_a_stream_follows_its_last_clip(colours, fps, frames_to_turn):
    stream, other = colours.stream(fps=fps), colours.stream(fps=fps)
    stream.step(np.stack([flat("blue")] * 30))
    assert other.step(flat("red", (100, 31))).label == "red"
    answers = [stream.step(flat("red")).probabilities["red"] for _ in range(12)]
    assert sum(answer < 0.6 for answer in answers) + 1 == frames_to_turn
    stream.reset()
    assert stream.step(torch.from_numpy(flat("blue")).movedim(-1, 0)).probabilities["blue"] > 0.99
    with pytest.raises(rw.ReelwrightError, match="uint8 RGB"):
        stream.step(flat("red") / 255)


@pytest.mark.parametrize(("name", "rate"), [("a.mp4", 30), ("b.avi", 25), ("c.ts", 7)])
def test_events_lie_where_they_happen(colours, tmp_path, name, rate):
    assert_red_in_the_middle(colours.timeline(changing(tmp_path / name, rate=rate)))


def test_a_class_that_wavers_about_the_threshold_is_one_event(colours, tmp_path):
    def wavering(number, size):
        return np.tile(np.uint8((110, 0, 100) if number // 8 % 2 else (100, 0, 106)), (*size, 1))

    write_video(tmp_path / "v.mp4", 80, rate=10, size=(32, 48), draw=wavering)
    assert len(colours.timeline(tmp_path / "v.mp4", smoothing=0)) == 10
    assert len(colours.timeline(tmp_path / "v.mp4")) <= 2


def test_events_that_are_only_echoed_do_not_pile_up(colours, tmp_path):
    lines = []
    found = colours.predict_all(changing(tmp_path / "v.mp4"), timeline=True, keep=False, echo=lines.append)
    assert [json.loads(line)["label"] for line in lines] == ["blue", "red", "blue"]
    assert len(found.results[0].events) == 1


def test_a_timeline_writes_events_scores_and_a_video(colours, tmp_path):
    video, out = changing(tmp_path / "v.mp4"), tmp_path / "out"
    for _ in range(2):
        events = colours.timeline(video, out=out, draw=out / "drawn.mp4", threshold=0.99)
    assert [json.loads(line) for line in (out / "events.jsonl").read_text().splitlines()] == list(map(vars, events))
    assert events[1].start > events[0].end
    scores = list(csv.DictReader((out / "scores.csv").read_text().splitlines()))
    assert [row["start"] for row in scores] + ["6.0"] == ["0.0"] + [row["end"] for row in scores]
    drawn = rw.open_video(out / "drawn.mp4")
    assert drawn.timestamps == pytest.approx(rw.open_video(video).timestamps, abs=1e-3)
    bars = drawn.frames([30, 90])[:, [-30, -10], 200].astype(int)
    assert (bars[..., 2] - bars[..., 0] > 100).tolist() == [[True, False], [False, True]]
    (tmp_path / "mine.csv").write_text("path,label\n")
    for place in ({"draw": video}, {"out": tmp_path / "mine.csv"}):
        with pytest.raises(rw.ReelwrightError, match="would be lost"):
            colours.timeline(video, **place)


def test_a_short_or_damaged_video_still_gives_what_it_has(colours, tmp_path):
    write_video(tmp_path / "short.mp4", 2, draw=lambda _, size: flat("red", size))
    cut = changing(tmp_path / "cut.mkv")
    cut.write_bytes(cut.read_bytes()[:-1500])
    with pytest.raises(rw.ReelwrightError, match=r"(?s)2 of 3.*cut\.mkv.*gone\.mp4"):
        colours.timeline([cut, tmp_path / "gone.mp4", tmp_path / "short.mp4"], out=tmp_path / "e.csv")
    rows = list(csv.DictReader((tmp_path / "e.csv").read_text().splitlines()))
    assert [row["label"] for row in rows[:2]] == ["blue", "red"]
    assert (rows[-1]["label"], rows[-1]["end"]) == ("red", "0.08")


def test_a_url_is_followed_and_its_secrets_stay_out(colours, served):
    changing(served[0] / "live.ts")
    events = colours.timeline(served[1].replace("//", "//me:secret@") + "/live.ts?token=secret")
    assert_red_in_the_middle(events)
    assert events[0].path == f"{served[1]}/live.ts"
    assert colours.timeline(f"{served[1]}/live.ts", duration=3)[-1].end == pytest.approx(3, abs=0.05)
    with pytest.raises(rw.ReelwrightError, match=r"gone\.ts: cannot be opened"):
        colours.timeline(f"{served[1]}/gone.ts")
    with pytest.raises(rw.ReelwrightError, match="--timeline"):
        colours.predict(f"{served[1]}/live.ts")


class Camera:
    """As OpenCV's, with a clock of its own."""

    def __init__(self, number):
        self.isOpened, self.get, self.release, Camera.frames = lambda: number == 1, lambda _: 30, lambda: None, 0

    def read(self):
        time.sleep(0.002)
        Camera.frames += 1
        return True, flat("red" if 60 < Camera.frames <= 120 else "blue")[..., ::-1]


def test_a_camera_is_followed(colours, monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    monkeypatch.setattr(streaming, "time", type("Clock", (), {"monotonic": lambda: Camera.frames / 30}))
    monkeypatch.setattr(streaming, "_BACKLOG_FRAMES", 1000)
    assert_red_in_the_middle(colours.timeline("camera:1", duration=6))
    with pytest.raises(rw.ReelwrightError, match="no such camera"):
        colours.timeline("camera:0")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "side"), [("movinet-a0-stream", 48), ("lstm-resnet18", 32)])
def test_a_trained_model_follows_changes_of_direction(name, side, tmp_path, cli):
    options = {"pretrained": False, "source_fps": 15, "steps": 200, "frames": 4, "size": side}
    rw.train(bars(tmp_path, 40, seed=0), tmp_path / "run", model=name, val=bars(tmp_path, 5, seed=2), **options)
    truth, rng = ["left", "right"] * 6, np.random.default_rng(1)
    frames = np.concatenate([bar(rng, way, 75) for way in [-1, 1] * 6])
    write_video(tmp_path / "long.mp4", len(frames), rate=15, size=(32, 32), draw=lambda n, _: frames[n])
    events = list(
        map(json.loads, cli("predict", tmp_path / "run", tmp_path / "long.mp4", "--timeline").out.splitlines())
    )
    found = [{e["label"] for e in events if e["start"] <= second < e["end"]} for second in np.arange(60) + 0.5]
    assert np.mean([labels == {truth[second // 5]} for second, labels in enumerate(found)]) >= 0.85


@pytest.mark.slow
def test_memory_on_an_hour_is_that_on_a_minute(trained, ffmpeg, tmp_path):
    def peak(video):
        command = [sys.executable, "-m", "reelwright", "predict", trained.run, video]
        most = 0
        with psutil.Popen([*command, "--timeline", "--every", "10", "--out", tmp_path / video.stem]) as process:
            while process.poll() is None:
                most = max(most, process.memory_info().rss)
                time.sleep(0.05)
        assert process.returncode == 0
        return most

    minute, hour = changing(tmp_path / "minute.mp4", 60), tmp_path / "hour.mp4"
    subprocess.run([ffmpeg, "-v", "error", "-stream_loop", "59", "-i", minute, "-c", "copy", hour], check=True)
    # Whatever the length, the allocator takes 100 MB more in some runs than in others.
    long = peak(hour)
    assert any(long <= 1.1 * peak(minute) for _ in range(5))
    assert (tmp_path / "hour" / "scores.csv").read_text().splitlines()[-1].split(",")[2] == "3600.0"


def test_a_long_interval_keeps_events_in_place_and_few_frames_waiting(colours, tmp_path, monkeypatch):
    monkeypatch.setattr(timeline_files, "_MAX_WAITING_PIXELS", 5 * 320 * 214)
    events = colours.timeline(changing(tmp_path / "v.mp4"), every=2.8, draw=tmp_path / "drawn.mp4", background="blue")
    assert [(event.label, event.start, event.end) for event in events] == [("red", 1.6, 4.4)]
    assert len(rw.open_video(tmp_path / "drawn.mp4")) == 180


def test_frames_that_are_stamped_out_of_order_are_counted():
    def source(_):
        yield from (streaming.TimedFrame.of(stamp / 25, flat("red")) for stamp in (0, 3, 2, 5, 4, 7, 6))

    assert [moment.seconds * 25 for moment in streaming.FrameStream("v", source).timed_frames()] == pytest.approx(
        range(7)
    )


def test_a_timeline_that_fails_spares_earlier_files_and_its_input(colours, tmp_path):
    video, places = changing(tmp_path / "v.mp4"), {"out": tmp_path / "e.csv", "draw": tmp_path / "d.mp4"}
    colours.timeline(video, duration=1, **places)
    before = [path.read_bytes() for path in places.values()]
    with pytest.raises(rw.ReelwrightError, match="does not fit"):
        colours.timeline(video, region="0,0,500,500", **places)
    with pytest.raises(rw.ReelwrightError, match="is an input"):
        colours.timeline(places["draw"], **places)
    assert [path.read_bytes() for path in places.values()] == before


@pytest.mark.slow
def test_a_udp_stream_is_followed_until_sigterm(trained, ffmpeg, tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"udp://127.0.0.1:{probe.getsockname()[1]}"
    send = [
        ffmpeg,
        "-v",
        "error",
        "-re",
        "-stream_loop",
        "-1",
        "-i",
        changing(tmp_path / "v.mp4"),
        "-c",
        "copy",
        "-f",
        "mpegts",
    ]
    follow = [sys.executable, "-m", "reelwright", "predict", trained.run, address, "--timeline", "--threshold", "0"]
    with (
        subprocess.Popen([*send, "-flush_packets", "1", address]) as sender,
        subprocess.Popen([*follow, "--out", tmp_path / "out", "--draw", tmp_path / "drawn.mp4"]) as watcher,
    ):
        while not (tmp_path / "out" / "scores.csv").exists() and watcher.poll() is None:
            time.sleep(0.1)
        watcher.terminate()
        status = watcher.wait()
        sender.kill()
    assert status == 0
    assert len((tmp_path / "out" / "events.jsonl").read_text().splitlines()) == len(trained.classes)
    assert len(rw.open_video(tmp_path / "drawn.mp4")) > 5
