"""Measures the default classifier on label lists, by the command line and with an empty cache.

    python benchmarks/probe.py accuracy SCRATCH fight.csv --minutes 10
    python benchmarks/probe.py labels SCRATCH fight.csv --minutes 10
    python benchmarks/probe.py unfamiliar SCRATCH fight.csv tricks.csv ceiling.csv weizmann.csv

`accuracy` runs five folds for three seeds. The first fills the cache in SCRATCH, and the others are the same command
with another split. `labels` swaps 5% of the labels, and counts how many of them lead label_issues.csv. `unfamiliar`
trains on each list, and predicts its held-out recordings, the other lists, black and noise.
"""

import argparse
import csv
import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import psutil

SEEDS = (0, 1, 2)
SWAPPED = 0.05


def train(data, out, *flags):
    """Return the command's JSON, its seconds, and the peak memory of its processes in GB."""
    command = [sys.executable, "-m", "reelwright", "train", data, "--out", out, "--overwrite", "--json", *flags]
    before = time.monotonic()
    peak = 0
    with open(f"{out}.json", "w+", encoding="utf-8") as output:
        process = psutil.Popen(list(map(str, command)), stdout=output)
        while process.poll() is None:
            try:
                peak = max(peak, sum(one.memory_info().rss for one in [process, *process.children(recursive=True)]))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.2)
        output.seek(0)
        return json.load(output), time.monotonic() - before, peak / 1e9


def accuracy(scratch, data, minutes):
    scores = []
    for seed in SEEDS:
        flags = ("--folds", 5, "--minutes", minutes, "--seed", seed)
        result, seconds, memory = train(data, scratch / f"{data.stem}-{seed}", *flags)
        metrics = result["metrics"]
        scores.append(metrics["accuracy"])
        print(
            f"{data.name}, seed {seed}: accuracy {scores[-1]:.3f} (baseline {metrics['majority_baseline']:.3f}), "
            f"calibration error {metrics['calibration_error']:.3f}, {seconds:.0f} s, {memory:.1f} GB",
            flush=True,
        )
    print(f"{data.name}: mean accuracy {np.mean(scores):.3f}")


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def labels(scratch, data, minutes):
    import reelwright as rw

    found = np.zeros(3, int)
    for seed in SEEDS:
        rows = read_rows(data)
        classes = sorted({row["label"] for row in rows})
        rng = np.random.default_rng(seed)
        swapped = rng.choice(len(rows), round(SWAPPED * len(rows)), replace=False)
        for row in (rows[place] for place in swapped):
            row["label"] = rng.choice([name for name in classes if name != row["label"]])
        edited = scratch / f"swapped-{data.name}"
        with edited.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(row | {"path": data.parent / row["path"]} for row in rows)
        seconds = train(edited, scratch / edited.stem, "--minutes", minutes)[1]
        examples = rw.open_dataset(edited)
        wrong = {examples[int(place)].footage.name for place in swapped}
        ranked = [row["path"] for row in read_rows(scratch / edited.stem / "label_issues.csv")]
        found += [len(wrong), *(len(wrong & set(ranked[: times * len(wrong)])) for times in (1, 2))]
        print(f"{data.name}, seed {seed}: {seconds:.0f} s", flush=True)
    print(f"{data.name}: of {found[0]} swapped labels, the top 5% have {found[1]}, and the top 10% {found[2]}")


def unfamiliar(scratch, lists, count):
    import reelwright as rw

    rng = np.random.default_rng(0)
    drawn = {
        "black": [np.zeros((50, 240, 320, 3), np.uint8)],
        "noise": [
            rng.integers(256, size=(50, side, side, depth), dtype=np.uint8) for side in (64, 320) for depth in (1, 3)
        ],
    }
    for data in lists:
        # The scene's encoder alone decides what is unfamiliar, so the others would only take time.
        train(data, scratch / data.stem, "--encoders", "dinov2-small", "--minutes", 0.001)
        model = rw.load(scratch / data.stem)
        held = {row["path"] for row in read_rows(scratch / data.stem / "predictions.csv")}
        shares = {}
        for other in lists:
            examples = rw.open_dataset(other)
            rows = [row for row, one in enumerate(examples) if other != data or one.footage.name in held]
            rows = rows if other == data else rng.permutation(rows)[:count].tolist()
            shares[other.stem] = [found.unfamiliar for found in model.predict_all(examples.select(rows)).results]
        shares |= {name: [model.predict(video).unfamiliar for video in videos] for name, videos in drawn.items()}
        counts = ", ".join(f"{name} {sum(flags)} of {len(flags)}" for name, flags in shares.items())
        print(f"Trained on {data.name}, unfamiliar are: {counts}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["accuracy", "labels", "unfamiliar"])
    parser.add_argument("scratch", type=Path)
    parser.add_argument("lists", type=Path, nargs="+")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--count", type=int, default=20, help="videos of each other list, for `unfamiliar`")
    options = parser.parse_args()
    options.scratch.mkdir(parents=True, exist_ok=True)
    os.environ["REELWRIGHT_CACHE"] = str(options.scratch / "cache")
    lists = [path.absolute() for path in options.lists]
    if options.measure == "unfamiliar":
        unfamiliar(options.scratch, lists, options.count)
        return
    for data in lists:
        (accuracy if options.measure == "accuracy" else labels)(options.scratch, data, options.minutes)


if __name__ == "__main__":
    main()
