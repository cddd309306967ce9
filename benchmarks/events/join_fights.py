"""Joins the clips of fight.csv into eight recordings in which fights are rare, and writes their list.

python benchmarks/events/join_fights.py fight.csv OUT

Each source stays in one recording. A calm clip is shown five times and a fight once, in random order.
"""

import sys
from collections import Counter, defaultdict
from pathlib import Path

import cv2
import numpy as np

import reelwright as rw
from reelwright.io.files import write_csv
from reelwright.media.writing import write_mp4

FPS = 12


def frames_of(example):
    with example.video as video:
        numbers = video.timestamps.searchsorted(np.arange(0, video.timestamps[-1], 1 / FPS))
        return [cv2.resize(frame, (256, 192), interpolation=cv2.INTER_AREA) for frame in video.frames(numbers)]


def main(path, out):
    sources, recordings = defaultdict(list), [[] for _ in range(8)]
    for example in rw.open_dataset(path):
        sources[example.group].append(example)
    for clips in sorted(sources.values(), key=len, reverse=True):
        commonest = Counter(clip.labels for clip in clips).most_common(1)[0][0]
        min(recordings, key=lambda others: sum(clip.labels == commonest for clip in others)).extend(clips)
    rng, rows = np.random.default_rng(0), []
    for number, clips in enumerate(recordings):
        shown = [
            (clip.labels[0], frames)
            for clip in clips
            for frames in [frames_of(clip)] * (1 if "fight" in clip.labels else 5)
        ]
        joined = []
        for place in rng.permutation(len(shown)):
            label, frames = shown[place]
            if label == "fight":
                rows.append((f"{number}.mp4", label, len(joined) / FPS, (len(joined) + len(frames)) / FPS))
            joined += frames
        write_mp4(Path(out, f"{number}.mp4"), joined, FPS)
    write_csv(Path(out, "fights.csv"), ["path", "label", "start", "end"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
