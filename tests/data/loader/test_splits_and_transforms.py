"""What `ClipDataset` gives a loop of one's own: splits and transforms."""

import csv
import pickle
import shutil

import pytest
import torch
from small_models import QUICK, Tiny
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import reelwright as rw
from reelwright.data.loader import batches

AUGMENT = v2.Compose([v2.RandomCrop(20), v2.Resize((30, 40)), v2.ToDtype(torch.float32, scale=True)])


def ids(data, split, **options):
    return rw.ClipDataset(data, 2, size=24, split=split, **options).pack.column("id")


def write_list(path, header, rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return path


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["copies", "groups", "several labels"])
def test_the_automatic_split_is_that_of_train(shapes, tmp_path, kind):
    videos = sorted(shapes.glob("*/*.mp4"))
    rows = [[video, video.parent.name] for video in videos]
    if kind == "copies":
        rows += [[shutil.copy(video, tmp_path), video.parent.name] for video in videos[::3]] + rows[:2]
    elif kind == "groups":
        rows = [[*row, f"person{number % 7}"] for number, row in enumerate(rows)]
    else:
        rows = [[video, label + ";rare" * (number % 6 == 0)] for number, (video, label) in enumerate(rows)]
    data = write_list(tmp_path / "list.csv", "path,label,group" if kind == "groups" else "path,label", rows)
    model = Tiny(5 if kind == "several labels" else 4)
    run = rw.train(data, tmp_path / "run", model=model, steps=1, seed=3, **QUICK).run
    scored = [row["path"] for row in csv.DictReader((run / "predictions.csv").read_text().splitlines())]

    train, val = (rw.ClipDataset(data, 2, size=24, split=split, seed=3).pack for split in ("train", "val"))
    assert sorted(val.column("source")) == sorted(scored)
    assert len(train) + len(val) == len({str(row[0]) for row in rows})
    for column in ("source_digest", "group"):
        assert set(train.column(column)) & set(val.column(column)) <= {None}
    assert ids(data, "val", seed=4) != val.column("id")


@pytest.mark.slow
def test_videos_with_no_labels_are_split_by_group(shapes, tmp_path):
    rows = [(video, f"person{number % 5}") for number, video in enumerate(sorted(shapes.glob("*/*.mp4")))]
    data = write_list(tmp_path / "list.csv", "path,group", rows)
    train, val = (rw.ClipDataset(data, 2, size=24, split=split).pack.column("group") for split in ("train", "val"))
    assert (len(train), len(val)) == (32, 8)
    assert not set(train) & set(val)


def test_named_splits_are_taken_with_the_classes_of_all(numbered, tmp_path):
    names = {"a/0.mp4": "training", "a/1.mp4": "", "b/0.mp4": "validation", "b/1.mp4": "test"}
    data = write_list(numbered / "list.csv", "path,label,split", [(name, name[0], s) for name, s in names.items()])
    assert [ids(data, split) for split in ("train", "val", "test")] == [list(names)[:2], ["b/0.mp4"], ["b/1.mp4"]]
    val = rw.ClipDataset(data, 2, size=24, split="Validation", cache=True)
    assert (val.classes, val[0].label) == (["a", "b"], 1)
    assert [batch.labels.tolist() for batch in rw.clip_loader(val)] == [[1]]


@pytest.mark.slow
def test_a_split_that_cannot_be_had_is_refused_with_a_remedy(shapes, numbered, tmp_path):
    with pytest.raises(rw.ReelwrightError, match=r'names no test split.*split="val"'):
        ids(shapes, "test")
    with pytest.raises(ValueError, match='Give "train", "val" or "test"'):
        ids(tmp_path / "not even opened", "holdout")
    with pytest.raises(rw.ReelwrightError, match="too few videos"):
        ids(numbered / "a" / "0.mp4", "val")
    videos = sorted(shapes.glob("*/*.mp4"))
    rows = [(video, video.parent.name, "train" if number % 2 else "test") for number, video in enumerate(videos)]
    data = write_list(tmp_path / "list.csv", "path,label,split", rows)
    with pytest.raises(rw.ReelwrightError, match=r"names no val split.*filter"):
        ids(data, "val")
    rest = rw.open_dataset(data).filter(lambda e: e.split != "test")
    assert sorted(ids(rest, "train") + ids(rest, "val")) == sorted(ids(data, "train"))


def test_a_transform_gets_the_clip_and_survives_pickling(numbered):
    original = rw.ClipDataset(numbered, 4, size=32)[1].frames
    clips = rw.ClipDataset(numbered, 4, size=32, transform=lambda frames: frames.transpose(0, 1) / 255)
    for same in (clips, pickle.loads(pickle.dumps(clips))):
        assert torch.equal(same[1].frames, original.transpose(0, 1) / 255)
    with pytest.raises(ValueError, match="Compose"):
        rw.ClipDataset(numbered, transform=[v2.Resize(8)])


@pytest.mark.parametrize("workers", [0, 2])
def test_a_random_transform_follows_the_seed_and_the_epoch_in_any_loader(numbered, workers):
    clips = rw.ClipDataset(numbered, 4, size=32, transform=AUGMENT)
    ours = rw.clip_loader(clips, 3, workers)
    epochs = []
    for epoch in range(2):
        clips.set_epoch(epoch)
        epochs.append(torch.stack([clip.frames for clip in clips]))
        state = torch.get_rng_state()
        assert torch.equal(torch.cat([batch.frames for batch in ours]), epochs[-1])
        assert torch.equal(torch.get_rng_state(), state)
        assert torch.equal(torch.cat([batch.frames for batch in DataLoader(clips, 3, num_workers=workers)]), epochs[-1])
    assert (epochs[0].shape, epochs[0].dtype) == ((4, 4, 3, 30, 40), torch.float32)
    assert not torch.equal(*epochs)


def test_shared_memory_is_counted_after_the_transform(numbered, monkeypatch):
    sizes = []
    monkeypatch.setattr(batches, "_workers_that_fit", lambda workers, batch_bytes: sizes.append(batch_bytes))
    rw.clip_loader(rw.ClipDataset(numbered, 4, size=32, transform=AUGMENT), 2, workers=1)
    assert sizes == [2 * 4 * 3 * 30 * 40 * 4]
