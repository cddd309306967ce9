"""Writes lists of events beside tiny recordings, and describes what was read from them."""

from pathlib import Path

import numpy as np
from drawn import write_video

from reelwright.config.data import DataConfig, DataNeeds
from reelwright.data.annotations.opening import open_annotated
from reelwright.data.opening import open_data

EVENTS = DataNeeds(masks="ignored", events=True)


def noise_video(path, seed, frames=100, **options):
    """By default it lasts ten seconds. Videos of different seeds share no footage."""
    rng = np.random.default_rng(seed)

    def draw(number, size):
        return rng.integers(0, 256, (4, 4, 3), np.uint8).repeat(8, 0).repeat(8, 1)

    return write_video(path, frames=frames, rate=10, size=(32, 32), draw=draw, **options)


def features(folder, *names, steps=100):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(folder / name, np.random.default_rng(list(name.encode())).random((steps, 3), np.float32))


def write_lines(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def annotated(data, **options):
    settings = DataConfig(**options)
    return open_annotated(open_data(data, settings), settings.skip_bad)


def timelines(data):
    """Gives each recording's events and then its unreviewed times, which have the label `?`."""
    return {
        Path(item.recording.name).stem: [
            (label, round(start, 6), round(end, 6))
            for label, start, end in [*item.events, *(("?", *gap) for gap in item.unreviewed)]
        ]
        for item in data.items
    }
