"""What is written of found events, read back by the product and by other libraries."""

import csv
import json
from pathlib import Path

import av
import numpy as np
import pympi
import pytest
from drawn import numbers_of, write_video
from PIL import Image, ImageColor

import reelwright as rw
from reelwright.data.input_files import InputFiles
from reelwright.io.errors import UsageError
from reelwright.media.video_source import VideoFile
from reelwright.tasks.events.classes import EventClasses
from reelwright.tasks.events.layout import class_colours
from reelwright.tasks.events.outputs.writer import EventOutputs
from reelwright.tasks.timelines.events import Event

CLASSES = EventClasses(("walk", "sit", "wave", "clap"), ("walk", "sit"), ("clap",))
EVENTS = [("walk", 0.5, 1.5), ("wave", 1.0, 2.0), ("sit", 1.5, 2.5), ("clap", 2.0, 2.0), ("walk", 3.0, 3.5)]
VIDEO = "my videos/day.mp4"


@pytest.fixture(autouse=True)
def video(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_video(tmp_path / VIDEO, frames=40, rate=10)


def write(found=None, out="out", classes=CLASSES, formats=(), bins=None, overwrite=False, live=False, **videos):
    found = found or {VIDEO: EVENTS}
    inputs = InputFiles(map(Path, found))
    videos = {key: Path(path) for key, path in videos.items()}
    with EventOutputs(out and Path(out), inputs, overwrite, classes, formats, bins, list(found), **videos) as outputs:
        if live:
            outputs.mark_unrepeatable()
        for name, rows in found.items():
            events = [Event(name, *row, 0.75, 1) for row in rows]
            for event in events:
                outputs.add(name, event)
            outputs.finish(name, events, 4.0, None if live else VideoFile(name))


def rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def listing(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("[!.]*") if path.is_file())


def frames(path):
    with av.open(f"file:{path}") as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def cues(path):
    with av.open(path) as container:
        return [
            (packet.pts, packet.pts + packet.duration, part.dialogue.decode())
            for packet in container.demux()
            if packet.size
            for part in packet.decode()
        ]


def test_events_and_elan_files_are_label_lists_from_any_folder(tmp_path, monkeypatch):
    write({VIDEO: [EVENTS[0], EVENTS[2]]}, formats=["elan"])
    monkeypatch.chdir(tmp_path.parent)
    assert rows(tmp_path / "out/events.csv")[0] == ["path", "label", "start", "end", "confidence"]
    for name in ("events.csv", "day.eaf"):
        data = rw.open_dataset(tmp_path / "out" / name)
        clips = [(example.labels, numbers_of(example.video)) for example in data]
        assert clips == [(("walk",), list(range(5, 15))), (("sit",), list(range(15, 25)))]


def test_totals_and_bins(video):
    write({VIDEO: EVENTS, "camera:0": []}, bins=1.5, live=True)
    assert [row[1:] for row in rows("out/totals.csv")[1:6]] == [
        ["walk", "2", "1.5", "0.75", "0.5", "4.0"],
        ["sit", "1", "1.0", "1.0", "1.5", "4.0"],
        ["wave", "1", "1.0", "1.0", "1.0", "4.0"],
        ["clap", "1", "0.0", "0.0", "2.0", "4.0"],
        ["walk", "0", "0", "", "", "4.0"],
    ]
    assert [row[0] for row in rows("out/totals.csv")[1:]] == [str(video)] * 4 + ["camera:0"] * 4
    assert [row[2:] for row in rows("out/totals_by_bin.csv") if row[:2] == [str(video), "wave"]] == [
        ["0.0", "1.5", "1", "0.5", "1.0", "1.0"],
        ["1.5", "3.0", "0", "0.5", "", ""],
        ["3.0", "4.0", "0", "0.0", "", ""],
    ]


def test_rows_can_be_followed_and_finished_recordings_survive_an_interrupt():
    event = Event(VIDEO, "sit", 1, 2, 0.5, 1)

    def interrupted():
        with EventOutputs(Path("out"), InputFiles([]), False, CLASSES, (), None, [VIDEO, "next.mp4"]) as outputs:
            outputs.add(VIDEO, event)
            assert len(rows("out/events.csv")) == 2
            outputs.finish(VIDEO, [event], 4, None)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert len(rows("out/totals.csv")) == 5


def test_the_picture_has_each_class_where_it_was_found():
    write()
    pixels = np.asarray(Image.open("out/day.timeline.png"))
    walk, sit = (
        np.flatnonzero((pixels == ImageColor.getrgb(class_colours(CLASSES.names)[name])).all(2).any(0))
        for name in ("walk", "sit")
    )
    assert len(walk) / len(sit) == pytest.approx(1.5, abs=0.02)
    assert (sit[0] - walk[0]) / len(sit) == pytest.approx(1, abs=0.02)


def test_elan_has_a_tier_for_what_may_overlap(video):
    write(formats=["elan"])
    document = pympi.Eaf("out/day.eaf")
    assert {tier: document.get_annotation_data_for_tier(tier) for tier in document.get_tier_names()} == {
        "events": [(500, 1500, "walk"), (1500, 2500, "sit"), (3000, 3500, "walk")],
        "wave": [(1000, 2000, "wave")],
        "clap": [(2000, 2001, "clap")],
    }
    (media,) = document.get_linked_files()
    assert (media["MEDIA_URL"], media["RELATIVE_MEDIA_URL"]) == (video.as_uri(), f"../{VIDEO}")


@pytest.mark.parametrize("form", ["srt", "vtt"])
def test_subtitles_show_overlaps_together(form):
    write(formats=[form])
    texts = ["walk", "walk\nwave", "wave\nsit", "sit\nclap", "clap", "walk"]
    assert cues(f"out/day.{form}") == [(500 * n, 500 * n + 500, text) for n, text in enumerate(texts, 1)]


def test_boris_gets_a_project_whose_starts_and_stops_alternate(video):
    write({VIDEO: [*EVENTS, ("walk", 3.5, 4.0)]}, formats=["boris"])
    project = json.loads(Path("out/events.boris").read_text("ascii"))
    kinds = {one["code"]: one["type"] for one in project["behaviors_conf"].values()}
    assert kinds == dict.fromkeys(("walk", "sit", "wave"), "State event") | {"clap": "Point event"}
    day = project["observations"]["day"]
    assert [row[0] for row in day["events"] if row[2] == "walk"] == [0.5, 1.5, 3, 3.5, 3.501, 4]
    assert [row[0] for row in day["events"] if row[2] == "clap"] == [2]
    assert (day["file"]["1"], day["media_info"]["fps"]) == ([str(video)], {str(video): 10})


def test_clips_hold_exactly_their_frames():
    write({VIDEO: [*EVENTS, ("sit", 3.96, 3.99)]}, out=None, cut="clips")
    assert {name: numbers_of(frames(Path("clips", name))) for name in listing("clips")} == {
        "walk/day_00000.500s.mp4": list(range(5, 15)),
        "wave/day_00001.000s.mp4": list(range(10, 20)),
        "sit/day_00001.500s.mp4": list(range(15, 25)),
        "clap/day_00002.000s.mp4": list(range(10, 30)),
        "walk/day_00003.000s.mp4": list(range(30, 35)),
        "sit/day_00003.960s.mp4": [39],
    }


def test_the_drawn_video_has_the_labels_of_the_moment_and_a_playhead():
    write(out=None, draw="day.mp4")
    drawn = frames("day.mp4")
    assert numbers_of(frame[:320] for frame in drawn) == list(range(40))
    colours = {name: ImageColor.getrgb(code) for name, code in class_colours(CLASSES.names).items()}
    for number, expected in ((4, set()), (5, {"walk"}), (17, {"sit", "wave"}), (27, {"clap"})):
        line = drawn[number][329].astype(int)
        assert {name for name, rgb in colours.items() if (abs(line - rgb).max(1) < 30).sum() > 15} == expected
        assert drawn[number][-2].sum(1).argmax() == pytest.approx(6 + 468 * (number + 0.5) / 40, abs=2)


def test_odd_names_stay_text_and_stay_inside(tmp_path):
    labels = ("../up", "CON", "con", "<i>a&b</i> --> {\\an8}", "=1+1", "two\nlines\x01", "é" * 200, "7")
    other = write_video(tmp_path / "more/DAY.mp4", frames=10, rate=10)
    found = {VIDEO: [(label, 0.0, 0.1) for label in labels], str(other): []}
    write(found, classes=EventClasses(labels, ()), formats=["elan", "srt", "vtt"], cut="out/clips")
    assert {path.name for path in tmp_path.iterdir()} == {"my videos", "more", "out"}
    assert len({name.split("/")[0].casefold() for name in listing("out/clips")}) == len(labels)
    assert {"day.eaf", "DAY-2.eaf"} <= set(listing("out"))
    assert rows("out/events.csv")[5][1] == "'=1+1"
    assert pympi.Eaf("out/day.eaf").get_annotation_data_for_tier(labels[3]) == [(0, 100, labels[3])]
    for form in ("srt", "vtt"):
        ((_, _, text),) = cues(f"out/day.{form}")
        assert "<i>a&b</i> -->" in text.replace("\u2060", "")
        assert len(text.splitlines()) == len(labels)


def test_earlier_outputs_do_not_linger_and_the_users_files_stay(tmp_path):
    other = str(write_video(tmp_path / "day_2.mp4", frames=10, rate=10))
    write({VIDEO: EVENTS, other: EVENTS[:1]}, formats=["srt", "boris"], bins=1, cut="clips")
    Path("out/day.srt").write_text("corrected")
    before = listing("out")
    with EventOutputs(Path("out"), InputFiles([]), False, CLASSES, (), None, ["unreadable.mp4"]):
        pass
    assert listing("out") == before
    write({VIDEO: []}, cut="clips")
    assert listing("out") == ["day.srt", "day.timeline.png", "events.csv", "totals.csv"]
    assert len(rows("out/events.csv")) == 1
    assert listing("clips") == ["walk/day_2_00000.500s.mp4"]


@pytest.mark.parametrize("own", ["out/events.csv", "out/day.eaf", "out/totals.csv", "clips/sit/day_00009.000s.mp4"])
def test_a_users_file_is_refused_before_any_work(own):
    Path(own).parent.mkdir(parents=True)
    Path(own).write_text("mine")
    with pytest.raises(UsageError, match="is there already"):
        EventOutputs(Path("out"), InputFiles([]), False, CLASSES, ["elan"], None, [VIDEO], cut=Path("clips"))
    write(formats=["elan"], cut="clips", overwrite=True)


def test_the_record_of_a_camera_is_not_replaced():
    write({"camera:0": EVENTS}, live=True)
    with pytest.raises(UsageError, match="is there already"):
        write()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "out.mp4"}, "A video goes in --draw"),
        ({"out": "out.csv", "formats": ["srt"]}, "Give a folder as --out"),
        ({"out": None, "bins": 60}, "Give a folder as --out"),
        ({"draw": "day.gif"}, "Give an .mp4"),
        ({"draw": "one.mp4", "found": {"a.mp4": [], "b.mp4": []}}, "for one recording"),
        ({"draw": VIDEO, "overwrite": True}, "is an input"),
        ({"cut": VIDEO}, "needs a folder"),
        ({"cut": "clips", "found": {"camera:0": []}, "live": True}, "a second time"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(UsageError, match=message):
        write(**options)
    assert listing(".") == [VIDEO]
