import shutil

from annotated_data import noise_video, write_lines

from reelwright.config.data import DataConfig
from reelwright.data.opening import open_data
from reelwright.tasks.events.check import check

HEADER = "path,start,end,label"


def checked(*lists):
    data, *val = (open_data(path, DataConfig()) for path in lists)
    return check(data, val[0] if val else None, DataConfig(), None)


def test_it_sums_up_each_class_and_names_the_faults_of_labels_and_videos(tmp_path):
    for seed, name in enumerate("ab"):
        noise_video(tmp_path / f"{name}.mp4", seed)
    for name in "cd":
        shutil.copy(tmp_path / "a.mp4", tmp_path / f"{name}.mp4")
    rows = ["a.mp4,1,2,dig", "a.mp4,3,7,dig", "a.mp4,8,8,jump", "a.mp4,11,12,dig", "b.mp4,1,3,dig"]
    rows += ["b.mp4,6,,unreviewed", "c.mp4,,,", "lost.mp4,1,2,dig"]
    val = write_lines(tmp_path / "val.csv", HEADER, "d.mp4,1,2,rear")
    report = checked(write_lines(tmp_path / "list.csv", HEADER, *rows), val)
    assert sorted((problem.code, problem.severity, problem.path.rpartition("/")[2]) for problem in report.problems) == [
        ("class-absent", "warning", "list.csv"),
        ("duplicate", "warning", "c.mp4"),
        ("leak", "warning", "d.mp4"),
        ("missing", "error", "lost.mp4"),
        ("one-recording", "warning", "a.mp4"),
        ("past-end", "error", "a.mp4"),
    ]
    assert (report.videos, report.classes) == (5, {"dig": 3, "jump": 1, "rear": 1})
    assert report.summary["events"]["dig"] == {"count": 3, "total_seconds": 7, "median_seconds": 2, "recordings": 2}
    assert "dig: 3 in 2 recordings, 7.0 s in all, usually 2.00 s" in report.text()
    assert "40.0 s, of which 4.0 s are unreviewed" in report.text()


def test_a_list_in_milliseconds_or_with_no_events_is_an_error(tmp_path):
    noise_video(tmp_path / "a.mp4", 0)
    report = checked(write_lines(tmp_path / "list.csv", HEADER, "a.mp4,1500,2500,dig"))
    assert [problem.remedy for problem in report.problems] == [
        "Give --columns start_ms=start,end_ms=end for milliseconds."
    ]
    report = checked(write_lines(tmp_path / "list.csv", HEADER, "a.mp4,,,"))
    assert (report.ok, [problem.code for problem in report.problems]) == (False, ["no-label"])
