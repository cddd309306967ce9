import h5py
import numpy as np
import pytest
from gridded_data import frames_of, recordings

import reelwright as rw
from reelwright.data.checks.shared_steps import step_keys
from reelwright.data.sources.arrays.gaps import with_fill, with_gaps

SHAPE = (24, 16, 16)
GAPS = np.broadcast_to(np.tri(16, k=-5, dtype=bool), SHAPE)


def values_of(item):
    return frames_of(item)[..., 0]


def rain(seed=0):
    random = np.random.default_rng(seed)
    return np.where(random.random(SHAPE) < 0.6, 0, random.lognormal(0, 1, SHAPE)).astype(np.float32)


def findings(data, **options):
    return [(problem.code, problem.severity) for problem in rw.check(data, task="forecast", **options).problems]


@pytest.mark.parametrize(
    ("dtype", "fill", "read_as"),
    [
        ("f4", 9.96921e36, "f4"),
        ("f4", -999.9, "f4"),
        (">f8", -999.9, "f8"),
        ("f2", -9999, "f2"),
        ("u1", 255, "f4"),
        ("i2", -9999, "f4"),
        ("i4", -2147483647, "f8"),
    ],
)
def test_a_fill_value_and_a_mask_read_as_nan(dtype, fill, read_as):
    values = (rain() * 4).astype(dtype)
    stored = np.where(GAPS, np.array(fill, dtype), values).astype(dtype)
    for [item] in (recordings(stored, missing=fill), recordings(np.ma.masked_array(stored, GAPS))):
        assert item.dtype == values_of(item).dtype == read_as
        assert not item.is_picture
        np.testing.assert_array_equal(values_of(item), np.where(GAPS, np.nan, values))
    back = with_fill(with_gaps(stored, [fill]), stored.dtype, [fill])
    assert back.dtype == stored.dtype
    np.testing.assert_array_equal(back, stored)


def test_a_forecast_that_overshoots_is_not_written_as_a_gap():
    assert with_fill(np.array([300, np.nan, -4]), np.dtype("u1"), [255]).tolist() == [254, 255, 0]


def test_hdf5_attributes_are_applied(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["rain"] = np.where(GAPS, 255, 7).astype("u1")
        file["rain"].attrs.update({"_FillValue": np.uint8(255), "scale_factor": 0.5, "add_offset": -32})
    np.testing.assert_array_equal(values_of(recordings(tmp_path / "a.h5")[0]), np.where(GAPS, np.nan, -28.5))


def test_negative_values_parse_and_check_counts_the_gaps(tmp_path, cli):
    np.save(path := tmp_path / "a.npy", np.where(GAPS, [-999.0, -888.0] * 8, rain()))
    assert "--missing -999,-888 if" in cli("check", path, "--task", "forecast", "--json").json["problems"][0]["remedy"]
    report = cli("check", path, "--missing", "-999,-888", "--json").json
    assert (report["problems"], report["summary"]["missing"]["share"]) == ([], 66 / 256)


@pytest.mark.parametrize(
    ("values", "fill", "severity"),
    [
        (rain(), -9999, "error"),
        (rain(), 9.96921e36, "error"),
        (rain() * 0, -999, "error"),
        (rain() * 3000, -999, "error"),
        (rain() - 20, -999.9, "error"),
        ((rain() * 100).astype("u2"), 65535, "error"),
        (rain(), -1, "warning"),
        (rain(), -4321, "warning"),
        (((rain() - rain(1)) * 900).clip(-5000, 6000), -9999, "warning"),
        ((rain() * 9).clip(0, 180).astype("u1"), 255, "warning"),
        (rain() + 280, 0, None),
        (rain().clip(0, 25) + 5, -32, None),
        (rain(), 99.9, None),
        ((rain() * 60).clip(0, 255).astype("u1"), 255, None),
        ((rain() * 0).astype("u1"), 255, None),
        ((rain() * 9000).clip(0, 65535).astype("u2"), 65535, None),
    ],
)
def test_a_likely_fill_value_is_named(values, fill, severity):
    stored = np.where(GAPS, np.array(fill, values.dtype), values)
    assert findings(stored) == ([("fill-value", severity)] if severity else [])


def test_an_unmistakable_fill_value_stops_the_work_until_it_is_explained():
    stored = rain()
    stored[3, 4, 5] = -9999
    for options in ({}, {"skip_bad": True}, {"missing": -999}):
        with pytest.raises(rw.ReelwrightError, match=r"holds -9999.*--missing (-999,)?none"):
            recordings(stored, **options)
    assert values_of(recordings(stored, missing="none")[0]).min() == -9999


def test_infinity_and_a_recording_with_no_value_are_errors():
    stack = np.stack([rain(), np.where(GAPS, np.inf, 1), rain() * np.nan])[..., None]
    assert findings(stack, axes="NTHWC") == [("not-finite", "error"), ("all-missing", "error")]


def test_shared_gaps_are_no_copy_and_shared_steps_are():
    first, other, dry = (np.where(GAPS, np.nan, values) for values in (rain(), rain(1), rain() * 0))
    copy = np.where(GAPS, -np.nan, first)
    items = recordings([first, other, copy, copy[9:], dry])
    assert items[0].digest == items[2].digest != items[1].digest
    assert [bool(np.isin(step_keys(item), step_keys(items[0])).any()) for item in items[1:4]] == [False, True, True]
    assert not len(step_keys(items[4]))


def test_other_tasks_refuse_gaps():
    with pytest.raises(rw.ReelwrightError, match="are masked"):
        rw.check(np.ma.masked_array(rain(), GAPS), task="classify")
    with pytest.raises(rw.ReelwrightError, match="--missing does not apply"):
        rw.check(rain(), task="classify", axes="THW", missing=-1)
