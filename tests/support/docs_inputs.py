"""Tiny data under the names that the docs use, and the objects that their Python takes as given."""

import json
import pickle
import shutil

import numpy as np
import torch
from drawn import gliding, picture, write_video
from gridded_data import radar
from masked_videos import SIZE, save, save_frames, save_masks, sequences, write
from record_files import example, framed, write_database
from small_models import Extrapolator, Tiny
from tool_exports import AGGREGATED, GESTURES, eaf
from vmz_networks import Caffe2

import reelwright as rw
from reelwright.data.sources.moving_shapes import draw_annotated_shapes, draw_moving_shapes
from reelwright.media.writing import write_mp4

SHAPE = (12, 32, 32, 3)
"""Of each video in the records and arrays."""
LARGE = (160, 256)
"""The docs' boxes and clicks lie within it."""

CLIPS = gliding(12, SHAPE[0], SHAPE[1:3], SHAPE[3])
LABELS = np.arange(len(CLIPS)) % 2


def write_inputs(home):
    for make in (_videos, _lists, _exports, _records, _arrays, _annotated):
        make(home)


def _videos(home):
    for seed, names in enumerate((["DATA", "videos", "my/videos"], ["MORE", "other/videos"])):
        draw_moving_shapes(home / names[0], videos_a_class=2, size=32, frames=32, seed=seed)
        for name in names[1:]:
            shutil.copytree(home / names[0], home / name)
    for name in ("folder", "more_clips"):
        shutil.copytree(home / "MORE" / "up", home / name)
    for name in ("a.mov", "clip.mp4", "day.mp4", "new_clip.mp4"):
        write_video(home / name, frames=41, size=(32, 32))


def _lists(home):
    def rows(folder, start):
        found = sorted((home / folder).glob("*/*.mp4"))
        return "path,label\n" + "".join(f"{start}{one.parent.name}/{one.name},{one.parent.name}\n" for one in found)

    write(home / "train.csv", rows("DATA", "DATA/"))
    write(home / "test.csv", rows("MORE", "MORE/"))
    write(home / "labels.csv", rows("videos", ""))
    shutil.copytree(home / "videos", home, dirs_exist_ok=True)  # that list is read both with and without a root
    found = sorted((home / "DATA").glob("*/*.mp4"))
    write_database(home / "clips.lmdb", [(one.read_bytes(), [place // 2]) for place, one in enumerate(found)])


def _exports(home):
    videos = sorted((home / "videos").glob("*/*.mp4"))
    rows = [f"{one.stem},C:/lab/{one.name},2,15,,{one.parent.name},STATE,0.5,1.2\n" for one in videos]
    write(home / "observations.csv", AGGREGATED + "\n" + "".join(rows))
    header = "path,start,end,label\n"
    for name, folder in {"ward.csv": "DATA", "ward-test.csv": "MORE"}.items():
        found = sorted((home / folder).glob("[du]*/*.mp4"))
        write(home / name, header + "".join(f"{one.relative_to(home)},0.5,1.5,{one.parent.name}\n" for one in found))
    for seed, name in enumerate(("talk1", "talk2")):
        write_mp4(home / f"{name}.mp4", gliding(1, 80, (32, 32), 3, seed)[0], 10)
        write(home / f"{name}.eaf", eaf(GESTURES).replace("a.mp4", f"{name}.mp4"))


def _records(home):
    def records(name, rows):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_bytes(framed(*map(example, rows)))

    pairs = list(zip(CLIPS, LABELS, strict=True))
    sizes = dict(zip(("Frames", "Height", "Width", "Channels"), SHAPE, strict=True))
    records("videos.tfrecord", [{"video": clip / 255, "label": label} for clip, label in pairs])
    records("own.tfrecord", [{"pixels": (home / "clip.mp4").read_bytes(), "kind": "wave"}])
    mpact = [
        {"Data": clip.tobytes(), "Label": label, "Name": f"{n}.avi"} | sizes for n, (clip, label) in enumerate(pairs)
    ]
    for split, rows in {"trainlist": mpact[:8], "vallist": mpact[8:10], "testlist": mpact[10:]}.items():
        records(f"tfrecords_HMDB51/Split1/{split}/a.tfrecords", rows)
    records("records/train.tfrecord", mpact[:4])


def _arrays(home):
    np.save(home / "x.npy", CLIPS)
    np.save(home / "y.npy", LABELS)
    radar(60).to_netcdf(home / "radar.nc")
    np.savez(home / "data.npz", video=CLIPS.transpose(0, 4, 1, 2, 3), label=LABELS)
    digits = gliding(2, 1, (28, 28))
    for part in ("train", "t10k"):
        head = b"\0\0\x08\x03" + b"".join(side.to_bytes(4) for side in (len(digits), 28, 28))
        write(home / "digits" / f"{part}-images-idx3-ubyte", "").write_bytes(head + digits.tobytes())


def _annotated(home):
    draw_annotated_shapes(home / "my" / "annotated", videos=5, size=48, frames=5)
    write_video(home / "video.mp4", frames=21, size=LARGE)
    save(home / "first.png", _square())
    sequences(home / "DAVIS", ["bear"], range(41))
    sequences(home / "DAVIS", ["camel"], ids=(1, 2))
    for number, frame in enumerate(gliding(1, 4, SIZE, 3)[0]):  # or it would be a cut of the training video
        save(home / f"DAVIS/JPEGImages/480p/camel/{number:05d}.jpg", frame)
    write(home / "DAVIS/ImageSets/2017/train.txt", "bear\n")
    write(home / "DAVIS/ImageSets/2017/val.txt", "camel\n")
    videos, numbers = {}, (10, 15, 20, 25)
    for name in ("ape", "cat"):
        save_frames(home / "YouTube-VOS/train/JPEGImages" / name, numbers)
        save_masks(home / "YouTube-VOS/train/Annotations" / name, numbers)
        videos[name] = {"objects": {"1": {"frames": [f"{number:05d}" for number in numbers]}}}
    write(home / "YouTube-VOS/train/meta.json", json.dumps({"videos": videos}))


def _square():
    ids = np.zeros(LARGE, np.uint8)
    ids[40:100, 60:120] = 1
    return ids


def write_vmz_weights(path):
    """An R(2+1)D with one block in each stage, whatever the file's name says."""
    (network := Caffe2("r2plus1d"))(torch.zeros(1, 2, 3, 16, 16), [1] * 4)
    path.write_bytes(pickle.dumps({"blobs": network.blobs}, protocol=2))


def given_names(page):
    """What the Python of this page uses and does not define."""
    names = {"rw": rw, "np": np}
    if page == "data.md":
        import pandas

        table = pandas.DataFrame({"path": ["up/up000.mp4", "down/down000.mp4"], "label": ["up", "down"]})
        people = [f"person{number // 2}" for number in range(len(CLIPS))]
        names |= {"videos": CLIPS, "labels": LABELS, "people": people, "dataframe": table}
        names["render"] = lambda number: CLIPS[number % len(CLIPS), :2, :8, :8]
    elif page == "training.md":
        from torch.nn.functional import cross_entropy

        names |= {"my_module": Tiny(), "my_loss": cross_entropy}
    elif page == "forecast.md":
        names |= {"my_module": Extrapolator([0.1] * 10), "frame": CLIPS[0, 0]}
    elif page == "segment.md":
        frames = np.stack([picture(number, LARGE) for number in range(21)])
        names |= {"frames": frames, "frame": frames[0], "ids": _square(), "first_mask": _square()}
        names["visible"] = _square()[::-1] > 0
    elif page == "events.md":
        names["frames"] = CLIPS[0]
    elif page == "streams.md":
        names |= {"model": rw.load("runs/a"), "frames": CLIPS[0, :3]}
    return names
