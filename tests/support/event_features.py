"""Recordings of features with every kind of event, at four rows a second."""

import csv

import numpy as np

RATE = 4
WIDTH = 12
LABELS = ("blink", "music", "ping", "sleep")


def feature_recording(seed):
    """Seven minutes with a state of five, half-second blinks outside it, music at any time, and points."""
    rng = np.random.default_rng(seed)
    asleep = float(rng.integers(40, 80))
    events = [("sleep", asleep, asleep + 300)]
    blinks = np.arange(3, 418, 6) + rng.integers(0, 3, 70)
    events += [("blink", float(at), at + 0.5) for at in blinks if not asleep - 2 < at < asleep + 302]
    events += [
        ("music", float(at), float(at + rng.integers(5, 20))) for at in np.arange(5, 390, 45) + rng.integers(0, 15, 9)
    ]
    events += [("ping", at + 0.125, at + 0.125) for at in np.arange(2, 410, 15) + rng.integers(0, 8, 28)]
    features = rng.normal(0, 0.3, (420 * RATE, WIDTH)).astype(np.float32)
    for label, start, end in events:
        first = int(start * RATE)
        features[first : max(first + 1, int(end * RATE)), LABELS.index(label) :: 4] += 1.5
    return features, events


def write_feature_list(folder, seeds, name="events.csv"):
    folder.mkdir(parents=True, exist_ok=True)
    rows = [("path", "label", "start", "end")]
    for seed in seeds:
        features, events = feature_recording(seed)
        np.save(folder / f"{seed}.npy", features)
        rows += [(f"{seed}.npy", *event) for event in events]
    with (folder / name).open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / name
