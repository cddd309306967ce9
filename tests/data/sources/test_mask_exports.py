"""Masks as CVAT, Pascal VOC and MOTS lay them out."""

import shutil

import numpy as np
import pytest
from drawn import picture, write_video
from PIL import Image

import reelwright as rw

FRAMES = [f"frame_{number:06}" for number in range(4)]
FIRST, SECOND = (128, 0, 0), (0, 128, 0)
CAT, DOG = (51, 221, 255), (250, 50, 83)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def two_squares(upper, lower, dtype=np.uint8):
    mask = np.zeros((64, 96, *np.shape(upper)), dtype)
    mask[5:20, 10:30] = upper
    mask[30:50, 10:30] = lower
    return mask


def export(folder, names=FRAMES, objects=((FIRST, SECOND),) * 4, classes=((CAT, CAT),) * 4):
    for number, name in enumerate(names):
        save(folder / "JPEGImages" / f"{name}.PNG", picture(number))
        save(folder / "SegmentationObject" / f"{name}.png", two_squares(*objects[number]))
        save(folder / "SegmentationClass" / f"{name}.png", two_squares(*classes[number]))
    (folder / "ImageSets" / "Segmentation").mkdir(parents=True)
    (folder / "ImageSets" / "Segmentation" / "default.txt").write_text("\n".join(names))
    return folder


def ids_of(example):
    """Of the upper and the lower square, in each mask."""
    return example.masks[:, [10, 40], 20].tolist()


def test_two_objects_of_one_class_stay_two(tmp_path):
    (example,) = rw.open_dataset(export(tmp_path))
    assert (len(example.video), ids_of(example)) == (4, [[1, 2]] * 4)


def test_class_masks_serve_alone(tmp_path):
    shutil.rmtree(export(tmp_path) / "SegmentationObject")
    assert ids_of(rw.open_dataset(tmp_path)[0]) == [[1, 1]] * 4


def test_an_object_keeps_its_id_when_another_leaves(tmp_path):
    gone = (0, 0, 0)
    objects = [(FIRST, SECOND)] * 2 + [(gone, FIRST)] * 2
    classes = [(CAT, DOG)] * 2 + [(gone, DOG)] * 2
    assert ids_of(rw.open_dataset(export(tmp_path, FRAMES, objects, classes))[0]) == [[1, 2]] * 2 + [[0, 2]] * 2


def test_unrelated_pictures_are_examples_of_their_own_in_their_splits(tmp_path):
    names = ["2007_000032", "2007_000039", "2007_000063"]
    lists = export(tmp_path, names) / "ImageSets" / "Segmentation"
    for name, listed in {"train": names[:2], "val": names[2:], "trainval": names}.items():
        (lists / f"{name}.txt").write_text("\n".join(listed))
    found = [(example.id, example.split, ids_of(example)) for example in rw.open_dataset(tmp_path)]
    assert found == [(name, split, [[1, 2]]) for name, split in zip(names, ["train", "train", "val"], strict=True)]


def test_an_export_without_its_frames_is_given_as_masks(tmp_path):
    shutil.rmtree(export(tmp_path / "export") / "JPEGImages")
    with pytest.raises(rw.ReelwrightError, match=r"holds masks and no frames.*--masks"):
        rw.open_dataset(tmp_path / "export")
    video = write_video(tmp_path / "a.mp4", 4)
    assert ids_of(rw.open_dataset(video, masks=tmp_path / "export")[0]) == [[1, 2]] * 4
    shutil.move(video, tmp_path / "export")
    assert [ids_of(example) for example in rw.open_dataset(tmp_path / "export")] == [[[1, 2]] * 4]


def mots(folder, **videos):
    for name, values in videos.items():
        for number in range(3):
            save(folder / "images" / name / f"{number:06}.png", picture(number))
            save(folder / "instances" / name / f"{number:06}.png", two_squares(*values, np.uint16))
    return folder


def test_the_ignore_region_is_void_with_or_without_objects(tmp_path):
    folder = mots(tmp_path / "data", a=(10_000, 2003), b=(10_000, 0), c=(1001, 2003))
    for data in (rw.open_dataset(folder), rw.pack(folder, tmp_path / "pack")):
        found = [example.footage.masks() for example in data]
        assert [masks.read(0)[[10, 40], 20].tolist() for masks in found] == [[-1, 1], [-1, 0], [1, 2]]
        assert [list(masks.first_seen) for masks in found] == [[1], [], [1, 2]]


def test_10000_in_a_series_of_ids_is_an_object(tmp_path):
    (example,) = rw.open_dataset(mots(tmp_path, a=(10_000, 20_000)))
    assert ids_of(example) == [[1, 2]] * 3
