"""The time and memory of `predict` or `features` on one hour and on ten: as one file, and as a folder.

python benchmarks/many_recordings.py predict RUN RECORDING SCRATCH [--hours 1 10] [FLAG...]

The recording is looped without encoding it again. Each file gets a title of its own, so that its bytes are new to the
cache, and each command starts with an empty one. Any other flags go to the command. Memory is the peak resident size of
the largest process. CPU time counts all of them.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MINUTES_A_FILE = 5


def looped(recording, seconds, target):
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        source = ["-stream_loop", "-1", "-i", f"file:{recording}", "-t", str(seconds)]
        copy = ["-an", "-c", "copy", "-metadata", f"title={target.stem}", "-f", "mp4", f"file:{target}.partial"]
        subprocess.run(["ffmpeg", "-v", "error", "-y", *source, *copy], check=True)
        Path(f"{target}.partial").replace(target)
    return target


def one_file(recording, hours, scratch):
    return looped(recording, hours * 3600, scratch / f"{hours:g}-hours.mp4")


def folder(recording, hours, scratch):
    path = scratch / f"{hours:g}-hours"
    for number in range(round(hours * 60 / MINUTES_A_FILE)):
        looped(recording, MINUTES_A_FILE * 60, path / f"{number:04}.mp4")
    return path


def measure(command, run, data, flags, scratch):
    """Return the seconds, the CPU seconds and the peak MiB of a whole command."""
    with tempfile.TemporaryDirectory(dir=scratch) as home, tempfile.TemporaryFile("w+") as log:
        out = Path(home, "features.npz" if command == "features" else "out")
        words = [sys.executable, "-m", "reelwright", command, run, data, "--out", out, *flags]
        started = time.monotonic()
        process = subprocess.Popen(
            words, env=os.environ | {"REELWRIGHT_CACHE": f"{home}/cache"}, stdout=log, stderr=log
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - started
        if process.returncode:
            log.seek(0)
            raise SystemExit(log.read())
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main():
    layouts = {"file": one_file, "folder": folder}
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("command", choices=["predict", "features"])
    parser.add_argument("run")
    parser.add_argument("recording", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--hours", type=float, nargs="+", default=[1, 10])
    parser.add_argument("--layouts", choices=layouts, nargs="+", default=list(layouts))
    options, flags = parser.parse_known_args()
    scratch = options.scratch / options.recording.stem
    print(
        "| Input | Hours | Seconds | CPU seconds | Seconds for each further hour | Memory |\n|---|--:|--:|--:|--:|--:|"
    )
    for name in options.layouts:
        before = None
        for hours in sorted(set(options.hours)):
            data = layouts[name](options.recording, hours, scratch)
            seconds, cpu, memory = measure(options.command, options.run, data, flags, scratch)
            further = f"{(seconds - before[1]) / (hours - before[0]):.2f}" if before else ""
            print(f"| {name} | {hours:g} | {seconds:.1f} | {cpu:.1f} | {further} | {memory:,.0f} MiB |", flush=True)
            before = hours, seconds


if __name__ == "__main__":
    main()
