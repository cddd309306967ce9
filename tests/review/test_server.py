"""Only the user gets in, and what the server shows is the video's own."""

import socket
from fractions import Fraction

import av
import cv2
import numpy as np
import psutil
import pytest
from drawn import difference, ffmpeg_frames, numbers_of, write_video
from reviewing import Server, table, wait_for

from reelwright.review import serving

STAMPS = [0, 1, 2, 10, 11, 12, 40, *range(41, 70)]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("review")
    write_video(folder / "videos" / "a uneven.mp4", stamps=STAMPS)
    write_video(folder / "videos" / "b.avi", codec="msmpeg4v2", options={"b": "2M"})
    (folder / "videos" / "c.mp4").write_text("no video")
    return folder


@pytest.fixture(scope="module")
def server(home):
    with Server("review", home / "videos", "--out", home / "labels.csv", "--no-pretrained") as running:
        yield running


def pictures(content):
    while content:
        end = 4 + int.from_bytes(content[:4], "little")
        yield cv2.imdecode(np.frombuffer(content[4:end], np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
        content = content[end:]


def test_it_listens_on_loopback_alone(server):
    listening = [one.laddr for one in psutil.Process(server.process.pid).net_connections() if one.status == "LISTEN"]
    assert listening == [("127.0.0.1", server.port)]


def test_everything_needs_the_token(server):
    paths = ["api/session", "api/videos/0/strip", "main.js"]
    assert [server.request(f"/{server.token}/{path}").status for path in paths] == [200] * 3
    wrong = ["", f"{server.token[:-1]}/", f"{server.token}0/", "%C3%A9/"]
    for path in ["/", "/?token=", "/?token=%ff", "/?launch=", *(f"/{one}{path}" for one in wrong for path in paths)]:
        response = server.request(path)
        assert response.status == 403, path
        assert server.token.encode() not in response.body
    assert server.request("/api/classes", {"new": "x"}).status == 403
    page = server.request(f"/?token={server.token}")
    assert (page.status, page.headers["set-cookie"]) == (200, None)
    assert "default-src 'none'" in page.headers["content-security-policy"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Host": "rebound.example@localhost"}, 403),
        ({"Host": "localhost:x"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_host_and_origin_must_be_the_pages_own(server, headers, status):
    assert server.request(f"/{server.token}/api/sync", {}, **headers).status == status


@pytest.mark.parametrize(
    "path",
    ["api/videos/3", "api/videos/-1", "api/videos/b.avi/strip", "api/videos/0/frames?count=999", "..%2fguard.py"],
)
def test_only_the_datas_videos_are_served(server, path):
    assert server.request(f"/{server.token}/{path}").status in (400, 404)


def test_frames_and_times_are_exact_in_any_order(server):
    assert np.frombuffer(server.api("videos/0/timestamps"), "<f8").tolist() == [stamp / 25 for stamp in STAMPS]
    for item, length in enumerate((len(STAMPS), 50)):
        for first, count, step in [(30, 3, 1), (5, 1, 1), (0, 64, 7), (length - 1, 4, 1)]:
            found = pictures(server.api(f"videos/{item}/frames?first={first}&count={count}&step={step}"))
            assert numbers_of(found) == list(range(first, length, step))[:count]


def test_a_strip_runs_through_the_whole_clip(server):
    strip = cv2.imdecode(np.frombuffer(server.api("videos/1/strip"), np.uint8), cv2.IMREAD_COLOR)
    tiles = [tile[:, 20:-20] for tile in np.split(strip, 16, axis=1)]
    assert numbers_of(tiles) == np.linspace(0, 49, 16).round().tolist()


def test_a_bad_video_is_named(server):
    response = server.request(f"/{server.token}/api/videos/2")
    assert (response.status, b"c.mp4" in response.body) == (422, True)


def test_a_second_command_and_a_taken_port_are_refused(server, home, cli):
    assert "has it open" in cli("review", home / "videos", "--out", home / "labels.csv").err
    assert "cannot be used" in cli("review", home / "videos", "--out", home / "b.csv", "--port", server.port).err


def test_the_browser_gets_a_code_that_works_once(home, monkeypatch):
    from starlette.testclient import TestClient

    opened = []
    printed = []
    statuses = []

    def run(self, sockets):
        assert sockets[0].family == socket.AF_INET
        address = wait_for(lambda: opened)[0]
        client = TestClient(self.config.app)
        statuses.extend(client.get(address).status_code for _ in range(2))

    monkeypatch.setattr(serving.webbrowser, "open", opened.append)
    monkeypatch.setattr(serving.uvicorn.Server, "run", run)
    serving.serve(home / "videos", home / "launched.csv", None, 0, True, {"pretrained": False}, printed.append)
    assert statuses == [200, 403]
    assert printed[0].partition("=")[2] not in opened[0]


@pytest.mark.slow
def test_every_acknowledged_edit_survives_a_kill_and_no_process_does(home, tmp_path):
    arguments = "review", home / "videos", "--out", tmp_path / "labels.csv", "--no-pretrained"
    with Server(*arguments) as first:
        first.wait_until_idle()
        rows = first.api("session")["state"]["rows"]["1"]
        for number in range(20):
            after = [rows[0] | {"labels": [f"class {number}"]}]
            first.api("sync", {"edits": [{"item": 1, "before": rows, "after": after}]})
            rows = after
        helpers = first.kill()
    assert helpers
    wait_for(lambda: all(not one.is_running() or one.status() == psutil.STATUS_ZOMBIE for one in helpers))
    assert table(tmp_path / "labels.csv")[1]["label"] == "class 19"
    with Server(*arguments) as second:
        assert second.api("session")["state"]["rows"]["1"] == rows
        assert second.token != first.token


@pytest.mark.slow
def test_the_sound_is_on_the_frames_clock(tmp_path):
    beep = np.zeros(3 * 48000, np.float32)
    beep[2 * 48000 : 2 * 48000 + 480] = 0.5
    with av.open(tmp_path / "beep.mkv", "w") as container:
        video = container.add_stream("ffv1", 10, width=32, height=32)
        audio = container.add_stream("pcm_s16le", 48000, layout="mono")
        for _ in range(30):
            container.mux(video.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), "rgb24")))
        frame = av.AudioFrame.from_ndarray(beep[None], "flt", "mono")
        frame.sample_rate, frame.pts, frame.time_base = 48000, 0, Fraction(1, 48000)
        container.mux([*audio.encode(frame), *audio.encode(None), *video.encode(None)])
    with Server("review", tmp_path / "beep.mkv", "--out", tmp_path / "labels.csv", "--no-pretrained") as server:
        rate, *samples = np.frombuffer(server.api("videos/0/sound?start=0.5&seconds=2"), "<f4")
    assert (rate, len(samples), np.argmax(np.array(samples) > 0.4)) == (48000, 96000, 72000)


@pytest.mark.slow
def test_awkward_real_videos_show_the_frames_that_ffmpeg_decodes(real_data, ffmpeg, tmp_path):
    import reelwright as rw

    folder = real_data / "odd_videos"
    shown = 0
    with Server(
        "review", folder, "--out", tmp_path / "labels.csv", "--task", "segment", "--model", "feelvos"
    ) as server:
        for item, one in enumerate(server.api("session")["items"]):
            try:
                video = rw.open_video(folder / one["name"], deinterlace=None)
            except rw.ReelwrightError:
                assert server.request(f"/{server.token}/api/videos/{item}").status == 422
                continue
            assert server.api(f"videos/{item}")["frames"] == len(video)
            number = min(20, len(video) - 1)
            (picture,) = pictures(server.api(f"videos/{item}/frames?first={number}&side=240"))
            truth = next(ffmpeg_frames(ffmpeg, video.name, video.size, ["-vf", f"select=eq(n\\,{number})"]))
            small = [cv2.resize(frame, (64, 48), interpolation=cv2.INTER_AREA) for frame in (picture, truth)]
            assert difference(*small) < 4, one["name"]
            shown += 1
    assert shown >= 10
