"""One core's CPU time for the same clips through each reader."""

import statistics
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
from readers import VIDEO_READERS, Wanted, jpegs, raw

import reelwright as rw
from reelwright.data.loader.clips import ClipKey

OURS = "reelwright", "its pack"
CLIPS_A_ROUND, CLIPS_A_TURN, TRIAL_CLIPS = 30, 10, 5
LEAST_AGREEMENT = 24
"""dB. Readers scale differently, but one that is below this has not read the same clips."""


@dataclass(frozen=True)
class Timing:
    reader: str
    reading: str
    configuration: str
    milliseconds: list[float]
    """For a clip, in each round."""

    @property
    def median(self):
        return statistics.median(self.milliseconds)


def time_readers(footage, sampling, rounds, with_originals):
    clips = rw.ClipDataset(footage.pack, train=True, flip=False, **sampling)
    candidates = {
        (name, form): configurations
        for form in ("plain copies", "originals")[: 1 + with_originals]
        for name, configurations in VIDEO_READERS.items()
    }
    candidates["TorchCodec", "pack's MP4s"] = VIDEO_READERS["TorchCodec"]
    candidates["libjpeg-turbo", "JPEG frames"], candidates["No decoding", "raw frames"] = {"": jpegs}, {"": raw}
    readers = {OURS: ("", lambda draw, _: clips.load(draw).frames.permute(0, 2, 3, 1).numpy())}
    trial = _jobs(clips, [ClipKey(int(row), 10**6) for row in np.linspace(0, len(clips) - 1, TRIAL_CLIPS)])
    for key, configurations in candidates.items():
        own = {name: partial(_peer_clip, read, footage.forms[key[1]]) for name, read in configurations.items()}
        _require_agreement(key, next(iter(own.values())), readers[OURS][1], trial)
        readers[key] = min(own.items(), key=lambda one: _milliseconds(one[1], trial))
        _require_agreement(key, readers[key][1], readers[OURS][1], trial)
    found, repeats = {key: [] for key in readers}, -(-CLIPS_A_ROUND // len(clips))
    for number in range(rounds):
        jobs = _jobs(clips, [ClipKey(row, number * repeats + n) for n in range(repeats) for row in range(len(clips))])
        spent = dict.fromkeys(readers, 0.0)
        # Readers take short turns, so that a change in the machine's speed falls on all.
        for turn in (jobs[at : at + CLIPS_A_TURN] for at in range(0, len(jobs), CLIPS_A_TURN)):
            for key, (_, read) in readers.items():
                spent[key] += _milliseconds(read, turn) * len(turn)
        for key in readers:
            found[key].append(spent[key] / len(jobs))
    return [Timing(*key, readers[key][0], found[key]) for key in readers]


def _jobs(clips, draws):
    """The peers are told the frames and the crop, and only we pay for drawing them."""
    jobs = []
    for draw in draws:
        indices, crop = clips.choose(draw, video := clips.pack.video(draw.row))
        rising, places = np.unique(indices, return_inverse=True)
        box = np.divide((crop.top, crop.left, crop.height, crop.width), video.size * 2)
        jobs.append((draw, (Wanted(rising.tolist(), tuple(box), clips.size[0]), places)))
    return jobs


def _peer_clip(read, sources, draw, choice):
    wanted, places = choice
    clip = read(sources[draw.row], wanted)
    return clip if len(places) == len(clip) else clip[places]


def _milliseconds(read, jobs):
    started = time.process_time()
    for job in jobs:
        read(*job)
    return (time.process_time() - started) * 1000 / len(jobs)


def _require_agreement(key, read, ours, jobs):
    error = statistics.median(np.square(read(*job).astype(np.float32) - ours(*job)).mean() for job in jobs)
    if (decibels := 10 * np.log10(255**2 / max(error, 1e-9))) < LEAST_AGREEMENT:
        raise SystemExit(f"{' on '.join(key)} gives other pixels than ours ({decibels:.1f} dB).")
