"""Measures one core's CPU time for the same clips through each reader."""

import os
import statistics
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np

import reelwright as rw
from loader.footage import decibels
from loader.readers import Wanted
from reelwright.api.bench import one_thread
from reelwright.data.loader.clips import ClipKey

SAMPLED = "reelwright", "sampled pack"
GENERAL = "reelwright", "general pack"
CLIPS_A_ROUND = 20
CLIPS_A_TURN = 10
TRIAL_CLIPS = 5
LEAST_AGREEMENT = 24
"""dB. Readers scale differently, but one that is below this has not read the same clips."""


@contextmanager
def one_core_and_an_empty_cache():
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, REELWRIGHT_CACHE=cache), one_thread():
        yield


def sampled_clips(footage, sampling):
    """Return a data set whose sampled pack has been made, and the seconds that this took for a video."""
    clips = rw.ClipDataset(footage.pack, train=True, sampled_pack=True, **sampling)
    first_epoch = [(ClipKey(row, 0),) for row in range(len(clips))]
    return clips, _seconds(clips.load, first_epoch) - _seconds(clips.load, first_epoch)


def time_readers(footage, clips, sampling, peers, rounds):
    """Return each reader's seconds a clip in each round, and the configuration in which each peer was fastest.

    `peers` has the configurations to try, by the reader's name and the form that it reads.
    """
    general = rw.ClipDataset(footage.pack, train=True, sampled_pack=False, **sampling)
    readers = {SAMPLED: partial(_our_clip, clips), GENERAL: partial(_our_clip, general)}
    trial = _jobs(clips, [ClipKey(int(row), 10**6) for row in np.linspace(0, len(clips) - 1, TRIAL_CLIPS)])
    chosen = {}
    for key, configurations in peers.items():
        own = {name: partial(_peer_clip, read, footage.forms[key[1]]) for name, read in configurations.items()}
        chosen[key] = _fastest(own, trial)
        readers[key] = own[chosen[key]]
        _require_agreement(key, readers[key], readers[SAMPLED], trial)
    seconds = {key: [] for key in readers}
    for number in range(rounds):
        draws = (divmod(at, len(clips)) for at in range(number * CLIPS_A_ROUND, (number + 1) * CLIPS_A_ROUND))
        jobs = _jobs(clips, [ClipKey(row, epoch) for epoch, row in draws])
        # Readers take short turns, so that a change in the machine's speed falls on all.
        turns = [
            {key: _seconds(read, jobs[at : at + CLIPS_A_TURN]) for key, read in readers.items()}
            for at in range(0, len(jobs), CLIPS_A_TURN)
        ]
        for key in readers:
            seconds[key].append(statistics.mean(turn[key] for turn in turns))
    return seconds, chosen


def _fastest(configurations, jobs):
    """Return the name of the configuration that is usually nearest to the fastest, when all read a clip in turn."""
    seconds = np.array([[_seconds(read, [job]) for read in configurations.values()] for job in jobs])
    return list(configurations)[np.median(seconds / seconds.min(axis=1, keepdims=True), axis=0).argmin()]


def _jobs(clips, draws):
    """The peers are told the frames and the crop, and only we pay for drawing them."""
    jobs = []
    for draw in draws:
        indices, crop = clips.choose(draw, video := clips.pack.video(draw.row))
        rising, places = np.unique(indices, return_inverse=True)
        box = np.divide((crop.top, crop.left, crop.height, crop.width), video.size * 2)
        jobs.append((draw, (Wanted(rising.tolist(), tuple(box), clips.size[0]), places)))
    return jobs


def _our_clip(clips, draw, choice):
    return clips.load(draw).frames.permute(0, 2, 3, 1).numpy()


def _peer_clip(read, sources, draw, choice):
    wanted, places = choice
    clip = read(sources[draw.row], wanted)
    return clip if len(places) == len(clip) else clip[places]


def _seconds(read, jobs):
    started = time.process_time()
    for job in jobs:
        read(*job)
    return (time.process_time() - started) / len(jobs)


def _require_agreement(key, read, ours, jobs):
    error = statistics.median(np.square(read(*job).astype(np.float32) - ours(*job)).mean() for job in jobs)
    if decibels(error) < LEAST_AGREEMENT:
        raise SystemExit(f"{' on '.join(key)} gives other pixels than ours ({decibels(error):.1f} dB).")
