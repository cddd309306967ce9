import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from drawn import picture, write_video
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from small_models import QUICK, Tiny

import reelwright as rw

VIDEOS = np.array([[picture(7 * video + time, (16, 24)) for time in range(6)] for video in range(5)])
LABELS = [1, 2, 5, 1, 2]


def assert_reads_them(data, videos=VIDEOS):
    assert [example.labels for example in data] == [(str(label),) for label in LABELS]
    assert np.array_equal([list(example.video) for example in data], videos)


def save_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, compression="gzip" if np.ndim(values) else None)


@pytest.mark.parametrize(("name", "save"), [("a.npz", np.savez), ("a.npz", np.savez_compressed), ("a.h5", save_hdf5)])
@pytest.mark.parametrize("order", [(0, 1, 2, 3, 4), (0, 1, 4, 2, 3), (0, 4, 1, 2, 3), (1, 0, 2, 3, 4)])
def test_named_arrays_in_any_usual_order(tmp_path, name, save, order):
    save(tmp_path / name, X=VIDEOS.transpose(order) / np.float32(255), y=np.array(LABELS, float))
    assert_reads_them(rw.open_dataset(tmp_path / name))


def test_npy_is_mapped_and_takes_labels_from_a_file(tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(VIDEOS))
    np.save(tmp_path / "y.npy", np.eye(6)[LABELS])
    (tmp_path / "y.txt").write_text("label\r\n" + "\r\n".join(map(str, LABELS)), encoding="utf-8-sig")
    np.savetxt(tmp_path / "floats.txt", LABELS)
    pd.DataFrame({"label": LABELS}).to_csv(tmp_path / "y.csv")
    for labels in ("y.npy", "y.txt", "floats.txt", "y.csv"):
        data = rw.open_dataset(tmp_path / "x.npy", labels=tmp_path / labels)
        assert_reads_them(rw.pack(data, tmp_path / "pack", lossless=True))
    assert isinstance(data[0].footage.store.read().base, np.memmap)


def test_an_ambiguous_order_asks_for_axes():
    videos = VIDEOS[:, :3]
    with pytest.raises(rw.ReelwrightError, match=r"NTCHW or NCTHW.*--axes"):
        rw.open_dataset(videos.transpose(0, 4, 1, 2, 3), labels=LABELS)
    assert_reads_them(rw.open_dataset(videos.transpose(0, 4, 1, 2, 3), labels=LABELS, axes="NCTHW"), videos)
    grey = rw.open_dataset(VIDEOS[..., 0].swapaxes(0, 1), labels=LABELS, axes="TNHW")
    assert_reads_them(grey, VIDEOS[..., [0, 0, 0]])


def test_splits_and_one_array_a_video(tmp_path):
    np.savez(tmp_path / "a.npz", trainX=VIDEOS[:3], trainY=LABELS[:3], x_test=VIDEOS[3:], y_test=LABELS[3:])
    assert_reads_them(data := rw.open_dataset(tmp_path / "a.npz"))
    assert [example.split for example in data] == ["train"] * 3 + ["test"] * 2
    save_hdf5(
        tmp_path / "a.h5",
        **{f"v{n}/video": v for n, v in enumerate(VIDEOS)},
        **{f"v{n}/label": v for n, v in enumerate(LABELS)},
    )
    assert_reads_them(rw.open_dataset(tmp_path / "a.h5"))
    save_hdf5(tmp_path / "b.h5", **{f"videos/{n}": v for n, v in enumerate(VIDEOS)}, labels=LABELS)
    assert_reads_them(rw.open_dataset(tmp_path / "b.h5"))
    (tmp_path / "classes" / "wave").mkdir(parents=True)
    np.save(tmp_path / "classes" / "wave" / "a.npy", VIDEOS[1] / 127.5 - 1)
    (one,) = rw.pack(tmp_path / "classes", tmp_path / "pack", lossless=True)
    assert (one.labels, np.array_equal(list(one.video), VIDEOS[1])) == (("wave",), True)


FROM_PYTHON = {
    "pair": lambda: (VIDEOS, np.array(LABELS)),
    "tensors": lambda: (torch.tensor(VIDEOS).permute(0, 1, 4, 2, 3) / 255, torch.tensor(LABELS)),
    "dict": lambda: {"videos": VIDEOS, "labels": LABELS},
    "one-hot lists": lambda: {"video": VIDEOS, "label": np.eye(6)[LABELS].tolist(), "fps": 30, "group": None},
    "one-hot pairs": lambda: zip(VIDEOS, np.eye(6)[LABELS], strict=True),
    "lists of frames": lambda: ([list(video) for video in VIDEOS], LABELS),
    "other names": lambda: pd.DataFrame({"clip": list(VIDEOS), "Action": LABELS}),
    "dict of lists": lambda: {"video": list(VIDEOS), "label": LABELS},
    "frame": lambda: pd.DataFrame({"video": list(VIDEOS), "label": LABELS}, index=range(9, 4, -1)),
    "generator": lambda: ({"video": video, "label": label} for video, label in zip(VIDEOS, LABELS, strict=True)),
    "function": lambda: lambda: zip(VIDEOS, LABELS, strict=True),
    "torch": lambda: torch.utils.data.TensorDataset(torch.tensor(VIDEOS), torch.tensor(LABELS)),
}


@pytest.mark.parametrize("kind", FROM_PYTHON)
def test_from_python(kind):
    assert_reads_them(rw.open_dataset(FROM_PYTHON[kind]()))


def test_a_generator_may_reuse_its_buffer_and_is_packed_once(tmp_path, capsys):
    def videos():
        buffer = np.empty_like(VIDEOS[0])
        for buffer[:], label in zip(VIDEOS, LABELS, strict=True):
            yield buffer, label

    for _ in range(2):
        assert_reads_them(rw.pack(videos(), tmp_path / "pack", lossless=True))
    assert capsys.readouterr().err.count("Reading and packing") == 1


def test_a_dataframe_of_paths(tmp_path):
    write_video(tmp_path / "a.mp4")
    table = pd.DataFrame({"file": ["a.mp4"] * 2, "class": [1, None], "start": [0, 1], "end": [1, 1.2]})
    assert [(e.labels, len(e.video)) for e in rw.open_dataset(table, root=tmp_path)] == [(("1",), 25), ((), 5)]


@pytest.mark.slow
def test_arrays_train_and_predict_in_their_own_labels(tmp_path):
    labels = np.arange(20) % 2 * 4 + 1
    videos = np.random.default_rng(0).random((20, 4, 24, 24, 3)) / 2
    videos[labels == 5, ..., 0] += 0.5
    model = rw.train(videos, tmp_path / "run", labels=labels, model=Tiny(2), steps=40, lr=0.01, **QUICK)
    assert model.evaluate((videos, labels)).metrics["accuracy"] == 1
    assert model.predict(videos[1]).label == "5"


def test_faults_in_arrays_are_named(tmp_path):
    with pytest.raises(rw.ReelwrightError, match="5 videos and 4 labels"):
        rw.open_dataset(VIDEOS, labels=LABELS[:4], axes="NTHWC")
    np.save(tmp_path / "ragged.npy", np.array([VIDEOS[0], VIDEOS[1, :2]], object))
    with pytest.raises(rw.ReelwrightError, match="pickle"):
        rw.open_dataset(tmp_path / "ragged.npy")
    floats = VIDEOS / 255
    floats[3, 2, 0, 0] = np.nan
    assert [(p.path, p.code) for p in rw.check(floats).problems if p.severity == "error"] == [("<array>#3", "damaged")]


@given(
    st.sampled_from([np.save, np.savez, np.savez_compressed]), st.integers(0, 200), st.binary(max_size=5), st.booleans()
)
def test_a_damaged_file_raises_only_our_error(tmp_path_factory, save, at, noise, cut):
    path = tmp_path_factory.mktemp("harmed") / ("a.npy" if save is np.save else "a.npz")
    save(path, VIDEOS[:1, :2, :5, :5])
    data = path.read_bytes()
    path.write_bytes(data[:at] + noise + (b"" if cut else data[at + len(noise) :]))
    try:
        assert all(len(list(example.video)) for example in rw.open_dataset(path))
    except rw.ReelwrightError as error:
        assert path.name in str(error)  # noqa: PT017


def test_one_range_of_values_serves_a_folder_and_the_run_keeps_it(tmp_path):
    videos = VIDEOS / 127.5 - 1
    videos[0] = np.abs(videos[0])
    for number, video in enumerate(videos):
        (folder := tmp_path / "data" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{number}.npy", video)
    as_bytes = ((videos[0] + 1) * 127.5).round().astype(np.uint8)
    assert np.array_equal(list(rw.open_dataset(tmp_path / "data")[0].video), as_bytes)
    model = rw.train(tmp_path / "data", tmp_path / "run", model=Tiny(2), steps=2, **QUICK)
    assert model.predict(videos[0]) == model.predict(as_bytes)


def test_one_odd_item_costs_only_itself():
    report = rw.check([(VIDEOS[0], "a"), (None, "b"), (VIDEOS[1], "b")])
    assert [(p.path, p.code) for p in report.problems if p.severity == "error"] == [("<videos>#1", "unreadable")]


def test_float_arrays_with_masks_get_their_range_of_values(tmp_path):
    frames = np.stack([picture(number, (16, 24)) for number in range(2)])
    (tmp_path / "videos").mkdir()
    (tmp_path / "masks" / "a").mkdir(parents=True)
    np.save(tmp_path / "videos" / "a.npy", frames / 255)
    Image.fromarray(np.eye(16, 24, dtype=np.uint8)).save(tmp_path / "masks" / "a" / "00000.png")
    (example,) = rw.open_dataset(tmp_path / "videos")
    assert np.array_equal(example.footage.masks().read(0), np.eye(16, 24))
    assert np.array_equal(list(example.video), frames)
