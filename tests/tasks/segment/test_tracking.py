"""Using a segmenter: predict, stream, eval and the report. The network follows colours, so it is right by design."""

import csv
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from colour_segmenter import ByColour, save_mask, squares
from paths import TESTS
from PIL import Image
from runs import record_of
from small_sam2 import small_sam2

import reelwright as rw
from reelwright.config.data import PackSettings
from reelwright.data.packs.writer import write_pack
from reelwright.encoders.weights.tensor_files import write_tensors
from reelwright.engine.job import Outcome
from reelwright.io.errors import UsageError
from reelwright.io.files import write_json
from reelwright.media.drawing.overlays import OBJECT_COLOURS, comparison_overlay, overlay
from reelwright.media.writing import write_mp4
from reelwright.runtime.run_folder import RunFolder
from reelwright.tasks.segment.files import folder_names
from reelwright.tasks.segment.metrics import compute_metrics
from reelwright.tasks.segment.record import Framing, SegmentRecord
from reelwright.tasks.segment.report import report_sections
from reelwright.tasks.segment.scoring import score_video

SAM, _MODEL = "sam2.1-tiny", "reelwright.tasks.segment.model."
FRAMES, IDS = squares(8, since={1: 0, 7: 3})


@pytest.fixture(autouse=True)
def network(monkeypatch):
    monkeypatch.setattr(_MODEL + "published_segmenter", lambda name: made)
    monkeypatch.setattr(_MODEL + "rebuilt_segmenter", lambda name, architecture: made)
    return (made := ByColour())


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A video, the masks of its two objects, and data as DAVIS lays it out, with frames named as in YouTube-VOS."""
    monkeypatch.chdir(tmp_path)
    write_mp4(Path("clip.mp4"), FRAMES, 10)
    save_mask(Path("first.png"), IDS[0])
    save_mask(Path("late.png"), IDS[3] * (IDS[3] == 7))
    for shift, (name, split) in enumerate({"a": "train", "b": "val", "c&d": "val"}.items()):
        Path(f"data/JPEGImages/{name}").mkdir(parents=True)
        for number, (frame, ids) in enumerate(zip(FRAMES + shift, IDS, strict=True)):
            Image.fromarray(frame).save(f"data/JPEGImages/{name}/{5 * number + 5:05}.png")
            save_mask(Path(f"data/Annotations/{name}/{5 * number + 5:05}.png"), ids)
        Path("data/ImageSets/2017").mkdir(parents=True, exist_ok=True)
        with open(f"data/ImageSets/2017/{split}.txt", "a") as listed:
            print(name, file=listed)
    return tmp_path


def written(folder):
    return np.stack([np.asarray(Image.open(path)) for path in sorted(Path(folder).glob("*.png"))])


def listing(folder):
    return sorted(path.name for path in Path(folder).glob("[!.]*"))


def make_run(folder, used=None, region=None):
    run = RunFolder(Path(folder))
    write_tensors(run.weights, ByColour().state_dict())
    framing = Framing(PackSettings(region=region))
    run.write(SegmentRecord(finished=True, task="segment", model="feelvos", architecture={}, preprocessing=framing))
    write_json(run.videos, used or {"train": [], "val": []})
    return run


def test_one_video_gets_a_palette_png_a_frame_and_an_overlay(here, cli):
    result = cli("predict", SAM, "clip.mp4", "--mask", "first.png", "--mask", "3:late.png", "--out", "out", "--json")
    names = {"overlay": "overlay.mp4", "paths": "paths.jpg", "tracks": "tracks.csv"}
    files = {kind: str(Path("out", name)) for kind, name in names.items()} | {"coco": None, "cutout": None}
    assert result.json["predictions"] == [
        {"path": "clip.mp4", "output": "out", **files, "first_frame": 0, "frames": 8, "objects": [1, 7]}
    ]
    assert listing("out") == [*(f"{number:05}.png" for number in range(8)), *names.values()]
    assert (written("out") == IDS).mean() > 0.995
    assert (written("out")[0] == IDS[0]).all()
    palette = Image.open("first.png").getpalette()
    assert Image.open("out/00007.png").getpalette() == palette
    drawn = rw.open_video("out/overlay.mp4")
    assert (len(drawn), drawn.fps, drawn.size) == (8, 10, (48, 64))
    np.testing.assert_allclose(drawn.frames([7])[0, 21, 21], np.mean([FRAMES[7, 21, 21], palette[21:24]], 0), atol=12)


def test_a_mask_that_is_named_like_a_frame_is_for_that_frame(here, cli):
    shutil.copy("late.png", "00003.png")
    result = cli("predict", SAM, "clip.mp4", "--mask", "00003.png", "--out", "out", "--no-overlay")
    assert "the mask of frame 3" in result.err
    assert [ids.max() for ids in written("out")] == [0, 0, 0, 7, 7, 7, 7, 7]
    assert not Path("out/overlay.mp4").exists()
    found = rw.load(SAM).predict("data/JPEGImages/a", mask="data/Annotations/a/00020.png", out="named", backwards=False)
    assert listing("named")[:2] == ["00005.png", "00010.png"]
    assert (found.masks[3:] == IDS[3:]).all()
    assert not found.masks[:3].any()


def test_a_folder_of_masks_gives_each_and_says_which_were_empty(here, cli, network):
    for number, ids in {0: IDS[0], 2: IDS[0] * 0, 5: IDS[5]}.items():
        save_mask(Path(f"some/{number:05}.png"), ids)
    result = cli("predict", SAM, "clip.mp4", "--mask", "some", "--out", "out", "--no-backwards")
    assert network.prompted == [[1], [], [], [], [], [1, 7], [], []]
    assert "passed over 1 mask with no object" in result.err
    assert "8 masks of 2 objects in out" in result.out


def test_annotated_data_starts_from_each_objects_first_mask(here, cli, network):
    result = cli("predict", SAM, "data", "--split", "val", "--out", "out", "--json")
    assert [Path(one["output"]).name for one in result.json["predictions"]] == ["b", "c&d"]
    assert listing("out") == [name + end for name in ("b", "c&d") for end in ("", ".mp4", ".paths.jpg", ".tracks.csv")]
    assert listing("out/b") == listing("data/Annotations/b")
    assert network.prompted == [[1], [], [], [7], [], [], [], []] * 2
    assert (written("out/b") == IDS).all()
    assert cli("eval", "out", "data", "--json").json["metrics"] == cli("eval", SAM, "data", "--json").json["metrics"]


def test_a_pack_of_smaller_frames_gives_masks_at_the_sources_size(here):
    pack = write_pack(rw.open_dataset("data")[:1], Path("pack"), PackSettings(short_side=24), skip_bad=False)
    (found,) = rw.load(SAM).predict(pack, out="out")
    assert (pack[0].video.size, listing("out/a")) == ((24, 32), listing("data/Annotations/a"))
    assert (found.masks[0] == IDS[0]).all()
    assert found.masks[7, [7, 21, 40], 21].tolist() == [1, 7, 0]  # the centres, as scaling blurs the edges


def test_of_several_videos_each_has_its_own_masks_and_a_bad_one_costs_no_other(here, cli):
    shutil.copy("clip.mp4", "other.mp4")
    save_mask(Path("prompts/clip/00000.png"), IDS[0])
    result = cli("predict", SAM, "other.mp4", "gone.mp4", "clip.mp4", "--mask", "prompts", "--out", "out", "--json")
    assert (result.status, len(written("out/clip"))) == (1, 8)
    assert [problem["code"] for problem in result.json["skipped"]] == ["no-masks", "missing"]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("--mask small.png", 1, "small.png has 32x24 pixels, and the video's frames have 64x48"),
        ("--mask empty.png", 1, "empty.png has no object"),
        ("--mask first.png --mask 8:late.png", 1, "Give a frame from 0 to 7"),
        ("--mask C:\\first.png", 1, "C:\\first.png: there is no such mask"),
        ("--mask 0003.png", 2, "Say which frame"),
        ("--mask first.png --mask late.png", 2, "Two masks are for frame 0"),
        ("--mask first.png first.png.mp4", 2, "There are 2 videos"),
        ("--mask first.png --stride 2", 2, "--stride"),
        ("--mask first.png --timeline", 2, "for --task classify: --timeline"),
        ("--mask first.png --finetune-steps -1", 2, "0 to 100,000"),
        ("--mask first.png --box 1=2,2,9,9", 2, "a mask and a box"),
        ("--box 2,2,9,9 --finetune-steps 2", 2, "learns from a mask"),
        ("--box 2,2,0,9", 2, "x,y,width,height"),
        ("--box 64,2,9,9", 1, "outside the frame of 64x48"),
        ("--click 9:5,5", 1, "a click is given for frame 9"),
        ("--click 5,nan", 2, "Give x,y"),
        ("--click 256=5,5", 2, "from 1 to 255"),
        ("--click 5,5,off", 2, "Say which"),
        ("--click 2=5,5,off", 2, "only clicks beside it"),
        ("", 2, "Give --mask first.png, --box or --click"),
    ],
)
def test_bad_prompts_are_refused_before_any_work(tmp_path, monkeypatch, cli, network, arguments, status, words):
    monkeypatch.chdir(tmp_path)
    write_mp4(Path("clip.mp4"), FRAMES, 10)
    masks = {"first": IDS[0], "late": IDS[3], "0003": IDS[3], "small": IDS[0, ::2, ::2], "empty": IDS[0] * 0}
    for name, ids in masks.items():
        save_mask(Path(f"{name}.png"), ids)
    result = cli("predict", SAM, "clip.mp4", *arguments.split(), "--out", "out")
    assert (result.status, network.prompted, Path("out").exists()) == (status, [], False)
    assert words in result.err


def test_boxes_and_clicks_get_free_ids(here, cli):
    result = cli("predict", SAM, "data/JPEGImages/a", "--box", "2,2,10,10", "--click", "3:1=12,20", "--out", "out")
    assert result.status == 0
    assert (written("out") == np.select([IDS == 1, IDS == 7], [2, 1])).all()
    found = rw.load(SAM).predict(FRAMES, box=np.array([2, 2, 10, 10]), click={3: {7: [(12, 20), (40, 40, False)]}})
    assert (found.masks == IDS).all()


def test_a_rerun_leaves_nothing_stale_and_the_users_files_are_never_lost(here, cli):
    def predict(video="clip.mp4", mask="first.png", out="out", *more):
        return cli("predict", SAM, video, *(["--mask", mask] if mask else []), "--out", out, *more)

    predict()
    shutil.copy("first.png", "out/mine.png")
    write_mp4(Path("short.mp4"), FRAMES[:2], 10)
    assert predict("short.mp4", "out/mine.png", "out", "--no-overlay").status == 0
    assert listing("out") == ["00000.png", "00001.png", "mine.png", "paths.jpg", "tracks.csv"]
    assert "is an input" in predict(mask="out/00001.png").err
    save_mask(Path("out/00001.png"), IDS[5])  # as after correcting it by hand
    before = {path: path.read_bytes() for path in here.rglob("*.png")}
    assert "00001.png: is there already" in predict().err
    assert "would be lost" in predict("data/JPEGImages/a", "first.png", "data/Annotations/a").err
    assert "holds the input's" in predict("data/JPEGImages/a", "first.png", "data/JPEGImages/a").err
    assert "holds the input's" in predict("data", None, "data/Annotations").err
    assert "Give a folder" in predict(out="first.png").err
    assert {path: path.read_bytes() for path in here.rglob("*.png")} == before


def test_names_of_folders_are_plain_and_distinct():
    ids = ["x/a.mp4", "y/A.mov", "v1.2", "../..", "<b>:c", "y/A.mp4"]
    assert folder_names(ids) == ["x-a", "y-A", "v1.2", "video", "-b-c", "y-A-2"]


def test_a_stream_gives_what_predict_gives_and_keeps_its_own_state():
    model = rw.load(SAM)
    stream, other, masks = model.stream(), model.stream(), {0: IDS[0] > 0, 3: {7: IDS[3] == 7}}
    for number, frame in enumerate(FRAMES):
        assert (stream.step(frame, masks.get(number)) == IDS[number]).all()
        assert not other.step(frame, {}).any()
    assert (model.predict(FRAMES, mask=masks).masks == IDS).all()
    assert stream.step(FRAMES[7], {7: IDS[0] * 0}).max() == 1
    assert stream.step(FRAMES[7], click=(60, 45))[45, 60] == 2
    for wrong, words in [
        ((FRAMES[0, :40],), "Keep one size"),
        ((FRAMES[0], IDS[0] / 2), "not ids"),
        ((FRAMES[0], [IDS[0], IDS[0, 1:]]), "not one array"),
    ]:
        with pytest.raises(UsageError, match=words):
            stream.step(*wrong)
    with pytest.raises(UsageError, match="as mask="):
        model.predict(FRAMES, masks=masks)
    stream.reset()
    assert not stream.step(FRAMES[0, :40]).any()


def test_a_blank_mask_changes_nothing_in_a_stream():
    stream, blank = rw.load(SAM).stream(), IDS[0] * 0
    assert not stream.step(FRAMES[0], blank).any()
    assert (stream.step(FRAMES[1], IDS[1]) == IDS[1]).all()
    assert (stream.step(FRAMES[2], blank) == IDS[2]).all()
    with pytest.raises(rw.ReelwrightError, match="pixels"):
        stream.step(FRAMES[2], blank[1:])


def test_a_list_of_frames_is_one_video_and_an_opened_video_is_told_what_to_give(here):
    model = rw.load(SAM)
    assert (model.predict(list(FRAMES[:3]), mask=IDS[0]).masks == IDS[:3]).all()
    with pytest.raises(UsageError, match="differ in size"):
        model.predict([FRAMES[0], FRAMES[1, 1:]], mask=IDS[0])
    with rw.open_video("clip.mp4") as video, pytest.raises(UsageError, match=r"opened video\. Give its path"):
        model.predict(video, mask=IDS[0])


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--box", "1,2,3", "--box is '1,2,3'. Give x,y,width,height"),
        ("--click", "1;2", "--click is '1;2'. Give x,y"),
        ("--mask", "absent.png", "absent.png: there is no such mask"),
    ],
)
def test_a_mistyped_prompt_is_refused_before_the_model_is_downloaded(here, cli, monkeypatch, flag, value, message):
    monkeypatch.setattr(_MODEL + "published_segmenter", lambda name: pytest.fail("The model was loaded."))
    result = cli("predict", SAM, "clip.mp4", flag, value, "--out", "masks")
    assert result.status
    assert message in result.err


def test_a_models_region_is_applied_and_the_masks_keep_the_videos_size(here):
    model = rw.load(make_run("run", region=(4, 0, 50, 14)).path)
    inside = IDS * (IDS == 1) * (np.arange(64) >= 4)
    assert (model.predict(FRAMES, mask=IDS[0]).masks == inside).all()
    assert (model.predict(FRAMES, click=(5, 5)).masks == inside).all()
    assert [(row["object"], row["jf"]) for row in model.evaluate("data").metrics["per_object"]] == [(1, 1)] * 2
    with pytest.raises(rw.ReelwrightError, match="no object in the region 4,0,50,14"):
        model.predict(FRAMES, mask={3: "late.png"})


def test_adapting_gets_the_first_mask_and_its_copy_does_the_work(here, cli, network, monkeypatch):
    calls = []
    monkeypatch.setattr(
        "reelwright.tasks.segment.finetuning.finetune", lambda *given: calls.append(given) or ByColour(0.0)
    )
    found = rw.load(SAM).predict(FRAMES, mask={5: IDS[5], 3: IDS[3]}, finetune_steps=4)
    ((given, frame, ids, steps, _),) = calls
    assert (given, steps, network.prompted, found.masks[4].max()) == (network, 4, [], 0)
    assert (frame == FRAMES[3]).all()
    assert (ids == IDS[3]).all()
    assert cli("eval", SAM, "data", "--finetune-steps", 2, "--json").json["metrics"]["j"] == 0
    assert len(calls) == 3


@pytest.mark.slow
def test_sam2_tracks_a_box_after_adapting(monkeypatch):
    monkeypatch.setattr(_MODEL + "published_segmenter", lambda name: small_sam2())
    model = rw.load(SAM)
    before = {name: value.clone() for name, value in model.module.state_dict().items()}
    found = model.predict(FRAMES[:4], mask=IDS[0], box={3: (8, 16, 10, 10)}, finetune_steps=1, backwards=False)
    assert (found.objects, found.masks.shape) == ((1, 2), (4, 48, 64))
    assert (found.masks[0] == IDS[0]).all()
    assert all(value.equal(before[name]) for name, value in model.module.state_dict().items())


def test_eval_scores_the_val_list_and_labels_what_was_trained_on(here, cli):
    pack = rw.pack("data", "pack")
    make_run("run", used={"train": pack.column("source_digest")[:1], "val": []})
    for _ in range(2):
        result = cli("eval", "run", "data", "--out", "rows.csv", "--json")
    metrics = result.json["metrics"]
    assert (result.json["task"], result.json["videos"], result.json["trained_on"]) == ("segment", 2, 0)
    assert (metrics["jf"], metrics["objects"]) == (1, 4)
    assert metrics["per_object"][1]["repeat_first"]["j"] == pytest.approx((8 / 12 + 6 / 14 + 4 / 16) / 3)
    rows = list(csv.DictReader(Path("rows.csv").read_text().splitlines()))
    assert [(row["path"], row["object"], row["frames"]) for row in rows[:2]] == [("b", "1", "6"), ("b", "7", "3")]
    for data in ("data", "pack"):
        result = cli("eval", "run", data, "--split", "all")
        assert "3 videos (1 trained on)" in result.out
        assert "higher than that of repeating the first mask" in result.out


def test_a_limit_counts_the_videos_of_all_inputs(here):
    found = rw.load(SAM).predict(["data/JPEGImages/a", "data/JPEGImages/b"], mask="data/Annotations/a", limit=1)
    assert len(found) == 1


def test_what_a_pack_skipped_does_not_fail_a_later_command(here, cli):
    save_mask(Path("data/Annotations/c&d/00010.png"), IDS[0, :20])
    rw.pack("data", "pack", skip_bad=True)
    assert cli("predict", SAM, "pack", "--out", "masks", "--no-overlay").status == 0
    for scored in (SAM, "masks"):
        result = cli("eval", scored, "pack", "--json")
        assert (result.status, result.json["videos"], len(result.json["skipped"])) == (0, 1, 1)


def test_eval_takes_the_time_that_the_run_held_out(here, cli):
    for number, ids in enumerate(IDS):
        save_mask(Path(f"clip/{number:05}.png"), ids)
    digests = rw.pack("clip.mp4", "pack").column("source_digest")
    make_run("run", used={"train": digests, "val": digests, "frames": {"train": [0, 4], "val": [4, 8]}})
    held = rw.load("run").evaluate("clip.mp4", split="val")
    assert [(row["first_frame"], row["frames"]) for row in held.metrics["per_object"]] == [(4, 2)] * 2
    assert (held.trained_on, rw.load("run").evaluate("clip.mp4", split="all").trained_on) == (0, 1)
    assert rw.load("run").evaluate("clip.mp4").metrics == held.metrics
    assert "has no val split" in cli("eval", SAM, "clip.mp4", "--split", "val").err


def test_eval_names_a_bad_video_before_it_tracks_any(here, cli, network):
    save_mask(Path("data/Annotations/c&d/00010.png"), IDS[0, :20])
    result = cli("eval", SAM, "data")
    assert (result.status, network.prompted) == (1, [])
    assert "c&d" in result.err
    assert cli("eval", SAM, "data", "--skip-bad", "--json").json["videos"] == 1
    shutil.rmtree("data/Annotations/c&d")
    for scored in (SAM, "data/Annotations"):
        result = cli("eval", scored, "data", "--json")
        assert (result.json["videos"], "no masks will not be scored, such as c&d" in result.err) == (1, True)
    for path in sorted(Path("data/Annotations/a").iterdir())[2:]:
        path.unlink()
    assert "a, object 1: no annotated frame lies between" in cli("eval", SAM, "data", "--split", "train").err


def test_another_tools_masks_are_scored_and_what_they_lack_is_named(here, cli):
    for number, ids in list(enumerate(IDS))[1:-1]:  # neither the first nor the last is needed
        save_mask(Path(f"theirs/b/{5 * number + 5:05}.png"), np.where(ids == 7, 2, ids))
    result = cli("eval", "theirs", "data")
    assert result.status == 1
    assert f"there is no {Path('theirs/c&d')}" in result.err
    result = cli("eval", "theirs", "data", "--skip-bad", "--json")
    assert [row["jf"] for row in result.json["metrics"]["per_object"]] == [1, 0]
    assert "count as background: 2. The true ones are 1, 7" in result.err
    assert rw.load("theirs/b").evaluate("data/JPEGImages/b").metrics["jf"] == 0.5
    Path("theirs/b/00020.png").unlink()
    assert "lacks 1 mask: 00020.png" in cli("eval", "theirs/b", "data/JPEGImages/b").err
    assert "is not a run folder" in cli("predict", "theirs", "clip.mp4", "--out", "out").err


def test_what_a_segmenter_cannot_do_is_refused(here, cli):
    for command in ("export", SAM, "--out", "m.onnx"), ("features", SAM, "data", "--out", "f.npz"):
        assert (result := cli(*command)).status == 2
        assert "is a segmenter" in result.err
    assert "Give --out" in cli("predict", SAM, "clip.mp4", "--mask", "first.png").err
    assert "model.stream()" in cli("predict", SAM, "camera:0", "--mask", "first.png", "--out", "out").err


def test_another_task_refuses_the_flags_of_a_segmenter(here, cli):
    run = rw.train("clip.mp4", "run", model="convlstm", context=1, horizon=1, size=8, steps=1, batch_size=1).run
    assert "segment: --box, --no-overlay" in cli("predict", run, "clip.mp4", "--box", "1,1,2,2", "--no-overlay").err
    assert "for --task segment: --finetune-steps" in cli("eval", run, "data", "--finetune-steps", 1).err


def test_the_report_shows_the_worst_first_and_names_stay_text(here):
    good, bad = (
        score_video(ByColour(reach), example, nullcontext)
        for reach, example in zip((90.0, 0.0), rw.open_dataset("data")[1:], strict=True)
    )
    record = SimpleNamespace(metrics=compute_metrics([good, bad]))
    page = report_sections(Outcome(record, {"good": good, "bad": bad}, {}, b""))
    assert page.index("<b>c&amp;d</b>") < page.index("<b>b</b>")
    assert page.count("data:image/jpeg") == len(good.pictures) + len(bad.pictures) == 9
    assert record.metrics["jf"] == 0.5


@pytest.mark.slow
def test_a_run_with_nothing_scored_says_so(here, cli):
    write_mp4(Path("<i>.mp4"), FRAMES[:2], 10)
    for number in range(2):
        save_mask(Path(f"two/{number}.png"), IDS[number])
    small = ("--backbone", "test_resnet", "--no-pretrained", "--size", 32, "--steps", 1)
    assert "No held-out video could be scored" in cli("train", "<i>.mp4", "--masks", "two", "--out", "run", *small).out
    page = Path("run/report.html").read_text()
    assert "this run has no score" in page
    assert "<i>" not in page
    assert record_of(Path("run"))["metrics"]["jf"] is None
    assert "There is no score for each video in run" in cli("compare", "run", "run").out


def test_an_overlay_tints_the_objects_and_nothing_else():
    drawn = overlay(FRAMES[4], IDS[4], OBJECT_COLOURS)
    assert (drawn[IDS[4] == 0] == FRAMES[4][IDS[4] == 0]).all()
    assert (drawn[2, 10] == OBJECT_COLOURS[1]).all()
    np.testing.assert_allclose(drawn[20, 15], np.mean([FRAMES[4, 20, 15], OBJECT_COLOURS[7]], 0), atol=1)
    swapped = comparison_overlay(FRAMES[4] * 0, np.where(IDS[4], 8 - IDS[4], 0).astype(np.uint8), IDS[4], 64)
    assert swapped[14:19, 15].tolist() == [
        [0, 0, 0],
        *[OBJECT_COLOURS[7].tolist()] * 2,
        *[(OBJECT_COLOURS[1] // 2).tolist()] * 2,
    ]


_PEAK = """
import resource, sys
from colour_segmenter import ByColour
import reelwright as rw
from reelwright.tasks.segment import model
model.published_segmenter = lambda name: ByColour()
rw.load("sam2.1-tiny").predict(sys.argv[1], mask={int(sys.argv[4]): sys.argv[2]}, out=sys.argv[3], coco=True)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="measures memory with the resource module")
def test_memory_does_not_grow_with_the_video(tmp_path):
    frames, ids = squares(20, (240, 320))
    peaks, mask = [], save_mask(tmp_path / "first.png", ids[0])
    for count, prompted in (100, 80), (3000, 500):  # the masks would take 230 MB, and those before the prompt 38
        write_mp4(video := tmp_path / f"{count}.mp4", (frames[number % 20] for number in range(count)), 30)
        command = [sys.executable, "-c", _PEAK, video, mask, tmp_path / str(count), str(prompted)]
        peaks.append(int(subprocess.check_output(command, cwd=TESTS / "support")))
    assert len(list((tmp_path / "3000").glob("*.png"))) == 3000
    assert peaks[1] < 1.03 * peaks[0]
