"""Times reelwright and a peer in turn, so that a drift in the machine's speed meets both."""

import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    work: str
    peer: str
    ours: list[float]
    """The seconds in each round."""
    theirs: list[float]

    def __str__(self):
        ratios = [ours / theirs for ours, theirs in zip(self.ours, self.theirs, strict=True)]
        ratio = f"{statistics.median(ratios):.3g} ({min(ratios):.3g} to {max(ratios):.3g})"
        ours, theirs = (f"{statistics.median(seconds):.3g}" for seconds in (self.ours, self.theirs))
        return f"| {self.work} | {ours} | {self.peer} | {theirs} | {ratio} |"


def in_turn(work, peer, ours, theirs, rounds):
    """Return the row of two functions that each do the work once and return the seconds that it took."""
    pairs = [(ours(), theirs()) for _ in range(rounds)]
    return Row(work, peer, *map(list, zip(*pairs, strict=True)))


def process_seconds(*command):
    """Time a whole process, whose cache is empty."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"REELWRIGHT_CACHE": cache}
        started = time.perf_counter()
        done = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True)
        seconds = time.perf_counter() - started
    if done.returncode:
        raise SystemExit(done.stderr)
    return seconds
