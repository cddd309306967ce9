import gzip
import json
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from drawn import difference, numbers_of, picture, write_video
from hypothesis import given, settings
from hypothesis import strategies as st
from record_files import UNPACKED, encoded, example, framed, masked_crc, write_database
from small_models import QUICK, Tiny
from source_helpers import touch

import reelwright as rw
from reelwright.io.errors import BadVideosError

CLIP = np.stack([picture(number, (16, 24)) for number in range(6)])
SHAPE = (6, 16, 24, 3)
FLAT = [example({"video": np.roll(CLIP, label, 0) / 255, "label": label}) for label in (0, 1, -2)]


def written(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def test_the_test_writer_makes_what_tensorflow_does():
    assert framed(example({"label": 1})).hex() == "1200000000000000241f64250a100a0e0a056c6162656c12051a030a0101f5d6547b"


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zlib.compress])
def test_flat_floats_plain_or_compressed_under_any_name(tmp_path, compress):
    data = rw.open_dataset(written(tmp_path / "data", compress(framed(*FLAT))), shape=SHAPE)
    assert [one.labels for one in data] == [("0",), ("1",), ("-2",)]
    assert np.array_equal(list(data[0].video), CLIP)
    assert list(tmp_path.iterdir()) == [tmp_path / "data"]


@pytest.mark.parametrize(
    "stored",
    [CLIP / 127.5 - 1, CLIP * 1.0, CLIP.astype(int), CLIP.tobytes(), (CLIP / np.float32(255)).tobytes()],
    ids=range(5),
)
def test_the_value_range_is_detected_and_keys_may_differ(tmp_path, stored):
    path = written(tmp_path / "a.tfrecord", framed(example({"pixels": stored, "kind": "é"}, classes=UNPACKED)))
    with pytest.raises(rw.ReelwrightError, match=r"kind, pixels.*--keys"):
        rw.open_dataset(path)
    (one,) = rw.open_dataset(path, shape="-1,16,24,3", keys="video=pixels,label=kind")
    assert np.array_equal(list(one.video), CLIP)
    assert one.labels == ("é",)


@pytest.mark.parametrize("shape", [(12, 32, 32, 3), (6, 48, 64, 3), (20, 40, 30, 1)])
def test_the_likeliest_shape_is_the_true_one(tmp_path, shape):
    rng = np.random.default_rng(0)
    scene = rng.normal(size=(1, *shape[1:])).cumsum(1).cumsum(2) + 30 * np.arange(shape[3])
    path = written(tmp_path / "a.tfrecord", framed(example({"video": scene + rng.normal(size=shape) / 3})))
    for given_shape in (None, "5,7,7,3"):
        with pytest.raises(rw.ReelwrightError, match=f"likeliest first: {','.join(map(str, shape))} or"):
            rw.open_dataset(path, shape=given_shape)


def test_mpact_is_bgr_and_its_folders_are_splits(tmp_path):
    sizes = dict(zip(("Frames", "Height", "Width", "Channels"), SHAPE, strict=True))
    for number, split in ((1, "trainlist"), (1, "testlist"), (2, "testlist")):
        record = example(
            {"Data": CLIP[..., ::-1].tobytes(), "Label": number, "Name": f"run_v_Run_g0{len(split)}_c01.avi", **sizes}
        )
        written(tmp_path / f"Split{number}" / split / "a.tfrecords", framed(record))
    data = rw.open_dataset(tmp_path)
    assert [(one.labels, one.group, one.split) for one in data] == [
        (("1",), "Run_g08", "test"),
        (("1",), "Run_g09", "train"),
    ]
    assert np.array_equal(list(data[0].video), CLIP)


def test_dmvr_shards_go_by_their_text_and_a_missing_one_is_named(tmp_path):
    for shard in (0, 2):
        context = {"clip/label/index": 0, "clip/label/text": f"class {shard}", "video/filename": "one.mp4"}
        record = example(context, {"image/encoded": [encoded(picture(n + shard)) for n in range(3)]})
        written(tmp_path / f"all-0000{shard}-of-00003", framed(record))
    for name in ("", "all", "all@3", "all-*"):
        with pytest.raises(BadVideosError, match=r"\[missing\].*all-00001-of-00003"):
            rw.open_dataset(tmp_path / name)
    data = rw.open_dataset(tmp_path, skip_bad=True)
    assert [(e.labels, e.group, numbers_of(e.video)) for e in data] == [
        (("class 0",), "one.mp4", [0, 1, 2]),
        (("class 2",), "one.mp4", [2, 3, 4]),
    ]


def test_file_names_give_splits_and_one_odd_record_costs_only_itself(tmp_path):
    short = example({"video": CLIP[1:] / 255})
    for name in ("train", "eval", "test", "extra"):
        written(tmp_path / f"{name}.tfrecord", framed(*[short] * (name == "eval"), FLAT[1]))
    data = rw.open_dataset(tmp_path, shape=SHAPE, skip_bad=True)
    assert ([one.split for one in data], len(data.skipped)) == (["val", None, "test", "train"], 1)


@pytest.mark.parametrize("stored", [lambda n: np.eye(11)[n], lambda n: np.int64(n).tobytes()], ids=["one-hot", "bytes"])
def test_labels_in_other_forms_and_grey_pixels(tmp_path, stored):
    grey = np.ascontiguousarray(CLIP[..., 0])
    records = [example({"video": grey.tobytes(), "height": 16, "width": 24, "label": stored(n)}) for n in (9, 10)]
    data = rw.open_dataset(written(tmp_path / "a.tfrecord", framed(*records)))
    assert data.classes == ("9", "10")
    assert np.array_equal(list(data[0].video), CLIP[..., [0, 0, 0]])


def test_records_beside_class_folders_of_videos_are_ambiguous(tmp_path):
    for name in "ab":
        written(tmp_path / f"{name}.tfrecord", framed(FLAT[1]))
    touch(tmp_path, "walk/a.mp4")
    assert len(rw.open_dataset(tmp_path, shape=SHAPE)) == 2
    touch(tmp_path, "run/b.mp4")
    with pytest.raises(rw.ReelwrightError, match="holds both records"):
        rw.open_dataset(tmp_path, shape=SHAPE)


@pytest.mark.slow
def test_masks_and_features_survive_packing(tmp_path):
    masks = np.arange(6 * 16 * 24).reshape(6, 16, 24).astype(np.uint8) % 3
    lists = {"image/encoded": map(encoded, CLIP), "segmentation/object/encoded": [encoded(m, "PNG") for m in masks]}
    path = written(tmp_path / "a.tfrecord", framed(example({"video_id": "a"}, lists)))
    assert np.array_equal(rw.pack(path, tmp_path / "masks")[0].masks, masks)
    assert rw.check(path).task == "segment"
    lists = {"rgb": [bytes([0, 255])] * 3, "audio": [bytes([128])] * 3}
    path = written(tmp_path / "b.tfrecord", framed(example({"id": "b", "labels": [7, 900]}, lists)))
    (one,) = rw.pack(path, tmp_path / "features")
    assert (one.id, one.labels) == ("b", ("7", "900"))
    assert one.features == pytest.approx(np.tile([-1.9921875, 2.0078125, 0.0156556], (3, 1)), abs=1e-6)
    with pytest.raises(rw.ReelwrightError, match="features"):
        rw.ClipDataset(path)


def test_bad_records_are_named_and_the_sound_ones_kept(tmp_path):
    data = bytearray(framed(*FLAT, FLAT[0]))
    data[len(framed(FLAT[0])) + 99] ^= 1
    report = rw.check(written(tmp_path / "a.tfrecord", data[:-9]), shape=SHAPE)
    errors = [problem for problem in report.problems if problem.severity == "error"]
    assert [(problem.path[-2:], problem.code) for problem in errors] == [("#1", "damaged"), ("#3", "damaged")]
    assert ("CRC" in errors[0].message, "truncated" in errors[1].message) == (True, True)
    assert report.classes == {"0": 1, "-2": 1}
    cut = written(tmp_path / "b.tfrecord.gz", gzip.compress(framed(*FLAT))[:-4])
    assert not rw.check(cut, shape=SHAPE).ok


@pytest.mark.parametrize("claimed", [2**30, 2**62])
def test_a_huge_length_is_refused_without_being_allocated(tmp_path, claimed):
    head = struct.pack("<Q", claimed)
    path = written(tmp_path / "a.tfrecord", head + masked_crc(head) + bytes(99))
    database = write_database(tmp_path / "db", [(b"a.mp4", [1])]) / "data.mdb"
    data = bytearray(database.read_bytes())
    struct.pack_into("<I", data, data.index(b"a.mp4") - 15, min(claimed, 2**32 - 1))
    tracemalloc.start()
    try:
        for source in (path, written(database, data)):
            with pytest.raises(rw.ReelwrightError, match="claims"):
                rw.open_dataset(source)
        assert tracemalloc.get_traced_memory()[1] < 2**27
    finally:
        tracemalloc.stop()


def read_everything(path, **options):
    for one in rw.open_dataset(path, skip_bad=True, **options):
        assert one.features is not None or len(list(one.video))
        assert one.masks is None or one.masks.ndim > 2


def harmed(data, place, lost, noise):
    at = int(place * len(data))
    return data[:at] + noise + data[at + (len(noise) if lost is None else lost) :]


TINY = np.zeros((2, 4, 4, 3), np.uint8)
PAYLOADS = [
    example({"video": TINY / 1, "label": 1, "height": 4, "width": 4, "fps": 9.0}),
    example({"Data": TINY.tobytes(), "Frames": 2, "Height": 4, "Width": 4, "Channels": 3, "Label": 1, "Name": "a"}),
    example(
        {"clip/label/text": "a"},
        dict.fromkeys(("image/encoded", "segmentation/object/encoded"), [encoded(TINY[0], "PNG")] * 2),
    ),
    example({"id": "a", "labels": [1, 2]}, {"rgb": [bytes(4)] * 2, "audio": [bytes(2)] * 2}),
]
harms = st.tuples(st.floats(0, 1), st.none() | st.integers(0, 30), st.binary(max_size=6))


@pytest.mark.slow
@settings(max_examples=800)
@given(st.sampled_from(PAYLOADS), harms, st.sampled_from(["payload", "payload", "framing", "gzip"]), st.booleans())
def test_damaged_records_raise_only_our_error(tmp_path_factory, payload, harm, layer, sound_first):
    data = framed(payload) * sound_first + framed(harmed(payload, *harm) if layer == "payload" else payload)
    data = data if layer == "payload" else harmed(gzip.compress(data, mtime=0) if layer == "gzip" else data, *harm)
    path = written(tmp_path_factory.mktemp("harmed") / "a.tfrecord", data)
    try:
        read_everything(path)
    except rw.ReelwrightError as error:
        assert str(path) in str(error)  # noqa: PT017


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    rows = [(f"{n}.mp4".encode() if n % 90 else bytes(3000), [n], [0]) for n in range(200)]
    return (write_database(tmp_path_factory.mktemp("db"), rows) / "data.mdb").read_bytes()


@pytest.mark.slow
@settings(max_examples=400)
@given(st.integers(0, 9), st.integers(0, 160) | st.integers(0, 4095), st.binary(min_size=1, max_size=8), st.booleans())
def test_a_damaged_database_raises_only_our_error(tmp_path_factory, database, page, within, noise, cut):
    at = page * 4096 + within
    data = database[:at] + noise + (b"" if cut else database[at + len(noise) :])
    path = written(tmp_path_factory.getbasetemp() / "harmed.lmdb" / "data.mdb", data).parent
    try:
        assert len(rw.open_dataset(path)) == 200
    except rw.ReelwrightError as error:
        assert str(path) in str(error)  # noqa: PT017


def test_a_database_of_paths_is_in_the_order_of_its_keys(tmp_path):
    write_video(tmp_path / "v" / "a.mp4")
    data = rw.open_dataset(
        write_database(tmp_path / "db", [(b"v/a.mp4", [n + 1, 9999], [n % 5 * 10]) for n in range(3000)])
    )
    assert [one.labels for one in data] == [(str(n + 1), "9999") for n in range(3000)]
    assert (numbers_of(data[2].video), data[2].group) == (list(range(20, 30)), "v/a.mp4")


@pytest.mark.slow
def test_a_database_with_labels_from_one_trains_and_answers_in_them(shapes, tmp_path):
    ids = {"up": 1, "down": 2, "left": 7, "right": 30}
    folder = write_database(
        tmp_path / "db", [(p.read_bytes(), [ids[p.parent.name]]) for p in sorted(shapes.rglob("*.mp4"))]
    )
    model = rw.train(folder, tmp_path / "run", model=Tiny(), steps=2, **QUICK)
    assert model.classes == ("1", "2", "7", "30")
    assert model.predict(folder)[0].probabilities == model.predict(shapes / "down" / "down000.mp4").probabilities
    assert [path.name for path in folder.iterdir()] == ["data.mdb"]


@pytest.mark.slow
def test_the_files_that_tensorflow_and_lmdb_wrote(real_data, tmp_path):
    for name, wanted in json.loads((real_data / "records" / "expected.json").read_text()).items():
        data = rw.open_dataset(real_data / "records" / name, shape=wanted.get("shape"), skip_bad="damage" in wanted)
        assert (
            [p.path.rpartition("#")[2] for p in data.skipped] == [str(wanted["damage"]["record"])]
            if "damage" in wanted
            else not data.skipped
        )
        for one, packed, record in zip(data, rw.pack(data, tmp_path / name), wanted["records"], strict=True):
            labels = [record["class_name"]] if wanted["kind"] == "dmvr" else np.ravel(record["label"])
            assert one.labels == tuple(str(label) for label in labels if label is not None)
            if wanted["kind"] == "yt8m_frames":
                assert packed.features.shape == (record["frames"], 1152)
                assert packed.features[-1, 1024:].mean() == pytest.approx(
                    record["audio_feature"]["last_mean"], abs=1e-4
                )
                continue
            frames = np.array(list(one.video))
            assert frames.shape == (record["frames"], record["height"], record["width"], 3)
            means = frames[[0, -1]].mean((1, 2))
            assert np.abs(means - [record["first_rgb"], record["last_rgb"]]).max() <= wanted["tolerance"]
            assert difference(list(packed.video), frames) < 6
            if wanted["kind"] == "feelvos":
                assert [(packed.masks[-1] == id_).sum() for id_ in record["object_ids"]] == record["last_mask_pixels"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"), [("flat_float.tfrecord", ["--shape", "12,32,32,3"]), ("vmz_inline.lmdb", [])]
)
def test_records_train_from_the_command_line(cli, real_data, tmp_path, name, options):
    data = real_data / "records" / name
    assert (
        cli("train", data, "--out", tmp_path / "run", "--encoders", "kinematics", "--minutes", 0.01, *options).status
        == 0
    )
    assert cli("eval", tmp_path / "run", data, "--json").json["metrics"]["accuracy"] > 0.8
