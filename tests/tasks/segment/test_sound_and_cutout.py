"""The overlay and the cutout, as the ffmpeg program decodes them. Each input flashes and beeps at the same moment."""

import subprocess

import av
import numpy as np
import pytest
from colour_segmenter import ByColour, squares
from drawn import write_video

import reelwright as rw

RATE = 16_000
MOMENT = 3.0
PICTURES = f"color=black:s=64x48:r=20:d=5,drawbox=c=white:t=fill:enable='gte(t,{MOMENT})'"
UNEVEN = ",select='lt(t,2.5)*not(mod(n,5))+gte(t,2.5)'"


@pytest.fixture(autouse=True)
def _colour_network(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("reelwright.tasks.segment.model.published_segmenter", lambda name: ByColour(300.0))


@pytest.fixture
def run(ffmpeg):
    return lambda *words: subprocess.check_output([ffmpeg, "-v", "error", *map(str, words)])


def record(run, name, options, delay=0.0, filters="", layout="mono", rate=48_000):
    """The sound's track begins `delay` seconds after the pictures'."""
    beep = f"aevalsrc='0.5*sin(2*PI*440*t)*gte(t,{MOMENT - delay})':s={rate}:c={layout}:d={5 - delay}"
    inputs = "-f", "lavfi", "-i", PICTURES + filters, "-itsoffset", delay, "-f", "lavfi", "-i", beep
    run(*inputs, "-fps_mode", "passthrough", *options.split(), name)


def moments(run, path):
    """Return when a player shows the flash, when it plays the beep, and how long the sound is."""
    with rw.open_video(path) as video:
        flash = video.timestamps[np.argmax([frame.mean() > 100 for frame in video])]
    sound = run("-i", path, "-af", "aresample=async=1:first_pts=0", "-ac", 1, "-ar", RATE, "-f", "f32le", "-")
    levels = np.abs(np.frombuffer(sound, np.float32))
    return flash, np.argmax(levels > 0.1) / RATE, len(levels) / RATE


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("name", "options", "more", "start"),
    [
        ("uneven.mkv", "-c:v libx264 -g 10 -c:a pcm_s16le", {"delay": 2.2, "filters": UNEVEN}, 1.5),
        slow("plain.mp4", "-c:v libx264 -c:a aac", {}, None),
        slow("late.mp4", "-c:v libx264 -c:a aac", {"delay": 0.7, "filters": UNEVEN, "rate": 44_100}, 2.0),
        slow("broadcast.ts", "-c:v libx264 -g 10 -c:a ac3 -output_ts_offset 900", {"layout": "5.1"}, 2.5),
        slow("web.webm", "-c:v libvpx -c:a libopus", {"layout": "stereo"}, 2.5),
        slow("camera.avi", "-c:v mjpeg -c:a pcm_mulaw", {"rate": 8000}, 2.5),
        slow("disc.mpg", "-c:v mpeg2video -c:a mp2", {}, 2.5),
        slow("four.mov", "-c:v libx264 -c:a pcm_s24le", {"layout": "quad", "rate": 96_000}, 0.5),
    ],
)
def test_the_sound_stays_in_step(run, name, options, more, start):
    record(run, name, options, **more)
    found = rw.load("sam2.1-tiny").predict(name, click=(5, 5), start=start, end=3.5, out="out", cutout=True)
    start = start or 0
    times = rw.open_video(name).timestamps[found.first_frame :][: found.frames]
    assert np.loadtxt(found.tracks, delimiter=",", skiprows=1)[:, 1] == pytest.approx(times, abs=1e-6)
    for path in (found.overlay, found.cutout):
        assert rw.open_video(path).timestamps == pytest.approx(times - start, abs=1e-4)
        flash, beep, length = moments(run, path)
        assert (flash, beep) == pytest.approx((MOMENT - start, MOMENT - start), abs=0.008)
        assert length == pytest.approx(3.5 - start, abs=0.04)


@pytest.mark.slow
def test_a_row_of_a_list_has_the_sound_of_its_own_interval(run, tmp_path):
    record(run, "a.mp4", "-c:v libx264 -c:a aac")
    (tmp_path / "list.csv").write_text("path,start,end,label\na.mp4,2,4,x\n")
    (found,) = rw.load("sam2.1-tiny").predict("list.csv", click=(5, 5), start=0.5, out="out")
    assert moments(run, found.overlay) == pytest.approx((0.5, 0.5, 1.5), abs=0.02)


@pytest.mark.slow
def test_joined_recordings_keep_their_sound_when_its_clock_and_its_format_change(run, tmp_path):
    for name, layout in {"a.ts": "mono", "b.ts": "5.1"}.items():
        record(run, name, "-c:v libx264 -c:a ac3", layout=layout)
    (tmp_path / "both.ts").write_bytes((tmp_path / "a.ts").read_bytes() + (tmp_path / "b.ts").read_bytes())
    found = rw.load("sam2.1-tiny").predict("both.ts", click=(5, 5), start=7, end=9, out="out")
    assert moments(run, found.overlay) == pytest.approx((1, 1, 2), abs=0.04)  # a packet of AC-3 lasts 0.032 s


@pytest.mark.slow
def test_damaged_sound_is_named_once_and_the_rest_stays_in_step(run, capsys):
    record(run, "a.mp4", "-c:v libx264 -c:a aac -bsf:a noise=amount='if(between(n\\,20\\,40)\\,1\\,0)'")
    found = rw.load("sam2.1-tiny").predict("a.mp4", click=(5, 5), out="out", cutout=True)
    assert capsys.readouterr().err.count("sound is damaged") == 1
    assert moments(run, found.cutout) == pytest.approx((MOMENT, MOMENT, 5), abs=0.008)


@pytest.mark.parametrize("stamps", [[0, 1, 2, 3, 4, 5, 6, 50, 100], [0, 1, 2, 100, 2000, 2001]])
def test_footage_that_pauses_keeps_its_times_and_states_its_whole_length(tmp_path, stamps):
    write_video(tmp_path / "trap.mkv", stamps=stamps, draw=lambda n, size: np.full((*size, 3), 100 + n, np.uint8))
    found = rw.load("sam2.1-tiny").predict("trap.mkv", click=(5, 5), out="out", cutout=True)
    for path in (found.overlay, found.cutout):
        with av.open(str(path)) as container:
            assert [frame.time * 25 for frame in container.decode(video=0)] == pytest.approx(stamps)
            assert container.duration / av.time_base > stamps[-1] / 25


def test_the_cutout_of_wide_pixels_keeps_the_masks_grid_and_states_their_shape(run):
    run("-f", "lavfi", "-i", "testsrc=s=64x48:r=10:d=0.2,setsar=3/2", "wide.mp4")
    found = rw.load("sam2.1-tiny").predict("wide.mp4", click=(5, 5), out="out", cutout=True)
    cutout = rw.open_video(found.cutout)
    assert (cutout.size, cutout.shown_size, rw.open_video(found.overlay).size) == ((48, 64), (48, 96), (48, 96))


@pytest.mark.parametrize("size", [(46, 70), (47, 63)])
def test_the_cutout_has_the_objects_in_their_colours_and_nothing_else(run, monkeypatch, size):
    monkeypatch.setattr("reelwright.tasks.segment.model.published_segmenter", lambda name: ByColour())
    frames, ids = squares(3, size, {1: 0, 3: 0, 7: 0})
    found = rw.load("sam2.1-tiny").predict(frames, mask={2: ids[2]}, out="out", cutout=True, overlay=False)
    raw = run("-i", found.cutout, "-pix_fmt", "rgba", "-f", "rawvideo", "-")
    decoded = np.frombuffer(raw, np.uint8).reshape(3, *size, 4).astype(int)
    assert (decoded[..., 3] == 255 * (ids > 0)).all()
    assert np.abs(decoded[..., :3] - frames * (ids > 0)[..., None]).max() <= 6
