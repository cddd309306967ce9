"""`reelwright predict` as a whole process, with the default models.

It trains them once, into `classifier` and `events` in its folder. Put runs of your own there to time those.
"""

import sys
from functools import partial

from recording import hd_clips, join, long_recording
from rows import in_turn, process_seconds

import reelwright as rw
from reelwright.io.files import write_csv

PREDICT = (sys.executable, "-m", "reelwright", "predict")


def events_run(data, scratch):
    """The labels are made up, since its speed does not depend on what it has learnt."""
    if not (scratch / "events/report.html").exists():
        joined = join(hd_clips(data), scratch / "joined.mp4")
        starts = range(0, int(rw.open_video(joined).timestamps[-1]) - 2, 4)
        rows = [(joined.name, "event", start, start + 2) for start in starts]
        write_csv(scratch / "events.csv", ["path", "label", "start", "end"], rows)
        rw.train(scratch / "events.csv", scratch / "events", task="events", steps=20, overwrite=True)
    return scratch / "events"


def classifier_run(data, scratch):
    if not (scratch / "classifier/report.html").exists():
        rw.train(data, scratch / "classifier", minutes=60, overwrite=True)
    return scratch / "classifier"


def measure(data, scratch, rounds):
    recording = long_recording(data, scratch)
    events = partial(process_seconds, *PREDICT, events_run(data, scratch), recording)
    ffmpeg = partial(process_seconds, "ffmpeg", "-nostdin", "-i", f"file:{recording}", "-f", "null", "-")
    clip = partial(process_seconds, *PREDICT, classifier_run(data, scratch), hd_clips(data)[0])
    torch = partial(process_seconds, sys.executable, "-c", "import torch")
    return [
        in_turn("Find the recording's events", "FFmpeg, only to decode it", events, ffmpeg, rounds),
        in_turn("`predict` on one short HD clip", "`import torch`", clip, torch, 3 * rounds),
    ]
