"""Which column of a plain list is which, and where that needs --columns."""

import csv
import json
import re
import shlex

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from source_helpers import described, touch

import reelwright as rw


def opened(folder, text, **options):
    (folder / "list.csv").write_text(text)
    return rw.open_dataset(folder / "list.csv", **options)


def clips(data):
    return [(example.id, *example.labels) for example in data]


def offered(path, **options):
    """What each --columns of the refusal gives."""
    with pytest.raises(rw.ReelwrightError, match=r"line \d+.*--columns") as refusal:
        rw.open_dataset(path, **options)
    options = re.findall(r"\n  --columns[ =](.*?)    \(", str(refusal.value))
    return [clips(rw.open_dataset(path, columns=shlex.split(option)[0])) for option in options]


@pytest.mark.parametrize(
    ("headings", "times", "span"),
    [
        ("t0,t1", "1,3", "1-3s"),
        ("Start (min),End (min)", "0.5,1.25", "30-75s"),
        ("Start (min),End (min)", "0:30,1:15", "30-75s"),
        ("Start [min],Duration [s]", "0.5,45", "30-75s"),
        ("Begin Time - ss.msec,End Time - ss.msec,Duration - ss.msec", "1.2,3.4,2.2", "1.2-3.4s"),
        ("Begin Time - msec,End Time - msec", "1200,3400", "1.2-3.4s"),
        ("Begin Time - hh:mm:ss.ms,Begin Time - msec,End Time - hh:mm:ss.ms", "00:00:01.2,1200,00:00:03.4", "1.2-3.4s"),
        ("frame_start,frame_stop", "10,30", "10-30f"),
        ("Start (frames),Duration (frames)", "10,20", "10-30f"),
        ("start_frame,end_frame,start", "10,30,0.4", "10-30f"),
        ("startFrameIdx,endFrameIdx,duration", "10,30,0.8", "10-30f"),
        ("start,end", "2,-1", "2-s"),
        ("start_idx,end_idx", "10,30", "10-30f"),
    ],
)
def test_headings_that_state_their_times(tmp_path, headings, times, span):
    assert clips(opened(tmp_path, f"video,{headings},label\na.mp4,{times},x")) == [(f"a.mp4#{span}", "x")]


def save(path, rows):
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
    elif path.suffix in (".json", ".jsonl"):
        records = [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
        path.write_text(json.dumps(records) if path.suffix == ".json" else "\n".join(map(json.dumps, records)))
    else:
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter={".csv": ";", ".tsv": "\t"}[path.suffix]).writerows(rows)
    return path


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".json", ".jsonl"])
@pytest.mark.parametrize(
    ("headings", "first", "second", "spans"),
    [
        (["Datei", "Anfang", "Ende", "Verhalten"], ["1,5", "3"], ["4", "6,5"], ("1.5-3s", "4-6.5s")),
        (["path", "alku", "loppu", "label"], [10, 30], [40, 60], ("10-30f", "40-60f")),
        (["path", "od (min)", "do (min)", "label"], [1, 2], [0.5, 1], ("60-120s", "30-60s")),
        (["path", "a", "b", "label"], ["0:01", "0:03"], ["0:04", "0:06"], ("1-3s", "4-6s")),
        (["path", "alku", "kesto", "label"], [5, 2], [1, 3], ("5-7s", "1-4s")),
        (["文件", "开始", "结束", "行为"], [1000, 3000], [0, 500], ("1-3s", "0-0.5s")),
    ],
)
def test_unknown_time_columns_stop_with_a_columns_for_each_reading(tmp_path, suffix, headings, first, second, spans):
    readings = offered(save(tmp_path / f"list{suffix}", [headings, ["a.mp4", *first, "x"], ["b.mp4", *second, "y"]]))
    assert [(f"a.mp4#{spans[0]}", "x"), (f"b.mp4#{spans[1]}", "y")] in readings
    assert readings[-1] == [("a.mp4", "x"), ("b.mp4", "y")]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("path,label,stop\na.mp4,x,1\nb.mp4,y,2", [("a.mp4", "x"), ("b.mp4", "y")]),
        ("path,time,label\na.mp4,2,x", [("a.mp4#2-s", "x")]),
        ("path,kiedy,label\na.mp4,2,x\na.mp4,5,y", [("a.mp4#2-5s", "x"), ("a.mp4#5-s", "y")]),
        ("path,alku,end,label\na.mp4,1,2,x", [("a.mp4#1-2s", "x")]),
        ("path,label,when\na.mp4,x,0:05-0:09", [("a.mp4", "x")]),
        ('{"path": "a.mp4", "label": "x", "segment": [1.5, 3]}', [("a.mp4", "x")]),
        ('{"path": "a.mp4", "label": "x", "parts": [{"start": 1, "end": 3}]}', [("a.mp4", "x")]),
        ("a.mp4 0\na.mp4 1 0 30\na.mp4 2 30 60", [("a.mp4", "0"), ("a.mp4#0-30f", "1"), ("a.mp4#30-60f", "2")]),
        ("a.mp4,0,,\na.mp4,1,0,30", [("a.mp4", "0"), ("a.mp4#0-30f", "1")]),
        ("a.mp4 7 0 30\nb.mp4 2", [("a.mp4#0-30f", "7"), ("b.mp4", "2")]),
        ("a.mp4 0 30\na.mp4 30 60", [("a.mp4#0-30f",), ("a.mp4#30-60f",)]),
        ("a.mp4,0:01,x\nb.mp4,0:04,y", [("a.mp4#1-s", "x"), ("b.mp4#4-s", "y")]),
        ("a.mp4  x  15  40  -1  -1\nb.mp4  y  -1  -1  -1  -1", [("a.mp4#15-40f", "x"), ("b.mp4", "y")]),
        ("path,label,offset,length\na.mp4,x,10,30", [("a.mp4#10-40f", "x")]),
        ("path,label,Bild Nr von,Bild Nr bis\na.mp4,x,10,30", [("a.mp4#10-30f", "x")]),
        ("path,label,Zeitpunkt\na.mp4,x,3.5", [("a.mp4#3.5-s", "x")]),
        ("path,label,a,b\na.mp4,x,500ms,\uff11\uff0e\uff15", [("a.mp4#0.5-1.5s", "x")]),
        ('{"path": "a.mp4", "label": "x", "time": {"von": 1, "bis": 3}}', [("a.mp4", "x")]),
        ("Datei,Art,Ort\na.mp4,x,here", [("a.mp4", "x")]),
        ("path,Start (min),Duration,label\na.mp4,1,2,x", [("a.mp4#60-180s", "x")]),
        ("path,start_ms,end,label\na.mp4,500,1500,x", [("a.mp4#0.5-1.5s", "x")]),
        ("path,from_id,to_id,label\na.mp4,10,30,x", [("a.mp4#10-30f", "x")]),
        ("path,xmin,xmax,label\na.mp4,0.5,2,x", [("a.mp4#0.5-2s", "x")]),
        ("path,left,right,label\na.mp4,1,2,x\na.mp4,4,6,y", [("a.mp4#1-2s", "x"), ("a.mp4#4-6s", "y")]),
        ("path,at,label\na.mp4,1.5,x", [("a.mp4#1.5-s", "x")]),
        ("path,span,label\na.mp4,1 bis 4,x", [("a.mp4", "x")]),
        ("path,Zeit,label\na.mp4,1 Min 30 Sek,x", [("a.mp4", "x")]),
        ("path,notes,label\na.mp4,from 0:01 to 0:04,x", [("a.mp4", "x")]),
        ('{"path": "a.mp4", "label": "x", "meta": {"t0": 1, "t1": 3}}', [("a.mp4", "x")]),
    ],
)
def test_other_doubtful_lists(tmp_path, text, wanted):
    (tmp_path / "list.txt").write_text(text)
    assert wanted in offered(tmp_path / "list.txt")


def test_naming_the_labels_does_not_settle_the_times(tmp_path):
    (tmp_path / "list.csv").write_text("path,Anfang,Ende,Art,Ort\na.mp4,1,2,x,here")
    assert [("a.mp4#1-2s", "x")] in offered(tmp_path / "list.csv", columns="label=Art")


@given(
    st.lists(st.text("qxzäж", min_size=2, max_size=5), min_size=2, max_size=2, unique=True),
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 3000), st.integers(1, 500)), min_size=1, max_size=6),
    st.sampled_from(["{}", "{}.5", "{},25", "0:{}:10", "{} s"]),
    st.booleans(),
)
def test_no_heading_lets_times_label_whole_recordings(tmp_path_factory, headings, rows, form, label_first):
    table = [["path", *headings], *([f"{v}.mp4", form.format(a), form.format(a + n)] for v, a, n in rows)]
    for number, row in enumerate(table):
        row.insert(1 if label_first else 3, "walk" if number else "label")
    with pytest.raises(rw.ReelwrightError, match="--columns"):
        rw.open_dataset(save(tmp_path_factory.getbasetemp() / "times.csv", table))


@pytest.mark.parametrize(
    ("headings", "first", "second"),
    [
        ("width,height,fps,num_frames,duration", "480,640,25,250,10", "240,320,30,600,0:20"),
        ("age,weight_kg", "30,70", "41,82"),
        ("confidence,true_label,correct,p(start),p(stop)", "0.9,x,1,0.1,0.9", "0.8,x,0,0.2,0.8"),
        ("n_cats,num_dogs,created,modified", "1,4,2024-01-05,2024-01-06", "2,3,2024-01-05,2024-01-07"),
        ("brightness", "0.3", "0.5"),
        ("bruit,flou,nuit", "0.3,0.1,0", "0.1,0.2,1"),
        ("date,timestamp,month", "2024-01-05,1704412800,2024-01", "2024-02-06,1707177600,2024-02"),
        ("stop,from", "Main Street,archive", "Harbour,web"),
        ("date,time", "2024-01-05,10:15", "2024-02-06,9:30"),
        ("x0,x1,y0,y1", "1,5,2,6", "3,8,4,9"),
        ("frame_dir,camera_position,segment", "frames/01,cam1,1", "frames/02,cam2,2"),
        ("frame_rate,frame_count,frame_width", "25,100,640", "30,200,640"),
    ],
)
def test_harmless_columns_are_passed_over(tmp_path, headings, first, second):
    data = opened(tmp_path, f"path,label,{headings}\na.mp4,x,{first}\nb.mp4,y,{second}")
    assert clips(data) == [("a.mp4", "x"), ("b.mp4", "y")]


@pytest.mark.parametrize(
    ("headings", "cells", "classes"),
    [
        ("fall,author", "1,ann", ("1",)),
        ("motion,notes", "walk,blurred", ("walk",)),
        ("is_fall,room", "1,kitchen", ()),
        ("shape,colour", "disc,red", ()),
        ("num_frames", "120", ()),
    ],
)
def test_an_unnamed_label_is_taken_only_where_no_other_column_could_be_it(tmp_path, headings, cells, classes):
    assert opened(tmp_path, f"path,{headings}\na.mp4,{cells}").classes == classes


def test_a_header_above_ids_is_no_row(tmp_path):
    touch(tmp_path, "a.mp4", "b.mp4")
    assert clips(opened(tmp_path, "id,label\na,x\nb,y")) == [("a.mp4", "x"), ("b.mp4", "y")]
    assert clips(opened(tmp_path, "id,start,end,class\na,1,2,x")) == [("a.mp4#1-2s", "x")]
    assert clips(opened(tmp_path, "a,action\nb,comedy")) == [("a.mp4", "action"), ("b.mp4", "comedy")]


def test_a_coordinate_is_no_label(tmp_path):
    assert opened(tmp_path, "path,x,y,species\na.mp4,3,40,fox\nb.mp4,5,60,deer").classes == ("deer", "fox")
    assert opened(tmp_path, "x,y\na.mp4,3\nb.mp4,5").classes == ("3", "5")
    assert opened(tmp_path, "path,score\na.mp4,0.5\nb.mp4,3").classes == ()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,start (mm.ss),end (mm.ss)\na.mp4,1.30,1.45", "line 2: '1.30' .*colon"),
        ("path,start_min,start_sec,end_min,end_sec\na.mp4,1,30,1,45", "two parts of one time"),
        ("path,start_frame,duration\na.mp4,10,2", "one edge in seconds and one in frames"),
        ("path,start_frame,end_frame\na.mp4,0:01,0:02", "line 2: '0:01' is not a frame number"),
        ("path,label,a,b\na.mp4,x,1 Sek.,3 Sek.", "line 2: .*--columns"),
        ("path,label,a,b\na.mp4,x,2024-01-05 10:00:01,2024-01-05 10:00:05", "line 2: .*--columns"),
        ('{"a.mp4": [1.5, 3.5, "walk"]}', "line 1: .*seems to hold times"),
        ("path,label\na.mp4,(0:01-0:03) walk", "line 2: .*seems to hold times"),
        ("path,label\na.mp4,walk 0:01-0:03", "line 2: .*seems to hold times"),
        ('{"path": "a.mp4", "labels": [{"name": "x", "start": 1}]}', "line 1: .*seems to hold times"),
    ],
)
def test_times_that_would_be_misread_are_refused(tmp_path, text, message):
    with pytest.raises(rw.ReelwrightError, match=message):
        opened(tmp_path, text)


def test_the_roles_are_printed(tmp_path, capsys):
    opened(tmp_path, "File,t0,t1,Behavior,Subject,notes\na.mp4,1,2,x,p1,blurred")
    wanted = "path from 'File', start from 't0', end from 't1', label from 'Behavior', group from 'Subject'."
    assert f"takes {wanted} Not used: 'notes'." in capsys.readouterr().err
    opened(tmp_path, "x,a.mp4")
    assert "takes label from column 1, path from column 2." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["[bold]", "[laughs] loud [x]", "[/b]"], [("[bold]",), ("[laughs] loud [x]",), ("[/b]",)]),
        (["[cough];[laugh]", "[laugh]"], [("[cough]", "[laugh]"), ("[laugh]",)]),
        (['"[walk, talk]"', "[walk]", "[]"], [("walk", "talk"), ("walk",), ()]),
        (["['a b' 'c']", "['[d]']"], [("a b", "c"), ("[d]",)]),
    ],
)
def test_brackets_are_part_of_a_label_unless_they_make_a_list(tmp_path, cells, labels):
    text = "\n".join(["path,label", *(f"{number}.mp4,{cell}" for number, cell in enumerate(cells))])
    assert [example.labels for example in opened(tmp_path, text)] == labels


def test_ids_find_their_files_whatever_their_heading(tmp_path):
    touch(tmp_path, "1041.webm", "2077.avi", "tilt/x")
    wanted = [("1041.webm", "tilt"), ("2077.avi", "lift")]
    assert clips(opened(tmp_path, '[{"id": 1041, "label": "tilt"}, {"id": "2077", "label": "lift"}]')) == wanted
    assert clips(opened(tmp_path, "1041;tilt\n2077;lift")) == wanted
    assert clips(opened(tmp_path, "path,label\n1041.webm,tilt\n2077,lift")) == wanted
    touch(tmp_path, "2077.mp4")
    with pytest.raises(rw.ReelwrightError, match=r"both 2077\.avi and 2077\.mp4"):
        opened(tmp_path, "id,label\n2077,lift")


def test_a_clip_beside_its_recording_is_the_path(tmp_path):
    data = opened(tmp_path, "video,clip,label\nlong.mp4,a.mp4,x\nlong.mp4,b.mp4,y\nother.mp4,c.mp4,x")
    assert [row[::2] for row in described(data)] == [
        ("a.mp4", "long.mp4"),
        ("b.mp4", "long.mp4"),
        ("c.mp4", "other.mp4"),
    ]


@pytest.mark.parametrize("heading", ["recording", "Recording name", "source_video", "video_id", "Subject No"])
def test_a_column_of_recordings_gives_the_groups(tmp_path, heading):
    data = opened(tmp_path, f"path,label,{heading},usage\na.mp4,x,r1,train\nb.mp4,y,r1,train\nc.mp4,x,r2,test")
    assert [row[2:] for row in described(data)] == [("r1", "train"), ("r1", "train"), ("r2", "test")]
