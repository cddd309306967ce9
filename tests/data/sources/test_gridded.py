import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from gridded_data import frames_of, radar, recordings
from numpy.testing import assert_array_equal

import reelwright as rw

PACKED = {"rain": {"dtype": "i2", "scale_factor": 0.25, "add_offset": 10, "_FillValue": -99}}
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def codes(data, **options):
    return [problem.code for problem in rw.check(data, **options).problems]


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.nc", lambda data, path: data.to_netcdf(path, encoding=PACKED)),
        ("a.cdf", lambda data, path: data.to_netcdf(path, format="NETCDF3_CLASSIC")),
        ("a.NC4", lambda data, path: data.expand_dims("band").transpose("x", "time", ...).to_netcdf(path)),
        ("a.zarr", lambda data, path: data.to_zarr(path, zarr_format=2, encoding=PACKED)),
        ("store", lambda data, path: data.isel(time=slice(None, None, -1)).to_zarr(path, zarr_format=3)),
    ],
)
def test_each_format_reads_as_what_was_written(tmp_path, name, write):
    write(radar(), tmp_path / name)
    [item] = recordings(tmp_path / name)
    assert_array_equal(frames_of(item)[..., 0], radar().rain)
    assert_array_equal(item.read(np.array([1, 1, 2, 7]))[..., 0], radar().rain[[1, 1, 2, 7]])
    assert (item.step_seconds, item.fps, item.holes) == (300, None, ())
    assert (item.channel_names, item.unit_names) == (("rain",), ("mm/h",))


def test_values_never_written_are_gaps_and_the_zeros_of_zarr_are_not(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        group = file.createGroup("radar")
        dims = [group.createDimension(name, size).name for name, size in (("a", 3), ("b", 4), ("c", 5))]
        group.createVariable("rain", "f4", dims)[:2] = 1
    assert (
        np.isnan(frames_of(recordings(tmp_path / "a.nc", variable="radar/rain")[0])).sum(0).tolist() == [[[1]] * 5] * 4
    )
    array = zarr.open_group(tmp_path / "a.zarr", zarr_format=2).create_array("rain", shape=(3, 4, 5), dtype="f4")
    array.attrs["_ARRAY_DIMENSIONS"] = ["time", "y", "x"]
    assert not frames_of(recordings(tmp_path / "a.zarr")[0]).any()


def test_levels_are_channels_and_members_are_recordings_of_one_group():
    values = np.random.default_rng(0).random((9, 2, 5, 3, 8))
    data = xr.Dataset(
        {"u": (("lon", "plev", "time", "number", "lat"), values, {"units": "m/s"})}, {"plev": [850, 500]}
    ).assign(t=lambda data: data.u.sum("plev", keep_attrs=False))
    with pytest.raises(rw.ReelwrightError, match=r"several variables.*u, t\. Give --variable"):
        recordings(data)
    with pytest.raises(rw.ReelwrightError, match="no variable 'v'"):
        recordings(data, variable="v")
    items = recordings(data, variable="t,u")
    assert (len(items), len({item.group for item in items} - {None})) == (3, 1)
    assert (items[2].channel_names, items[2].unit_names) == (("t", "u[850]", "u[500]"), ("", "m/s", "m/s"))
    assert_array_equal(frames_of(items[2])[..., 1:], values[:, :, :, 2].transpose(2, 3, 0, 1))


@pytest.mark.parametrize("timed_by", ["scalar", "dimension", "name"])
def test_a_file_for_each_step_is_one_recording(tmp_path, timed_by):
    data = radar(16).drop_isel(time=4).drop_vars("height")
    for number, time in enumerate(data.time.to_index()):
        (folder := tmp_path / f"{time:%Y/%m%d}").mkdir(parents=True, exist_ok=True)
        step = data.isel(time=[number] if timed_by == "dimension" else number, drop=timed_by == "name")
        step.to_netcdf(folder / (f"r_{time:%Y%m%d_%H%M}.nc" if timed_by == "name" else f"{99 - number}.nc"))
    [item] = recordings(tmp_path)
    assert (item.holes, item.step_seconds) == ((4,), 300)
    assert_array_equal(frames_of(item)[..., 0], data.rain)


def test_folders_and_lists_imply_the_task_and_check_compares_their_files(tmp_path):
    for split in ("train", "val"):
        (tmp_path / split).mkdir()
    radar().to_netcdf(tmp_path / "train/a.nc")
    radar(seed=1).drop_isel(time=5).to_zarr(tmp_path / "train/b.zarr", zarr_format=2)
    other = radar(24, seed=2).isel(time=slice(None, None, 2))
    other.rain.attrs["units"] = "dBZ"
    other.to_netcdf(tmp_path / "val/c.nc")
    (tmp_path / "val/d.nc").write_bytes((tmp_path / "val/c.nc").read_bytes()[:900])
    (tmp_path / "list.csv").write_text("path,split\ntrain/a.nc,train\ntrain/b.zarr/,train\nval/c.nc,val\nval/d.nc,val")
    for data in (tmp_path, tmp_path / "list.csv"):
        report = rw.check(data, context=2, horizon=2)
        assert (report.task, report.splits["train"]) == ("forecast", 2)
        found = [(problem.path.rstrip("/").rpartition("/")[2], problem.code) for problem in report.problems]
        assert found == [
            ("d.nc", "unreadable"),
            ("c.nc", "mixed-steps"),
            ("b.zarr", "time-hole"),
            ("c.nc", "mixed-units"),
        ]


@pytest.mark.parametrize(
    ("times", "attributes", "step", "holes"),
    [
        ([0, 301, 598, 900, 1500, 1800], {"units": "seconds since 2020-1-1 00:00 +02:00"}, 300, (4,)),
        (np.arange(6) / 288 + 45_000, {"units": "days since 1900-01-01", "calendar": "noleap"}, 300, ()),
        ([0, 31, 59, 90, 151, 181], {"units": "days since 2001-01-01"}, 2_629_746, (4,)),
        ([0, 1, 2, 3, 4, 5], {"units": "months since 1960-01-01", "calendar": "360_day"}, 2_629_746, ()),
        (np.float32([0, 0.01, 0.02, 0.05, 0.06, 0.07]), {"units": "s"}, 0.01, (3,)),
        ([0, 2, 4, 6, 12, 14], {}, None, (4,)),
    ],
)
def test_the_usual_step_and_the_holes(times, attributes, step, holes):
    [item] = recordings(radar(6).rain.assign_coords(time=("time", times, attributes)))
    assert (item.step_seconds, item.holes) == (pytest.approx(step), holes)


def test_repeated_and_unsorted_times_are_named():
    data = radar().rain[[0, 1, 2, 2, 4, 3, 5, 6]]
    assert_array_equal(frames_of(recordings(data)[0])[..., 0], radar().rain[:7])
    assert codes(data) == ["time-order", "time-order"]
    with pytest.raises(rw.ReelwrightError, match="12 steps have only 4 different times"):
        recordings(radar().rain[[0, 1, 2, 3] * 3])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_forked_processes_read_the_same(tmp_path):
    radar().to_netcdf(tmp_path / "a.nc")
    radar().to_zarr(tmp_path / "b.zarr", zarr_format=2)
    pickled = pickle.dumps(recordings(tmp_path))
    items = [item for _ in range(4) for item in pickle.loads(pickled)]  # each copy has to read its file
    with ThreadPoolExecutor(4) as threads:
        in_threads = threads.map(frames_of, items)
        with multiprocessing.get_context("fork").Pool(2) as processes:
            in_processes = processes.map_async(frames_of, items).get(60)
    for frames in (*in_threads, *in_processes):
        assert_array_equal(frames[..., 0], radar().rain)
