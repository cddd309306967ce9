"""What a user waits for. Run: python benchmarks/end_to_end.py {workers,packing,startup,accuracy} DATA"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2

import reelwright as rw
from reelwright.io.machine import usable_cores

REELWRIGHT = [sys.executable, "-m", "reelwright"]
CLIPS = {"frames": 16, "stride": 4, "size": 224, "train": True}


def seconds_of(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def in_turns(rounds, **measures):
    """Prints and gives each one's median. They take turns, so that a change in the machine's speed falls on all."""
    found = [{name: measure() for name, measure in measures.items()} for _ in range(rounds)]
    for name in measures:
        values = [one[name] for one in found]
        print(f"{name}: {statistics.median(values):.3g} ({min(values):.3g} to {max(values):.3g})", flush=True)
    return {name: statistics.median(one[name] for one in found) for name in measures}


def with_empty_cache(*words, until_output=False):
    """The seconds of a command, and what it printed."""
    with tempfile.TemporaryDirectory() as cache:
        environment, started = os.environ | {"REELWRIGHT_CACHE": cache}, time.perf_counter()
        errors = subprocess.STDOUT if until_output else subprocess.DEVNULL
        with subprocess.Popen([*REELWRIGHT, *words], env=environment, stdout=subprocess.PIPE, stderr=errors) as process:
            printed, first = process.stdout.readline(), time.perf_counter()
            printed += process.stdout.read()
        if process.returncode:
            raise SystemExit(f"reelwright {' '.join(map(str, words))}: ended with status {process.returncode}.")
        return (first if until_output else time.perf_counter()) - started, printed


def paths_in(data):
    return [os.path.abspath(example.footage.name) for example in rw.open_dataset(data)]


def workers(data):
    """Clips a second through `clip_loader`, after an epoch that starts the workers and fills the caches."""

    def rate(count, options):
        loader = rw.clip_loader(clips := rw.ClipDataset(data, **options, **CLIPS), batch_size=8, workers=count)

        def epochs(numbers):
            for number in numbers:
                clips.set_epoch(number)
                for _ in loader:
                    pass

        epochs([0])
        return 3 * len(clips) / seconds_of(partial(epochs, [1, 2, 3]))

    for options in ({"sampled_pack": False}, {"sampled_pack": True}, {"cache": True}):
        print(options)
        found = in_turns(3, one_worker=partial(rate, 1, options), two_workers=partial(rate, 2, options))
        print(f"Two workers give {found['two_workers'] / found['one_worker']:.2f} times one's clips.")


def packing(data):
    """FFmpeg runs once a core, on one thread each, which is its fastest way through many files."""
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import Resize

    paths, pack = paths_in(data), rw.ClipDataset(data, **CLIPS).pack
    codecs = {
        "mpeg4": ["-c:v", "mpeg4", "-q:v", "4", "-bf", "7", "-g", "64"],
        "x264": ["-c:v", "libx264", "-crf", "20", "-preset", "veryfast"],
    }

    def convert(folder, codec, row):
        height, width = pack.video(row).size
        reading = ["ffmpeg", "-v", "error", "-nostdin", "-threads", "1", "-i", f"file:{paths[row]}", "-an"]
        scaling = ["-filter_threads", "1", "-vf", f"scale={width}:{height}:flags=area", "-fps_mode", "passthrough"]
        writing = ["-pix_fmt", "yuv420p", "-threads", "1", *codecs[codec], f"{folder}/{row}.mp4"]
        subprocess.run([*reading, *scaling, *writing], check=True)

    def by_ffmpeg(codec):
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(usable_cores()) as pool:
            return seconds_of(lambda: list(pool.map(partial(convert, folder, codec), range(len(paths)))))

    def by_us():
        with tempfile.TemporaryDirectory() as folder:
            return with_empty_cache("pack", data, "--out", f"{folder}/pack")[0]

    took = in_turns(2, reelwright=by_us, **{f"ffmpeg {codec}": partial(by_ffmpeg, codec) for codec in codecs})
    cv2.setNumThreads(1)
    clips = rw.ClipDataset(pack, **CLIPS)
    wanted = [clip.indices for clip in clips]

    def from_originals(transforms):
        for path, numbers in zip(paths, wanted, strict=True):
            decoder = VideoDecoder(path, seek_mode="approximate", transforms=transforms)
            decoder.get_frames_at([min(number, len(decoder) - 1) for number in numbers])

    print("Seconds an epoch on one core:")
    ours, *theirs = in_turns(
        1,
        pack=partial(seconds_of, lambda: [clip.label for clip in clips]),
        torchcodec=partial(seconds_of, partial(from_originals, None)),
        torchcodec_resizing=partial(seconds_of, partial(from_originals, [Resize((224, 224))])),
    ).values()
    epochs = took["reelwright"] * usable_cores() / (min(theirs) - ours)
    print(f"Packing has paid for itself after {epochs:.1f} epochs.")


def startup(data):
    paths = paths_in(data)
    with tempfile.TemporaryDirectory() as folder:
        with (ten := Path(folder, "ten.csv")).open("w", newline="") as file:
            rows = [(path, "ab"[number % 2]) for number, path in enumerate(paths[:: max(1, len(paths) // 10)][:10])]
            csv.writer(file).writerows([("path", "label"), *rows])
        in_turns(
            7,
            help=lambda: with_empty_cache("--help")[0],
            check_to_first_output=lambda: with_empty_cache("check", ten, until_output=True)[0],
        )


def accuracy(data):
    """From the raw videos to the grouped accuracy of five folds. plain_pytorch.py is the other side."""
    for seed in "012":
        with tempfile.TemporaryDirectory() as folder:
            options = ["--model", "motion-resnet18", "--folds", "5", "--minutes", "1"]
            options += ["--seed", seed, "--out", f"{folder}/run", "--json"]
            seconds, printed = with_empty_cache("train", data, *options)
        print(f"Seed {seed}: {json.loads(printed)['metrics']['accuracy']:.3f} after {seconds:.0f} s.", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    measures = {one.__name__: one for one in (workers, packing, startup, accuracy)}
    parser.add_argument("measure", choices=measures)
    parser.add_argument("data")
    given = parser.parse_args()
    measures[given.measure](given.data)
