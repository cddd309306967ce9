"""RTSP against a camera on loopback, and protocols that PyAV lacks."""

import itertools
from contextlib import closing

import av
import pytest
from drawn import write_video
from rtsp_server import rtsp_camera

import reelwright as rw
from reelwright.media import streaming


@pytest.mark.parametrize(
    ("login", "offers", "drops_udp", "asked_for"),
    [
        ("admin:p@ss/w?rd#1", ("udp", "tcp"), True, ["tcp"]),
        ("admin:plain", ("udp",), False, ["tcp", "udp"]),
    ],
)
def test_rtsp_comes_over_tcp_unless_the_camera_has_only_udp(tmp_path, monkeypatch, login, offers, drops_udp, asked_for):
    monkeypatch.setattr(streaming, "_BACKLOG_FRAMES", 1000)
    write_video(tmp_path / "a.ts", frames=200)
    with rtsp_camera(tmp_path / "a.ts", login, offers, drops_udp) as camera:
        host = f"127.0.0.1:{camera.server_address[1]}"
        stream = streaming.stream_live(f"rtsp://{login}@{host}/live")
        with closing(stream.timed_frames()) as moments:
            assert len(list(itertools.islice(moments, 5))) == 5
    assert camera.asked_for == asked_for
    assert stream.name == f"rtsp://{host}/live"


def test_a_protocol_that_pyav_lacks_is_refused_before_any_work():
    if "--enable-libsrt" in av._core.library_meta["libavformat"]["configuration"]:
        pytest.skip("this PyAV has SRT")
    with pytest.raises(rw.ReelwrightError, match=r"^srt://camera\.invalid:9000: .*built without srt\. Relay"):
        streaming.stream_live("srt://camera.invalid:9000?passphrase=0123456789")
    with pytest.raises(rw.ReelwrightError, match=r"a URL of http, https, rtsp, rtsps, rtmp, rtmps, rtp, udp, tcp\.$"):
        streaming.stream_live("ftp://camera.invalid/a.mp4")
