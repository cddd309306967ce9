import numpy as np
import pandas as pd
import pytest
import xarray as xr
from gridded_data import radar, recordings
from numpy.testing import assert_allclose, assert_array_equal

import reelwright as rw
from reelwright.tasks.forecast.gridded import forecast_dataset


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fields")
    radar(40).assign(quality=lambda data: data.rain * 0).to_netcdf(folder / "a.nc")
    options = {"variable": "rain", "missing": -9999, "context": 3, "horizon": 2, "steps": 1, "workers": 0}
    rw.train(folder / "a.nc", out=folder / "run", **options)
    return rw.load(folder / "run")


def test_a_dataset_keeps_the_inputs_layout_within_a_region():
    data = radar().expand_dims(band=[7]).transpose("x", "time", "band", ...)
    data["crs"] = radar().crs
    [item] = recordings(data, region="2,1,8,9")
    members = np.random.default_rng(0).random((3, 2, 9, 8, 1)) * 1e6
    found = forecast_dataset(item, members[0], 2, members, {0.9: members[1], 0.1: members[2]})
    assert (found.rain.dims, found.rain.attrs) == (data.rain.dims, data.rain.attrs)
    assert_array_equal(found.rain[:, :, 0], members[0, ..., 0].transpose(2, 0, 1))
    assert_array_equal(found.rain_members.sel(member=1), found.rain_quantiles.sel(quantile=0.9))
    assert_array_equal(found.lat, data.lat[2:10, 1:10])
    assert (found.crs.attrs, found.x_bounds.size, "height" in found) == (data.crs.attrs, 16, False)
    assert_array_equal(found.time, pd.to_datetime(["2020-02-29 00:05", "2020-02-29 00:15"]))
    assert_array_equal(found.lead_time, pd.to_timedelta(["10min", "20min"]))
    assert found.forecast_reference_time == data.time[-1]
    assert forecast_dataset(recordings(radar().rain.values)[0], members[0], 1) is None


@pytest.mark.parametrize(
    ("calendar", "frequency"), [("standard", "MS"), ("standard", "ME"), ("noleap", "YS"), ("360_day", "10D")]
)
def test_times_go_on_in_the_inputs_calendar(calendar, frequency):
    times = xr.date_range("2003-07-01", periods=9, freq=frequency, calendar=calendar)
    [item] = recordings(radar(6).assign_coords(time=times[:6]))
    assert list(forecast_dataset(item, np.zeros((3, 16, 20, 1)), 1).time.to_index()) == list(times[6:])


@pytest.mark.slow
def test_each_kind_of_input_comes_back_in_its_kind(model, tmp_path):
    data = radar()
    expected = model.predict(data.rain.values).frames
    assert_array_equal(np.isnan(expected), np.isnan(data.rain[:2]))
    packed = {"rain": {"dtype": "i2", "scale_factor": 0.25, "_FillValue": -1}}
    data.assign(quality=data.rain).to_netcdf(tmp_path / "a.nc", encoding=packed)
    data.to_zarr(tmp_path / "b.zarr", zarr_format=2)
    for _ in range(2):  # an earlier forecast is replaced
        results = model.predict([tmp_path / "a.nc", tmp_path / "b.zarr"], out=tmp_path / "out")
    assert [file.name for result in results for file in result.files] == ["a.nc", "a.mp4", "b.zarr", "b.mp4"]
    for result in results:
        with xr.open_dataset(result.output) as written:
            xr.testing.assert_identical(written, result.dataset)
            assert_allclose(written.rain, expected, atol=1e-3)
    members = xr.concat([data.rain, data.rain * 2], "member").transpose("y", "member", "x", "time")
    found = model.predict(members)
    assert found.dataset.rain.dims == members.dims
    assert_allclose(found.frames[:, 0].transpose(2, 0, 1), expected, atol=1e-3)


@pytest.mark.slow
def test_gaps_are_marked_as_they_were(model):
    values = radar().rain.values.round()
    gaps = np.isnan(values)
    expected = model.predict(values).frames
    filled = np.nan_to_num(values, nan=-9999).astype(np.int16)
    found = model.predict(filled).frames
    assert found.dtype == np.int16
    assert_array_equal(found, np.nan_to_num(expected, nan=-9999).round())
    masked = model.predict(np.ma.masked_array(filled, gaps)).frames
    assert_array_equal(masked.mask, gaps[:2])
    filled[-1, 5, 5] = -999
    with pytest.raises(rw.ReelwrightError, match="--missing -9999,-999 if"):
        model.predict(filled)


@pytest.mark.slow
def test_files_of_one_step_each_give_one_forecast(model, tmp_path, cli):
    data = radar(4)
    paths = [tmp_path / f"{step}.nc" for step in range(4)]
    for step, path in enumerate(paths):
        data.isel(time=step).to_netcdf(path)
    assert cli("predict", model.folder.path, *paths[::-1], "--out", tmp_path / "next.zarr").status == 0
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "next.zarr"), model.predict(data).dataset)
    assert [item.length for item in recordings(tmp_path, variable="rain")] == [4]  # the forecast is not data


@pytest.mark.slow
def test_the_context_may_not_span_a_hole(model):
    assert model.predict(radar().drop_isel(time=8)).frames.shape == (2, 16, 20)
    with pytest.raises(rw.ReelwrightError, match="only 2 steps after the last hole"):
        model.predict(radar().drop_isel(time=9))


@pytest.mark.slow
def test_no_store_of_the_users_is_lost(model, tmp_path):
    data = radar()
    data.to_zarr(store := tmp_path / "a.zarr", zarr_format=2)
    with pytest.raises(rw.ReelwrightError, match="is an input"):
        model.predict(store, out=tmp_path, overwrite=True)
    with pytest.raises(rw.ReelwrightError, match="holds other data"):
        model.predict(data, out=store, overwrite=True)
    xr.testing.assert_identical(xr.open_dataset(store), data)
