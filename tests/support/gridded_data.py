"""Builds small fields with coordinates, and opens them as a forecaster does."""

import numpy as np
import pandas as pd
import xarray as xr

from reelwright.config.data import DataConfig, DataNeeds, PackSettings
from reelwright.data.opening import open_data
from reelwright.data.packs.recordings import open_recordings


def radar(steps=12, seed=0):
    rain = np.random.default_rng(seed).integers(0, 400, (steps, 16, 20)).astype(np.float32) / 4
    rain[:, :3, :4] = np.nan
    y, x = np.arange(16.0)[::-1], np.arange(20.0)
    return xr.Dataset(
        {
            "rain": (("time", "y", "x"), rain, {"units": "mm/h", "grid_mapping": "crs"}),
            "crs": ((), 0, {"grid_mapping_name": "mercator"}),
            "height": (("y", "x"), np.ones((16, 20))),
            "x_bounds": (("x", "side"), np.stack([x - 0.5, x + 0.5], 1)),
        },
        {
            "time": pd.date_range("2020-02-28 23:00", periods=steps, freq="5min"),
            "y": y,
            "x": ("x", x, {"bounds": "x_bounds"}),
            "lat": (("y", "x"), 40 + y[:, None] + x / 100),
        },
        {"title": "Radar"},
    )


def recordings(data, **options):
    settings = DataConfig.of(options).replace(needs=DataNeeds("ignored", raw_arrays=True))
    return open_recordings(open_data(data, settings), PackSettings(), False).items


def frames_of(item):
    return item.read(np.arange(item.length))
