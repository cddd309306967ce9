"""A forecaster of rain beside pysteps, on the same windows of one storm.

python benchmarks/rain.py RUN STORM.npy

The storm is (T, H, W) in mm/h at 3 km and 5 minutes, with NaN where no radar sees. Windows are one horizon apart.
pysteps takes its motion from Lucas-Kanade on decibels. Scores are computed here, over the cells that the radar sees.
"""

import contextlib
import io
import sys
import time

import numpy as np
from pysteps import motion, nowcasts
from pysteps.utils.transformation import dB_transform

import reelwright as rw

MEMBERS = 8
THRESHOLD = 1


def with_pysteps(method, past, horizon):
    """Returns (members, horizon, H, W)."""
    rain = np.nan_to_num(past).astype(float)
    decibels = dB_transform(rain, threshold=0.1, zerovalue=-15.0)[0]
    options = {"n_cascade_levels": 6, "precip_thr": -10.0}
    if method == "steps":
        options |= {"n_ens_members": MEMBERS, "kmperpixel": 3, "timestep": 5, "seed": 0}
    with contextlib.redirect_stdout(io.StringIO()):
        flow = motion.get_method("LK")(decibels)
        if method == "extrapolation":
            return np.nan_to_num(nowcasts.get_method(method)(rain[-1], flow, horizon))[None]
        future = nowcasts.get_method(method)(decibels[-3:], flow, horizon, **options)
    return np.nan_to_num(dB_transform(future, threshold=-10.0, inverse=True)[0]).reshape(-1, horizon, *past.shape[1:])


def describe(members, truth):
    """Takes (members, cells) and (cells,). An ensemble's MSE and CSI are those of its mean."""
    mean = members.mean(0)
    forecast, observed = mean > THRESHOLD, truth > THRESHOLD
    crps = abs(members - truth).mean() - np.mean([abs(members - one).mean() for one in members]) / 2
    csi = (forecast & observed).sum() / (forecast | observed).sum()
    return f"MSE {np.square(mean - truth).mean():.3f}, CSI {csi:.3f}, CRPS {crps:.3f}"


def main(run, storm):
    model = rw.load(run)
    rain = np.load(storm)
    context, horizon = model.context, model.horizon
    starts = range(context, len(rain) - horizon + 1, horizon)
    truth = np.stack([rain[start : start + horizon] for start in starts])
    seen = np.isfinite(truth)
    methods = {
        "reelwright": lambda past: model.predict(past, members=0).frames[None],
        f"reelwright, {MEMBERS} members": lambda past: model.predict(past, members=MEMBERS).members,
        "pysteps' extrapolation": lambda past: with_pysteps("extrapolation", past, horizon),
        "pysteps' S-PROG": lambda past: with_pysteps("sprog", past, horizon),
        f"pysteps' STEPS, {MEMBERS} members": lambda past: with_pysteps("steps", past, horizon),
    }
    for name, method in methods.items():
        began = time.perf_counter()
        members = np.stack([method(rain[start - context : start]) for start in starts], 1)
        seconds = (time.perf_counter() - began) / len(starts)
        print(f"{name}: {describe(np.nan_to_num(members)[:, seen], truth[seen])}, {seconds:.2f} s a forecast")


if __name__ == "__main__":
    main(*sys.argv[1:])
