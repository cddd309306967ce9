"""Times reelwright beside its peers, and writes a table. Run: make bench DATA=fight.csv"""

import argparse
import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

PARTS = ("opening", "predicting", "encoders", "clips", "movinet")
HEAD = "| Work | Seconds | Against | Seconds | Ratio, and its range |\n|---|--:|---|--:|--:|"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="labelled short clips, of which five or more have 720p or more")
    parser.add_argument("--out", type=Path, default=Path("runs/bench"), help="also keeps what it prepares")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    lines = [HEAD]
    print(HEAD, flush=True)
    for part in given.only:
        # A process for each, so that none inherits another's threads or allocator.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            measure = importlib.import_module(part).measure
            rows = process.submit(measure, given.data.absolute(), given.out.absolute(), given.rounds).result()
        print(*rows, sep="\n", flush=True)
        lines += map(str, rows)
    (given.out / "speed.md").write_text("\n".join([*lines, ""]))


if __name__ == "__main__":
    main()
