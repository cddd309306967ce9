"""Measures the readers and the check on large generated data. Run: python benchmarks/data_at_scale.py SCRATCH"""

import os
import struct
import sys
import time
from pathlib import Path

import google_crc32c
import numpy as np
import psutil

from reelwright.data.sources.moving_shapes import draw_moving_shapes


def measure(title, scratch, *arguments):
    """The wall time, the peak memory of all processes together, and that of the largest."""
    started, together, largest = time.monotonic(), 0, 0
    environment = os.environ | {"REELWRIGHT_CACHE": str(scratch / "cache")}
    log = scratch / "output.txt"
    command = [sys.executable, *map(str, arguments)]
    with log.open("w") as output, psutil.Popen(command, env=environment, stdout=output, stderr=output) as process:
        while process.poll() is None:
            try:
                sizes = [one.memory_info().rss for one in (process, *process.children(recursive=True))]
            except psutil.NoSuchProcess:
                continue
            together, largest = max(together, sum(sizes)), max(largest, *sizes)
            time.sleep(0.1)
    seconds = time.monotonic() - started
    if process.returncode:
        sys.exit(f"{title} failed:\n{log.read_text()}")
    print(f"{title}: {seconds:.1f} s, {together / 1e6:.0f} MB ({largest / 1e6:.0f} in one)")


def write_list(path, rows):
    with path.open("w") as file:
        file.write("path,label,group,split\n")
        for n in range(rows):
            file.write(
                f"videos/class{n % 400}/clip_{n:07d}.mp4,class{n % 400},g{n // 4},{'train' if n % 20 else 'val'}\n"
            )


def field(number, *parts):
    body, length = b"".join(parts), bytearray()
    size = len(body)
    while size >= 128:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + body


def checked(data):
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def write_flat_floats(path, videos):
    """A square that moves left or right over a ground of its own."""
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for number in range(videos):
            ground = rng.uniform(0.2, 0.6, (8, 8, 3)).repeat(32, 0).repeat(32, 1)
            clip, (top, left) = np.tile(ground, (12, 1, 1, 1)).astype("<f4"), rng.integers(70, 150, 2)
            for step, frame in enumerate(clip):
                frame[top : top + 32, (x := left + step * (6 if number % 2 else -6)) : x + 32] = 1
            video = field(1, field(1, b"video"), field(2, field(2, field(1, clip.tobytes()))))
            label = field(1, field(1, b"label"), field(2, field(3, field(1, bytes([number % 2])))))
            record = field(1, video, label)
            file.write(checked(struct.pack("<Q", len(record))) + checked(record))


def main(scratch):
    scratch.mkdir(parents=True)
    opening = "import sys, reelwright as rw; rw.open_dataset(sys.argv[1], {}).classes"
    write_list(listed := scratch / "million.csv", 1_000_000)
    measure("Open a list of a million rows", scratch, "-c", opening.format(""), listed)
    write_flat_floats(records := scratch / "flat.tfrecord", 220)
    size = f"{records.stat().st_size / 1e9:.1f} GB of TFRecord"
    measure(f"Open {size}", scratch, "-c", opening.format("shape='12,256,256,3'"), records)
    measure(f"Check {size}", scratch, "-m", "reelwright", "check", records, "--shape", "12,256,256,3")
    for videos in (200, 2000):
        draw_moving_shapes(root := scratch / str(videos) / "train", videos // 5)
        draw_moving_shapes(root.with_name("val"), videos // 20, seed=1)
        for title in (f"Check {videos:,} videos", "The same again, from the cache"):
            measure(title, scratch, "-m", "reelwright", "check", root.parent)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
