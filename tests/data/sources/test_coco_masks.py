"""COCO's JSON as CVAT, Roboflow, Label Studio and the video benchmarks write it."""

import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from colour_segmenter import ByColour, save_mask, squares
from drawn import numbers_of, picture, write_video
from masked_videos import save, shown_numbers, write
from pycocotools import mask as reference
from pycocotools.coco import COCO

import reelwright as rw

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")

SIZE = (64, 96)


def square(x, y=0, side=8):
    return [[x, y, x + side, y, x + side, y + side, x, y + side]]


def runs(x, y=0):
    encoded = reference.frPyObjects(square(x, y), *SIZE)[0]
    return {"size": list(SIZE), "counts": encoded["counts"].decode()}


def shape(image, segmentation, category=1, **more):
    return {"image_id": image, "category_id": category, "segmentation": segmentation, "iscrowd": 0, **more}


def coco(path, names, annotations, each=lambda number: {}, **more):
    images = [{"id": n, "file_name": name, "height": 64, "width": 96, **each(n)} for n, name in enumerate(names)]
    annotations = [{"id": id_, **one} for id_, one in enumerate(annotations, 1)]
    categories = [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]
    return write(path, json.dumps({"images": images, "annotations": annotations, "categories": categories, **more}))


def pictures(folder, names, first=0):
    for number, name in enumerate(names, first):
        save(folder / name, picture(number))
    return names


def frames(count, first=0):
    return [f"frame_{number:06}.PNG" for number in range(first, first + count)]


def moving(count, **more):
    return [shape(number, square(number), **more) for number in range(count)]


def shown(example):
    return shown_numbers(example.footage.masks())


def test_every_kind_of_segmentation_matches_pycocotools(tmp_path):
    parts = [[3.2, 4.7, 30.1, 2.2, 18.6, 25.5], [10, 10, 40.5, 12, 22, 30.3, 9, 21]]
    plain = {"size": list(SIZE), "counts": [64 * 70 + 5, 20, 44, 20, 64 * 25 - 25]}
    path = coco(tmp_path / "a.json", pictures(tmp_path, ["a.png"]), [shape(0, s) for s in (parts, plain, runs(50, 40))])
    truth = COCO(path)
    expected = sum(id_ * truth.annToMask(one) for id_, one in truth.anns.items())
    assert np.array_equal(rw.open_dataset(path)[0].masks[0], expected)


@pytest.mark.parametrize("given", [".", "annotations/instances_default.json"])
def test_cvats_export_is_a_video_whose_brush_masks_are_objects(tmp_path, given):
    def tracked(number):
        return shape(number, square(number), attributes={"occluded": False, "track_id": 0, "keyframe": True})

    brush = shape(1, runs(20, 20), 2, iscrowd=1, attributes={"occluded": False})
    names = pictures(tmp_path / "images" / "default", frames(6))
    coco(tmp_path / "annotations" / "instances_default.json", names, [tracked(1), tracked(3), brush])
    (example,) = pickle.loads(pickle.dumps(rw.open_dataset(tmp_path / given)))
    assert numbers_of(example.video.frames(range(6))) == list(range(6))
    assert example.mask_frames == (1, 2, 3)  # the track is outside in frame 2, and nothing is known of the others
    assert example.masks[:, [4, 24], [5, 24]].tolist() == [[1, 2], [0, 0], [1, 0]]


def test_a_crowd_is_void_beneath_the_objects_and_a_small_object_lies_on_a_large_one(tmp_path):
    shapes = [shape(0, square(2, 2, 2)), shape(0, square(0)), shape(0, runs(4), iscrowd=1)]
    (example,) = rw.open_dataset(coco(tmp_path / "a.json", pictures(tmp_path, ["a.png"]), shapes))
    assert example.footage.masks().read(0)[2, [2, 6, 10, 14]].tolist() == [1, 2, -1, 0]


@pytest.mark.parametrize(
    ("key", "tracks", "ids"),
    [("track_id", (255, 3), [255, 3]), ("instance_id", (1000, 999), [2, 1]), ("track_id", ("b", "a"), [2, 1])],
)
def test_track_ids_are_kept_where_they_can_be(tmp_path, key, tracks, ids):
    shapes = [shape(n, square(0, 20 * ((n + i) % 2)), **{key: tracks[i]}) for n in range(2) for i in range(2)]
    (example,) = rw.open_dataset(coco(tmp_path / "a.json", pictures(tmp_path, frames(2)), shapes))
    assert example.masks[:, [4, 24], 4].tolist() == [ids, ids[::-1]]


def test_without_ids_an_object_is_the_nearest_of_its_category(tmp_path):
    rows = [[(0, 1), (20, 1), (40, 2)], [(40, 2), (21, 1)], [(22, 1), (1, 1), (41, 2)]]
    shapes = [shape(n, square(0, y), category) for n, row in enumerate(rows) for y, category in row]
    (example,) = rw.open_dataset(coco(tmp_path / "a.json", pictures(tmp_path, frames(3)), shapes))
    assert example.masks[:, [4, 24, 44], 4].tolist() == [[1, 2, 3], [0, 2, 3], [1, 2, 3]]
    assert [problem.code for problem in example.footage.masks().warnings] == ["mask-ids"]


def test_a_listed_frame_is_empty_and_an_unlisted_one_is_not_annotated(tmp_path):
    names = pictures(tmp_path, frames(6))
    (example,) = rw.open_dataset(coco(tmp_path / "a.json", names[::2], [shape(0, square(0)), shape(2, square(4))]))
    assert (len(example.video), example.mask_frames) == (6, (0, 2, 4))
    assert example.masks.any((1, 2)).tolist() == [True, False, True]


def test_numbered_pictures_are_a_video_only_if_each_continues_the_last(tmp_path):
    names = [f"{number:04}.png" for number in range(10)]
    path = coco(tmp_path / "a.json", names, moving(10, instance_id=1))
    for order, count in [(range(10), 1), ([3, 9, 0, 5, 1, 8, 4, 7, 2, 6], 10)]:
        for name, place in zip(names, order, strict=True):
            save(tmp_path / name, np.where(abs(np.indices(SIZE)[1] - 20 - 5 * place) < 15, 255, 0).astype(np.uint8))
        assert len(rw.open_dataset(path)) == count


def test_a_video_with_a_cut_is_still_a_video(tmp_path):
    names = [f"{number:04}.png" for number in range(12)]
    for name, place in zip(names, [0, 1, 2, 3, 11, 10, 9, 8, 7, 6, 5, 4], strict=True):
        save(tmp_path / name, np.where(abs(np.indices(SIZE)[1] - 20 - 5 * place) < 15, 255, 0).astype(np.uint8))
    assert len(rw.open_dataset(coco(tmp_path / "a.json", names, moving(12)))) == 1


def test_roboflows_folders_are_splits_and_its_copies_of_a_frame_are_no_video(tmp_path):
    for split, numbers in [("train", [0, 0, 3]), ("valid", [10, 2])]:
        names = [f"pen_mp4-{number}_jpg.rf.{place}f3a.jpg" for place, number in enumerate(numbers)]
        coco(tmp_path / split / "_annotations.coco.json", pictures(tmp_path / split, names), moving(len(names)))
    data = rw.open_dataset(tmp_path)
    assert [(one.split, len(one.video)) for one in data] == [("train", 1)] * 3 + [("val", 2)]
    assert shown(data[3]) == {0: 1, 1: 0}
    assert rw.open_dataset(tmp_path / "valid")[0].split is None


def test_label_studios_paths_are_from_another_machine(tmp_path):
    names = pictures(tmp_path / "images", ["cb0618f6-cat.png", "dog.png"])
    written = [f"..\\..\\label-studio\\media\\upload\\4\\{name}" for name in (names[0], "0a1b2c3d-dog.png")]
    coco(tmp_path / "result.json", written, moving(2))
    data = rw.open_dataset(tmp_path)
    assert [(numbers_of(one.video.frames([0])), shown(one)) for one in data] == [([0], {0: 0}), ([1], {0: 1})]


def test_frames_belong_to_the_video_that_is_named_or_that_lies_beside(tmp_path):
    write_video(tmp_path / "pen.mp4", 8)
    assert shown(rw.open_dataset(coco(tmp_path / "a.json", frames(2, 3), moving(2)))[0]) == {3: 0, 4: 1}
    counted_from_1 = coco(tmp_path / "a.json", ["frame1.jpg", "frame8.jpg"], moving(2))
    assert shown(rw.open_dataset(counted_from_1)[0]) == {0: 0, 7: 1}
    assert shown(rw.open_dataset(coco(tmp_path / "a.json", ["0.jpg", "2.jpg"], moving(2)))[0]) == {0: 0, 2: 1}
    write_video(tmp_path / "yard.mp4", 8)
    videos = [{"id": 1, "file_name": "C:\\films\\yard.mp4"}]
    path = coco(tmp_path / "a.json", "ab", moving(2), lambda n: {"video_id": 1, "frame_id": 5 - n}, videos=videos)
    (example,) = rw.open_dataset(path)
    assert (example.id, shown(example)) == ("yard", {4: 1, 5: 0})


@pytest.mark.parametrize(
    "keys",
    [
        lambda n: {"file_name": "yard.mp4", "frame_id": n + 2},
        lambda n: {"video": "yard.mp4", "frame": n + 2},
        lambda n: {"video_id": "yard", "frame_idx": n + 2},
    ],
)
def test_an_image_may_name_its_own_video(tmp_path, keys):
    for name in ("pen.mp4", "yard.mp4"):
        write_video(tmp_path / name, 4)
    (example,) = rw.open_dataset(coco(tmp_path / "a.json", ["", ""], moving(2), keys))
    assert (example.id, shown(example)) == ("yard", {2: 0, 3: 1})


def test_frames_with_no_number_are_their_files_and_never_their_masks(tmp_path):
    write_video(tmp_path / "pen.mp4", 8)
    videos = [{"id": 1, "file_name": "pen.mp4"}]
    with pytest.raises(rw.ReelwrightError, match="Give each a frame_id"):
        rw.open_dataset(coco(tmp_path / "a.json", "ab", moving(2), videos=videos))
    names = ["1.png", "2.png"]
    path = coco(tmp_path / "a.json", names, moving(2), videos=videos)
    for name in names:
        save_mask(tmp_path / "truth" / name, np.ones(SIZE, np.uint8))
    assert len(rw.open_dataset(path)[0].video) == 8
    pictures(tmp_path, names, 4)
    (example,) = rw.open_dataset(path)
    assert numbers_of(example.video.frames(example.mask_frames)) == [4, 5]
    write_video(tmp_path / "yard.mp4", 8)
    videos.append({"id": 2, "file_name": "yard.mp4"})
    coco(path, names * 2, moving(4), lambda n: {"video_id": 1 + n // 2}, videos=videos)
    assert [len(one.video) for one in rw.open_dataset(path)] == [8, 8]  # the files may be the frames of either


def test_opencvs_contours_are_polygons_and_shares_of_the_frame_are_not(tmp_path):
    contours = [[[[20, 0]], [[28, 0]], [[28, 8]], [[20, 8]]]]
    shapes = [shape(0, contours), shape(0, square(0.1, 0.1, 0.8))]
    (example,) = rw.open_dataset(coco(tmp_path / "a.json", pictures(tmp_path, ["a.png"]), shapes))
    assert (np.count_nonzero(example.masks), shown(example)) == (64, {0: 20})
    assert [problem.code for problem in example.footage.masks().warnings] == ["empty-shapes"]


def test_youtube_vis_may_name_a_video_file_and_no_frames(tmp_path):
    write_video(tmp_path / "pen.mp4", 3)
    tracks = [{"video_id": 1, "segmentations": [square(2), square(3), square(5)]}]
    path = write(tmp_path / "a.json", json.dumps({"videos": [{"id": 1, "name": "pen.mp4"}], "annotations": tracks}))
    assert shown(rw.open_dataset(path)[0]) == {0: 2, 1: 3, 2: 5}


def test_what_predict_writes_is_read_with_its_input_and_not_its_overlay(tmp_path, monkeypatch):
    monkeypatch.setattr("reelwright.tasks.segment.model.published_segmenter", lambda name: ByColour())
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "films" / "pen.mp4", 2)
    for given in ("films", *pictures(tmp_path, ["photo.png"])):
        rw.load("sam2.1-tiny").predict(given, click=(5, 5), out=f"of_{given[:5]}", coco=True)
    assert [one.footage.name for name in ("of_films", "of_photo") for one in rw.open_dataset(name)] == [
        str(Path("films/pen.mp4")),
        "photo.png",
    ]


def test_frames_of_another_size_are_another_video(tmp_path):
    path = coco(tmp_path / "a.json", pictures(tmp_path, frames(5)), moving(5), lambda n: {"width": 96 + (n > 2)})
    assert [len(one.video) for one in rw.open_dataset(path)] == [3, 2]


def test_what_predict_writes_reads_back_from_another_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("reelwright.tasks.segment.model.published_segmenter", lambda name: ByColour())
    monkeypatch.chdir(tmp_path)
    pixels, ids = squares(3)
    for number, frame in enumerate(pixels):
        save(tmp_path / "film" / f"{number}.png", frame)
    rw.load("sam2.1-tiny").predict("film", mask=ids[0], out="out/first", coco=True, overlay=False)
    monkeypatch.chdir(tmp_path / "out")
    (example,) = rw.open_dataset("first")
    assert np.array_equal(example.masks, ids)
    assert np.array_equal(example.video.frames(range(3)), pixels)
    shutil.rmtree(tmp_path / "film")
    with pytest.raises(rw.ReelwrightError, match="neither it nor its frames"):  # and its masks are not taken for them
        rw.open_dataset("first")


def test_youtube_vis_has_a_segmentation_for_each_frame(tmp_path):
    videos = [
        {"id": id_, "height": 64, "width": 96, "file_names": [f"{name}/{5 * n:05}.jpg" for n in range(3)]}
        for id_, name in enumerate("ab")
    ]
    for video in videos:
        pictures(tmp_path / "JPEGImages", video["file_names"], 10 * video["id"])
    tracks = [{"id": 300 + n, "video_id": n, "segmentations": [None, runs(n), square(7)]} for n in range(2)]
    write(tmp_path / "instances.json", json.dumps({"videos": videos, "annotations": tracks}))
    first, second = rw.open_dataset(tmp_path)
    assert (first.id, second.id, numbers_of(second.video.frames([0, 2]))) == ("a", "b", [10, 12])
    assert second.masks[:, 4, [0, 1, 14]].tolist() == [[0, 0, 0], [0, 1, 0], [0, 0, 1]]


def test_a_missing_frame_is_not_replaced_by_that_of_another_video(tmp_path):
    names = pictures(tmp_path, [f"{video}/{name}" for video in "ab" for name in frames(3)])
    path = coco(tmp_path / "a.json", names, moving(6))
    (tmp_path / names[1]).unlink()
    with pytest.raises(rw.ReelwrightError, match=r"lacks 1 of its annotated frames, such as a/frame_000001"):
        rw.open_dataset(path)
    assert [shown(one) for one in rw.open_dataset(path, skip_bad=True)] == [{0: 0, 1: 2}, {0: 3, 1: 4, 2: 5}]


@pytest.mark.parametrize(
    ("shapes", "more", "cause"),
    [
        (moving(2), {"width": 48}, "drawn on frames of 48x64, and these are 96x64"),
        ([shape(0, [[1, 2, 3, 4, 5, 6, 7]])], {}, "annotation 1 in "),
        ([shape(0, square(n % 90, n // 90, 1), track_id=n) for n in range(255)], {}, "255 objects, past the limit"),
    ],
)
def test_a_fault_of_one_video_names_the_export_and_the_cause(tmp_path, shapes, more, cause):
    path = coco(tmp_path / "a.json", pictures(tmp_path, frames(2)), shapes, lambda _: more)
    with pytest.raises(rw.ReelwrightError, match=cause) as raised:
        rw.open_dataset(path)[0].footage.masks()
    assert str(path) in str(raised.value)


def test_a_fault_of_the_file_names_its_cause(tmp_path):
    path = tmp_path / "a.json"
    whole = coco(path, ["a.jpg", "b.jpg"], moving(2)).read_text()
    for text, cause in [
        (whole, "none of its 2 images or videos is found"),
        (whole[:-30], "line 1: is not JSON"),
        (whole.replace('"image_id": 1', '"image_id": 9'), "annotation 2 is for the image 9"),
        (whole.replace('{"id": 1, "file', '{"id": 0, "file'), "two images have the id 0"),
        (coco(path, ["a.jpg"], [shape(0, [])]).read_text(), "boxes are not masks"),
    ]:
        with pytest.raises(rw.ReelwrightError, match=cause):
            rw.open_dataset(write(path, text))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("train/_annotations.coco.json", whole)
    with pytest.raises(rw.ReelwrightError, match="Unpack it"):
        rw.open_dataset(tmp_path / "a.zip")


def test_a_pack_has_the_masks_and_follows_a_changed_export(tmp_path):
    names = pictures(tmp_path / "data", frames(3))
    for left in (0, 30):
        path = coco(tmp_path / "data" / "a.json", names, [shape(n, square(left + n)) for n in range(3)])
        assert shown(rw.pack(path, tmp_path / "pack")[0]) == {n: left + n for n in range(3)}
