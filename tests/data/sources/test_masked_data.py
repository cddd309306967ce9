"""Layouts of annotated videos, their masks in a pack, and what check says of them."""

import json
import pickle
import shutil

import numpy as np
import pytest
from drawn import numbers_of, picture, write_video
from hypothesis import given, settings
from hypothesis import strategies as st
from masked_videos import OWN_COLOURS, SIZE, save, save_frames, save_masks, sequences, shown_numbers, squares, write
from PIL import Image
from record_files import encoded, example, framed

import reelwright as rw
from reelwright.api.resolving import configure, task_for
from reelwright.config.data import DataConfig, PackSettings
from reelwright.data.opening import open_data, open_validation
from reelwright.data.packs.cache import cached_pack
from reelwright.data.sources.annotated.image_sets import read_image_set
from reelwright.data.sources.annotated.meta import read_meta
from reelwright.io.errors import UsageError, VideoError

EACH = {number: number for number in range(4)}


def places(data):
    return [(one.id, one.split) for one in data]


def video_with_masks(folder, name="a", numbers=range(4), frames=4, **options):
    save_masks(folder / name, numbers, **options)
    return write_video(folder / f"{name}.mp4", frames, size=SIZE)


@pytest.fixture(scope="module")
def davis(tmp_path_factory):
    root = sequences(tmp_path_factory.mktemp("masked") / "DAVIS", ["bear", "car", "dog", "elk"], ids=(255,))
    sequences(root, ["bear"], range(2), frames="JPEGImages/1080p", masks="Annotations/1080p")
    for name, text in {"train": "bear\n", "val": "car\r\n\r\n", "test-dev": "dog", "trainval": "bear\ncar\n"}.items():
        write(root / f"ImageSets/2017/{name}.txt", text)
    for name, video in {"train": "elk", "val": "bear"}.items():
        lines = [f"/JPEGImages/480p/{video}/{n:05d}.jpg /Annotations/480p/{video}/{n:05d}.png \n" for n in range(5)]
        write(root / f"ImageSets/480p/{name}.txt", "".join(lines))
    return root


def test_davis_follows_its_lists_and_says_what_it_chose(davis, capsys):
    data = rw.open_dataset(davis)
    assert places(data) == [("bear", "train"), ("car", "val"), ("dog", "test")]
    assert [(p.code, "elk" in p.message) for p in data.warnings] == [("unlisted", True)]
    said = capsys.readouterr().err
    assert all(words in said for words in ("lists of 2017", "using 480p", "read as an object"))
    masks = data[0].footage.masks()
    assert (shown_numbers(masks), masks.first_seen) == (EACH, {255: 0})
    assert places(rw.open_dataset(davis.parent)) == places(data)


def test_davis_by_year_by_resolution_and_by_list(davis):
    older = rw.open_dataset(davis, davis_year=2016)
    assert places(older) == [("elk", "train"), ("bear", "val")]
    assert [(p.code, "00004" in p.message) for p in older[0].footage.masks().warnings] == [("missing-frames", True)]
    large = rw.open_dataset(davis, davis_resolution="1080p", skip_bad=True)
    assert (large[0].mask_frames, [p.code for p in large.skipped]) == ((0, 1), ["missing", "missing"])
    assert [one.id for one in rw.open_dataset(davis / "ImageSets/2017/trainval.txt")] == ["bear", "car"]
    assert rw.open_dataset(davis / "ImageSets/480p/val.txt")[0].mask_frames == (0, 1, 2, 3)
    with pytest.raises(rw.ReelwrightError, match="names no videos"):
        rw.open_dataset(write(davis / "ImageSets/own/none.txt", "\n"))
    for options, there in (({"davis_year": 2019}, "2016"), ({"davis_resolution": "720p"}, "1080p")):
        with pytest.raises(rw.ReelwrightError, match=there):
            rw.open_dataset(davis, **options)


@pytest.mark.slow
def test_the_lists_of_2016_merge_the_objects_of_2017(tmp_path):
    def objects(data=tmp_path, **options):
        return np.unique(rw.pack(data, tmp_path / "pack", overwrite=True, **options)[0].masks).tolist()

    sequences(tmp_path, ["a"], ids=(2, 3, 255))
    older = write(tmp_path / "ImageSets/2016/val.txt", "a")
    assert (objects(), objects(davis_year=2016)) == ([0, 2, 3, 255], [0, 2, 255])
    write(tmp_path / "ImageSets/2017/val.txt", "a")
    assert (objects(), objects(older)) == ([0, 2, 3, 255], [0, 2, 255])


def test_one_sequence_is_one_video_with_or_without_its_masks(davis):
    (scored,) = rw.open_dataset(davis / "JPEGImages/480p/car")
    (given,) = open_data(davis / "JPEGImages/480p/car", DataConfig(), labelled=False)
    assert scored.footage.frame_names() == given.footage.frame_names() == ("00000", "00001", "00002", "00003")
    assert (scored.mask_frames, given.masks) == ((0, 1, 2, 3), None)


def test_masks_imply_the_task_and_other_tasks_ignore_them(davis, tmp_path):
    def task(data, **options):
        stated, config = configure("check", options, data)
        source = open_data(data, config)
        return task_for(source, stated, options).name, len(source), source.has_masks()

    assert task(davis) == ("segment", 3, True)
    assert task(davis, task="forecast") == task(davis, horizon=2) == ("forecast", 3, False)
    write_video(tmp_path / "videos/wave/a.mp4", 2)
    write(tmp_path / "annotations/notes.txt", "a")
    assert task(tmp_path) == ("classify", 1, False)
    with pytest.raises(rw.ReelwrightError, match=r"no masks.*DAVIS.*--masks"):
        task(tmp_path, task="segment")


def test_255_has_one_reading_for_the_data_set(tmp_path, capsys):
    sequences(sequences(tmp_path, ["a"], ids=(1, 255)), ["b"], ids=(1, 2))
    save(tmp_path / "Annotations/480p/b/00001.png", squares(1, (255,)))
    data = rw.open_dataset(tmp_path)
    assert "read as void" in capsys.readouterr().err
    assert (data[1].footage.masks().read(1).min(), data[1].masks[1].max()) == (-1, 255)
    assert rw.open_dataset(tmp_path, mask_255="object")[1].footage.masks().first_seen == {1: 0, 2: 0, 255: 1}
    shutil.rmtree(tmp_path / "Annotations/480p/a")  # no sampled mask holds 255 now
    assert [p.code for p in rw.open_dataset(tmp_path)[1].footage.masks().warnings] == ["mask-255"]


def test_youtube_vos(tmp_path):
    names = [f"{number:05d}" for number in (10, 15, 20)]
    for split in ("train", "valid"):
        save_frames(tmp_path / split / "JPEGImages" / f"{split}1", (10, 15, 20))
        save_masks(tmp_path / split / "Annotations" / f"{split}1", [10], palette=OWN_COLOURS)
        objects = {"1": {"category": "ape", "frames": names}, "2": {"frames": names[2:]}}
        write(tmp_path / split / "meta.json", json.dumps({"videos": {f"{split}1": {"objects": objects}}}))
    save_masks(tmp_path / "train/Annotations/train1", [15, 20], (1,), palette=OWN_COLOURS)
    save_masks(tmp_path / "train/Annotations/train1", [20], (1, 2), palette=OWN_COLOURS)
    data = rw.open_dataset(tmp_path)
    assert places(data) == [("train1", "train"), ("valid1", "val")]
    full, first_only = (one.footage.masks() for one in data)
    assert (shown_numbers(full), full.first_seen, full.warnings) == ({0: 10, 1: 15, 2: 20}, {1: 0, 2: 2}, ())
    assert (first_only.frames, [p.code for p in first_only.warnings]) == ((0,), ["missing-masks"])
    assert rw.open_dataset(tmp_path / "valid")[0].footage.frame_names() == tuple(names)
    write(tmp_path / "valid/meta.json", '{"videos": {"lost": {}}}')
    with pytest.raises(rw.ReelwrightError, match=r"lost.*meta\.json names this video"):
        rw.open_dataset(tmp_path)


def test_a_meta_file_that_cannot_be_read_is_refused_by_name(tmp_path):
    with pytest.raises(rw.ReelwrightError, match=r"meta\.json: cannot be read"):
        read_meta(tmp_path / "meta.json")


def test_feelvos_records_by_split_and_with_frames_that_are_not_annotated(tmp_path):
    def records(name, masks):
        lists = {"image/encoded": [encoded(picture(n, SIZE)) for n in range(3)], "segmentation/class/encoded": masks}
        (tmp_path / f"{name}-00000-of-00001.tfrecord").write_bytes(framed(example({"video_id": name}, lists)))

    records("train", [encoded(squares(0, (255,)), "PNG"), b"", encoded(squares(2, (255,)), "PNG")])
    records("val", [encoded(squares(0), "PNG")] * 2)
    data = rw.open_dataset(tmp_path)
    assert places(data) == [("train", "train"), ("val", "val")]
    assert (shown_numbers(masks := data[0].footage.masks()), masks.first_seen) == ({0: 0, 2: 2}, {255: 0})
    with pytest.raises(VideoError, match="2 masks for 3 frames"):
        data[1].footage.masks()
    assert not rw.open_dataset(tmp_path, task="forecast").has_masks()


def test_a_folder_beside_a_video_is_its_masks_unless_it_holds_frames(tmp_path):
    video = video_with_masks(tmp_path / "one", numbers=[0, 2, 3, 5, 6], frames=7)
    for path in (video, video.parent):
        (one,) = rw.open_dataset(path)
        assert (one.footage.frame_names(), one.mask_frames) == (None, (0, 2, 3, 5, 6))
        assert np.array_equal(one.masks, [squares(number) for number in (0, 2, 3, 5, 6)])
    assert [one.masks for one in rw.open_dataset(video.parent, task="forecast")] == [None]
    save_frames(tmp_path / "two/a", range(4), "{}.png")
    assert not rw.open_dataset(write_video(tmp_path / "two/a.mp4", 4, size=SIZE)).has_masks()


@pytest.mark.parametrize(
    ("frames", "masks", "expected"),
    [
        ("frames/{}", "masks/{}", [("a", None), ("b", None)]),
        ("Images/val/{}", "annotations/val/{}", [("val/a", "val"), ("val/b", "val")]),
        ("{}/images", "{}/masks", [("a", None), ("b", None)]),
        ("frames", "masks", [("root", None)]),
    ],
)
def test_folders_of_frames_beside_folders_of_masks(tmp_path, frames, masks, expected):
    for name in "ab":
        save_frames(tmp_path / "root" / frames.format(name), range(4))
        save_masks(tmp_path / "root" / masks.format(name), range(4))
    data = rw.open_dataset(tmp_path / "root")
    assert places(data) == expected
    assert (shown_numbers(data[-1].footage.masks()), numbers_of(data[-1].video)) == (EACH, [0, 1, 2, 3])


def test_single_images_are_examples_of_one_frame(tmp_path):
    save_frames(tmp_path / "images", [3, 5, 7], "x{}.jpg")
    save_masks(tmp_path / "masks", [3, 9], name="x{}.png")
    save_masks(tmp_path / "masks", [5], name="x{}_mask.png")
    data = rw.open_dataset(tmp_path, skip_bad=True)
    assert [(one.id, numbers_of(one.video)) for one in data] == [("x3", [3]), ("x5", [5]), ("x7", [7])]
    assert [shown_numbers(one.footage.masks()) for one in data[:2]] == [{0: 3}, {0: 5}]
    assert (data[2:].has_masks(), [p.path[-6:] for p in data.skipped]) == (False, ["x9.png"])


def test_masks_may_be_given_for_one_video_or_for_many(tmp_path):
    videos = [write_video(tmp_path / f"data/{name}.mp4", 4, size=SIZE) for name in "ab"]
    given = save_masks(tmp_path / "data/drawn/here/a", range(4)).parent
    assert [one.mask_frames for one in rw.open_dataset(tmp_path / "data", masks=given)] == [(0, 1, 2, 3), ()]
    one = rw.open_dataset(videos[1], masks=given / "a")
    assert shown_numbers(one[0].footage.masks()) == EACH
    assert not open_validation(videos[0], one.opened_with, one).has_masks()
    with pytest.raises(UsageError, match="one video's masks"):
        rw.open_dataset(videos, masks=given / "a")
    with pytest.raises(rw.ReelwrightError, match="has no masks for"):
        rw.open_dataset(videos[1], masks=given)


def test_a_clip_and_a_region_have_their_own_masks_in_a_pack_too(tmp_path):
    save_frames(tmp_path / "a", range(8))
    save_masks(tmp_path / "drawn/a", [0, 3], (4, 255), palette=OWN_COLOURS)
    save_masks(tmp_path / "drawn/a", [5, 7], (4, 255, 9, 11), palette=OWN_COLOURS)
    listed = write(tmp_path / "clips.csv", "path,start_frame,end_frame,label\na,2,7,x\na,1,3,x\n")
    data = rw.open_dataset(listed, masks=tmp_path / "drawn", region="2,0,40,24")
    pack = rw.pack(data, tmp_path / "pack")
    expected = squares(5, (4, 255, 9)).astype(int)[:24, 2:42]
    for clip, bare in (data, pack):
        masks = pickle.loads(pickle.dumps(clip.footage.masks()))
        assert (masks.frames, masks.first_seen, masks.size) == ((1, 3), {4: 1, 9: 3}, (24, 40))
        assert np.array_equal(masks.read(3), np.where(expected == 255, -1, expected))
        assert (masks.palette, bare.masks) == (OWN_COLOURS, None)
        assert clip.footage.frame_names() == ("00002", "00003", "00004", "00005", "00006")
    with pytest.raises(UsageError, match="act in packing"):
        rw.open_dataset(pack.path, mask_255="object")
    with open(pack.path / pack.column("shard")[0], "r+b") as shard:
        shard.seek(pack.column("arrays_offset")[0] + 20)
        shard.write(b"harm")
    with pytest.raises(VideoError, match="checksum at mask 1"):
        pack[0].footage.masks().read(1)


@pytest.mark.slow
def test_a_pack_scales_frames_and_not_masks_and_follows_their_changes(tmp_path):
    mask = np.kron(squares(3, (1, 255)), np.ones((16, 12), np.uint8))
    save(tmp_path / "data/images/a.jpg", picture(1, mask.shape))
    save(tmp_path / "data/masks/a.png", mask)
    before = [rw.open_dataset(tmp_path / "data", mask_255=reading) for reading in ("void", "object")]
    pack = rw.pack(before[0].filter(bool), tmp_path / "pack")
    assert (pack[0].video.size, pack[0].masks.shape) == ((480, 540), (1, 512, 576))
    assert np.array_equal(pack[0].masks[0], mask)
    keys = {data[0].footage.fingerprint() for data in before}
    save(tmp_path / "data/masks/a.png", mask[::-1])
    changed = rw.pack(tmp_path / "data", tmp_path / "pack", mask_255="void")
    assert len({*keys, before[0][0].footage.fingerprint()}) == 3
    assert np.array_equal(changed[0].masks[0], mask[::-1])
    assert changed.mask_digest(0) != pack.mask_digest(0)
    assert PackSettings.for_masks("721,1280").short_side == 722


def test_check_names_each_fault_and_leaves_its_pack_for_training(tmp_path, capsys):
    names = "good every-other gap smooth small stray broken bare empty first lost".split()
    frames, masks = tmp_path / "JPEGImages/480p", tmp_path / "Annotations/480p"
    sequences(tmp_path, names, range(6), (255,))
    for name, numbers in {"every-other": [1, 3, 5], "gap": [2], "first": [1, 2, 3, 4]}.items():
        for number in numbers:
            (masks / name / f"{number:05d}.png").unlink()
    for number in range(6):
        name, mask = f"{number:05d}.png", squares(number, (255,))
        Image.fromarray(mask).resize((40, 27)).resize((48, 32)).save(masks / "smooth" / name)
        save(masks / "small" / name, mask[::2, ::2])
        save(masks / "empty" / name, mask * 0)
    (frames / "stray/00005.jpg").unlink()
    write(masks / "broken/00001.png", "no picture")
    shutil.rmtree(masks / "bare")
    shutil.rmtree(frames / "lost")
    report = rw.check(tmp_path)
    found = {(p.path.replace("\\", "/").rpartition("/")[2], p.code, p.severity) for p in report.problems}
    assert {finding for finding in found if finding[1] != "duplicate"} == {
        ("small", "mask-size", "error"),
        ("stray", "missing-frames", "error"),
        ("lost", "missing-frames", "error"),
        ("broken", "damaged", "error"),
        ("smooth", "smoothed-masks", "warning"),
        ("gap", "missing-masks", "warning"),
        ("bare", "no-masks", "warning"),
        ("empty", "no-object", "warning"),
        ("first", "too-few-masks", "warning"),
    }
    assert (report.task, report.summary["masks"]["objects"]) == ("segment", 5)
    assert "for 28 of 36 frames; 255 is read as object" in report.text()
    capsys.readouterr()
    cached_pack(
        rw.open_dataset(tmp_path, skip_bad=True).filter(lambda one: one.id == "good"), PackSettings.for_masks(), True
    )
    assert "Reusing the pack" in capsys.readouterr().err


NAMES = st.lists(st.text("aé0 ._-", max_size=6).map("v{}1".format), min_size=1, max_size=4, unique=True)
ANY_JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["objects", "frames", "1", "²"]), inner)
    ),
    max_leaves=5,
)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("lists") / "list"


@settings(max_examples=30)
@given(NAMES, st.sampled_from(["\n", "\r\n", " \n\n"]), st.sampled_from(["/", "\\"]), st.sampled_from(["", "480p/"]))
def test_both_styles_of_list_give_the_videos_in_order(scratch, names, end, slash, level):
    assert list(read_image_set(write(scratch, end.join(names)), None).items()) == [(name, ()) for name in names]
    lines = [f"/JPEGImages/{level}{name}/{n}.jpg /Annotations/{level}{name}/{n}.png" for name in names for n in (5, 9)]
    found = read_image_set(write(scratch, end.join(lines).replace("/", slash)), None)
    assert list(found.items()) == [(name, ("5", "9")) for name in names]


@given(st.text("ab./\\ \n\0#", max_size=12), ANY_JSON)
def test_any_list_is_read_or_refused_by_name(scratch, text, described):
    for read, content in (
        (lambda path: read_image_set(path, None), text),
        (read_meta, json.dumps({"videos": {"a": described}})),
    ):
        try:
            found = read(write(scratch, content))
        except rw.ReelwrightError as error:
            found = {}
            assert str(error).startswith(str(scratch))  # noqa: PT017 (either outcome is right)
        assert all(name.strip(".") and "/" not in name for name in found)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "videos", "objects"), [("davis", 7, 7), ("objects", 1, 3)])
def test_real_masks_come_through_a_pack_exactly(real_data, name, videos, objects):
    report = rw.check(real_data / name)
    assert (report.task, report.videos, report.summary["masks"]["objects"], report.problems) == (
        *("segment", videos, objects, []),
    )
    for one in cached_pack(rw.open_dataset(real_data / name), PackSettings.for_masks(), False):
        files = sorted((real_data / name).glob(f"**/{one.id.removesuffix('.mp4')}/*.png"))
        assert np.array_equal(one.masks, [np.asarray(Image.open(path)) for path in files])
        assert one.video.size == one.masks.shape[1:]
