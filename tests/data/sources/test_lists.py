import csv
import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from drawn import difference, numbers_of, picture, write_video
from hypothesis import given, settings
from hypothesis import strategies as st
from small_models import QUICK, Tiny
from source_helpers import described, touch

import reelwright as rw

ROWS = [("clips/a 1.mp4", "1"), ("clips/café.mp4", "3"), ("clips/c.avi", "10")]
CLEAN = "path,label\n" + "".join(f"{path},{label}\n" for path, label in ROWS)
BARE = CLEAN.partition("\n")[2]
TABLE = pd.DataFrame({"Label": [1.0, 3.0, 10.0], "Video Path": [path for path, _ in ROWS]})


def saved_by(save):
    def make():
        save(buffer := io.BytesIO())
        return buffer.getvalue()

    return make


FORMS = {
    "semicolons.csv": CLEAN.replace(",", ";").encode,
    "tabs.tsv": CLEAN.replace(",", "\t").encode,
    "spaces.txt": CLEAN.replace(",", " ").encode,
    "bare spaces.txt": BARE.replace(",", " ").encode,
    "bare.csv": BARE.encode,
    "label first.csv": "".join(f"{label},{path}\n" for path, label in ROWS).encode,
    "bom and crlf.csv": lambda: CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac.csv": CLEAN.replace("\n", "\r").encode,
    "utf16.txt": lambda: CLEAN.replace(",", "\t").encode("utf-16"),
    "utf16 unmarked.csv": lambda: CLEAN.encode("utf-16-le"),
    "windows.csv": lambda: CLEAN.replace("/", "\\").encode(),
    "utf32.csv": lambda: CLEAN.encode("utf-32"),
    "blank rows.csv": CLEAN.replace("\n", "\n\n,\n").encode,
    "title.csv": f"Video labels, spring\n\n{CLEAN}".encode,
    "excel hint.csv": f"sep=;\n{CLEAN.replace(',', ';')}".encode,
    "padded.csv": CLEAN.replace(",", " , ").replace("\n", ",,\n").encode,
    "twice.csv": CLEAN.replace("3\n", "3\npath,label\n").encode,
    "total.csv": f"# saved today\n{CLEAN}Total,14\n".encode,
    "spaces, label first.txt": "".join(f"{label} {path}\n" for path, label in ROWS).encode,
    "pandas spaces.txt": saved_by(lambda file: TABLE.set_axis(["label", "path"], axis=1).to_csv(file, sep=" ")),
    "title with a video.csv": f"Source:,all.mp4\n{CLEAN}".encode,
    "other language.csv": f"Datei,ja/nein\n{BARE}".encode,
    "numpy floats.csv": "".join(f"{path},{float(label):.18e}\n" for path, label in ROWS).encode,
    "no suffixes.csv": CLEAN.replace("path", "video_id").replace(".mp4", "").replace(".avi", "").encode,
    "two parts.csv": CLEAN.replace("path", "folder,filename").replace("/", ",").encode,
    "by column.json": saved_by(TABLE.to_json),
    "by name.json": json.dumps(dict(ROWS)).encode,
    "under a key.json": json.dumps({"version": 2, "videos": [{"file": p, "class": c} for p, c in ROWS]}).encode,
    "one quoted cell.csv": "".join(f'"{line}"\r\n' for line in CLEAN.splitlines()).encode,
    "vmz.csv": CLEAN.replace("path", "org_video").encode,
    "pandas.csv": saved_by(TABLE.to_csv),
    "pandas bare.csv": saved_by(lambda file: TABLE.to_csv(file, header=False)),
    "german.csv": saved_by(lambda file: TABLE.to_csv(file, sep=";", decimal=",")),
    "lines.jsonl": saved_by(lambda file: TABLE.to_json(file, orient="records", lines=True)),
    "array.json": saved_by(lambda file: TABLE.to_json(file, orient="records", indent=2)),
    "book.xlsx": saved_by(lambda file: TABLE.to_excel(file, startrow=2, startcol=1)),
    "table.parquet": saved_by(TABLE.to_parquet),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_reads_as_the_clean_one(tmp_path, name):
    touch(tmp_path, *(path for path, _ in ROWS))
    (tmp_path / name).write_bytes(FORMS[name]())
    data = rw.open_dataset(tmp_path / name)
    assert described(data) == [(path, (label,), None, None) for path, label in ROWS]
    assert [example.footage.name for example in data] == [str(tmp_path / path) for path, _ in ROWS]


@pytest.fixture(scope="module")
def forms():
    return {name: make() for name, make in FORMS.items()} | {"cut.csv": b"path,start,end,label\na.mp4,0:01,2.5,x\n"}


@pytest.mark.slow
@settings(max_examples=600)
@given(
    st.sampled_from([*FORMS, "cut.csv"]),
    st.floats(0, 1),
    st.integers(0, 40),
    st.binary(max_size=12) | st.text(',;"\n\t [{1.:-', max_size=6).map(str.encode),
)
def test_a_damaged_list_raises_only_our_error(tmp_path_factory, forms, name, place, lost, noise):
    data, path = forms[name], tmp_path_factory.getbasetemp() / name
    at = int(place * len(data))
    path.write_bytes(data[:at] + noise + data[at + lost :])
    try:
        assert len(list(rw.open_dataset(path))) > 0
    except rw.ReelwrightError as error:
        assert str(path) in str(error)  # noqa: PT017


def opened(folder, text, **options):
    (folder / "list.csv").write_text(text)
    return rw.open_dataset(folder / "list.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na.mp4,1;5\nb.mp4,5",
        'path,labels\na.mp4,"1, 5"\nb.mp4,5',
        'path,label\na.mp4,"[1, 5]"\nb.mp4,[5]',
        "path,label1,label2\na.mp4,1,5\nb.mp4,5,",
        "a.mp4 1 5\nb.mp4 5",
        "path,label\na.mp4,[1 5]\nb.mp4,[5]",
        "path,class1,class3,class5\na.mp4,1,0,1\nb.mp4,0,0,1",
        '{"path": "a.mp4", "label": [1, 5]}\n{"path": "b.mp4", "label": 5}',
    ],
)
def test_several_labels(tmp_path, text):
    assert [example.labels for example in opened(tmp_path, text)] == [("1", "5"), ("5",)]


@pytest.mark.parametrize(
    ("text", "message", "option", "labels"),
    [
        ("a.mp4 turn left\nb.mp4 go left\nc.mp4 go on", "line 1.*--columns", {"columns": "path,label"}, ("turn left",)),
        ("a.mp4 1 3 0\na.mp4 5 9 1", "line 1.*--columns", {"columns": "path,start,end,label"}, ("0",)),
        ("path,start,Ende,label\na.mp4,1,3,x", "line 2.*--columns", {"columns": "end=Ende"}, ("x",)),
        ("a.mp4,1,2\nb.mp4,3,4", "line 1.*--columns", {"columns": "path,-,label"}, ("2",)),
        ('path,label\nb.mp4,"x,y"\na.mp4,x', "line 2.*--label-separator", {"label_separator": ","}, ("x", "y")),
    ],
)
def test_what_is_ambiguous_names_the_line_and_the_option(tmp_path, text, message, option, labels):
    with pytest.raises(rw.ReelwrightError, match=message):
        opened(tmp_path, text)
    assert opened(tmp_path, text, **option)[0].labels == labels


@pytest.mark.parametrize(
    "times", ["0.4,1.4", "0:00.4,0:00:01.400", "00:00:00:10,00:00:01:10", '"0,4","1,4"', "0.4s,1.4 s"]
)
def test_a_clip_is_half_open_and_its_recording_is_its_group(tmp_path, times):
    write_video(tmp_path / "a.mp4")
    (clip,) = opened(tmp_path, f"path,start,end,label\na.mp4,{times},x")
    assert (numbers_of(clip.video), clip.group, clip.video.timestamps[0]) == (list(range(10, 35)), "a.mp4", 0)


@pytest.mark.parametrize("name", ["a.mp4", "shuffled times.avi"])
def test_clips_and_their_background_are_packed_exactly(tmp_path, name):
    write_video(tmp_path / name, 100)
    text = f"path,start,end,label\n{name},2.4,3.2,x\n{name},0.8,1.6,y\n{name},1.2,2,y"
    data = opened(tmp_path, text, background="rest")
    wanted = [("rest", 0, 20), ("y", 20, 40), ("y", 30, 50), ("rest", 50, 60), ("x", 60, 80), ("rest", 80, 100)]
    for source in (data, rw.pack(data, tmp_path / "pack")):
        assert [(e.labels[0], numbers_of(e.video)) for e in source] == [(x, list(range(a, b))) for x, a, b in wanted]


@pytest.mark.parametrize("time", ["1,200.5", "1.200,5", "1 200,5", "20:00.5", "20m 0.5s"])
def test_a_long_time(tmp_path, time):
    assert opened(tmp_path, f'path,start,end\na.mp4,1,"{time}"')[0].id == "a.mp4#1-1200.5s"


@pytest.mark.parametrize(
    ("headings", "times"),
    [
        ("onset,offset", "1,3"),
        ("Start time (s),End time (s)", "1,3"),
        ("in,out", "0 days 00:00:01,0 days 00:00:03"),
        ("start,end_ms", "1,3000"),
        ("start_time_sec,duration_ms", "1,2000"),
    ],
)
def test_names_for_the_edges_of_a_clip(tmp_path, headings, times):
    data = opened(tmp_path, f"video,{headings},label\na.mp4,{times},x\n./a.mp4,{times},y")
    assert described(data) == [("a.mp4#1-3s", (label,), "a.mp4", None) for label in "xy"]
    rows = [{"path": "a.mp4", "action": "x", **dict(zip(headings.split(","), times.split(","), strict=True))}]
    assert described(rw.open_dataset(rows)) == described(data[:1])


def test_no_row_is_taken_for_a_header_and_no_index_for_labels(tmp_path):
    assert [example.id for example in opened(tmp_path, "a.mp,x\nb.mp4,y")] == ["a.mp", "b.mp4"]
    assert [example.id for example in opened(tmp_path, "frames,z\nb.mp4,z")] == ["frames", "b.mp4"]
    assert opened(tmp_path, ",path\n7,a.mp4\n2,b.mp4").classes == ()
    assert described(opened(tmp_path, "path,label,group\na.mp4,NA,NA")) == [("a.mp4", (), None, None)]
    (tmp_path / "trainlist01.txt").write_text("videos/x.mp4 0\nvideos/y.mp4 1")
    assert rw.open_dataset(tmp_path / "trainlist01.txt").classes == ("0", "1")


def test_times_past_the_end_are_named(tmp_path):
    write_video(tmp_path / "a.mp4")
    problems = rw.check(opened(tmp_path, "path,start,end\na.mp4,0,1\na.mp4,1,9\na.mp4,5,6")).problems
    assert [(p.code, p.path.rpartition("#")[2]) for p in problems] == [("bad-times", "5-6s"), ("past-end", "1-9s")]


@pytest.mark.slow
def test_a_region_is_cut_packed_and_saved_with_the_run(shapes, tmp_path):
    path = write_video(tmp_path / "a.mp4", 9)
    data = rw.open_dataset(path, region=(11, 32, 40, 30))
    assert np.array_equal(data[0].video.frames([3]), rw.open_video(path).frames([3])[:, 32:62, 11:51])
    packed = rw.pack(data, tmp_path / "pack")[0].video.frames([3])[0]
    assert difference((packed - picture(3)[32:62, 11:51].astype(float)) @ [0.299, 0.587, 0.114], 0) < 3
    assert rw.check(path, region="90,0,10,10").problems[0].code == "bad-region"

    rw.train(shapes, tmp_path / "run", model=Tiny(), steps=9, region="0,0,24,48", **QUICK)
    model, frames = rw.load(tmp_path / "run", module=Tiny()), np.stack([picture(n, (48, 48)) for n in range(8)])
    right, left = frames.copy(), frames.copy()
    right[:, :, 24:] = left[:, :, :24] = 0
    assert model.predict(right) == model.predict(frames) != model.predict(left)


def test_ucf_lists_with_their_groups_and_splits(tmp_path):
    lists = touch(tmp_path, "UCF/HandstandPushups/v_HandStandPushups_g08_c01.avi", "lists/x") / "lists"
    (lists / "classInd.txt").write_text("1 Archery\r\n2 HandstandPushups\r\n")
    (lists / "trainlist01.txt").write_text("HandstandPushups/v_HandStandPushups_g08_c01.avi 2\r\n")
    (lists / "testlist01.txt").write_text("Archery/v_Archery_g01_c02.avi\r\n")
    (lists / "testlist02.txt").write_text("Archery/v_Archery_g09_c02.avi\r\n")
    data = rw.open_dataset(tmp_path)
    assert [row[1:] for row in described(data)] == [
        (("HandstandPushups",), "HandStandPushups_g08", "train"),
        (("Archery",), "Archery_g01", "test"),
    ]
    assert data[0].footage.name == str(tmp_path / "UCF" / data[0].id)
    assert rw.open_dataset(tmp_path, official_split=2)[0].group == "Archery_g09"
    ucf11 = touch(tmp_path / "UCF11", "biking/v_biking_03/v_biking_03_01.mpg")
    assert described(rw.open_dataset(ucf11))[0][1:3] == (("biking",), "biking_03")


def test_an_hmdb_number_is_a_split(tmp_path):
    (tmp_path / "kick_ball_test_split1.txt").write_text("a #1.avi 1 \nb.avi 0 \nc.avi 2 \n")
    assert described(rw.open_dataset(tmp_path)) == [
        ("kick_ball/a #1.avi", ("kick_ball",), None, "train"),
        ("kick_ball/c.avi", ("kick_ball",), None, "test"),
    ]


def test_kinetics_rows_find_their_files_and_are_trimmed_once(tmp_path, capsys):
    write_video(tmp_path / "run" / "-ab_000003_000004.mp4", 25)
    write_video(tmp_path / "whole.mp4", 125)
    write_video(tmp_path / "short.mp4", 25)
    rows = [f"run,{id_},3,4,val" for id_ in ("-ab", "whole", "short", "gone")]
    data = opened(tmp_path, "\n".join(["label,youtube_id,time_start,time_end,split", *rows]))
    assert [numbers_of(example.video) for example in data[:3]] == [list(range(n, n + 25)) for n in (0, 75, 0)]
    assert "1 of 4 videos are not below" in capsys.readouterr().err


@pytest.mark.slow
def test_the_published_lists(real_data, tmp_path):
    folder = shutil.copytree(real_data / "annotations", tmp_path / "lists", copy_function=shutil.copyfile)
    folder.chmod(0o755)
    touch(folder, *(f"imgs/img_{n:05d}.jpg" for n in range(1, 11)))
    first = {
        "trainlist01.txt": (("ApplyEyeMakeup",), "ApplyEyeMakeup_g08", "train"),
        "testlist01.txt": (("ApplyEyeMakeup",), "ApplyEyeMakeup_g01", "test"),
        "brush_hair_test_split1.txt": (("brush_hair",), None, "train"),
        "kinetics-400_val.csv": (("abseiling",), "0wR5jVB-WPk", "val"),
        "kinetics-600_val.csv": (("abseiling",), "yq_M1PMw2hY", "val"),
        "kinetics-400_test.csv": ((), "--6bJUbfpnQ", "test"),
        "video_test_list.txt": (("0",), None, None),
        "video_test_list_multi_label.txt": (("0", "3"), None, None),
        "rawframe_test_list.txt": (("127",), None, None),
        "rawframe_test_list_multi_label.txt": (("1",), None, None),
        "rawframe_test_list_with_offset.txt": (("127",), "imgs", None),
    }
    assert {name: described(rw.open_dataset(folder / name))[0][1:] for name in first} == first


def test_a_list_resolves_against_its_folder_or_the_root(numbered, tmp_path):
    (numbered / "list.csv").write_text("path,label,group,split\na/1.mp4,x,g,train\nb/0.mp4,y,,val\n")
    data = rw.open_dataset(numbered / "list.csv")
    assert described(data) == [("a/1.mp4", ("x",), "g", "train"), ("b/0.mp4", ("y",), None, "val")]
    assert len(data[0].video) == 9
    moved = (numbered / "list.csv").rename(tmp_path / "list.csv")
    assert len(rw.open_dataset(moved, root=numbered)[-1].video) == 33


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("path,label\n", "only a header"),
        ("colour,size\nred,3\n", "line 1"),
        ("path,label\na.mp4,x\nb,c.mp4,y\n", "line 3"),
        ("path,label\na.mp4,x\n,y\n", "line 3: the path is empty"),
        ("path,label,split\na.mp4,x,later\n", "line 2: the split is 'later'"),
        ('path,label\na.mp4,"x\nb.mp4,y\n', "quote"),
    ],
)
def test_a_bad_list_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(rw.ReelwrightError, match=message):
        rw.open_dataset(tmp_path / "list.csv")


words = st.text("abé ,;\"'#<", min_size=1, max_size=6).map(lambda text: f"x{text}y")


@given(
    st.lists(st.tuples(words, words), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_what_a_csv_writer_wrote_is_read_back(tmp_path_factory, rows, separator, encoding, newline):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=newline).writerows(
        [("Label", "Path"), *((label, f"{name}.mp4") for label, name in rows)]
    )
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(text.getvalue().encode(encoding))
    assert [(e.labels[0], e.id[:-4]) for e in rw.open_dataset(path, label_separator="none")] == rows


@pytest.mark.parametrize(("columns", "labels"), [("path,-,label", ("near",)), ("path,label,label", ("run", "near"))])
def test_columns_may_name_a_label_past_the_end_of_the_header(tmp_path, columns, labels):
    (tmp_path / "a.mp4").touch()
    (tmp_path / "list.csv").write_text("path,action\na.mp4,run,near\n")
    assert rw.open_dataset(tmp_path / "list.csv", columns=columns)[0].labels == labels
