"""Every version of a pack, a run and a features file opens. Nothing under formats/ is ever written again."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
from drawn import numbers_of
from masked_videos import OWN_COLOURS, squares
from paths import TESTS
from small_models import Extrapolator, Tiny

import reelwright as rw
from reelwright.data.packs import layout
from reelwright.data.sources.arrays import feature_file
from reelwright.runtime import run_folder

FORMATS = TESTS / "formats"


@pytest.mark.parametrize("version", range(1, layout.FORMAT_VERSION + 1))
def test_a_pack_of_each_version_opens_whole(version):
    pack = rw.open_dataset(FORMATS / f"pack-v{version}")
    assert [(example.id, example.labels, example.group) for example in pack] == [
        (f"{index}.mp4", ("ab"[index % 2],), f"g{index // 2}") for index in range(4)
    ]
    assert [numbers_of(example.video) for example in pack] == [list(range(count)) for count in (9, 10, 11, 12)]


@pytest.mark.parametrize("version", range(1, layout.FORMAT_VERSION + 1))
def test_a_pack_with_masks_of_each_version_opens_whole(version):
    (one,) = rw.open_dataset(FORMATS / f"masks-pack-v{version}")
    masks = one.footage.masks()
    assert (one.footage.frame_names(), numbers_of(one.video)) == (("00000", "00005", "00010"), [0, 5, 10])
    assert (masks.first_seen, masks.palette, masks.read(0).min()) == ({3: 0, 7: 2}, OWN_COLOURS, -1)
    assert one.mask_frames == (0, 2)
    assert np.array_equal(one.masks, [squares(0, (3, 255)), squares(10, (3, 7))])


def test_a_pack_without_mask_columns_is_updated_and_keeps_its_shard(tmp_path):
    folder = shutil.copytree(FORMATS / "pack-v1", tmp_path / "pack")
    rw.pack(folder, folder)
    assert json.loads((folder / "manifest.json").read_text())["format_version"] == layout.FORMAT_VERSION
    assert [path.name for path in folder.glob("*.tar")] == ["shard-000000.tar"]
    found = [(numbers_of(example.video), example.masks) for example in rw.open_dataset(folder)]
    assert found == [(list(range(count)), None) for count in (9, 10, 11, 12)]


def test_masks_without_their_columns_are_neither_ignored_nor_packed_over(tmp_path):
    folder = shutil.copytree(FORMATS / "masks-pack-v1", tmp_path / "pack")
    for path in folder.glob("*.arrow"):
        table = pa.ipc.open_file(path.read_bytes()).read_all().drop_columns(["masks", "frame_names"])
        with pa.ipc.new_file(str(path), table.schema) as file:
            file.write_table(table)
    before = {path: path.read_bytes() for path in folder.glob("[!.]*")}
    with pytest.raises(rw.ReelwrightError, match="into a new folder"):
        rw.open_dataset(folder)
    with pytest.raises(rw.ReelwrightError, match="into a new folder"):
        rw.pack(FORMATS / "pack-v2", folder)
    assert {path: path.read_bytes() for path in folder.glob("[!.]*")} == before


@pytest.mark.parametrize("version", range(1, run_folder.FORMAT_VERSION + 1))
def test_a_run_of_each_version_predicts_what_it_did(version):
    run = FORMATS / f"run-v{version}"
    found = rw.load(run, module=Tiny(2), precision="fp32").predict(FORMATS / "pack-v1")
    expected = json.loads((FORMATS / f"run-v{version}.expected.json").read_text())
    assert [one.probabilities["a"] for one in found] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("version", range(2, run_folder.FORMAT_VERSION + 1))
def test_a_probes_run_of_each_version_predicts_what_it_did(version):
    found = rw.load(FORMATS / f"probe-run-v{version}").predict(FORMATS / "pack-v1")
    expected = json.loads((FORMATS / f"probe-run-v{version}.expected.json").read_text())
    assert [one.probabilities["left"] for one in found] == pytest.approx(expected["left"], abs=1e-3)
    assert [one.unfamiliar for one in found] == expected["unfamiliar"]


@pytest.mark.parametrize("version", range(2, run_folder.FORMAT_VERSION + 1))
def test_a_run_for_events_of_each_version_predicts_what_it_did(version):
    found = rw.load(FORMATS / f"events-run-v{version}", precision="fp32").timeline(FORMATS / "events.mp4")
    expected = json.loads((FORMATS / f"events-run-v{version}.expected.json").read_text())
    assert [event.label for event in found] == [label for label, *_ in expected]
    figures = np.array([figures for _, *figures in expected])
    assert np.array([(event.start, event.end, event.confidence) for event in found]) == pytest.approx(figures, abs=0.02)


@pytest.mark.parametrize("version", range(1, run_folder.FORMAT_VERSION + 1))
def test_a_forecast_run_of_each_version_predicts_what_it_did(version):
    model = rw.load(FORMATS / f"forecast-run-v{version}", module=Extrapolator([0, 0, 0]))
    expected = json.loads((FORMATS / f"forecast-run-v{version}.expected.json").read_text())
    assert model.predict(np.array([0, 0.3, 0.6])).frames == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("version", range(2, run_folder.FORMAT_VERSION + 1))
def test_a_run_on_rain_of_each_version_gives_the_forecast_and_the_range_that_it_did(version):
    then = np.load(FORMATS / f"rain-run-v{version}.expected.npz")
    found = rw.load(FORMATS / f"rain-run-v{version}").predict(then["past"])
    for name in ("frames", "quantiles"):
        assert getattr(found, name) == pytest.approx(then[name], abs=1e-3, nan_ok=True)


@pytest.mark.parametrize("version", range(1, run_folder.FORMAT_VERSION + 1))
def test_a_segment_run_of_each_version_predicts_what_it_did(version):
    then = np.load(FORMATS / f"segment-run-v{version}.expected.npz")
    model = rw.load(FORMATS / f"segment-run-v{version}", precision="fp32")
    found = model.predict(then["frames"], mask=then["masks"][0]).masks
    assert np.count_nonzero(found != then["masks"]) < 0.02 * np.count_nonzero(then["masks"][1:])


@pytest.mark.parametrize("suffix", ["npz", "h5"])
@pytest.mark.parametrize("version", range(1, feature_file.FORMAT_VERSION + 1))
def test_a_features_file_of_each_version_opens_whole(version, suffix):
    data = rw.open_dataset(FORMATS / f"features-v{version}.{suffix}")
    assert [(one.id, one.labels, one.group, one.split, one.features.tolist()) for one in data] == [
        ("a.mp4", ("run", "走る"), "g1", "train", [[0, 1], [2, 3]]),
        ("b.mp4", ("walk",), None, "val", [[4, 5]]),
    ]


@pytest.mark.parametrize(
    ("name", "file", "opener"), [("pack-v1", "manifest.json", "open_dataset"), ("run-v1", "run.json", "load")]
)
def test_a_newer_version_says_to_upgrade(tmp_path, name, file, opener):
    folder = shutil.copytree(FORMATS / name, tmp_path / name)
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | {"format_version": 999}))
    with pytest.raises(rw.ReelwrightError, match="Upgrade"):
        getattr(rw, opener)(folder)
